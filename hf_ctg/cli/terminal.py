"""Printing. Results go to standard output and everything else to standard error; users' text is never markup."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from hf_ctg.names import printable

T = TypeVar("T")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def note(message: str, style: str = "dim") -> None:
    err.print(printable(message), style=style, soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, header_style="bold")
    for title in header:
        grid.add_column(printable(title), overflow="fold")
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    out.print(grid)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=err, redirect_stdout=False) as bar:
        yield from bar.track(items, total, description=description)
