"""A failure's text is cut to a bounded size, keeping the lines that identify it."""

from __future__ import annotations

from itertools import groupby

from .journal import CUT

FULL, BRIEF = 64_000, 10_000
"""One text may have this many characters: at first, and once a run has recorded a great many."""
_LONGEST = 2400
"""More of a line than the log's reader looks at, so a cut never changes a signature."""


def excerpt(text: str, limit: int = FULL) -> str:
    if len(text) <= limit:
        return text
    kept = limit // 1000
    lines = [line if len(line) <= _LONGEST else line[:_LONGEST] + CUT for line in text.split("\n")]
    # An error's words start a run of like lines, and the innermost frames end one.
    runs = [list(run) for _, run in groupby(lines, key=lambda line: (line[:2] == "E ", line[:1] in " "))]
    runs = [run if len(run) <= 2 * kept else run[:kept] + run[-kept:] for run in runs]
    lines = [line for run in runs for line in run]
    head = _fitting(lines, limit // 2)
    tail = _fitting(lines[len(head) :][::-1], limit // 2)
    return "\n".join(head + tail[::-1])


def _fitting(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(lines):
        room -= len(line) + 1
        if room < 0:
            return lines[:count]
    return lines
