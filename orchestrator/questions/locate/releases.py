"""Locating a cause along one axis: which of its values is the first to show a symptom?"""

import shlex
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Literal

from orchestrator.catalog.axis import Axis
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.failure_identity import alike, joining_expect
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import signature_of
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.phrases import abbreviated, listed
from orchestrator.model.trial import Planning, Trial, TrialResult
from orchestrator.questions.core.context import Context, Inquiry, Mode
from orchestrator.questions.core.ends import run_ends
from orchestrator.questions.core.investigation import (
    Bisected,
    Bisection,
    Cause,
    Ends,
    Investigation,
    Workaround,
)
from orchestrator.questions.core.messages import Message, in_the_way
from orchestrator.questions.core.pipeline import Locator, behave_alike, find_causes
from orchestrator.questions.core.workaround import as_range
from orchestrator.questions.locate.guess import guess_for
from orchestrator.questions.locate.line import Costs, bisect_line, go_on_to_fix
from orchestrator.questions.locate.mix_search import isolate_culprit
from orchestrator.search.boundary import failing_throughout
from orchestrator.search.narrow import MOST_WITHOUT_A_PASS
from orchestrator.search.plan import Ask, Conclusion, Policy, Problem, Reason
from orchestrator.search.repeats import PROOF
from orchestrator.spec.dates import read_date


@dataclass(frozen=True)
class Search:
    """The options of a bisection."""

    as_of: Literal["auto", "today", "era"] | datetime | date | str = "auto"
    """A date may be text, as on the command line. It is turned into a `datetime`, in UTC if it has no zone."""
    flaky: bool = False
    scan: bool = False
    fix: bool | None = None
    """Look for the first fixed version too. By default that is done unless it means large downloads."""
    pre: bool = False
    """Include pre-releases."""
    wheels: Sequence[str] = ()
    """Prefer these file names, where a release has several builds."""
    commits: bool = False
    """Go on from the two releases to the commit."""
    repo: str | None = None
    """The address or path of the package's repository. By default its metadata names one."""
    commit_wheels: str | None = None
    """Take each commit's wheel from this address, which has `{commit}` in it."""
    commit_build: str | None = None
    """Build each commit with this command, in one kept checkout."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "as_of", read_as_of(self.as_of, "as_of"))

    @property
    def cut_off(self) -> datetime | None:
        return self.as_of if isinstance(self.as_of, datetime) else None

    def policies(self, axis: Axis) -> tuple[Policy, ...]:
        if self.as_of == "era":
            if not axis.eras:
                raise BadInput(
                    f"--as-of era needs release dates, and there are none for {axis.name}. Give a date instead."
                )
            return ("era",)
        return ("today", "era") if self.as_of == "auto" and axis.eras else ("today",)


def read_as_of(given: object, option: str) -> datetime | str:
    if isinstance(given, datetime):
        return given if given.tzinfo else given.replace(tzinfo=UTC)
    text = str(given).strip()
    found = text.lower() if text.lower() in ("auto", "today", "era") else read_date(text)
    if found is None:
        raise BadInput(f"{option}: {given!r} is not auto, today, era, or a date such as 2025-06-01.")
    return found


AS_GIVEN = Search(as_of="today", fix=False)
"""The options of a bisection within another search, whose cells have their dependencies already."""


def first_bad_value(
    inquiry: Inquiry, bisection: Bisection, options: Search, *, slots: int | None = None
) -> Planning[Cause]:
    """Find the boundary, and then the package that did it if more than the axis differs there."""
    problem = Problem(
        size=len(bisection.axis.values),
        good=bisection.good,
        bad=bisection.bad,
        expect=bisection.base.case.expect,
        symptom=inquiry.symptom,
        policies=options.policies(bisection.axis),
        flaky=inquiry.mode is Mode.NOISY,
        scan=options.scan,
        slots=slots or inquiry.context.slots,
    )
    costs, guess = Costs(inquiry, bisection), guess_for(inquiry.context, bisection)
    found = yield from bisect_line(inquiry, bisection, problem, costs, guess)
    found = yield from _proved(inquiry, found)
    return (yield from _with_culprit(inquiry, _cause_of(found)))


def with_fix(inquiry: Inquiry, cause: Cause, options: Search) -> Planning[Cause]:
    """Go on to the first version after the bad end that passes again, unless that is unwanted or costly."""
    assert cause.search
    bisection, before = cause.search.bisection, cause.search.conclusion
    axis, later = bisection.axis, range(bisection.bad + 1, len(bisection.axis.values))
    if not cause.first_bad or cause.first_fixed or options.fix is False or not later:
        return cause
    costs = Costs(inquiry, bisection)
    if not options.fix and (not axis.releases or any(map(costs.is_heavy, later))):
        return cause.noted(Message.FIX_NOT_SOUGHT())
    inquiry.context.tell(Message.SEEKING_FIX(name=axis.name, value=cause.first_bad))
    found = yield from _proved(inquiry, (yield from go_on_to_fix(inquiry, cause.search, costs)))
    fixed = replace(_cause_of(found), symptoms=cause.symptoms)
    # Those runs may have shown the case to be flaky, and so changed the answer.
    if (found.conclusion.pair, found.conclusion.confidence) != (before.pair, before.confidence):
        return (yield from _with_culprit(inquiry, fixed))
    return replace(cause, search=found, last_bad=fixed.last_bad, first_fixed=fixed.first_fixed)


def _proved(inquiry: Inquiry, found: Bisected) -> Planning[Bisected]:
    """Hold a noisy search's boundary against fresh runs.

    A steady search has ended with those already. It gets as many again if its check has come and gone, which was
    put down to the order of the tests and may as well have been a flake.
    """
    context, conclusion = inquiry.context, found.conclusion
    is_noisy = conclusion.confidence is not None
    if conclusion.pair and (is_noisy or context.comes_and_goes(conclusion.symptom)):
        if is_noisy:
            context.modes[conclusion.symptom.check] = Mode.NOISY
        claims = [
            (found.bisection.value(index), found.proof(index).cell, mark)
            for index, mark in zip(conclusion.pair, (Mark.GOOD, Mark.BAD), strict=True)
        ]
        turns = None if is_noisy else PROOF * 2
        if not (yield from replace(inquiry, symptom=conclusion.symptom).confirm(claims, turns)):
            conclusion = Conclusion(
                Verdict.INCONCLUSIVE,
                conclusion.policy,
                Reason.UNCONFIRMED,
                conclusion.symptom,
                proofs=conclusion.proofs,
            )
    if conclusion.reason is Reason.UNCONFIRMED:
        context.start_over()
    return replace(found, conclusion=conclusion)


def _with_culprit(inquiry: Inquiry, cause: Cause) -> Planning[Cause]:
    assert cause.search
    if not cause.answered:
        return cause
    return (yield from isolate_culprit(replace(inquiry, symptom=cause.search.conclusion.symptom), cause))


def _cause_of(found: Bisected) -> Cause:
    conclusion, bisection = found.conclusion, found.bisection

    def value(index: int | None) -> str | None:
        return None if index is None else bisection.value(index)

    good = bad = reason = None
    if conclusion.pair:
        good, bad = map(found.proof, conclusion.pair)
    elif bisection.bad in conclusion.proofs and found.proof(bisection.bad).probe.signature:
        bad = found.proof(bisection.bad)
    if conclusion.reason:
        ends = [
            abbreviated(f"{bisection.axis.name} {value(end or 0)}") for end in (bisection.good, bisection.bad)
        ]
        reason = Message[conclusion.reason.name](good=ends[0], bad=ends[1])
        if conclusion.obstacle:
            obstacle = abbreviated(in_the_way(conclusion.symptom, conclusion.obstacle))
            reason = Message.WITH_OBSTACLE(reason=reason, obstacle=obstacle)
    return Cause(
        (conclusion.symptom,),
        conclusion.result,
        reason,
        good=good,
        bad=bad,
        last_good=value(conclusion.last_good),
        first_bad=value(conclusion.first_bad),
        last_bad=value(conclusion.last_bad),
        first_fixed=value(conclusion.first_fixed),
        untested=tuple(map(bisection.value, conclusion.untested)),
        confidence=conclusion.confidence if conclusion.pair else None,
        incomplete=conclusion.incomplete,
        search=found,
    )


class Along(Locator):
    """A row of values with the failure at one end. Releases and commits differ only in how the row is searched."""

    options: Search

    @abstractmethod
    def locate(self, inquiry: Inquiry, failing: TrialResult | None) -> Planning[Cause]:
        """With no failing run, start from the bad end."""

    @abstractmethod
    def age(self, value: str) -> int:
        """Return the place of a value, counted from the oldest."""

    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        return good.cell.values != failing.cell.values

    def step_back(self, causes: Sequence[Cause]) -> Iterable[Trial]:
        if causes[0].last_good:
            nearest = min(causes, key=lambda cause: self.age(cause.last_good or cause.first_fixed or ""))
        else:
            nearest = max(causes, key=lambda cause: self.age(cause.first_fixed or cause.last_good or ""))
        # Its first repeat has confirmed the boundary, so that run of the whole suite is at hand.
        return [Trial(nearest.pairs[0][0].cell, repeat=1)]

    def seeks_way_out(self, ends: Ends) -> bool:
        return False

    def workaround(self, context: Context, found: Investigation) -> Planning[Workaround]:
        return as_range(context, found)

    def rank(self, cause: Cause) -> int:
        return self.age(cause.first_bad or cause.first_fixed or cause.last_good or "")


@dataclass(frozen=True)
class Releases(Along):
    bisection: Bisection
    options: Search

    @property
    def ends(self) -> tuple[Cell | None, Cell]:
        bisection, policy = self.bisection, self.options.policies(self.bisection.axis)[0]
        good = None if bisection.good is None else bisection.cell(Ask(bisection.good, policy))
        return good, bisection.cell(Ask(bisection.bad, policy))

    def locate(self, inquiry: Inquiry, failing: TrialResult | None) -> Planning[Cause]:
        bad = self.age(failing.cell.values[self.bisection.axis.name]) if failing else self.bisection.bad
        return first_bad_value(inquiry, replace(self.bisection, bad=bad), self.options)

    def age(self, value: str) -> int:
        return self.bisection.axis.values.index(value)

    def seeks_way_out(self, ends: Ends) -> bool:
        # A script that passes has nothing left to fail.
        return ends.is_suite


def causes_along(context: Context, row: Along, good: Cell | None, bad: Cell) -> Planning[Investigation]:
    """Run the ends of a row, and locate each failure between them. The main one is that which the user means.

    If the ends show no regression as they are, a search for one failure looks for better ones: further in from an
    end that cannot be judged, or with the dependencies of each release's own time.
    """
    options = row.options
    ends = yield from run_ends(context, good, bad, again=not options.scan)
    if ends.has_regression and not options.scan:
        eras_may_help = good is None and options.as_of == "auto"
        quick = row
        if eras_may_help and ends.is_suite and isinstance(row, Releases):
            # Going back to the oldest release under two policies, for each test that always fails, is too slow.
            quick = replace(row, options=replace(options, as_of="today"))
        found = yield from find_causes(context, ends, quick)
        if _leads_as_expected(found) and (found.lead.answered or not eras_may_help):
            return found
    scouted = yield from _scout(context, row, ends)
    if ends.is_suite and scouted.lead.answered and not options.scan and isinstance(row, Releases):
        return (yield from _from_better_ends(context, row, scouted.lead)) or scouted
    return scouted


def _leads_as_expected(found: Investigation) -> bool:
    assert found.ends
    return any(
        cause.search and symptom.expect == found.ends.expect
        for cause in found.causes[:1]
        for symptom in cause.symptoms
    )


def _scout(context: Context, row: Along, ends: Ends) -> Planning[Investigation]:
    """Search for one failure, which is learnt from the bad end."""
    inquiry = Inquiry(context, None, ends.whole)
    cause = yield from row.locate(inquiry, None)
    search, lead = cause.search, cause.symptoms[0]
    assert search
    cause = replace(
        cause, symptoms=(lead, *behave_alike(context, lead, symptoms_of(lead.seen_in), inquiry.results))
    )
    found = Investigation(ends.bad.cell.case.name, (cause,), whole=ends.whole)
    if search.conclusion.windows:
        old = failing_throughout([result.observation for result in inquiry.results])
        found = replace(found, already_failing=tuple(sorted(old)))
    elif not cause.answered:
        found = replace(found, already_failing=tuple(ends.old_in(ends.bad.observation)))
    if not lead.error or (not cause.answered and lead.check in found.already_failing):
        return replace(found, causes=(), overall=cause)
    return found


def _from_better_ends(context: Context, row: Releases, first: Cause) -> Planning[Investigation | None]:
    """Search a suite again from the pass that a first search has found, which its other tests may need too."""
    assert first.search and first.good
    bisection, search = row.bisection, first.search
    ends = yield from run_ends(context, first.good.cell, search.proof(bisection.bad).cell)
    if bisection.good is not None:
        given = yield from run_ends(context, search.proof(bisection.good).cell, ends.bad.cell, again=False)
        ends = given if given.has_regression else ends
    if not (ends.good and ends.has_regression):
        return None
    as_of = "era" if search.conclusion.policy == "era" else row.options.cut_off or "today"
    good = row.age(ends.good.cell.values[bisection.axis.name])
    found = yield from find_causes(
        context, ends, Releases(replace(bisection, good=good), replace(row.options, as_of=as_of))
    )
    return found.noted(*_about_eras(search)) if _leads_as_expected(found) and found.lead.answered else None


def with_search_notes(found: Investigation) -> Investigation:
    """Add what the user should know of how the main bisection went."""
    assert found.lead.search
    return replace(found, notes=(*_about_eras(found.lead.search), *_about(found.lead.search), *found.notes))


def _about_eras(found: Bisected) -> Iterator[Note]:
    conclusion = found.conclusion
    if conclusion.policy == "era" and conclusion.pair and found.problem.policies != ("era",):
        obstacle = conclusion.obstacle and in_the_way(conclusion.symptom, conclusion.obstacle).rstrip(".")
        yield Message.ERAS_USED(obstacle=f" ({obstacle})" if obstacle else "")
    if conclusion.displaced:
        value, error = found.bisection.value(found.bisection.bad), signature_of([conclusion.displaced]).quote
        yield Message.FAILS_OTHERWISE_TODAY(value=abbreviated(value), error=error.rstrip("."))


def _about(found: Bisected) -> Iterator[Note]:
    conclusion, bisection, target = found.conclusion, found.bisection, found.conclusion.symptom.error

    def value(index: int) -> str:
        return abbreviated(bisection.value(index))

    if conclusion.reason in (Reason.BAD_END_PASSES, Reason.ENDS_SWAPPED) and not bisection.clone:
        yield Message.TRY_SCAN()
    if conclusion.fix_untested:
        yield Message.FIX_MAY_BE_IN(values=listed(list(map(value, conclusion.fix_untested)), "or"))
    if conclusion.fix_confidence is not None:
        yield Message.FIX_CONFIDENCE(confidence=conclusion.fix_confidence)
    if conclusion.unfixed is not None:
        yield Message.NO_FIX(value=value(conclusion.unfixed))
    for gap in conclusion.stretches if conclusion.result is Verdict.RANGE else ():
        other = judge(conclusion.symptom, gap.seen).error
        if target and other and {gap.first, gap.last} & set(conclusion.untested) and alike(other, target):
            yield Message.MAY_BE_REWORDED(
                value=value(gap.first), expect=shlex.quote(joining_expect(other, target))
            )
    if conclusion.reason is Reason.NONE_PASSES and bisection.good is None and conclusion.stretches:
        yield Message.GIVE_GOOD_END(count=MOST_WITHOUT_A_PASS)
    if conclusion.symptom.build:
        yield Message.IN_THE_BUILD(name=conclusion.symptom.build)
