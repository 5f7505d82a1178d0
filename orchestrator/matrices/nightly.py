"""Explaining a run's new failures, once for each signature."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from orchestrator.jobs.bisecting.bisection import Bisection, Search, conduct
from orchestrator.jobs.blaming.blame import between
from orchestrator.matrices.own_change import good_side
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.model.finding import Finding, Mark
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Run
from orchestrator.model.versions import as_version, minor_of
from orchestrator.report.compare import Comparison, compare
from orchestrator.report.series import joined_runs
from orchestrator.runner.axes import axis_for
from orchestrator.runner.runner import Runner

RUNS_BACK = 30
"""How far to look for a cell that passed."""


@dataclass(frozen=True)
class _Start:
    """A failing cell, and the stored pass that a search for its cause starts from."""

    failing: Entry
    passed: Probe
    commit: str | None


def explained(
    runner: Runner, run: Run, before: Run | None, comparison: Comparison, cells: Sequence[Cell]
) -> Run:
    """The run with its findings. A search that time or the index cuts short is left to the next run."""
    by_place = {entry.place: cell for entry, cell in zip(run.entries, cells, strict=True)}
    findings, postponed = [], _still_waiting(run, before)
    for mark, failing in _unexplained(runner, run, before, comparison).items():
        start = _start(runner, run, failing)
        cell = by_place[start.failing.place if start else failing[0].place]
        name = f"{cell.case.name} at {cell.label}" if cell.values else cell.case.name
        if not start:
            runner.note(f"{name} was not bisected, as no older cell has passed. Try `firstbad bisect`.")
            continue
        try:
            runner.note(f"Looking for what broke {name}.")
            finding = _explain(runner, cell, start, run.commit)
        except BadInput as error:
            runner.note(f"{name} could not be bisected. {error}")
        except (Cancelled, Trouble) as error:
            cause = "Time ran out." if isinstance(error, Cancelled) else error
            runner.note(f"{name} is left for the next run to bisect. {cause}")
            postponed.add(mark)
        else:
            findings.append(replace(finding, matrix=run.matrix))
            postponed.update([mark] if finding.incomplete else [])
    return replace(run, findings=tuple(findings), postponed=tuple(sorted(postponed)))


def _unexplained(
    runner: Runner, run: Run, before: Run | None, comparison: Comparison
) -> dict[str, list[Entry]]:
    """The failing cells of each signature that needs a search, those nearest to a pass first."""
    lasting = set(map(_mark, before.entries)) if before else set()
    answers = {
        one.signature.mark: one.id
        for one in reversed(runner.store.findings(run.matrix))
        if one.result.answered and one.signature and one.signature.mark in lasting
    }
    chosen = []
    for shift in sorted(comparison.newly_failing, key=lambda one: len(one.moves) or float("inf")):
        had_passed = shift.before and shift.before.outcome is Outcome.PASS
        if shift.after.flaky:
            runner.note(f"{shift.after.case} has passed and failed on one lock, so no version is to blame.")
        elif (answer := answers.get(_mark(shift.after))) and not had_passed:
            runner.note(f"{shift.after.case} fails in a way that is explained: firstbad show {answer[:8]}")
        else:
            chosen.append(shift.after)
    chosen += [entry for entry in run.entries if before and _mark(entry) in before.postponed]
    grouped: dict[str, list[Entry]] = {}
    for entry in chosen:
        grouped.setdefault(_mark(entry), []).append(entry)
    return grouped


def _still_waiting(run: Run, before: Run | None) -> set[str]:
    """What was postponed, and whose cells this run did not reach."""
    unreached = {entry.place for entry in run.entries if not entry.measured}
    marks = {_mark(entry) for entry in (before.entries if before else ()) if entry.place in unreached}
    return marks.intersection(before.postponed if before else ()) - set(map(_mark, run.entries))


def _mark(entry: Entry) -> str:
    return entry.failure.mark if entry.failure and not entry.known else ""


def _start(runner: Runner, run: Run, failing: Sequence[Entry]) -> _Start | None:
    """One cell's own last pass, or the nearest older cell that passes: from the newest run that has one."""
    passing = [entry for entry in run.entries if entry.outcome is Outcome.PASS]
    today = replace(run, entries=(*passing, *failing))
    for earlier in chain(islice(joined_runs(runner.store, run.matrix, run.part), RUNS_BACK), [None]):
        for shift in compare(earlier, today).newly_failing:
            entry = shift.neighbour or shift.before
            if entry and entry.probe and entry.outcome is Outcome.PASS:
                source = earlier if earlier and entry not in passing else run
                # A probe is shared by all cells with its lock, and carries the values of the first.
                return _Start(shift.after, replace(entry.probe, cell=entry.cell), source.commit)
    return None


def _explain(runner: Runner, cell: Cell, start: _Start, commit: str | None) -> Finding:
    passed, failed = start.passed, start.failing.probe
    assert failed and failed.lock
    with runner.on_one_kind(cell.case, failed.kind, images=cell.image is not None) as machine:
        good = good_side(runner, cell, passed, failed, (start.commit, commit))
        if isinstance(good, Finding):
            finding = good
        elif along := _along_axis(runner, machine, cell, passed):
            finding = along
        else:
            if "python" in good.values and "python" not in cell.values:
                cell = cell.at("python", minor_of(failed.lock.python))
            finding = _with_boundary(between(runner, machine, good, cell))
    if passed.kind != failed.kind and not finding.result.answered:
        return finding.noted(f"It passed on {passed.kind}, and fails on {failed.kind}.")
    return finding


def _along_axis(runner: Runner, machine: Machine, cell: Cell, passed: Probe) -> Finding | None:
    """If one ordered axis differs, and its older value still passes with today's dependencies."""
    differing = [axis for axis, value in cell.values.items() if passed.cell.get(axis) != value]
    if len(differing) != 1 or differing[0] not in passed.cell:
        return None
    (name,) = differing
    ends = [passed.cell[name], cell.values[name]]
    if name in cell.packages and not all(map(as_version, ends)):
        return None
    try:
        axis = axis_for(runner, cell, name, ends)
        good, bad = map(axis.index, ends)
    except BadInput:
        return None
    if runner.probe(cell.at(name, ends[0])).outcome is not Outcome.PASS:
        return None
    return conduct(runner, Bisection(cell, axis, good, bad, machine), Search(fix=False))


def _with_boundary(finding: Finding) -> Finding:
    """A run's findings are read by the keys of a bisection, so a blame's one culprit fills them in."""
    if len(finding.culprits) != 1 or not (first_bad := as_version(finding.culprits[0].first_bad or "")):
        return finding
    (culprit,) = finding.culprits
    good = [step.value.removeprefix(f"{culprit.name} ") for step in finding.steps if step.mark is Mark.GOOD]
    older = [
        version
        for text in [*good, culprit.good or ""]
        if (version := as_version(text)) and version < first_bad
    ]
    return replace(finding, first_bad=culprit.first_bad, last_good=str(max(older)) if older else None)
