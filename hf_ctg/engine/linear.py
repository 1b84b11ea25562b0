"""The CPU matrix path: frozen weights laid out for oneDNN, whose private operators stay in this file.

The default product nearly doubles its time from one row to two. On packed weights a handful of rows cost what one
does, which is what makes extra streams almost free.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary
from transformers.pytorch_utils import Conv1D

COPY_LIMIT = 2 * 2**30  # bytes of weights above which a model gets no second, packed copy

_copies = WeakTensorKeyDictionary()  # weight -> (checksum, {(dtype, name): copy}), freed with the weight


def has_fast_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def is_packable(module: nn.Module) -> bool:
    if type(module) not in (nn.Linear, Conv1D) or "forward" in vars(module) or not torch.backends.mkldnn.is_available():
        return False
    weight = module.weight
    fast = weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and has_fast_bfloat16())
    return (
        fast and type(weight) is nn.Parameter and weight.is_cpu and weight.is_contiguous() and weight.numel() % 4 == 0
    )


class FrozenLinear:
    """Stands in for a linear layer's `forward`, with no copy. Gradients reach the input, never the weights."""

    def __init__(self, module: Any) -> None:
        self.weight, self.is_transposed = module.weight, isinstance(module, Conv1D)
        self.bias = None if module.bias is None else module.bias.detach()

    def __call__(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))
        return _Product.apply(x, self.product) if x.requires_grad else self.product(x)

    def product(self, x: Tensor, backward: bool = False) -> Tensor:
        bias = None if backward or self.bias is None else self.bias.to(x.dtype)
        return torch.ops.mkldnn._linear_pointwise.default(x, self.matrix(x.dtype, backward), bias, "none", [], "")

    def matrix(self, dtype: torch.dtype, backward: bool) -> Tensor:
        return self.weights(dtype).T if backward != self.is_transposed else self.weights(dtype)

    def weights(self, dtype: torch.dtype) -> Tensor:
        return self.weight.detach().to(dtype)


class PackedLinear(FrozenLinear):
    """Faster still, on a packed copy of the weights that lasts until they change."""

    @cached_property
    def copies(self) -> dict[tuple[torch.dtype, object], Tensor]:
        # Every bit is summed because `weight.data += ...`, which is how peft merges LoRA, bumps no version counter.
        checksum = self.weight.data_ptr(), int(self.weight.detach().view(-1).view(torch.int64).sum())
        known = _copies.get(self.weight)
        if known is None or known[0] != checksum:
            known = _copies[self.weight] = checksum, {}
        return known[1]

    def kept(self, dtype: torch.dtype, name: object, make: Callable[[], Tensor]) -> Tensor:
        if (copy := self.copies.get((dtype, name))) is None:
            for key in [key for key in self.copies if key[0] != dtype]:  # one precision at a time bounds the memory
                self.copies.pop(key, None)
            copy = self.copies[dtype, name] = make()
        return copy

    def matrix(self, dtype: torch.dtype, backward: bool) -> Tensor:
        plain, pack = super().matrix, torch.ops.mkldnn._reorder_linear_weight
        return self.kept(dtype, backward, lambda: pack(plain(dtype, backward).contiguous(), 16))


class PackedHead(PackedLinear):
    """The output layer. GPT-2's logits lie near -100, where bfloat16 counts in halves, so their mean stays float32."""

    def __call__(self, x: Tensor) -> Tensor:
        logits = super().__call__(x)
        if logits.dtype == torch.float32:
            return logits
        return logits.float().add_((x * self.mean(logits.dtype)).sum(-1, keepdim=True))

    def weights(self, dtype: torch.dtype) -> Tensor:
        weight = self.weight.detach()
        return weight if dtype == torch.float32 else (weight - self.mean(dtype)).to(dtype)

    def mean(self, dtype: torch.dtype) -> Tensor:
        return self.kept(dtype, "mean", lambda: self.weight.detach().mean(0, dtype=torch.float32))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Callable[..., Tensor]) -> Tensor:
        ctx.product = product
        return product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.product(gradient.contiguous(), backward=True), None
