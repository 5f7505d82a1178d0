"""Run the cells of a matrix: choose their order, repeat failures that may be flakes, and apply the `known` rules."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from orchestrator.model.case import Known
from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import Cancelled, nearest
from orchestrator.model.events import Remaining
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, any_failure
from orchestrator.model.oracle import expected_symptoms
from orchestrator.model.phrases import counted
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.model.versions import holds, minor_of
from orchestrator.runner.placing import Plan, task_of
from orchestrator.runner.preview import missing
from orchestrator.runner.runner import Runner
from orchestrator.search.repeats import AGREEING_RUNS, needs_another_try

OUTAGE = timedelta(hours=12)
"""Failures that all lie within this time may come from one outage, so they are checked once after it."""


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
            repeat = repeats[place_of(cell)] = 0 if plan.refusal else repeat_to_show(runner, plan)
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
            if last and last.probe and is_surprise(runner, probe, last.probe):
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
        flaky = probe is not None and runner.store.is_flaky(probe)
        return entry_of(cell, probe, runner.observe, flaky=flaky)

    with suppress(Cancelled):
        if waiting := list(filter(None, runner.each(look_up, cells))):
            runner.emit(Remaining("run", len(waiting)))
            runner.downloads.announce(missing(runner, waiting), counted(len(waiting), "cell"))
            # One more than the slots, so that the next environment is ready when a probe ends.
            ordered = in_order(runner, waiting, before, by_age=max_time is not None)
            runner.each(execute, ordered, lambda: runner.slots + 1)
            lone = {lone.place for lone in lone_failures(map(entry, cells))} - earlier.keys()
            doubted = [plan for plan in waiting if place_of(plan.cell) in lone]
            runner.each(lambda plan: runner.probe(plan.cell, repeat=1), doubted, lambda: runner.slots + 1)
    places = [place_of(cell) for cell in cells]
    return tuple(map(entry, cells)), tuple(
        place for place in places if place in overlong and place not in probes
    )


def in_order(runner: Runner, plans: list[Plan], before: Run | None, *, by_age: bool) -> list[Plan]:
    """Order the plans so that those with the same image and torch run together, and each is downloaded once.

    With `by_age`, cells that are new to the matrix come first, then those that never ran, then those that ran
    longest ago. Cells that used up a whole run without finishing come last.
    """
    old = {entry.place for entry in before.entries} if before else set()
    overlong = set(before.overlong if before and by_age else ())
    stacks: dict[object, list[tuple[float, Plan]]] = {}
    last = []
    for plan in plans:
        assert plan.lock
        if place_of(plan.cell) in overlong:
            last.append(plan)
            continue
        torch, age = plan.lock.get("torch"), 0.0
        if by_age:
            ran = runner.store.last_run_of(plan.cell.case.name, plan.cell.values)
            age = ran or (0.0 if place_of(plan.cell) in old else -1.0)
        stack = min(age, 1.0), plan.lock.image and plan.lock.image.reference, torch and torch.identity
        stacks.setdefault(stack, []).append((age, plan))
    groups = [sorted(stack, key=lambda pair: pair[0]) for stack in stacks.values()]
    return [plan for group in sorted(groups, key=lambda pair: pair[0][0]) for _, plan in group] + last


def place_of(cell: Cell) -> Place:
    return Entry(cell.case.name, cell.values).place


def is_surprise(runner: Runner, probe: Probe, earlier: Probe) -> bool:
    """Return whether a run has a failure that an earlier one did not, and so needs another try."""
    if not probe.failure or probe.id == earlier.id:
        return False
    return needs_another_try(any_failure(runner.observe(earlier)), [runner.observe(probe)], Mark.GOOD)


def repeat_to_show(runner: Runner, plan: Plan) -> int:
    """Return which run of a cell speaks for it: the newest, or a new one if that is a doubtful failure."""
    runs: list[Probe] = []
    while stored := runner.stored(plan, len(runs)):
        runs.append(stored)
    # Another cell of this very run may have had the same lock.
    recent = sorted((run for run in runs if run.started < runner.began), key=lambda run: run.started)
    if not recent:
        return 0
    newest = recent[-1]
    if any(is_surprise(runner, newest, earlier) for earlier in recent[-AGREEING_RUNS:]):
        return len(recent)
    seen_once = newest.started - recent[0].started < OUTAGE < datetime.now(UTC) - recent[0].started
    if newest.failure and newest.rules and seen_once:
        return len(recent)
    # Where the runs agree, the first goes on standing for them, so that a cell keeps its probe.
    return next(run.repeat for run in recent if _mark(run) == _mark(newest))


def lone_failures(entries: Iterable[Entry]) -> list[Entry]:
    """Return the cells that have just failed for the first time, in a way that no other cell of their case does.

    A time-out costs too much to repeat at once, and waits for the check after `OUTAGE`.
    """
    failing = [(entry, entry.probe, entry.failure) for entry in entries if entry.probe and entry.failure]
    times = Counter((entry.case, failure.mark) for entry, _, failure in failing)
    return [
        entry
        for entry, probe, failure in failing
        if not (probe.reused or probe.repeat or entry.known or failure.kind == "timeout")
        and times[entry.case, failure.mark] == 1
    ]


def entry_of(
    cell: Cell, probe: Probe | None, observe: Callable[[Probe], Observation], *, flaky: bool
) -> Entry:
    """Return a cell's entry. It is known only if each of its failing tests is described by some rule."""
    case = cell.case
    facts = _facts(cell, probe) if case.known else {}
    rules = [rule for rule in case.known if holds(rule.where, facts)]
    met: list[Known] = []
    known, tests = False, dict[str, str]()
    if rules and probe and probe.failure:
        seen, excused = observe(probe), set[str]()
        for rule in rules:
            if described := expected_symptoms(seen, rule.expect or case.expect):
                met.append(rule)
                excused.update(symptom.check for symptom in described)
                tests |= {symptom.line: rule.reason for symptom in described if symptom.check}
        known = excused == seen.failures.keys()
    remark = next((rule.reason for rule in met or rules if rule.reason), "")
    return Entry(case.name, cell.values, probe, bool(rules), known, flaky, remark, declared_tests=tests)


def misspelt_rules(cells: Sequence[Cell], entries: Sequence[Entry]) -> Iterator[str]:
    """Name the slips in rules. A rule can name any package of a lock, so they only show once there are locks."""
    locks = [entry.probe.lock for entry in entries if entry.probe and entry.probe.lock]
    seen = {name for lock in locks for name in lock.versions}.union(*(cell.values for cell in cells))
    named = {name for cell in cells for rule in cell.case.known for name in rule.where}
    for name in sorted(named - seen - {*SETTING_AXES, "case"}) if locks else ():
        yield f"A `known` rule names {name}, which is no axis and is in no cell's lock.{nearest(name, seen)}"


def _facts(cell: Cell, probe: Probe | None) -> dict[str, str]:
    facts = {"case": cell.case.name}
    if lock := probe.lock if probe else None:
        facts |= lock.versions | {"python": minor_of(lock.python), "cuda": lock.cuda or "default"}
    return facts | cell.values


def _mark(probe: Probe) -> str:
    return probe.signature.mark if probe.signature else probe.reason
