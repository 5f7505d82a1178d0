"""Say in a sentence which cells of a case fail."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from orchestrator.model.cell import ABSENT
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, listed
from orchestrator.model.run import Entry
from orchestrator.model.versions import is_version, oldest_first
from orchestrator.report.cell_styles import Failure, Legend, State, tally

Axes = Mapping[str, Sequence[str]]
Box = dict[str, set[str]]
"""A box has a set of values on each axis, and contains every combination of them."""

MOST_CLAUSES = 3


@dataclass(frozen=True)
class BadRange:
    failure: Failure | None
    sentence: str
    state: State


def axes_of(entries: Sequence[Entry], order: Axes) -> dict[str, tuple[str, ...]]:
    """Return the axes and values that these cells have, in the matrix's order."""
    present: dict[str, dict[str, None]] = {axis: {} for axis in order}
    for entry in entries:
        for axis, value in entry.cell.items():
            present.setdefault(axis, {})[value] = None
    return {
        axis: tuple(value for value in dict.fromkeys([*order.get(axis, ()), *values]) if value in values)
        for axis, values in present.items()
        if values
    }


def bad_ranges(entries: Sequence[Entry], order: Axes, legend: Legend) -> list[BadRange]:
    """Return one range for each way in which the cells of a case fail."""
    groups: dict[tuple[Failure | None, bool], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.outcome is Outcome.FAIL:
            signature = entry.failure
            groups[legend[signature] if signature else None, entry.flaky].append(entry)
    axes = axes_of(entries, order)
    passing = [entry for entry in entries if entry.outcome is Outcome.PASS]
    ranges = []
    for (failure, flaky), failing in groups.items():
        known = all(entry.known for entry in failing)
        state = State.FLAKY if flaky else State.KNOWN if known else State.FAIL
        verb = "Fails now and then" if flaky else "Known to fail" if known else "Fails"
        ranges.append(BadRange(failure, f"{verb} {where(failing, passing, entries, axes)}.", state))
    return ranges


def without_failures(entries: Sequence[Entry]) -> str:
    """Return the sentence for a case in which no cell fails."""
    counts = tally(entries)
    passes = counts.pop(State.PASS, 0)
    rest = listed([f"{count:,} {state.plural}" for state, count in counts.items()])
    if not counts:
        return f"Passes in all {passes:,} cells." if passes > 1 else "Passes."
    if not passes and State.FLAKY not in counts:
        return f"Not measured: {rest}."
    return f"Passes in {passes:,} of {counted(len(entries), 'cell')}; {rest}."


def where(chosen: Sequence[Entry], against: Sequence[Entry], everything: Sequence[Entry], axes: Axes) -> str:
    """Describe the `chosen` cells in words that fit none of `against`. If no words do, call them scattered."""
    installable = [entry for entry in everything if entry.outcome is not Outcome.UNINSTALLABLE]
    others = [*installable, *chosen]
    splits = [[list(chosen)], *(_split(chosen, axis) for axis in axes)]
    for parts in sorted((parts for parts in splits if len(parts) <= MOST_CLAUSES), key=len):
        boxes = [_box(part, axes) for part in parts]
        if not any(_inside(entry, box) for box in boxes for entry in against):
            clauses = [_clause(_widened(box, others), axes) for box in boxes]
            return "; and ".join(
                f"with {clause}" if clause else "in every measured cell" for clause in clauses
            )
    clause = _clause(_widened(_box(chosen, axes), others), axes)
    return f"in {len(chosen):,} scattered cells{f', all with {clause}' if clause else ''}"


def _box(entries: Sequence[Entry], axes: Axes) -> Box:
    return {axis: {entry.cell.get(axis, ABSENT) for entry in entries} for axis in axes}


def _inside(entry: Entry, box: Box) -> bool:
    return all(entry.cell.get(axis, ABSENT) in values for axis, values in box.items())


def _split(entries: Sequence[Entry], axis: str) -> list[list[Entry]]:
    """Split cells along an axis. Values stay together if their cells span the same values on the other axes."""
    by_value: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_value[entry.cell.get(axis)].append(entry)
    parts: dict[frozenset[tuple[str, str]], list[Entry]] = defaultdict(list)
    for cells in by_value.values():
        parts[frozenset(pair for entry in cells for pair in entry.cell.items() if pair[0] != axis)] += cells
    return list(parts.values())


def _widened(box: Box, entries: Sequence[Entry]) -> Box:
    """Drop each axis of the box that excludes no cell, as it is not worth mentioning."""
    for axis in reversed(list(box)):
        rest = {name: values for name, values in box.items() if name != axis}
        if not any(
            entry.cell.get(axis, ABSENT) not in box[axis] and _inside(entry, rest) for entry in entries
        ):
            box = rest
    return box


def _clause(box: Box, axes: Axes) -> str:
    return listed([_values(axis, values, axes[axis]) for axis, values in box.items()])


def _values(axis: str, chosen: set[str], every: Sequence[str]) -> str:
    if chosen == {ABSENT}:
        return f"no {axis}"
    words = []
    ordered = oldest_first([*every, *chosen])
    for (taken, versions), group in groupby(ordered, lambda value: (value in chosen, is_version(value))):
        values = list(group)
        if taken:
            words += [f"{values[0]} to {values[-1]}"] if versions and len(values) > 2 else values
    return f"{axis} {listed(words, 'or')}"
