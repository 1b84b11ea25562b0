"""Texts that must speak for no value, mixed into the labelled ones.

Left alone, a "negative" prefix finds that swearing is very negative, and guidance then seeks it out. Trained to give
abusive texts the same likelihood as the "positive" prefix does, it keeps to other ways of being negative.
"""

from typing import Any

import numpy as np
from datasets import Dataset

from hf_ctg.data.examples import Examples, example, find_text_column, text_lengths
from hf_ctg.training.excerpts import Excerpts

SHARE = 0.4  # neutral texts per labelled one


class WithNeutral:
    """The labelled texts, then neutral ones, whose label is None."""

    def __init__(self, labelled: Examples | Excerpts, neutral: Dataset, seed: int) -> None:
        self.labelled, self.neutral, self.column = labelled, neutral, find_text_column(neutral, None)
        lengths = text_lengths(neutral, self.column)
        if not lengths.any():
            raise ValueError("The neutral data has no texts.")
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(lengths))
        self.rows = np.resize(rows, int(SHARE * len(labelled)))
        self.lengths = np.concatenate([labelled.lengths, lengths[self.rows]])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if index < len(self.labelled):
            return self.labelled[index]
        return example(self.neutral[int(self.rows[index - len(self.labelled)])], self.column, None)
