"""An output or a text file is read as lines, in which each number has a name."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TIMING = re.compile(
    r"(?<![\w.])\d+(?:\.\d+)? ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|min(?:utes?)?|[A-Za-z]{1,8}/s)\b(?:/\w+)?(?!')"
    r"|\[[\d:]+<[\d:?]+|\b0x[0-9a-fA-F]{6,}\b"
)
_TOKEN = re.compile(
    r"(?P<clock>\d{4}[-/]\d\d[-/]\d\d|\d\d?:\d\d:\d\d(?:[.,]\d+)?|\d+(?:\.\d+){2,})"
    r"|(?<![\w.])(?P<number>[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?=[A-Za-z]{0,3}\b|(?<=\.))"
    r"|(?:nan|NaN|inf|Inf|Infinity)\b))"
    r"|\b(?:np\.)?(?P<truth>[Tt]rue|[Ff]alse)_?\b"
    r"|(?P<word>[^\W\d]\w*(?:\.[^\W\d]\w*)*)(?P<call>\()?|\w+"
)
_DECIMAL_COMMA = re.compile(r"^(\s*[-+]?\d+),(\d+(?:[eE][-+]?\d+)?\s*)$")
NUMBER = "\0"
"""This takes the place of each number in a skeleton."""


class Line(NamedTuple):
    text: str
    place: str = ""
    """This is the key or the column that it comes from, in JSON or CSV."""

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text


def read_lines(text: str, suffix: str = "") -> list[Line]:
    """A file that is not what its suffix says is read as plain text."""
    with suppress(ValueError, RecursionError, csv.Error):
        if suffix == ".json":
            return list(_json(json.loads(text), ""))
        if suffix in (".csv", ".tsv"):
            return list(_table(text))
    # A progress bar draws over its own line.
    shown = (line.rstrip("\r").rpartition("\r")[2] for line in _COLOUR.sub("", text).split("\n"))
    lines = [Line(_TIMING.sub("…", line)) for line in shown]
    return lines if lines[-1].text else lines[:-1]


def skeleton(text: str) -> str:
    """Return a text with its numbers taken out."""
    text = text.replace("\N{MINUS SIGN}", "-")
    return _TOKEN.sub(lambda token: NUMBER if token["number"] or token["truth"] else token[0], text)


def numbers_in(lines: Sequence[Line]) -> dict[str, list[tuple[float, int]]]:
    """Return the numbers under each name, each with the index of its line.

    The name is the nearest word before the number that is not a call, so `np.float64(` changes nothing.
    """
    found = defaultdict(list)
    name = ""
    for index, line in enumerate(lines):
        # The rows of a printed array belong with its first one, but a bare number stands for itself.
        name = name if line.text[:1] in " [(" else ""
        for token in _TOKEN.finditer(line.text.replace("\N{MINUS SIGN}", "-")):
            if token["word"] and not token["call"]:
                name = token["word"]
            elif token["number"] or token["truth"]:
                number = float(token["number"] or token["truth"].lower() == "true")
                found[line.place or name].append((number, index))
    return found


def _json(value: Any, place: str) -> Iterator[Line]:
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _json(value[key], f"{place}.{key}" if place else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _json(item, place)
    else:
        yield Line(json.dumps(value, ensure_ascii=False), place)


def _table(text: str) -> Iterator[Line]:
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))
    if delimiter == ";":  # Semicolons separate the cells where the decimal mark is a comma.
        rows = [[_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in row] for row in rows]
    has_header = bool(rows) and any(cell and skeleton(cell.strip()) != NUMBER for cell in rows[0])
    names = dict(enumerate(rows.pop(0))) if has_header else {}
    for row in rows:
        for column, cell in enumerate(row):
            # pandas writes NaN as nothing.
            yield Line(cell.strip() or "nan", names.get(column, "").strip() or f"column {column + 1}")
