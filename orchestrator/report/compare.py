"""This finds what changed from one run of a matrix to the next."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

from orchestrator.model.cell import ABSENT
from orchestrator.model.lock import Move, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.report.order import oldest_first


@dataclass(frozen=True)
class Shift:
    """A shift is one cell in two runs."""

    before: Entry | None
    """This is the same cell, or the one whose place it took. It is None for a cell that had not been run before."""
    after: Entry
    neighbour: Entry | None = None
    """If a failing cell has no earlier result, this is the nearest older cell without its failure."""

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """Return what differs from the neighbour's lock, or else from the cell's own earlier one."""
        earlier = self.neighbour or self.before
        old = earlier.probe.lock if earlier and earlier.probe else None
        new = self.after.probe.lock if self.after.probe else None
        return moves(old, new) if old and new else ()


@dataclass(frozen=True)
class Comparison:
    """A cell is in at most one of the first four."""

    newly_failing: tuple[Shift, ...] = ()
    newly_fixed: tuple[Shift, ...] = ()
    changed: tuple[Shift, ...] = ()
    lost: tuple[Shift, ...] = ()
    """These were measured last run, and are skipped now."""
    unexpected_passes: tuple[Shift, ...] = ()
    """These are declared to fail and pass, whether or not that is new."""


def compare(before: Run | None, after: Run) -> Comparison:
    earlier = {entry.place: entry for entry in (before.entries if before else ()) if entry.probe}
    neighbours, replaced = _Neighbours(before, after), _replacements(before, after)
    failing, fixed, changed, lost, unexpected = [], [], [], [], []
    for entry in after.entries:
        if entry.probe is None:
            continue
        same = earlier.get(entry.place)
        old = same or _predecessor(entry, earlier, replaced)
        shift = Shift(old, entry)
        if entry.declared and entry.outcome is Outcome.PASS:
            unexpected.append(shift)
        if old and _result(old) == _result(entry):
            continue
        if entry.outcome is Outcome.FAIL and not entry.known and not _fails_less(entry, old):
            was_measured = same and same.measured
            failing.append(shift if was_measured else Shift(same, entry, neighbours.nearest(entry)))
        elif old is None or old.outcome is None:
            continue
        elif old.outcome is Outcome.FAIL and entry.outcome is Outcome.PASS:
            fixed.append(shift)
        elif old.outcome.measured and entry.outcome is Outcome.SKIP:
            lost.append(shift)
        else:
            changed.append(shift)
    return Comparison(tuple(failing), tuple(fixed), tuple(changed), tuple(lost), tuple(unexpected))


def incompleteness(run: Run, comparison: Comparison) -> str | None:
    """Say why a run must not pass for a clean one."""
    outcomes = {entry.outcome for entry in run.entries if entry.outcome}
    if Outcome.ERROR in outcomes:
        return "some cells ended in an error on our side"
    if run.entries and not any(outcome.measured for outcome in outcomes):
        return "nothing was measured"
    if untested := _untested_cases(run):
        return f"{untested[0]} tested nothing in any cell"
    return "cells that were measured last run were skipped" if comparison.lost else None


def _untested_cases(run: Run) -> list[str]:
    """Return the cases that never got as far as a test. One that says it is not for this host is not among them."""
    probes: dict[str, list[Probe | None]] = {}
    for entry in run.entries if not run.shard else ():
        probes.setdefault(entry.case, []).append(entry.probe)
    return [
        case
        for case, found in probes.items()
        if all(probe and not probe.outcome.measured for probe in found)
        and (
            any(probe and probe.idle for probe in found)
            or all(probe and probe.outcome is Outcome.UNINSTALLABLE for probe in found)
        )
    ]


def _replacements(before: Run | None, after: Run) -> dict[str, dict[str, str]]:
    """Pair the new values of each axis with those that they pushed out, as when `latest` moves on."""
    found: dict[str, dict[str, str]] = {}
    for axis, values in after.axes.items():
        order = oldest_first([*(before.axes.get(axis, ()) if before else ()), *values])
        gone = set(order) - {*values, ABSENT}
        found[axis] = {new: old for old, new in pairwise(order) if old in gone and new not in gone}
    return found


def _predecessor(
    entry: Entry, earlier: dict[Place, Entry], replaced: dict[str, dict[str, str]]
) -> Entry | None:
    choices = [
        dict.fromkeys([(axis, value), (axis, replaced.get(axis, {}).get(value, value))])
        for axis, value in entry.place[1]
    ]
    places = ((entry.case, values) for values in product(*choices))
    return next((earlier[place] for place in places if place in earlier), None)


def _fails_less(entry: Entry, old: Entry | None) -> bool:
    """Return whether some of a cell's failing tests were mended, and the rest fail as they did."""
    now, before = entry.failure, old.failure if old else None
    return bool(now and before and now.tests and set(now.tests) < set(before.tests))


def _result(entry: Entry) -> tuple[Outcome | None, str | None]:
    return entry.outcome, entry.failure.fingerprint if entry.failure else None


class _Neighbours:
    """This looks in both runs: when `latest` moves on, yesterday's release is only in the earlier."""

    def __init__(self, before: Run | None, after: Run) -> None:
        entries = [*(before.entries if before else ()), *after.entries]
        newest = {entry.place: entry for entry in entries if entry.measured}
        # In a suite that has an old failure no cell passes, but one may fail fewer tests.
        self._candidates = [entry for entry in newest.values() if not entry.failure or entry.failure.tests]
        self._old_axes = (before or after).axes
        values = {axis: [*self._old_axes.get(axis, ()), *given] for axis, given in after.axes.items()}
        for entry in entries:
            for axis, value in entry.cell.items():
                values.setdefault(axis, []).append(value)
        self._ranks = {
            axis: {value: rank for rank, value in enumerate(oldest_first(seen))}
            for axis, seen in values.items()
        }
        self._lines: dict[frozenset[str], dict[Place, list[Entry]]] = {}

    def nearest(self, entry: Entry) -> Entry | None:
        """Return the nearest older cell that passes, or else the nearest that fails only some of these tests."""
        passing = self._nearest(entry, lambda other: other.outcome is Outcome.PASS)
        return passing or self._nearest(entry, lambda other: _fails_less(other, entry))

    def _nearest(self, entry: Entry, fits: Callable[[Entry], bool]) -> Entry | None:
        # An axis with a new value is the likeliest cause, so those are tried first.
        new = [axis for axis, value in entry.cell.items() if value not in self._old_axes.get(axis, ())]
        for choices in ([[axis] for axis in new], [new], [[axis] for axis in entry.cell]):
            older = [
                (sum(steps), other)
                for axes in choices
                for other in self._along(frozenset(axes), entry)
                if fits(other)
                and min(steps := self._steps(other, entry, axes), default=-1) >= 0
                and any(steps)
            ]
            if older:
                return min(older, key=lambda pair: pair[0])[1]
        return None

    def _steps(self, old: Entry, new: Entry, axes: list[str]) -> list[int]:
        return [self._ranks[axis][new.cell[axis]] - self._ranks[axis][old.cell[axis]] for axis in axes]

    def _along(self, axes: frozenset[str], entry: Entry) -> list[Entry]:
        """Return the cells that differ from this one on those axes alone."""

        def line(one: Entry) -> Place:
            return one.case, tuple((axis, "" if axis in axes else value) for axis, value in one.place[1])

        if axes not in self._lines:
            self._lines[axes] = defaultdict(list)
            for other in self._candidates:
                self._lines[axes][line(other)].append(other)
        return self._lines[axes][line(entry)]
