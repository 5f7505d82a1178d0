"""What changed from one run of a matrix to the next."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product

from orchestrator.matrix.history import History, Neighbours
from orchestrator.model.cell import ABSENT
from orchestrator.model.lock import Move, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.model.signature import in_a_line
from orchestrator.model.versions import oldest_first

_UNMEASURED = (Outcome.SKIP, Outcome.UNINSTALLABLE)


@dataclass(frozen=True)
class Shift:
    """One cell in two runs."""

    before: Entry | None
    """The same cell, or the one whose place it took. None for a cell that had not been run before."""
    after: Entry
    neighbour: Entry | None = None
    """If a failing cell has no earlier result, this is the nearest older cell without its failure.

    In `already_seen`, it is the earlier result that had the failure.
    """
    new: frozenset[str] = frozenset()
    """In `newly_failing`, the `line` of each failure that is new."""
    broke: bool = False
    """In `newly_failing`, whether the earlier result or the neighbour passed what now fails."""

    @property
    def summary(self) -> str:
        """Return the failure or the reason in a line. Of a suite, it quotes a new failure."""
        if failure := self.after.failure:
            new = failure.quoted(line for line in failure.tests if line in self.new)
            if new and (known := len(failure.tests) - len(new)):
                return in_a_line(new, f"beside {counted(known, 'known failure')}")
        return self.after.probe.summary if self.after.probe else ""

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """Return what differs from the neighbour's lock, or else from the cell's own earlier one."""
        earlier = self.neighbour or self.before
        old = earlier.probe.lock if earlier and earlier.probe else None
        new = self.after.probe.lock if self.after.probe else None
        return moves(old, new) if old and new else ()


@dataclass(frozen=True)
class Comparison:
    """The cells that changed, by kind. A cell is in at most one kind, not counting `unexpected_passes`."""

    newly_failing: tuple[Shift, ...] = ()
    """Cells with a new failure, and those that passed and can no longer be installed."""
    newly_fixed: tuple[Shift, ...] = ()
    changed: tuple[Shift, ...] = ()
    lost: tuple[Shift, ...] = ()
    """Cells that were measured last run, and are not now, as a whole or in some of their tests."""
    unexpected_passes: tuple[Shift, ...] = ()
    """Cells that are declared to fail and pass, whether or not that is new."""
    already_seen: tuple[Shift, ...] = ()
    """Cells that had no result last run, and fail as they or their neighbours did before."""


def compare(history: History, after: Run) -> Comparison:
    before = history.last
    earlier = {entry.place: entry for entry in (before.entries if before else ()) if entry.probe}
    better, replaced = BetterCells(history, before, after), _replacements(before, after)
    failing, fixed, changed, lost, unexpected, seen = [], [], [], [], [], []
    for entry in after.entries:
        if entry.probe is None or entry.stale:
            continue
        same = earlier.get(entry.place)
        old = same or _predecessor(entry, earlier, replaced)
        shift = Shift(old, entry)
        if entry.declared and entry.outcome is Outcome.PASS:
            unexpected.append(shift)
        is_failing = entry.outcome is Outcome.FAIL and not entry.known
        precedents = history.precedents(entry) if is_failing else {}
        new = frozenset(line for line, precedent in precedents.items() if not precedent)
        # A night on which something went wrong on our side says nothing about the cell.
        last = history.measurement(old.place) if old and old.outcome is Outcome.ERROR else old
        if new:
            failing.append(_new_failure(Shift(same, entry, new=new), history, better))
        elif broke := _no_longer_installs(entry, last, history, better):
            failing.append(broke)
        elif last and (history.skips_more(entry, last) or (last.measured and entry.outcome in _UNMEASURED)):
            lost.append(Shift(last, entry))
        elif old and _result(old) == _result(entry):
            continue
        elif is_failing and not (same and same.measured) and not (old and old.failure):
            seen.append(Shift(same, entry, next(reversed(precedents.values()), None)))
        elif old is None or old.outcome is None:
            continue
        elif mended := _mended(entry, old, history):
            fixed.append(Shift(mended, entry))
        else:
            changed.append(shift)
    return Comparison(*map(tuple, (failing, fixed, changed, lost, unexpected, seen)))


def incompleteness(run: Run, comparison: Comparison) -> str | None:
    """Say why a run must not pass for a clean one."""
    outcomes = {entry.outcome for entry in run.entries if entry.outcome and not entry.stale}
    if Outcome.ERROR in outcomes:
        return "some cells ended in an error on our side"
    if run.entries and not any(outcome.measured for outcome in outcomes):
        return "nothing was measured"
    if untested := _untested_cases(run):
        return f"{untested[0]} tested nothing in any cell"
    return (
        "cells or tests that were measured last run were skipped or not installed"
        if comparison.lost
        else None
    )


class BetterCells:
    """A search for better cells in both runs: when `latest` moves on, yesterday's release is only in the earlier."""

    def __init__(self, history: History, before: Run | None, after: Run) -> None:
        self._history, self._runs = history, [before, after] if before else [after]

    def nearest(self, entry: Entry, lines: frozenset[str] = frozenset()) -> Entry | None:
        """Return the nearest older cell that passes the tests with these lines, or else some of them.

        Without lines, all the cell's failures count. The last resort is a cell in which nothing fails.
        """
        tests: list[Callable[[Entry], bool]] = [lambda other: not other.failure]
        if entry.failure and entry.failure.tests:
            passes = partial(self._history.passes_instead, failing=entry, only=lines)
            tests = [passes, partial(passes, which=any), *tests]
        # An axis with a new value is the likeliest cause, so those are tried first.
        new = [axis for axis, value in entry.cell.items() if value not in self._runs[0].axes.get(axis, ())]
        tiers = [[axis] for axis in new], [new], [[axis] for axis in entry.cell]
        for fits in tests:
            for choices in tiers:
                if found := self._neighbours.nearest_older(entry, choices, fits):
                    return found
        return None

    @cached_property
    def _neighbours(self) -> Neighbours:
        newest = {entry.place: entry for run in self._runs for entry in run.entries if entry.measured}
        return Neighbours(newest.values(), self._runs)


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


def _new_failure(shift: Shift, history: History, better: BetterCells) -> Shift:
    """Return the shift with what it is measured against: the cell's own last result, or else a neighbour."""
    entry, own = shift.after, history.measurement(shift.after.place)
    shift = replace(shift, before=own) if own else replace(shift, neighbour=better.nearest(entry, shift.new))
    earlier = own or shift.neighbour
    broke = earlier and (not earlier.failure or history.passes_instead(earlier, entry, any, shift.new))
    return replace(shift, broke=bool(broke))


def _no_longer_installs(
    entry: Entry, last: Entry | None, history: History, better: BetterCells
) -> Shift | None:
    """Return the shift of a cell that passed and cannot be installed, or of a new one that does not build."""
    if entry.outcome is not Outcome.UNINSTALLABLE or entry.declared or not history.last:
        return None
    if last:
        return Shift(last, entry, broke=True) if last.outcome is Outcome.PASS else None
    older = better.nearest(entry) if history.observed(entry).failed_build else None
    return Shift(None, entry, older, broke=True) if older else None


def _mended(entry: Entry, old: Entry, history: History) -> Entry | None:
    """Return the failing result that this pass follows. A flaky pass mends nothing."""
    if entry.outcome is not Outcome.PASS or entry.flaky:
        return None
    measured = old if old.measured else history.measurement(old.place)
    return measured if measured and measured.failure and history.passes_instead(entry, measured) else None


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


def _result(entry: Entry) -> tuple[Outcome | None, str | None]:
    return entry.outcome, entry.failure.mark if entry.failure else None
