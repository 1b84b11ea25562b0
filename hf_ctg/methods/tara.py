"""TARA: Cao, Zhao, Zhang, Zou and Mao 2024, equations 4-16."""

import math

import torch
from torch import Tensor

from hf_ctg.engine.sampling import nucleus
from hf_ctg.methods.processor import HasPack, MethodProcessor, PerAttribute, check_range, per_attribute
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request


def representations(logits: Tensor, normalize: bool) -> Tensor:
    """Eq. 4: each attribute's logits less the base model's, which come last. [K + 1, B, V] -> [K, B, V]."""
    logits = logits.log_softmax(-1) if normalize else logits
    return logits[:-1] - logits[-1]


def is_promotive(vocabularies: Tensor) -> Tensor:
    """Eq. 5-6: whether all attributes agree on a token; if not, it is inhibitory. [K, ...] -> [...]."""
    return vocabularies.all(0) | ~vocabularies.any(0)


def dynamic_weights(vocabularies: Tensor) -> Tensor:
    """Eq. 10-13: a softmax over the share of each vocabulary that all have in common. [K, B, V] -> [K, B]."""
    common = vocabularies.amin(0).sum(-1, dtype=torch.int32)
    return (common / vocabularies.sum(-1, dtype=torch.int32).clamp(min=1)).softmax(0)


class TARAProcessor(MethodProcessor):
    """Adds each attribute's difference from the base model, giving more weight to the attribute that lags.

    The quality model of eq. 9 is the one whose `generate` runs the processor. It may be larger than the prefixes'
    base model, as long as it has the same vocabulary.

    Args:
        top_p: The quality model's nucleus, which limits the tokens.
        top_k: How many tokens stay after the mix; 0 keeps all.
        mu: A token belongs to an attribute's vocabulary if its representation exceeds this.
        normalize: Compare log-probabilities with `mu`. False compares raw logits, as printed, though each row of
            logits has an arbitrary offset.
        strength: Scales the representations, one number or one per attribute. 1 is the paper.
        dynamic: False leaves out the dynamic weights, and `relative=False` adds whole logits rather than
            differences. These are the paper's ablations.
    """

    dial = "strength"

    def __init__(
        self,
        model: HasPack | Pack,
        attributes: Request,
        top_p: float = 0.9,
        top_k: int = 8,
        mu: float = 0.0,
        normalize: bool = True,
        strength: PerAttribute = 1.0,
        dynamic: bool = True,
        relative: bool = True,
    ) -> None:
        super().__init__(model, attributes)
        self.streams = [*self.specific(), None]
        self.top_p, self.top_k = check_range("top_p", top_p, 0, 1), int(check_range("top_k", top_k or 0, 0))
        self.mu = check_range("mu", mu, -math.inf)
        self.strength = per_attribute("strength", strength, dict.fromkeys(self.attributes, 1.0))
        self.normalize, self.dynamic, self.relative = normalize, dynamic, relative

    def mix(self, step: Step) -> Tensor:
        pulls = representations(step.logits, self.normalize)
        weights = 1 + dynamic_weights(pulls > self.mu) if self.dynamic else torch.ones_like(pulls[..., 0])  # eq. 7-8
        mixed = step.scores.where(nucleus(step.scores, self.top_p), -torch.inf)  # eq. 9
        for weight, strength, pull in zip(weights, self.strength.values(), pulls if self.relative else step.logits):
            mixed.addcmul_(weight[:, None], pull, value=strength)  # eq. 14
        if 0 < self.top_k < mixed.shape[-1]:
            best = mixed.topk(self.top_k)
            mixed.fill_(-torch.inf).scatter_(-1, best.indices, best.values)
        return mixed
