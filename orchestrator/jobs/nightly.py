"""Explaining a run's new failures, once for each signature."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.jobs.axes import axis_for
from orchestrator.jobs.bisection import Bisection, Search, conduct
from orchestrator.jobs.blame import between
from orchestrator.jobs.mixes import frozen, mark_of
from orchestrator.jobs.prober import Prober
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.model.finding import Culprit, Finding, Mark, Step, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.run import Entry, Run
from orchestrator.model.versions import as_version
from orchestrator.report.compare import Comparison, Shift
from orchestrator.store.store import new_id

PROJECT = "your project"


def explain_new(
    prober: Prober, run: Run, before: Run | None, comparison: Comparison, cells: Sequence[Cell]
) -> tuple[Finding, ...]:
    by_place = {Entry(cell.case.name, cell.values).place: cell for cell in cells}
    chosen: dict[str, tuple[Shift, Probe, Probe]] = {}
    for shift in sorted(comparison.newly_failing, key=lambda one: len(one.moves)):
        earlier, failed = shift.neighbour or shift.before, shift.after.probe
        if earlier and earlier.probe and earlier.outcome is Outcome.PASS and failed and failed.signature:
            chosen.setdefault(
                failed.signature.mark, (shift, replace(earlier.probe, cell=earlier.cell), failed)
            )
    findings = []
    with suppress(Cancelled):
        for shift, passed, failed in chosen.values():
            cell = by_place[shift.after.place]
            with prober.on_one_kind(cell.case, failed.kind) as machine:
                try:
                    commits = before.commit if before else None, run.commit
                    findings.append(
                        _own_change(prober, cell, passed, failed, commits)
                        or _search(prober, machine, cell, passed)
                    )
                except (BadInput, Trouble) as error:
                    prober.note(f"{cell.case.name} at {cell.label} could not be bisected. {error}")
    return tuple(replace(finding, matrix=run.matrix) for finding in findings)


def _last_passing(prober: Prober, cell: Cell, passed: Probe) -> Cell:
    """The lock that passed, with today's case and today's project."""
    assert passed.lock
    today = prober.plan(cell).lock
    own = {
        dist.name: dist
        for dist in (today.distributions if today else ())
        if dist.url.startswith(SNAPSHOT) and dist.name not in cell.values
    }
    variables = cell.variables
    if passed.launch and passed.cell.get("env") != cell.values.get("env"):
        variables = {
            name: value
            for name, value in passed.launch.variables.items()
            if name not in cell.case.env and not name.startswith("FIRSTBAD_PARAM_")
        }
    then = replace(cell, values=passed.cell, variables=variables)
    return frozen(then, [own.get(dist.name, dist) for dist in passed.lock.distributions])


def _own_change(
    prober: Prober, cell: Cell, passed: Probe, failed: Probe, commits: tuple[str | None, str | None]
) -> Finding | None:
    """If the user's files changed too, they are tried first, so that no package is blamed for them."""
    assert failed.signature and passed.launch and failed.launch and passed.lock
    plan = prober.plan(then := _last_passing(prober, cell, passed))
    if plan.launch.digest == passed.launch.digest and plan.lock and plan.lock.digest == passed.lock.digest:
        return None
    probes = [prober.probe(then)]
    if probes[0].outcome is not Outcome.FAIL or plan.machine.kind != passed.kind:
        return None
    probes += [prober.probe(then, repeat) for repeat in (1, 2)]
    marks = [mark_of(probe, failed.signature, None) for probe in probes]
    if set(marks) != {Mark.BAD}:
        return None
    span = f"{commits[0]}..{commits[1]}" if all(commits) and commits[0] != commits[1] else None
    return Finding(
        id=new_id(),
        case=cell.case.name,
        result=Verdict.RANGE,
        created=datetime.now(UTC),
        signature=failed.signature,
        commit=span,
        culprits=(Culprit(PROJECT, *(commits if span else ("last run", "this run"))),),
        steps=tuple(Step("last passing lock", probe.id, Mark.BAD, "project") for probe in probes),
        good_probe=passed.id,
        bad_probe=probes[0].id,
        notes=("Today's project fails on the lock that passed last, so no package did it.",),
    )


def _search(prober: Prober, machine: Machine, cell: Cell, passed: Probe) -> Finding:
    """Along the one axis that differs, if today's lock of the other end still passes; else between the locks."""
    differing = [axis for axis, value in cell.values.items() if passed.cell.get(axis) != value]
    if len(differing) == 1:
        name = differing[0]
        ends = [passed.cell[name], cell.values[name]]
        ordered = name not in cell.packages or all(map(as_version, ends))
        if ordered and prober.probe(cell.at(name, ends[0])).outcome is Outcome.PASS:
            with suppress(BadInput):
                axis = axis_for(prober, cell, name, ends)
                bisection = Bisection(cell, axis, axis.index(ends[0]), axis.index(ends[1]), machine)
                return conduct(prober, bisection, Search(fix=False))
    finding = between(prober, machine, _last_passing(prober, cell, passed), cell)
    if len(finding.culprits) == 1 and (only := finding.culprits[0]).first_bad:
        return replace(finding, first_bad=only.first_bad)
    return finding
