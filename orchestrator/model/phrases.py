"""Lists and counts in English."""

import re
from collections.abc import Sequence

_FEW = 8


def listed(words: Sequence[str], last: str = "and") -> str:
    """Join words as in `a, b and c`."""
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, noun: str) -> str:
    """Return `1 test` or `2 tests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(words: Sequence[str], most: int = _FEW) -> str:
    """Join as many words as fit in a line, and count the rest."""
    more = len(words) - most
    return ", ".join(words[:most]) + (f" and {more} more" if more > 0 else "")


_COMMIT = re.compile(r"(?:git\+\S+@|\b)([0-9a-f]{10})[0-9a-f]{30}\b(?:#subdirectory=[\w./-]*\w)?")


def abbreviated(text: str) -> str:
    """Cut each commit, and each git address of one, to ten digits."""
    return _COMMIT.sub(r"\1", text)


def axis_title(axis: str) -> str:
    return {"python": "Python", "cuda": "CUDA"}.get(axis, axis)


def is_commit(value: str) -> bool:
    return bool(_COMMIT.fullmatch(value))
