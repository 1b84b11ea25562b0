"""Advances every stream of every row together, one cached forward pass per token."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hf_ctg.engine.attention import Cache
from hf_ctg.engine.network import Network, positions_of
from hf_ctg.engine.static import StaticCache

PREFILL_TOKENS = 2048  # tokens, over all lanes, in one pass over the prompts


class Streams:
    """N lanes: lane n continues `tokens[n]` under `prefixes[choice[n]]`. `hidden` is each one's last state."""

    @torch.no_grad()
    def __init__(
        self, network: Network, prefixes: Sequence[Tensor | None], choice: Tensor, tokens: Tensor, mask: Tensor
    ) -> None:
        self.network = network
        # Samples and beams of one prompt start out equal, so each distinct lane is read once.
        distinct, lanes = torch.cat([choice[:, None], tokens, mask.long()], 1).unique(dim=0, return_inverse=True)
        tokens, mask = distinct[:, 1:].chunk(2, 1)
        self.cache, start = network.past(Cache, prefixes, distinct[:, 0])
        positions = positions_of(mask, start)
        width = max(PREFILL_TOKENS // len(distinct), 1)
        for chunk in zip(tokens.split(width, 1), positions.split(width, 1), mask.bool().split(width, 1)):
            hidden = network.hidden(self.cache, *(part.contiguous() for part in chunk))
        self.hidden, self.position = hidden[:, -1], positions[:, -1:] + 1
        self.select(lanes)
        self.step = partial(network.hidden, self.cache)

    def compile(self, new_tokens: int, options: dict[str, Any]) -> None:
        """Move to a static cache and a compiled pass. After this the streams can only be fed."""
        self.step = partial(torch.compile(Network.hidden, **options), self.network, StaticCache(self.cache, new_tokens))
        del self.cache

    @torch.no_grad()
    def feed(self, tokens: Tensor) -> None:
        """Append one token to each lane."""
        is_real = torch.ones_like(self.position, dtype=torch.bool)
        self.hidden = self.step(tokens[:, None], self.position, is_real)[:, 0]
        self.position = self.position + 1

    def select(self, lanes: Tensor) -> None:
        """Let lane n go on from where `lanes[n]` is."""
        self.cache.select(lanes)
        self.hidden, self.position = self.hidden[lanes.to(self.hidden.device)], self.position[lanes]

    def rewind(self, tokens: int) -> None:
        """Forget the last tokens. `hidden` is out of date until the next one is fed."""
        self.cache.drop(tokens)
        self.position = self.position - tokens
