"""This answers a whole `bisect`: every failure between two ends of one axis, and what to install instead."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.context import Context, Mode
from orchestrator.investigate.ends import Ends, run_ends
from orchestrator.investigate.failures import Explained, Explanation, behave_alike, explain_failures
from orchestrator.investigate.hints import hints
from orchestrator.investigate.inquiry import Inquiry, until_consistent
from orchestrator.investigate.line_search import SuiteSeen
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.no_good_version import Elsewhere, blame_dependencies, look_elsewhere
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.variants import Variants, try_variants
from orchestrator.investigate.way_out import WaysOut, ways_along_axis
from orchestrator.investigate.what_changed import changes
from orchestrator.investigate.which_build_tool import tools_of
from orchestrator.investigate.which_packages import which_packages
from orchestrator.investigate.which_release import Bisected, which_release, with_fix
from orchestrator.model.cell import TOOL
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Change, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.search.oracle import build_symptom, symptoms_of
from orchestrator.search.plan import Ask, Reason
from orchestrator.search.scan import failing_throughout


@dataclass(frozen=True)
class AxisAnswer:
    main: Bisected
    """This is about the failure that `expect` matches, or else the one with the oldest boundary."""
    failures: tuple[Explained[Bisected], ...]
    """The main one comes first."""
    explanation: Explanation[Bisected] | None = None
    """This is None if one search was all that there was to do."""
    already_failing: tuple[str, ...] = ()
    whole: Scope = field(default_factory=Scope)
    first: Bisected | None = None
    """This search found that the suite needs the dependencies of each version's era."""
    ways_out: WaysOut = field(default_factory=WaysOut)
    changes: tuple[Change, ...] = ()
    variants: Variants | None = None
    hints: tuple[Remark, ...] = ()
    elsewhere: Elsewhere | None = None

    def inquiry(self, context: Context, phase: str) -> Inquiry:
        """Return an inquiry that follows the main failure further."""
        symptom = self.main.conclusion.symptom
        return Inquiry(context, symptom, self.whole, (symptom.check,) if symptom.check else (), phase=phase)


@dataclass(frozen=True)
class Along:
    """This is the `Method` of a bisection. The searches between releases and between commits differ only here."""

    search: Callable[[Inquiry, TrialResult | None, bool], Planning[Bisected]]
    """It is given the failing run to start from, if that is not the bad end, and whether to stop at a suite."""
    age: Callable[[str], int]
    """It gives the place of a value, counted from the oldest."""

    def explain(self, inquiry: Inquiry, failing: TrialResult) -> Planning[Bisected]:
        return self.search(inquiry, failing, False)

    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        return good.cell.values != failing.cell.values

    def step_back(self, answers: Sequence[Bisected]) -> Iterable[Trial]:
        farthest = max if answers[0].is_fix else min
        nearest_good = farthest(answers, key=lambda one: self.age(one.boundary[one.is_fix]))
        # Its first repeat has confirmed the boundary, so that run of the whole suite is at hand.
        return [Trial(nearest_good.pair[0].cell, repeat=1)]

    def is_at_bad_end(self, answer: Bisected) -> bool:
        return False


Settled = Callable[[AxisAnswer], None]


def along_axis(
    context: Context, bisection: Bisection, search: Search, settled: Settled = lambda answer: None
) -> Planning[AxisAnswer]:
    """`settled` is given the answer as soon as its boundary is confirmed, before the search for a fix."""
    return until_consistent(lambda: _along_axis(context, bisection, search, settled))


def search_suite(
    context: Context, ends: Ends, along: Along, *, way_out: bool = True
) -> Planning[AxisAnswer | None]:
    """Search for each new failure of a suite. Return None if the one that the user means is not among them."""
    explanation = yield from explain_failures(context, ends, along, way_out=way_out)
    failures, old = list(explanation.failures), list(explanation.already_failing)
    if ends.good is None and any(one.answered for one in failures):
        # With no good end to go by, the tests that fail everywhere only show when a search finds no pass.
        always = [one for one in failures if one.answer and one.answer.result is Verdict.NO_GOOD_VERSION]
        failures = [one for one in failures if one not in always]
        old += [symptom.check for one in always for symptom in one.symptoms if symptom.check]

    def rank(one: Explained[Bisected]) -> tuple[bool, bool, bool, int]:
        unexpected = not any(symptom.expect == ends.expect for symptom in one.symptoms)
        age = along.age(one.answer.boundary[1]) if one.answer and one.answered else 0
        return unexpected, not one.answered, one.answer is None, age

    failures.sort(key=rank)
    main = failures[0].answer if failures and not rank(failures[0])[0] else None
    return AxisAnswer(main, tuple(failures), explanation, tuple(old), ends.whole) if main else None


def search_one(context: Context, along: Along, ends: Ends | None) -> Planning[AxisAnswer]:
    """Search for one failure, which is learnt from the bad end. Without `ends`, stop if the case is a suite."""
    inquiry = Inquiry(context, None, ends.whole if ends else Scope())
    found = yield from along.search(inquiry, None, ends is None)
    lead = found.conclusion.symptom
    alike = behave_alike(context, lead, symptoms_of(lead.seen_in), inquiry.results)
    failures = [Explained((lead, *alike), found)] if lead.error else []
    old: Iterable[str] = ()
    if found.conclusion.windows:
        old = sorted(failing_throughout([result.observation for result in inquiry.results]))
    elif ends and not found.result.answered:
        old = ends.old_in(ends.bad.observation)
        failures = [] if lead.check in old else failures
    return AxisAnswer(found, tuple(failures), already_failing=tuple(old), whole=inquiry.whole)


def _along_axis(
    context: Context, bisection: Bisection, search: Search, settled: Settled
) -> Planning[AxisAnswer]:
    try:
        answer = yield from search_one(context, _along(bisection, search), None)
    except SuiteSeen:
        answer = yield from _suite(context, bisection, search)
    if not answer.main.result.answered:
        answer = yield from _with_failed_build(context, answer, search)
    if answer.main.result.answered:
        answer = yield from _with_advice(context, answer)
        settled(answer)
        answer = yield from _with_fix(context, answer, search)
    if answer.main.result.answered:
        return (yield from _with_advice(context, answer))
    return answer if answer.elsewhere else (yield from _beyond_the_axis(context, answer, search))


def _with_advice(context: Context, answer: AxisAnswer) -> Planning[AxisAnswer]:
    main = answer.main
    symptom = main.conclusion.symptom
    inquiry = Inquiry(context, symptom, answer.whole)
    if (other := main.crossing.other) and not other.first_bad and inquiry.mode is not Mode.NOISY:
        blamed = yield from which_packages(inquiry, Mixes(context, *main.pair))
        other = next((one.culprit for one in blamed.traced if one.culprit.name == other.name), other)
        answer = _with_main(answer, replace(main, crossing=replace(main.crossing, other=other)))
    ways = yield from ways_along_axis(inquiry, answer.main, answer.explanation)
    return replace(answer, ways_out=ways, changes=changes(context, symptom, main.pair))


def _with_failed_build(context: Context, answer: AxisAnswer, search: Search) -> Planning[AxisAnswer]:
    """Search for a build that fails at the bad end, if that is what kept the search from an answer."""
    main, bisection = answer.main, answer.main.bisection
    end = main.line.results.get(Ask(bisection.bad, search.policies(bisection.axis)[0]))
    symptom = end and build_symptom(end.observation, bisection.base.case.expect)
    if not symptom or symptom.expect != bisection.base.case.expect:
        return answer
    inquiry = Inquiry(context, symptom)
    builds_in_era = main.conclusion.policy == "era" and main.result is Verdict.NOT_REPRODUCED
    if builds_in_era and (blame := (yield from blame_dependencies(inquiry, main))):
        return replace(answer, elsewhere=Elsewhere(blame))
    context.tell(Remark(Topic.EXPLAINING_BUILD, name=symptom.build))
    axis, build = bisection.axis, symptom.seen_in.failed_build
    if build and axis.releases and axis.name in tools_of(context, bisection.base, build, None):
        # Installing the package beside the build would not change the one that the build gets.
        bisection = replace(bisection, axis=replace(axis, name=TOOL + axis.name, eras={}))
    found = yield from which_release(
        inquiry,
        bisection,
        replace(search, scan=False, as_of=search.as_of if bisection.axis.eras else "today"),
    )
    return AxisAnswer(found, (Explained((found.conclusion.symptom,), found),))


def _beyond_the_axis(context: Context, answer: AxisAnswer, search: Search) -> Planning[AxisAnswer]:
    main = answer.main
    bisection, reason = main.bisection, main.conclusion.reason
    if main.result is Verdict.NO_GOOD_VERSION and main.conclusion.symptom.error and not search.scan:
        inquiry = Inquiry(context, main.conclusion.symptom, answer.whole)
        elsewhere = yield from look_elsewhere(inquiry, main, search)
        answer = replace(answer, elsewhere=elsewhere)
        if elsewhere.newer:
            ways = yield from ways_along_axis(inquiry, elsewhere.newer, None)
            passes = elsewhere.newer.pair[0].probe.outcome is Outcome.PASS
            return replace(answer, ways_out=ways) if passes else answer
        if elsewhere.blame or elsewhere.python:
            return answer
    package = bisection.axis.name if bisection.axis.releases else None
    answer = replace(answer, hints=tuple(hints(bisection.base.case, package, main.line.results.values())))
    if reason is Reason.BAD_END_PASSES:
        variants = yield from try_variants(context, bisection.axis.name, main.proof(bisection.bad))
        return replace(answer, variants=variants)
    return answer


def _suite(context: Context, bisection: Bisection, search: Search) -> Planning[AxisAnswer]:
    policy = search.policies(bisection.axis)[0]
    good, bad = (
        None if at is None else bisection.cell(Ask(at, policy)) for at in (bisection.good, bisection.bad)
    )
    assert bad
    ends = yield from run_ends(context, good, bad, again=not search.scan)
    if ends.has_regression and not search.scan:
        # Going back to the oldest release under two policies, for each test that always fails, is too slow.
        options = replace(search, as_of="today") if good is None and search.as_of == "auto" else search
        answer = yield from search_suite(context, ends, _along(bisection, options))
        if answer and (answer.main.result.answered or options is search):
            return answer
    answer = yield from search_one(context, _along(bisection, search), ends)
    first = answer.main
    if search.scan or not first.result.answered:
        return answer

    # The ends as given showed no regression, but this search has found a pass. Other tests may need it too.
    ends = yield from run_ends(context, first.pair[0].cell, first.proof(bisection.bad).cell)
    if bisection.good is not None:
        given = yield from run_ends(context, first.proof(bisection.good).cell, ends.bad.cell, again=False)
        ends = given if given.has_regression else ends
    assert ends.good
    narrowed = replace(
        bisection, good=bisection.axis.values.index(ends.good.cell.values[bisection.axis.name])
    )
    options = replace(search, as_of="era" if first.conclusion.policy == "era" else search.cut_off or "today")
    again = (
        (yield from search_suite(context, ends, _along(narrowed, options))) if ends.has_regression else None
    )
    if not again or not again.main.result.answered:
        return answer
    return replace(again, first=first)


def _with_fix(context: Context, answer: AxisAnswer, search: Search) -> Planning[AxisAnswer]:
    inquiry = Inquiry(context, answer.main.conclusion.symptom, answer.whole)
    main = yield from with_fix(inquiry, answer.main, search)
    return _with_main(
        answer if main.result.answered else replace(answer, ways_out=WaysOut(), changes=()), main
    )


def _with_main(answer: AxisAnswer, main: Bisected) -> AxisAnswer:
    return replace(
        answer, main=main, failures=(replace(answer.failures[0], answer=main), *answer.failures[1:])
    )


def _along(bisection: Bisection, search: Search) -> Along:
    axis = bisection.axis

    def one(inquiry: Inquiry, failing: TrialResult | None, stop_at_suite: bool) -> Planning[Bisected]:
        bad = axis.values.index(failing.cell.values[axis.name]) if failing else bisection.bad
        return which_release(inquiry, replace(bisection, bad=bad), search, stop_at_suite=stop_at_suite)

    return Along(one, axis.values.index)
