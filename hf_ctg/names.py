"""Matching the names that people type to the names that exist."""

from collections.abc import Iterable
from difflib import get_close_matches


def fold(name: object) -> str:
    """Names that differ only in letter case or outer spaces are the same name."""
    return str(name).strip().casefold()


def find(name: object, known: Iterable[str]) -> str | None:
    return next((candidate for candidate in known if fold(candidate) == fold(name)), None)


def choose(name: object, known: Iterable[str], kind: str) -> str:
    """The known name that `name` stands for, or an error that lists them and suggests the nearest."""
    choices = {fold(candidate): candidate for candidate in known}
    if fold(name) in choices:
        return choices[fold(name)]
    nearest = get_close_matches(fold(name), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices.values()) or '(none)'}.")
