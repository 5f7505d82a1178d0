"""Axis names and values, as people write them."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.model.cell import ABSENT, SETTING_AXES
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.versions import as_version
from orchestrator.spec.requirements import package_name, requirement

WORDS = ("latest", "nightly", ABSENT)


def axis_name(text: str, params: Collection[str] = ()) -> str:
    if text in params:
        return text
    return text.strip().lower() if text.strip().lower() in SETTING_AXES else package_name(text)


def axis_value(axis: str, text: str, base: Path) -> str:
    text = text.strip()
    match axis:
        case "python":
            return python_value(text)
        case "cuda":
            return cuda_value(text)
        case "image":
            return image_value(text)
        case "env":
            return text
    if text.lower() in WORDS:
        return text.lower()
    if version := as_version(text.removeprefix("==")):
        return str(version)
    if re.match(r"git\+|https?://|[./~]", text) or text.endswith(".whl"):
        return requirement(text, base).rpartition(" @ ")[2].rpartition("@ ")[2]
    raise BadInput(
        f"{text!r} is not a version of {axis}.{nearest(text, WORDS)} "
        "Give a version, latest, none, a git+ address, or the path of a wheel or project."
    )


def python_value(text: str) -> str:
    if os.sep in text:
        return str(Path(text).expanduser().absolute())
    found = re.fullmatch(r"(?:c?python|py|cp|v)?\s*(3)\.?(\d+)(\.\d+)?", text.strip().lower())
    if not found:
        raise BadInput(f"{text!r} is not a Python version. Give one such as 3.11, or an interpreter's path.")
    return f"{found[1]}.{found[2]}{found[3] or ''}"


def cuda_value(text: str) -> str:
    cleaned = text.strip().lower()
    if cleaned in ("default", "cpu", "xpu") or re.fullmatch(r"rocm\d+(\.\d+)+", cleaned):
        return cleaned
    if found := re.fullmatch(r"\+?(?:cuda|cu)?[ -]?(9|1\d)\.?(\d)(?:\.\d+)?", cleaned):
        return f"cu{found[1]}{found[2]}"
    raise BadInput(
        f"{text!r} is not a torch build. Give default, cpu, xpu, or one such as cu126, 12.6 or rocm6.4."
    )


def image_value(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", text):
        raise BadInput(f"{text!r} is not an image. Give a tag such as 24.01, or a full reference.")
    return ABSENT if text.lower() in (ABSENT, "venv") else text


def is_range(text: str) -> bool:
    return text.strip().startswith(("<", ">", "!=", "~=")) or text.strip().endswith(".*")


def version_range(text: str) -> str:
    cleaned = text.strip()
    try:
        return str(SpecifierSet(f"=={cleaned}" if cleaned[:1].isdigit() else cleaned))
    except InvalidSpecifier:
        raise BadInput(f"{text!r} is not a range of versions. Write it like '>=2.6,<2.10'.") from None


def conditions(table: Mapping[str, list[str]], params: Collection[str], base: Path) -> dict[str, str]:
    """The keys of an `exclude`, a `when` or a `known`, for `versions.holds`."""
    found = {}
    for key, texts in table.items():
        axis = key if key == "case" else axis_name(key, params)
        literal = key == "case" or key in params
        parts = [
            version_range(text) if is_range(text) else text if literal else axis_value(axis, text, base)
            for text in texts
        ]
        if moving := {"latest", "nightly"}.intersection(() if literal else parts):
            raise BadInput(f"A rule cannot say {moving.pop()}, which moves. Give a range such as '>=2.10'.")
        found[axis] = "|".join(parts)
    return found
