"""Take out of an output the words, the lines and the order that were seen to vary between runs of one environment.

Wherever two such runs differ, steps are learnt that make their skeletons equal. Each step works on what the steps
before it leave, so runs that have been made alike stay alike. All of it takes time in proportion to the text.
"""

import re
import sys
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, Protocol

from orchestrator.search.compare.text import NUMBER, PLACE, read_lines, scan, shared_start, shown

GAP = "…"
ROUNDS = 3
"""A line may have this many separate stretches of varying length."""
MOST_LAYOUTS = 30
"""Every line is held against at most twice this many layouts in one step."""
_WORDS = re.compile(rf"^[^{PLACE}]*+{PLACE}|[\w.:+{NUMBER}-]+|\s+|.")
_DIGIT = re.compile(rf"[\d{NUMBER}]")

Lines = list[str]
Words = list[str]


class _Step(Protocol):
    def apply(self, lines: Lines) -> Lines: ...

    def examples(self) -> Iterable[str]: ...


@dataclass(frozen=True)
class VaryingText:
    suffix: str | None
    steps: list[_Step] = field(default_factory=list)
    _done: dict[str, tuple[int, Lines]] = field(default_factory=dict)
    """Each text's lines, after so many of the steps."""

    def knowing(self, groups: Iterable[Sequence[str]]) -> "VaryingText":
        """Return one that has also learnt from these groups, each of which has runs of one environment."""
        found = VaryingText(self.suffix, list(self.steps), dict(self._done))
        for first, *others in groups:
            for other, learn in product(others, [*[_Masks.learnt] * ROUNDS, _Dropped.learnt, _Moved.learnt]):
                ours, theirs = found.lines(first), found.lines(other)
                if ours != theirs and (step := learn(ours, theirs)):
                    found.steps.append(step)
        return found

    def lines(self, text: str) -> Lines:
        """Read a text, and take out what varies."""
        count, lines = self._done.get(text) or (0, read_lines(text, self.suffix))
        for step in self.steps[count:]:
            lines = step.apply(lines)
        self._done[text] = len(self.steps), lines
        return lines

    def examples(self) -> list[str]:
        return [shown(text).replace(NUMBER, GAP).strip() for step in self.steps for text in step.examples()]


class _Layout(NamedTuple):
    """Which words of a line vary: single ones in a line of a set length, or else one stretch."""

    length: int = 0
    places: tuple[int, ...] = ()
    start: int = 0
    tail: int | None = None
    """So many words follow the stretch. With None, it goes as far as a word that was seen to end one."""

    def parted(self, words: Words, stops: frozenset[str]) -> tuple[str, str] | None:
        """Return the part of a line that identifies it, with gaps for what varies, and the rest."""
        if self.length:
            masked = list(words)
            for place in self.places:
                masked[place] = GAP
            return "".join(masked), ""
        head = "".join(words[: self.start]) + GAP
        if self.tail is not None:
            end = len(words) - self.tail
            return (head + "".join(words[end:]), "") if self.start <= end else None
        end = next((at for at in range(self.start, len(words)) if words[at] in stops), 0)
        return (f"{head} {words[end]}", "".join(words[end + 1 :])) if end else None


class _Varied(NamedTuple):
    """Which of the lines that fit a pattern vary. The others are results that merely look like them."""

    total: int | None
    """How many fit. With None that varies too, and all are masked but those that both runs had."""
    turns: frozenset[int]
    skeletons: frozenset[str]
    """With a total, these are masked wherever they come. Without, these are the ones that are kept."""

    def covers(self, turn: int, total: int, skeleton: str) -> bool:
        if self.total is None:
            return skeleton not in self.skeletons
        return total == self.total and (turn in self.turns or skeleton in self.skeletons)


_Pattern = tuple[_Layout, str]


@dataclass(frozen=True)
class _Masks:
    """Words that vary."""

    layouts: dict[int, list[_Layout]]
    """By the length of their lines, the narrowest first."""
    stops: frozenset[str]
    patterns: dict[_Pattern, _Varied | None]

    @classmethod
    def learnt(cls, ours: Lines, theirs: Lines) -> "_Masks | None":
        sides = scan(ours).skeletons, scan(theirs).skeletons
        if sides[0] == sides[1]:
            return None
        counts = Counter(sides[0]), Counter(sides[1])
        uneven = {line for line in counts[0] | counts[1] if counts[0][line] != counts[1][line]}
        laid = [(words, *_layout_of(words, other)) for words, other in _partners(sides, uneven)]
        layouts = defaultdict[int, list[_Layout]](list)
        for layout, _ in Counter(layout for _, layout, _ in laid).most_common():
            layouts[layout.length] += [layout][: len(layouts[layout.length]) < MOST_LAYOUTS]
        for alike in layouts.values():
            alike.sort(key=lambda layout: (len(layout.places), -layout.start, -(layout.tail or 0)))
        stops = frozenset(stop for _, _, stop in laid if stop)
        parts = ((layout, layout.parted(words, stops)) for words, layout, _ in laid)
        masks = cls(dict(layouts), stops, {(layout, parted[0]): None for layout, parted in parts if parted})
        if not masks.patterns:
            return None
        fitting = masks._fitting(sides[0]), masks._fitting(sides[1])
        for pattern in masks.patterns:
            a, b = ([side[row] for row in rows[pattern]] for side, rows in zip(sides, fitting, strict=True))
            masks.patterns[pattern] = _varied(a, b, uneven, pattern[1])
        return masks if any(masks.patterns.values()) else None

    def apply(self, lines: Lines) -> Lines:
        skeletons, lines = scan(lines).skeletons, list(lines)
        for pattern, rows in self._fitting(skeletons).items():
            for turn, row in enumerate(rows):
                if (varied := self.patterns[pattern]) and varied.covers(turn, len(rows), skeletons[row]):
                    parted = pattern[0].parted(_WORDS.findall(lines[row]), self.stops)
                    lines[row] = sys.intern("".join(parted or ()))
        return lines

    def examples(self) -> Iterable[str]:
        return (text for (_, text), varied in self.patterns.items() if varied)

    def _fitting(self, skeletons: Lines) -> dict[_Pattern, list[int]]:
        """Return the rows that fit each pattern. A line belongs to the narrowest that it fits."""
        patterns = {skeleton: self._pattern_of(skeleton) for skeleton in set(skeletons)}
        found = defaultdict(list)
        for row, skeleton in enumerate(skeletons):
            if pattern := patterns[skeleton]:
                found[pattern].append(row)
        return found

    def _pattern_of(self, skeleton: str) -> _Pattern | None:
        words = _WORDS.findall(skeleton)
        for layout in (*self.layouts.get(len(words), ()), *self.layouts.get(0, ())):
            if (parted := layout.parted(words, self.stops)) and (layout, parted[0]) in self.patterns:
                return layout, parted[0]
        return None


def _varied(ours: Lines, theirs: Lines, uneven: set[str], pattern: str) -> _Varied | None:
    if len(ours) != len(theirs):
        return _Varied(None, frozenset(), frozenset(ours).intersection(theirs))
    pairs = enumerate(zip(ours, theirs, strict=True))
    turns = frozenset(turn for turn, (a, b) in pairs if a != b and (a in uneven or b in uneven))
    # Lines that flip between a few forms, as from "990us" to "1ms", are often alike by chance.
    forms = {ours[turn] for turn in turns} & {theirs[turn] for turn in turns} - {NUMBER}
    if len(turns) <= max(len(ours) / 4, 8):
        seen = (side[turn] for turn in turns for side in (ours, theirs))
        forms = {form for form in seen if form.count(NUMBER) > pattern.count(NUMBER) and len(form) > 1}
    return _Varied(len(ours), turns, frozenset(forms if len(turns) > 1 else ())) if turns else None


def _partners(sides: tuple[Lines, Lines], uneven: set[str]) -> list[tuple[Words, Words]]:
    """Match the lines of two runs that are likely to come from one statement, and return those that differ."""
    ours, theirs = (
        [(row - turn, _WORDS.findall(side[row])) for turn, row in enumerate(rows)]
        for side in sides
        for rows in [[row for row, line in enumerate(side) if line in uneven]]
    )
    # A line's slot is the number of steady lines above it.
    likenesses: list[Callable[[int, Words], Hashable]] = [
        lambda slot, words: "".join([GAP if _DIGIT.search(word) else word for word in words]),
        lambda slot, words: (slot, *words[:1]),
        lambda slot, words: (slot, len(words)),
        lambda slot, words: slot,
        lambda slot, words: tuple(words[:1]),
    ]
    pairs = []
    for likeness in likenesses:
        waiting = defaultdict[Hashable, deque[int]](deque)
        for at, line in enumerate(theirs):
            waiting[likeness(*line)].append(at)
        left = []
        for line in ours:
            if queue := waiting.get(likeness(*line)):
                pairs.append((line[1], theirs[queue.popleft()][1]))
            else:
                left.append(line)
        ours, theirs = left, [theirs[at] for at in sorted(at for queue in waiting.values() for at in queue)]
    return [(a, b) for a, b in pairs if a != b]


def _layout_of(a: Words, b: Words) -> tuple[_Layout, str]:
    """Return where two lines differ, and the word that ends a stretch if that is not the last to differ."""
    if len(a) == len(b):
        return _Layout(len(a), tuple(at for at, word in enumerate(a) if word != b[at])), ""
    start = shared_start(a, b)
    tail = shared_start(a[start:][::-1], b[start:][::-1])
    middles = Counter(a[start : len(a) - tail]), Counter(b[start : len(b) - tail])
    for word in middles[0]:
        is_label = len(word) > 2 and word.rstrip(":").isidentifier()
        if is_label and middles[0][word] == middles[1][word] == 1 and word not in (a[start], b[start]):
            return _Layout(start=start), word
    return _Layout(start=start, tail=tail), ""


@dataclass(frozen=True)
class _Dropped:
    """Lines that come a varying number of times, as with a first run's download."""

    kept: dict[str, tuple[int, int]]
    """For each skeleton, so many of its first lines and of its last were alike in both runs."""

    @classmethod
    def learnt(cls, ours: Lines, theirs: Lines) -> "_Dropped | None":
        kept, sides = {}, (_by_skeleton(ours), _by_skeleton(theirs))
        for skeleton in sides[0] | sides[1]:
            a, b = (side.get(skeleton, []) for side in sides)
            if len(a) != len(b):
                head = shared_start(a, b)
                is_one_line = len({*a, *b}) == 1  # How often it came at least was then only chance.
                kept[skeleton] = (
                    (0, 0) if is_one_line else (head, shared_start(a[head:][::-1], b[head:][::-1]))
                )
        return cls(kept) if kept else None

    def apply(self, lines: Lines) -> Lines:
        skeletons, left = scan(lines).skeletons, []
        counts, turns = Counter(skeletons), Counter[str]()
        for line, skeleton in zip(lines, skeletons, strict=True):
            if kept := self.kept.get(skeleton):
                turns[skeleton] += 1
                if kept[0] < turns[skeleton] <= counts[skeleton] - kept[1]:
                    continue
            left.append(line)
        return left

    def examples(self) -> Iterable[str]:
        return self.kept


@dataclass(frozen=True)
class _Moved:
    """Lines whose order varies, as from several processes. They are put last, and the others keep their order."""

    shuffled: dict[str, bool]
    """For each skeleton, whether its own lines change places with each other."""

    @classmethod
    def learnt(cls, ours: Lines, theirs: Lines) -> "_Moved | None":
        a, b = _by_skeleton(ours), _by_skeleton(theirs)
        shuffled = {key: True for key in a if a[key] != b[key] and sorted(a[key]) == sorted(b[key])}
        skeletons, rows = scan(ours).skeletons, defaultdict[str, deque[int]](deque)
        for row, skeleton in enumerate(scan(theirs).skeletons):
            rows[skeleton].append(row)
        in_order = _longest_rise([rows[skeleton].popleft() for skeleton in skeletons])
        moved = {skeleton: False for row, skeleton in enumerate(skeletons) if row not in in_order}
        return cls(moved | shuffled) if moved or shuffled else None

    def apply(self, lines: Lines) -> Lines:
        pairs = list(zip(scan(lines).skeletons, lines, strict=True))
        moved = [pair for pair in pairs if pair[0] in self.shuffled]
        moved.sort(key=lambda pair: pair if self.shuffled[pair[0]] else pair[:1])
        return [line for skeleton, line in pairs if skeleton not in self.shuffled] + [
            line for _, line in moved
        ]

    def examples(self) -> Iterable[str]:
        return ["the order of some lines"]


def _by_skeleton(lines: Lines) -> dict[str, Lines]:
    found = defaultdict(list)
    for line, skeleton in zip(lines, scan(lines).skeletons, strict=True):
        found[skeleton].append(line)
    return found


def _longest_rise(numbers: Sequence[int]) -> set[int]:
    """Return the places of a longest increasing subsequence."""
    ends: list[int] = []
    before = []
    for place, number in enumerate(numbers):
        length = bisect_left(ends, number, key=numbers.__getitem__)
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [place]
    found, place = set(), ends[-1] if ends else -1
    while place >= 0:
        found.add(place)
        place = before[place]
    return found
