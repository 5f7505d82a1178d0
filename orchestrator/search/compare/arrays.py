"""Read a file of arrays. Nothing is unpickled."""

import io
import json
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.quantity import MOST_ARRAYS
from orchestrator.model.size import show_size

_SAFETENSORS = {"BOOL": "?", "C64": "<c8", "BF16": "<u2"} | {
    f"{letter}{bits}": f"<{letter.lower()}{bits // 8}" for letter in "FIU" for bits in (8, 16, 32, 64)
}


class Array(NamedTuple):
    elements: NDArray[Any]
    """These are flat. A complex number is two of them, and a record or a string is its bytes."""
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
