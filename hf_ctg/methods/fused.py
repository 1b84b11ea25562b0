"""The fused route: transformers' own search loops, with the streams' single pass standing in for the model's."""

from copy import copy
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from hf_ctg.engine.sampling import draw
from hf_ctg.methods.processor import ControlProcessor

# Arguments of `generate` that need the model's own passes, cache or activations, and so take the plain route.
NEED_THE_MODEL = (
    *("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "guidance_scale", "custom_generate"),
    *("cache", "past_key_values", "prefill_chunk_size", "output_attentions", "output_hidden_states", "inputs_embeds"),
)


class StandIn(PreTrainedModel, GenerationMixin):
    """Looks like `base` to transformers, without owning it: changes to its mode or config do not reach `base`."""

    def __init__(self, base: PreTrainedModel) -> None:
        config = copy(base.config.get_text_config())
        config._attn_implementation_internal = "eager"
        super().__init__(config)
        object.__setattr__(self, "base", base)  # not as a submodule
        if hasattr(base, "hf_device_map"):  # so that Trainer and pipeline leave its devices alone
            self.hf_device_map = base.hf_device_map

    @property
    def device(self) -> torch.device:
        return self.base.device

    @property
    def dtype(self) -> torch.dtype:
        return self.base.dtype


class Draw(LogitsProcessor):
    """Samples the token and leaves only that one, for greedy search to pick."""

    def __init__(self, keep_scores: bool, seed: int | None) -> None:
        self.keep_scores = keep_scores
        self.generator = None if seed is None else torch.Generator().manual_seed(seed)
        self.scores: list[Tensor] = []

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.keep_scores:
            self.scores.append(scores)
        return torch.full_like(scores, -torch.inf).scatter_(1, draw(scores, self.generator), 0)


class FusedModel(StandIn):
    def __init__(self, processor: ControlProcessor, seed: int | None) -> None:
        super().__init__(processor.pack.base)
        self.processor, self.seed = processor, seed

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> CausalLMOutputWithPast:
        run = self.processor.run_in_generate(fused=True)
        assert run is not None
        return CausalLMOutputWithPast(logits=run.base_logits(input_ids)[:, None])

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> dict[str, Tensor]:
        return {"input_ids": input_ids}

    def _prepare_cache_for_generation(self, *_: Any) -> None:
        """The streams have their own."""

    def _valid_auto_compile_criteria(self, *_: Any) -> bool:
        """The streams compile their own step, so transformers must not warn that nothing is compiled."""
        return False

    def _sample(
        self,
        input_ids: Tensor,
        logits_processor: LogitsProcessorList,
        generation_config: GenerationConfig,
        **kwargs: Any,
    ) -> Any:
        last = Draw(bool(generation_config.return_dict_in_generate and generation_config.output_scores), self.seed)
        # On a CPU, `multinomial` can take half of a step's time; and it knows only the global seed.
        if generation_config.do_sample and (input_ids.is_cpu or self.seed is not None):
            logits_processor = LogitsProcessorList([*logits_processor, last])
            generation_config.do_sample = False
        output = super()._sample(input_ids, logits_processor, generation_config=generation_config, **kwargs)
        if last.scores:
            output.scores = tuple(last.scores)
        return output
