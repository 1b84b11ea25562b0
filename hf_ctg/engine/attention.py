"""Attention over a prefix and the text, plugged into the model through transformers' `AttentionInterface`.

A lane is one text under one prefix. Shapes: N lanes, H heads, T new tokens, K keys, D head size.
Masks follow from positions alone, so padding takes up no room in a sliding window.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

IMPLEMENTATION = "hf_ctg"
NOWHERE = 2**30  # the position of padding: after every token, so that none attends to it


class Past:
    """The keys and values that new tokens attend to besides their own."""

    def __init__(self, layers: list[Tensor], positions: Tensor) -> None:
        self.layers = layers  # each [2, N, H, K, D]
        self.positions = positions  # [N, K]

    def begin(self, positions: Tensor, is_real: Tensor) -> None:
        """Announce the tokens of the next forward pass, [N, T]."""
        self.queries = positions
        self.positions = torch.cat([self.positions, positions.where(is_real, NOWHERE)], 1)
        self.masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, query: Tensor) -> Tensor:
        if window not in self.masks:
            distance = self.queries[:, None, :, None] - self.positions[:, None, None, :]
            hidden = (distance < 0) | (distance >= (window or NOWHERE))
            self.masks[window] = hidden.to(query) * torch.finfo(query.dtype).min
        return self.masks[window].to(query)

    def join(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """All keys and values. Nothing is stored, so activation checkpointing may repeat the call."""
        keys, values = self.layers[layer].to(value)
        return torch.cat([keys, key.to(value)], 2), torch.cat([values, value], 2)


class Cache(Past):
    """A past that keeps what it is given, in buffers that grow in large steps."""

    def join(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        end = self.positions.shape[1]
        start = end - key.shape[2]
        buffer = self.layers[layer]
        if buffer.shape[3] < end:
            grown = value.new_empty(2, *key.shape[:2], end + max(64, end // 4), key.shape[3])
            grown[:, :, :, :start] = buffer[:, :, :, :start]
            buffer = self.layers[layer] = grown
        keys, values = buffer.narrow(3, 0, end)
        keys[:, :, start:], values[:, :, start:] = key, value
        return keys, values

    def select(self, lanes: Tensor) -> None:
        self.positions = self.positions[lanes]
        for layer, buffer in enumerate(self.layers):
            chosen = buffer.new_empty(2, len(lanes), *buffer.shape[2:])
            chosen[:, :, :, : self.positions.shape[1]] = buffer[
                :, lanes.to(buffer.device), :, : self.positions.shape[1]
            ]
            self.layers[layer] = chosen

    def drop(self, tokens: int) -> None:
        self.positions = self.positions[:, : self.positions.shape[1] - tokens]


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    prefix_past: Past,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    key, value = prefix_past.join(module.layer_idx, key, value)  # type: ignore[arg-type]
    query = query.to(value.dtype)
    mask = prefix_past.mask(sliding_window, query)
    lanes, heads, tokens, size = query.shape
    if (group := heads // key.shape[1]) > 1:
        # Query heads that share a key head become extra queries of it, so that no key is copied.
        query = query.reshape(lanes, -1, group * tokens, size)
        mask = mask.repeat(1, 1, group, 1) if tokens > 1 else mask
    if softcap is None and (tokens > 1 or not query.is_cpu):
        output = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling)
    else:  # for one token on a CPU, this order of products beats the fused kernel, threefold in bfloat16
        scores = (key @ (query * scaling).mT).mT.float()
        scores = scores if softcap is None else softcap * torch.tanh(scores / softcap)
        output = (scores + mask).softmax(-1).to(value.dtype) @ value
    return output.reshape(lanes, heads, tokens, size).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, attend)
