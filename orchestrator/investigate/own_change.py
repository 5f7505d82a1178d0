"""Did a change in the user's own files break a cell of a matrix, or did a package?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.inquiry import whole_trial
from orchestrator.investigate.pinning import frozen
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.case import PARAM_PREFIX
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.observation import Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.model.versions import minor_of
from orchestrator.search.narrow import AGREEING_RUNS
from orchestrator.search.oracle import judge
from orchestrator.system.snapshots import Snapshots


@dataclass(frozen=True)
class OwnChange:
    """These symptoms show, or cannot be judged, with today's project on the lock that passed."""

    symptoms: tuple[Symptom, ...]
    result: Verdict
    failing: TrialResult | None
    reason: Remark | None = None
    remarks: tuple[Remark, ...] = ()
    incomplete: bool = False


def rule_out_project(
    context: Context, cell: Cell, passed: Probe, failed: Probe, symptoms: Sequence[Symptom]
) -> Planning[tuple[Cell | None, OwnChange | None]]:
    """Try today's project on the lock that passed.

    Return that as the good side of a search if any symptom goes away there, and an answer for those that do not.
    """
    assert passed.lock and passed.launch and failed.lock
    then = _as_it_was(cell, passed, failed)
    own = _own(failed.lock, cell)
    exact = frozen(then, ({dist.name: dist for dist in passed.lock.distributions} | own).values())
    if context.runner.recipes.launch(exact).digest == passed.launch.digest and own == _own(passed.lock, cell):
        return exact, None
    context.tell(Remark(Topic.TRYING_PROJECT))
    scope = Scope(keep_going=symptoms[0].seen_in.ran_tests)
    # Today's project may need a package that the old lock lacks.
    for candidate in (exact, replace(then, prefer=passed.lock.versions)):
        (result,) = yield from context.run([whole_trial(candidate, scope)], "project")
        marks = [judge(symptom, result.observation).mark for symptom in symptoms]
        lock = result.probe.lock
        good = frozen(candidate, lock.distributions) if lock and Mark.GOOD in marks else None
        if own_symptoms := [one for one, mark in zip(symptoms, marks, strict=True) if mark is Mark.BAD]:
            _add_step(context, "today's project, last passing lock", own_symptoms[0], result)
            return good, (yield from _confirmed(context, own_symptoms, result, passed, scope))
        if good:
            return good, None
        _add_step(context, "today's project, last passing lock", symptoms[0], result)
    reason = Remark(Topic.PROJECT_DIFFERS, seen=(symptoms[0], result.observation))
    incomplete = result.probe.outcome is Outcome.ERROR
    return None, OwnChange(tuple(symptoms), Verdict.INCONCLUSIVE, None, reason, incomplete=incomplete)


def _confirmed(
    context: Context, symptoms: Sequence[Symptom], first: TrialResult, passed: Probe, scope: Scope
) -> Planning[OwnChange]:
    assert passed.lock and first.probe.lock
    lead, found = symptoms[0], OwnChange(tuple(symptoms), Verdict.INCONCLUSIVE, first)
    trials = [whole_trial(first.cell, scope, repeat) for repeat in range(1, AGREEING_RUNS)]
    repeats = yield from context.run(trials, "project")
    if {_add_step(context, "today's project, last passing lock", lead, one) for one in repeats} != {Mark.BAD}:
        return replace(found, reason=Remark(Topic.DIFFERENT_RESULTS))
    earlier = Mark.UNKNOWN
    if _can_be_replayed(context, passed):
        (result,) = yield from context.run([Trial(first.cell, scopes=(scope,), replay=passed)], "project")
        # The user's own lines are not where they were.
        anywhere = replace(lead, error=lead.error and replace(lead.error, frames=()))
        earlier = _add_step(context, "earlier project", anywhere, result)
    if earlier is Mark.BAD:
        return replace(found, result=Verdict.NO_GOOD_VERSION, reason=Remark(Topic.EARLIER_PROJECT_FAILS))
    remarks = [Remark(Topic.PROJECT_DID_IT)]
    if earlier is Mark.UNKNOWN:
        moved = {move.name for move in moves(passed.lock, first.probe.lock)}
        if first.probe.kind != passed.kind or moved & {"python", "image"}:
            return replace(found, reason=Remark(Topic.PROJECT_OR_HOST))
        remarks.append(Remark(Topic.EARLIER_PROJECT_NOT_RUN))
    return replace(found, result=Verdict.RANGE, remarks=tuple(remarks))


def _add_step(context: Context, label: str, symptom: Symptom, result: TrialResult) -> Mark:
    context.steps.append(Tried(label, result, judge(symptom, result.observation).mark, "project"))
    return context.steps[-1].mark


def _can_be_replayed(context: Context, passed: Probe) -> bool:
    """Return whether the files of the project that passed are still in the cache."""
    assert passed.lock and passed.launch
    local = [dist.url for dist in passed.lock.distributions if dist.url.startswith(SNAPSHOT)]
    needed = [passed.launch.snapshot, *(split_snapshot(url)[0] for url in local)]
    return all(map(Snapshots(context.runner.cache.folder).has, needed))


def _as_it_was(cell: Cell, passed: Probe, failed: Probe) -> Cell:
    """Return today's case, with the axis values, the variables and the Python of the cell that passed."""
    assert passed.launch and passed.lock and failed.lock
    same_set = passed.cell.get("env") == cell.values.get("env")
    variables = {
        name: value
        for name, value in passed.launch.variables.items()
        if not name.startswith(PARAM_PREFIX)
        and not (same_set and name in cell.case.env and name not in cell.variables)
    }
    values = {axis: passed.cell.get(axis, value) for axis, value in cell.values.items()}
    if not passed.lock.image and minor_of(passed.lock.python) != minor_of(failed.lock.python):
        values["python"] = passed.cell.get("python", minor_of(passed.lock.python))
    return replace(cell, values=values, variables=variables)


def _own(lock: Lock, cell: Cell) -> dict[str, Distribution]:
    """Return the user's own distributions. A local wheel on an axis is a candidate, and not the project."""
    local = (dist for dist in lock.distributions if dist.url.startswith(SNAPSHOT))
    return {dist.name: dist for dist in local if dist.name not in cell.values}
