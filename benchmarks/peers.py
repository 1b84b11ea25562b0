"""The same control, done the stock way."""

from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import Cache, CompileConfig, DynamicCache, LogitsProcessor, StaticCache, TopPLogitsWarper

from hf_ctg import FPTProcessor, MethodProcessor
from hf_ctg.methods.step import Step
from hf_ctg.packs.identity import cache_shape


def stock_nucleus(logits: Tensor, top_p: float) -> Tensor:
    return TopPLogitsWarper(top_p)(None, logits).isfinite()


def with_prefix(cache: Cache, model: Any, prefix: Any, rows: int) -> Cache:
    """The empty cache, filled as peft fills it."""
    if prefix is not None:
        layers, heads, size = cache_shape(model)
        states = prefix().to(model.device, model.dtype).unflatten(1, (layers, 2, heads, size)).permute(1, 2, 3, 0, 4)
        for layer, (keys, values) in enumerate(states):
            cache.update(keys.expand(rows, -1, -1, -1), values.expand(rows, -1, -1, -1), layer)
    return cache


def generate_from(model: Any, cache: Cache, arguments: dict[str, Any]) -> Tensor:
    """Stock `generate`, whose own pass serves as the stream of the prefix in the cache."""
    mask = torch.nn.functional.pad(arguments["attention_mask"], (int(cache.get_seq_length()), 0), value=1)
    return model.generate(**arguments | {"attention_mask": mask}, cache=cache)


class PassPerStream:
    """One cached stock pass per stream and token. With a `CompileConfig`, compiled and from static caches."""

    def __init__(self, method: MethodProcessor, arguments: dict[str, Any], config: CompileConfig | None = None) -> None:
        self.method, self.model, self.config = method, method.pack.base, config
        self.arguments = arguments | {"compile_config": config}
        self.own = None if method.uses_scores else method.streams[0]
        if config:  # they last from call to call, so that the graphs do too
            length = arguments["input_ids"].shape[1] + arguments["max_new_tokens"]
            length += max(len(stream.weight) for stream in method.streams if stream)
            self.static = {stream: StaticCache(self.model.config, length) for stream in {self.own, *method.streams}}

    @torch.no_grad()
    def __call__(self, **more: Any) -> Tensor:
        caches = {stream: self._cache(stream) for stream in {self.own, *self.method.streams}}
        own = caches.pop(self.own)
        side = SidePasses(self.method, caches, self.model.get_compiled_call(self.config) if self.config else self.model)
        with patch("hf_ctg.methods.fpt.nucleus", stock_nucleus), patch("hf_ctg.methods.tara.nucleus", stock_nucleus):
            return generate_from(self.model, own, self.arguments | more | {"logits_processor": [side]})

    def _cache(self, stream: Any) -> Cache:
        cache = self.static[stream] if self.config else DynamicCache(config=self.model.config)
        cache.reset()
        return with_prefix(cache, self.model, stream, self.arguments["num_return_sequences"])


class SidePasses(LogitsProcessor):
    """A pass for each stream but that of `generate`, and then the method's own maths."""

    def __init__(self, method: MethodProcessor, caches: dict[Any, Cache], decode: Any) -> None:
        self.method, self.caches, self.decode, self.last = method, caches, decode, None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        method, is_first = self.method, self.last is None
        forward, new = (method.pack.base, input_ids) if is_first else (self.decode, input_ids[:, -1:].clone())
        passes = {  # copied, as a CUDA graph overwrites its outputs
            key: forward(new, cache=cache, logits_to_keep=1).logits[:, -1].to(torch.float32, copy=new.is_cuda)
            for key, cache in self.caches.items()
        }
        own = scores.nan_to_num(neginf=-1e4)
        logits = torch.stack([passes.get(stream, own) for stream in method.streams])
        if method.blends is not None:
            logits = torch.tensordot(method.blends.to(logits), logits, 1)
        if is_first:
            self.start, self.history = input_ids.shape[1], logits[..., :0]
        elif method.keeps_history:
            self.history = torch.cat([self.history, self.last.gather(-1, new.expand(len(logits), -1, -1))], -1)
        self.last = logits.log_softmax(-1) if method.keeps_history else logits
        scores = scores if method.uses_scores else scores.where(scores.isinf(), 0)
        return method.mix(Step(self.last, scores, self.history, input_ids[:, self.start :]))


def guidance_scale(method: FPTProcessor, arguments: dict[str, Any], **more: Any) -> Tensor:
    """FPT's eq. 3 for one attribute. It does less than FPT: no general prefix, and the nucleus comes after the mix."""
    model, rows = method.pack.base, arguments["num_return_sequences"]
    (alpha,) = method.alpha.values()
    negative = arguments["input_ids"].expand(rows, -1)
    settings = {"guidance_scale": alpha, "negative_prompt_ids": negative, "top_p": method.top_p}
    cache = with_prefix(DynamicCache(config=model.config), model, method.streams[0], rows)
    return generate_from(model, cache, arguments | settings | more)
