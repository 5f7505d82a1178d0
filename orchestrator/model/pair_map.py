"""A pair map says which releases of one package work with which of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from orchestrator.model.outcome import Outcome


@dataclass(frozen=True)
class PairResult:
    """Pairs that came out alike share one of these."""

    outcome: Outcome
    fails: tuple[int, ...] = ()
    passes: tuple[int, ...] = ()
    """These two give places in the finding's `failures`. The others could not be judged here."""

    def works(self, failures: int) -> bool:
        return self.outcome.measured and len(self.passes) == failures


@dataclass(frozen=True)
class Edge:
    """This is where one failure lies along the first package, beside one release of the second."""

    beside: str
    last_good: str | None
    first_bad: str | None
    last_bad: str | None
    first_fixed: str | None
    inferred: bool
    """This is set unless each version that it names was run."""


@dataclass(frozen=True)
class PairMap:
    first: str
    second: str
    firsts: tuple[str, ...]
    seconds: tuple[str, ...]
    """These two hold each package's releases, oldest first."""
    results: tuple[PairResult, ...]
    rows: tuple[tuple[int, ...], ...]
    """For each release of the second package, this has the place in `results` of each release of the first."""
    known: tuple[tuple[int, int], ...]
    """These rows and columns were run, or do not resolve. All the others are inferred."""

    def at(self, row: int, column: int) -> PairResult:
        return self.results[self.rows[row][column]]

    def is_inferred(self, row: int, column: int) -> bool:
        return (row, column) not in self._known

    @cached_property
    def _known(self) -> frozenset[tuple[int, int]]:
        return frozenset(self.known)

    def frontier(self, failure: int = 0) -> Iterator[Edge]:
        for row, beside in enumerate(self.seconds):
            named = self.edge_columns(row, failure)
            inferred = any(self.is_inferred(row, column) for column in named if column is not None)
            good, bad, last_bad, fixed = (None if column is None else self.firsts[column] for column in named)
            yield Edge(beside, good, bad, last_bad, fixed, inferred)

    def edge_columns(self, row: int, failure: int) -> tuple[int | None, ...]:
        """Return the columns of a row's last good, first bad, last bad and first fixed release."""
        results = [self.at(row, column) for column in range(len(self.firsts))]
        bad = [column for column, one in enumerate(results) if failure in one.fails]
        nothing_fails = not any(result.fails for result in self.results)
        good = [
            column
            for column, one in enumerate(results)
            if failure in one.passes or (one.outcome is Outcome.PASS and nothing_fails)
        ]
        if not bad:
            return max(good, default=None), None, None, None
        fixed = next((column for column in good if column > bad[0]), None)
        last_bad = None if fixed is None else max(column for column in bad if column < fixed)
        return max((column for column in good if column < bad[0]), default=None), bad[0], last_bad, fixed
