"""Read an output as lines in which each number has a name, and take out the words and lines that vary between runs."""

import csv
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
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
"""What takes the place of each number in a skeleton."""

MOST_PATTERNS = 200
ANY, MANY = "\1", "\2"
"""In a pattern, these stand for one word and for any number of them."""
_WORDS = re.compile(r"[\w.:+/-]+|\s+|.")

Pattern = tuple[str, ...]
"""A line's place and then its words, with their numbers taken out."""


class TextLine(NamedTuple):
    text: str
    place: str = ""
    """The key or the column that it comes from, in JSON or CSV."""

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text


def read_lines(text: str, suffix: str = "") -> list[TextLine]:
    """A file that is not what its suffix says is read as plain text."""
    with suppress(ValueError, RecursionError, csv.Error):
        if suffix == ".json":
            return list(_json(json.loads(text), ""))
        if suffix in (".csv", ".tsv"):
            return list(_table(text))
    # A progress bar draws over its own line.
    shown = (line.rstrip("\r").rpartition("\r")[2] for line in _COLOUR.sub("", text).split("\n"))
    lines = [TextLine(_TIMING.sub("…", line)) for line in shown]
    return lines if lines[-1].text else lines[:-1]


def skeleton(text: str) -> str:
    """Return a text with its numbers taken out."""
    text = text.replace("\N{MINUS SIGN}", "-")
    return _TOKEN.sub(lambda token: NUMBER if token["number"] or token["truth"] else token[0], text)


def numbers_in(lines: Sequence[TextLine]) -> dict[str, list[tuple[float, int]]]:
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


def _json(value: Any, place: str) -> Iterator[TextLine]:
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _json(value[key], f"{place}.{key}" if place else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _json(item, place)
    else:
        yield TextLine(json.dumps(value, ensure_ascii=False), place)


def _table(text: str) -> Iterator[TextLine]:
    delimiter = max(",\t;", key=text.partition("\n")[0].count)
    rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))
    if delimiter == ";":  # Semicolons separate the cells where the decimal mark is a comma.
        rows = [[_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in row] for row in rows]
    has_header = bool(rows) and any(cell and skeleton(cell.strip()) != NUMBER for cell in rows[0])
    names = dict(enumerate(rows.pop(0))) if has_header else {}
    for row in rows:
        for column, cell in enumerate(row):
            # pandas writes NaN as nothing.
            yield TextLine(cell.strip() or "nan", names.get(column, "").strip() or f"column {column + 1}")


@dataclass(frozen=True)
class VaryingText:
    patterns: tuple[Pattern, ...] = ()
    sometimes: frozenset[Pattern] = frozenset()
    """The lines that are there in some runs only, as with a first run's download."""
    unordered: bool = False
    """Whether the same lines come in different orders, as from several processes."""

    @classmethod
    def learnt(cls, groups: Iterable[Sequence[Sequence[TextLine]]]) -> "VaryingText":
        """Each group has the runs of one environment."""
        patterns: dict[Pattern, None] = {}
        sometimes: set[Pattern] = set()
        unordered = False
        for first, *others in groups:
            for other in (other for other in others if other != first):
                ours, theirs = ([_pattern(line) for line in lines] for lines in (first, other))
                gone, come = _only_in(ours, theirs), _only_in(theirs, ours)
                unordered |= ours != theirs and not gone and not come
                if len(gone) == len(come):
                    patterns |= dict.fromkeys(map(_common, gone, come))
                else:
                    found, left = _paired(gone[:MOST_PATTERNS], come[:MOST_PATTERNS])
                    patterns |= dict.fromkeys(found)
                    sometimes.update(left)
        return cls(tuple(islice(patterns, MOST_PATTERNS)), frozenset(sometimes), unordered)

    def without(self, lines: Sequence[TextLine]) -> list[TextLine]:
        kept = list(self._masked(lines)) if self.patterns or self.sometimes else list(lines)
        return sorted(kept) if self.unordered else kept

    def examples(self) -> list[str]:
        texts = (
            str(TextLine("".join(words), place))
            for place, *words in (*self.patterns, *sorted(self.sometimes))
        )
        return [re.sub(f"[{ANY}{MANY}{NUMBER}]", "…", text).strip() for text in texts]

    def _masked(self, lines: Sequence[TextLine]) -> Iterator[TextLine]:
        for line in lines:
            own = _pattern(line)
            if own not in self.sometimes:
                words = [line.place, *_WORDS.findall(line.text)]
                masked = next(
                    filter(None, (_applied(pattern, own, words) for pattern in self.patterns)), words
                )
                yield TextLine("".join(masked[1:]), line.place)


def _pattern(line: TextLine) -> Pattern:
    return line.place, *map(skeleton, _WORDS.findall(line.text))


def _only_in(ours: Sequence[Pattern], theirs: Sequence[Pattern]) -> list[Pattern]:
    return list((Counter(ours) - Counter(theirs)).elements())


def _paired(gone: list[Pattern], come: list[Pattern]) -> tuple[list[Pattern], list[Pattern]]:
    """Match lines by how they begin. Return their patterns, and the lines that have no partner."""
    found, left = [], []
    for line in gone:
        if partner := next((other for other in come if other[:2] == line[:2]), None):
            come.remove(partner)
            found.append(_common(line, partner))
        else:
            left.append(line)
    return found, left + come


def _common(a: Pattern, b: Pattern) -> Pattern:
    if len(a) == len(b):
        return tuple(ours if ours == theirs else ANY for ours, theirs in zip(a, b, strict=True))
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    return *a[:start], MANY, *a[len(a) - end :]


def _shared(a: Pattern, b: Pattern) -> int:
    """Count the words with which both begin."""
    return next((at for at, word in enumerate(a) if b[at : at + 1] != (word,)), len(a))


def _applied(pattern: Pattern, own: Pattern, words: list[str]) -> list[str] | None:
    """Return a line's words with those that vary taken out, or None if it does not fit the pattern."""
    if MANY in pattern:
        start = pattern.index(MANY)
        end = len(own) - (len(pattern) - start - 1)
        is_anchored = len(pattern) > 2 or NUMBER not in own
        fits = is_anchored and start <= end and (*own[:start], MANY, *own[end:]) == pattern
        return [*words[:start], "…", *words[end:]] if fits else None
    # A line that is one random word must not hide the lines that are one number.
    if len(pattern) != len(own) or own == ("", NUMBER):
        return None
    if all(wanted in (ANY, word) for wanted, word in zip(pattern, own, strict=True)):
        return ["…" if wanted == ANY else word for wanted, word in zip(pattern, words, strict=True)]
    return None
