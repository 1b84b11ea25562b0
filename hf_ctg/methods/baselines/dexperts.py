"""DExperts (Liu et al. 2021)."""

import torch
from torch import Tensor

from hf_ctg.engine.sampling import nucleus
from hf_ctg.methods.processor import HasPack, MethodProcessor, PerAttribute, check_range, per_attribute
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request


class DExpertsProcessor(MethodProcessor):
    """Adds `alpha` times an expert's logits less an anti-expert's, within the base model's nucleus.

    The original's experts are fine-tuned models, for one attribute of two values. Here they are prefixes, the
    anti-expert is the mean of the other values, and attributes add up.
    """

    dial = "alpha"

    def __init__(
        self, model: HasPack | Pack, attributes: Request, alpha: PerAttribute = 3.2, top_p: float = 0.9
    ) -> None:
        super().__init__(model, attributes)
        self.alpha = per_attribute("alpha", alpha, dict.fromkeys(self.attributes, 3.2))
        self.top_p = check_range("top_p", top_p, 0, 1)
        self.use_contests(self.attributes)

    def mix(self, step: Step) -> Tensor:
        mixed = step.scores.where(nucleus(step.scores, self.top_p), -torch.inf)
        for alpha, logits in zip(self.alpha.values(), step.logits.split(self.sizes)):
            mixed += alpha * (logits[0] - logits[1:].mean(0))
        return mixed
