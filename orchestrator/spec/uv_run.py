"""Find what `uv run` would install for a command. firstbad installs that in its place, into each probe."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.model.case import Case, Taken
from orchestrator.model.errors import BadInput, at, nearest
from orchestrator.spec import declared
from orchestrator.spec.header import read_header
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.requirements import read_requirements, requirement
from orchestrator.spec.text import read_script
from orchestrator.system.stand_in import is_script, split_run

Options = Mapping[str, list[str]]


def with_uv_requirements(case: Case) -> Case:
    """Return a command's case with the project, the groups and the packages that its `uv run` asks for."""
    lines: list[str] = []
    taken, project = None, list[str]()
    for folder, options, command in _runs(case.command, case.root):
        header = _header(folder, options, command)
        if header:
            lines += [requirement(line, folder) for line in header.get("dependencies", ())]
        elif "--no-project" not in options:
            taken, project = _project(folder / options.get("--project", [""])[-1], case.root, options)
            lines += project
        lines += _added(folder, options)
        python = [*options.get("-p", ()), *options.get("--python", ())]
        if python and re.fullmatch(r"3\.\d+(\.\d+)?", python[-1]):
            case = replace(case, python=python[-1])
    own = next((line for line in project[:1] if Path(line).is_absolute()), None)
    return replace(case, requirements=tuple(dict.fromkeys(lines)), implied_project=own, project=taken)


def places(case: Case) -> tuple[list[dict[str, Any]], list[Path], list[Path]]:
    """Return where a command's `uv run` gets packages: its options as uv's settings, its files and its scripts."""
    settings, files, scripts = [], list[Path](), []
    for folder, options, command in _runs(case.command, case.root):

        def urls(*names: str, options: Options = options, folder: Path = folder) -> list[str]:
            values = (re.sub(r"^[\w.-]+=", "", value) for name in names for value in options.get(name, ()))
            return [value if "://" in value else (folder / value).resolve().as_uri() for value in values]

        limits = (value.partition("=") for value in options.get("--exclude-newer-package", ()))
        settings.append(
            {
                "extra-index-url": urls("--index", "--extra-index-url"),
                "index-url": next(iter(urls("--default-index", "--index-url", "-i")), None),
                "find-links": urls("--find-links", "-f"),
                "exclude-newer": options.get("--exclude-newer", [None])[-1],
                "exclude-newer-package": {name: limit for name, _, limit in limits},
            }
        )
        files += [folder / path for path in options.get("--with-requirements", ())]
        scripts += [folder / command[0]] if _header(folder, options, command) else []
    return settings, files, scripts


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
    for place, word in enumerate(words[:-1]):
        if word == "cd" and (folder / words[place + 1]).is_dir():
            folder = (folder / words[place + 1]).resolve()
        elif PurePosixPath(word).name == "uv" and (found := split_run(words[place + 1 :])) and found[1]:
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


def _project(folder: Path, root: Path, options: Options) -> tuple[Taken | None, list[str]]:
    folders = (parent for parent in (folder, *folder.parents) if parent.is_relative_to(root))
    if not (found := next((parent for parent in folders if (parent / FILE).is_file()), None)):
        return None, []
    with at(f"The command has `uv run`, which reads {found / FILE}"):
        project = Project.at(found.resolve())
        members = project.workspace.members
        for name in _names(options, "--package"):
            if name not in members:
                raise BadInput(f"The workspace has no member called {name}.{nearest(name, members)}")
            project = Project.at(members[name])
        wanted = declared.extra_names(project) if "--all-extras" in options else _names(options, "--extra")
        extras = tuple(name for name in wanted if name not in _names(options, "--no-extra"))
        taken = Taken(project.root, extras, _groups(project, options))
        if options.keys() & {"--only-group", "--only-dev"}:
            return taken, declared.group_lines(project, taken.groups)
        lines = declared.project_lines(project, extras, taken.groups)
        for other in members.values() if "--all-packages" in options else ():
            lines += declared.project_lines(Project.at(other))
        return taken, lines


def _groups(project: Project, options: Options) -> tuple[str, ...]:
    defaults = (
        declared.group_names(project) if "--all-groups" in options else declared.default_groups(project)
    )
    only = _names(options, "--only-group") + ["dev"] * ("--only-dev" in options)
    if only or "--no-default-groups" in options:
        defaults = []
    left_out = _names(options, "--no-group") + ["dev"] * ("--no-dev" in options)
    return tuple(name for name in (*defaults, *only, *_names(options, "--group")) if name not in left_out)


def _names(options: Options, option: str) -> list[str]:
    return [canonicalize_name(name) for value in options.get(option, ()) for name in value.split(",")]
