"""The contract between a method and the code that runs it.

Shapes, here and in every method: S streams, K attributes, B rows, T tokens written so far, V vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from hf_ctg.packs.prefix import Prefix


@dataclass
class Step:
    """What a method sees before each token."""

    logits: Tensor  # [S, B, V] of its streams or their blends; log-probabilities if it keeps a history
    scores: Tensor  # [B, V] from the model that generates, after the user's penalties and bans
    history: Tensor  # [S, B, T] each stream's log-probability of each token written, if it keeps a history
    tokens: Tensor  # [B, T]


class Method(Protocol):
    streams: Sequence[Prefix | None]  # None is the base model
    blends: Tensor | None  # [S', S] rows that sum to 1: the only mixes of logits that it needs
    keeps_history: bool
    uses_scores: bool  # if not, `Step.scores` holds only what the user's settings add: 0, a penalty or -inf

    def mix(self, step: Step) -> Tensor:
        """Scores of the next token, [B, V], up to a constant per row."""
