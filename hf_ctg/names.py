"""Text that people type: matching it to the names that exist, and showing it again."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from unicodedata import normalize


def fold(name: object) -> str:
    """Names that differ only in letter case or outer spaces are the same name."""
    return normalize("NFKC", str(name)).strip().casefold()


def find(name: object, known: Iterable[str]) -> str | None:
    return next((candidate for candidate in known if fold(candidate) == fold(name)), None)


def choose(name: object, known: Collection[str], kind: str) -> str:
    """The known name that `name` stands for."""
    if (found := find(name, known)) is None:
        raise unknown(name, known, kind)
    return found


def unknown(name: object, known: Iterable[str], kind: str) -> ValueError:
    """An error that lists the known names and suggests the nearest."""
    choices = {fold(candidate): candidate for candidate in known}
    nearest = get_close_matches(fold(name), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    return ValueError(f"Unknown {kind}: {name!r}.{hint} Choose from: {', '.join(choices.values()) or '(none)'}.")


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text.replace("\r\n", "\n"))
