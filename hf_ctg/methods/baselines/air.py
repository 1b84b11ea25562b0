"""Air-Decoding (Zhong et al. 2023)."""

from torch import Tensor

from hf_ctg.methods.processor import HasPack, MethodProcessor, PerAttribute, per_attribute
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request


def reconstruct(log_probabilities: Tensor) -> Tensor:
    """The log of R = -1 / ln p, which flattens a distribution."""
    return -(-log_probabilities).clamp(min=1e-6).log()


class AirDecodingProcessor(MethodProcessor):
    """Weights each token by the value's posterior under reconstructed distributions, to the power `weight`.

    The original handles one attribute, starts positions at 0 behind an end-of-text token, and samples from the best
    200 tokens (pass `top_k=200`). Here attributes add up, and positions follow the prefix as in peft. Its weights are
    140 for sentiment, 60 for topic and 120 for toxicity.
    """

    dial = "weight"
    keeps_history = True

    def __init__(self, model: HasPack | Pack, attributes: Request, weight: PerAttribute = 60.0) -> None:
        super().__init__(model, attributes)
        self.weight = per_attribute("weight", weight, dict.fromkeys(self.attributes, 60.0))
        self.use_contests(self.attributes)

    def mix(self, step: Step) -> Tensor:
        evidence = reconstruct(step.history).sum(-1, keepdim=True) + reconstruct(step.logits)
        parts = zip(self.weight.values(), evidence.split(self.sizes))
        return step.scores + sum(weight * own.log_softmax(0)[0] for weight, own in parts)
