"""A `datasets.Dataset` from a file, a folder or a Hub id."""

from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet
from datasets import Dataset, load_dataset

from hf_ctg.data.files import Row, read_rows

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def load_table(source: str | Path, *columns: str, split: str = "train") -> Dataset:
    """The data, which should have one of the `columns`. Of a folder or a Hub data set, `split` is taken."""
    path = Path(source).expanduser()
    if path.is_dir():
        files = [file for file in sorted(path.glob(f"{split}.*")) if file.suffix.lower() in SUFFIXES]
        if len(files) != 1:
            raise ValueError(f"{path} should hold one file such as {split}.csv or {split}.jsonl. Name the file itself.")
        path = files[0]
    if not path.exists():
        if path.suffix.lower() in SUFFIXES or str(source).count("/") != 1:
            raise FileNotFoundError(f"There is no file {source}. Name a file, a folder or a Hub data set (user/name).")
        return load_dataset(str(source), split=split)
    if path.suffix.lower() == ".txt" and columns[0] != "text":
        raise ValueError(f"{path} is read as plain lines, which have no labels. If it is a table, name it .csv.")
    table = pyarrow.parquet.read_table(path) if path.suffix.lower() == ".parquet" else _read(path, columns)
    if not table.num_rows:
        raise ValueError(f"{path} has no rows of data.")
    return Dataset(table, fingerprint=uuid4().hex)  # left to itself, Dataset would hash a copy of the table


def _read(path: Path, columns: tuple[str, ...]) -> pa.Table:
    rows, tables = (row for _, row in read_rows(path, columns)), []
    try:
        while batch := list(islice(rows, 10_000)):
            names = dict.fromkeys([*(name for row in batch for name in row)] or columns[:1])
            tables.append(pa.table({name: [_cell(row, name) for row in batch] for name in names}))
        return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(f"{path} mixes kinds of values in one column ({error}). Make its rows alike.") from error


def _cell(row: Row, name: str) -> Any:
    """Numbers become text, so that the labels 1 and "1" are the same."""
    cell = row.get(name)
    return cell if isinstance(cell, str | list | dict | None) else str(cell)
