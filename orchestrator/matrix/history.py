"""The history of a matrix knows what earlier runs measured, and so whether a failure is new."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, count, islice

from packaging.utils import canonicalize_name

from orchestrator.matrix.series import filled
from orchestrator.model.cell import ABSENT
from orchestrator.model.finding import Mark
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom, any_failure
from orchestrator.model.oracle import judge, symptoms_of, uncollected_checks, unproven_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.model.versions import is_version, minor_of, oldest_first
from orchestrator.runner.observing import observation_of
from orchestrator.store.store import Store

RUNS_BACK = 30
"""How many runs back a cell that has left the matrix is remembered, and how many results of each cell."""


class Neighbours:
    """A search among some cells for those nearest to a given one.

    `runs`, oldest first, give the order of values that are not versions.
    """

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
        for size in range(len(entry.cell) + 1):
            found = {
                other.place: other
                for axes in combinations(entry.cell, size)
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
            others = [other for other in self.along(entry, axes) if other.cell.keys() == entry.cell.keys()]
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
        axes = sorted({axis for member in (entry, *others) for axis in member.cell})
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
            own, *values = (_value(member, axis) for member in (entry, *others))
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


@dataclass(frozen=True)
class _Stored:
    run: Run
    cells: dict[Place, Entry]


class History:
    """A history reads its runs, which come newest first, only as far back as a question needs."""

    def __init__(self, store: Store, runs: Iterable[Run]) -> None:
        self._unread = iter(runs)
        self._skipped = 0
        self._read: list[_Stored] = []
        self._store = store
        self._observations: dict[str, Observation] = {}

    @cached_property
    def last(self) -> Run | None:
        """Return the last run. A cell that it did not reach has its newest earlier result."""
        return filled(self.runs())

    def runs(self) -> Iterator[Run]:
        return (stored.run for _, stored in self._from(0))

    def without_last(self) -> "History":
        """Return the history as it was before its last run. The two share all that either has read."""
        earlier = History(self._store, self._unread)
        earlier._skipped, earlier._read = self._skipped + 1, self._read
        earlier._observations = self._observations
        return earlier

    def probes_read(self) -> list[Probe]:
        return [entry.probe for stored in self._read for entry in stored.run.entries if entry.probe]

    def measurement(self, place: Place) -> Entry | None:
        """Return a cell's newest pass or failure, unless it has been out of the matrix since."""
        for _, stored in self._from(0):
            entry = stored.cells.get(place)
            if entry and entry.measured:
                return entry
            if not entry and stored.run.shard is None:
                break
        return None

    def precedents(self, entry: Entry) -> dict[str, Entry | None]:
        """Return, by its `line`, an earlier result with each failure that is not declared. A new one has None."""
        assert entry.probe
        own = self.measurement(entry.place)
        if own and own.probe and own.probe.id == entry.probe.id:
            return {WHOLE_RUN: own}
        nearest = [] if own else self._every_cell.around(entry)
        # The user's own lines move from night to night, with every edit.
        found = {
            symptom.line: self._in_same_cell(symptom, entry)
            if own
            else self._in_neighbour(symptom, entry, nearest)
            for symptom in (replace(shown, edited=True) for shown in symptoms_of(self.observed(entry)))
            if symptom.line not in entry.declared_tests
        }
        return found or {WHOLE_RUN: None}

    def passes_instead(
        self,
        entry: Entry,
        failing: Entry,
        which: Callable[[Iterable[bool]], bool] = all,
        only: Collection[str] = (),
    ) -> bool:
        """Return whether a cell ran and passed the checks that another fails, or those with `only` these lines."""
        if failing.outcome is Outcome.UNINSTALLABLE:
            return entry.measured
        seen, symptoms = self.observed(entry), symptoms_of(self.observed(failing))
        return which(
            judge(symptom, seen).mark is Mark.GOOD for symptom in symptoms if not only or symptom.line in only
        )

    def skips_more(self, entry: Entry, earlier: Entry) -> bool:
        """Return whether a cell no longer runs tests that passed in the earlier one.

        A test that is gone without being skipped may have been deleted, if its file or the command has changed.
        """
        now, then = entry.probe, earlier.probe
        if not (now and then and now.launch and then.launch and entry.measured and earlier.measured):
            return False
        if now.id == then.id or not self._store.checks(then.id):
            return False
        before, seen = self.observed(earlier), self.observed(entry)
        if now.launch.digest == then.launch.digest:
            return judge(any_failure(before), seen).mark is Mark.UNKNOWN
        if now.launch.command == then.launch.command and uncollected_checks(before, seen):
            return True
        skipped = seen.checks.skipped
        groups = tuple(group + joint for group in skipped & seen.checks.groups for joint in ("::", "/", "."))
        groups += tuple(
            group.removesuffix("setUpClass") for group in skipped if group.endswith(".setUpClass")
        )
        return any(name in skipped or name.startswith(groups) for name in unproven_checks(before, seen))

    def _in_same_cell(self, symptom: Symptom, entry: Entry) -> Entry | None:
        """Return where a cell last had this failure, unless it was seen to be mended since."""
        mended = passed = False
        for earlier in self._results(entry.place, 0):
            mark = judge(symptom, self.observed(earlier)).mark
            if mark is Mark.GOOD:
                mended, passed = mended or not _repeats(entry, earlier), True
                if mended and not entry.flaky:
                    break
            elif mark is Mark.BAD:
                # A failure that comes and goes on one lock was never mended.
                same_lock = not mended and _repeats(entry, earlier)
                if not passed or same_lock or (entry.flaky and earlier.flaky):
                    return earlier
        return None

    def _in_neighbour(self, symptom: Symptom, entry: Entry, nearest: Sequence[Entry]) -> Entry | None:
        """Return a cell that had this failure, among the nearest ones that were ever measured."""
        for other in nearest:
            if found := self._had(symptom, other.place, 0):
                return found
        # Those may have left the matrix before the failure came to the cells that stayed.
        age = min((self._newest[other.place][0] for other in nearest), default=0)
        for other in self._last_cells.around(entry) if age else ():
            if (found := self._had(symptom, other.place, 0)) and not self._had(symptom, other.place, age):
                return found
        return None

    def _had(self, symptom: Symptom, place: Place, age: int) -> Entry | None:
        """Return the result that shows that a cell had a failure, as things stood so many runs before the last."""
        for earlier in self._results(place, age):
            mark = judge(symptom, self.observed(earlier)).mark
            if mark is Mark.BAD:
                return earlier
            if mark is Mark.GOOD and not earlier.flaky:
                break
        return None

    def _results(self, place: Place, age: int) -> Iterator[Entry]:
        """Yield a cell's passes and failures, newest first."""
        left = RUNS_BACK
        for _, stored in self._from(age):
            entry = stored.cells.get(place)
            if entry and entry.measured:
                yield entry
            # Runs that skipped it do not count, so an outage of any length makes nothing new.
            left -= not entry or entry.measured
            if not left:
                return

    @cached_property
    def _newest(self) -> dict[Place, tuple[int, Entry]]:
        """Return the newest measurement of each cell, and how many runs before the last it was made."""
        newest: dict[Place, tuple[int, Entry]] = {}
        left = RUNS_BACK
        for age, stored in self._from(0):
            measured = [entry for entry in stored.run.entries if entry.measured]
            newer = Neighbours((entry for _, entry in newest.values()), ())
            # Once the matrix has gained or lost an axis, a cell of the new shape takes the place of the old one.
            added = [entry for entry in measured if entry.place not in newest and not newer.along(entry, ())]
            newest.update((entry.place, (age, entry)) for entry in added)
            left -= bool(measured)
            if not left:
                break
        return newest

    @cached_property
    def _every_cell(self) -> Neighbours:
        return self._among(entry for _, entry in self._newest.values())

    @cached_property
    def _last_cells(self) -> Neighbours:
        places = (entry.place for entry in (self.last.entries if self.last else ()))
        return self._among(self._newest[place][1] for place in places if place in self._newest)

    def _among(self, entries: Iterable[Entry]) -> Neighbours:
        return Neighbours(entries, reversed(list(islice(self.runs(), RUNS_BACK))))

    def observed(self, entry: Entry) -> Observation:
        assert entry.probe
        if entry.probe.id not in self._observations:
            self._observations[entry.probe.id] = observation_of(self._store, entry.probe)
        return self._observations[entry.probe.id]

    def _from(self, newest: int) -> Iterator[tuple[int, _Stored]]:
        for age in count(newest):
            while self._skipped + age >= len(self._read):
                run = next(self._unread, None)
                if run is None:
                    return
                self._read.append(_Stored(run, {entry.place: entry for entry in run.entries}))
            yield age, self._read[self._skipped + age]


def _repeats(entry: Entry, earlier: Entry) -> bool:
    assert entry.probe and earlier.probe
    return entry.probe.repeats(earlier.probe)
