"""Vanilla prefix tuning (Li and Liang 2021), and prefix concatenation (Qian et al. 2022)."""

import torch
from torch import Tensor

from hf_ctg.methods.processor import HasPack, MethodProcessor
from hf_ctg.methods.step import Step
from hf_ctg.packs.pack import Pack, Request
from hf_ctg.packs.prefix import Prefix


class VanillaProcessor(MethodProcessor):
    """Samples from the model under the requested value's prefix. Several attributes' prefixes are joined end to end.

    With prefixes trained under `FPTConfig(contrastive_weight=...)`, this is contrastive prefix tuning.
    """

    uses_scores = False

    def __init__(self, model: HasPack | Pack, attributes: Request) -> None:
        super().__init__(model, attributes)
        parts = self.specific()
        self.streams = [Prefix(torch.cat([part().cpu() for part in parts]), parts[0].config)]

    def mix(self, step: Step) -> Tensor:
        return step.logits[0] + step.scores
