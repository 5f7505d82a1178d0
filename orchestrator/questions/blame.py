"""`blame`: which packages cause each failure that one environment has and another does not?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from orchestrator.catalog.axis import ERA
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import expected_symptoms, judge
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.questions.core.context import Context, until_consistent
from orchestrator.questions.core.ends import run_ends
from orchestrator.questions.core.investigation import Cause, Ends, Investigation
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.lacks import hints, is_incomplete
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.questions.core.pipeline import Question, investigate
from orchestrator.questions.locate.builds import explain_build, explain_by_tools, pin_of, with_builds
from orchestrator.questions.locate.packages import Packages
from orchestrator.questions.sides.rebuild import Between, Rebuilt, compiles, with_setuptools, yanked_above

LACKS_SETUPTOOLS = r"No module named '(pkg_resources|setuptools)'"


def blame_question(
    context: Context, good: Rebuilt, bad: Rebuilt, between: Between | None = None
) -> Question[Investigation]:
    """Ask about the failures of the bad side; or, if the case compares a quantity, about how that has moved."""
    for side in (good, bad):
        for note in side.assumptions(side.cell):
            context.tell(note)
    search = partial(between or partial(between_environments, lost_tests=True), context, good, bad)
    if bad.cell.case.compare:
        from orchestrator.questions.shifts import shifts_between_environments

        search = partial(shifts_between_environments, context, good, bad, between or between_environments)
    return Question([good.cell, bad.cell], search)


def between_environments(
    context: Context, good: Rebuilt, bad: Rebuilt, *, lost_tests: bool = False
) -> Planning[Investigation]:
    """Explain each failure of the bad side. A failed build hides all others, so it is undone to get at them.

    With `lost_tests`, a test that passes on the good side fails wherever it is skipped or not collected.
    """
    builds: list[Cause] = []
    while True:
        found = yield from _explain_failures(context, good, bad, lost_tests)
        by_tools = any(traced.culprit.builds for cause in found.causes for traced in cause.culprits)
        if not by_tools and (bad.original or found.causes):
            break
        bad = _with_failed_build(context, bad)
        before, after = yield from context.run([Trial(good.cell), Trial(bad.cell)], Phase.ENDS)
        causes = list(found.causes) or (
            yield from until_consistent(partial(explain_build, context, before, after, good.era))
        )
        if not causes or pin_of(causes[0]) in map(pin_of, builds):
            break
        builds += causes
        context.finish_part(Investigation(found.case, tuple(causes)))
        pins = dict(map(pin_of, causes))
        bad = bad.pinned(pins)
        # A list of versions has no date, so it is built with today's tools too.
        if before.observation.failed_build:
            good = good.pinned({axis: value for axis, value in pins.items() if axis.startswith(TOOL)})
    return with_builds(found, builds) if builds else found


def _with_failed_build(context: Context, bad: Rebuilt) -> Rebuilt:
    """Keep to a reading with yanked releases, if that alone was seen not to build."""
    failed = [run.cell for run in context.results if run.observation.failed_build]
    readings = [reading for reading in bad.readings if reading.cell in failed]
    return replace(bad, readings=readings[:1]) if readings and readings[0].has_yanked else bad


def _explain_failures(
    context: Context, good: Rebuilt, bad: Rebuilt, lost_tests: bool
) -> Planning[Investigation]:
    """Run the ends, and search between them if they do as the user says."""
    case = bad.cell.case
    original = (yield from _run_original(context, bad)) if bad.original else None
    wanted = expected_symptoms(original.observation, case.expect) if original else []
    if original and not wanted:
        stopped = did_not_fail(original, "bad environment itself")
        return Investigation(case.name, overall=stopped.noted(*good.notes, *bad.notes))
    first, _ = yield from context.run([Trial(good.cell), Trial(bad.cell)], Phase.ENDS)
    if lost_tests:
        context.set_baseline(first)
    if expected_symptoms(first.observation, LACKS_SETUPTOOLS):
        good, bad = with_setuptools(context.lab, good, bad) or (good, bad)

    ends = yield from _best_ends(context, good, bad, wanted)
    assert ends.good
    assumptions = (*good.assumptions(ends.good.cell), *bad.assumptions(ends.bad.cell))
    if not ends.has_regression and ends.good.probe.outcome.measured and ends.bad.probe.outcome.measured:
        ends, notes = yield from _on_later_pythons(context, ends, bad)
        assumptions += tuple(notes)
    assert ends.good
    shown = [*ends.symptoms, *expected_symptoms(ends.bad.observation, case.expect)]
    for label, end in (("good", ends.good), ("bad", ends.bad)):
        context.record(label, end, shown[0] if shown else Symptom(expect=case.expect), Phase.ENDS)
    if ends.has_regression and _reproduces(ends, wanted):
        if tools := (yield from until_consistent(partial(explain_by_tools, context, ends))):
            return Investigation(case.name, tuple(tools))
        return (yield from _among_packages(context, ends)).noted(*assumptions)
    stopped = yield from _why_no_search(context, good, bad, ends, original)
    if stopped.result is Verdict.NOT_REPRODUCED and bad.is_date and not bad.era and good.era:
        stopped = stopped.noted(*_yanked_after(context.lab, bad.cell, good.era))
    old = ends.old_in(ends.bad.observation) if stopped.bad is ends.bad else ()
    return Investigation(case.name, overall=stopped.noted(*assumptions), already_failing=tuple(old))


def _yanked_after(lab: Lab, today: Cell, then: datetime) -> Iterator[Note]:
    """Name the releases that today would get if they had not been yanked."""
    for name, (*_, release) in yanked_above(lab, today).items():
        if (day := release.uploaded) and day > then:
            yield Message.MAY_BE_YANKED(name=name, version=release.version, day=day, after=day + ERA)


def _among_packages(context: Context, ends: Ends) -> Planning[Investigation]:
    """Hand the ends to the pipeline, to locate each cause among the differences between their locks."""
    assert ends.good
    mixes = Mixes(context, ends.good, ends.bad)
    if not mixes.differences:
        overall = Cause((), Verdict.INCONCLUSIVE, Message.NO_DIFFERENCE(), bad=ends.bad)
        return Investigation(ends.bad.cell.case.name, overall=overall)
    context.tell(Message.DIFFERENCES(count=len(mixes.differences)))
    found = yield from investigate(context, ends, Packages(context, mixes))
    if all(symptom.expect != ends.expect for symptom in found.lead.symptoms):
        return replace(found, overall=Cause((), Verdict.INCONCLUSIVE, Message.NOT_AS_EXPECTED()))
    return found


def _best_ends(context: Context, good: Rebuilt, bad: Rebuilt, wanted: Sequence[Symptom]) -> Planning[Ends]:
    """Return the first readings of the two sides that do as the user says, or else the likeliest, run again."""
    for after in bad.readings:
        for before in good.readings:
            if good.is_date and not _is_as_easy(context, before.cell, good.cell):
                break
            ends = yield from run_ends(context, before.cell, after.cell, again=False)
            errored = any(end and end.probe.outcome is Outcome.ERROR for end in (ends.good, ends.bad))
            if errored or (ends.has_regression and _reproduces(ends, wanted)):
                return ends
            if not _reproduces(ends, wanted):
                break
    return (yield from run_ends(context, good.cell, bad.cell))


def _is_as_easy(context: Context, earlier: Cell, given: Cell) -> bool:
    """Return whether an earlier date can be installed, and with no long build that the given one is spared."""
    if earlier == given:
        return True
    then, now = (context.lab.resolve(cell).lock for cell in (earlier, given))
    return bool(then and now and not compiles(then, now))


def _on_later_pythons(context: Context, ends: Ends, bad: Rebuilt) -> Planning[tuple[Ends, list[Note]]]:
    """Seek the first Python on which the bad date breaks, as whoever installs then may well have a newer one.

    The ends become that Python and the one before it, each with its packages of that date. These differ little,
    whereas the good date's packages would not even install on the new Python.
    """
    if bad.cell.case.compare:
        return ends, []
    if not bad.later_pythons:
        return ends, [
            Message.TRY_WITHOUT_PYTHON()
        ] if bad.is_date and not ends.bad.observation.failures else []
    pythons, passing, broken = bad.later_pythons(), bad.cell.at("env", "good"), None
    notes = []
    while pythons:
        at = len(pythons) // 2 if broken else len(pythons) - 1
        tried = yield from run_ends(context, passing, bad.cell.at("python", pythons[at]), again=False)
        if tried.has_regression:
            pythons, broken = pythons[:at], tried.bad.cell
        elif tried.bad.probe.outcome.measured:
            notes = [Message.PASSES_ON_LATER(python=pythons[at])] * (not tried.bad.observation.failures)
            pythons, passing = pythons[at + 1 :], tried.bad.cell.at("env", "good")
        else:
            del pythons[at]
    if not broken or not (found := (yield from run_ends(context, passing, broken))).has_regression:
        return ends, notes
    assert found.good
    return found, [Message.LATER_PYTHON(good=found.good.lock.python, bad=found.bad.lock.python)]


def _reproduces(ends: Ends, wanted: Sequence[Symptom]) -> bool:
    """Return whether the bad end fails as the user's own environment does, or else as `expect` says."""
    seen = ends.bad.observation
    if wanted:
        return any(judge(symptom, seen).mark is Mark.BAD for symptom in wanted)
    return ends.has_regression or bool(expected_symptoms(seen, ends.expect))


def _why_no_search(
    context: Context, good: Rebuilt, bad: Rebuilt, ends: Ends, original: TrialResult | None
) -> Planning[Cause]:
    assert ends.good
    passing, failing, expect = ends.good, ends.bad, ends.expect
    if not _reproduces(ends, expected_symptoms(original.observation, expect) if original else ()):
        if original and failing.probe.outcome is not Outcome.ERROR:
            message = Message.COPY_DIFFERS if failing.probe.summary else Message.COPY_PASSES
            return Cause((), Verdict.INCONCLUSIVE, _not_rebuilt(message, bad, failing), bad=original)
        stopped = did_not_fail(failing, "bad environment")
        swapped = stopped.result is Verdict.NOT_REPRODUCED and expected_symptoms(passing.observation, expect)
        return stopped.noted(Message.SIDES_SWAPPED()) if swapped else stopped
    symptoms, old = expected_symptoms(failing.observation, expect), ends.old_in(failing.observation)
    symptom = next((symptom for symptom in symptoms if symptom.check not in old), symptoms[0])
    judgement = judge(symptom, passing.observation)
    message = Message.END_DIFFERS if judgement.error else Message.END_UNJUDGED
    stopped = Cause(
        (),
        Verdict.INCONCLUSIVE,
        message(end="good environment", seen=(symptom, passing.observation)),
        bad=failing,
        incomplete=not judgement.error and passing.probe.outcome is not Outcome.UNINSTALLABLE,
        notes=tuple(hints(failing.cell.case, None, [passing])),
    )
    if good.original and passing.probe.outcome.measured:
        itself = yield from _run_original(context, good)
        if judge(symptom, itself.observation).mark is Mark.GOOD:
            return replace(
                stopped, reason=_not_rebuilt(Message.COPY_DOES_NOT_PASS, good, passing), incomplete=False
            )
    if judgement.mark is not Mark.BAD:
        return stopped
    if judgement.error and is_incomplete([judgement.error]):
        return replace(stopped, reason=Message.GOOD_SIDE_LACKS(seen=(symptom, passing.observation)))
    message = Message.REBUILT_IN_PART if good.unavailable or len(good.readings) > 1 else Message.BOTH_FAIL
    return replace(
        stopped,
        result=Verdict.NO_GOOD_VERSION,
        reason=(Message.TRY_EARLIER_DATE if good.is_date else message)(),
    )


def did_not_fail(result: TrialResult, end: str) -> Cause:
    judgement, lock = judge(Symptom(expect=result.cell.case.expect), result.observation), result.probe.lock
    if judgement.mark is Mark.GOOD:
        reason = Message.END_PASSES_ON(end=end, python=lock.python) if lock else Message.END_PASSES(end=end)
        return Cause((), Verdict.NOT_REPRODUCED, reason)
    message = Message.END_DIFFERS if judgement.error else Message.END_UNJUDGED
    incomplete = result.probe.outcome in (Outcome.ERROR, Outcome.SKIP)
    return Cause(
        (),
        Verdict.INCONCLUSIVE,
        message(end=end, seen=(Symptom(), result.observation)),
        incomplete=incomplete,
    )


def _not_rebuilt(message: Message, side: Rebuilt, copy: TrialResult) -> Note:
    return message(seen=(Symptom(), copy.observation), gaps=side.unavailable or (Message.ALL_REBUILT(),))


def _run_original(context: Context, side: Rebuilt) -> Planning[TrialResult]:
    if isinstance(side.original, Path):
        trial = Trial(side.cell.at("env", f"{side.cell.values['env']} (existing)"), existing=side.original)
    else:
        trial = Trial(Cell(replace(side.cell.case, requirements=()), {"image": str(side.original)}))
    return (yield from context.run([trial], Phase.ENDS))[0]
