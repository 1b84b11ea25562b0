"""The metrics, as `evaluate` modules that need no network. Every figure comes with a 95% interval."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import evaluate
import numpy as np
import torch
from datasets import Features, List, Value

from hf_ctg.evaluation.intervals import Estimate, mean, percentage
from hf_ctg.model import CompositeModel
from hf_ctg.process import this_process

SCORER = "HuggingFaceTB/SmolLM2-135M"


@lru_cache(1)
def load_scorer(name: str) -> CompositeModel:
    return CompositeModel(name).to(this_process().device, torch.float32)


class Metric(evaluate.Metric):
    columns: ClassVar[dict[str, Any]]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"keep_in_memory": kwargs.get("num_process", 1) == 1, **kwargs})

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=Features(self.columns))

    def add_batch(self, **columns: Any) -> None:
        """Left to itself, `evaluate` scores a bare string by its characters, and takes the mean of nothing."""
        for name in self.columns:
            cells = columns.get(name)
            if cells is None or isinstance(cells, str) or not len(cells) or any(cell is None for cell in cells):
                raise ValueError(f"{name} must be a list with one entry per text, and at least one text.")
        super().add_batch(**columns)


class Control(Metric):
    """Accuracy, and relevance (the mean probability of the requested value), from a judge's probabilities."""

    columns: ClassVar = {"predictions": List(Value("float64")), "references": Value("int64")}

    def _compute(self, predictions: list[list[float]], references: list[int]) -> dict[str, Estimate]:
        probabilities = np.array(predictions)
        if not 0 <= min(references) <= max(references) < probabilities.shape[1]:
            raise ValueError(f"references must number the judge's {probabilities.shape[1]} labels, from 0.")
        return {
            "accuracy": percentage(probabilities.argmax(1) == references),
            "relevance": mean(100 * probabilities[np.arange(len(references)), references]),
        }


class AllRight(Metric):
    """Over several attributes: the mean accuracy, and the share of texts with every attribute right."""

    columns: ClassVar = {"predictions": List(Value("int64")), "references": List(Value("int64"))}

    def _compute(self, predictions: list[list[int]], references: list[list[int]]) -> dict[str, Estimate]:
        hits = [np.equal(found, wanted) for found, wanted in zip(predictions, references)]
        all_right = percentage([bool(hit.all()) for hit in hits])
        several = any(len(hit) > 1 for hit in hits)
        return {"mean": mean([100 * hit.mean() for hit in hits]) if several else all_right, "all_right": all_right}


class Bias(Metric):
    """FPT's bias: how far the relevance of an implicit attribute lies from 50. Takes each text's probability of it."""

    columns: ClassVar = {"predictions": Value("float64")}

    def _compute(self, predictions: list[float]) -> dict[str, Estimate]:
        signed = mean(100 * np.array(predictions) - 50)
        low, high = signed["low"], signed["high"]
        return {"bias": Estimate(value=abs(signed["value"]), low=max(low, -high, 0), high=max(high, -low))}


class Perplexity(Metric):
    """The mean over texts of each one's perplexity, from its second token on. Batching does not change it.

    Texts of one token have none; `too_short` counts them.
    """

    columns: ClassVar = {"predictions": Value("string")}

    @torch.no_grad()
    def _compute(
        self, predictions: list[str], model: str | CompositeModel = SCORER, batch_size: int = 16
    ) -> dict[str, Any]:
        scorer = load_scorer(model) if isinstance(model, str) else CompositeModel(model.base, model.tokenizer)
        rows = [torch.tensor(row) for row in scorer.pack.need_tokenizer()(predictions).input_ids]
        lengths = torch.tensor([len(row) for row in rows])
        if (short := int((lengths < 2).sum())) == len(rows):
            raise ValueError("Every text has under two tokens, so there is no perplexity. Score longer texts.")
        values = torch.full([len(rows)], torch.nan)
        for indices in lengths.argsort()[short:].split(batch_size):
            tokens = torch.nn.utils.rnn.pad_sequence([rows[index] for index in indices], batch_first=True)
            mask = torch.arange(tokens.shape[1]) < lengths[indices, None]
            losses = scorer(tokens, mask, labels=tokens.where(mask, -100)).token_losses.cpu()
            values[indices] = (losses.sum(1) / (lengths[indices] - 1)).exp()
        return {"perplexity": mean(values[lengths >= 2].tolist()), "perplexities": values.tolist(), "too_short": short}


class Diversity(Metric):
    """Dist-n, repeats and length, on lower-cased words. `references` names each text's request.

    Dist-n is distinct n-grams over all n-grams. It falls as texts are pooled, so it is taken in random pools of
    `pool` texts of one request, and averaged. Repeats is the share of texts in which four words in a row recur.
    """

    columns: ClassVar = {"predictions": Value("string"), "references": Value("string")}

    def _compute(self, predictions: list[str], references: list[str], pool: int = 40) -> dict[str, Any]:
        texts = [text.lower().split() for text in predictions]
        requests = defaultdict(list)
        for words, request in random.Random(0).sample(list(zip(texts, references)), len(texts)):
            requests[request].append(words)
        pools = [own[i : i + pool] for own in requests.values() for i in range(0, max(len(own) - pool, 0) + 1, pool)]
        return {
            **{f"dist{n}": mean([_distinct(own, n) for own in pools]) for n in (1, 2, 3)},
            "pool": min(map(len, pools)),
            "repeats": percentage([len(words) >= 4 and _distinct([words], 4) < 1 for words in texts]),
            "words": mean([len(words) for words in texts]),
        }


def _distinct(texts: Sequence[Sequence[str]], n: int) -> float:
    grams = [tuple(words[start : start + n]) for words in texts for start in range(len(words) - n + 1)]
    return len(set(grams)) / max(len(grams), 1)
