"""The models and calls that are timed. Times do not depend on what a prefix has learned, so none is trained."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from common import DESCRIPTIONS
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

from hf_ctg import CompositeModel, GuidanceConfig, MethodProcessor
from hf_ctg.methods.catalog import make_processor
from hf_ctg.packs.identity import cache_shape, peft_fields
from hf_ctg.packs.prefix import Prefix
from hf_ctg.packs.storage import load_base

SMOL = "HuggingFaceTB/SmolLM2-135M"
REQUEST = {"sentiment": "positive", "toxicity": "nontoxic", "topic": "sports"}
SHAPES = {  # with random weights, so they need no download
    "gpt2-medium-shape": GPT2Config(n_embd=1024, n_layer=24, n_head=16),
    "llama-1b-shape": LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    ),
}


@lru_cache(2)
def load(name: str, dtype: str, device: str) -> CompositeModel:
    if name not in SHAPES:
        model = CompositeModel(load_base(name, dtype=dtype).to(device))
        for attribute in REQUEST:
            model.add_attribute(attribute, DESCRIPTIONS[attribute])
        return model
    with torch.device(device):
        model = CompositeModel(AutoModelForCausalLM.from_config(SHAPES[name], dtype=dtype).eval())
        for attribute in REQUEST:
            for value in (*DESCRIPTIONS[attribute], None):
                weight = torch.randn(10, 2 * math.prod(cache_shape(model.base)))
                model.pack.add(attribute, value, Prefix(weight, GuidanceConfig(**peft_fields(model.base))))
    return model


@dataclass
class Cell:
    model: str
    method: str
    attributes: int
    rows: int
    route: str = "fused"
    prompt: int = 5
    new: int = 50
    dtype: str = "float32"

    def prepare(self, device: str) -> tuple[CompositeModel, MethodProcessor, dict[str, Any]]:
        """The model, the processor, and the arguments of `generate`."""
        model = load(self.model, self.dtype, device)
        processor = make_processor(self.method, model, dict(list(REQUEST.items())[: self.attributes]))
        tokens = model.tokenizer.encode("The lake was quiet and " * 100) if model.tokenizer else range(10, 510)
        ids = torch.tensor([tokens[: self.prompt]], device=device)
        arguments = {
            **{"input_ids": ids, "attention_mask": torch.ones_like(ids), "pad_token_id": model.config.eos_token_id},
            **{"do_sample": True, "top_k": 0, "num_return_sequences": self.rows},
            **{"min_new_tokens": self.new, "max_new_tokens": self.new},
        }
        return model, processor, arguments

    def describe(self) -> tuple[object, ...]:
        name = self.model.split("/")[-1]
        return name, self.method, self.route, self.attributes, self.rows, f"{self.prompt}+{self.new}"


COLUMNS = ("Model", "Method", "Route", "Attributes", "Rows", "Tokens")
