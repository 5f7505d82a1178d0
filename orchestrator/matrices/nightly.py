"""This picks the new failures of a run that need a search, and searches once for each cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from orchestrator.investigate.along_axis import AxisAnswer
from orchestrator.investigate.context import Context
from orchestrator.investigate.driver import drive
from orchestrator.investigate.new_failure import new_symptoms, which_move, which_shift
from orchestrator.investigate.own_change import rule_out_project
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Run
from orchestrator.model.signature import has_more_failures
from orchestrator.report.compare import BetterCells, Comparison, Shift
from orchestrator.report.coverage import explains, finding_for
from orchestrator.report.findings.bisection import bisection_finding
from orchestrator.report.findings.blame import blame_finding, own_change_finding
from orchestrator.report.findings.prose import sentence
from orchestrator.report.findings.shifts import shift_finding
from orchestrator.report.history import RUNS_BACK, History
from orchestrator.runner.runner import Runner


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
        fingerprint = _fingerprint(first)
        alike = [
            one.after
            for one in waiting
            if one.after.case == first.case and _fingerprint(one.after) == fingerprint
        ]
        start = _start(run, history, alike)
        found, is_cut_short = _search(runner, run, by_place[(start.failing if start else first).place], start)
        findings += found
        if is_cut_short:
            postponed.add(fingerprint)
        # Cells that the answer does not fit get a search of their own. Without an answer, one search is enough.
        answers = [finding for finding in found if finding.result.answered]
        settled = {entry.place for entry in ([start.failing] if start and answers else alike)}
        waiting = [
            shift
            for shift in waiting
            if shift.after.place not in settled and not any(explains(finding, shift) for finding in answers)
        ]
    return replace(run, findings=tuple(findings), postponed=tuple(sorted(postponed)))


def _search(runner: Runner, run: Run, cell: Cell, start: _Start | None) -> tuple[list[Finding], bool]:
    """Return the findings for one cell, and whether the search was cut short."""
    name = f"{cell.case.name} at {cell.label}" if cell.values else cell.case.name
    if not start:
        runner.note(f"{name} was not bisected, as no older cell has passed. Try `firstbad bisect`.")
        return [], False
    try:
        runner.note(f"Looking for what broke {name}.")
        found = [_of_run(finding, run.matrix, start) for finding in _explain(runner, cell, start, run.commit)]
    except BadInput as error:
        runner.note(f"{name} could not be bisected. {error}")
        return [], False
    except (Cancelled, Trouble) as error:
        cause = "Time ran out." if isinstance(error, Cancelled) else error
        runner.note(f"{name} is left for the next run to bisect. {cause}")
        return [], True
    return found, any(finding.incomplete for finding in found)


def _recall_answers(runner: Runner, run: Run, comparison: Comparison) -> None:
    """Point to the earlier findings that explain the new cells whose failures were already seen."""
    earlier = runner.store.findings(run.matrix) if comparison.already_seen else []
    answers = {
        (shift.after.case, finding.id): None
        for shift in comparison.already_seen
        if (finding := finding_for(shift, earlier, is_new=False))
    }
    for case, answer in answers:
        runner.note(f"{case} fails in a way that is explained: firstbad show {answer[:8]}")


def _unexplained(runner: Runner, run: Run, history: History, comparison: Comparison) -> list[Shift]:
    """Return the failing cells that need a search, those nearest to a pass first."""
    chosen = {}
    for shift in sorted(comparison.newly_failing, key=lambda one: len(one.moves) or float("inf")):
        if shift.after.flaky:
            runner.note(f"{shift.after.case} has passed and failed on one lock, so no version is to blame.")
        else:
            chosen[shift.after.place] = shift
    for entry in run.entries:
        if history.last and _fingerprint(entry) in history.last.postponed:
            chosen.setdefault(entry.place, Shift(None, entry))
    return list(chosen.values())


def _still_waiting(run: Run, before: Run | None) -> set[str]:
    """Return the postponed failures whose cells this run did not reach."""
    unreached = {entry.place for entry in run.entries if not entry.measured}
    fingerprints = {
        _fingerprint(entry) for entry in (before.entries if before else ()) if entry.place in unreached
    }
    return fingerprints.intersection(before.postponed if before else ()) - set(map(_fingerprint, run.entries))


def _fingerprint(entry: Entry) -> str:
    return entry.failure.fingerprint if entry.failure and not entry.known else ""


def _start(run: Run, history: History, failing: Sequence[Entry]) -> _Start | None:
    """Return where to start from: a cell's own last better result, or else that of the nearest older cell."""
    places = {entry.place for entry in failing}
    others = {entry.place: entry for entry in run.entries if entry.measured and entry.place not in places}
    today = replace(run, entries=(*others.values(), *failing))
    for earlier in chain(islice(history.runs(), RUNS_BACK), [None]):
        measured = {entry.place: entry for entry in (earlier.entries if earlier else ()) if entry.measured}
        better = BetterCells(earlier, today)
        for cell in failing:
            entry = measured.get(cell.place) or better.nearest(cell)
            if entry and entry.probe and _is_better(entry, cell):
                source = earlier if earlier and others.get(entry.place) is not entry else run
                # A probe is shared by all cells with its lock, and carries the values of the first.
                return _Start(cell, replace(entry.probe, cell=entry.cell), source.commit)
    return None


def _is_better(entry: Entry, failing: Entry) -> bool:
    return entry.measured and has_more_failures(failing.failure, entry.failure)


def _explain(runner: Runner, cell: Cell, start: _Start, commit: str | None) -> Iterator[Finding]:
    """Yield a finding for what the user's own changes broke, and one for what the packages did."""
    passed, failed = start.passed, start.failing.probe
    assert failed
    with runner.on_one_kind(cell.case, failed.kind, images=cell.image is not None) as machine:

        def new_context() -> Context:
            return Context(runner, machine, lambda remark: runner.note(sentence(remark)))

        context = new_context()
        if failed.signature and failed.signature.kind == "drift":
            shifted, axis = drive(runner, which_shift(context, cell, passed))
            yield shift_finding(shifted, cell.case.name, axis)
            return
        symptoms = new_symptoms(context, passed, failed)
        if not symptoms:
            return
        good, own = drive(runner, rule_out_project(context, cell, passed, failed, symptoms))
        if own:
            yield own_change_finding(
                cell.case.name, own, context.steps, (passed, failed), (start.commit, commit)
            )
        if good:
            context = new_context()
            answer = drive(runner, which_move(context, good, cell, passed, failed))
            if isinstance(answer, AxisAnswer):
                yield bisection_finding(answer, context.steps)
            else:
                yield blame_finding(answer, context.steps)


def _of_run(finding: Finding, matrix: str, start: _Start) -> Finding:
    """Tie a finding to its cell. A run's findings are read by the keys of a bisection, so one culprit fills them."""
    failed = start.failing.probe
    assert failed
    finding = replace(finding, matrix=matrix, cell_fingerprint=_fingerprint(start.failing))
    if start.passed.kind != failed.kind and not finding.result.answered:
        return finding.noted(f"It passed on {start.passed.kind}, and fails on {failed.kind}.")
    if finding.axis is None and len(finding.culprits) == 1 and finding.culprits[0].first_bad:
        return replace(
            finding, last_good=finding.failures[0].last_good, first_bad=finding.failures[0].first_bad
        )
    return finding
