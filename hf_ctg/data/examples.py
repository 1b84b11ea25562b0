"""Labelled texts: finding their columns, and cleaning and counting their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset

from hf_ctg.names import choose, find, fold

MAX_LABELS = 100
MAX_LABEL_LENGTH = 60
MIN_ROWS = 4
TEXT_NAMES = ("text", "messages", "completion")


@dataclass
class Examples:
    """The usable rows of a data set, by index: no text is copied."""

    dataset: Dataset
    text_column: str
    labels: list[str]
    rows: np.ndarray  # indices into the data set
    codes: np.ndarray  # each row's index into `labels`
    lengths: np.ndarray

    @staticmethod
    def of(dataset: Dataset, attribute: str, text_column: str | None = None) -> "Examples":
        label_column = choose(attribute, dataset.column_names, "column")
        text_column = find_text_column(dataset, text_column, besides=label_column)
        codes, labels = _labels(dataset, label_column)
        lengths = text_lengths(dataset, text_column)
        rows = np.flatnonzero((codes >= 0) & (lengths > 0))
        if not len(rows):
            raise ValueError(f"No row has both a text in {text_column!r} and a label in {label_column!r}.")
        pa.default_memory_pool().release_unused()  # Arrow would keep its scratch space, half the size of the data
        used, codes = np.unique(codes[rows], return_inverse=True)
        return Examples(dataset, text_column, [labels[code] for code in used], rows, codes, lengths[rows])

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.labels, np.bincount(self.codes, minlength=len(self.labels)).tolist()))

    @property
    def skipped(self) -> int:
        return len(self.dataset) - len(self.rows)

    def check_counts(self) -> None:
        if few := [f"{label!r} has {count}" for label, count in self.counts.items() if count < MIN_ROWS]:
            raise ValueError(f"Too few rows: {', '.join(few[:5])}. Give each label at least {MIN_ROWS}, or remove it.")

    def take(self, indices: np.ndarray) -> "Examples":
        parts = self.rows[indices], self.codes[indices], self.lengths[indices]
        return Examples(self.dataset, self.text_column, self.labels, *parts)

    def by_label(self, seed: int) -> list[np.ndarray]:
        random = np.random.default_rng(seed)
        return [random.permutation(np.flatnonzero(self.codes == code)) for code in range(len(self.labels))]

    def split(self, held_out: int, seed: int) -> tuple["Examples", "Examples"]:
        """Hold out about that many rows, equally per label, and at most a fifth of any label."""
        parts = [np.split(own, [min(held_out // len(self.labels), len(own) // 5)]) for own in self.by_label(seed)]
        test, train = (np.sort(np.concatenate(side)) for side in zip(*parts))
        return self.take(train), self.take(test)

    def balanced(self, seed: int) -> "Examples":
        """As many rows, with every label equally often."""
        each = -(-len(self) // len(self.labels))
        return self.take(np.concatenate([np.resize(own, each) for own in self.by_label(seed)]))

    def digest(self, *settings: object) -> str:
        """A name for these examples and settings, from the labels, the lengths and a sample of the texts."""
        sample = [self[index] for index in range(0, len(self), len(self) // 1000 + 1)]
        return sha256(repr((sample, settings)).encode() + self.codes.tobytes() + self.lengths.tobytes()).hexdigest()[
            :12
        ]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return example(self.dataset[int(self.rows[index])], self.text_column, self.labels[self.codes[index]])


def example(row: dict[str, Any], text_column: str, label: str | None) -> dict[str, Any]:
    """What training reads of a row. Only a completion has a prompt."""
    prompt = find("prompt", row) if fold(text_column) == "completion" else None
    return {"prompt": prompt and row[prompt], "text": row[text_column], "label": label}


def find_text_column(dataset: Dataset, name: str | None, besides: str = "", usual: Sequence[str] = TEXT_NAMES) -> str:
    """The named column, or one with a usual name, or the one column that plainly holds the texts."""
    columns = [column for column in dataset.column_names if column != besides]
    if name is not None:
        return choose(name, columns, "text column")
    for candidate in usual:
        if column := find(candidate, columns):
            return column
    head = dataset[:200]
    lengths = {column: sum(len(cell) for cell in head[column] if isinstance(cell, str)) for column in columns}
    longest = [column for column, length in lengths.items() if 2 * length > max(lengths.values())]
    if len(longest) != 1:
        raise ValueError(f"Cannot tell which column holds the texts. Name the text column, one of: {columns}.")
    return longest[0]


def _labels(dataset: Dataset, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's label number, -1 for none, and the labels in their first spelling."""
    cells = dataset.with_format("arrow")[column][:]
    if pa.types.is_nested(cells.type):
        raise ValueError(f"The column {column!r} holds lists or objects. Give each row one label.")
    codes, raw = pd.factorize(cells.cast(pa.large_string()).to_pandas())
    if isinstance(feature := dataset.features[column], ClassLabel):
        raw = [feature.names[int(number)] if int(number) >= 0 else "" for number in raw]
    spellings: dict[str, str] = {}
    for label in raw[: 20 * MAX_LABELS]:
        spellings.setdefault(fold(label), label.strip())
    spellings.pop("", None)
    is_unique = len(spellings) > max(len(codes) / 2, 10)
    if len(spellings) > MAX_LABELS or is_unique or any(len(label) > MAX_LABEL_LENGTH for label in spellings):
        raise ValueError(
            f"The column {column!r} looks like free text, not labels: it has {len(raw)} different entries. "
            f"Name a column of at most {MAX_LABELS} labels of up to {MAX_LABEL_LENGTH} characters."
        )
    order = {key: index for index, key in enumerate(sorted(spellings))}
    return np.array([*(order.get(fold(label), -1) for label in raw), -1])[codes], [spellings[key] for key in order]


def text_lengths(dataset: Dataset, column: str) -> np.ndarray:
    """Characters per text, or messages per conversation; 0 where there is nothing to learn."""
    parts = []
    for batch in dataset.select_columns(column).with_format("arrow").iter(50_000):
        cells = batch[column]
        if pa.types.is_nested(cells.type):
            lengths = pa.array([_turns(messages, column) for messages in cells.to_pylist()], pa.int64())
        elif fold(column) == "messages":
            raise ValueError(f"The column {column!r} holds plain text. Save conversations as JSON Lines or Parquet.")
        else:
            lengths = pc.utf8_length(pc.utf8_trim_whitespace(cells.cast(pa.large_string())))
        parts.append(lengths.fill_null(0).to_numpy())
    return np.concatenate(parts) if parts else np.zeros(0)


def _turns(messages: Any, column: str) -> int:
    if not all(isinstance(message, dict) and {"role", "content"} <= message.keys() for message in messages or ()):
        raise ValueError(f'The column {column!r} must hold texts, or lists of messages with a "role" and a "content".')
    return len(messages) if messages and messages[-1]["role"] == "assistant" and messages[-1]["content"] else 0
