"""Which base model a prefix belongs to. peft itself checks nothing, and a wrong model gives fluent nonsense."""

from pathlib import Path
from typing import Self

import torch
from huggingface_hub import try_to_load_from_cache
from pydantic import BaseModel
from transformers import PreTrainedModel

from hf_ctg.packs.prefix import Prefix

TOLERANCE = 0.006  # above the rounding of bfloat16, below the drift of a fine-tune


def is_hub_id(name: str) -> bool:
    return name.count("/") <= 1 and name[:1].isalnum() and "\\" not in name and not Path(name).exists()


def public_name(name: str) -> str:
    """Of a folder on this machine, only its last part."""
    return Path(name).name if Path(name).exists() else name


def cache_shape(model: PreTrainedModel) -> tuple[int, int, int]:
    """Layers, key heads and head size."""
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return config.num_hidden_layers, getattr(config, "num_key_value_heads", None) or heads, head_size


def peft_fields(model: PreTrainedModel) -> dict[str, object]:
    """What `get_peft_model` would write into a config for this model."""
    layers, heads, head_size = cache_shape(model)
    return {
        "base_model_name_or_path": model.name_or_path if is_hub_id(model.name_or_path) else None,
        "num_layers": layers,
        "num_attention_heads": heads,
        "token_dim": heads * head_size,
        "num_transformer_submodules": 1,
    }


def check_shape(prefix: Prefix, model: PreTrainedModel) -> None:
    layers, heads, head_size = cache_shape(model)
    made_for = prefix.config.num_layers, prefix.config.num_attention_heads, prefix.weight.shape[1]
    if made_for != (layers, heads, layers * 2 * heads * head_size):
        raise ValueError(
            f"This prefix was made for another base model ({prefix.config.base_model_name_or_path or 'unnamed'}: "
            f"{made_for[0]} layers, {made_for[1]} key heads), not for this one ({layers} layers, {heads} key heads "
            f"of size {head_size}). Load the model it was made for, or train a prefix for this one."
        )


class Identity(BaseModel):
    """A base model's name, and a sample of its embeddings that tells it from others of its shape."""

    name: str | None
    revision: str | None
    fingerprint: list[float]

    @classmethod
    @torch.no_grad()
    def of(cls, model: PreTrainedModel) -> Self:
        embedding = model.get_input_embeddings()
        tokens = torch.arange(1, 9) * 131 % min(embedding.num_embeddings, 2048)
        device = "cpu" if embedding.weight.is_meta else embedding.weight.device
        sample = embedding(tokens.to(device))[:, :8].flatten().float()
        name = model.name_or_path
        # transformers keeps no record of the commit, so this is where the model's main branch was when downloaded.
        cached = try_to_load_from_cache(name, "config.json") if is_hub_id(name) else None
        return cls(
            name=(name if is_hub_id(name) else str(Path(name).resolve())) if name else None,
            revision=Path(cached).parent.name if isinstance(cached, str) else None,
            fingerprint=[round(value, 5) for value in (sample / sample.norm()).tolist()],
        )

    def matches(self, other: Self) -> bool:
        ours, theirs = torch.tensor(self.fingerprint), torch.tensor(other.fingerprint)
        return ours.shape == theirs.shape and bool((ours - theirs).norm() < TOLERANCE)

    def check(self, other: Self) -> None:
        if not self.matches(other):
            raise ValueError(
                f"These prefixes were made for another base model ({self.name or 'unnamed'}): its weights differ "
                f"from those of {other.name or 'this model'}. Load that model, or train prefixes for this one."
            )


def check_name(prefix: Prefix, model: PreTrainedModel) -> None:
    """A stock peft prefix records nothing about its base model but the name."""
    made_for, name = prefix.config.base_model_name_or_path, model.name_or_path
    if made_for and name and Path(made_for).name.lower() != Path(name).name.lower():
        raise ValueError(
            f"This prefix was made for another base model ({made_for}), not for {name}. Load that model or, if these "
            "are two names for one model, pass check_base_name=False."
        )
