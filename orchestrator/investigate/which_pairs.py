"""Which releases of one package work with which of another?"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from packaging.requirements import Requirement

from orchestrator.investigate.bisection import Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.costs import HEAVY
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.model.specifiers import specifier
from orchestrator.runner import preflight
from orchestrator.runner.axes import Axis, package_axis
from orchestrator.search.frontier import Grid, Point
from orchestrator.search.oracle import judge, symptoms_of

MOST_PAIRS = 20_000
REPEAT_EVERY = 10
"""One run in this many is repeated, so that a flaky case is noticed before it has cost the whole grid."""
CORNERS_REPEATED = 4


@dataclass(frozen=True)
class Pairs:
    """These are the candidates. A point is a place on the second axis, and then one on the first."""

    base: Cell
    first: Axis
    second: Axis
    eras: bool = False

    def cell(self, point: Point) -> Cell:
        chosen = [(self.first, self.first.values[point[1]]), (self.second, self.second.values[point[0]])]
        cell = replace(self.base, values=self.base.values | {axis.name: value for axis, value in chosen})
        days = [axis.eras[value] for axis, value in chosen if self.eras and value in axis.eras]
        return replace(cell, as_of=max(days, default=cell.as_of))

    @property
    def corners(self) -> list[Point]:
        return sorted({*product((0, len(self.second.values) - 1), (0, len(self.first.values) - 1))})


@dataclass
class Mapped:
    pairs: Pairs
    symptoms: list[Symptom] = field(default_factory=list)
    ran: dict[Point, TrialResult] = field(default_factory=dict)
    repeats: dict[Point, TrialResult] = field(default_factory=dict)
    conflicts: set[Point] = field(default_factory=set)
    """These pairs do not resolve."""
    like: dict[Point, Point] = field(default_factory=dict)
    """For each other pair, this gives one that ran and is taken to come out alike."""
    flaky: Point | None = None
    """This pair came out in two ways, so there is no map."""


def prepare_pairs(context: Context, base: Cell, wanted: Sequence[Requirement], search: Search) -> Pairs:
    runner, case = context.runner, base.case
    first, second = (_axis(context, base, one, search) for one in wanted)
    if (count := len(first.values) * len(second.values)) > MOST_PAIRS:
        raise BadInput(
            f"That is {count:,} pairs, and the limit is {MOST_PAIRS:,}. "
            f"Give each package a range, as in -p '{first.name}{specifier(first.values[-10:], floor=True)}'."
        )
    for axis in (first, second):
        search.policies(axis)
    if base.values.get("image", ABSENT) == ABSENT:
        pinned = preflight.check_requirements(
            runner, case, [first.name, second.name, *base.values], [base.cuda]
        )
        if case.python:
            preflight.check_python(runner, case.python)
        else:
            between = [*first.releases.values(), *second.releases.values()]
            case = replace(
                case, python=preflight.choose_python(runner, context.machine, case, pinned, between)
            )
    sizes = {
        "first": first.name,
        "second": second.name,
        "columns": len(first.values),
        "rows": len(second.values),
    }
    context.tell(Remark(Topic.MAPPING, **sizes))
    return Pairs(replace(base, case=case, as_of=search.cut_off), first, second, search.as_of == "era")


def which_pairs(context: Context, pairs: Pairs, *, scan: bool = False) -> Planning[Mapped]:
    return _Mapper(context, pairs).run(scan=scan)


def _axis(context: Context, base: Cell, wanted: Requirement, search: Search) -> Axis:
    pre = search.pre or bool(wanted.specifier.prereleases)
    axis = package_axis(context.runner, wanted.name, [base.cuda], pre=pre)
    values = tuple(wanted.specifier.filter(axis.values, prereleases=True))
    if not values:
        raise BadInput(
            f"No release fits {wanted}. Those of {axis.name} run from {axis.values[0]} to {axis.values[-1]}."
        )
    return replace(axis, values=values, releases={value: axis.releases[value] for value in values})


def _weight(context: Context, axis: Axis) -> int:
    """Return about how many bytes it takes to change this package."""
    if axis.name == "torch":
        return 10**9  # Most of it is in the libraries that come along.
    wheels = [file for file in axis.releases[axis.values[-1]].files if file.is_wheel][:1]
    return sum(file.size or context.runner.catalog.size(file.url) or 0 for file in wheels)


class _Mapper:
    def __init__(self, context: Context, pairs: Pairs) -> None:
        self._context, self._pairs, self._found = context, pairs, Mapped(pairs)
        weights = _weight(context, pairs.second), _weight(context, pairs.first)
        self._turned = weights[1] > max(weights[0], HEAVY)
        """The grid's rows are the heavy package's releases, so that a search within a row keeps it."""
        rows, columns = self._turn((len(pairs.second.values), len(pairs.first.values)))
        self._grid = Grid(rows, columns, costly_rows=max(weights) > HEAVY)
        self._resolved: set[Point] = set()

    def run(self, *, scan: bool) -> Planning[Mapped]:
        found, grid = self._found, self._grid
        if scan:
            yield from self._run(map(self._turn, product(range(grid.rows), range(grid.columns))))
        while not found.flaky:
            step = grid.step()
            if isinstance(step, list):
                yield from self._run(map(self._turn, step))
                continue
            examples = {label: self._turn(point) for point, label in grid.seen.items()}
            found.like = {self._turn(point): examples[label] for point, label in step.items()}
            if not self._has_new_conflict():
                yield from self._repeat(self._corners()[:CORNERS_REPEATED])
                break
        return found

    def _turn(self, point: Point) -> Point:
        return (point[1], point[0]) if self._turned else point

    def _run(self, points: Iterable[Point]) -> Planning[None]:
        found = self._found
        wanted = list(points)
        self._resolve(wanted)
        wanted = [point for point in wanted if point not in found.conflicts]
        results = yield from self._context.run([Trial(self._pairs.cell(point)) for point in wanted], "map")
        for point, result in zip(wanted, results, strict=True):
            found.ran[point] = result
            self._grid.seen[self._turn(point)] = self._label(result)
        due = len(found.ran) // REPEAT_EVERY - len(found.repeats)
        yield from self._repeat(
            wanted[::-1][: max(due, 0)] if len(found.ran) < self._grid.rows * self._grid.columns else ()
        )

    def _repeat(self, points: Iterable[Point]) -> Planning[None]:
        found = self._found
        wanted = [one for one in points if one not in found.repeats and found.ran[one].probe.outcome.measured]
        results = yield from self._context.run([Trial(self._pairs.cell(one), 1) for one in wanted], "confirm")
        for point, result in zip(wanted, results, strict=True):
            found.repeats[point] = result
            if result.probe.outcome.measured and self._label(result) != self._grid.seen[self._turn(point)]:
                found.flaky = point

    def _label(self, result: TrialResult) -> Hashable:
        """Return a key that two runs share if they have the same failures."""
        seen, known = result.observation, self._found.symptoms
        for symptom in symptoms_of(seen, result.cell.case.expect):
            if all(judge(one, seen).mark is not Mark.BAD for one in known if one.check == symptom.check):
                known.append(symptom)
        shown: dict[str, int] = {}
        for place, symptom in enumerate(known):
            if judge(symptom, seen).mark is Mark.BAD:
                shown.setdefault(symptom.check, place)
        return seen.outcome, frozenset(shown.values())

    def _resolve(self, points: Iterable[Point]) -> bool:
        """Resolve these pairs, and those next to any that does not. Return whether there was such a one."""
        runner, before = self._context.runner, len(self._found.conflicts)
        waiting = set(points)
        while waiting := waiting - self._resolved:
            order = sorted(waiting)
            plans = runner.each(lambda point: runner.plan(self._pairs.cell(point)), order)
            self._resolved |= waiting
            for point, plan in zip(order, plans, strict=True):
                if plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE:
                    self._found.conflicts.add(point)
                    self._grid.holes.add(self._turn(point))
                    waiting.update(self._neighbours(point))
        return len(self._found.conflicts) > before

    def _has_new_conflict(self) -> bool:
        """Resolve the inferred pairs that an answer may name: those at a boundary, and each row's ends."""
        last = len(self._pairs.first.values) - 1
        return self._resolve([*self._boundary(), *(one for one in self._found.like if one[1] in (0, last))])

    def _neighbours(self, point: Point) -> Iterator[Point]:
        row, column = point
        for one in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if 0 <= one[0] < len(self._pairs.second.values) and 0 <= one[1] < len(self._pairs.first.values):
                yield one

    def _boundary(self) -> Counter[Point]:
        """Count, for each pair, its neighbours that come out otherwise."""
        like = self._found.like
        return Counter(
            point
            for point in like
            for other in self._neighbours(point)
            if like.get(other, like[point]) != like[point]
        )

    def _corners(self) -> list[Point]:
        """Return the runs on which the map rests most: those where a boundary turns, each with its neighbours."""
        boundary, like = self._boundary(), self._found.like
        ranked = []
        for point in sorted(boundary, key=lambda one: (-boundary[one], one)):
            ranked += [point, *(one for one in self._neighbours(point) if like.get(one) != like[point])]
        return [point for point in dict.fromkeys(ranked) if point in self._found.ran]
