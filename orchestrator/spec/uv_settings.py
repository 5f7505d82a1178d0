"""Read what `[tool.uv]` says about a project's dependencies: where they come from, and what bounds them.

None of this is in a project's built metadata. Without it, a dependency on a neighbouring folder would be
sought on the index, where the name may be a stranger's.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.model.addresses import without_credentials
from orchestrator.model.case import Taken
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.machine import TORCH_FAMILY
from orchestrator.model.recipe import PackageSource
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.requirements import logical_lines, read_requirements, remote_requirement, requirement
from orchestrator.spec.text import read_text


@dataclass
class UvSettings:
    sources: list[PackageSource] = field(default_factory=list)
    """These are the sources of the packages that may be needed. A path is absolute."""
    declared: set[str] = field(default_factory=set)
    """Every package that has a source is named here, needed or not."""
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    index_settings: list[dict[str, Any]] = field(default_factory=list)
    """These have the form of a uv.toml, and may hold logins."""
    groups: set[str] = field(default_factory=set)
    """These dependency groups are installed, so the sources that are limited to one of them hold."""


class _SourceTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    path: str | None = None
    workspace: bool | str | None = None
    git: str | None = None
    url: str | None = None
    index: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    subdirectory: str | None = None
    lfs: bool | None = None
    editable: bool | None = None
    package: bool | None = None
    marker: str = ""
    extra: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class _Need:
    """A project depends on a package, perhaps only for one of its own extras."""

    requirement: Requirement
    extra: str | None = None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


def read_uv_settings(lines: Collection[str], taken: Taken | None = None) -> UvSettings:
    """Return the settings of the projects among some requirements, and of the projects that those bring in."""
    found, seen = UvSettings(), set[tuple[Path, frozenset[str]]]()
    beside = [line for line in lines if name_of(line)]
    places = [
        (Path(place), _names(extras.strip("[]").split(","))) for place, extras in map(split_extras, lines)
    ]
    if taken:
        places.append((taken.root, frozenset(taken.extras)))
        found.groups = {*taken.groups, *taken.workspace_groups}
        found.index_settings += [*map(_indexes_in_file, taken.files), _poetry_indexes(Project.at(taken.root))]
    for place, extras in dict.fromkeys(places):
        if place.is_absolute() and place.is_dir():
            project = Project.at(place)
            # As in uv, bounds count only at the root of the workspace, and indexes not in a mere dependency.
            root = project.workspace
            found.constraints += _listed(root, "constraint-dependencies")
            found.overrides += (overrides := _listed(root, "override-dependencies"))
            found.excludes += filter(None, map(name_of, _listed(root, "exclude-dependencies")))
            found.index_settings += [
                one.table("tool", "uv") | {"index": _indexes(one)} for one in {project: 0, root: 0}
            ]
            also = [_Need(Requirement(one)) for one in (*beside, *overrides)]
            _visit(project, extras, also, found, seen)
    return found


def _indexes_in_file(file: Path) -> dict[str, Any]:
    """Return the indexes that a requirements file names, as uv's settings. pip pools their releases."""
    lines = [line for one in read_requirements(file).files for _, line in logical_lines(read_text(one))]
    options = filter(None, (re.fullmatch(r"(-i|--(?:extra-)?index-url)[=\s]+(\S+)", line) for line in lines))
    urls = {os.path.expandvars(one[2]): "extra" in one[1] for one in options}
    extras = [url for url, is_extra in urls.items() if is_extra]
    main = next((url for url in urls if url not in extras), None)
    return {"index-url": main, "extra-index-url": extras, "index-strategy": extras and "unsafe-best-match"}


def _poetry_indexes(project: Project) -> dict[str, Any]:
    sources = project.table("tool", "poetry").get("source", [])
    return {
        "extra-index-url": [
            one["url"] for one in sources if "url" in one and one.get("priority") != "explicit"
        ]
    }


def _visit(
    project: Project,
    extras: frozenset[str],
    also: list[_Need],
    found: UvSettings,
    seen: set[tuple[Path, frozenset[str]]],
) -> None:
    """Add the sources of a project's dependencies, and follow those that are projects themselves."""
    if (project.root, extras) in seen:
        return
    seen.add((project.root, extras))
    found.declared |= _owners(project).keys() | project.workspace.members.keys()
    _refuse_build_sources(project)
    for need in (*_needs(project, extras), *also):
        wanted = _names(need.requirement.extras)
        if need.name == project.name:
            _visit(project, wanted, [], found, seen)
            continue
        for source in _sources(project, need, found):
            if source not in found.sources:
                found.sources.append(source)
            if source.kind == "path" and Path(source.address).is_dir():
                _visit(Project.at(Path(source.address)), wanted, [], found, seen)


def _needs(project: Project, extras: frozenset[str]) -> Iterator[_Need]:
    table = project.table("project")
    if not project.is_static("dependencies") or (extras and not project.is_static("optional-dependencies")):
        # Only a build can tell what it needs, so any of its sources may apply.
        yield from (_Need(Requirement(name), extra) for name in _owners(project) for extra in (None, *extras))
    lists = [("", table.get("dependencies", ())), *project.table("project", "optional-dependencies").items()]
    for key, lines in lists:
        extra = canonicalize_name(key) or None
        for line in lines if extra is None or extra in extras else ():
            try:
                yield _Need(Requirement(line), extra)
            except (ValueError, TypeError):
                continue  # a backend's own syntax, such as `{root:uri}`, or an error that the build will report


def _owners(project: Project) -> dict[str, Project]:
    """Return, for each package that has a source, the project that says so. A member inherits the root's."""
    return {
        canonicalize_name(name): one
        for one in (project.workspace, project)
        for name in one.table("tool", "uv", "sources")
    }


def _sources(project: Project, need: _Need, found: UvSettings) -> Iterator[PackageSource]:
    if not (owner := _owners(project).get(need.name)):
        if member := project.workspace.members.get(need.name):
            yield PackageSource(need.name, "path", str(member), str(need.requirement.marker or ""))
        return
    given = next(
        one
        for key, one in owner.table("tool", "uv", "sources").items()
        if canonicalize_name(key) == need.name
    )
    try:
        for table in map(_SourceTable.model_validate, given if isinstance(given, list) else [given]):
            in_group = not table.group or canonicalize_name(table.group) in found.groups
            if in_group and (not table.extra or canonicalize_name(table.extra) == need.extra):
                markers = [str(Marker(str(one))) for one in (table.marker, need.requirement.marker) if one]
                marker = " and ".join(f"({one})" for one in markers)
                yield _source(need.name, table, marker, project, owner, found)
    except (BadInput, ValueError) as error:
        problem = str(error).partition("\n")[0]
        if isinstance(error, ValidationError):
            problem = ": ".join([*map(str, error.errors()[0]["loc"][:1]), f"{error.errors()[0]['msg']}."])
        raise BadInput(f"{owner.root / FILE}: tool.uv.sources.{need.name}: {problem}") from None


def _source(
    name: str, table: _SourceTable, marker: str, project: Project, owner: Project, found: UvSettings
) -> PackageSource:
    fragment = f"#subdirectory={table.subdirectory}" if table.subdirectory else ""
    if table.git:
        if table.path or table.lfs:
            raise BadInput(
                "A file or LFS objects in a repository are not supported. Give a local copy as `path`."
            )
        reference = table.rev or table.tag or table.branch
        address = f"git+{table.git.removeprefix('git+')}" + (f"@{reference}" if reference else "") + fragment
        remote_requirement(f"{name} @ {address}")
        return PackageSource(name, "git", address, marker)
    if table.url:
        remote_requirement(f"{name} @ {table.url}")
        return PackageSource(name, "url", table.url + fragment, marker)
    if table.path:
        path = table.path if table.path.startswith("file:") else os.path.join(os.curdir, table.path)  # noqa: PTH118
        return PackageSource(name, "path", requirement(path, owner.root), marker)
    if table.workspace:
        root = (
            project.workspace
            if table.workspace is True
            else Project.at((owner.root / table.workspace).resolve())
        )
        if name not in root.members:
            raise BadInput(
                f"The workspace in {root.root} has no member of that name.{nearest(name, root.members)}"
            )
        return PackageSource(name, "path", str(root.members[name]), marker)
    if not table.index:
        raise BadInput("Give one of `path`, `workspace`, `git`, `url` or `index`.")
    named = {one.get("name", ""): one for holder in (project.workspace, project) for one in _indexes(holder)}
    if not (index := named.get(table.index)):
        raise BadInput(f"No [[tool.uv.index]] is called {table.index}.{nearest(table.index, named)}")
    if index.get("format") == "flat":
        raise BadInput("A flat index is not supported. Give the file itself, as `path` or `url`.")
    found.index_settings.append({"index": [index | {"explicit": True}]})
    return PackageSource(name, "index", without_credentials(index["url"]).rstrip("/"), marker)


def _refuse_build_sources(project: Project) -> None:
    """Refuse a build tool that has a source. It would come from the index instead, and be run."""
    for name in map(name_of, map(str, project.table("build-system").get("requires", ()))):
        if name and name not in TORCH_FAMILY and (owner := _owners(project).get(name)):
            raise BadInput(
                f"{owner.root / FILE}: tool.uv.sources.{name}: A source for a build requirement is not supported. "
                "Build the project with `uv build --wheel`, and give that wheel in its place."
            )


def _indexes(project: Project) -> list[dict[str, Any]]:
    """Return a project's index tables, with each folder made absolute."""
    tables = project.table("tool", "uv").get("index", [])
    if not isinstance(tables, list) or not all(isinstance(one, dict) and "url" in one for one in tables):
        raise BadInput(f"{project.root / FILE}: Write each index as a [[tool.uv.index]] table with a `url`.")
    return [
        one if "://" in one["url"] else one | {"url": (project.root / one["url"]).resolve().as_uri()}
        for one in tables
    ]


def _listed(project: Project, key: str) -> list[str]:
    lines = project.table("tool", "uv").get(key, [])
    try:
        if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
            return [remote_requirement(line) for line in lines]
    except ValueError:
        pass
    raise BadInput(
        f"{project.root / FILE}: tool.uv.{key}: Only a list of requirements such as 'numpy<2' is supported."
    )


def _names(words: Iterable[str]) -> frozenset[str]:
    return frozenset(canonicalize_name(word.strip()) for word in words if word.strip())
