"""Read the lists of dependencies that a project declares: its own, its extras and its groups."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import minor_of
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.requirements import requirement


def is_package(project: Project) -> bool:
    """Return whether the project itself is installed. As in uv, one with no build system is not."""
    if project.table("tool", "poetry").get("package-mode") is False:
        return False
    tools, settings = project.table("tool"), project.root / "setup.cfg"
    if "build-system" in project.tables:
        is_named = "project" in project.tables or "name" in project.table("tool", "poetry")
        is_built = is_named or settings.is_file() or bool(tools.keys() & {"flit", "maturin"})
    else:
        # pip then builds with setuptools, if there is a pyproject.toml at all.
        is_bare = (project.root / FILE).is_file() and "project" not in project.tables and settings.is_file()
        is_built = is_bare and bool(re.search(rb"(?m)^\[options\]", settings.read_bytes()))
    return bool(project.table("tool", "uv").get("package", is_built or (project.root / "setup.py").is_file()))


def project_lines(project: Project, extras: Collection[str] = (), groups: Collection[str] = ()) -> list[str]:
    """Return the requirements for a project with these extras and groups."""
    if is_package(project):
        own = [requirement(f"{project.root}[{','.join(extras)}]", project.root)]
    elif "project" in project.tables or not project.members:
        own = dependencies(project, extras)
    else:
        own = [line for folder in project.members.values() for line in project_lines(Project.at(folder))]
    return list(dict.fromkeys([*own, *group_lines(project, groups)]))


def dependencies(project: Project, extras: Collection[str] = ()) -> list[str]:
    """Return what a project says that it depends on, with these extras and those that they bring in."""
    optional, poetry = _extras(project), _from_poetry(project.table("tool", "poetry", "dependencies"))
    lines = _checked(project, project.table("project").get("dependencies") or list(poetry))
    wanted = list(extras)
    for extra in wanted:
        if extra not in optional:
            raise BadInput(f"There is no extra called {extra}.{nearest(extra, optional)}")
        for line in _checked(project, optional[extra]):
            if name_of(line) == project.name:
                wanted += {canonicalize_name(extra) for extra in Requirement(line).extras}.difference(wanted)
            else:
                lines.append(line)
    return lines


def declared_range(project: Project, name: str, python: str | None = None) -> str:
    """Return the range that a project declares for a package: in its dependencies, else an extra, else a group."""
    setting = {"python_version": minor_of(python), "python_full_version": python} if python else {}
    extras = extra_names(project)
    for lines in (
        dependencies(project),
        dependencies(project, extras),
        group_lines(project, group_names(project)),
    ):
        needs = [Requirement(line) for line in lines if name_of(line) == name]
        if needs := [need for need in needs if not need.marker or need.marker.evaluate(setting)]:
            return ",".join(str(need.specifier) for need in needs if need.specifier)
    raise BadInput(f"{project.root / FILE} does not declare {name}. Write its range out, as in '>=2.6'.")


def needs_backend(project: Project) -> bool:
    """Return whether only its build backend can tell what a project is called, or what it needs."""
    is_poetry = "dependencies" in project.table("tool", "poetry")
    keys = ("dependencies", "optional-dependencies", "requires-python")
    return is_package(project) and not is_poetry and not all(map(project.is_static, keys))


def extra_names(project: Project) -> list[str]:
    return list(_extras(project))


def _extras(project: Project) -> dict[str, Any]:
    table = project.table("tool", "poetry", "dependencies")
    poetry = {
        extra: list(_from_poetry(table, optional=set(map(canonicalize_name, names))))
        for extra, names in project.table("tool", "poetry", "extras").items()
    }
    return _by_name(poetry | project.table("project", "optional-dependencies"))


def group_names(project: Project) -> list[str]:
    return [name for name, lines in _groups(project).items() if lines]


def default_groups(project: Project) -> list[str]:
    """Return the groups that `uv run` installs unless it is told otherwise."""
    defaults = project.table("tool", "uv").get("default-groups")
    if defaults is None:
        return [name for name in group_names(project) if name == "dev"]
    return group_names(project) if defaults == "all" else list(map(canonicalize_name, defaults))


def group_lines(project: Project, wanted: Collection[str]) -> list[str]:
    groups = _groups(project)
    for name in set(wanted) - groups.keys():
        known = f" Its groups are {', '.join(names)}." if (names := group_names(project)) else " It has none."
        raise BadInput(f"The project has no dependency group called {name}.{nearest(name, names) or known}")
    try:
        listed = resolve_dependency_groups(groups, *wanted)
    except (ExceptionGroup, TypeError) as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        raise BadInput(f"{project.root / FILE}: dependency-groups: {cause}") from None
    lines = []
    for line in _checked(project, listed):
        if project.name and name_of(line) == project.name:
            lines += project_lines(project, sorted(map(canonicalize_name, Requirement(line).extras)))
        else:
            lines.append(line)
    return lines


def _groups(project: Project) -> dict[str, Any]:
    groups = _by_name(project.table("dependency-groups"))
    poetry = project.table("tool", "poetry")
    older = [
        ("dev", project.table("tool", "uv").get("dev-dependencies", ())),
        ("dev", _from_poetry(poetry.get("dev-dependencies", {}))),
        *(
            (name, _from_poetry(table.get("dependencies", {})))
            for name, table in _by_name(poetry.get("group", {})).items()
        ),
        *_by_name(project.table("tool", "pdm", "dev-dependencies")).items(),
    ]
    for name, lines in older:
        groups[name] = [*groups.get(name, ()), *lines]
    return groups


def poetry_entries(project: Project) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the table of each of Poetry's dependencies, in whichever group."""
    poetry = project.table("tool", "poetry")
    groups = (group.get("dependencies", {}) for group in poetry.get("group", {}).values())
    for table in (poetry.get("dependencies", {}), poetry.get("dev-dependencies", {}), *groups):
        yield from _poetry_entries(table)


def poetry_marker(details: dict[str, Any]) -> str:
    """Return the marker for the conditions of one of Poetry's dependencies."""
    from poetry.core.factory import Factory

    conditions: dict[str, Any] = {
        key: details[key] for key in ("python", "platform", "markers") if key in details
    }
    try:
        return str(Factory.create_dependency("any", {"version": "*", **conditions}).marker)
    except ValueError as error:
        raise BadInput(f"Poetry cannot read the conditions {conditions} in {FILE}: {error}") from None


def _poetry_entries(table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, given in table.items():
        for details in given if isinstance(given, list) else [given]:
            if name != "python":
                yield canonicalize_name(name), details if isinstance(details, dict) else {"version": details}


def _from_poetry(table: dict[str, Any], optional: Collection[str] | None = None) -> Iterator[str]:
    """Yield the requirements, or else the `optional` ones. Their sources are read with the project's others."""
    for name, details in _poetry_entries(table):
        if not details.get("optional") if optional is None else name in optional:
            extras = f"[{','.join(details['extras'])}]" if details.get("extras") else ""
            line = f"{name}{extras}{poetry_range(details.get('version', '*'))}"
            yield f"{line}; {marker}" if (marker := poetry_marker(details)) else line


def poetry_range(text: str) -> str:
    """Return a range such as `^1.2` in the standard form. That has no alternatives, so it spans them."""
    from poetry.core.constraints.version import VersionRange, parse_constraint

    try:
        allowed = parse_constraint(text)
    except (ValueError, TypeError):
        raise BadInput(f"Poetry cannot read the range {text!r} in {FILE}.") from None
    holes = []
    if "||" in str(allowed):
        holes = [] if "|" in text else re.findall(r"!=\s*[\w.*]+", text)
        first, *_, last = allowed.flatten()
        allowed = VersionRange(first.min, last.max, first.include_min, last.include_max)
    span = "" if allowed.is_any() else f"=={allowed}" if str(allowed)[0].isdigit() else str(allowed)
    return ",".join(filter(None, [span, *holes]))


def _by_name(table: dict[str, Any]) -> dict[str, Any]:
    return {canonicalize_name(name): value for name, value in table.items()}


def _checked(project: Project, lines: object) -> list[str]:
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise BadInput(f"{project.root / FILE}: Dependencies must be a list of texts, such as ['numpy<2'].")
    with at(project.root / FILE):
        return [requirement(line, project.root) for line in lines]
