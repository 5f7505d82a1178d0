"""This runs the cells of a matrix that have no stored result."""

from contextlib import suppress

from orchestrator.matrix import flakes, known
from orchestrator.matrix.run_order import in_order, place_of
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Remaining
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.runner.placing import task_of
from orchestrator.runner.preview import missing
from orchestrator.runner.runner import Plan, Runner


def run_cells(
    runner: Runner, cells: list[Cell], before: Run | None, max_time: float | None
) -> tuple[tuple[Entry, ...], tuple[Place, ...]]:
    """Return each cell's entry, and the cells that are too long for `max_time`."""
    earlier = {entry.place: entry for entry in (before.entries if before else ()) if entry.measured}
    overlong = set(before.overlong if before else ())
    probes: dict[Place, Probe] = {}
    repeats: dict[Place, int] = {}

    def look_up(cell: Cell) -> Plan | None:
        with suppress(Cancelled):
            plan = runner.plan(cell)
            repeat = repeats[place_of(cell)] = 0 if plan.refusal else flakes.repeat_to_show(runner, plan)
            if not plan.refusal and not runner.stored(plan, repeat):
                return plan
            probes[place_of(cell)] = runner.run(plan, repeat, for_each_cell=True)
        return None

    def execute(plan: Plan) -> None:
        try:
            repeat = repeats[place_of(plan.cell)]
            probe = probes[place_of(plan.cell)] = runner.run(plan, repeat, for_each_cell=True)
            # A cell that has just turned red will page someone, so see whether it stays red.
            last = earlier.get(place_of(plan.cell))
            if last and last.probe and flakes.is_surprise(runner, probe, last.probe):
                runner.probe(plan.cell, repeat + 1)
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
        return known.entry_of(cell, probe, runner.observe, flaky=flaky)

    with suppress(Cancelled):
        if waiting := list(filter(None, runner.each(look_up, cells))):
            runner.emit(Remaining("run", len(waiting)))
            runner.downloads.announce(missing(runner, waiting), counted(len(waiting), "cell"))
            # One more than the slots, so that the next environment is ready when a probe ends.
            ordered = in_order(runner, waiting, before, by_age=max_time is not None)
            runner.each(execute, ordered, runner.fleet.slots + 1)
            lone = {one.place for one in flakes.lone_failures(map(entry, cells))} - earlier.keys()
            doubted = [plan for plan in waiting if place_of(plan.cell) in lone]
            runner.each(lambda plan: runner.probe(plan.cell, repeat=1), doubted, runner.fleet.slots + 1)
    places = [place_of(cell) for cell in cells]
    return tuple(map(entry, cells)), tuple(one for one in places if one in overlong and one not in probes)
