"""A finding holds what a search concluded, with the probes that prove it."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from orchestrator.model.bounds import Bound
from orchestrator.model.lock import Move
from orchestrator.model.pair_map import PairMap
from orchestrator.model.quantity import Compared
from orchestrator.model.signature import Signature

if TYPE_CHECKING:
    from orchestrator.model.events import Note

UNCODED = "uncoded"
"""The code of a note that has none."""
PROJECT = "your project"
"""This is the name of the culprit when it is the user's own code."""
UNCOMMITTED = "uncommitted changes"
"""This stands in for the first bad commit when the newest commit passes."""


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
    """A mark says what a probe means to a search."""

    GOOD = "good"
    BAD = "bad"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Step:
    """A step is one probe of a search."""

    value: str
    probe: str
    mark: Mark
    phase: str


@dataclass(frozen=True)
class Stretch:
    """These values fail in one way, or cannot be judged for one reason."""

    first: str
    last: str
    text: str
    before: str | None = None
    """This is the nearest older value that passed, where that is known."""
    after: str | None = None


@dataclass(frozen=True)
class Change:
    """This function is on the failing stack, and its source differs across the boundary."""

    distribution: str
    path: str
    function: str
    diff: str


@dataclass(frozen=True)
class Culprit:
    """A culprit is a difference between two environments that changes the behaviour."""

    name: str
    good: str | None
    bad: str | None
    first_bad: str | None = None
    builds: str | None = None
    """If it is a build tool, this is the package whose build it broke."""


@dataclass(frozen=True)
class ExplainedFailure:
    """This is the answer for one group of failing tests, or for a script's one failure."""

    tests: tuple[str, ...]
    signature: Signature
    result: Verdict
    count: int = 0
    """This is how many tests it breaks. A file that cannot be collected counts for all the tests in it."""
    example: str = ""
    """This is the error of the first of `tests`."""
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
    """This is None for a blame, which names `culprits` instead."""
    reason: str = ""
    """This says why there is no answer."""
    incomplete: bool = False
    """This says whether an `error`, or measuring nothing, kept the search from an exact answer."""

    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    untested: tuple[str, ...] = ()
    signature: Signature | None = None
    culprit: str | None = None
    commit: str | None = None
    constraint: str | None = None
    """This requirement avoids the failure, and the versions that it names ran and passed."""
    ways_out: tuple[str, ...] = ()
    confidence: float | None = None
    """Only a noisy search sets this."""

    culprits: tuple[Culprit, ...] = ()
    companions: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()

    values: tuple[str, ...] = ()
    """These are the candidates, oldest first."""
    yanked: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    """This is what the search had to step round."""
    windows: tuple[Stretch, ...] = ()
    """A scan lists every failing window here."""
    good_probe: str | None = None
    bad_probe: str | None = None
    held: dict[str, str] = field(default_factory=dict)
    moved: tuple[Move, ...] = ()
    """This is the difference between the locks of `good_probe` and `bad_probe`."""
    changes: tuple[Change, ...] = ()
    policy: str = "today"
    notes: tuple[str, ...] = ()
    matrix: str | None = None
    """A run of this matrix started the search."""

    repository: str | None = None
    """This is where the commits come from."""
    commit_title: str = ""
    commit_range: tuple[str, ...] = ()
    """These are the nearest commits on either side of the change, older first, when no one commit can be named."""

    failures: tuple[ExplainedFailure, ...] = ()
    """There is one for each cause. In a bisection, the fields above are about the first."""
    already_failing: tuple[str, ...] = ()
    """These tests fail at both ends, and were set aside."""
    not_run: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each way out that is a range, these are the releases in it that were never run."""
    pairs: PairMap | None = None
    """A search over two packages has this in place of a boundary. `axis` is the first of them."""
    cell_fingerprint: str | None = None
    """If a matrix started the search, this is the fingerprint of the failing cell's signature."""
    sides: tuple[str, ...] = ()
    """These are the good and the bad environment of a blame, as the user named them."""
    bounds: tuple[Bound, ...] = ()
    """A finding of `bounds` has one for each direct dependency, and no culprits."""
    compared: Compared | None = None
    note_codes: tuple[str, ...] = ()
    """The kind of each note. A finding that version 0.1.0 stored has none."""
    unfinished: bool = False
    """Whether the search was stopped before its end. What it names had been proved by then."""

    def noted(self, *notes: "Note | str") -> "Finding":
        """Return it with more notes, and their codes in step."""
        codes = [
            getattr(note, "code", "") or UNCODED for note in (*self.notes[len(self.note_codes) :], *notes)
        ]
        return replace(self, notes=(*self.notes, *map(str, notes)), note_codes=(*self.note_codes, *codes))

    @property
    def explains(self) -> str | None:
        """Return the fingerprint of the failing cells that this finding is about."""
        return self.cell_fingerprint or (self.signature.fingerprint if self.signature else None)
