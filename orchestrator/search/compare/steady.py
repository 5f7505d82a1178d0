"""Compare what is the same in every run of one environment. Only what was seen to vary is left out."""

import base64
import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.quantity import ARRAY_FILES, VERSION, Difference, Measurement, Quantity
from orchestrator.search.compare.showing import MOST_MOVED, Moved, of_form, of_lines, of_text, of_values
from orchestrator.search.compare.text import LENGTH, PLACE
from orchestrator.search.compare.values import Floats, Values, read_arrays
from orchestrator.search.compare.varying import GAP, VaryingText

ROUNDING = 1e-4
"""A relative change up to this size may be rounding."""
FAR_LESS = 100
"""It is taken for rounding if the ends differ by this many times more."""
SLACK = 10
"""A change has to be this many times what repeats have shown: in size for last digits, in number for stray places."""
CLOCK = 1e9
"""A number this large that wobbles is likelier to be the time of day."""

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Wobble:
    """How the numbers of one name vary between runs."""

    ignored: Flags | bool = False
    is_erratic: bool = False
    """Whether even its shape varies, or which of its numbers are finite."""
    slight: Flags | bool = False
    share: float = 0.0
    """The slight ones vary only in their last digits, by at most this share of their size."""
    strays: int = 0
    usual: Floats = field(default_factory=lambda: np.zeros(0))
    """So many places varied in one environment and not in another, between these values. Rounded times do that."""

    def explains(self, a: Floats, b: Floats, gap: Floats, sizes: Floats) -> Flags:
        """Return which of the differences between two runs are noise."""
        # Where several last digits wobble, any other may do so next.
        reach = np.where(self.slight, sizes, np.abs(a) * (np.sum(self.slight) > 2) * ~_are_counts(a, b))
        found: Flags = gap <= SLACK * self.share * np.nan_to_num(reach, posinf=0)
        found |= self.ignored & (np.isfinite(gap) | self.is_erratic)
        strays = ~found & np.isfinite(gap) & (np.isin(a, self.usual) | np.isin(b, self.usual))
        return found | strays if 1 < self.strays >= strays.sum() / SLACK else found


class Steady:
    def __init__(
        self,
        quantity: Quantity,
        groups: Sequence[Sequence[Measurement]] = (),
        text: VaryingText | None = None,
    ) -> None:
        """Each group has runs of one environment. The noise is learnt from them, beyond what `text` knows."""
        self.quantity, self.floor = quantity, 0.0
        self.groups = tuple(dict.fromkeys(tuple(dict.fromkeys(group)) for group in groups))
        self._suffix = PurePosixPath(quantity.detail).suffix.lower() if quantity.kind == "file" else None
        self._varying = [group for group in self.groups if len(group) > 1]
        texts = ([run.text for run in group] for group in self._varying if self._suffix not in ARRAY_FILES)
        self._text = (text or VaryingText(self._suffix)).knowing(texts)
        self._values: dict[Measurement, Values] = {}
        self._wobbles: dict[tuple[str, tuple[int, ...]], Wobble] = {}
        self._differences: dict[tuple[Measurement, Measurement, float], Difference | None] = {}

    def knowing(self, *groups: Sequence[Measurement]) -> "Steady":
        """Return a scale that has also learnt from these runs."""
        is_known = all(tuple(dict.fromkeys(group)) in self.groups for group in groups)
        return self if is_known else Steady(self.quantity, (*self.groups, *groups), self._text)

    def between(self, good: Measurement, bad: Measurement) -> "Steady":
        """Return a scale that passes over rounding, if these ends differ by far more."""
        scale = copy(self)
        scale.floor = 0.0
        moved = scale._moved(*map(self.values, _with_shared_versions(good, bad)))
        scale.floor = min(max((change.size for change in moved), default=0.0) / FAR_LESS, ROUNDING)
        return scale

    def values(self, measurement: Measurement) -> Values:
        """Raises `Unreadable`."""
        if measurement not in self._values:
            self._values[measurement] = (
                Values(read_arrays(base64.b64decode(measurement.text), self.quantity.detail))
                if self._suffix in ARRAY_FILES
                else Values.of_lines(self._text.lines(measurement.text))
            )
        return self._values[measurement]

    def wobble(self, values: Values, name: str) -> Wobble:
        """Return how a name's numbers vary, in the environments where it has the shape that it has here."""
        key = name, values.arrays[name].shape
        if key not in self._wobbles and name in self._varying_names:
            groups = [[self.values(run) for run in group] for group in self.groups]
            shapes = [
                {run.arrays[name].shape if name in run.arrays else None for run in runs} for runs in groups
            ]
            if any(len(found) > 1 for found in shapes):
                self._wobbles[key] = Wobble(ignored=True, is_erratic=True)
            else:
                alike = (runs for runs, found in zip(groups, shapes, strict=True) if found == {key[1]})
                self._wobbles[key] = self._wobble([[run.numbers(name) for run in runs] for runs in alike])
        return self._wobbles.get(key, _STILL)

    def has_steady_part(self, measurement: Measurement) -> bool:
        """Return whether anything in a measurement is left to compare: a number if it has any, or else a line."""
        values = self.values(measurement)
        noisy = [
            self.wobble(values, name).ignored | values.durations(name)
            for name in values.arrays
            if not name.startswith(LENGTH) and not np.all(values.durations(name))
        ]
        if noisy:
            return not all(map(np.all, noisy))
        return any(GAP not in line and line.strip() and not line.startswith(LENGTH) for line in values.lines)

    def ignored(self) -> list[str]:
        firsts = [self.values(group[0]) for group in self._varying]
        names = [
            name or "a bare number"
            for values in firsts
            for name in islice(filter(self._varying_names.__contains__, values.arrays), MOST_MOVED)
            if np.any(self.wobble(values, name).ignored)
        ]
        return list(dict.fromkeys(text[:60] for text in [*names, *self._text.examples()] if text))[
            :MOST_MOVED
        ]

    def difference(self, before: Measurement, after: Measurement) -> Difference | None:
        key = *_with_shared_versions(before, after), self.floor
        if key not in self._differences:
            self._differences[key] = None if key[0] == key[1] else self._difference(*key[:2])
        found = self._differences[key]
        if found and before.unit != after.unit:
            units = f"{found.before} {before.unit}".strip(), f"{found.after} {after.unit}".strip()
            return replace(found, before=units[0], after=units[1], has_size=False)
        return found

    def _difference(self, before: Measurement, after: Measurement) -> Difference | None:
        old, new = self.values(before), self.values(after)
        if moved := self._moved(old, new):
            return of_values(moved, old, new)
        if old.scanned.skeletons != new.scanned.skeletons:
            return of_text(old, new)
        if respelt := sorted(_respelt(old, new) - self._varying_spellings):
            rows = list(dict.fromkeys(old.rows[respelt].tolist()))
            return of_lines([old.lines[row] for row in rows], [new.lines[row] for row in rows])
        # Colours, line ends and what is drawn over count only in an output of which no byte has varied.
        is_plain = self._suffix not in (*ARRAY_FILES, ".json", ".csv", ".tsv")
        is_form = is_plain and not self._varying and old.lines == new.lines
        return of_form(before.text, after.text) if is_form else None

    @cached_property
    def _repeats(self) -> list[tuple[Values, Values]]:
        return [(self.values(first), self.values(run)) for first, *others in self._varying for run in others]

    @cached_property
    def _varying_names(self) -> set[str]:
        return {
            name for a, b in self._repeats for name in a.arrays | b.arrays if not _is_same(a, name, b, name)
        }

    @cached_property
    def _varying_spellings(self) -> set[int]:
        """The numbers that vary only in digits that a float does not hold."""
        return {turn for pair in self._repeats for turn in _respelt(*pair)}

    def _wobble(self, groups: Sequence[Sequence[Floats]]) -> Wobble:
        if not groups:
            return _STILL
        spreads = np.array([np.max([_gap(runs[0], run) for run in runs], axis=0) for runs in groups])
        tolerances = [self._tolerance(runs[0]) for runs in groups]
        sizes = np.array([_sizes(runs[0], runs[0]) for runs in groups])
        if tolerances[0] is None:
            counts = np.array([_are_counts(*runs) for runs in groups])
            varied = (spreads > 0) & ((spreads > ROUNDING * sizes) | (sizes >= CLOCK) | counts)
        else:
            varied = spreads > np.array(tolerances)
        ignored = np.logical_or.reduce(varied)
        slight = np.logical_or.reduce(spreads > 0) & ~ignored
        shares = spreads[:, slight] / np.maximum(sizes[:, slight], _TINY)
        share = float(shares.max(initial=0.0)) if tolerances[0] is None else 0.0
        usual = np.concatenate([run[at] for runs, at in zip(groups, varied, strict=True) for run in runs])
        strays = int(np.sum(ignored & ~varied.all(axis=0)))
        return Wobble(ignored, bool(np.isinf(spreads).any()), slight, share, strays, usual)

    def _tolerance(self, numbers: Floats) -> Floats | None:
        if self.quantity.tolerance(0) is None:
            return None
        return (self.quantity.atol or 0) + (self.quantity.rtol or 0) * np.abs(np.nan_to_num(numbers))

    def _moved(self, old: Values, new: Values) -> list[Moved]:
        gone, come = (
            [
                name
                for name in having.arrays
                if name not in lacking.arrays and self.wobble(having, name).ignored is not True
            ]
            for having, lacking in ((old, new), (new, old))
        )
        pairs, missed = [(name, name) for name in old.arrays if name in new.arrays], []
        if old.lines and new.lines and len(gone) == len(come):
            pairs += zip(gone, come, strict=True)  # The words before the numbers have changed.
        else:
            missed = [Moved(name, np.inf) for name in (*_missed(gone, old, new), *_missed(come, new, old))]
        # A change of words can also move numbers from one name to another.
        if old.lines and np.array_equal(old.scanned.numbers, new.scanned.numbers, equal_nan=True):
            pairs = []
        found = filter(None, (self._compared(old, new, *pair) for pair in pairs))
        return [*missed, *islice(found, MOST_MOVED)][:MOST_MOVED]

    def _compared(self, old: Values, new: Values, name: str, other: str) -> Moved | None:
        if _is_same(old, name, new, other):
            return None
        wobbles = self.wobble(old, name), self.wobble(new, other)
        if old.arrays[name][1:] != new.arrays[other][1:]:
            is_noise = any(wobble.ignored is True for wobble in wobbles)
            return None if is_noise else Moved(name, np.inf, other_name=other)
        a, b = old.numbers(name), new.numbers(other)
        gap, sizes = _gap(a, b), _sizes(a, b)
        if old.arrays[name].elements.dtype.kind in "iu":
            gap = np.maximum(gap, old.arrays[name].elements != new.arrays[other].elements)
        with np.errstate(over="ignore"):
            shares = gap / np.maximum(sizes, _TINY)
        tolerance = self._tolerance(a)
        counts = (
            (gap > 0) & ((shares > self.floor) | _are_counts(a, b)) if tolerance is None else gap > tolerance
        )
        for wobble in wobbles[: 1 + (name != other)]:
            if wobble is not _STILL:
                counts &= ~wobble.explains(a, b, np.where(counts, gap, 0), sizes)
        positions = np.flatnonzero(counts)
        if not positions.size:
            return None
        worst = int(positions[shares[positions].argmax()])
        return Moved(name, float(shares[worst]), [worst, *positions[positions != worst].tolist()], other)


_STILL = Wobble()
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class LikeBefore:
    """By this yardstick, any difference from one measurement is the change in question."""

    scale: Steady
    before: Measurement
    counts_text: bool

    def has_moved(self, measurements: Sequence[Measurement]) -> bool:
        found = self.scale.difference(self.before, measurements[0])
        return found is not None and (self.counts_text or found.kind != "text")

    def is_clear(self, measurements: Sequence[Measurement]) -> bool:
        return True


def _gap(a: Floats, b: Floats) -> Floats:
    """Return the distances. One NaN equals another, and is infinitely far from any number."""
    with np.errstate(all="ignore"):
        gap = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


def _sizes(a: Floats, b: Floats) -> Floats:
    """Return what each change is relative to. A number near zero has the rounding errors of its neighbours."""
    sizes: Floats = np.maximum(*(np.abs(np.nan_to_num(array, posinf=0, neginf=0)) for array in (a, b)))
    rounded = sizes[(sizes != np.round(sizes)) & (sizes < CLOCK)]
    return np.maximum(sizes, np.median(rounded)) if rounded.size else sizes


def _are_counts(*runs: Floats) -> Flags:
    """Return which places hold whole numbers that are too small to be so by rounding."""
    found: Flags = np.all([(run == np.round(run)) & (np.abs(run) < 2**24) for run in runs], axis=0)
    return found


def _is_same(old: Values, name: str, new: Values, other: str) -> bool:
    a, b = old.arrays.get(name), new.arrays.get(other)
    return bool(a and b and a[1:] == b[1:] and a.elements.tobytes() == b.elements.tobytes())


def _missed(names: Sequence[str], having: Values, lacking: Values) -> Iterator[str]:
    """Yield the names that are results which one side lacks, and not part of a message that it does not print."""
    text = " ".join(set(lacking.scanned.skeletons)) if names else ""
    words = {*re.findall(r"\w+", text), *re.findall(r"\w+(?:\.\w+)*", text)}
    return (
        name
        for name in names
        if not (name and having.lines) or name in words or PLACE in having.line_of(name)
    )


def _respelt(old: Values, new: Values) -> set[int]:
    """Return the turns of the numbers that are equal, and written in another way. The skeletons have to be equal."""
    a, b = old.scanned, new.scanned
    return set(np.flatnonzero((a.spellings != b.spellings) & (_gap(a.numbers, b.numbers) == 0)).tolist())


def _with_shared_versions(before: Measurement, after: Measurement) -> tuple[Measurement, Measurement]:
    """Put back each hidden version that the other side prints as well. It only happened to be an installed one."""

    def restored(ours: Measurement, theirs: Measurement) -> Measurement:
        parts = ours.text.split(VERSION) if ours.versions else []
        if len(parts) != len(ours.versions) + 1:
            return ours
        hidden = [
            (part[-12:].rpartition("\n")[2], version)
            for part, version in zip(parts, ours.versions, strict=False)
        ]
        printed = {
            pair for pair in set(hidden) if re.search(rf"{re.escape(''.join(pair))}(?!\.?\d)", theirs.text)
        }
        fillings = [pair[1] if pair in printed else VERSION for pair in hidden]
        return Measurement("".join(map(str.__add__, parts, [*fillings, ""]))) if printed else ours

    return restored(before, after), restored(after, before)
