"""Read an output as lines, and each line as a skeleton and the numbers that fill it."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NUMBER = "\0"
"""What takes the place of each number in a skeleton."""
PLACE = "\x1f"
"""A line from JSON or CSV starts with its key or its column, and then this."""
LENGTH = "len("
"""The place of a line that gives the length of a list begins so."""
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_BLOCK = 1000
_TOKEN = re.compile(
    rf"(?<![\w.])(?:(^[^\n{PLACE}]*+{PLACE}"
    r"|(?:\d{4}[-/]\d\d[-/]\d\dT)?\d\d?:\d\d:\d\d(?:[.,]\d+)?|\d{4}[-/]\d\d[-/]\d\d|\d++(?:\.\d++){2,})"
    r"|([-+]?(?:(?:\d++\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?=[A-Za-z]{0,3}\b|(?<=\.))|(?:nan|NaN|inf|Inf|Infinity)\b)"
    r"|(?:np\.)?(?:[Tt]rue|[Ff]alse)_?\b))",
    re.MULTILINE,
)
"""The first group has digits that are no number: a place, a time, a date or a version. The second is a number."""
_TRUTHS = {
    f"{module}{spell(word)}{end}": number
    for word, number in (("true", "1"), ("false", "0"))
    for module in ("", "np.")
    for spell in (str.lower, str.title)
    for end in ("", "_")
}
_DECIMAL_COMMA = re.compile(r"^(\s*[-+]?\d+),(\d+(?:[eE][-+]?\d+)?\s*)$")


class Scan(NamedTuple):
    skeletons: list[str]
    numbers: NDArray[np.float64]
    """All of them, in the order in which they were printed."""
    spellings: NDArray[np.int64]
    """A hash of how each was written."""


def read_lines(text: str, suffix: str | None = None) -> list[str]:
    """Read standard output, or a file with this suffix. One that is not what its suffix says is plain text."""
    with suppress(ValueError, RecursionError, csv.Error):
        if suffix == ".json":
            return _placed(_json(json.loads(text), ""))
        if suffix in (".csv", ".tsv"):
            return _placed(_table(text))
    text = _plain(COLOUR.sub("", text)).replace("\r\n", "\n")
    lines = (text if suffix is None else text.replace("\r", "\n")).split("\n")
    # A progress bar draws over its own line. Runs have most lines in common, so those are kept once.
    lines = [sys.intern(line.rstrip("\r").rpartition("\r")[2]) for line in lines]
    return lines if lines[-1] else lines[:-1]


def scan(lines: Sequence[str]) -> Scan:
    blocks = [_scan("\n".join(lines[at : at + _BLOCK])) for at in range(0, len(lines) or 1, _BLOCK)]
    skeletons, numbers, spellings = zip(*blocks, strict=True)
    return Scan(list(chain(*skeletons))[: len(lines)], np.concatenate(numbers), np.concatenate(spellings))


def shown(line: str) -> str:
    return line.replace(PLACE, ": ")


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    """Count the items with which both begin."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


@lru_cache(maxsize=1000)
def _scan(block: str) -> Scan:
    """Scan some lines. The runs of a search repeat most blocks of a long output."""
    parts = _TOKEN.split(block)
    tokens = list(filter(None, parts[2::3]))
    del parts[2::3]
    parts[1::2] = [kept or NUMBER for kept in parts[1::2]]
    return Scan(
        list(map(sys.intern, "".join(parts).split("\n"))),
        np.fromiter(map(float, map(_TRUTHS.get, tokens, tokens)), np.float64),
        np.fromiter(map(hash, tokens), np.int64),
    )


def _plain(text: str) -> str:
    text = text.replace(NUMBER, "\N{SYMBOL FOR NULL}").replace(PLACE, "\N{SYMBOL FOR UNIT SEPARATOR}")
    return text.replace("\N{MINUS SIGN}", "-")


def _placed(cells: Iterator[tuple[str, str]]) -> list[str]:
    lines = (f"{_plain(place)}{PLACE}{_plain(text)}" if place else _plain(text) for place, text in cells)
    return [sys.intern(line.replace("\n", "\\n")) for line in lines]


def _json(value: Any, place: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each value with its key. All the items of a list have its key, so lengths have to give the shape."""
    if isinstance(value, list) or (depth and isinstance(value, dict)):
        yield f"{LENGTH}{place}{'[]' * depth})", str(len(value))
    if isinstance(value, dict) and value:
        for key in sorted(value):
            name = key if key and "." not in key else json.dumps(key, ensure_ascii=False)
            yield from _json(value[key], f"{place}.{name}" if place else name)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _json(item, place, depth + 1)
    else:
        yield place, json.dumps(value, ensure_ascii=False)


def _table(text: str) -> Iterator[tuple[str, str]]:
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))
    if delimiter == ";":  # Semicolons separate the cells where the decimal mark is a comma.
        rows = [[_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in row] for row in rows]
    has_header = len(rows) > 1 and any(cell and not _is_number(cell) for cell in rows[0])
    names = dict(enumerate(rows.pop(0))) if has_header else {}
    for row in rows:
        for column, cell in enumerate(row):
            # pandas writes NaN as nothing.
            cell = cell.strip() if _is_number(cell) else cell or "nan"
            yield names.get(column, "").strip() or f"column {column + 1}", cell


def _is_number(cell: str) -> bool:
    return bool((token := _TOKEN.fullmatch(cell.strip())) and token[2])
