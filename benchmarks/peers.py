"""The same control, done the stock way."""

from typing import Any
from unittest.mock import patch

import torch
from transformers import DynamicCache, LogitsProcessor, TopPLogitsWarper

from hf_ctg import FPTProcessor, MethodProcessor
from hf_ctg.methods.step import Step
from hf_ctg.packs.identity import cache_shape


def stock_nucleus(logits: torch.Tensor, top_p: float) -> torch.Tensor:
    return TopPLogitsWarper(top_p)(None, logits).isfinite()


def prefix_cache(model: Any, prefix: Any, rows: int) -> DynamicCache:
    """The cache that peft builds for a prefix."""
    cache, (layers, heads, size) = DynamicCache(config=model.config), cache_shape(model)
    if prefix is not None:
        states = prefix().to(model.device, model.dtype).unflatten(1, (layers, 2, heads, size)).permute(1, 2, 3, 0, 4)
        for layer, (keys, values) in enumerate(states):
            cache.update(keys.expand(rows, -1, -1, -1), values.expand(rows, -1, -1, -1), layer)
    return cache


def generate_under(model: Any, prefix: Any, arguments: dict[str, Any], **more: Any) -> torch.Tensor:
    """Stock `generate`, whose own pass serves as the stream of that prefix."""
    cache = prefix_cache(model, prefix, arguments["num_return_sequences"])
    mask = torch.nn.functional.pad(arguments["attention_mask"], (cache.get_seq_length(), 0), value=1)
    return model.generate(**arguments | {"attention_mask": mask}, cache=cache, **more)


class SidePasses(LogitsProcessor):
    """One cached pass for each stream but that of `generate`, then the method's own maths with the stock nucleus."""

    def __init__(self, method: MethodProcessor, own: Any, rows: int) -> None:
        self.method, self.own, self.model, self.last = method, own, method.pack.base, None
        self.caches = {stream: prefix_cache(self.model, stream, rows) for stream in method.streams if stream is not own}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        method, new = self.method, input_ids if self.last is None else input_ids[:, -1:]
        passes = {
            key: self.model(new, cache=cache, logits_to_keep=1).logits[:, -1].float()
            for key, cache in self.caches.items()
        }
        logits = torch.stack([passes.get(stream, scores.nan_to_num(neginf=-1e4)) for stream in method.streams])
        if method.blends is not None:
            logits = torch.tensordot(method.blends.to(logits), logits, 1)
        if self.last is None:
            self.start, self.history = input_ids.shape[1], logits[..., :0]
        elif method.keeps_history:
            self.history = torch.cat([self.history, self.last.gather(-1, new.expand(len(logits), -1, -1))], -1)
        self.last = logits.log_softmax(-1) if method.keeps_history else logits
        scores = scores if method.uses_scores else scores.where(scores.isinf(), 0)
        return method.mix(Step(self.last, scores, self.history, input_ids[:, self.start :]))


def pass_per_stream(method: MethodProcessor, arguments: dict[str, Any]) -> torch.Tensor:
    own = None if method.uses_scores else method.streams[0]
    side = SidePasses(method, own, arguments["num_return_sequences"])
    with patch("hf_ctg.methods.fpt.nucleus", stock_nucleus), patch("hf_ctg.methods.tara.nucleus", stock_nucleus):
        return generate_under(method.pack.base, own, arguments, logits_processor=[side])


def guidance_scale(method: FPTProcessor, arguments: dict[str, Any]) -> torch.Tensor:
    """FPT's eq. 3 for one attribute. It does less than FPT: no general prefix, and the nucleus comes after the mix."""
    negative = arguments["input_ids"].expand(arguments["num_return_sequences"], -1)
    (alpha,) = method.alpha.values()
    settings = {"guidance_scale": alpha, "negative_prompt_ids": negative, "top_p": method.top_p}
    return generate_under(method.pack.base, method.streams[0], arguments, **settings)
