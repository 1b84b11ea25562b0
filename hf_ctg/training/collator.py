"""Turns labelled texts, completions and conversations into batches of tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_ctg.names import choose

NEUTRAL = -1  # the prefix id of a text that has no value
CHARACTERS_PER_TOKEN = 32  # a generous bound, so that a huge text is cut before it is tokenized


@dataclass
class Collator:
    """Tokenizes a batch when it is needed, so that training starts at once on any amount of data."""

    tokenizer: PreTrainedTokenizerBase
    prefix_ids: Mapping[str, int]
    max_length: int
    room: int  # the context less the prefix

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        inputs, labels = [], []
        for example in examples:
            given, learned = self.tokenize(example["prompt"], example["text"])
            learned = learned[: min(self.max_length, self.room)]
            given = given[max(len(given) + len(learned) - self.room, 0) :]
            inputs.append(torch.tensor(given + learned))
            labels.append(torch.tensor([-100] * len(given) + learned))
        pad = torch.nn.utils.rnn.pad_sequence
        return {
            "input_ids": pad(inputs, batch_first=True),
            "attention_mask": pad([torch.ones_like(row) for row in inputs], batch_first=True),
            "labels": pad(labels, batch_first=True, padding_value=-100),
            "prefix_ids": torch.tensor([self.prefix_id(example["label"]) for example in examples]),
        }

    def prefix_id(self, label: str | None) -> int:
        return NEUTRAL if label is None else self.prefix_ids[choose(label, self.prefix_ids, "label")]

    def tokenize(self, prompt: Any, text: Any) -> tuple[list[int], list[int]]:
        """The tokens that are only read, and those that are learned: the completion, or the last answer."""
        if isinstance(text, list):
            messages = [*(prompt or []), *text]
            if not self.tokenizer.chat_template:
                raise ValueError("Conversations need a model with a chat template. Use an instruction-tuned one.")
            given = self.tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
            return given, self.tokenizer.apply_chat_template(messages)["input_ids"][len(given) :]
        text = str(text).replace("\r\n", "\n")
        text = (text if prompt else text.strip())[: CHARACTERS_PER_TOKEN * self.max_length]
        given = self.tokenizer.encode(prompt or "", verbose=False)
        return given, self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
