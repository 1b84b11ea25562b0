"""Picks from each long text the passage that shows its label best.

A film review is mostly plot, and only `max_length` tokens of it are learned from. Word counts over the whole data set
find the sentences that carry the label at almost no cost. They choose what is read, and play no part in generation.
"""

import re
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from hf_ctg.data.examples import Examples

SAMPLE = 10_000  # texts whose words are counted
SMOOTHING = 20  # added to each count, so that rare words such as names weigh little
WORD = re.compile(r"\w\w+")
MAX_WORDS = 1000  # of a text, that are looked at


class Excerpts:
    """`examples` with every plain text of more than `words` words cut to its best run of that many."""

    def __init__(self, examples: Examples, words: int) -> None:
        self.examples, self.words, self.lengths = examples, words, examples.lengths

    @cached_property
    def evidence(self) -> dict[str, dict[str, float]]:
        """Naive Bayes: for each label, how much likelier each word is under it than under the mean label."""
        counts: dict[str, Counter[str]] = {label: Counter() for label in self.examples.labels}
        for index in np.random.default_rng(0).permutation(len(self))[:SAMPLE]:
            example = self.examples[index]
            counts[example["label"]].update(_vocabulary(str(example["text"]).split(maxsplit=MAX_WORDS)[:MAX_WORDS]))
        words = sorted(word for word, count in sum(counts.values(), Counter()).items() if count >= 5)
        table = np.array([[own[word] + SMOOTHING for word in words] for own in counts.values()], dtype=float)
        table = np.log(table / table.sum(1, keepdims=True))
        return {label: dict(zip(words, row)) for label, row in zip(counts, (table - table.mean(0)).tolist())}

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example = self.examples[index]
        if example["prompt"] or not isinstance(example["text"], str):
            return example
        words = example["text"].split(maxsplit=MAX_WORDS)[:MAX_WORDS]
        if len(words) <= self.words:
            return example
        starts = [0, *(i + 1 for i, word in enumerate(words[: -self.words // 2]) if word[-1] in ".!?")]
        evidence = self.evidence[example["label"]]
        passages = (words[start : start + self.words] for start in starts)
        best = max(passages, key=lambda passage: sum(evidence.get(word, 0) for word in _vocabulary(passage)))
        return example | {"text": " ".join(best)}


def _vocabulary(words: list[str]) -> list[str]:
    return sorted(set(WORD.findall(" ".join(words).lower())))
