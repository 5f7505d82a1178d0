"""This answers a whole `blame`: every failure between two environments, and one way out of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.ends import Ends, run_ends
from orchestrator.investigate.failures import Explanation, explain_failures
from orchestrator.investigate.hints import hints
from orchestrator.investigate.inquiry import Inquiry, until_consistent
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repair import Repair, candidates, repair
from orchestrator.investigate.sides import Side, with_setuptools
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.what_changed import changes
from orchestrator.investigate.which_build_tool import BrokenBuild, explain_build
from orchestrator.investigate.which_packages import Blamed, which_packages
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.finding import Change, Mark, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.search.oracle import build_symptom, expected_symptoms, judge

_LACKS_SETUPTOOLS = r"No module named '(pkg_resources|setuptools)'"


@dataclass(frozen=True)
class Stopped:
    """The two ends gave nothing to search between."""

    result: Verdict
    reason: Remark
    failing: TrialResult | None = None
    incomplete: bool = False
    remarks: tuple[Remark, ...] = ()
    already_failing: tuple[str, ...] = ()


@dataclass(frozen=True)
class BlameAnswer:
    case: str
    assumptions: tuple[Remark, ...]
    found: Explanation[Blamed] | Stopped
    repair: Repair | None = None
    changes: tuple[Change, ...] = ()
    builds: tuple[BrokenBuild, ...] = ()
    """These kept the bad environment from being installed. `found` is about what was left once they were undone."""


@dataclass
class _Between:
    """This is the `Method` of a blame."""

    context: Context
    mixes: Mixes
    others: dict[object, Mixes] = field(default_factory=dict)
    moved_back: Sequence[str] = ()

    def explain(self, inquiry: Inquiry, failing: TrialResult) -> Planning[Blamed]:
        good, bad = self.mixes.ends
        if failing is bad:
            return which_packages(inquiry, self.mixes)
        mixes = Mixes(self.context, good, failing, self.moved_back)
        return which_packages(inquiry, self.others.setdefault(failing.environment, mixes))

    def step_back(self, answers: Sequence[Blamed]) -> Iterable[Trial]:
        self.moved_back = [one.culprit.name for answer in reversed(answers) for one in answer.traced]
        return map(Trial, candidates(self.context, self.mixes, answers))

    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        return good.environment != failing.environment

    def is_at_bad_end(self, answer: Blamed) -> bool:
        return all(
            self.mixes.differences.get(one.culprit.name) == replace(one.culprit, first_bad=None)
            for one in answer.traced
        )


def between_environments(context: Context, good: Side, bad: Side) -> Planning[BlameAnswer]:
    """A failed build hides every other failure, so each is explained and undone before the rest are looked at."""
    builds: list[BrokenBuild] = []
    while True:
        answer = yield from _between(context, good, bad)
        if bad.original or not isinstance(answer.found, Stopped):
            break
        before, after = yield from context.run([Trial(good.cell), Trial(bad.cell)], "ends")
        symptom = build_symptom(after.observation, bad.cell.case.expect)
        found = (yield from explain_build(context, symptom, before, after, good.era)) if symptom else []
        if not found or found[0].pin in (one.pin for one in builds):
            break
        builds += found
        pins = dict(one.pin for one in found)
        bad = bad.pinned(pins)
        # A list of versions has no date, so it is built with today's tools too.
        if before.observation.failed_build:
            good = good.pinned({axis: value for axis, value in pins.items() if axis.startswith(TOOL)})
    return replace(answer, builds=tuple(builds))


def _between(context: Context, good: Side, bad: Side) -> Planning[BlameAnswer]:
    case = bad.cell.case
    original = (yield from _run_original(context, bad)) if bad.original else None
    wanted = expected_symptoms(original.observation, case.expect) if original else []
    if original and not wanted:
        return BlameAnswer(
            case.name, good.remarks + bad.remarks, _did_not_fail(original, "bad environment itself")
        )
    first = (yield from context.run([Trial(good.cell), Trial(bad.cell)], "ends"))[0]
    if expected_symptoms(first.observation, _LACKS_SETUPTOOLS):
        good, bad = with_setuptools(context.runner, good, bad) or (good, bad)

    ends = yield from _best_ends(context, good, bad, wanted)
    assert ends.good
    assumptions = (*good.assumptions(ends.good.cell), *bad.assumptions(ends.bad.cell))
    shown = [*ends.new_in(ends.bad.observation), *expected_symptoms(ends.bad.observation, case.expect)]
    symptom = shown[0] if shown else Symptom(expect=case.expect)
    for name, end in (("good", ends.good), ("bad", ends.bad)):
        context.steps.append(Tried(name, end, judge(symptom, end.observation).mark, "ends"))
    if not (ends.has_regression and _reproduces(ends, wanted)):
        stopped = yield from _why_no_search(context, good, bad, ends, original)
        return BlameAnswer(case.name, assumptions, stopped)
    mixes = Mixes(context, ends.good, ends.bad)
    if not mixes.differences:
        return BlameAnswer(
            case.name, assumptions, Stopped(Verdict.INCONCLUSIVE, Remark(Topic.NO_DIFFERENCE), ends.bad)
        )
    context.tell(Remark(Topic.DIFFERENCES, count=len(mixes.differences)))
    return (yield from until_consistent(lambda: _search(context, ends, mixes, assumptions)))


def _search(
    context: Context, ends: Ends, mixes: Mixes, assumptions: tuple[Remark, ...]
) -> Planning[BlameAnswer]:
    explanation = yield from explain_failures(context, ends, _Between(context, mixes))
    answer = BlameAnswer(ends.bad.cell.case.name, assumptions, explanation)
    if not any(one.answered for one in explanation.failures):
        return answer
    if len(explanation.failures) == 1:
        # A lone failure has had the fewest runs, so a flake has had the best chance to pass for a cause.
        inquiry = Inquiry(context, explanation.failures[0].symptoms[0], ends.whole)
        again = [("bad", ends.bad), *([("way out", explanation.way_out)] if explanation.way_out else [])]
        yield from inquiry.run([(label, inquiry.trial(one.cell, 1)) for label, one in again], "confirm")
    changed = {
        (change.path, change.function): change
        for one in explanation.failures
        for traced in (one.answer.traced if one.answer else ())
        for change in changes(context, one.symptoms[0], traced.pair)
    }
    mended = yield from repair(context, mixes, explanation)
    return replace(answer, repair=mended, changes=tuple(changed.values()))


def _best_ends(context: Context, good: Side, bad: Side, wanted: Sequence[Symptom]) -> Planning[Ends]:
    """Return the first readings of the two sides that do as the user says, or else the likeliest, run again."""
    for after in bad.readings:
        for before in good.readings:
            ends = yield from run_ends(context, before.cell, after.cell, again=False)
            errored = any(end and end.probe.outcome is Outcome.ERROR for end in (ends.good, ends.bad))
            if errored or (ends.has_regression and _reproduces(ends, wanted)):
                return ends
            if not _reproduces(ends, wanted):
                break
    return (yield from run_ends(context, good.cell, bad.cell))


def _reproduces(ends: Ends, wanted: Sequence[Symptom]) -> bool:
    """Return whether the bad end fails as the user's own environment does, or else as `expect` says."""
    seen = ends.bad.observation
    if wanted:
        return any(judge(symptom, seen).mark is Mark.BAD for symptom in wanted)
    return ends.has_regression or bool(expected_symptoms(seen, ends.expect))


def _why_no_search(
    context: Context, good: Side, bad: Side, ends: Ends, original: TrialResult | None
) -> Planning[Stopped]:
    assert ends.good
    passing, failing, expect = ends.good, ends.bad, ends.expect
    if not _reproduces(ends, expected_symptoms(original.observation, expect) if original else ()):
        if original and failing.probe.outcome is not Outcome.ERROR:
            return Stopped(Verdict.INCONCLUSIVE, _not_rebuilt(bad, failing), original)
        stopped = _did_not_fail(failing, "bad environment")
        swapped = stopped.result is Verdict.NOT_REPRODUCED and expected_symptoms(passing.observation, expect)
        return replace(stopped, remarks=(Remark(Topic.SIDES_SWAPPED),) if swapped else ())

    symptoms = expected_symptoms(failing.observation, expect)
    old = tuple(ends.old_in(failing.observation))
    symptom = next((one for one in symptoms if one.check not in old), symptoms[0])
    judgement = judge(symptom, passing.observation)
    stopped = Stopped(
        Verdict.INCONCLUSIVE,
        Remark(
            Topic.END_DIFFERS if judgement.error else Topic.END_UNJUDGED,
            end="good environment",
            seen=(symptom, passing.observation),
        ),
        failing,
        incomplete=not judgement.error and passing.probe.outcome is not Outcome.UNINSTALLABLE,
        remarks=tuple(hints(failing.cell.case, None, [passing])),
        already_failing=old,
    )
    if good.original and passing.probe.outcome.measured:
        itself = yield from _run_original(context, good)
        if judge(symptom, itself.observation).mark is Mark.GOOD:
            return replace(stopped, reason=_not_rebuilt(good, passing), incomplete=False)
    if judgement.mark is Mark.BAD:
        topic = Topic.BOTH_FAIL
        if good.is_date:
            topic = Topic.TRY_EARLIER_DATE
        elif good.unavailable or len(good.readings) > 1:
            topic = Topic.REBUILT_IN_PART
        return replace(stopped, result=Verdict.NO_GOOD_VERSION, reason=Remark(topic))
    return stopped


def _did_not_fail(result: TrialResult, end: str) -> Stopped:
    symptom = Symptom(expect=result.cell.case.expect)
    judgement = judge(symptom, result.observation)
    if judgement.mark is Mark.GOOD:
        if lock := result.probe.lock:
            return Stopped(Verdict.NOT_REPRODUCED, Remark(Topic.END_PASSES_ON, end=end, python=lock.python))
        return Stopped(Verdict.NOT_REPRODUCED, Remark(Topic.END_PASSES, end=end))
    topic = Topic.END_DIFFERS if judgement.error else Topic.END_UNJUDGED
    incomplete = result.probe.outcome in (Outcome.ERROR, Outcome.SKIP)
    reason = Remark(topic, end=end, seen=(Symptom(), result.observation))
    return Stopped(Verdict.INCONCLUSIVE, reason, incomplete=incomplete)


def _not_rebuilt(side: Side, copy: TrialResult) -> Remark:
    name = side.cell.values["env"]
    if name == "good":
        topic = Topic.COPY_DOES_NOT_PASS
    else:
        topic = Topic.COPY_DIFFERS if copy.probe.summary else Topic.COPY_PASSES
    return Remark(
        topic, seen=(Symptom(), copy.observation), gaps=side.unavailable or (Remark(Topic.ALL_REBUILT),)
    )


def _run_original(context: Context, side: Side) -> Planning[TrialResult]:
    if isinstance(side.original, Path):
        trial = Trial(side.cell.at("env", f"{side.cell.values['env']} (existing)"), existing=side.original)
    else:
        trial = Trial(Cell(replace(side.cell.case, requirements=()), {"image": str(side.original)}))
    return (yield from context.run([trial], "ends"))[0]
