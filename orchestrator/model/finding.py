"""What a search concluded, with the probes that prove it: culprits, bounds, or the map of two packages."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.model.case import Case
from orchestrator.model.lock import Move
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Compared
from orchestrator.model.requirement import split_extras
from orchestrator.model.signature import Signature

if TYPE_CHECKING:
    from orchestrator.model.events import Note

UNCODED = "uncoded"
"""The code of a note that has none."""
PROJECT = "your project"
"""The name of the culprit when it is the user's own code."""
UNCOMMITTED = "uncommitted changes"
"""The stand-in for the first bad commit when the newest commit passes."""


@dataclass(frozen=True)
class Tested:
    """What came of one release."""

    version: str
    text: str = ""
    """The error, or the reason why it could not be tested. For a pass, it says what that needed."""
    python: str = ""
    probe: str | None = None


@dataclass(frozen=True)
class Bound:
    name: str
    declared: str
    """The project's range, such as `>=1.2,<2`. Empty if the project allows any release."""
    passing: tuple[Tested, ...] = ()
    failing: tuple[Tested, ...] = ()
    untested: tuple[Tested, ...] = ()
    """The releases that could not be installed or judged. Each of the three lists has the oldest first."""
    not_run: tuple[str, ...] = ()
    """Releases between the oldest and the newest that pass."""
    untrue: tuple[str, ...] = ()
    """The declared range allows these releases, and they fail."""
    corrected: str | None = None
    """The declared range without them."""

    @property
    def oldest_passing(self) -> str | None:
        return self.passing[0].version if self.passing else None

    @property
    def newest_passing(self) -> str | None:
        return self.passing[-1].version if self.passing else None

    @property
    def holds(self) -> bool:
        return not self.untrue


@dataclass(frozen=True)
class Declared:
    """A project's name, and the ranges of all its dependencies, whether or not they were tested."""

    name: str
    ranges: tuple[tuple[str, str], ...]
    """Each is the `name` and the `declared` of a bound."""


@dataclass(frozen=True)
class PairResult:
    """Pairs that came out alike share one of these."""

    outcome: Outcome
    fails: tuple[int, ...] = ()
    passes: tuple[int, ...] = ()
    """Like `fails`, places in the finding's `failures`. The others could not be judged here."""

    def works(self, failures: int) -> bool:
        return self.outcome.measured and len(self.passes) == failures


@dataclass(frozen=True)
class Edge:
    """Where one failure lies along the first package, beside one release of the second."""

    beside: str
    last_good: str | None
    first_bad: str | None
    last_bad: str | None
    first_fixed: str | None
    inferred: bool
    """True unless each version that it names was run."""


@dataclass(frozen=True)
class PairMap:
    first: str
    second: str
    firsts: tuple[str, ...]
    seconds: tuple[str, ...]
    """Like `firsts`, a package's releases, oldest first."""
    results: tuple[PairResult, ...]
    rows: tuple[tuple[int, ...], ...]
    """For each release of the second package, this has the place in `results` of each release of the first."""
    known: tuple[tuple[int, int], ...]
    """The rows and columns that were run, or do not resolve. All the others are inferred."""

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
        bad = [column for column, result in enumerate(results) if failure in result.fails]
        nothing_fails = not any(result.fails for result in self.results)
        good = [
            column
            for column, result in enumerate(results)
            if failure in result.passes or (result.outcome is Outcome.PASS and nothing_fails)
        ]
        if not bad:
            return max(good, default=None), None, None, None
        fixed = next((column for column in good if column > bad[0]), None)
        last_bad = None if fixed is None else max(column for column in bad if column < fixed)
        return max((column for column in good if column < bad[0]), default=None), bad[0], last_bad, fixed


class Verdict(StrEnum):
    FOUND = "found"
    RANGE = "range"
    NOT_REPRODUCED = "not-reproduced"
    NO_GOOD_VERSION = "no-good-version"
    INCONCLUSIVE = "inconclusive"

    @property
    def answered(self) -> bool:
        return self in (Verdict.FOUND, Verdict.RANGE)


class Mark(StrEnum):
    """What a probe means to a search."""

    GOOD = "good"
    BAD = "bad"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Step:
    """One probe of a search."""

    value: str
    probe: str
    mark: Mark
    phase: str


@dataclass(frozen=True)
class Stretch:
    """Values that fail in one way, or cannot be judged for one reason."""

    first: str
    last: str
    text: str
    before: str | None = None
    """The nearest older value that passed, where that is known."""
    after: str | None = None


@dataclass(frozen=True)
class Change:
    """A function on the failing stack whose source differs across the boundary."""

    distribution: str
    path: str
    function: str
    diff: str


@dataclass(frozen=True)
class Removal:
    """A name that the failing side misses, and that a release took away."""

    name: str
    release: str
    probe: str
    """The last good release, as in `click 8.1.8`, and a run that had it."""
    path: str
    diff: str
    advice: str = ""
    """What that release's source says in its deprecation warning."""


@dataclass(frozen=True)
class Workplace:
    """Where the user's files were, so that their later edits can be found."""

    folder: str
    """The folder in which the search was started. `root` and `projects` are relative to it."""
    root: str
    script: str | None = None
    files: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case, folder: Path) -> "Workplace | None":
        paths = [split_extras(line)[0] for line in case.requirements if line.startswith(os.sep)]
        root, *projects = (
            os.path.relpath(path, folder) for path in (str(case.root), *paths) if not path.endswith(".whl")
        )
        return None if case.shipped else cls(str(folder), root, case.script, case.files, tuple(projects))


@dataclass(frozen=True)
class Culprit:
    """A difference between two environments that changes the behaviour."""

    name: str
    good: str | None
    bad: str | None
    first_bad: str | None = None
    builds: str | None = None
    """If it is a build tool, this is the package whose build it broke."""


@dataclass(frozen=True)
class ExplainedFailure:
    """The answer for one group of failing tests, or for a script's one failure."""

    tests: tuple[str, ...]
    signature: Signature
    result: Verdict
    count: int = 0
    """How many tests it breaks. A file that cannot be collected counts for all the tests in it."""
    example: str = ""
    """The error of the first of `tests`."""
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    culprits: tuple[Culprit, ...] = ()
    reason: str = ""
    confidence: float | None = None


@dataclass(frozen=True)
class Finding:
    id: str
    case: str
    result: Verdict
    created: datetime
    axis: str | None = None
    """None for a blame, which names `culprits` instead."""
    reason: str = ""
    """Why there is no answer."""
    incomplete: bool = False
    """Whether an `error`, or measuring nothing, kept the search from an exact answer."""

    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    untested: tuple[str, ...] = ()
    signature: Signature | None = None
    culprit: str | None = None
    commit: str | None = None
    constraint: str | None = None
    """A requirement that avoids the failure. The versions that it names ran and passed."""
    ways_out: tuple[str, ...] = ()
    confidence: float | None = None
    """Only a noisy search sets this."""

    culprits: tuple[Culprit, ...] = ()
    companions: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()

    values: tuple[str, ...] = ()
    """The candidates, oldest first."""
    yanked: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    """What the search had to step round."""
    windows: tuple[Stretch, ...] = ()
    """A scan lists every failing window here."""
    good_probe: str | None = None
    bad_probe: str | None = None
    held: dict[str, str] = field(default_factory=dict)
    moved: tuple[Move, ...] = ()
    """The difference between the locks of `good_probe` and `bad_probe`."""
    changes: tuple[Change, ...] = ()
    policy: str = "today"
    notes: tuple[str, ...] = ()
    matrix: str | None = None
    """A run of this matrix started the search."""

    repository: str | None = None
    """Where the commits come from."""
    commit_title: str = ""
    commit_range: tuple[str, ...] = ()
    """The nearest commits on either side of the change, older first, when no one commit can be named."""

    failures: tuple[ExplainedFailure, ...] = ()
    """There is one for each cause. In a bisection, the fields above are about the first."""
    already_failing: tuple[str, ...] = ()
    """The tests that fail at both ends, and were set aside."""
    not_run: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each way out that is a range, these are the releases in it that were never run."""
    pairs: PairMap | None = None
    """A search over two packages has this in place of a boundary. `axis` is the first of them."""
    cell_fingerprint: str | None = None
    """If a matrix started the search, this is the mark of the failing cell's signature."""
    sides: tuple[str, ...] = ()
    """The good and the bad environment of a blame, as the user named them."""
    bounds: tuple[Bound, ...] = ()
    """A finding of `bounds` has one for each direct dependency, and no culprits."""
    compared: Compared | None = None
    note_codes: tuple[str, ...] = ()
    """The kind of each note. A finding that version 0.1.0 stored has none."""
    unfinished: bool = False
    """Whether the search was stopped before its end. What it names had been proved by then."""
    removals: tuple[Removal, ...] = ()
    workplace: Workplace | None = None
    project: Declared | None = None
    """Whose `bounds` they are."""

    def noted(self, *notes: "Note | str") -> "Finding":
        """Return it with more notes, and their codes in step."""
        codes = [
            getattr(note, "code", "") or UNCODED for note in (*self.notes[len(self.note_codes) :], *notes)
        ]
        return replace(self, notes=(*self.notes, *map(str, notes)), note_codes=(*self.note_codes, *codes))

    @property
    def is_improvement(self) -> bool:
        return bool(self.compared and self.compared.main and self.compared.main.difference.is_improvement)
