"""Focused Prefix Tuning: Ma, Zhao, Shing, Sawada and Okumura, ACL 2023, equations 3-7."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hf_ctg.engine.network import Network
from hf_ctg.engine.sampling import nucleus
from hf_ctg.methods.processor import HasPack, MethodProcessor, PerAttribute, check_range, per_attribute
from hf_ctg.methods.step import Step
from hf_ctg.packs.config import FPTConfig
from hf_ctg.packs.pack import Pack, Request


def focus(alpha: Tensor) -> Tensor:
    """Eq. 3 summed as in eq. 6, as weights on the K specific streams and then the K general ones: [K] -> [2K]."""
    return torch.cat([alpha, 1 - alpha])


class FPTProcessor(MethodProcessor):
    """Amplifies what a value's specific prefix has that the attribute's general prefix lacks.

    Args:
        attributes: The first one's nucleus limits the tokens. `widest_first` orders them as the paper does.
        alpha: The strength, one number or one per attribute. 1 is the specific prefix alone. It defaults to the
            `FPTConfig.alpha` saved with each prefix.
        top_p: The size of that nucleus. The paper cuts nothing afterwards: pass `top_k=0` to `generate` for that.
        general: False subtracts the base model instead of the general prefix, which is the paper's ablation.
    """

    dial = "alpha"
    uses_scores = False

    def __init__(
        self,
        model: HasPack | Pack,
        attributes: Request,
        alpha: PerAttribute | None = None,
        top_p: float = 0.8,
        general: bool = True,
    ) -> None:
        super().__init__(model, attributes)
        specific = self.specific()
        saved = [getattr(prefix.config, "alpha", FPTConfig.alpha) for prefix in specific]
        self.alpha = per_attribute("alpha", alpha, dict(zip(self.attributes, saved)))
        self.top_p = check_range("top_p", top_p, 0, 1)
        self.streams = [*specific, *(self.pack.prefix(name, None) if general else None for name in self.attributes)]
        weights = focus(torch.tensor(list(self.alpha.values())))
        self.blends = torch.stack([torch.eye(len(weights))[0], weights / len(specific)])

    def mix(self, step: Step) -> Tensor:
        first, mean = step.logits
        allowed = nucleus(first + step.scores, self.top_p)  # eq. 4, for the first attribute only (eq. 7)
        return step.scores.add(mean, alpha=len(self.attributes)).where(allowed, -torch.inf)  # eq. 5 and 6

    @staticmethod
    @torch.no_grad()
    def nucleus_sizes(
        model: HasPack, attributes: Request, texts: Sequence[str], top_p: float = 0.8
    ) -> dict[str, float]:
        """Each attribute's mean nucleus size over the tokens of these texts: the paper's table 7."""
        network, sizes = Network(model.pack.base), {}
        encoded = [model.pack.need_tokenizer()(text, return_tensors="pt").input_ids for text in texts]
        for attribute, value in model.pack.resolve(attributes).items():
            prefix = [model.pack.prefix(attribute, value)()]
            hidden = (network.read(prefix, ids.new_zeros(1), ids, torch.ones_like(ids))[0] for ids in encoded)
            sizes[attribute] = (
                torch.cat([nucleus(network.logits(h), top_p).sum(-1) for h in hidden]).float().mean().item()
            )
        return sizes

    @classmethod
    def widest_first(cls, model: HasPack, attributes: Request, texts: Sequence[str], top_p: float = 0.8) -> Request:
        """The request with the attribute of the largest mean nucleus first: the rule of section 4.2.2."""
        sizes = cls.nucleus_sizes(model, attributes, texts, top_p)
        return dict(sorted(model.pack.resolve(attributes).items(), key=lambda item: -sizes[item[0]]))
