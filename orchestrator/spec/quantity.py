"""Read what a case compares, from `--compare` or from its table."""

import math
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.quantity import Quantity
from orchestrator.spec import tables

_KINDS = ("output", "time", "memory", "metric", "file")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".joblib")


def read_quantity(text: str) -> Quantity:
    name, _, detail = text.lstrip().partition(":")
    kind: Any = name.strip().lower()
    if kind not in _KINDS:
        raise BadInput(
            f"{text!r} is not output, time, memory, metric:REGEX or file:PATH.{nearest(kind, _KINDS)}"
        )
    if kind == "metric":
        if not detail or not re.compile(tables.pattern(detail)).groups:
            raise BadInput(r"The pattern needs a group round the number, as in 'metric:loss: (\S+)'.")
        return Quantity(kind, detail)
    if kind == "file":
        return Quantity(kind, _path(detail.strip()))
    if detail.strip():
        raise BadInput(f"Write just `{kind}`. To compare one printed number, use metric:REGEX.")
    return Quantity(kind)


def with_tolerance(quantity: Quantity | None, rtol: float | None, atol: float | None) -> Quantity | None:
    given: dict[str, Any] = {name: one for name, one in (("rtol", rtol), ("atol", atol)) if one is not None}
    for name, value in given.items():
        if not quantity:
            raise BadInput(f"{name} is a tolerance for compare, which is not given.")
        if not (math.isfinite(value) and value >= 0):
            raise BadInput(f"{name} should be a number from 0 up, such as 1e-4.")
    return quantity and replace(quantity, **given)


def _path(text: str) -> str:
    path = PurePosixPath(text)
    if not path.name or path.is_absolute() or text.startswith("~") or ".." in path.parts:
        raise BadInput(
            "Name a file that the case writes inside its working folder, as in file:out/logits.npy. "
            "Each run has a folder of its own, so the path has to be relative."
        )
    if path.suffix.lower() in _PICKLES:
        raise BadInput(
            f"{path} is a pickle, and reading one can run any code. Save it as .npy, .npz, .safetensors or JSON."
        )
    return str(path)
