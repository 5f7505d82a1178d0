"""Say where two measurements differ, in a few short lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from orchestrator.model.phrases import counted
from orchestrator.model.quantity import Difference, ShiftKind
from orchestrator.search.compare.text import PLACE, shared_start, shown
from orchestrator.search.compare.values import Values

MOST_SHOWN, LONGEST_SHOWN = 3, 200
MOST_MOVED = 1000
"""A comparison stops once this many names have moved."""
_THOUSANDS = re.compile(r"\d,\d{3}\b")


@dataclass(frozen=True)
class Moved:
    name: str
    size: float
    """The relative change. Infinite for a NaN, a shape or a dtype."""
    positions: Sequence[int] = ()
    """The first of these moved most. There are none if the arrays cannot be lined up."""
    other_name: str | None = None


def of_values(moved: Sequence[Moved], old: Values, new: Values) -> Difference:
    others = [change.name if change.other_name is None else change.other_name for change in moved]
    before, after = _places(old, [change.name for change in moved], moved), _places(new, others, moved)
    difference = of_lines(before, after, "values", is_whole=len(moved) < MOST_MOVED)
    # The first number that is printed is likelier than the largest change to be what the user watches.
    first, other = next((pair for pair in zip(moved, others, strict=True) if pair[0].positions), (None, ""))
    if not first:
        return difference
    at = first.positions[0]
    a, b = float(old.numbers(first.name)[at]), float(new.numbers(other)[at])
    has_size = not old.lines or (
        (first.name.lower(), old.unit_of(first.name, at)) == (other.lower(), new.unit_of(other, at))
        and not _THOUSANDS.search(f"{old.line_of(first.name, at)} {new.line_of(other, at)}")
    )
    difference = replace(difference, name=first.name, position=at, has_size=has_size)
    return replace(difference, old=a, new=b) if np.isfinite([a, b]).all() else difference


def of_text(old: Values, new: Values) -> Difference:
    return of_lines(_unmatched(old, new), _unmatched(new, old))


def of_form(before: str, after: str) -> Difference:
    """Describe texts that look the same on a terminal."""
    lines = zip_longest(before.splitlines(keepends=True), after.splitlines(keepends=True), fillvalue="")
    pairs = [(a, b) for a, b in lines if a != b]
    return of_lines([repr(a) for a, _ in pairs], [repr(b) for _, b in pairs])


def of_lines(
    before: Sequence[str], after: Sequence[str], kind: ShiftKind = "text", *, is_whole: bool = True
) -> Difference:
    def listed(ours: Sequence[str], theirs: Sequence[str]) -> str:
        texts = [_clipped(line, "".join(theirs[at : at + 1])) for at, line in enumerate(ours[:MOST_SHOWN])]
        count = f"{len(ours) - MOST_SHOWN:,}" if is_whole else "many"
        return "\n".join(texts + [f"(and {count} more)"] * (len(ours) > MOST_SHOWN)) or "(nothing)"

    return Difference(kind, listed(before, after), listed(after, before))


def _clipped(line: str, other: str) -> str:
    """Cut a long line to the part in which it begins to differ from the other."""
    line, other = shown(line), shown(other)
    alike = shared_start(line, other)
    start = alike - LONGEST_SHOWN // 4 if alike > LONGEST_SHOWN * 3 // 4 and len(line) > LONGEST_SHOWN else 0
    return "…" * bool(start) + line[start : start + LONGEST_SHOWN] + "…" * (len(line) > start + LONGEST_SHOWN)


def _unmatched(ours: Values, theirs: Values) -> list[str]:
    skeletons, others = ours.scanned.skeletons, theirs.scanned.skeletons
    if (known := set(others)) != set(skeletons):
        return [line for line, skeleton in zip(ours.lines, skeletons, strict=True) if skeleton not in known]
    return [line for row, line in enumerate(ours.lines) if others[row : row + 1] != [skeletons[row]]]


def _places(values: Values, names: Sequence[str], moved: Sequence[Moved]) -> list[str]:
    """Describe each place that moved: by its line in a text, and else by its index in an array."""
    places = []
    for name, change in zip(names, moved, strict=True):
        if name not in values.arrays:
            places.append(f"{name or 'the number'}: absent")
            continue
        array = values.arrays[name]
        rows = values.rows[values.turns[name]].tolist() if values.lines else []
        is_listed = bool(rows and PLACE in values.line_of(name)) and (len(rows) > 1 or not change.positions)
        if rows and not is_listed and (change.positions or rows[0] == rows[-1]):
            places += [values.lines[rows[at]] for at in change.positions or [0]]
        elif not change.positions:
            shape = f"shape {array.shape}, {array.dtype}" if array.dtype else counted(len(rows), "number")
            places.append(f"{name}: {shape}" if name else shape)
        else:
            at, size = change.positions[0], int(np.prod(array.shape))
            index = np.unravel_index(at * size // array.elements.size, array.shape)
            share = f"   ({len(change.positions):,} of {array.elements.size:,} differ)" if size > 1 else ""
            where = f"[{', '.join(map(str, index))}]" if index else ""
            places.append(f"{name}{where}: {array.elements[at]!s}{share}")
    return list(dict.fromkeys(places))
