"""Posterior guidance, the default method: push until an attribute shows, then let go. See docs/method.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hf_ctg.methods.processor import (
    ControlProcessor,
    HasPack,
    MethodProcessor,
    PerAttribute,
    PerPromptProcessor,
    per_attribute,
)
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request


@dataclass(frozen=True)
class Tuning:
    candidates: int = 200
    floor: float = 0.002
    temperature: float = 0.8
    weight: float = 20.0
    memory: float = 0.3
    decay: float = 0.97
    clip: float = 2.0
    repeat: float = 1.0
    hold: float = 0.0
    cap: float = 100.0
    margin: float = 0.0
    uni: float = 0.0


def repeat_lengths(tokens: Tensor, candidates: Tensor, longest: int = 4) -> Tensor:
    """The longest run of tokens that each candidate would repeat, itself included: [B, T], [B, C] -> [B, C]."""
    runs, matching = torch.ones_like(tokens), torch.ones_like(tokens, dtype=torch.bool)
    for back in range(1, min(longest, tokens.shape[1])):
        matching = matching & torch.nn.functional.pad(tokens[:, :-back] == tokens[:, -back, None], (back, 0))
        runs += matching
    lengths = runs[:, None] * (tokens[:, None] == candidates[..., None])
    return torch.nn.functional.pad(lengths, (1, 0)).amax(-1)


class GuidanceProcessor(MethodProcessor):
    dial = 'strength'
    keeps_history = True

    def __init__(
        self,
        model: HasPack | Pack,
        attributes: Request | None = None,
        strength: PerAttribute = 1.0,
        avoid: Request | None = None,
        tuning: Tuning = Tuning(),
    ) -> None:
        super().__init__(model, attributes or {})
        self.avoid, self.tuning = self.pack.resolve(avoid or {}), tuning
        self.strength = per_attribute("strength", strength, dict.fromkeys(self.attributes | self.avoid, 1.0))
        self.groups = {name: [self.pack.prefix(name, value), *[self.pack.prefix(name,o) for o in ([o for o in self.pack.attributes[name] if o!=value] or [None])]] for name, value in (self.avoid | self.attributes).items()}
        self.streams = [stream for group in self.groups.values() for stream in group]

    def mix(self, step: Step) -> Tensor:
        t = self.tuning
        base, candidates = step.scores.topk(min(t.candidates, step.scores.shape[-1]))
        base = base - base[:, :1]
        score = (base / t.temperature).where(base.exp() >= t.floor, -torch.inf)
        now = step.logits.gather(-1, candidates.expand(len(self.streams), -1, -1))
        total = 0
        ages = torch.arange(step.history.shape[-1] - 1, -1, -1)
        sizes = [len(group) for group in self.groups.values()]
        for name, own, history in zip(self.groups, now.split(sizes), step.history.split(sizes)):
            gain = self.pack.records[name].gain
            center = lambda x: (gain * (x - x.mean(0))).clamp(-t.clip, t.clip)
            evidence = t.memory * (center(history) * t.decay**ages).sum(-1, keepdim=True) + center(own)
            odds = evidence[0] - evidence[1:].logsumexp(0) - t.margin
            push = t.weight * torch.nn.functional.logsigmoid(odds) + t.hold * odds
            total = total + self.strength[name] * push
        if t.cap < 100:
            scales = 0.8 ** torch.arange(16.)[:, None, None]
            tried = (score + scales * total).log_softmax(-1)
            kl = (tried.exp() * (tried - score.log_softmax(-1)).nan_to_num(0)).sum(-1)
            total = total * 0.8 ** (kl > t.cap).sum(0)[:, None]
        score = score + total
        lengths = repeat_lengths(step.tokens, candidates)
        score = score - t.repeat * (lengths - 1).clamp(min=0) ** 2 - t.uni * (lengths > 0) * (candidates > 1000)
        return torch.full_like(step.scores, -torch.inf).scatter_(-1, candidates, score)


def guidance_for(pack: Pack, attributes: Any, strength: Any, avoid: Any) -> ControlProcessor:
    return GuidanceProcessor(pack, attributes, strength, avoid)
