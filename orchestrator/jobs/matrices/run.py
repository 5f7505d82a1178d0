"""Running a matrix."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from orchestrator.jobs.matrices import known
from orchestrator.jobs.matrices.expand import Axes, expand
from orchestrator.jobs.matrices.selection import Selection, narrowed, shard_of
from orchestrator.jobs.matrices.turns import in_order, place_of
from orchestrator.jobs.probing.placing import task_of
from orchestrator.jobs.probing.preview import Preview, missing, preview
from orchestrator.jobs.probing.prober import Plan, Prober, open_prober
from orchestrator.jobs.settings import Settings
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Remaining
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.run import About, Entry, Place, Run
from orchestrator.report.compare import Comparison, compare, incompleteness
from orchestrator.report.series import baseline
from orchestrator.report.wording import counted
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
    with open_prober(settings or Settings(), matrix.cases) as prober:
        # Asked before the files are copied, as a commit may land while the cells run.
        commit = None if all(map(_is_shipped, matrix.cases)) else files.commit_of(matrix.root)
        axes, cells = _cells(prober, matrix, select)
        before = baseline(prober.store, matrix.name, select.part)
        with _bounded(prober, started, max_time):
            entries, overlong = _entries(prober, cells, before, max_time)
            for remark in known.misspelt(cells, entries) if not select.part else ():
                prober.note(remark)
            about = {case.name: About(case.summary, case.source) for case in matrix.cases}
            result = Run(
                new_id(), matrix.name, started, axes, entries, about, matrix.spec, commit, select.shard
            )
            result = replace(
                result, part=select.part, postponed=before.postponed if before else (), overlong=overlong
            )
            comparison = compare(before, result)
            if bisect_new:
                from orchestrator.jobs.matrices.nightly import explained

                result = explained(prober, result, before, comparison, cells)
        prober.store.add_run(result)
        return Ran(result, comparison, prober.probes, before is None, prober.set_aside)


def preview_run(
    matrix: Matrix | Path | str, *, select: Selection | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve every cell, and install nothing."""
    select = select or Selection()
    matrix = _read(matrix, select)
    with open_prober(settings or Settings(), matrix.cases) as prober:
        return preview(prober, _cells(prober, matrix, select)[1])


def _read(matrix: Matrix | Path | str, select: Selection) -> Matrix:
    return narrowed(matrix if isinstance(matrix, Matrix) else read_matrix(matrix), select)


def _is_shipped(case: Case) -> bool:
    """Whether none of the user's code is in it."""
    return case.shipped and not any(Path(line).is_absolute() for line in case.requirements)


def _cells(prober: Prober, matrix: Matrix, select: Selection) -> tuple[Axes, list[Cell]]:
    axes, cells = expand(prober, matrix)
    return axes, shard_of(cells, *select.shard) if select.shard else cells


@contextmanager
def _bounded(prober: Prober, started: datetime, seconds: float | None) -> Iterator[None]:
    timer = threading.Timer((seconds or 0) - (datetime.now(UTC) - started).total_seconds(), prober.cancel)
    if seconds is not None:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _entries(
    prober: Prober, cells: list[Cell], before: Run | None, max_time: float | None
) -> tuple[tuple[Entry, ...], tuple[Place, ...]]:
    """Each cell's entry, and the cells that are too long for `max_time`."""
    earlier = {entry.place: entry.outcome for entry in (before.entries if before else ())}
    overlong = set(before.overlong if before else ())
    probes: dict[Place, Probe] = {}

    def look_up(cell: Cell) -> Plan | None:
        with suppress(Cancelled):
            plan = prober.plan(cell)
            if not plan.refusal and not prober.stored(plan):
                return plan
            probes[place_of(cell)] = prober.run(plan)
        return None

    def execute(plan: Plan) -> None:
        try:
            probe = probes[place_of(plan.cell)] = prober.run(plan)
            # A cell that has just turned red will page someone, so see whether it stays red.
            if probe.outcome is Outcome.FAIL and earlier.get(place_of(plan.cell)) is Outcome.PASS:
                prober.probe(plan.cell, repeat=1)
            if left := len(cells) - len(probes):
                prober.emit(Remaining("run", left))
        except Cancelled:
            task = task_of(plan.cell)
            if max_time and place_of(plan.cell) not in probes and prober.at_work(task) > max_time / 2:
                overlong.add(place_of(plan.cell))
                prober.note(f"{task} took most of the time and did not finish. Next time it goes last.")

    def entry(cell: Cell) -> Entry:
        probe = probes.get(place_of(cell))
        flaky = probe is not None and {Outcome.PASS, Outcome.FAIL} <= prober.store.outcomes(probe.key)
        return known.entry_of(cell, probe, flaky=flaky)

    if waiting := list(filter(None, prober.each(look_up, cells))):
        prober.emit(Remaining("run", len(waiting)))
        with suppress(Cancelled):
            prober.downloads.announce(missing(prober, waiting), counted(len(waiting), "cell"))
        # One more than the slots, so that the next environment is ready when a probe ends.
        ordered = in_order(prober, waiting, before, by_age=max_time is not None)
        prober.each(execute, ordered, prober.fleet.slots + 1)
    places = [place_of(cell) for cell in cells]
    return tuple(map(entry, cells)), tuple(one for one in places if one in overlong and one not in probes)
