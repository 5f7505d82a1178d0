"""Signatures, which identify failures."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model.normalise import normalise, restored, shorten
from orchestrator.model.plain import digest

SHELL = "<shell>"
"""The path of a frame in a shell command."""
_MOST_PRINTED = 200_000


@dataclass(frozen=True)
class Statement:
    """A place in a function that can be found again in another revision of it."""

    marks: str
    """A hash of each of the function's statements, in order, with spaces between."""
    at: int
    """Which of those it is."""
    row: int = 0
    rows: int = 1
    """How far down in the statement the line is, and how many lines the statement has."""


@dataclass(frozen=True)
class Frame:
    """One call on the failing stack."""

    path: str
    """Relative to site-packages or to the working folder, when it lies in one of them."""
    line: int
    function: str
    distribution: str | None = None
    statement: Statement | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Signature:
    kind: Literal["exception", "tests", "signal", "timeout", "text", "exit", "drift"]
    text: str
    """The root error, in one normalised line."""
    printed: str = ""
    """The root error and those chained to it, as the reproducer printed them."""
    frames: tuple[Frame, ...] = ()
    """The root error's stack, outermost first."""
    tests: tuple[str, ...] = ()
    """For pytest and unittest, this lists each failing test with its normalised error, sorted."""
    reached: int = 0
    left_out: int = 0
    """How many tests the run came to, and how many it skipped. Neither is part of the failure's identity."""
    size: str = ""
    """How far a quantity has drifted from its baseline, in a few characters."""
    quotes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Each of `tests`, or else `text`, with numbers that `printed` cannot give back. Often empty."""

    @property
    def mark(self) -> str:
        """Return a short name that is the same wherever this failure occurs. Stored runs are compared by it."""
        return digest(self.text, self.tests)[:8]

    @property
    def quote(self) -> str:
        """Return the text for people to read, with its versions and other numbers as they were printed."""
        return in_a_line(self.quotes) if self.quotes else restored(self.text, self.printed)

    def quoted(self, lines: Iterable[str]) -> list[str]:
        """Return some of `tests` for people to read."""
        quotes = dict(zip(self.tests, self.quotes, strict=False))
        return [quotes.get(line, line) for line in lines]

    def matches(self, expect: str) -> bool:
        """Return whether a case's `expect` describes this failure. The rest of the log plays no part."""
        return any(re.search(expect, text) for text in (self.text, self.printed, *self.tests))


def of_tests(errors: Mapping[str, Signature] | Sequence[tuple[str, Signature]]) -> Signature:
    """Return the signature of a run in which these tests failed, each with its error."""
    pairs = list(errors.items() if isinstance(errors, Mapping) else errors)
    lines = {line_of(name, error): (name, error) for name, error in reversed(pairs)}
    tests = tuple(sorted(lines))
    # `printed` does not say which error is whose, so the numbers cannot be put back later.
    quotes = tuple(
        f"{restored(normalise(name), name)}: {error.quote}" for name, error in map(lines.__getitem__, tests)
    )
    printed = "\n".join(dict.fromkeys(error.printed for _, error in pairs))
    frames = pairs[0][1].frames
    return Signature(
        "tests",
        in_a_line(tests),
        printed[:_MOST_PRINTED],
        frames,
        tests,
        quotes=quotes if quotes != tests else (),
    )


def line_of(test: str, error: Signature) -> str:
    """Return a failing test as a signature's `tests` have it."""
    return f"{normalise(test)}: {error.text}"


def in_a_line(tests: Sequence[str], remark: str = "") -> str:
    """Quote the first of some failing tests, and count the others."""
    more = ", ".join(filter(None, [f"and {len(tests) - 1} more" if len(tests) > 1 else "", remark]))
    return shorten(tests[0]) + (f" ({more})" if more else "")


def test_names(signature: Signature) -> set[str]:
    return {test.partition(": ")[0] for test in signature.tests}
