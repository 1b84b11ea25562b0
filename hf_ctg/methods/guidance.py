"""Posterior guidance, the default method: push until an attribute shows, then let go. docs/method.md explains it.

Only the base model's C likeliest tokens are candidates, so the maths runs on [S, B, C] rather than [S, B, V].
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from hf_ctg.methods.processor import (
    ControlProcessor,
    HasPack,
    MethodProcessor,
    PerAttribute,
    PerPromptProcessor,
    per_attribute,
)
from hf_ctg.methods.step import Step
from hf_ctg.packs.config import EVIDENCE_SCALE
from hf_ctg.packs.pack import Pack, Request

CANDIDATES = 200
FLOOR = 8.0  # how far a candidate's log-probability may lie below the best one's
TEMPERATURE = 0.73  # for one attribute
SMOOTHING = 0.5  # the weight of the base model's probability beside a prefix's
CONTRAST = 1.4  # makes up for what smoothing takes from the differences between prefixes
CLIP = 3.0  # the most evidence that one token can give
WEIGHT = 5.3  # for one attribute
MARGIN = 5.0  # the log-odds at which the push has halved
DECAY = 0.98  # of evidence per token, so that a long text has to keep showing the attribute
MEMORY = 256  # tokens; by then, evidence has faded to under a hundredth
PATIENCE = 5.0  # the penalty on ending a text before the attribute shows
LONGEST_REPEAT = 4


def evidence(own: Tensor, base: Tensor, gain: float) -> Tensor:
    """How much each token speaks for each of an attribute's streams, from log-probabilities: [S, ...] -> [S, ...].

    Where every prefix finds a token less likely than the base model does, their differences are mostly noise.
    Smoothing with the base model takes those away.
    """
    smoothed = torch.logaddexp(own, base + math.log(SMOOTHING))
    return (CONTRAST * gain * (smoothed - smoothed.mean(0))).clamp(-CLIP, CLIP)


def memory_weights(tokens: Tensor) -> Tensor:
    """How much of each written token's evidence still counts. It fades, and a token counts only once: [B, T]."""
    is_new = ~(tokens[:, :, None] == tokens[:, None]).tril(-1).any(-1)
    ages = torch.arange(tokens.shape[1], device=tokens.device).flip(0)
    return EVIDENCE_SCALE * is_new * DECAY**ages


def log_odds(totals: Tensor) -> Tensor:
    """Of the first stream against all others: [S, ...] -> [...]."""
    return totals[0] - totals[1:].logsumexp(0)


def repeat_lengths(tokens: Tensor, candidates: Tensor) -> Tensor:
    """The longest run of written tokens that each candidate would repeat, itself included: [B, T], [B, C] -> [B, C]."""
    runs, matching = torch.ones_like(tokens), torch.ones_like(tokens, dtype=torch.bool)
    for back in range(1, min(LONGEST_REPEAT, tokens.shape[1])):
        matching &= pad(tokens[:, :-back] == tokens[:, -back, None], (back, 0))
        runs += matching
    return pad(runs[:, None] * (tokens[:, None] == candidates[..., None]), (1, 0)).amax(-1)


class GuidanceProcessor(MethodProcessor):
    """Favours the tokens that make each requested value the likeliest reading of the text so far.

    Args:
        attributes: The values to write with.
        strength: One number, or one per attribute. 1 suits any attribute, and 0 leaves the scores as they are.
        avoid: Values to keep away from; any other value of their attributes will do.
    """

    dial = "strength"
    keeps_history = True
    needs_attributes = False

    def __init__(
        self,
        model: HasPack | Pack,
        attributes: Request | None = None,
        strength: PerAttribute = 1.0,
        avoid: Request | None = None,
    ) -> None:
        super().__init__(model, attributes or {})
        self.avoid = self.pack.resolve(avoid or {})
        for attribute in self.avoid:
            if attribute in self.attributes or len(self.pack.attributes[attribute]) < 2:
                raise ValueError(f"Cannot avoid a value of {attribute}: it is also requested, or has no other value.")
        request = self.attributes | self.avoid
        self.strength = per_attribute("strength", strength, dict.fromkeys(request, 1.0))
        active = {attribute: value for attribute, value in request.items() if self.strength[attribute]}
        self.use_contests(active)
        self.streams = [*self.streams, None] if active else []
        self.gains = {attribute: self.pack.records[attribute].gain for attribute in active}
        # A lone value, such as nontoxic, is also just a matter of keeping clear of its rival.
        self.margins = {name: MARGIN * (len(self.pack.attributes[name]) > 1) for name in self.attributes}
        ends = self.pack.base.generation_config.eos_token_id
        self.ends = {ends} if isinstance(ends, int) else set(ends or ())

    def mix(self, step: Step) -> Tensor:
        if not self.gains:
            return step.scores
        level = min(max(self.strength.values()), 1)  # below strength 1, everything fades towards the base model
        # Each push costs fluency and adds variety, so with more attributes each is gentler and the base sharper.
        temperature, weight = TEMPERATURE / len(self.gains) ** 0.1, WEIGHT / len(self.gains) ** 0.4
        base, candidates = step.scores.topk(min(CANDIDATES, step.scores.shape[-1]))
        repeats = repeat_lengths(step.tokens, candidates)
        mixed = (base / temperature**level).where(base >= base[:, :1] - FLOOR / level, -torch.inf)
        mixed -= level * repeats**2 / 2
        is_end = sum((candidates == end for end in self.ends), torch.zeros_like(base))
        weights = memory_weights(step.tokens[:, -MEMORY:])

        # The tokens written so far, and then the candidates: [S, B, T + C].
        logits = step.logits.gather(-1, candidates.expand(len(step.logits), -1, -1))
        logits = torch.cat([step.history[..., -MEMORY:], logits], -1)
        for (name, gain), own in zip(self.gains.items(), logits[:-1].split(self.sizes)):
            written, offered = evidence(own, logits[-1], gain).tensor_split([weights.shape[1]], -1)
            past = (written * weights).sum(-1, keepdim=True)
            before, after = self._odds(name, past), self._odds(name, past + offered)
            after = after.where(repeats == 0, after.minimum(before))  # saying it again earns nothing
            mixed += self.strength[name] * (weight * logsigmoid(after) - PATIENCE * is_end * torch.sigmoid(-before))
        return torch.full_like(step.scores, -torch.inf).scatter_(-1, candidates, mixed)

    def _odds(self, attribute: str, totals: Tensor) -> Tensor:
        """Log-odds that the request is met. A text must show a value by a margin, but need only keep clear of one."""
        return -log_odds(totals) if attribute in self.avoid else log_odds(totals) - self.margins[attribute]


def guidance_for(pack: Pack, attributes: Any, strength: Any, avoid: Any) -> ControlProcessor:
    """The processor for `generate`'s arguments. If `attributes` or `avoid` is a list, lists run over the prompts."""
    lists = [own for own in (attributes, avoid) if _is_list(own)]
    if not lists:
        return GuidanceProcessor(pack, attributes, strength, avoid)
    columns = [own if _is_list(own) else [own] * len(lists[0]) for own in (attributes, strength, avoid)]
    if len(set(map(len, columns))) > 1:
        raise ValueError("attributes, strength and avoid are lists of different lengths. Give one entry per prompt.")
    rows = {repr(row): row for row in zip(*columns)}  # equal requests share a processor, and so its maths
    processors = {key: GuidanceProcessor(pack, *row) for key, row in rows.items()}
    return PerPromptProcessor(processors[repr(row)] for row in zip(*columns))


def _is_list(argument: object) -> bool:
    return isinstance(argument, Sequence) and not isinstance(argument, str)
