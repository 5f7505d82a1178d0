"""Which releases of each direct dependency does a project pass with, and does it pass with all the lowest at once?"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.investigate.companions import Companions
from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.undoing import Pinning, Undone, passes, undo
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.runner.axes import Axis
from orchestrator.search.edge import next_towards_edge
from orchestrator.search.oracle import judge_all


@dataclass(frozen=True)
class Judged:
    mark: Mark
    result: TrialResult | None = None
    """This run shows it. There is none if no Python here fits the release."""
    needed_era: bool = False
    """Whether it passed only after it had failed with the usual companions and Python."""
    is_flaky: bool = False


@dataclass
class Range:
    """This is what is known about the releases of one dependency."""

    need: Requirement
    axis: Axis
    judged: dict[str, Judged] = field(default_factory=dict)

    @property
    def values(self) -> list[str]:
        """Return the releases that an installer may choose, oldest first."""
        return [value for value in self.axis.values if value not in self.axis.yanked or value in self.judged]

    @property
    def allowed(self) -> list[str]:
        return [value for value in self.values if self.need.specifier.contains(value, prereleases=True)]

    def marked(self, mark: Mark) -> list[str]:
        return [value for value in self.values if value in self.judged and self.judged[value].mark is mark]


@dataclass(frozen=True)
class Lowest:
    """This is the run of every dependency at its lowest declared release that passes alone."""

    wanted: dict[str, str]
    result: TrialResult
    undone: Undone | None = None


@dataclass(frozen=True)
class Bounded:
    start: TrialResult
    ranges: tuple[Range, ...]
    lowest: Lowest | None


def which_bounds(
    companions: Companions, start: TrialResult, needs: Sequence[tuple[Requirement, Axis]], *, scan: bool
) -> Planning[Bounded]:
    """With `scan`, every release that the project allows is run."""
    versions, ranges = releases_in(companions.start), []
    for need, axis in needs:
        companions.context.tell(Remark(Topic.SEEKING_BOUNDS, name=need.name))
        found = Range(need, axis, {axis.values[axis.index(versions[need.name])]: Judged(Mark.GOOD, start)})
        yield from _Search(companions, found).run(scan=scan)
        ranges.append(found)
    return Bounded(start, tuple(ranges), (yield from _lowest_together(companions, start, ranges)))


class _Search:
    def __init__(self, companions: Companions, found: Range) -> None:
        self._companions, self._context, self._range = companions, companions.context, found

    def run(self, *, scan: bool) -> Planning[None]:
        found, values = self._range, self._range.values
        start, allowed = values.index(next(iter(found.judged))), found.allowed
        for value in allowed if scan else (*allowed[:1], *allowed[-1:]):
            yield from self._judge(value)
        if found.judged.get(allowed[-1] if allowed else "", Judged(Mark.GOOD)).mark is Mark.GOOD:
            yield from self._judge(values[-1])
        for row in (values[start::-1], values[start:]):
            yield from self._to_the_edge(row)

    def _to_the_edge(self, row: Sequence[str]) -> Planning[None]:
        judged, confirmed = self._range.judged, set[str]()
        while True:
            marks = {at: judged[value].mark for at, value in enumerate(row) if value in judged}
            if (at := next_towards_edge(len(row), marks)) is not None:
                yield from self._judge(row[at])
                continue
            # The failures that an answer rests on run again: the nearest, and those that the project allows.
            edge = max(at for at, mark in marks.items() if mark is Mark.GOOD)
            failing = [row[at] for at, mark in marks.items() if mark is Mark.BAD]
            beyond = [value for value in failing if row.index(value) > edge]
            inside = [value for value in failing if value not in beyond and value in self._range.allowed]
            declared = [value for value in beyond if value in self._range.allowed]
            if not (left := [one for one in (*beyond[:1], *declared[:1], *inside) if one not in confirmed]):
                return
            confirmed.add(left[0])
            first = judged[left[0]].result
            assert first
            again = yield from _run(
                self._context, first.cell, f"{self._range.need.name} {left[0]}", "confirm", 1
            )
            if passes(again):
                judged[left[0]] = Judged(Mark.GOOD, again, is_flaky=True)

    def _judge(self, value: str) -> Planning[None]:
        """A release passes if it does in any fair environment, and fails only if it is itself the change."""
        found, companions = self._range, self._companions
        if value in found.judged:
            return
        verdict, seen = Judged(Mark.UNKNOWN), set()
        for cell in companions.cells(found.need, found.axis.releases[value]):
            if (key := self._context.runner.plan(cell).key) in seen:
                continue
            seen.add(key)
            result = yield from _run(self._context, cell, f"{found.need.name} {value}", "bounds")
            mark, lock = judge_all(result.observation), result.probe.lock
            if mark is Mark.GOOD:
                verdict = Judged(mark, result, needed_era=verdict.mark is Mark.BAD)
                break
            if mark is Mark.BAD and verdict.mark is not Mark.BAD and lock:
                control = companions.control(lock.python)
                if lock.python == companions.start.python or passes(
                    (yield from _run(self._context, control))
                ):
                    verdict = Judged(mark, result)
            if not verdict.result:
                verdict = replace(verdict, result=result)
        found.judged[value] = verdict


def _lowest_together(
    companions: Companions, start: TrialResult, ranges: Sequence[Range]
) -> Planning[Lowest | None]:
    context, usual = companions.context, releases_in(companions.start)
    floors, prefer, pythons = {}, dict(usual), [companions.start.python]
    for one in ranges:
        if value := next((value for value in one.marked(Mark.GOOD) if value in one.allowed), None):
            result = one.judged[value].result
            assert result and result.probe.lock
            floors[one.need.name] = value
            pythons.append(result.probe.lock.python)
            for name, version in releases_in(result.probe.lock).items():
                prefer[name] = min(prefer.get(name, version), version, key=Version)
    if len(floors) < 2:
        return None
    context.tell(Remark(Topic.RUNNING_LOWEST))
    python = min(pythons, key=Version)
    cell = replace(companions.on(python).at("env", "lowest"), prefer=prefer | floors)
    result = yield from _run(context, cell, "all the lowest", "lowest")
    if judge_all(result.observation) is not Mark.BAD:
        return Lowest(floors, result)
    good = (
        start if python == companions.start.python else (yield from _run(context, companions.control(python)))
    )
    whole = Scope(keep_going=start.observation.ran_tests)
    return Lowest(
        floors, result, (yield from undo(good, Pinning(context, cell, whole))) if passes(good) else None
    )


def _run(
    context: Context, cell: Cell, label: str = "another Python", phase: str = "ends", repeat: int = 0
) -> Planning[TrialResult]:
    (result,) = yield from context.run([Trial(cell, repeat)], phase)
    context.steps.append(Tried(label, result, judge_all(result.observation), phase))
    return result
