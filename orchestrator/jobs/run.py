"""Running a matrix."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from orchestrator.jobs.expand import Axes, expand
from orchestrator.jobs.preview import Preview, missing, preview
from orchestrator.jobs.prober import Plan, Prober, open_prober
from orchestrator.jobs.settings import Settings
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, nearest
from orchestrator.model.events import Remaining
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.run import About, Entry, Run
from orchestrator.model.versions import holds
from orchestrator.report.compare import Comparison, baseline, compare, incompleteness
from orchestrator.spec import files, values
from orchestrator.spec.matrix import Matrix, read_matrix
from orchestrator.store.store import new_id


@dataclass(frozen=True)
class Selection:
    """The part of a matrix to run."""

    cases: Sequence[str] = ()
    cell: Mapping[str, str] = field(default_factory=dict)
    """One value in place of all that these axes have."""
    shard: tuple[int, int] | None = None
    """Which part, from 1, and of how many."""


@dataclass(frozen=True)
class Ran:
    run: Run
    comparison: Comparison
    """With the run before."""
    probes: tuple[Probe, ...]
    first: bool
    """Whether there was no run before."""

    def failed(self, on: Literal["any", "new"] = "any") -> bool:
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
    select = select or Selection()
    matrix = _narrowed(matrix if isinstance(matrix, Matrix) else read_matrix(matrix), select)
    started = datetime.now(UTC)
    with open_prober(settings or Settings(), matrix.cases) as prober:
        axes, cells = _cells(prober, matrix, select)
        timer = threading.Timer(
            (max_time or 0) - (datetime.now(UTC) - started).total_seconds(), prober.cancel
        )
        if max_time:
            timer.start()
        try:
            before = baseline(prober.store, matrix.name)
            entries = _entries(prober, cells, before, by_age=max_time is not None)
            about = {case.name: About(case.summary, case.source) for case in matrix.cases}
            commit = None if all(case.shipped for case in matrix.cases) else files.commit_of(matrix.root)
            result = Run(
                new_id(), matrix.name, started, axes, entries, about, matrix.spec, commit, select.shard
            )
            comparison = compare(before, result)
            if bisect_new:
                from orchestrator.jobs.nightly import explain_new

                result = replace(result, findings=explain_new(prober, result, before, comparison, cells))
        finally:
            timer.cancel()
        partial = before and (select.cases or select.cell)
        prober.store.add_run(_within(before, result) if before and partial else result)
        return Ran(result, comparison, prober.probes, first=before is None)


def preview_run(
    matrix: Matrix | Path | str, *, select: Selection | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve every cell, and install nothing."""
    select = select or Selection()
    matrix = _narrowed(matrix if isinstance(matrix, Matrix) else read_matrix(matrix), select)
    with open_prober(settings or Settings(), matrix.cases) as prober:
        return preview(prober, _cells(prober, matrix, select)[1])


def _narrowed(matrix: Matrix, select: Selection) -> Matrix:
    names = [case.name for case in matrix.cases]
    for name in set(select.cases) - set(names):
        raise BadInput(f"{matrix.spec} has no case called {name}.{nearest(name, names)}")
    cases = tuple(case for case in matrix.cases if not select.cases or case.name in select.cases)
    params = {name for case in cases for name in case.params}
    dropped = {name for case in matrix.cases for name in case.params} - params
    axes = {name: given for name, given in matrix.axes.items() if name not in dropped}
    for key, text in select.cell.items():
        axis = values.axis_name(key, params)
        if axis not in axes and axis not in params:
            raise BadInput(f"{matrix.spec} has no axis called {key}.{nearest(key, [*axes, *params])}")
        if axis == "env" and text not in matrix.variables:
            raise BadInput(f"{matrix.spec} has no env called {text}.{nearest(text, matrix.variables)}")
        axes[axis] = (text if axis in params else values.axis_value(axis, text, Path()),)
    return replace(matrix, cases=cases, axes=axes)


def _cells(prober: Prober, matrix: Matrix, select: Selection) -> tuple[Axes, list[Cell]]:
    axes, cells = expand(prober, matrix)
    if select.shard:
        # Cut along the heavy stacks, so that few shards fetch the same one.
        index, count = select.shard
        ordered = sorted(
            cells, key=lambda cell: [cell.values.get(axis, "") for axis in ("image", "cuda", "torch")]
        )
        mine = {id(cell) for cell in ordered[len(cells) * (index - 1) // count : len(cells) * index // count]}
        cells = [cell for cell in cells if id(cell) in mine]
    return axes, cells


def _entries(prober: Prober, cells: list[Cell], before: Run | None, *, by_age: bool) -> tuple[Entry, ...]:
    passed = {entry.place for entry in (before.entries if before else ()) if entry.outcome is Outcome.PASS}
    probes: dict[int, Probe] = {}
    waiting: list[Plan] = []

    def look_up(cell: Cell) -> None:
        with suppress(Cancelled):
            plan = prober.plan(cell)
            if plan.refusal or prober.stored(plan):
                probes[id(cell)] = prober.run(plan)
            else:
                waiting.append(plan)

    def execute(plan: Plan) -> None:
        with suppress(Cancelled):
            probe = probes[id(plan.cell)] = prober.run(plan)
            # A cell that has just turned red will page someone, so see whether it stays red.
            if probe.outcome is Outcome.FAIL and Entry(probe.case, probe.cell).place in passed:
                prober.run(plan, repeat=1)
            prober.emit(Remaining("run", len(cells) - len(probes)))

    prober.each(look_up, cells)
    position = {id(cell): number for number, cell in enumerate(cells)}
    waiting.sort(key=lambda plan: position[id(plan.cell)])
    if waiting:
        prober.emit(Remaining("run", len(waiting)))
        prober.downloads.announce(missing(prober, waiting), f"{len(waiting)} cells")
        # One more than the slots, so that the next environment is ready when a probe ends.
        prober.each(execute, _ordered(prober, waiting, by_age=by_age), prober.fleet.slots + 1)
    return tuple(_entry(prober, cell, probes.get(id(cell))) for cell in cells)


def _ordered(prober: Prober, plans: list[Plan], *, by_age: bool) -> list[Plan]:
    """Each heavy stack in one stretch, so that it is fetched once. With `by_age`: new cells, then the stalest."""
    stacks: dict[object, list[tuple[float, Plan]]] = {}
    for plan in plans:
        assert plan.lock
        torch = plan.lock.get("torch")
        last = prober.store.last_run_of(plan.cell.case.name, plan.cell.values) if by_age else None
        stack = last is None, plan.lock.image and plan.lock.image.digest, torch and torch.identity
        stacks.setdefault(stack, []).append((last or 0.0, plan))
    stretches = [sorted(stack, key=lambda pair: pair[0]) for stack in stacks.values()]
    return [plan for stretch in sorted(stretches, key=lambda one: one[0][0]) for _, plan in stretch]


def _entry(prober: Prober, cell: Cell, probe: Probe | None) -> Entry:
    lock = probe.lock if probe else None
    facts = (
        {**(lock.versions | {"python": lock.python} if lock else {}), **cell.values, "case": cell.case.name}
        if cell.case.known
        else {}
    )
    rules = [rule for rule in cell.case.known if holds(rule.where, facts)]
    failure = probe.signature if probe and probe.outcome is Outcome.FAIL else None
    patterns = [rule.expect or cell.case.expect for rule in rules]
    known = failure is not None and any(pattern is None or failure.matches(pattern) for pattern in patterns)
    flaky = probe is not None and {Outcome.PASS, Outcome.FAIL} <= prober.store.outcomes(probe.key)
    return Entry(cell.case.name, cell.values, probe, declared=bool(rules), known=known, flaky=flaky)


def _within(whole: Run, part: Run) -> Run:
    """Running some cells again updates them in the table, and leaves the others as they were."""
    entries = {entry.place: entry for entry in (*whole.entries, *part.entries)}
    axes = {
        name: tuple(dict.fromkeys((*whole.axes.get(name, ()), *part.axes.get(name, ()))))
        for name in whole.axes | part.axes
    }
    return replace(
        part, axes=axes, entries=tuple(entries.values()), cases=whole.cases | part.cases, shard=None
    )
