"""Compare what is the same in every run of one environment. Whatever varies between such runs is left out."""

import base64
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.phrases import counted
from orchestrator.model.quantity import ARRAY_FILES, MOST_ARRAYS, Difference, Measurement, Quantity
from orchestrator.model.size import show_size
from orchestrator.search.compare.text import TextLine, VaryingText, numbers_in, read_lines, skeleton

ROUNDING = 1e-4
"""A relative change up to this size may be rounding."""
FAR_LESS = 100
"""It is taken for rounding if the ends differ by this many times more."""
SLACK = 10
"""Numbers that wobble in their last digits have to move by this many times their wobble."""
CLOCK = 1e9
"""A number this large that wobbles is likelier to be the time of day."""
MOST_SHOWN, LONGEST_SHOWN = 3, 200

Floats = NDArray[np.float64]

_SAFETENSORS = {"BOOL": "?", "C64": "<c8", "BF16": "<u2"} | {
    f"{letter}{bits}": f"<{letter.lower()}{bits // 8}" for letter in "FIU" for bits in (8, 16, 32, 64)
}


class Array(NamedTuple):
    elements: NDArray[Any]
    """Flat. A complex number is two of them, and a record or a string is its bytes."""
    shape: tuple[int, ...]
    dtype: str = ""


class Unreadable(Exception):
    """The message completes a sentence about the file."""


def read_arrays(content: bytes, name: str) -> dict[str, Array]:
    try:
        if name.lower().endswith(".safetensors"):
            return _safetensors(content)
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: _array(loaded)}
        if sum(member.file_size for member in loaded.zip.infolist()) > MOST_ARRAYS:
            raise Unreadable(f"is over the limit of {show_size(MOST_ARRAYS)} once it is unpacked")
        return {key: _array(np.asarray(loaded[key])) for key in loaded.files}
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "pickle" in str(error):
            raise Unreadable("holds pickled objects, and reading those can run any code") from None
        raise Unreadable(f"is damaged, or of a type that cannot be read ({error})") from None


def _array(array: NDArray[Any], dtype: str = "") -> Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    elif flat.dtype.kind not in "biuf":
        flat = flat.view(np.uint8)
    return Array(flat, array.shape, dtype or str(array.dtype))


def _safetensors(content: bytes) -> dict[str, Array]:
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in dict(json.loads(content[8:start])).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            # numpy has no floats of 8 bits, so those are compared as codes.
            code = "u1" if entry["dtype"].startswith("F8") else _SAFETENSORS[entry["dtype"]]
            array = np.frombuffer(content[start + first : start + last], code).reshape(entry["shape"])
            if entry["dtype"] == "BF16":
                array = (array.astype(np.uint32) << 16).view(np.float32)
            arrays[name] = _array(array, entry["dtype"])
    return arrays


@dataclass(frozen=True)
class Values:
    arrays: dict[str, Array]
    lines: Sequence[TextLine] = ()
    rows: dict[str, list[int]] = field(default_factory=dict)
    """For each name in a text, these are the lines that its numbers are on."""

    @cached_property
    def skeletons(self) -> list[tuple[str, str]]:
        return [(line.place, skeleton(line.text)) for line in self.lines]

    def numbers(self, name: str) -> Floats:
        return self.arrays[name].elements.astype(np.float64)


@dataclass(frozen=True)
class Wobble:
    ignored: NDArray[np.bool_] | bool = False
    slack: float = 0.0
    is_erratic: bool = False
    """Whether even its shape varies, or which of its numbers are finite."""


@dataclass(frozen=True)
class _Moved:
    name: str
    size: float
    """The relative change. Infinite for a NaN, a shape or a dtype."""
    positions: Sequence[int] = ()
    """The first of these moved most. There are none if the arrays cannot be lined up."""
    other_name: str | None = None


@dataclass(frozen=True)
class Steady:
    quantity: Quantity
    groups: tuple[tuple[Measurement, ...], ...] = ()
    """Each has the runs of one environment. The noise is learnt from them."""
    floor: float = 0.0
    _values: dict[Measurement, Values] = field(default_factory=dict, compare=False, repr=False)

    def between(self, good: Measurement, bad: Measurement) -> "Steady":
        """Return a scale that passes over rounding, if these ends differ by far more."""
        size = max((moved.size for moved in self._moved(self.values(good), self.values(bad))), default=0.0)
        return replace(self, floor=min(size / FAR_LESS, ROUNDING))

    def values(self, measurement: Measurement) -> Values:
        """Raises `Unreadable`."""
        if measurement not in self._values:
            if self._suffix in ARRAY_FILES:
                found = Values(read_arrays(base64.b64decode(measurement.text), self.quantity.detail))
            else:
                lines = self.text.without(read_lines(measurement.text, self._suffix))
                named = numbers_in(lines)
                arrays = {
                    name: Array(np.array([n for n, _ in numbers]), (len(numbers),))
                    for name, numbers in named.items()
                }
                found = Values(
                    arrays, lines, {name: [row for _, row in numbers] for name, numbers in named.items()}
                )
            self._values[measurement] = found
        return self._values[measurement]

    @cached_property
    def text(self) -> VaryingText:
        groups = () if self._suffix in ARRAY_FILES else self.groups
        return VaryingText.learnt(
            [read_lines(run.text, self._suffix) for run in dict.fromkeys(runs)] for runs in groups
        )

    @cached_property
    def wobbles(self) -> dict[str, Wobble]:
        found: dict[str, Wobble] = {}
        for group in self.groups:
            runs = list(map(self.values, dict.fromkeys(group)))
            for name in dict.fromkeys(
                name for run in runs[: len(runs) * (len(runs) > 1)] for name in run.arrays
            ):
                if wobble := self._wobble(runs, name):
                    found[name] = _joined(found[name], wobble) if name in found else wobble
        return found

    def has_steady_part(self, measurement: Measurement) -> bool:
        """Return whether anything in a measurement is left to compare: a number if it has any, or else a line."""
        values = self.values(measurement)
        if values.arrays:
            return not all(np.all(self.wobbles.get(name, Wobble()).ignored) for name in values.arrays)
        raw = set(read_lines(measurement.text, self._suffix))
        return any(line in raw and line.text.strip("… ") for line in values.lines)

    def ignored(self) -> list[str]:
        names = [name or "a bare number" for name, wobble in self.wobbles.items() if np.any(wobble.ignored)]
        return list(dict.fromkeys(text[:60] for text in [*names, *self.text.examples()] if text))

    def difference(self, before: Measurement, after: Measurement) -> Difference | None:
        if before == after:
            return None
        old, new = self.values(before), self.values(after)
        if moved := list(self._moved(old, new)):
            return _of_values(moved, old, new)
        if old.skeletons != new.skeletons:
            ours, theirs = (_unmatched(a, b) for a, b in ((old, new), (new, old)))
            return Difference("text", _shown(ours), _shown(theirs))
        respelt = [(a, b) for a, b in zip(old.lines, new.lines, strict=True) if a != b and _is_respelt(a, b)]
        ours, theirs = [a for a, _ in respelt], [b for _, b in respelt]
        return Difference("text", _shown(ours), _shown(theirs)) if respelt else None

    @property
    def _suffix(self) -> str:
        return PurePosixPath(self.quantity.detail).suffix.lower() if self.quantity.kind == "file" else ""

    def _wobble(self, runs: Sequence[Values], name: str) -> Wobble | None:
        if len({run.arrays[name].shape if name in run.arrays else None for run in runs}) > 1:
            return Wobble(ignored=True, is_erratic=True)
        first, *others = (run.numbers(name) for run in runs)
        spread = np.max([_gap(first, other) for other in others], axis=0)
        if np.isinf(spread).any():
            return Wobble(spread > 0, is_erratic=True)
        if (tolerance := self._tolerance(first)) is not None:
            return Wobble(spread > tolerance) if np.any(spread > tolerance) else None
        if not spread.any():
            return None
        sizes = _sizes(first, first)
        if np.all((spread <= ROUNDING * sizes) & ((spread == 0) | (sizes < CLOCK))):
            return Wobble(slack=SLACK * float(spread.max()))
        # Where most of an array varies, the rest may have been alike by chance.
        return Wobble(True if np.mean(spread > 0) > 0.5 and spread.size > 8 else spread > 0)

    def _tolerance(self, numbers: Floats) -> Floats | None:
        if self.quantity.tolerance(0) is None:
            return None
        return (self.quantity.atol or 0) + (self.quantity.rtol or 0) * np.abs(np.nan_to_num(numbers))

    def _moved(self, old: Values, new: Values) -> Iterator[_Moved]:
        unusable = {
            name for name, wobble in self.wobbles.items() if wobble.is_erratic and wobble.ignored is True
        }
        names = [name for name in old.arrays | new.arrays if name not in unusable]
        pairs = [(name, name) for name in names if name in old.arrays and name in new.arrays]
        gone, come = ([name for name in names if name not in side.arrays] for side in (new, old))
        if old.lines and new.lines and len(gone) == len(come):
            pairs += zip(gone, come, strict=True)  # The words before the numbers have changed.
        else:
            yield from (_Moved(name, np.inf) for name in gone if _is_missed(name, old, new))
            yield from (_Moved(name, np.inf) for name in come if _is_missed(name, new, old))
        found = list(filter(None, (self._compared(old, new, *pair) for pair in pairs)))
        # A change of words can also move numbers from one name to another.
        if found and not (old.lines and np.array_equal(_in_order(old), _in_order(new), equal_nan=True)):
            yield from found

    def _compared(self, old: Values, new: Values, name: str, other: str) -> _Moved | None:
        if old.arrays[name][1:] != new.arrays[other][1:]:
            return _Moved(name, np.inf, other_name=other)
        a, b = old.numbers(name), new.numbers(other)
        gap, wobble = _gap(a, b), _joined(*(self.wobbles.get(key, Wobble()) for key in (name, other)))
        if old.arrays[name].elements.dtype.kind in "iu":
            gap = np.maximum(gap, old.arrays[name].elements != new.arrays[other].elements)
        sizes = np.where(gap > 0, gap / np.maximum(_sizes(a, b), np.finfo(float).tiny), 0)
        if (tolerance := self._tolerance(a)) is not None:
            counts = gap > tolerance
        else:
            are_counts = (a == np.round(a)) & (b == np.round(b)) & (np.abs(a) < 2**24)
            counts = (gap > wobble.slack) & ((sizes > self.floor) | are_counts)
        if np.shape(wobble.ignored) in ((), counts.shape):
            counts &= ~np.asarray(wobble.ignored) | (np.isinf(gap) & (not wobble.is_erratic))
        positions = np.flatnonzero(counts)
        if not positions.size:
            return None
        worst = int(positions[sizes[positions].argmax()])
        return _Moved(name, float(sizes[worst]), [worst, *positions[positions != worst].tolist()], other)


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
    return np.maximum(sizes, np.median(sizes)) if sizes.size else sizes


def _joined(a: Wobble, b: Wobble) -> Wobble:
    shapes = {np.shape(wobble.ignored) for wobble in (a, b)} - {()}
    everything = a.ignored is True or b.ignored is True or len(shapes) > 1
    return Wobble(
        True if everything else a.ignored | b.ignored, max(a.slack, b.slack), a.is_erratic or b.is_erratic
    )


def _is_missed(name: str, having: Values, lacking: Values) -> bool:
    """Return whether a number is a result that one side lacks, and not part of a message that it does not print."""
    if not (name and having.lines) or having.lines[having.rows[name][0]].place:
        return True
    return any(re.search(rf"\b{re.escape(name)}\b", line.text) for line in lacking.lines)


def _in_order(values: Values) -> list[float]:
    """Return a text's numbers in the order in which they were printed."""
    return [
        n
        for line in values.lines
        for numbers in numbers_in([TextLine(line.text, "all")]).values()
        for n, _ in numbers
    ]


def _is_respelt(a: TextLine, b: TextLine) -> bool:
    return np.array_equal(_in_order(Values({}, [a])), _in_order(Values({}, [b])), equal_nan=True)


def _unmatched(ours: Values, theirs: Values) -> list[TextLine]:
    known = set(theirs.skeletons)
    lines = list(zip(ours.lines, ours.skeletons, strict=True))
    own = [line for line, shape in lines if shape not in known]
    if own or known != set(ours.skeletons):
        return own
    return [line for at, (line, shape) in enumerate(lines) if theirs.skeletons[at : at + 1] != [shape]]


def _shown(lines: Sequence[Any]) -> str:
    texts = [
        text if len(text := str(line)) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"
        for line in lines[:MOST_SHOWN]
    ]
    more = [f"(and {len(lines) - MOST_SHOWN:,} more)"] if len(lines) > MOST_SHOWN else []
    return "\n".join(texts + more) if lines else "(nothing)"


def _of_values(moved: Sequence[_Moved], old: Values, new: Values) -> Difference:
    names = [change.name for change in moved], [change.other_name or change.name for change in moved]
    before, after = (_places(side, its, moved) for side, its in zip((old, new), names, strict=True))
    difference = Difference("values", _shown(before), _shown(after))
    # The first number that is printed is likelier than the largest change to be what the user watches.
    first = next((change for change in moved if change.positions), None)
    if not first:
        return difference
    at = first.positions[0]
    a, b = float(old.numbers(first.name)[at]), float(new.numbers(first.other_name or first.name)[at])
    difference = replace(difference, name=first.name, position=at)
    return replace(difference, old=a, new=b) if np.isfinite([a, b]).all() else difference


def _places(values: Values, names: Sequence[str], moved: Sequence[_Moved]) -> list[str]:
    """Describe each place that moved: by its line in a text, and else by its index in an array."""
    places = []
    for name, change in zip(names, moved, strict=True):
        if name not in values.arrays:
            places.append(f"{name or 'the number'}: absent")
            continue
        array, rows = values.arrays[name], values.rows.get(name, [])
        is_listed = bool(rows and values.lines[rows[0]].place) and (len(rows) > 1 or not change.positions)
        if rows and not is_listed and (change.positions or len(set(rows)) == 1):
            places += [str(values.lines[rows[at]]) for at in change.positions or [0]]
        elif not change.positions:
            places.append(
                f"{name}: shape {array.shape}, {array.dtype}"
                if array.dtype
                else f"{name}: {counted(len(rows), 'number')}"
            )
        else:
            at, size = change.positions[0], int(np.prod(array.shape))
            index = np.unravel_index(at * size // array.elements.size, array.shape)
            share = f"   ({len(change.positions):,} of {array.elements.size:,} differ)" if size > 1 else ""
            where = f"[{', '.join(map(str, index))}]" if index else ""
            places.append(f"{name}{where}: {array.elements[at]!s}{share}")
    return list(dict.fromkeys(places))
