"""The Pythons that a project declares: in pyproject.toml, in .python-version, and in a compiled file's header."""

import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from orchestrator.model.specifiers import admits
from orchestrator.spec.declared import poetry_range
from orchestrator.spec.pyproject import Project
from orchestrator.spec.text import read_text

_VERSION = r"3\.\d+(?:\.\d+)?"


def required_python(project: Project) -> str | None:
    """Return the range of `requires-python`, or else of Poetry's `python`."""
    if isinstance(standard := project.table("project").get("requires-python"), str):
        return standard
    poetry = project.table("tool", "poetry", "dependencies").get("python")
    if not isinstance(poetry, str):
        return None
    # Poetry takes "3.11" for any 3.11.x.
    return poetry_range(re.sub(r"^\s*(\d+\.\d+)\s*$", r"\1.*", poetry)) or None


def oldest_python(project: Project) -> str | None:
    """Return the oldest Python that the project allows, such as 3.9.0, if it sets a floor."""
    return _lowest(required_python(project) or "")


def chosen_python(project: Project) -> str | None:
    """Return the version in `.python-version`, which pyenv and uv write in several ways."""
    files = (own.root / ".python-version" for own in (project, project.workspace))
    pattern = rf"(?m)^\s*(?:c?python[@-]?)?({_VERSION})(?:-\S*)?\s*$"
    found = (re.search(pattern, read_text(file)) for file in files if file.is_file())
    return next((match[1] for match in found if match), None)


def compiled_python(files: Iterable[Path]) -> str | None:
    """Return the Python that pip-compile or uv says it made the first of these files for."""
    pattern = rf"(?:pip-compile with [Pp]ython |\buv .* (?:--python-version|--python|-p)[= ]\S*?)({_VERSION})"
    found = (re.search(pattern, _header(file)) for file in files)
    return next((match[1] for match in found if match), None)


def compiled_platform(file: Path) -> str | None:
    found = re.search(r"\buv .* --python-platform[= ](\S+)", _header(file))
    return found[1] if found else None


def _header(file: Path) -> str:
    return "\n".join(takewhile(lambda line: line[:1] in ("#", ""), read_text(file).split("\n")))


def _lowest(terms: str) -> str | None:
    candidates = (f"3.{minor}.{patch}" for minor in range(40) for patch in range(30))
    try:
        lowest = next((version for version in candidates if admits(terms, version)), None)
    except ValueError:
        return None
    return None if lowest == "3.0.0" else lowest
