"""Learn which words and lines vary between runs of one environment, and take them out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from orchestrator.search.compare.lines import NUMBER, Line, skeleton

MOST_PATTERNS = 200
ANY, MANY = "\1", "\2"
"""In a pattern, these stand for one word and for any number of them."""
_WORDS = re.compile(r"[\w.:+/-]+|\s+|.")

Pattern = tuple[str, ...]
"""This is a line's place and then its words, with their numbers taken out."""


@dataclass(frozen=True)
class VaryingText:
    patterns: tuple[Pattern, ...] = ()
    sometimes: frozenset[Pattern] = frozenset()
    """These lines are there in some runs only, as with a first run's download."""
    unordered: bool = False
    """Whether the same lines come in different orders, as from several processes."""

    @classmethod
    def learnt(cls, groups: Iterable[Sequence[Sequence[Line]]]) -> "VaryingText":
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

    def without(self, lines: Sequence[Line]) -> list[Line]:
        kept = list(self._masked(lines)) if self.patterns or self.sometimes else list(lines)
        return sorted(kept) if self.unordered else kept

    def examples(self) -> list[str]:
        texts = (
            str(Line("".join(words), place)) for place, *words in (*self.patterns, *sorted(self.sometimes))
        )
        return [re.sub(f"[{ANY}{MANY}{NUMBER}]", "…", text).strip() for text in texts]

    def _masked(self, lines: Sequence[Line]) -> Iterator[Line]:
        for line in lines:
            own = _pattern(line)
            if own not in self.sometimes:
                words = [line.place, *_WORDS.findall(line.text)]
                masked = next(filter(None, (_applied(one, own, words) for one in self.patterns)), words)
                yield Line("".join(masked[1:]), line.place)


def _pattern(line: Line) -> Pattern:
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
