"""What a logits processor needs to know about the `generate` call that it runs in.

transformers hands a processor tokens and scores only: no attention mask, and no sign that a new call has begun. Where
padding and end-of-text share an id, the tokens cannot tell. Hooks would have to live on the user's model, and miss
every other model, so this file reads the variables of the running `generate` instead. Nothing else does.
"""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import torch
import transformers as hf
from torch import Tensor

GENERATE = inspect.unwrap(hf.GenerationMixin.generate).__code__
BANS = (
    hf.MinLengthLogitsProcessor,
    hf.MinNewTokensLengthLogitsProcessor,
    hf.NoBadWordsLogitsProcessor,
    hf.NoRepeatNGramLogitsProcessor,
    hf.PrefixConstrainedLogitsProcessor,
    hf.SuppressTokensAtBeginLogitsProcessor,
    hf.SuppressTokensLogitsProcessor,
)


def running_generate(processor: hf.LogitsProcessor) -> dict[str, Any] | None:
    """The variables of the outermost `generate` that uses this processor; a draft model's call lies inside it."""
    found, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is GENERATE and processor in frame.f_locals.get("prepared_logits_processor", ()):
            found = frame.f_locals
    return found


def _may_ban(processor: Any) -> bool:
    return isinstance(processor, BANS) or not type(processor).__module__.startswith("transformers.")


@dataclass
class Call:
    prompt: Tensor  # [rows, T]
    mask: Tensor
    copies: int = 1  # consecutive rows that are samples or beams of one prompt
    max_length: int | None = None
    model: hf.PreTrainedModel | None = None  # whose scores arrive
    edits_scores: bool = False  # whether they arrive changed by more than bans
    may_ban_later: bool = False  # whether one of the user's processors comes afterwards
    returns_logits: bool = False
    only_appends: bool = False  # whether rows keep their order and never lose tokens
    compile_options: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.mask.shape != self.prompt.shape:
            raise ValueError("The prefixes need the whole text. Pass all its input_ids, also those in `cache`.")
        if not self.mask.any(1).all():
            raise ValueError("A prompt is empty. Give it a word, or the tokenizer's bos_token to start from nothing.")
        if not self.mask[:, -1].all():
            raise ValueError("The prompts are padded on the right. Tokenize them with padding_side='left'.")

    @classmethod
    def of(cls, variables: dict[str, Any], processor: hf.LogitsProcessor) -> Self:
        if variables["model_input_name"] != "input_ids" or variables["self"].config.is_encoder_decoder:
            raise ValueError("The prefixes need the prompt's tokens. Pass input_ids to a decoder-only model.")
        if variables["generation_mode_kwargs"].get("assistant_tokenizer") is not None:
            raise ValueError("A draft model with another tokenizer cannot be controlled. Use one with the same.")
        prompt, mask = variables["input_ids"], variables["model_kwargs"].get("attention_mask")
        config, processors = variables["generation_config"], variables["prepared_logits_processor"]
        width = getattr(config, "_mask_length", prompt.shape[1])  # a mask of all ones is dropped
        only_appends = variables["generation_mode"] in ("greedy_search", "sample")
        # As in transformers, a static cache asks for compilation; on a CPU, only together with a compile_config.
        wanted = config.cache_implementation == "static" and not config.disable_compile
        compiles = wanted and only_appends and (not prompt.is_cpu or config.compile_config is not None)
        return cls(
            prompt=prompt,
            mask=prompt.new_ones(len(prompt), width) if mask is None else mask,
            copies=max(config.num_beams, config.num_return_sequences),
            max_length=config.max_length,
            model=variables["self"],
            edits_scores=any(type(other) not in BANS for other in processors[: processors.index(processor)]),
            may_ban_later=any(map(_may_ban, processors[processors.index(processor) + 1 :])),
            returns_logits=bool(config.output_logits),
            only_appends=only_appends,
            compile_options=(config.compile_config or hf.CompileConfig()).to_dict() if compiles else None,
        )

    @classmethod
    def by_hand(cls, prompt: Tensor, pad_token_id: int | None) -> Self:
        """Outside `generate`, leading pad ids are padding, except as many as every row has."""
        leading = (prompt == pad_token_id).cumprod(1).sum(1) if pad_token_id is not None else prompt.new_zeros(1)
        padding = (leading - leading.min()).expand(len(prompt))
        return cls(prompt, torch.arange(prompt.shape[1], device=prompt.device) >= padding[:, None])
