"""Running a matrix."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from orchestrator.matrices import known
from orchestrator.matrices.expand import Axes, expand
from orchestrator.matrices.run_order import in_order, place_of
from orchestrator.matrices.selection import Selection, narrowed, shard_of
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Remaining
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.probe import Probe
from orchestrator.model.run import About, Entry, Place, Run
from orchestrator.report.compare import Comparison, compare, incompleteness
from orchestrator.report.series import baseline
from orchestrator.runner.placing import task_of
from orchestrator.runner.preview import Preview, missing, preview
from orchestrator.runner.runner import Plan, Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec import files
from orchestrator.spec.matrix import Matrix, read_matrix
from orchestrator.store.store import new_id


@dataclass(frozen=True)
class Ran:
    """What a run of a matrix came to."""

    run: Run
    comparison: Comparison
    """With the run before."""
    probes: tuple[Probe, ...]
    first: bool
    """Whether there was no run before."""
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """The hosts that could not be used, with why."""

    def failed(self, on: Literal["any", "new"] = "any") -> bool:
        """Whether a cell fails that is not declared `known`; for `new`, and did not fail that way last run."""
        if on == "new":
            return bool(self.comparison.newly_failing)
        return any(entry.outcome is Outcome.FAIL and not entry.known for entry in self.run.entries)

    @property
    def incomplete(self) -> str | None:
        """Why this result is incomplete, if it is."""
        return incompleteness(self.run, self.comparison)


def run(
    matrix: Matrix | Path | str,
    *,
    select: Selection | None = None,
    max_time: float | None = None,
    bisect_new: bool = False,
    settings: Settings | None = None,
) -> Ran:
    """Run the cells that have no stored result. After `max_time` seconds, the rest are marked as not run."""
    select, started = select or Selection(), datetime.now(UTC)
    matrix = _read(matrix, select)
    with open_runner(settings or Settings(), matrix.cases) as runner:
        # Asked before the files are copied, as a commit may land while the cells run.
        commit = None if all(map(_is_shipped, matrix.cases)) else files.commit_of(matrix.root)
        axes, cells = _cells(runner, matrix, select)
        before = baseline(runner.store, matrix.name, select.part)
        with _bounded(runner, started, max_time):
            entries, overlong = _entries(runner, cells, before, max_time)
            for remark in known.misspelt(cells, entries) if not select.part else ():
                runner.note(remark)
            about = {case.name: About(case.summary, case.source) for case in matrix.cases}
            result = Run(
                new_id(), matrix.name, started, axes, entries, about, matrix.spec, commit, select.shard
            )
            result = replace(
                result, part=select.part, postponed=before.postponed if before else (), overlong=overlong
            )
            comparison = compare(before, result)
            if bisect_new:
                from orchestrator.matrices.nightly import explained

                result = explained(runner, result, before, comparison, cells)
        runner.store.add_run(result)
        return Ran(result, comparison, runner.probes, before is None, runner.set_aside)


def preview_run(
    matrix: Matrix | Path | str, *, select: Selection | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve every cell, and install nothing."""
    select = select or Selection()
    matrix = _read(matrix, select)
    with open_runner(settings or Settings(), matrix.cases) as runner:
        return preview(runner, _cells(runner, matrix, select)[1])


def _read(matrix: Matrix | Path | str, select: Selection) -> Matrix:
    return narrowed(matrix if isinstance(matrix, Matrix) else read_matrix(matrix), select)


def _is_shipped(case: Case) -> bool:
    """Whether none of the user's code is in it."""
    return case.shipped and not any(Path(line).is_absolute() for line in case.requirements)


def _cells(runner: Runner, matrix: Matrix, select: Selection) -> tuple[Axes, list[Cell]]:
    axes, cells = expand(runner, matrix)
    return axes, shard_of(cells, *select.shard) if select.shard else cells


@contextmanager
def _bounded(runner: Runner, started: datetime, seconds: float | None) -> Iterator[None]:
    timer = threading.Timer((seconds or 0) - (datetime.now(UTC) - started).total_seconds(), runner.cancel)
    if seconds is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _entries(
    runner: Runner, cells: list[Cell], before: Run | None, max_time: float | None
) -> tuple[tuple[Entry, ...], tuple[Place, ...]]:
    """Each cell's entry, and the cells that are too long for `max_time`."""
    earlier = {entry.place: entry.outcome for entry in (before.entries if before else ())}
    overlong = set(before.overlong if before else ())
    probes: dict[Place, Probe] = {}

    def look_up(cell: Cell) -> Plan | None:
        with suppress(Cancelled):
            plan = runner.plan(cell)
            if not plan.refusal and not runner.stored(plan):
                return plan
            probes[place_of(cell)] = runner.run(plan)
        return None

    def execute(plan: Plan) -> None:
        try:
            probe = probes[place_of(plan.cell)] = runner.run(plan)
            # A cell that has just turned red will page someone, so see whether it stays red.
            if probe.outcome is Outcome.FAIL and earlier.get(place_of(plan.cell)) is Outcome.PASS:
                runner.probe(plan.cell, repeat=1)
            if left := len(cells) - len(probes):
                runner.emit(Remaining("run", left))
        except Cancelled:
            task = task_of(plan.cell)
            if max_time and place_of(plan.cell) not in probes and runner.at_work(task) > max_time / 2:
                overlong.add(place_of(plan.cell))
                runner.note(f"{task} took most of the time and did not finish. Next time it goes last.")

    def entry(cell: Cell) -> Entry:
        probe = probes.get(place_of(cell))
        flaky = probe is not None and {Outcome.PASS, Outcome.FAIL} <= runner.store.outcomes(probe.key)
        return known.entry_of(cell, probe, flaky=flaky)

    if waiting := list(filter(None, runner.each(look_up, cells))):
        runner.emit(Remaining("run", len(waiting)))
        with suppress(Cancelled):
            runner.downloads.announce(missing(runner, waiting), counted(len(waiting), "cell"))
        # One more than the slots, so that the next environment is ready when a probe ends.
        ordered = in_order(runner, waiting, before, by_age=max_time is not None)
        runner.each(execute, ordered, runner.fleet.slots + 1)
    places = [place_of(cell) for cell in cells]
    return tuple(map(entry, cells)), tuple(one for one in places if one in overlong and one not in probes)
