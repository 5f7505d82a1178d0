"""The values that pass down the pipeline: the ends, the cause of each symptom, and the workaround."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from orchestrator.catalog.axis import Axis, commit_in
from orchestrator.catalog.git import Clone
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.checks import Scope
from orchestrator.model.events import Note
from orchestrator.model.finding import Bound, Change, Culprit, Declared, Mark, PairMap, Removal, Verdict
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.quantity import Compared
from orchestrator.model.trial import Phase, TrialResult
from orchestrator.search.evidence import Evidence
from orchestrator.search.plan import Ask, Conclusion, Problem


@dataclass(frozen=True)
class Tried:
    """One step of a search, as its finding lists it."""

    label: str
    result: TrialResult
    mark: Mark
    phase: Phase


@dataclass(frozen=True)
class Ends:
    """The runs that a search lies between."""

    good: TrialResult | None
    """None if the user named no good end."""
    bad: TrialResult
    whole: Scope = field(default_factory=Scope)
    """How to run all the tests that can run."""
    left_out: tuple[str, ...] = ()
    """Tests that fail at both ends in a way that spoils the run, so that `whole` leaves them out."""
    troubled: dict[str, str] = field(default_factory=dict)
    """Tests that are left out too, as they met trouble with the host or the network at the bad end alone."""
    ignored: frozenset[str] = frozenset()
    """Failing checks that another search is about."""
    edited: bool = False
    """Whether the user's code differs between the two, so that its lines move."""

    @property
    def expect(self) -> str | None:
        return self.bad.cell.case.expect

    @property
    def is_suite(self) -> bool:
        return any(end and end.observation.ran_tests for end in (self.good, self.bad))

    @property
    def symptoms(self) -> list[Symptom]:
        """What is new at the bad end. A script has one check, and so at most one symptom."""
        return self.new_in(self.bad.observation)

    @property
    def has_regression(self) -> bool:
        """Whether the failure that the user means is new at the bad end, or may hide behind a new one."""
        return any(
            (symptom.expect == self.expect or symptom.hides_others) and self.passed_at_first(symptom)
            for symptom in self.symptoms
        )

    def passed_at_first(self, symptom: Symptom) -> bool:
        return not self.good or judge(symptom, self.good.observation).mark is Mark.GOOD

    def new_in(self, observation: Observation) -> list[Symptom]:
        """Return a run's failures, less the tests that fail at the good end too."""
        old = self.ignored.union(self.old_in(observation))
        shown = symptoms_of(observation, self.expect)
        return [replace(symptom, edited=self.edited) for symptom in shown if symptom.check not in old]

    def old_in(self, observation: Observation) -> list[str]:
        before = self.good.observation.failures if self.good else {}
        return [check for check in observation.failures if check in before and check != WHOLE_RUN]


@dataclass(frozen=True)
class Bisection:
    """Candidates along one axis, and the places of the two ends among them."""

    base: Cell
    axis: Axis
    good: int | None
    bad: int
    clone: Clone | None = None
    """The source of the candidates, if they are commits."""

    def cell(self, ask: Ask) -> Cell:
        return self.axis.cell(self.base, ask.index, era=ask.policy == "era")

    def value(self, index: int) -> str:
        return commit_in(self.axis.values[index])


@dataclass(frozen=True)
class Bisected:
    """What came of a bisection, with all its runs, so that it can be taken further."""

    bisection: Bisection
    problem: Problem
    evidence: Evidence
    results: dict[Ask, TrialResult]
    conclusion: Conclusion

    @property
    def is_fix(self) -> bool:
        return self.conclusion.first_bad is None

    @property
    def boundary(self) -> tuple[str, ...]:
        """The two values at the boundary, older first."""
        return tuple(map(self.bisection.value, sorted(self.conclusion.pair or ())))

    def proof(self, index: int) -> TrialResult:
        return self.results[self.conclusion.proofs[index]]


@dataclass(frozen=True)
class Traced:
    """A culprit, followed as far as its releases go."""

    culprit: Culprit
    passing: str | None
    """The value nearest to the bad one that passes."""
    pair: tuple[TrialResult, TrialResult]
    """The nearest passing and failing runs."""
    rivals: tuple[str, ...] = ()
    """Packages that could not be moved apart from it, and are as likely to hold the cause. It is then not named."""
    failing: str | None = None
    """The other end of the range that starts at `passing`, if a search has narrowed it."""
    alone: bool = False
    """Whether repeated runs have shown that moving it, and nothing else, gives the failure."""
    drops: str = ""
    """If it fails only by no longer requiring a package, that package."""


@dataclass(frozen=True)
class Commits:
    """Where in a git history a change lies."""

    repository: str | None = None
    commit: str | None = None
    title: str = ""
    between: tuple[str, ...] = ()
    """The nearest commits on either side, older first, when no one commit can be named."""


@dataclass(frozen=True)
class Cause:
    """The answer for some symptoms that come and go together. Every way of locating returns one."""

    symptoms: tuple[Symptom, ...]
    """The first of these led the search."""
    result: Verdict
    reason: Note | None = None
    """Why there is no answer."""
    culprits: tuple[Traced, ...] = ()
    """The failure needs all of these."""
    companions: tuple[str, ...] = ()
    good: TrialResult | None = None
    bad: TrialResult | None = None
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    untested: tuple[str, ...] = ()
    confidence: float | None = None
    incomplete: bool = False
    notes: tuple[Note, ...] = ()
    search: Bisected | None = None
    """The bisection that located it, if the question is about that axis."""
    commits: Commits | None = None

    @property
    def answered(self) -> bool:
        return self.result.answered

    @property
    def named(self) -> list[Traced]:
        return [traced for traced in self.culprits if not traced.rivals]

    @property
    def other_culprit(self) -> Culprit | None:
        """The package that did it, if that only moved along with the axis that was bisected."""
        axis = self.search.bisection.axis.name.removeprefix(TOOL) if self.search else None
        return next((traced.culprit for traced in self.culprits if traced.culprit.name != axis), None)

    @property
    def pairs(self) -> list[tuple[TrialResult, TrialResult]]:
        """The passing and the failing run on which each of its claims rests."""
        if self.good and self.bad:
            return [(self.good, self.bad)]
        return [traced.pair for traced in self.culprits]

    @property
    def key(self) -> Hashable:
        """A key that two causes share if they name the same change."""
        if self.search:
            return self.search.boundary, *(traced.culprit.name for traced in self.culprits)
        return frozenset(
            (traced.culprit.name, traced.passing, traced.culprit.first_bad or traced.failing)
            for traced in self.culprits
        )

    def noted(self, *notes: Note) -> "Cause":
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True)
class Workaround:
    """What to install instead. Each version that it names has run and passed."""

    ways: tuple[str, ...] = ()
    """Alternatives, each of which avoids the failures."""
    constraint: str | None = None
    """One requirement that does, if there is such a one."""
    constraints: tuple[str, ...] = ()
    """Pins for a constraints file."""
    not_run: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each way that is a range, the releases in it that were never run."""
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Strip:
    """The part of an axis that a finding shows."""

    axis: str
    values: tuple[str, ...]
    yanked: tuple[str, ...] = ()
    policy: str = "today"


@dataclass(frozen=True)
class Investigation:
    """All that a question found. `finding_of` turns it into what is stored and shown."""

    case: str
    causes: tuple[Cause, ...] = ()
    """The main one first."""
    overall: Cause | None = None
    """The answer to the question as it was asked, where that does not follow from the causes."""
    ends: Ends | None = None
    whole: Scope = field(default_factory=Scope)
    """How to run all the tests that can run."""
    obstacles: tuple[Cause, ...] = ()
    """Failures that the bad end does not have, and that only kept a way out from passing."""
    already_failing: tuple[str, ...] = ()
    mended: TrialResult | None = None
    """A run of the whole suite in which every answered check passed, and nothing else newly failed."""
    workaround: Workaround = field(default_factory=Workaround)
    changes: tuple[Change, ...] = ()
    removals: tuple[Removal, ...] = ()
    notes: tuple[Note, ...] = ()
    unfinished: bool = False
    strip: Strip | None = None
    """By default, this covers what the bisections of the causes ran."""
    compared: Compared | None = None
    pair_map: PairMap | None = None
    bounds: tuple[Bound, ...] = ()
    project: Declared | None = None

    @property
    def lead(self) -> Cause:
        return self.overall or self.causes[0]

    @property
    def answers(self) -> list[Cause]:
        """The causes and the obstacles that were located."""
        return [cause for cause in (*self.causes, *self.obstacles) if cause.answered]

    def with_lead(self, lead: Cause) -> "Investigation":
        """Return it with another main cause, in place of the first."""
        return replace(self, causes=(lead, *self.causes[1:]))

    def noted(self, *notes: Note) -> "Investigation":
        return replace(self, notes=(*self.notes, *notes))
