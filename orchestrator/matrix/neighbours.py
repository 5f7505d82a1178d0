"""Find the cells of a case that are nearest to a given cell."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations

from packaging.utils import canonicalize_name

from orchestrator.matrix.order import oldest_first
from orchestrator.model.cell import ABSENT
from orchestrator.model.run import Entry, Run
from orchestrator.model.versions import is_version, minor_of


class Neighbours:
    """This searches some cells. `runs`, oldest first, give the order of values that are not versions."""

    def __init__(self, entries: Iterable[Entry], runs: Iterable[Run]) -> None:
        self._values: dict[str, dict[str, None]] = defaultdict(dict)
        for run in runs:
            for axis, values in run.axes.items():
                self._values[axis].update(dict.fromkeys(values))
        # A case has cells of several shapes if the matrix has gained or lost an axis.
        self._shapes: dict[str, dict[frozenset[str], list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for entry in entries:
            self._shapes[entry.case][frozenset(entry.cell)].append(entry)
        self._lines: dict[object, dict[tuple[str, ...], list[Entry]]] = {}

    def around(self, entry: Entry) -> list[Entry]:
        """Return the cells that differ from this one on the fewest axes, and have no other cell in between."""
        for count in range(len(entry.cell) + 1):
            found = {
                other.place: other
                for axes in combinations(entry.cell, count)
                for other in self.along(entry, axes)
            }
            if found:
                return self._unobstructed(entry, list(found.values()))
        return []

    def nearest_older(
        self, entry: Entry, choices: Iterable[Sequence[str]], fits: Callable[[Entry], bool]
    ) -> Entry | None:
        """Return the nearest cell that fits, is older on one of these sets of axes, and is the same on the rest."""
        older = []
        for axes in choices:
            others = [one for one in self.along(entry, axes) if one.cell.keys() == entry.cell.keys()]
            for other, offsets in zip(others, self._offsets(entry, others, axes), strict=True):
                if any(offsets) and max(offsets) <= 0 and fits(other):
                    older.append((-sum(offsets), other))
        return min(older, key=lambda pair: pair[0])[1] if older else None

    def along(self, entry: Entry, axes: Sequence[str]) -> list[Entry]:
        """Return the cells that have this one's values on every axis that both have, apart from these."""
        found: list[Entry] = []
        for shape, entries in self._shapes[entry.case].items():
            fixed = tuple(sorted(shape.intersection(entry.cell).difference(axes)))
            if (key := (entry.case, shape, fixed)) not in self._lines:
                self._lines[key] = defaultdict(list)
                for other in entries:
                    self._lines[key][tuple(other.cell[axis] for axis in fixed)].append(other)
            found += self._lines[key].get(tuple(entry.cell[axis] for axis in fixed), ())
        return found

    def _unobstructed(self, entry: Entry, others: Sequence[Entry]) -> list[Entry]:
        axes = sorted({axis for one in (entry, *others) for axis in one.cell})
        ordered = [self._is_ordered(axis) for axis in axes]

        def is_between(near: Sequence[int], far: Sequence[int]) -> bool:
            return near != far and all(
                min(0, end) <= step <= max(0, end) if in_order else step in (0, end)
                for step, end, in_order in zip(near, far, ordered, strict=True)
            )

        placed = zip(self._offsets(entry, others, axes), others, strict=True)
        kept: list[tuple[Sequence[int], Entry]] = []
        for offsets, other in sorted(placed, key=lambda pair: sum(map(abs, pair[0]))):
            if not any(is_between(near, offsets) for near, _ in kept):
                kept.append((offsets, other))
        return [other for _, other in kept]

    def _offsets(self, entry: Entry, others: Sequence[Entry], axes: Sequence[str]) -> list[list[int]]:
        """Return, for each of the others, how many values newer than the entry it is on each axis."""
        offsets: list[list[int]] = [[] for _ in others]
        for axis in axes:
            own, *values = (_value(one, axis) for one in (entry, *others))
            same = set(values) <= {own}
            ranks = {own: 0} if same else _ranks([*self._values[axis], *values, own])
            for row, value in zip(offsets, values, strict=True):
                row.append(ranks[value] - ranks[own])
        return offsets

    def _is_ordered(self, axis: str) -> bool:
        """Return whether an axis has versions, images or commits. Builds and other names have no order."""
        return any(is_version(value) or ":" in value for value in self._values[axis])


def _ranks(values: Iterable[str]) -> Mapping[str, int]:
    return {value: rank for rank, value in enumerate(oldest_first(values))}


def _value(entry: Entry, axis: str) -> str:
    """Return a cell's value on an axis. If it lacks that axis, its lock tells what it ran with."""
    lock = entry.probe.lock if entry.probe else None
    if axis in entry.cell or not lock:
        return entry.cell.get(axis, ABSENT)
    return minor_of(lock.python) if axis == "python" else lock.versions.get(canonicalize_name(axis), ABSENT)
