"""The rows of a batch that one method controls, with their streams' latest logits and their history."""

import torch
from torch import Tensor

from hf_ctg.methods.step import Method


class Group:
    """Its lanes lie stream by stream: [S, B]. With `wants_base`, it also has the base model's logits."""

    def __init__(self, method: Method, rows: Tensor, wants_base: bool) -> None:
        self.method, self.rows = method, rows
        self.streams, self.blends = list(method.streams), method.blends
        self.outputs = len(self.streams if self.blends is None else self.blends)
        self.base: int | None = None  # which output is the base model's
        if wants_base and None in self.streams and self.blends is None:
            self.base = self.streams.index(None)
        elif wants_base:
            self.base = self.outputs
            self.streams.append(None)
            self.blends = None if self.blends is None else torch.block_diag(self.blends, torch.ones(1, 1))
        self.blends = None if self.blends is None else self.blends.to(rows.device)
        self.history = torch.zeros(self.outputs, len(rows), 0, device=rows.device)

    def blend(self, lanes: Tensor) -> Tensor:
        if self.blends is None:
            return lanes
        with torch.autocast(lanes.device.type, enabled=False):
            blended = self.blends.to(lanes.device) @ lanes.float().reshape(len(self.streams), -1)
        return blended.view(-1, lanes.shape[1])

    def receive(self, logits: Tensor) -> None:
        logits = logits.unflatten(0, (-1, len(self.rows)))
        self.base_logits = None if self.base is None else logits[self.base]
        self.logits = logits[: self.outputs].log_softmax(-1) if self.method.keeps_history else logits[: self.outputs]

    def record(self, tokens: Tensor, parents: Tensor) -> None:
        """Note how likely the tokens were. Both arguments cover all rows of the call."""
        if self.method.keeps_history:
            own = torch.arange(len(self.rows), device=self.rows.device) + parents[self.rows] - self.rows
            self.history = torch.cat([self.history[:, own], self.logits[:, own, tokens[self.rows], None]], -1)
