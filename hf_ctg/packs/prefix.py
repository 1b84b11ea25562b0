"""One prefix, stored as stock peft stores it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from hf_ctg.packs.config import PrefixConfig
from hf_ctg.packs.source import Source

WEIGHTS = "adapter_model.safetensors"
TENSOR = "prompt_embeddings"


class Prefix(nn.Module):
    """Keys and values that every layer attends to before the text.

    Calling it gives them in peft's layout: [tokens, layers * 2 * key heads * head size].
    """

    def __init__(self, weight: Tensor, config: PrefixConfig) -> None:
        super().__init__()
        self.config = config.but(num_virtual_tokens=len(weight))
        self.weight = nn.Parameter(weight.detach().float().clone(), requires_grad=False)
        self.offsets = nn.ModuleList()  # reparameterisations that training adds to the weight

    def forward(self) -> Tensor:
        return sum((offset() for offset in self.offsets), self.weight)

    def save(self, folder: Path, half: bool = False) -> None:
        weight = self().detach().cpu()
        if half or torch.equal(weight.half().float(), weight):
            weight = weight.half()
        if not weight.isfinite().all():
            raise ValueError("A prefix holds values that are not finite, so nothing was saved. Train it again.")
        self.config.but(inference_mode=True, prefix_projection=False).save_pretrained(folder)
        (folder / WEIGHTS).write_bytes(save({TENSOR: weight.contiguous()}, {"format": "pt"}))

    @staticmethod
    def load(source: Source) -> "Prefix":
        config = PrefixConfig.read(source)
        try:
            weight = load(source.path(WEIGHTS).read_bytes())[TENSOR]
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"{WEIGHTS} in {source} is damaged ({error}). Download or save it again.") from error
        if weight.ndim != 2 or not weight.isfinite().all():
            raise ValueError(f"{WEIGHTS} in {source} is not a matrix of finite numbers. Train the prefix again.")
        return Prefix(weight, config)


class MeanPrefix(Prefix):
    """The mean of other prefixes, which it follows while they train."""

    def __init__(self, parts: Sequence[Prefix]) -> None:
        super().__init__(parts[0].weight, parts[0].config)
        self.parts = tuple(parts)

    def forward(self) -> Tensor:
        return torch.stack([part().cpu() for part in self.parts]).mean(0)
