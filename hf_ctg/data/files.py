"""Reads CSV, TSV, JSON, JSON Lines, Parquet and plain text, row by row."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from hf_ctg.names import fold, unknown

SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # rows that may stand above the header
MAX_CELL = 2**24  # characters

Row = dict[str, Any]


def read_rows(path: Path, wanted: Sequence[str]) -> Iterator[tuple[int, Row]]:
    """Each row with its line number and folded column names. A blank row is an empty dict.

    A table's header is the first row that has one of the `wanted` columns. A .txt file fills the first of them.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1000)
        yield from _objects(path, enumerate((row for batch in batches for row in batch.to_pylist()), 1))
        return
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            is_list = suffix == ".json" and file.read(1024).lstrip().startswith("[")
            file.seek(0)
            if is_list:
                yield from _objects(path, enumerate(_parse(path, file.read(), 1), 1))
            elif suffix in (".json", ".jsonl", ".ndjson"):
                yield from _objects(path, ((n, _parse(path, line, n)) for n, line in enumerate(file, 1)))
            elif suffix == ".txt":
                yield from ((n, _row([(wanted[0], line.strip())])) for n, line in enumerate(_text(path, file), 1))
            else:
                yield from _table(path, file, wanted)
    except UnicodeDecodeError as error:
        raise _not_text(path) from error


def _not_text(path: Path) -> ValueError:
    return ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, JSON Lines or Parquet.")


def _text(path: Path, lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if "\0" in line:
            raise _not_text(path)
        yield line


def _row(cells: Iterable[tuple[str, Any]]) -> Row:
    return {
        fold(name): cell for name, cell in cells if cell is not None and (not isinstance(cell, str) or cell.strip())
    }


def _parse(path: Path, text: str, line: int) -> Any:
    try:
        return json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {line + error.lineno - 1 - (error.pos == len(text))}: this is not valid JSON ({error.msg}). "
            "Mend or remove the line."
        ) from error


def _objects(path: Path, rows: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Row]]:
    for number, row in rows:
        if not isinstance(row, dict):
            raise ValueError(f'{path}, row {number}: expected an object such as {{"text": "..."}}.')
        yield number, dict.fromkeys(map(fold, row)) | _row(row.items())


def _table(path: Path, file: TextIO, wanted: Sequence[str]) -> Iterator[tuple[int, Row]]:
    csv.field_size_limit(MAX_CELL)
    lines = _text(path, file)
    start, separator, names = _header(path, lines, wanted)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns called {twice[0]!r}. Rename one.")
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"{len(cells)} cells under {len(names)} column names")
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("a quote that opens here swallows the next rows")
            if list(map(fold, cells)) != names:  # files that were joined repeat their header
                yield line, _row((name, cell) for name, cell in zip_longest(names, cells) if name)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: {error}. Put texts that contain {separator!r} or quotes in double quotes, "
            "and double the quotes inside them."
        ) from error


def _header(path: Path, lines: Iterator[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names."""
    first = None
    for number, line in enumerate(islice(lines, TITLE_ROWS), 1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            names = list(map(fold, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
            if not set(names).isdisjoint(map(fold, wanted)):
                return number, separator, names
        cells = [cell.strip(' "\r\n')[:40] for cell in re.split(f"[{SEPARATORS}]", line) if cell.strip()]
        first = cells if len(first or ()) < 2 and cells else first
    if first is None:
        raise ValueError(f"{path} is empty. It needs a header row and the rows below it.")
    raise unknown(wanted[0], first, f"column in {path}")
