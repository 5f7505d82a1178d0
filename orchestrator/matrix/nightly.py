"""Pick the new failures of a run that need a search, and search once for each cause."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from orchestrator.matrix.compare import BetterCells, Comparison, Shift
from orchestrator.matrix.coverage import explanations, is_explained, lines_of, with_results
from orchestrator.matrix.history import RUNS_BACK, History
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.model.finding import Finding, Workplace
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Run
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.questions.core.context import Context, WorldChanged, until_still
from orchestrator.questions.core.finding import finding_of, publishing
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.core.messages import Message
from orchestrator.questions.night import NewFailure, questions_about
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.runner.runner import Runner
from orchestrator.store.store import new_id


@dataclass(frozen=True)
class _Start:
    """A search for the cause of a failing cell starts from a stored probe that did not have that failure."""

    failing: Entry
    passed: Probe
    commit: str | None


def explained(
    runner: Runner, run: Run, history: History, comparison: Comparison, cells: Sequence[Cell]
) -> Run:
    """Return the run with its findings. A search that time or the index cuts short is left to the next run."""
    by_place = {entry.place: cell for entry, cell in zip(run.entries, cells, strict=True)}
    findings, postponed = [], _still_waiting(run, history.last)
    _recall_answers(runner, run, comparison)
    waiting = _unexplained(runner, run, history, comparison)
    while waiting:
        first = waiting[0].after
        mark = _mark(first)
        alike = [shift for shift in waiting if shift.after.case == first.case and _mark(shift.after) == mark]
        start = _start(run, history, alike)
        found, is_cut_short = _search(runner, run, by_place[(start.failing if start else first).place], start)
        findings += found
        if is_cut_short:
            postponed.add(mark)
        # Cells that the answer does not fit get a search of their own. Without an answer, one search is enough.
        answers = [finding for finding in found if finding.result.answered and not finding.unfinished]
        settled = {start.failing.place} if start and answers else {shift.after.place for shift in alike}
        waiting = [
            shift
            for shift in waiting
            if shift.after.place not in settled and not is_explained(shift, answers)
        ]
    measured = (*run.entries, *(history.last.entries if history.last else ()))
    findings = [with_results(finding, measured) for finding in findings]
    return replace(run, findings=tuple(findings), postponed=tuple(sorted(postponed)))


def _search(runner: Runner, run: Run, cell: Cell, start: _Start | None) -> tuple[list[Finding], bool]:
    """Return the findings for one cell, and whether the search was cut short."""
    name = f"{cell.case.name} at {cell.label}" if cell.values else cell.case.name
    if not start:
        runner.note(f"{name} was not bisected, as no older cell has passed. Try `firstbad bisect`.")
        return [], False
    earlier, is_cut_short = set(runner.settled), False
    try:
        runner.note(f"Looking for what broke {name}.")
        _explain(runner, run, cell, start)
    except BadInput as error:
        runner.note(f"{name} could not be bisected. {error}")
    except (Cancelled, Trouble) as error:
        why = "Time ran out." if isinstance(error, Cancelled) else error
        runner.note(f"{name} is left for the next run to bisect. {why}")
        is_cut_short = True
    found = [finding for identifier, finding in runner.settled.items() if identifier not in earlier]
    return found, is_cut_short or any(finding.incomplete for finding in found)


def _explain(runner: Runner, run: Run, cell: Cell, start: _Start) -> None:
    """Settle a finding for what the user's own changes broke, and one for what the packages did."""
    assert start.failing.probe
    passed, failed = (
        TrialResult(cell, probe, runner.observe(probe), Phase.STORED)
        for probe in (start.passed, start.failing.probe)
    )
    failure = NewFailure(passed, failed, (start.commit, run.commit))
    asker: dict[str, Any] = {"matrix": run.matrix, "cell_fingerprint": _mark(start.failing)}
    asker["workplace"] = Workplace.of(cell.case, Path.cwd())

    def ask(question: Callable[[Context], Planning[Investigation | None]]) -> None:
        identifier = new_id()
        context = publishing(
            Context(HostLab(runner, machine), runner.tell), runner.settle, identifier, **asker
        )
        try:
            found = drive(runner, until_still(context, lambda: question(context)))
        except WorldChanged as change:
            found = change.found
        if found:
            if passed.probe.kind != failed.probe.kind and not found.lead.answered:
                found = found.noted(Message.OTHER_HOST(passed=passed.probe.kind, failed=failed.probe.kind))
            runner.settle(finding_of(found, context.steps, identifier, **asker))

    with runner.on_one_kind(cell.case, failed.probe.kind, images=cell.image is not None) as machine:
        for question in questions_about(failure):
            ask(question)


def _recall_answers(runner: Runner, run: Run, comparison: Comparison) -> None:
    """Point to the earlier findings that explain the new cells whose failures were already seen."""
    earlier = runner.store.findings(run.matrix) if comparison.already_seen else []
    answers = {
        (shift.after.case, found.finding.id): None
        for shift in comparison.already_seen
        for found in explanations(shift, lines_of(shift.after), earlier, is_new=False).values()
    }
    for case, answer in answers:
        runner.note(f"{case} fails in a way that is explained: firstbad show {answer[:8]}")


def _unexplained(runner: Runner, run: Run, history: History, comparison: Comparison) -> list[Shift]:
    """Return the failing cells that need a search, those nearest to a pass first."""
    chosen = {}
    for shift in sorted(comparison.newly_failing, key=lambda shift: len(shift.moves) or float("inf")):
        if shift.after.flaky:
            runner.note(f"{shift.after.case} has passed and failed on one lock, so no version is to blame.")
        elif shift.after.failure or history.observed(shift.after).failed_build:
            chosen[shift.after.place] = shift
    for entry in run.entries:
        if history.last and _mark(entry) in history.last.postponed:
            chosen.setdefault(entry.place, Shift(None, entry))
    return list(chosen.values())


def _still_waiting(run: Run, before: Run | None) -> set[str]:
    """Return the postponed failures whose cells this run did not reach."""
    unreached = {entry.place for entry in run.entries if not entry.measured}
    marks = {_mark(entry) for entry in (before.entries if before else ()) if entry.place in unreached}
    return marks.intersection(before.postponed if before else ()) - set(map(_mark, run.entries))


def _mark(entry: Entry) -> str:
    return "" if entry.known else entry.mark


def _start(run: Run, history: History, shifts: Sequence[Shift]) -> _Start | None:
    """Return where to start from: a cell's own last better result, or else that of the nearest older cell."""
    failing = [shift.after for shift in shifts]
    places = {entry.place for entry in failing}
    others = {entry.place: entry for entry in run.entries if entry.measured and entry.place not in places}
    today = replace(run, entries=(*others.values(), *failing))
    for earlier in chain(islice(history.runs(), RUNS_BACK), [None]):
        measured = {entry.place: entry for entry in (earlier.entries if earlier else ()) if entry.measured}
        better = BetterCells(history, earlier, today)
        for cell, new in ((shift.after, shift.new) for shift in shifts):
            entry = measured.get(cell.place) or better.nearest(cell, new)
            if entry and entry.probe and entry.measured and history.passes_instead(entry, cell, any, new):
                source = earlier if earlier and others.get(entry.place) is not entry else run
                # A probe is shared by all cells with its lock, and carries the values of the first.
                return _Start(cell, replace(entry.probe, cell=entry.cell), source.commit)
    return None
