"""Find what `uv run` would install for a command. firstbad installs that in its place, into each probe."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.requirement import name_of
from orchestrator.spec.header import read_header
from orchestrator.spec.requirements import read_requirements, requirement
from orchestrator.spec.text import read_script, read_text
from orchestrator.system.stand_in import is_script, split_run

Options = Mapping[str, list[str]]


def with_uv_requirements(case: Case) -> Case:
    """Return a command's case with the project, the groups and the packages that its `uv run` asks for."""
    lines: list[str] = []
    project: list[str] = []
    for folder, options, command in _runs(case.command, case.root):
        header = _header(folder, options, command)
        if header:
            lines += [requirement(line, folder) for line in header.get("dependencies", ())]
        elif "--no-project" not in options:
            project = _project(folder / options.get("--project", [""])[-1], case.root, options)
            lines += project
        lines += _added(folder, options)
        python = [*options.get("-p", ()), *options.get("--python", ())]
        if python and re.fullmatch(r"3\.\d+(\.\d+)?", python[-1]):
            case = replace(case, python=python[-1])
    own = next((line for line in project[:1] if Path(line).is_absolute()), None)
    return replace(case, requirements=tuple(dict.fromkeys(lines)), implied_project=own)


def _runs(argv: Sequence[str], root: Path) -> Iterator[tuple[Path, Options, list[str]]]:
    """Yield the folder, the options and the command of each `uv run`."""
    words = list(argv)
    if len(words) == 3 and words[0] in ("sh", "bash") and "uv" in words[2]:
        lexer = shlex.shlex(words[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            return
    folder = root
    for at, word in enumerate(words[:-1]):
        if word == "cd" and (folder / words[at + 1]).is_dir():
            folder = (folder / words[at + 1]).resolve()
        elif PurePosixPath(word).name == "uv" and (found := split_run(words[at + 1 :])) and found[1]:
            yield folder / found[0].get("--directory", [""])[-1], *found


def _header(folder: Path, options: dict[str, list[str]] | Options, command: list[str]) -> dict[str, Any]:
    script = folder / command[0]
    if is_script(dict(options), command) and script.is_file():
        return read_header(read_script(script), str(script))
    return {}


def _added(folder: Path, options: Options) -> Iterator[str]:
    for name in ("--with", "-w", "--with-editable"):
        for value in options.get(name, ()):
            # A comma also joins the parts of a range, and a package's extras.
            for line in re.split(r",(?=\s*[\w./])(?![^\[]*\])", value):
                yield requirement(line, folder)
    for path in options.get("--with-requirements", ()):
        yield from read_requirements(folder / path).requirements


def _project(folder: Path, root: Path, options: Options) -> list[str]:
    folders = [one for one in (folder, *folder.parents) if one.is_relative_to(root)]
    file = next(filter(Path.is_file, (one / "pyproject.toml" for one in folders)), None)
    if not file:
        return []
    try:
        table = tomllib.loads(read_text(file))
        lines = _groups(table, options)
        if "project" in table and not options.keys() & {"--only-group", "--only-dev"}:
            lines = _own(table, options, file.parent) + lines
        sources = {canonicalize_name(name): one for name, one in _settings(table).get("sources", {}).items()}
        lines = [requirement(line, file.parent) for line in lines]
        own = canonicalize_name(table.get("project", {}).get("name", ""))
        return [found for line in lines if (found := _from_source(line, sources, own, file.parent))]
    except (ValueError, TypeError, AttributeError, ExceptionGroup, BadInput) as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        raise BadInput(f"The command has `uv run`, which reads {file}: {cause}") from None


def _settings(table: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = table.get("tool", {}).get("uv", {})
    return settings


def _own(table: dict[str, Any], options: Options, folder: Path) -> list[str]:
    """Return the project itself; or only what it depends on, if uv would not build it."""
    project = table["project"]
    optional = {
        canonicalize_name(name): lines for name, lines in project.get("optional-dependencies", {}).items()
    }
    wanted = list(optional) if "--all-extras" in options else _names(options, "--extra")
    extras = [name for name in wanted if name not in _names(options, "--no-extra")]
    if _settings(table).get("package", "build-system" in table):
        return [f"{folder}[{','.join(extras)}]" if extras else str(folder)]
    for name in set(extras) - optional.keys():
        raise BadInput(f"There is no extra called {name}.{nearest(name, optional)}")
    return [*project.get("dependencies", ()), *(line for name in extras for line in optional[name])]


def _groups(table: dict[str, Any], options: Options) -> list[str]:
    settings = _settings(table)
    groups: dict[str, Any] = {
        canonicalize_name(name): one for name, one in table.get("dependency-groups", {}).items()
    }
    groups["dev"] = [*groups.get("dev", ()), *settings.get("dev-dependencies", ())]
    defaults = settings.get("default-groups", ["dev"])
    if defaults == "all" or "--all-groups" in options:
        defaults = list(groups)
    only = _names(options, "--only-group") + ["dev"] * ("--only-dev" in options)
    if only or "--no-default-groups" in options:
        defaults = []
    left_out = _names(options, "--no-group") + ["dev"] * ("--no-dev" in options)
    wanted = [*map(canonicalize_name, defaults), *only, *_names(options, "--group")]
    for name in set(wanted) - groups.keys():
        raise BadInput(f"There is no dependency group called {name}.{nearest(name, groups)}")
    return list(resolve_dependency_groups(groups, *(name for name in wanted if name not in left_out)))


def _names(options: Options, option: str) -> list[Any]:
    return [canonicalize_name(name) for value in options.get(option, ()) for name in value.split(",")]


def _from_source(line: str, sources: Mapping[Any, Any], own: str, folder: Path) -> str | None:
    """Return a requirement as the project's sources redirect it. A stranger may have its name on the index."""
    name = name_of(line)
    source = sources.get(name, {})
    extras = found[1] if (found := re.match(r"[\w.-]+(\[.*?\])", line)) else ""
    if name == own:
        return f"{folder}{extras}"
    if "path" in source:
        return requirement(source["path"] + extras, folder)
    if "url" in source:
        return f"{name}{extras} @ {source['url']}"
    if "git" in source:
        reference = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"{name}{extras} @ git+{source['git']}{reference}{inside}"
    return None if "workspace" in source else line
