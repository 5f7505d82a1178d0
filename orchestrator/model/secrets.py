"""Find the values of secrets in a text, however they were escaped, encoded, wrapped or shortened.

Each secret is spelt out in every known way, and the text is searched for runs of characters from those spellings.
Both are first squeezed: white space, quotes, backslashes and the margins of lines are taken out, so that
wrapping and the depth of escaping make no difference.
"""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, quote_plus

HIDDEN = "[secret]"
NAMED = re.compile(r"\[secret (\w+)\]")
"""The stand-in for a secret in the name of a check, where two must be told apart."""
SET_ASIDE = re.compile(r"\[secret \$(\w+)\]")
"""The stand-in for a whole secret that is to be put back, as in a stored command."""

_GRAM = 8
"""The shortest run that is looked for anywhere. Shorter ones count only beside a cut."""
_LONG_ENOUGH = 20
"""A run of ordinary words is no accident at this length."""
_NO_SECRET = frozenset({"true", "false", "none", "null", "yes", "off"})

_NOISE = re.compile(
    r"(?:\n(?:\[\w+ ?\d*\]:)?(?:E(?= ))? *(?:[-+?>|] |b(?=['\"]))?|\x1b\[[0-9;?]*[A-Za-z]|[\s\\'\"│\ufffd])+"
)
_CUT = re.compile(r"\.{3,}|…|\x1a|\[\d+(?:chars|bytesleftout)\]")
_DIFF_LINE = re.compile(r"\n(?:E +)?[-+] [^\n]*\Z")
_STAND_IN = re.compile(r"\[secret(?: \$?\w+)?\]")
_ORDINARY = re.compile(
    r"(?<![^\W_])(?:(?:[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14})*|[A-Z]{3,14})\d{0,3}|\d{1,5})(?![^\W_])"
    r"|[-\s_./:@,=\"'{}\\]"
)
_WORD_START = r"(?:(?<!\w)(?<!\w\.)|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[\d]\dm)|(?<=\[m))"
_WORD_END = r"(?!\.?\w)"


class Replacement(NamedTuple):
    start: int
    end: int
    text: str
    """What to put in its place."""


def replaced(text: str, spans: Iterable[Replacement]) -> str:
    """Replace each span. Those that overlap become one, with the text of the first."""
    parts, done = [], 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.start >= done:
            parts += [text[done : span.start], span.text]
        done = max(done, span.end)
    return "".join([*parts, text[done:]])


def is_common(value: str) -> bool:
    """Return whether a value may turn up by chance, as a word, a number or a few characters do."""
    if value.isdigit():
        return len(value) < 12
    are_words = not _ORDINARY.sub("", value) and not any(map(str.isdigit, value))
    return len(value) < 6 or (are_words and len(value) <= _LONG_ENOUGH)


class Secrets:
    """The values to hide, each under a name such as that of its variable."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        stripped = {name: value.strip() for name, value in sorted((values or {}).items())}
        # To hide each `1` or `true` would spoil the text, and tell the reader what the value is.
        self.values = {
            name: value
            for name, value in stripped.items()
            if len(value) >= (4 if value.isdigit() else 3) and value.lower() not in _NO_SECRET
        }

    def __bool__(self) -> bool:
        return bool(self.values)

    @cached_property
    def common(self) -> "Secrets":
        """Return those that other text may hold too. They must not be hidden before the text is understood."""
        return Secrets({name: value for name, value in self.values.items() if is_common(value)})

    @cached_property
    def distinct(self) -> "Secrets":
        return Secrets({name: value for name, value in self.values.items() if not is_common(value)})

    def hide(self, text: str) -> str:
        return replaced(text, (span._replace(text=HIDDEN) for span in self.find(text)))

    def hide_by_name(self, text: str) -> str:
        return replaced(text, self.find(text))

    def set_aside(self, text: str) -> str:
        """Hide the secrets, so that `put_back` can restore those that are whole and plain."""
        whole = (
            Replacement(*found.span(), f"[secret ${name}]")
            for name, value in self.values.items()
            for found in re.finditer(re.escape(value), text)
        )
        return self.hide(replaced(text, whole))

    def set_words_aside(self, text: str) -> str:
        """Do the same for secrets that may be part of other words, only where they stand alone."""
        whole = (
            Replacement(*found.span(), f"[secret ${name}]")
            for name, value in self.values.items()
            for found in re.finditer(f"{_WORD_START}{re.escape(value)}{_WORD_END}", text)
        )
        return replaced(text, whole)

    def put_back(self, text: str) -> str:
        return SET_ASIDE.sub(lambda found: self.values.get(found[1], found[0]), text)

    def find(self, text: str) -> list[Replacement]:
        """Return where the secrets are, each with the stand-in that names it."""
        if not self.values:
            return []
        spans = self._spellings.find(text)
        kept = {place for found in _STAND_IN.finditer(text) for place in range(*found.span())}
        return [span for span in spans if span.start not in kept or span.end - 1 not in kept]

    @cached_property
    def _spellings(self) -> "_Spellings":
        return _Spellings(self.values)


class _Spellings:
    """An index of every way in which some secrets may be written."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._exact: list[tuple[str, re.Pattern[str], str]] = []
        self._grams: dict[str, tuple[float, str]] = {}
        """For each run of `_GRAM` characters, how long a run with it must be to count, and its stand-in."""
        self._heads: dict[str, str] = {}
        self._tails: dict[str, str] = {}
        self._ordinary = "\0".join(
            _NOISE.sub("", run) for value in values.values() for run in _ordinary_runs(value)
        )
        for name, value in values.items():
            # A launcher puts its prefix before each line of a secret that has several.
            lines = [
                line for line in map(str.strip, value.splitlines()) if line != value and len(line) > _GRAM
            ]
            for spelling in dict.fromkeys([*_spellings_of(value), *lines]):
                self._add(spelling, f"[secret {name}]", is_value=spelling == value)

    def _add(self, spelling: str, stand_in: str, *, is_value: bool) -> None:
        squeezed, common = _NOISE.sub("", spelling), is_common(spelling)
        if common and (is_value or len(spelling) > 4):
            words = spelling.split()
            pattern = r"\s+".join(map(re.escape, words))
            is_word = is_value or spelling.isdigit() or len(spelling) < _GRAM - 2
            pattern = f"{_WORD_START}{pattern}{_WORD_END}" if is_word else pattern
            self._exact.append((words[0], re.compile(pattern), stand_in))
        elif not common and (
            len(squeezed) < _GRAM or squeezed[0] + squeezed[-1] != spelling[0] + spelling[-1]
        ):
            self._exact.append((spelling, re.compile(re.escape(spelling)), stand_in))
        if len(squeezed) < (12 if common else _GRAM):
            return
        for size in range(1, _GRAM):
            self._heads.setdefault(squeezed[:size], stand_in)
            self._tails.setdefault(squeezed[-size:], stand_in)
        blanked = _ORDINARY.sub(lambda found: "\0" * len(found[0]), spelling)
        noise = {place for found in _NOISE.finditer(spelling) for place in range(*found.span())}
        odd = "".join(letter for place, letter in enumerate(blanked) if place not in noise)
        for start in range(len(squeezed) - _GRAM + 1):
            gram = squeezed[start : start + _GRAM]
            needed = _LONG_ENOUGH if gram in self._ordinary else _needed(gram, odd[start : start + _GRAM])
            entry = (float("inf") if common else min(needed, len(squeezed)), stand_in)
            self._grams[gram] = min(entry, self._grams.get(gram, entry))

    def find(self, text: str) -> list[Replacement]:
        spans = [
            Replacement(*found.span(), stand_in)
            for needle, pattern, stand_in in self._exact
            if needle in text
            for found in pattern.finditer(text)
        ]
        if not self._grams or len(text) < 4:
            return spans
        squeezed = _Squeezed(text)
        cuts = [found.span() for found in _CUT.finditer(squeezed.text)]
        cut_starts, cut_ends = {start for start, _ in cuts}, {end for _, end in cuts}
        runs = [
            run
            for run, is_long in self._runs(squeezed.text)
            if is_long
            or (
                len(set(squeezed.text[run.start : run.end])) >= 4
                and (run.end in cut_starts or run.start in cut_ends or squeezed.is_in_diff(run.start))
            )
        ]
        runs = [*(self._with_ends(squeezed.text, run) for run in runs), *self._beside(squeezed.text, cuts)]
        return [*spans, *map(squeezed.original, runs)]

    def _runs(self, text: str) -> Iterator[tuple[Replacement, bool]]:
        """Yield each longest run from the spellings, and whether it is too long to be an accident."""
        grams = self._grams
        hits = [start for start in range(len(text) - _GRAM + 1) if text[start : start + _GRAM] in grams]
        first = 0
        for number, hit in enumerate(hits, 1):
            if number == len(hits) or hits[number] != hit + 1:
                entries = [grams[text[start : start + _GRAM]] for start in hits[first:number]]
                run = Replacement(hits[first], hit + _GRAM, entries[-1][1])
                yield run, run.end - run.start >= min(entries)[0]
                first = number

    def _with_ends(self, text: str, run: Replacement) -> Replacement:
        """Take in the secret's short start or end, where a changed character or a cut parts it from the run."""
        start, end, reach = run.start, run.end, range(3, _GRAM + 3)
        if text[start : start + _GRAM - 1] not in self._heads:
            places = (start - gap for gap in reach if gap <= start)
            start = next((place for place in places if text[place : place + 3] in self._heads), start)
        if text[end - _GRAM + 1 : end] not in self._tails:
            places = (end + gap for gap in reach if end + gap <= len(text))
            end = next((place for place in places if text[place - 3 : place] in self._tails), end)
        return Replacement(start, end, run.text)

    def _beside(self, text: str, cuts: Iterable[tuple[int, int]]) -> Iterator[Replacement]:
        """Yield the first few characters of a secret before each cut, and its last few after."""
        for start, end in cuts:
            for size in range(4, _GRAM):
                head, tail = text[max(start - size, 0) : start], text[end : end + size]
                if len(head) == size and head in self._heads and len(set(head)) > 1:
                    yield Replacement(start - size, start, self._heads[head])
                if len(tail) == size and tail in self._tails and len(set(tail)) > 1:
                    yield Replacement(end, end + size, self._tails[tail])


class _Squeezed:
    """A text without its noise, and the way back to places in the original."""

    def __init__(self, text: str) -> None:
        self._original, self.text = text, _NOISE.sub("", text)

    def original(self, span: Replacement) -> Replacement:
        start, end = self._place(span.start), self._place(span.end - 1) + 1
        # A part of a secret that ends a line may run on into the next line's first word by chance.
        line, _, last = self._original[start:end].rpartition("\n")
        if line and len(last.strip()) < 3 and self._original[end : end + 1].isalnum():
            end = start + len(line)
        return Replacement(start, end, span.text)

    def is_in_diff(self, place: int) -> bool:
        place = self._place(place)
        return bool(_DIFF_LINE.search(self._original, max(place - 200, 0), place))

    def _place(self, place: int) -> int:
        starts, dropped = self._gaps
        return place + dropped[bisect_right(starts, place)]

    @cached_property
    def _gaps(self) -> tuple[list[int], list[int]]:
        starts, dropped = [], [0]
        for found in _NOISE.finditer(self._original):
            starts.append(found.start() - dropped[-1])
            dropped.append(dropped[-1] + len(found[0]))
        return starts, dropped


def _ordinary_runs(value: str) -> list[str]:
    return re.findall(f"(?:{_ORDINARY.pattern})+", value)


def _needed(gram: str, odd: str) -> int:
    """Return the length at which a run with these characters is no accident. `odd` has NUL for ordinary ones."""
    if odd.count("\0") > _GRAM // 2 or len(set(gram)) < 4:
        return _LONG_ENOUGH
    # Logs are full of numbers and hashes, which have few characters to choose from.
    return 16 if gram.isdigit() else 12 if re.fullmatch("[0-9a-fA-F]+", gram) else _GRAM


def _spellings_of(value: str) -> Iterator[str]:
    yield value
    once = dict.fromkeys([*_escaped(value), *_in_base64(value)])
    for spelling in once:
        yield spelling
        yield from _escaped(spelling)
    for spelling in (json.dumps(value)[1:-1], quote(_bytes(value), safe="")):
        yield from _in_base64(spelling)
    data = _bytes(value)
    yield from (data.hex(), data.hex().upper(), "".join(f"%{byte:02X}" for byte in data))
    if not is_common(value):
        yield from (value.lower(), value.upper())


def _escaped(text: str) -> Iterator[str]:
    data = _bytes(text)
    yield from (repr(text)[1:-1], ascii(text)[1:-1], repr(data)[2:-1])
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (html.escape(text), html.escape(text, quote=False))
    yield from (quote(data, safe=""), quote(data), quote_plus(data), quote(data, safe="!#$&'()*+,/:;=?@[]"))
    yield re.sub("%..", lambda found: found[0].lower(), quote(data, safe=""))


def _in_base64(text: str) -> Iterator[str]:
    """Yield what is fixed of a text's base64 at each of the three alignments, also where it comes last."""
    data = _bytes(text)
    for lead in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            encoded, start = encode(bytes(lead) + data).decode(), (lead * 4 + 2) // 3
            yield from (encoded[start : (lead + len(data)) * 4 // 3], encoded[start:].rstrip("="))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
