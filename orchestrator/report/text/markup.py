"""Write Markdown in which the user's text stays text."""

import re
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in line) + " |" for line in lines)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def plain(text: str) -> str:
    """Keep a test's name, which may hold any characters, from being read as markup."""
    # A backslash does not keep a tracker from making a link, or from notifying someone.
    parts = re.split(r"((?<!\w)(?:@\w[\w/-]*|#\d+|(?:https?://|www\.)[^\s`]*\w))", text)
    special = r"[\\`*\[\]<&]|(?<!\w)_|_(?!\w)|(?<=_)_|_(?=_)"
    return "".join(
        code(part) if place % 2 else re.sub(special, r"\\\g<0>", part) for place, part in enumerate(parts)
    )


def prose(text: str) -> str:
    """Do as `plain` does for one of our own sentences, which has commands in backticks."""
    parts = re.split(r"`([^`\n]+)`", text)
    return "".join(code(part) if place % 2 else plain(part) for place, part in enumerate(parts))


def code(text: str) -> str:
    pad = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{pad}{text}{pad}{_ticks(text, 1)}"


def fenced(text: str, language: str = "text") -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"
