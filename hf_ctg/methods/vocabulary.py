"""Whether another model's scores can be mixed with the base model's."""

from contextlib import suppress
from functools import cache

from transformers import PreTrainedModel

from hf_ctg.packs.pack import Pack
from hf_ctg.packs.storage import load_tokenizer

MAX_PADDING = 512


def check_vocabulary(pack: Pack, other: PreTrainedModel) -> None:
    ours, theirs = pack.base.config.get_text_config(), other.config.get_text_config()
    small, large = sorted((ours.vocab_size, theirs.vocab_size))
    same = small == large or (large % 8 == 0 and large - small <= MAX_PADDING)
    if None not in (tokens := [_tokens(model.name_or_path) for model in (pack.base, other)]):
        same = same and tokens[0] == tokens[1]
    else:
        same = same and ours.eos_token_id == theirs.eos_token_id
    if not same:
        raise ValueError(
            f"{other.name_or_path or type(other).__name__} has another vocabulary ({theirs.vocab_size} tokens) than "
            f"the prefixes' base model ({ours.vocab_size}). Generate with a model that has the same tokenizer."
        )


@cache
def _tokens(name: str) -> int | None:
    """A hash of the vocabulary of a model whose tokenizer is on this machine."""
    with suppress(OSError, ValueError):
        tokenizer = load_tokenizer(name, local_files_only=True)
        if tokenizer is not None and tokenizer.vocab_size:
            return hash(tuple(tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))))
    return None
