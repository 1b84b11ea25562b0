"""The `hf-ctg` command. Each command imports torch only once it runs, so that help and usage errors come at once."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from io import TextIOWrapper
from typing import Any

import typer

from hf_ctg.cli import evaluate, generate, inspect, packs, train
from hf_ctg.cli.terminal import note

app = typer.Typer(
    help="Make a language model write with the attributes you choose.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except (ValueError, OSError, FloatingPointError) as error:
            note(f"Error: {error}", "red")
            raise typer.Exit(1) from error

    return run


for _command in (
    *(generate.generate, train.train, packs.describe, evaluate.evaluate, evaluate.audit),
    *(inspect.explain, inspect.playground, packs.merge, packs.push),
):
    app.command()(_without_traceback(_command))


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: page faults are a fifth of a CPU training step
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the terminal cannot encode
    app(prog_name="hf-ctg")
