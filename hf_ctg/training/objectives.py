"""The losses. Shapes: B texts, C prefixes (a text's own first, then its rivals), T tokens, V vocabulary.

Each returns a sum, which the trainer divides by a count over all accumulated batches and processes.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hf_ctg.engine.network import TokenLoss, negative_log_likelihood
from hf_ctg.packs.config import EVIDENCE_SCALE, FPTConfig, GuidanceConfig, PrefixConfig, TARAConfig

NEUTRAL_WEIGHT = 3.0


def adaptive_loss(logits: Tensor, targets: Tensor, config: TARAConfig) -> Tensor:
    """TARA eq. 1-3, per token."""
    probabilities = (logits / config.temperature).softmax(-1)
    adapt = probabilities.norm(dim=-1) - config.lambda_var * probabilities.var(-1, correction=0)
    return negative_log_likelihood(logits, targets) + config.lambda_reg * adapt


def contrastive_loss(losses: Tensor, scored: Tensor, weight: float) -> Tensor:
    """Qian et al. 2022, on each text's mean loss per token. [C, B, T] -> a sum over texts."""
    means = losses.sum(-1) / scored.sum(-1).clamp(min=1)
    return ((1 - weight) * means[0] - weight * (-means).log_softmax(0)[0]).sum()


def posterior_loss(losses: Tensor, scored: Tensor, weight: float) -> Tensor:
    """The right value should be likeliest after every token, as guidance needs. [C, B, T] -> a sum over tokens."""
    posterior = (-EVIDENCE_SCALE * losses.cumsum(-1)).log_softmax(0)[0]
    return ((1 - weight) * losses[0] - weight * posterior)[scored].sum()


def neutral_loss(losses: Tensor, scored: Tensor) -> Tensor:
    """Every value should find a neutral text's tokens equally likely. [C, B, T] -> a sum over tokens."""
    return NEUTRAL_WEIGHT * ((losses - losses.mean(0)) ** 2).mean(0)[scored].sum()


@dataclass
class Objective:
    config: PrefixConfig

    @property
    def is_contrastive(self) -> bool:
        """Whether the loss counts texts rather than tokens."""
        return isinstance(self.config, FPTConfig) and self.config.contrastive_weight > 0

    @property
    def needs_rivals(self) -> bool:
        return self.is_contrastive or isinstance(self.config, GuidanceConfig)

    @property
    def token_loss(self) -> TokenLoss:
        if isinstance(self.config, TARAConfig):
            return partial(adaptive_loss, config=self.config)
        return negative_log_likelihood

    def count(self, scored: Tensor) -> Tensor:
        return scored.any(-1).sum() if self.is_contrastive else scored.sum()

    def specific(self, losses: Tensor, scored: Tensor, is_neutral: Tensor) -> Tensor:
        if isinstance(self.config, GuidanceConfig):
            labelled, neutral = scored & ~is_neutral[:, None], scored & is_neutral[:, None]
            return posterior_loss(losses, labelled, self.config.posterior_weight) + neutral_loss(losses, neutral)
        if isinstance(self.config, FPTConfig) and self.is_contrastive:
            return contrastive_loss(losses, scored, self.config.contrastive_weight)
        return losses[0].sum()  # FPT eq. 1, TARA eq. 3

    def general(self, losses: Tensor, scored: Tensor) -> Tensor:
        """FPT eq. 2: [B, T]."""
        return torch.sum(losses.sum(-1) / scored.sum(-1).clamp(min=1) if self.is_contrastive else losses)
