"""Telling a change in the user's own files from a change in a package."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from orchestrator.jobs.bisecting.mixes import frozen, mark_of
from orchestrator.model.case import PARAM_PREFIX
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Culprit, Finding, Mark, Step, Verdict
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.model.versions import minor_of
from orchestrator.runner.runner import Plan, Runner
from orchestrator.store.store import new_id
from orchestrator.system.snapshots import Snapshots

PROJECT = "your project"
Commits = tuple[str | None, str | None]


def good_side(runner: Runner, cell: Cell, passed: Probe, failed: Probe, commits: Commits) -> Cell | Finding:
    """Today's project on the lock that passed; or, if that does not pass, the finding that no package did it."""
    assert passed.lock and passed.launch and failed.lock and failed.signature
    then = _as_it_was(cell, passed, failed)
    own = _own(failed.lock, cell)
    exact = frozen(then, ({dist.name: dist for dist in passed.lock.distributions} | own).values())
    if runner.recipes.launch(exact).digest == passed.launch.digest and own == _own(passed.lock, cell):
        return exact
    runner.note("Your files changed too, so they are tried first, on the lock that passed.")
    steps = []
    # Today's project may need a package that the old lock lacks.
    for candidate in (exact, replace(then, prefer=passed.lock.versions)):
        probe = runner.probe(candidate)
        mark = mark_of(probe, failed.signature, None)
        if mark is Mark.GOOD:
            assert probe.lock
            return frozen(candidate, probe.lock.distributions)
        steps.append(Step("today's project, last passing lock", probe.id, mark, "project"))
        if mark is Mark.BAD:
            break
    finding = Finding(
        new_id(),
        cell.case.name,
        Verdict.INCONCLUSIVE,
        datetime.now(UTC),
        signature=failed.signature,
        steps=tuple(steps),
        good_probe=passed.id,
        bad_probe=probe.id if mark is Mark.BAD else failed.id,
        commit=_span(commits),
    )
    if mark is not Mark.BAD:
        reason = f"On the lock that passed, today's project has another result: {probe.summary}"
        return replace(finding, reason=reason, incomplete=probe.outcome is Outcome.ERROR)
    return _confirmed(runner, finding, candidate, passed, commits)


def _confirmed(runner: Runner, finding: Finding, cell: Cell, passed: Probe, commits: Commits) -> Finding:
    assert finding.signature and passed.lock
    target, plan = finding.signature, runner.plan(cell)
    assert plan.lock

    def step(value: str, probe: Probe) -> Step:
        return Step(value, probe.id, mark_of(probe, target, None), "project")

    repeats = [step(finding.steps[-1].value, runner.run(plan, repeat)) for repeat in (1, 2)]
    finding = replace(finding, steps=(*finding.steps, *repeats), moved=moves(passed.lock, plan.lock))
    if any(one.mark is not Mark.BAD for one in repeats):
        return replace(
            finding, reason="The same environment gave different results, so the failure may be flaky."
        )
    notes = ["Today's project fails in the same way on the lock that passed, so no new release did it."]
    if earlier := _earlier_project(runner, plan, passed):
        finding = replace(finding, steps=(*finding.steps, step("earlier project", earlier)))
        if finding.steps[-1].mark is Mark.BAD:
            reason = (
                "The project and the lock that passed fail today too, so neither did it. "
                "Look at the data, the host or a service."
            )
            return replace(finding, result=Verdict.NO_GOOD_VERSION, reason=reason, commit=None)
    if finding.steps[-1].mark is not Mark.GOOD:
        if plan.machine.kind != passed.kind or any(
            move.name in ("python", "image") for move in finding.moved
        ):
            return replace(
                finding, reason="Your project or the host did it: both changed, and no package is needed."
            )
        notes.append(
            "The earlier project could not be run again, so a change in data or a service is not ruled out."
        )
    old, new = commits if finding.commit else ("last pass", "now")
    return replace(finding, result=Verdict.RANGE, culprits=(Culprit(PROJECT, old, new),), notes=tuple(notes))


def _earlier_project(runner: Runner, today: Plan, passed: Probe) -> Probe | None:
    """What passed, run again on this host; if its files are still in the cache."""
    assert today.lock and passed.lock and passed.launch
    local = [dist.url for dist in passed.lock.distributions if dist.url.startswith(SNAPSHOT)]
    needed = [passed.launch.snapshot, *(split_snapshot(url)[0] for url in local)]
    if not all(map(Snapshots(runner.cache.folder).has, needed)):
        return None
    lock = replace(today.lock, distributions=passed.lock.distributions)
    launch = replace(passed.launch, secrets=today.launch.secrets)
    plan = replace(today, launch=launch, lock=lock)
    plan = replace(plan, key=plan.key_on(plan.machine))
    # Only a run of today says anything about today's data and services.
    return runner.run(plan, next(repeat for repeat in count() if not runner.stored(plan, repeat)))


def _as_it_was(cell: Cell, passed: Probe, failed: Probe) -> Cell:
    """Today's case, with the axis values, the variables and the Python of the cell that passed."""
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
    """A local wheel on an axis is a candidate, and not the project."""
    local = (dist for dist in lock.distributions if dist.url.startswith(SNAPSHOT))
    return {dist.name: dist for dist in local if dist.name not in cell.values}


def _span(commits: Commits) -> str | None:
    old, new = ((commit or "").removesuffix("-dirty") for commit in commits)
    return f"{old}..{new}" if old and new and old != new else None
