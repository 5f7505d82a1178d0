"""Which value of one axis is the first to show a symptom?"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.context import Mode
from orchestrator.investigate.costs import Costs
from orchestrator.investigate.crossing import Crossing, cross
from orchestrator.investigate.guessing import guess_for
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.line_search import LineSearch
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import commit_in
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.finding import Mark, Verdict
from orchestrator.search.plan import SURE, Conclusion, Question


@dataclass(frozen=True)
class Descent:
    """This is what following a boundary into the merges of a git history came to."""

    commit: str | None = None
    title: str = ""
    between: tuple[str, ...] = ()
    """These are the nearest commits on either side, older first, when no one commit can be named."""
    unjudged: tuple[str, ...] = ()
    """These merged branches could not be judged."""
    remarks: tuple[Remark, ...] = ()
    reason: Remark | None = None
    """This says why there is no answer, if the shape of the history is the cause."""
    incomplete: bool = False


@dataclass(frozen=True)
class Bisected:
    """This is the answer of one bisection."""

    bisection: Bisection
    conclusion: Conclusion
    line: LineSearch
    crossing: Crossing = field(default_factory=Crossing)
    descent: Descent = field(default_factory=Descent)
    fix_skipped: bool = False

    @property
    def result(self) -> Verdict:
        return Verdict.RANGE if self.descent.unjudged else self.conclusion.result

    @property
    def incomplete(self) -> bool:
        return self.conclusion.incomplete or self.crossing.incomplete or self.descent.incomplete

    @property
    def cause(self) -> Hashable:
        return self.boundary, self.crossing.culprit

    @property
    def pair(self) -> tuple[TrialResult, TrialResult]:
        """Return the passing and the failing run at the boundary."""
        assert self.conclusion.pair
        good, bad = map(self.proof, self.conclusion.pair)
        return good, bad

    @property
    def pairs(self) -> Sequence[tuple[TrialResult, TrialResult]]:
        return [self.pair] if self.conclusion.pair else []

    @property
    def boundary(self) -> tuple[str, ...]:
        """Return the two values at the boundary, older first."""
        return tuple(map(self.value, sorted(self.conclusion.pair or ())))

    @property
    def is_fix(self) -> bool:
        return self.conclusion.first_bad is None

    @property
    def untested(self) -> tuple[str, ...]:
        return *map(self.value, self.conclusion.untested), *self.descent.unjudged

    def proof(self, index: int) -> TrialResult:
        return self.line.results[self.conclusion.proofs[index]]

    def value(self, index: int) -> str:
        return commit_in(self.bisection.axis.values[index])

    def marks(self, value: str) -> set[Mark]:
        """Return what the runs of one value showed, leaving out those that could not be judged."""
        trail = self.line.planner.trail()
        return {told.mark for told in trail if self.value(told.ask.index) == value} - {Mark.UNKNOWN}


def which_release(
    inquiry: Inquiry,
    bisection: Bisection,
    search: Search,
    *,
    slots: int | None = None,
    sure: float = SURE,
    stop_at_suite: bool = False,
) -> Planning[Bisected]:
    """Find the boundary, and then the package that did it if more than the axis differs there."""
    axis = bisection.axis
    question = Question(
        size=len(axis.values),
        good=bisection.good,
        bad=bisection.bad,
        expect=bisection.base.case.expect,
        symptom=inquiry.symptom,
        policies=search.policies(axis),
        flaky=inquiry.mode is Mode.NOISY,
        scan=search.scan,
        slots=slots or inquiry.context.slots,
        sure=sure,
    )

    def label(index: int) -> str:
        return commit_in(axis.values[index])

    line = LineSearch(
        inquiry,
        question,
        bisection.cell,
        label,
        Costs(inquiry, bisection),
        guess_for(inquiry.context, bisection),
    )
    found = Bisected(bisection, (yield from line.conclude(stop_at_suite=stop_at_suite)), line)
    return (yield from _crossed(inquiry, found))


def with_fix(inquiry: Inquiry, found: Bisected, search: Search) -> Planning[Bisected]:
    """Go on to the first version after the bad end that passes again, unless that is unwanted or costly."""
    bisection, conclusion = found.bisection, found.conclusion
    axis, later = bisection.axis, range(bisection.bad + 1, len(bisection.axis.values))
    if conclusion.first_bad is None or conclusion.first_fixed is not None or search.fix is False or not later:
        return found
    if not search.fix and (not axis.releases or any(map(Costs(inquiry, bisection).is_heavy, later))):
        return replace(found, fix_skipped=True)
    inquiry.context.tell(Remark(Topic.SEEKING_FIX, name=axis.name, value=found.value(conclusion.first_bad)))
    found.line.planner.seek_fix()
    fixed = replace(found, conclusion=(yield from found.line.conclude()))
    # Those runs may have shown the case to be flaky, and so changed the answer.
    stands = (fixed.conclusion.pair, fixed.conclusion.confidence) == (conclusion.pair, conclusion.confidence)
    return fixed if stands else (yield from _crossed(inquiry, replace(fixed, crossing=Crossing())))


def _crossed(inquiry: Inquiry, found: Bisected) -> Planning[Bisected]:
    conclusion = found.conclusion
    if not conclusion.pair:
        return found
    if conclusion.confidence is not None:
        inquiry.context.modes[conclusion.symptom.check] = Mode.NOISY
    inquiry = replace(inquiry, symptom=conclusion.symptom)
    return replace(found, crossing=(yield from cross(inquiry, found.bisection.axis.name, *found.pair)))
