"""GeDi (Krause et al. 2021)."""

import torch
from torch import Tensor

from hf_ctg.methods.processor import HasPack, MethodProcessor, PerAttribute, check_range, per_attribute
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request


def log_posterior(logits: Tensor, history: Tensor) -> Tensor:
    """The first stream's share of the mean log-likelihood, each candidate included: [S, B, V] -> [B, V]."""
    return ((history.sum(-1, keepdim=True) + logits) / (history.shape[-1] + 1)).log_softmax(0)[0]


class GeDiProcessor(MethodProcessor):
    """Weights each token by the posterior of the value, to the power `omega`, then drops the worst classified.

    The original's guide is a fine-tuned model with a learned scale and bias, it counts the prompt, and it decodes
    greedily with a repetition penalty. Here prefixes guide, the scale is 1, only written tokens count, and the
    search is whatever `generate` is asked for.

    Args:
        filter_p: The share of the probability, worst classified first, that may be dropped.
        keep_above: Tokens whose posterior reaches this always stay.
    """

    dial = "omega"
    keeps_history = True

    def __init__(
        self,
        model: HasPack | Pack,
        attributes: Request,
        omega: PerAttribute = 30.0,
        filter_p: float = 0.8,
        keep_above: float = 0.8,
    ) -> None:
        super().__init__(model, attributes)
        self.omega = per_attribute("omega", omega, dict.fromkeys(self.attributes, 30.0))
        self.filter_p = check_range("filter_p", filter_p, 0, 0.999)
        self.keep_above = check_range("keep_above", keep_above, 0, 1)
        self.use_contests(self.attributes)

    def mix(self, step: Step) -> Tensor:
        posteriors = list(map(log_posterior, step.logits.split(self.sizes), step.history.split(self.sizes)))
        mixed = step.scores + sum(omega * posterior for omega, posterior in zip(self.omega.values(), posteriors))
        ranked, order = torch.stack(posteriors).sum(0).sort()
        drop = (mixed.softmax(-1).gather(-1, order).cumsum(-1) < self.filter_p) & (ranked.exp() < self.keep_above)
        return mixed.masked_fill(drop.scatter(-1, order, drop), -torch.inf)
