"""The numbers of one measurement by their names, from a file of arrays or from lines of text."""

import io
import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.quantity import MOST_MEASURED
from orchestrator.model.size import show_size
from orchestrator.search.compare.text import NUMBER, PLACE, Scan, scan

_NAME = re.compile(rf"{NUMBER}|([^\W\d]\w*+(?>\.[^\W\d]\w*+)*+)(?!\()|[\w.]+")
_UNIT = re.compile(rf"([$€£¥]?){NUMBER} ?((?:[^\W\d]|[%°/])*)")
_DURATION = re.compile(
    rf"(?<={NUMBER}:){NUMBER}|{NUMBER}"
    rf"(?=:{NUMBER}| ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|min(?:utes?)?|[A-Za-z]{{2,8}}/s)\b)"
)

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
        if sum(member.file_size for member in loaded.zip.infolist()) > MOST_MEASURED:
            raise Unreadable(f"is over the limit of {show_size(MOST_MEASURED)} once it is unpacked")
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
    lines: Sequence[str] = ()
    scanned: Scan = field(default_factory=lambda: scan(()))
    turns: dict[str, NDArray[np.intp]] = field(default_factory=dict)
    """For each name in a text, where its numbers come among all those that were printed."""

    @classmethod
    def of_lines(cls, lines: Sequence[str]) -> "Values":
        """Name each number after the nearest word before it that is not a call, so `np.float64(` changes nothing."""
        scanned, turns = scan(lines), defaultdict(list)
        names = {skeleton: _names_in(skeleton) for skeleton in set(scanned.skeletons)}
        above, turn = "", 0
        for skeleton in scanned.skeletons:
            own, last = names[skeleton]
            for name in own:
                turns[above if name is None else name].append(turn)
                turn += 1
            above = above if last is None else last
        places = {name: np.array(found) for name, found in turns.items()}
        arrays = {name: Array(scanned.numbers[at], at.shape) for name, at in places.items()}
        return cls(arrays, lines, scanned, places)

    def numbers(self, name: str) -> Floats:
        return self.arrays[name].elements.astype(np.float64, copy=False)

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """The line of each number that was printed."""
        counts = [skeleton.count(NUMBER) for skeleton in self.scanned.skeletons]
        return np.repeat(np.arange(len(counts)), counts)

    def line_of(self, name: str, position: int = 0) -> str:
        return self.lines[int(self.rows[self.turns[name][position]])]

    def unit_of(self, name: str, position: int) -> str:
        """Return the word or the sign beside a number."""
        turn = self.turns[name][position]
        row = int(self.rows[turn])
        return "".join(_UNIT.findall(self.scanned.skeletons[row])[turn - self.rows.searchsorted(row)])

    def durations(self, name: str) -> NDArray[np.bool_] | bool:
        """Return which of a name's numbers are written as a time or a rate."""
        return self._durations[self.turns[name]] if self.lines else False

    @cached_property
    def _durations(self) -> NDArray[np.bool_]:
        marks = re.sub(f"[^{NUMBER}\n]+", "", _DURATION.sub("\n", " ".join(self.scanned.skeletons)))
        return np.frombuffer(marks.encode(), np.uint8) > 0


def _names_in(skeleton: str) -> tuple[list[str | None], str | None]:
    """Return the name of each number in a line, and the name at its end. None stands for that of the line above."""
    place, is_placed, _ = skeleton.partition(PLACE)
    if is_placed:
        return [place] * skeleton.count(NUMBER), ""
    # The rows of a printed array belong with its first one, but a bare number stands for itself.
    names, name = [], None if skeleton[:1] in " [(" else ""
    for token in _NAME.finditer(skeleton):
        if token[0] == NUMBER:
            names.append(name)
        name = token[1] or name
    return names, name
