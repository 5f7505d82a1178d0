"""`firstbad verify`: run the user's code, as it is now, in the two environments of a finding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.api.stored import side_of, store_with, todays_case, todays_plan
from orchestrator.matrix.drift import drift_signature
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Checks, Scope
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Finding
from orchestrator.model.observation import Observation
from orchestrator.model.oracle import with_lost_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few
from orchestrator.model.probe import Probe
from orchestrator.questions.core.comparer import Comparer, Unmeasured
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.messages import Message
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.runner.placing import Plan
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.search.repeats import FLAKY_TRIES


@dataclass(frozen=True)
class Verified:
    finding: Finding
    good: Probe
    bad: Probe
    """Like `good`, a fresh run. It has failed if it skips or lacks a test that it should have passed.

    For a finding of `--compare`, it has also failed if the quantity still differs from the good side's.
    """
    folder: Path
    """Where the code was taken from."""
    notes: tuple[Note, ...] = ()

    @property
    def passed(self) -> bool:
        return self.good.outcome is self.bad.outcome is Outcome.PASS


def verify(finding: str, *, settings: Settings | None = None) -> Verified:
    """Run today's code with the packages of a finding's good side, and with those of its bad side.

    `finding` is an id, or the start of one.
    """
    settings = settings or Settings()
    with store_with(finding, settings) as (store, found):
        if isinstance(found, Probe):
            raise BadInput(f"{finding} is one run. Give the id from the `look closer` line of an answer.")
        before = side_of(store, found, good=True), side_of(store, found, good=False)
    case = todays_case(found, before[1])
    old = found.already_failing
    scope = Scope(keep_going=True, without=old) if old else Scope()
    notes = [Message.FAILED_ON_BOTH_SIDES(tests=first_few(old))] if old else []
    with (
        open_runner(settings, [case]) as runner,
        runner.on_one_kind(
            case, before[1].kind, images=any(probe.lock and probe.lock.image for probe in before)
        ) as machine,
    ):
        runner.since = runner.began
        runner.note(f"Running your code as it is now, from {case.root}.")
        plans = [todays_plan(runner, case, found, probe, scope) for probe in before]
        good, bad = runner.each(runner.run, plans, lambda: runner.slots)
        # A flaky failure may only have stayed away.
        for repeat in range(1, FLAKY_TRIES if found.confidence is not None else 0):
            if bad.outcome is Outcome.PASS:
                bad = runner.run(plans[1], repeat)
        mended = _tests_of(found, runner.observe(before[0]).checks)
        others = runner.observe(good).checks
        others = replace(others, passed=others.passed - runner.observe(before[1]).checks.skipped)
        good, bad = _requiring(runner, good, mended), _requiring(runner, bad, mended, others)
        if found.compared and good.outcome is bad.outcome is Outcome.PASS:
            comparer = Comparer(Context(HostLab(runner, machine), runner.tell), found.compared.quantity)
            good, bad = _compared(runner, comparer, plans, good, bad)
    return Verified(found, good, bad, case.root, tuple(notes))


def _compared(
    runner: Runner, comparer: Comparer, plans: Sequence[Plan], good: Probe, bad: Probe
) -> tuple[Probe, Probe]:
    """Fail the bad side if the quantity still differs, and a side that gives nothing to compare."""
    runner.ready_made = dict(zip(("good", "bad"), plans, strict=True))
    first, second = (Cell(plans[0].cell.case, {"env": side}) for side in ("good", "bad"))
    try:
        difference = drive(runner, comparer.differs(first, second, is_same=False))
    except Unmeasured as stop:
        probe, reason = stop.result.probe, stop.result.observation.reason
        if probe.outcome is Outcome.PASS:
            probe = replace(probe, outcome=Outcome.ERROR, reason=f"There is nothing to compare. {reason}")
        return (probe, bad) if stop.result.cell == first else (good, probe)
    if not difference or difference.is_improvement:
        return good, bad
    moved = drift_signature(difference, "the good side", "the good side's")
    return good, replace(bad, outcome=Outcome.FAIL, signature=moved)


def _tests_of(finding: Finding, before: Checks) -> Checks:
    """Return the tests that a finding is about, which may be named by their file, as they passed on its good side."""
    names = {test for failure in finding.failures for test in failure.tests}
    starts = tuple(name + joint for name in names for joint in ("::", "/", "."))
    return replace(
        before, passed=frozenset(test for test in before.passed if test in names or test.startswith(starts))
    )


def _requiring(runner: Runner, probe: Probe, *baselines: Checks) -> Probe:
    """Return a probe that has failed if it did not run what passed in these. To skip a test is not to mend it."""
    seen = runner.observe(probe)
    for checks in baselines if probe.launch and (probe.outcome is Outcome.PASS or probe.idle) else ():
        assert probe.launch
        seen = with_lost_checks(Observation(Outcome.PASS, checks=checks), seen, probe.launch.scope)
        probe = replace(probe, outcome=seen.outcome, signature=seen.signature)
    return probe
