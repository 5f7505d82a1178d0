"""rich's boxed tracebacks are made plain. rich wraps a long path within the box, and a long message below it."""

import re

COLUMNS = 200
"""A probe is told that its terminal has this width."""

_WIDEST_BOX = 100
_PLACE = re.compile(r"(.+):(\d+) ?in ?(\S+)")
_SOURCE = re.compile(r"❱ +\d+ (.*)")
_NOT_A_PLACE = (" ", "❱", "╭", "│", "╰")
_MOST_ROWS = 10


class Box:
    """A box reads one traceback a row at a time, from under its top edge to the end of the message's first line."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.closed = False
        """This is true if its bottom edge has come."""
        self.ended = False
        self._rows: list[str] = []

    def inside(self, text: str) -> str:
        """Return the plain line that this row completes, or nothing."""
        if not text.startswith("│"):
            self.closed = text.startswith("╰─")
            if self.closed:
                self._rows = []
            return "" if self.closed else text
        row = text[2:].rstrip().removesuffix("│").rstrip()
        broken_at_a_space = bool(self._rows) and row.startswith(" in")
        if (
            not row
            or (row.startswith(_NOT_A_PLACE) and not broken_at_a_space)
            or len(self._rows) > _MOST_ROWS
        ):
            self._rows = []
            source = _SOURCE.fullmatch(row)
            return "    " + source[1].strip("│ ") if source else ""
        self._rows.append(row if len(row) >= self.width - 4 else row + " ")
        place = _PLACE.fullmatch("".join(self._rows).rstrip())
        if not place:
            return ""
        self._rows = []
        return f'  File "{place[1]}", line {place[2]}, in {place[3]}'

    def continued(self, text: str) -> str:
        """Return what this row adds to the message's first line, if it was wrapped from it."""
        self._rows.append(text)
        if len(self._rows) == 1 and text.strip():
            return ""
        previous = self._rows[-2] if text.strip() and len(self._rows) <= _MOST_ROWS else ""
        # A row keeps the space at which it was wrapped, unless it is full.
        if previous.endswith(" ") and len(previous) + len(text.split()[0]) > self.width:
            return " " + text.rstrip()
        if len(previous) == (COLUMNS if self.width == _WIDEST_BOX else self.width):
            return (" " if " " in previous else "") + text.rstrip()
        self.ended = True
        return ""
