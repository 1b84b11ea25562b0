"""Turns methods into `LogitsProcessor`s that keep nothing between calls, so calls and threads can share them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from transformers import LogitsProcessor

from hf_ctg.methods.call import Call, running_generate
from hf_ctg.methods.run import Run
from hf_ctg.methods.step import Method, Step
from hf_ctg.methods.vocabulary import check_vocabulary
from hf_ctg.names import choose
from hf_ctg.packs import storage
from hf_ctg.packs.identity import Identity
from hf_ctg.packs.pack import Pack, Request
from hf_ctg.packs.prefix import Prefix

MAX_STRENGTH = 1e6  # far past any use, and far short of overflow
PerAttribute = float | Sequence[float] | Mapping[str, float]


class HasPack(Protocol):
    pack: Pack


class ControlProcessor(LogitsProcessor):
    """Runs one method for all prompts, or one for each."""

    pack: Pack

    def methods(self) -> Sequence[Method]:
        raise NotImplementedError

    @torch.no_grad()
    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if run := self.run_in_generate():
            return run.scores(input_ids, scores)
        # Called by hand. Taking the run out keeps it from other threads, and drops it after an interrupt.
        run = self.__dict__.pop("_run", None)
        if run is None or not torch.equal(input_ids[:, :-1], run.tokens.to(input_ids.device)):
            pad = getattr(self.pack.tokenizer or self.pack.base.generation_config, "pad_token_id", None)
            run = Run(self.pack, self.methods(), Call.by_hand(input_ids, pad))
        scores, self._run = run.scores(input_ids, scores), run
        return scores

    def run_in_generate(self, fused: bool = False) -> Run | None:
        """The run of the surrounding `generate` call. It hangs on the call's own list, so it ends with the call."""
        if (variables := running_generate(self)) is None:
            return None
        runs = vars(variables["prepared_logits_processor"]).setdefault("hf_ctg_runs", {})
        if self not in runs:
            call = Call.of(variables, self)
            if not fused and variables["self"].config is not self.pack.base.config:
                self._check_other_model(call)
            runs[self] = Run(self.pack, self.methods(), call, fused)
        return runs[self]

    def _check_other_model(self, call: Call) -> None:
        check_vocabulary(self.pack, call.model)
        needs_base = call.edits_scores and not all(method.uses_scores for method in self.methods())
        if needs_base and not Identity.of(call.model).matches(self.pack.identity):
            raise ValueError(
                f"{type(self).__name__} does not use this model's scores, so it cannot carry over the penalties on "
                "them. Generate with the prefixes' own base model."
            )


class MethodProcessor(ControlProcessor, ABC):
    """A method: set `streams` and write `mix`. `step.Method` explains the other fields."""

    streams: Sequence[Prefix | None]
    blends: Tensor | None = None
    keeps_history = False
    uses_scores = True
    needs_attributes = True
    dial: str | None = None  # the argument that sets its strength

    def __init__(self, model: HasPack | Pack, attributes: Request) -> None:
        self.pack = model if isinstance(model, Pack) else model.pack
        self.attributes = self.pack.resolve(attributes)
        if self.needs_attributes and not self.attributes:
            raise ValueError(f"No attribute was requested. Choose from: {self.pack.attributes}.")

    @classmethod
    def from_pretrained(cls, source: str | Path, attributes: Request, **kwargs: Any) -> Self:
        """Load a pack and make a processor. The keywords are those of both steps."""
        loading = ("base_model", "tokenizer", "revision", "subfolder", *storage.SHARED_HUB_KWARGS)
        pack = storage.load(source, **{key: kwargs.pop(key) for key in loading if key in kwargs})
        return cls(pack, attributes, **kwargs)

    @abstractmethod
    def mix(self, step: Step) -> Tensor: ...

    def methods(self) -> Sequence[Method]:
        return [self]

    def specific(self) -> list[Prefix]:
        """The prefix of each requested value."""
        return [self.pack.prefix(*item) for item in self.attributes.items()]

    def use_contests(self, request: Request) -> None:
        """Take as streams each requested value followed by its rivals; `sizes` splits them by attribute."""
        contests = [self.pack.contest(*item) for item in request.items()]
        self.streams = [stream for contest in contests for stream in contest]
        self.sizes = [len(contest) for contest in contests]


class PerPromptProcessor(ControlProcessor):
    """Controls each prompt of a batch with its own processor, all in one forward pass."""

    def __init__(self, processors: Iterable[MethodProcessor]) -> None:
        self.processors = list(processors)
        if len({processor.pack for processor in self.processors}) != 1:
            raise ValueError("Give one processor per prompt, all made from the same CompositeModel.")
        self.pack = self.processors[0].pack

    def methods(self) -> Sequence[Method]:
        return self.processors


def per_attribute(name: str, given: PerAttribute | None, defaults: Mapping[str, float]) -> dict[str, float]:
    """A strength for each attribute in `defaults`, from one number, a sequence in that order, or some by name."""
    if given is None or isinstance(given, Mapping):
        named = {choose(key, defaults, f"attribute in {name}"): value for key, value in (given or {}).items()}
        values = [named.get(attribute, default) for attribute, default in defaults.items()]
    else:
        values = list(given) if isinstance(given, Sequence) else [given] * len(defaults)
    if len(values) != len(defaults):
        raise ValueError(f"{name} has {len(values)} numbers for {len(defaults)} attributes. Give one, or one each.")
    return {attribute: check_range(name, value, 0, MAX_STRENGTH) for attribute, value in zip(defaults, values)}


def check_range(name: str, value: float, low: float, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)
