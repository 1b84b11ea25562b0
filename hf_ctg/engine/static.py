"""The decode step with fixed shapes and addresses, which `torch.compile` can turn into one CUDA graph."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from hf_ctg.engine.attention import NOWHERE, Cache, Past

BUCKET = 128  # capacities are multiples of this, so that prompts of other lengths need no new graph


class StaticCache(Past):
    """A cache of fixed capacity that takes one token at a time. Unused slots are masked as padding is."""

    def __init__(self, cache: Cache, new_tokens: int) -> None:
        used = cache.positions.shape[1]
        spare = new_tokens + -(used + new_tokens) % BUCKET
        super().__init__([], pad(cache.positions, (0, spare), value=NOWHERE))
        self.keys, self.values = (
            [pad(layer[side, :, :, :used], (0, 0, 0, spare)) for layer in cache.layers] for side in (0, 1)
        )
        self.slot = cache.positions.new_full([1], used - 1)
        for tensor in (*self.keys, *self.values, self.positions, self.slot):
            torch._dynamo.mark_static_address(tensor, guard=False)

    def begin(self, positions: Tensor, is_real: Tensor) -> None:
        self.queries, self.masks = positions, {}
        self.positions.index_copy_(1, self.slot.add_(1), positions)

    def join(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        slot = self.slot.to(value.device)
        return self.keys[layer].index_copy_(2, slot, key.to(value)), self.values[layer].index_copy_(2, slot, value)
