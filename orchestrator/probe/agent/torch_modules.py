"""Each call of a torch module is recorded as a few numbers for its weights, its inputs and its outputs.

`Module.__call__` is wrapped, because torch's own hooks do not see keyword arguments in older releases, and make
some layers leave their fast path. `orchestrator/search/compare/parting.py` reads the records.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from . import journal

VARIABLE = "FIRSTBAD_MODULES"
"""The variable that names the folder for the records. Without it, nothing is wrapped."""
UNCOMPILED = "uncompiled"
MOST_CALLS = 5000
MOST_TENSORS = 8
PARTS, SAMPLES = 8, 16
MOST_WEIGHTS = 1 << 17
"""Reading all of a large weight takes as long as a short forward pass, so about this many elements stand for it."""


def summary(tensor: Any) -> dict[str, Any] | None:
    """Return a tensor's norm, the sums of its parts and some of its elements, or None if it has no data."""
    torch = sys.modules["torch"]
    with suppress(Exception):
        flat = tensor.detach()
        flat = (torch.view_as_real(flat) if flat.is_complex() else flat).reshape(-1)
        size = flat.numel()
        if not flat.is_floating_point():
            flat = flat.float()
        wide = torch.promote_types(flat.dtype, torch.float32)
        whole = size - size % PARTS
        parts = flat[:whole].view(PARTS, whole // PARTS).sum(1, dtype=wide).tolist()
        # An odd stride does not stay in one column.
        samples = flat[:: size // SAMPLES | 1][:SAMPLES].tolist() + flat[whole:].tolist()
        norm = (flat.dot(flat).sqrt() if flat.dtype == wide else flat.norm(dtype=wide)).item()
        return {"size": size, "dtype": str(tensor.dtype), "norm": norm, "parts": parts, "samples": samples}
    return None


def summaries(named: Any) -> dict[str, Any]:
    found = {}
    for name, tensor in _tensors(named, ""):
        found[name] = summary(tensor)
        if len(found) == MOST_TENSORS:
            break
    return {name: summary for name, summary in found.items() if summary}


def _tensors(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, sys.modules["torch"].Tensor):
        yield path or ".0", value
    elif isinstance(value, (Mapping, tuple, list)) and path.count(".") < 2:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{path}.{key}")


class Recorder:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._calls = 0
        self._thread = threading.local()
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._weights: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._parameters: dict[type, list[str]] = {}

    def call(self, original: Callable[..., Any], module: Any, arguments: Any, options: Any) -> Any:
        if self._calls >= MOST_CALLS:
            return original(module, *arguments, **options)
        callers = vars(self._thread).setdefault("callers", [])
        record: dict[str, Any] = {"name": "", "classes": []}
        with suppress(Exception):
            record = self._before(module, callers[-1] if callers else None, arguments, options)
        callers.append(record)
        try:
            result = original(module, *arguments, **options)
        finally:
            callers.pop()
        if "inputs" in record:
            self._calls += 1
            with suppress(Exception):
                self._write(json.dumps({**record, "outputs": summaries(result)}) + "\n")
        return result

    def _before(self, module: Any, caller: Any, arguments: Any, options: Any) -> dict[str, Any]:
        kind = type(module)
        if not caller and module not in self._names:
            self._names.update((submodule, name) for name, submodule in module.named_modules())
        name = self._names.get(module)
        if name is None:
            # It was made on the fly, as a loss often is.
            name = f"{caller['name']}.{kind.__name__}()".lstrip(".")
        if kind not in self._parameters:
            self._parameters[kind] = list(inspect.signature(kind.forward).parameters)[1:]
        names = [*self._parameters[kind], *range(len(arguments))]
        return {
            "name": name,
            "classes": [[kind.__module__, kind.__qualname__], *(caller["classes"][:1] if caller else [])],
            "weights": self._weights_of(module),
            "inputs": summaries(
                {**{names[at]: argument for at, argument in enumerate(arguments)}, **options}
            ),
        }

    def _weights_of(self, module: Any) -> dict[str, Any]:
        """Summarise a module's own parameters, unless nothing can have changed them since the last time."""
        own = dict(module.named_parameters(recurse=False))
        state = [(id(tensor), 0 if _is_frozen(tensor) else tensor._version) for tensor in own.values()]
        if module.training or self._weights.get(module, [None])[0] != state:
            self._weights[module] = (
                state,
                summaries({name: _some_rows(tensor) for name, tensor in own.items()}),
            )
        found: dict[str, Any] = self._weights[module][1]
        return found


def _some_rows(weight: Any) -> Any:
    step = weight.numel() // MOST_WEIGHTS
    return weight.detach()[::step] if step > 1 else weight


def _is_frozen(tensor: Any) -> bool:
    return hasattr(tensor, "is_inference") and bool(tensor.is_inference())


def wrap(base: Any, recorder: Recorder) -> None:
    original = base.__call__
    torch = sys.modules["torch"]

    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        compiler = getattr(torch, "compiler", None)
        if hasattr(compiler, "is_compiling") and torch.compiler.is_compiling():
            return original(self, *arguments, **options)
        return recorder.call(original, self, arguments, options)

    base.__call__ = call


def run_eagerly(torch: Any, write: Callable[[str], object]) -> None:
    """Turn `torch.compile` off, as compiled code calls no modules. The record says if that made a difference."""
    original = torch.compile

    @functools.wraps(original)
    def uncompiled(*arguments: Any, **options: Any) -> Any:
        # Some of torch's own operators have to be traced, as flex attention does.
        is_torchs = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        if not (is_torchs and options.get("backend") == "eager"):
            options["disable"] = True
            write(UNCOMPILED + "\n")
        return original(*arguments, **options)

    torch.compile = uncompiled


def attach(module: Any) -> None:
    folder = os.environ.get(VARIABLE)

    def write(line: str) -> None:
        with open(f"{folder}/modules-{journal.pid()}", "a") as file:
            file.write(line)

    if folder and os.environ.get("RANK", "0") == "0":
        if module.__name__ != "torch":
            wrap(module.Module, Recorder(write))
        elif hasattr(module, "compile"):
            run_eagerly(module, write)
