"""Prefixes from words: the keys and values of a short description, which steer before any training."""

from collections.abc import Mapping

import torch

from hf_ctg.engine.network import Network
from hf_ctg.packs.config import PrefixConfig
from hf_ctg.packs.identity import peft_fields
from hf_ctg.packs.pack import Pack
from hf_ctg.packs.prefix import Prefix

MAX_TOKENS = 128


def default_description(attribute: str, value: str) -> str:
    return f"The {attribute} of this text is {value}"


def describe(pack: Pack, descriptions: Mapping[str, str], config: PrefixConfig) -> dict[str, Prefix]:
    """One prefix per description, all of one length so that their texts have the same positions."""
    tokenizer = pack.need_tokenizer()
    encoded = []
    for value, description in descriptions.items():
        tokens = tokenizer.encode(description.strip().rstrip(".:") + ":\n", add_special_tokens=False)
        if not description.strip() or len(tokens) > MAX_TOKENS:
            raise ValueError(f"Describe {value!r} in 1 to {MAX_TOKENS} tokens, such as 'This text is about sports'.")
        encoded.append(tokens)
    start = tokenizer.encode("")[:1]  # the beginning-of-text token, for models that always get one
    length = max(config.num_virtual_tokens, *(len(start) + len(tokens) for tokens in encoded))
    filler = tokenizer.encode("\n", add_special_tokens=False)[-1:]
    padded = [start + filler * (length - len(start) - len(tokens)) + tokens for tokens in encoded]
    config = config.but(**peft_fields(pack.base))
    weights = Network(pack.base, packed=False).encode(torch.tensor(padded))
    return {value: Prefix(weight, config) for value, weight in zip(descriptions, weights)}
