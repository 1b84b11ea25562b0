"""How long and how fast prefixes train. What they learn is in their config."""

from dataclasses import dataclass

import torch
from transformers import TrainingArguments

from hf_ctg.engine.linear import has_fast_bfloat16
from hf_ctg.packs.config import option


@dataclass
class PrefixTrainingArguments(TrainingArguments):
    """`TrainingArguments` with defaults for prefixes, and a few more fields."""

    minutes: float | None = option(None, "Take fewer steps if the run would otherwise last longer than this.")
    max_length: int = option(32, "Tokens of each text or completion that are learned from.")
    excerpts: bool = option(True, "Learn from the passage of a long text that shows its label best, not its start.")
    max_rivals: int = option(1, "Other values that a text is compared with, in objectives that compare.")

    learning_rate: float = option(1e-2, "For Adam on the prefix itself.")
    warmup_steps: float = option(0.03, "Steps, or a share of them, over which the learning rate rises.")
    logging_steps: float = option(0.1, "Steps, or a share of them, between logs.")
    save_total_limit: int | None = option(2, "Checkpoints to keep.")
    train_sampling_strategy: str = option("group_by_length", "Texts of similar length waste less on padding.")
    bf16: bool | None = option(None, "Mixed precision. By default it is on where the hardware is fast at it.")

    def __post_init__(self) -> None:
        if self.minutes is not None and not self.minutes > 0:
            raise ValueError(f"minutes must be more than 0, not {self.minutes}.")
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.bf16 is None:
            on_gpu = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
            self.bf16 = not self.fp16 and (has_fast_bfloat16() if self.use_cpu else on_gpu)
        super().__post_init__()
