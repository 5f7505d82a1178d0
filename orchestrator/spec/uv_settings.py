"""Read where a project's dependencies come from, in any tool's settings, and how `[tool.uv]` bounds them.

None of this is in a project's built metadata. Without it, a dependency on a neighbouring folder would be
sought on the index, where the name may be a stranger's.
"""

import os
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.model import build_settings
from orchestrator.model.addresses import without_credentials
from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.machine import TORCH_FAMILY
from orchestrator.model.recipe import USUAL, PackageSource
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.spec import declared, tool_sources, uv_run
from orchestrator.spec.freezes.freeze import Asked
from orchestrator.spec.header import read_header
from orchestrator.spec.lists import MAIN_FILES
from orchestrator.spec.own_project import find_project, locks_in
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.requirements import read_requirements, remote_requirement, requirement
from orchestrator.spec.text import read_script
from orchestrator.spec.tool_sources import ToolSources, index_address


@dataclass
class UvSettings:
    sources: list[PackageSource] = field(default_factory=list)
    """The sources of the packages that may be needed. A path is absolute."""
    declared: set[str] = field(default_factory=set)
    """Every package that has a source is named here, needed or not."""
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    index_settings: list[dict[str, Any]] = field(default_factory=list)
    """Tables in the form of a uv.toml, which may hold logins."""
    groups: set[str] = field(default_factory=set)
    """The dependency groups that are installed, so that the sources which are limited to one of them hold."""
    tools: list[ToolSources] = field(default_factory=list)
    """The indexes of pip, Poetry, PDM and Pipenv."""
    nearby: list[PackageSource] = field(default_factory=list)
    """Sources that hold only if nothing else says where a package comes from, not even a pin."""
    locks: list[Path] = field(default_factory=list)
    """The project's lock and requirements files, which may record where packages came from."""
    asked: Asked = field(default_factory=Asked)
    builds: dict[str, Any] = field(default_factory=dict)
    """The settings for source builds, in the form of a uv.toml."""
    build_constraints: list[str] = field(default_factory=list)


class _SourceTable(BaseModel, defer_build=True):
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


class _BuildNeed(BaseModel, defer_build=True):
    requirement: str


class _BuildTables(BaseModel, defer_build=True):
    """The shape of the build settings that we look into. uv checks the rest."""

    model_config = ConfigDict(strict=True, alias_generator=lambda name: name.replace("_", "-"))

    build_constraint_dependencies: list[str | _BuildNeed] = []
    extra_build_dependencies: dict[str, list[str | _BuildNeed]] = {}
    extra_build_variables: dict[str, dict[str, str]] = {}
    config_settings_package: dict[str, dict[str, Any]] = {}
    no_build_isolation_package: list[str] = []


@dataclass(frozen=True)
class _Need:
    """A project depends on a package, perhaps only for one of its own extras."""

    requirement: Requirement
    extra: str | None = None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


def read_uv_settings(lines: Collection[str], case: Case) -> UvSettings:
    """Return the settings of a case's project, of those among some requirements, and of those that they bring in."""
    found, seen, taken = UvSettings(asked=Asked.by(case)), set[tuple[Path, frozenset[str]]](), case.project
    beside = [line for line in lines if name_of(line)]
    places = [
        (Path(place), _names(extras.strip("[]").split(","))) for place, extras in map(split_extras, lines)
    ]
    if taken:
        places.append((taken.root, frozenset(taken.extras)))
        found.groups = {*taken.groups, *taken.workspace_groups}
    _read_named_files(case, beside, found)
    roots = []
    for place, extras in dict.fromkeys(places):
        if place.is_absolute() and place.is_dir():
            project = Project.at(place)
            roots.append(project.root)
            # As in uv, bounds count only at the root of the workspace, and indexes not in a mere dependency.
            root = project.workspace
            found.constraints += _listed(root, "constraint-dependencies")
            found.overrides += (overrides := _listed(root, "override-dependencies"))
            found.excludes += filter(None, map(name_of, _listed(root, "exclude-dependencies")))
            _read_indexes(project, found)
            _read_builds(root.table("tool", "uv") | uv_settings_above(root.root), root.root, found)
            also = [_Need(Requirement(line)) for line in (*beside, *overrides)]
            _visit(project, extras, also, found, seen)
    around = None if case.shipped or taken else _project_around(case)
    if around and around not in roots:
        _read_surrounding(Project.at(around), found)
    return found


def _project_around(case: Case) -> Path | None:
    """Return the project that a case is run in. A stray requirements file in a folder above does not make one."""
    for folder in (case.root, Path.cwd()):
        root = folder if (folder / "Pipfile").is_file() else find_project(folder)
        if root and (root == folder or any((root / name).exists() for name in (FILE, "setup.py", ".git"))):
            return root
    return None


def uv_settings_above(folder: Path) -> dict[str, Any]:
    """Return the nearest settings in a folder or above it, in the form of a uv.toml."""
    for parent in (folder, *folder.parents):
        if (parent / "uv.toml").is_file():
            return read_uv_toml(parent / "uv.toml")
        if table := _toml(parent / FILE).get("tool", {}).get("uv"):
            return _with_absolute_folders(table, parent / FILE)
    return {}


def read_uv_toml(file: Path) -> dict[str, Any]:
    return _with_absolute_folders(_toml(file), file)


def _toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError:
        return {}
    except ValueError as error:
        raise BadInput(f"Cannot read the index settings in {file}: {error}.") from error


def _with_absolute_folders(settings: dict[str, Any], file: Path) -> dict[str, Any]:
    def absolute(url: str) -> str:
        return url if "://" in url else index_address(url, file.parent)

    tables = settings.get("index", [])
    if not isinstance(tables, list) or not all(
        isinstance(table, dict) and isinstance(table.get("url"), str) for table in tables
    ):
        raise BadInput(f"{file}: Write each index as a [[tool.uv.index]] table with a `url`.")
    found = settings | {"index": [table | {"url": absolute(table["url"])} for table in tables]}
    for key in settings.keys() & {"find-links", "extra-index-url"}:
        if not isinstance(settings[key], list) or not all(isinstance(url, str) for url in settings[key]):
            raise BadInput(f"{file}: Write `{key}` as a list of addresses or folders.")
        found[key] = list(map(absolute, settings[key]))
    if isinstance(settings.get("index-url"), str):
        found["index-url"] = absolute(settings["index-url"])
    if isinstance(settings.get("pip"), dict):
        found["pip"] = _with_absolute_folders(settings["pip"], file)
    return found


def _read_indexes(project: Project, found: UvSettings) -> None:
    """Add a project's indexes and cut-off, in whichever tool's way it gives them, and its locks."""
    root = project.workspace
    if project != root:
        found.index_settings.append({"index": _indexes(project)})
    found.index_settings += [uv_settings_above(root.root), _own_settings(root)]
    if "exclude-newer" in (resolution := project.table("tool", "pdm", "resolution")):
        found.index_settings.append({"exclude-newer": resolution["exclude-newer"]})
    found.tools += tool_sources.from_project(project)
    found.locks += locks_in(root.root, project.root)[:1]
    # A package of the index may need a member that the project itself does not name.
    found.nearby += [
        tool_sources.barred(name, f"{name} is needed, and is a member of the workspace, in {folder}")
        for name, folder in root.members.items()
        if folder != project.root
    ]


def _read_builds(settings: dict[str, Any], place: Path, found: UvSettings) -> None:
    try:
        constraints = _BuildTables.model_validate(settings).build_constraint_dependencies
        lines = (need if isinstance(need, str) else need.requirement for need in constraints)
        found.build_constraints += map(remote_requirement, lines)
    except ValueError as error:
        key = (
            error.errors()[0]["loc"][0]
            if isinstance(error, ValidationError)
            else "build-constraint-dependencies"
        )
        raise BadInput(
            f"{place}: uv's setting `{key}` has the wrong form. `uv lock` says what it expects."
        ) from None
    found.builds = {key: settings[key] for key in build_settings.KEYS if key in settings} | found.builds


def _read_named_files(case: Case, beside: list[str], found: UvSettings) -> None:
    """Add what the case's requirements files, its `uv run` and the headers of its scripts say."""
    options, files, scripts = uv_run.places(case)
    found.index_settings += options
    found.tools.append(tool_sources.from_pip_options(case.index_options))
    found.locks += case.requirement_files
    files += case.project.files if case.project else ()
    for file in dict.fromkeys(files):
        found.tools.append(tool_sources.from_pip_options(read_requirements(file).options))
        found.locks.append(file)
    if case.project:
        _read_unused_requirements(case.project.root, found, case.project.files)
    for script in [*scripts, *([case.root / case.script] if case.script and not case.shipped else [])]:
        header = read_header(read_script(script), str(script)) if script.is_file() else {}
        project = _Script(script.parent, {"project": {}, "tool": header.get("tool", {})})
        if project.table("tool", "uv"):
            found.index_settings.append(_own_settings(project))
            _read_builds(project.table("tool", "uv"), script, found)
            _visit(project, frozenset(), [_Need(Requirement(line)) for line in beside], found, set())


class _Script(Project):
    """The header of a script, which belongs to no workspace."""

    @cached_property
    def workspace(self) -> Project:
        return self


def _read_unused_requirements(root: Path, found: UvSettings, taken: Iterable[Path] = ()) -> None:
    """Add the indexes of a requirements file whose packages are not taken. The default index stays, for the others."""
    used = {included for file in taken for included in read_requirements(file).files}
    for file in list(filter(Path.is_file, (root / name for name in MAIN_FILES)))[:1]:
        with suppress(BadInput):
            options = read_requirements(file).options
            if not used or (options and file.resolve() not in used):
                found.tools.append(ToolSources([*tool_sources.from_pip_options(options).urls, USUAL]))


def _read_surrounding(project: Project, found: UvSettings) -> None:
    """Add the sources of the project that a command is run in. They hold though it is not installed."""
    own = UvSettings()
    _read_indexes(project, own)
    _read_unused_requirements(project.root, own)
    sources = [source for tool in own.tools for source in tool.packages]
    for name in _owners(project):
        try:
            sources += _sources(project, _Need(Requirement(name)), own)
        except BadInput as error:
            sources.append(tool_sources.barred(name, str(error).rstrip(".")))
    taken = {source.name for source in found.sources}
    sources = [source for source in sources if source.name not in taken and source.holds()]
    found.sources += [source for source in sources if source.kind == "index"]
    found.nearby += [*own.nearby, *(source for source in sources if source.kind != "index")]
    found.index_settings += own.index_settings
    found.tools += [replace(tool, urls=list(dict.fromkeys([*tool.urls, USUAL]))) for tool in own.tools]
    found.locks += own.locks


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
    _visit_other_tools(project, found, seen)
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


def _visit_other_tools(project: Project, found: UvSettings, seen: set[tuple[Path, frozenset[str]]]) -> None:
    """Add the sources that Poetry, PDM or Pipenv have for packages that `[tool.uv.sources]` does not name."""
    # Poetry 1 writes addresses and paths into the metadata that it builds.
    in_metadata = declared.is_package(project) and not project.is_static("dependencies")
    built_in = set(
        map(canonicalize_name, project.table("tool", "poetry", "dependencies") if in_metadata else ())
    )
    for tool in tool_sources.from_project(project):
        found.tools.append(ToolSources(explicit=tool.explicit))
        for source in tool.packages:
            is_built_in = source.name in built_in and source.kind != "index"
            if not (is_built_in or source.name in _owners(project) or source in found.sources):
                found.sources.append(source)
            if source.kind == "path" and Path(source.address).is_dir():
                _visit(Project.at(Path(source.address)), frozenset(), [], found, seen)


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
        canonicalize_name(name): holder
        for holder in (project.workspace, project)
        for name in holder.table("tool", "uv", "sources")
    }


def _sources(project: Project, need: _Need, found: UvSettings) -> Iterator[PackageSource]:
    if not (owner := _owners(project).get(need.name)):
        if member := project.workspace.members.get(need.name):
            yield PackageSource(need.name, "path", str(member), str(need.requirement.marker or ""))
        return
    given = next(
        source
        for key, source in owner.table("tool", "uv", "sources").items()
        if canonicalize_name(key) == need.name
    )
    try:
        for table in map(_SourceTable.model_validate, given if isinstance(given, list) else [given]):
            in_group = not table.group or canonicalize_name(table.group) in found.groups
            if in_group and (not table.extra or canonicalize_name(table.extra) == need.extra):
                markers = [
                    str(Marker(str(marker))) for marker in (table.marker, need.requirement.marker) if marker
                ]
                marker = " and ".join(f"({marker})" for marker in markers)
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
    named = {
        index.get("name", ""): index for holder in (project.workspace, project) for index in _indexes(holder)
    }
    if not (index := named.get(table.index)):
        raise BadInput(f"No [[tool.uv.index]] is called {table.index}.{nearest(table.index, named)}")
    found.index_settings.append({"index": [index | {"explicit": True}]})
    address = index_address(index["url"], owner.root, flat=index.get("format") == "flat")
    return PackageSource(name, "index", without_credentials(address), marker)


def _refuse_build_sources(project: Project) -> None:
    """Refuse a build tool that has a source. It would come from the index instead, and be run."""
    for name in map(name_of, map(str, project.table("build-system").get("requires", ()))):
        if name and name not in TORCH_FAMILY and (owner := _owners(project).get(name)):
            raise BadInput(
                f"{owner.root / FILE}: tool.uv.sources.{name}: A source for a build requirement is not supported. "
                "Build the project with `uv build --wheel`, and give that wheel in its place."
            )


def _own_settings(project: Project) -> dict[str, Any]:
    return _with_absolute_folders(project.table("tool", "uv"), project.root / FILE)


def _indexes(project: Project) -> list[dict[str, Any]]:
    return list(_own_settings(project)["index"])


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
