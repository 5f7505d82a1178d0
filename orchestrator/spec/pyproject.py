"""Read a project's pyproject.toml, and find the uv workspace that it belongs to."""

import tomllib
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from email import message_from_bytes
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput, nearest
from orchestrator.spec.text import read_text

FILE = "pyproject.toml"


@dataclass(frozen=True)
class Project:
    root: Path
    tables: dict[str, Any] = field(compare=False)
    """Empty if the folder has no pyproject.toml."""

    @classmethod
    def at(cls, root: Path) -> Self:
        if not (root / FILE).is_file():
            return cls(root, {})
        try:
            return cls(root, tomllib.loads(read_text(root / FILE)))
        except tomllib.TOMLDecodeError as error:
            raise BadInput(f"Cannot read {root / FILE}: {error}.") from error

    def table(self, *keys: str) -> dict[str, Any]:
        found = self.tables
        for depth, key in enumerate(keys, 1):
            if not isinstance(found := found.get(key, {}), dict):
                raise BadInput(f"{self.root / FILE}: {'.'.join(keys[:depth])} must be a table.")
        return found

    @property
    def name(self) -> str | None:
        name = self.table("project").get("name") or self.table("tool", "poetry").get("name")
        return canonicalize_name(name) if isinstance(name, str) else None

    def is_static(self, key: str) -> bool:
        """Return whether `[project]` has the last word on a key, as opposed to the build backend."""
        return "project" in self.tables and key not in self.table("project").get("dynamic", ())

    @cached_property
    def workspace(self) -> "Project":
        """Return the root of the project's workspace. A project outside any is its own root."""
        if "workspace" not in self.table("tool", "uv"):
            # As in uv, the search ends at the nearest pyproject.toml above.
            above = next(
                (Project.at(parent) for parent in self.root.parents if (parent / FILE).is_file()), None
            )
            if above and self.root in above._member_folders:
                return above
        return self

    @cached_property
    def members(self) -> dict[str, Path]:
        """Return the folder of each package in the workspace that has this project as its root."""
        projects = [self, *map(Project.at, sorted(self._member_folders))]
        return {project.name: project.root for project in projects if project.name}

    @cached_property
    def _member_folders(self) -> set[Path]:
        def matching(key: str) -> set[Path]:
            patterns = map(Path, self.table("tool", "uv", "workspace").get(key, ()))
            places = (Path(self.root, pattern).relative_to(self.root.anchor) for pattern in patterns)
            return {path.resolve() for place in places for path in Path(self.root.anchor).glob(str(place))}

        return matching("members") - matching("exclude")


def project_name(root: Path) -> str | None:
    try:
        return Project.at(root).name
    except BadInput:
        return None


def check_extras(path: Path, wanted: Iterable[str], offered: list[str] | None = None) -> None:
    """Refuse an extra that a project or a wheel lacks, since installers only warn and go on without it.

    `offered` lists the extras of a project that had to be built to tell them.
    """
    offered = _extras(path) if offered is None else offered
    if offered is None:
        return
    extras = sorted(map(canonicalize_name, offered))
    for name in wanted:
        if name in extras:
            continue
        project = Project.at(path)
        groups = sorted(map(canonicalize_name, project.table("dependency-groups")))
        start = f"{project.name or 'The project'} has no extra called {name}."
        close = next(iter(get_close_matches(name, [*extras, *groups], n=1)), None)
        if close in groups and close not in extras:
            raise BadInput(f"{start} It has a dependency group called {close}, which --group {close} adds.")
        known = f" Its extras are {', '.join(extras)}." if extras else " It has no extras."
        also = f" Its dependency groups are {', '.join(groups)}." if groups else ""
        raise BadInput(start + (nearest(name, extras) or known + also))


def wheel_extras(path: Path) -> list[str] | None:
    with suppress(zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as wheel:
        name = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
        return message_from_bytes(wheel.read(name)).get_all("Provides-Extra", [])
    return None


def _extras(path: Path) -> list[str] | None:
    """Return the extras of a project or a wheel, or None if only a build can tell."""
    if path.suffix == ".whl":
        return wheel_extras(path)
    project = Project.at(path)
    # Poetry adds extras of its own to those of `[project]`.
    if project.is_static("optional-dependencies"):
        return [
            *project.table("project", "optional-dependencies"),
            *project.table("tool", "poetry", "extras"),
        ]
    return None
