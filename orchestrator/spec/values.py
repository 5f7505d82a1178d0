"""Normalise axis names and values from the forms that people write."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.model.cell import ABSENT, SETTING_AXES, TOOL
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.model.machine import is_image_file
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.model.versions import as_version
from orchestrator.spec.requirements import package_name, requirement
from orchestrator.spec.text import user_path

ENGINES = ("docker", "apptainer")
WORDS = ("latest", "nightly", ABSENT)


def axis_name(text: str, params: Collection[str] = ()) -> str:
    if text in params:
        return text
    if text.strip().lower().startswith(TOOL):
        return TOOL + package_name(text.strip()[len(TOOL) :])
    return text.strip().lower() if text.strip().lower() in SETTING_AXES else package_name(text)


def axis_value(axis: str, text: str, base: Path) -> str:
    text = text.strip()
    match axis:
        case "python":
            return python_value(text, base)
        case "cuda":
            return cuda_value(text)
        case "image":
            return image_value(text, base)
        case "env":
            return text
    if text.lower() in WORDS:
        return text.lower()
    if version := as_version(text.removeprefix("==")):
        return str(version)
    if re.match(r"git\+|https?://|file:|[./~]", text) or "/" in text or text.endswith(".whl"):
        return _address(axis, text, base)
    raise BadInput(
        f"{text!r} is not a version of {axis}.{nearest(text, WORDS)} "
        "Give a version, latest, none, a git+ address, or the path of a wheel or project."
    )


def _address(axis: str, text: str, base: Path) -> str:
    line = requirement(text, base)
    address = Requirement(line).url or "" if name_of(line) else line
    file = split_extras(address)[0].partition("#")[0].rpartition("/")[2]
    held = name_of(file.partition("-")[0]) if file.endswith(".whl") else name_of(line)
    if held not in (None, axis):
        raise BadInput(f"{file} holds {held}, not {axis}.")
    return address


def python_value(text: str, base: Path = Path()) -> str:
    if os.sep in text and text.isprintable():
        return str((base / user_path(text)).absolute())
    found = re.fullmatch(r"(?:c?python|py|cp|v)?\s*(3)\.?([0-9]{1,2})(\.[0-9]{1,3})?", text.strip().lower())
    if not found:
        raise BadInput(f"{text!r} is not a Python version. Give one such as 3.11, or an interpreter's path.")
    return f"{found[1]}.{found[2]}{found[3] or ''}"


def cuda_value(text: str) -> str:
    cleaned = text.strip().lower()
    if cleaned in ("default", "cpu", "xpu") or re.fullmatch(r"rocm[0-9]+(\.[0-9]+)+", cleaned):
        return cleaned
    if found := re.fullmatch(r"\+?(?:cuda|cu)?[ -]?(9|1[0-9])\.?([0-9])(?:\.[0-9]+)?", cleaned):
        return f"cu{found[1]}{found[2]}"
    raise BadInput(
        f"{text!r} is not a torch build. Give default, cpu, xpu, or one such as cu126, 12.6 or rocm6.4."
    )


def chosen_engine(variables: Mapping[str, str]) -> str | None:
    """Return the container engine that FIRSTBAD_ENGINE names, if it is set."""
    text = variables.get("FIRSTBAD_ENGINE", "").strip()
    with at("FIRSTBAD_ENGINE"):
        return engine_name(text) if text else None


def engine_name(text: str) -> str:
    name = text.strip().lower()
    if name == "podman":
        raise BadInput("For Podman, say docker, and point DOCKER_HOST at Podman's socket.")
    if name not in ENGINES:
        raise BadInput(f"{text!r} is not an engine.{nearest(name, ENGINES)} Give docker or apptainer.")
    return name


def image_value(text: str, base: Path = Path()) -> str:
    text = text.removeprefix("docker://")
    if is_image_file(text) and text.isprintable() and "://" not in text:
        return os.path.abspath(base / user_path(text))  # noqa: PTH100 (Path would keep a ..)
    if "://" in text or not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", text, re.ASCII):
        raise BadInput(
            f"{text!r} is not an image. Give a tag such as 24.01, a full reference, or a .sif file."
        )
    return ABSENT if text.lower() in (ABSENT, "venv") else text


def is_range(text: str) -> bool:
    return bool(re.fullmatch(r"(?:[<>≤≥]|[!~]=).*|[=\sv\d.]+\.[*x]", text.strip(), re.DOTALL))


def version_range(text: str) -> str:
    cleaned = " ".join(text.lower().replace("≥", ">=").replace("≤", "<=").split())
    cleaned = re.sub(r"(?<=[\w*]) (?=[<>=!~])", ",", re.sub(r"\.x\b", ".*", cleaned))
    cleaned = re.sub(r"(?<![^<>=, ])v(?=\d)", "", cleaned)
    try:
        if "===" in cleaned or not cleaned.isascii() or re.search(r"\d{100}", cleaned):
            raise ValueError(text)
        found = SpecifierSet(f"=={cleaned}" if cleaned[:1].isdigit() else cleaned)
        return ",".join(sorted(map(str, found)))
    except ValueError:
        raise BadInput(f"{text!r} is not a range of versions. Write it like '>=2.6,<2.10'.") from None


def conditions(table: Mapping[str, list[str]], params: Collection[str], base: Path) -> dict[str, str]:
    """Normalise the conditions of an `exclude`, a `when` or a `known` table for `versions.holds`."""
    found = {}
    for key, texts in table.items():
        axis = key if key == "case" else axis_name(key, params)
        if axis in found or not texts:
            raise BadInput(f"{key} needs one value, range or list of them.")
        literal = key == "case" or key in params
        parts = [
            version_range(text) if is_range(text) else text if literal else axis_value(axis, text, base)
            for text in texts
        ]
        if moving := {"latest", "nightly"}.intersection(() if literal else parts):
            raise BadInput(f"A rule cannot say {moving.pop()}, which moves. Give a range such as '>=2.10'.")
        found[axis] = "|".join(parts)
    return found
