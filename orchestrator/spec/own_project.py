"""Find the project that a command is run in, and choose what its probes get from it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from packaging.utils import canonicalize_name

from orchestrator.model.case import Case, Taken
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.requirement import merged, name_of, split_extras
from orchestrator.model.versions import minor_of
from orchestrator.spec import declared
from orchestrator.spec.includes import included
from orchestrator.spec.lists import MAIN_FILES, PackageList, Rank, package_lists
from orchestrator.spec.pins import without_pin
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.pythons import chosen_python, required_python
from orchestrator.spec.requirements import read_requirements
from orchestrator.spec.text import read_text
from orchestrator.spec.uv_run import with_uv_requirements

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
DEFAULTS = "the default groups"


def find_project(folder: Path) -> Path | None:
    """Return the nearest folder with a project in it, from here up to the top of the repository."""
    for parent in (folder, *folder.parents):
        if any((parent / name).is_file() for name in (FILE, "setup.py", "Pipfile", *MAIN_FILES, *LOCKS)):
            return parent
        if (parent / ".git").exists() and package_lists(Project.at(parent)):
            return parent
        if (parent / ".git").exists() or parent.parent == Path.home():
            break
    # A download of a repository has no .git to mark its top.
    is_top = any(listed.rank <= Rank.MAIN for listed in package_lists(Project.at(folder)))
    return folder if is_top else None


def is_lock(name: str) -> bool:
    return name in (*LOCKS, "Pipfile.lock", "pixi.lock") or bool(re.fullmatch(r"pylock\.[^.]+\.toml", name))


def locks_in(*folders: Path) -> list[Path]:
    """Return the locks in these folders. Those in LOCKS come first, and then a pylock.NAME.toml for the tests."""
    usual = [folder / name for folder in folders for name in LOCKS]
    others = sorted(
        (file for folder in folders for file in folder.glob("*lock*") if is_lock(file.name)),
        key=lambda file: ("test" not in file.name, "dev" not in file.name, file.name),
    )
    return list(filter(Path.is_file, dict.fromkeys([*usual, *others])))


def runs_pytest(case: Case) -> bool:
    return bool(re.search(r"(?<![\w./-])py\.?test(?![\w./-])", " ".join(case.command)))


@dataclass(frozen=True)
class Learned:
    """What a job has found out about a project that its files do not say."""

    table: Mapping[str, Any] | None = None
    """Its `[project]`, according to its build backend."""
    added: tuple[PackageList, ...] = ()
    refused: frozenset[str] = frozenset()
    """The titles of the lists that are not to be taken whole."""
    left_out: frozenset[str] = frozenset()
    """The packages of its lists that cannot be installed."""
    is_broken: bool = False
    """Whether the project does not build, so that it runs from its folder."""
    is_installed: bool | None = None
    """Whether it is installed though it has no build system. None until that has been tried."""
    on_path: tuple[str, ...] = ()
    """The folders, from its root, that hold modules which nothing installs."""


@dataclass(frozen=True)
class OwnProject:
    given: Case
    """The case as the user gave it."""
    groups: Sequence[str] = ()
    extras: Sequence[str] = ()
    files: Sequence[Path] = ()
    """If the user chooses any groups, extras or requirements files, no others are guessed."""
    folder: Path | None = None
    """The project is sought from here. By default, that is the case's own folder."""
    required: bool = True
    """If this is false, a folder with no project in it counts as one with no dependencies."""
    learned: Learned = Learned()

    @cached_property
    def project(self) -> Project:
        folder = self.folder or self.given.root
        if not (root := find_project(folder)) and self.required and not self.files:
            raise BadInput(
                f"There is no project in {folder} or above it. "
                "Run this in a folder with a pyproject.toml, a setup.py or a requirements.txt."
            )
        return Project.at(root or folder)

    @cached_property
    def described(self) -> Project:
        """Return the project with what its build backend has said, as if pyproject.toml said it."""
        project, table = self.project, self.learned.table
        if self.learned.is_installed:
            project = replace(project, tables={"build-system": {}} | project.tables)
        return replace(project, tables=project.tables | {"project": dict(table)}) if table else project

    @cached_property
    def lists(self) -> list[PackageList]:
        return package_lists(self.described, (self.learned.table or {}).get("tests-require", ()))

    @cached_property
    def taken(self) -> list[PackageList]:
        """Return the lists that probes get: the user's choice, the likeliest for tests, and those since added."""
        guesses = [
            listed for listed in (*self.main, *self._guess) if listed.title not in self.learned.refused
        ]
        return [self._chosen, *guesses, *self.learned.added]

    @cached_property
    def case(self) -> Case:
        """Return the case with the project and its test dependencies."""
        project, given, learned = self.described, self.given, self.learned
        lists = self.taken
        taken = Taken(
            project.root,
            extras=tuple(dict.fromkeys(name for listed in lists for name in listed.extras)),
            groups=tuple(dict.fromkeys(name for listed in lists for name in listed.groups)),
            workspace_groups=tuple(
                dict.fromkeys(name for listed in lists for name in listed.workspace_groups)
            ),
            files=tuple(dict.fromkeys(file for listed in lists for file in listed.files)),
            added=("pytest",) if runs_pytest(given) and not self._has_pytest(lists) else (),
            others=tuple(listed.title for listed in lists if listed.lines),
            guessed=tuple(line for listed in lists[1:] for line in self.contents(listed)),
            left_out=tuple(sorted(learned.left_out)),
            name=project.name,
        )
        lines, listed = [*self._lines(lists), *taken.added], list(map(read_requirements, taken.files))
        own = next((line for line in lines if split_extras(line)[0] == str(project.root)), None)
        paths = [os.path.relpath(project.root / folder, given.root) for folder in learned.on_path]
        if paths and "PYTHONPATH" in given.env:
            paths.insert(0, given.env["PYTHONPATH"])
        return replace(
            given,
            requirements=merged(lines, given.requirements),
            constraints=(*given.constraints, *(line for file in listed for line in file.constraints)),
            index_options=(*given.index_options, *(line for some in lists for line in some.index_options)),
            requires_python=given.requires_python or required_python(project),
            python=given.python or minor_of(chosen_python(project) or "") or None,
            env=given.env | ({"PYTHONPATH": os.pathsep.join(paths)} if paths else {}),
            implied_project=given.implied_project or own,
            project=taken,
        )

    def knowing(self, **changes: Any) -> Self:
        """Return the project with these fields of `learned` changed."""
        return replace(self, learned=replace(self.learned, **changes))

    def contents(self, listed: PackageList) -> list[str]:
        """Return the packages in a list, with the project's own extras spelt out."""
        project, lines, extras = self.described, list[str](), list(listed.extras)
        for line in self._listed(listed):
            place, names = split_extras(line)
            if place == str(project.root) or (project.name and name_of(line) == project.name):
                extras += map(canonicalize_name, re.findall(r"[\w.-]+", names))
            else:
                lines.append(line)
        known = [name for name in extras if name in declared.extra_names(project)]
        own = declared.dependencies(project) if known else []
        return lines + [line for line in declared.dependencies(project, known) if known and line not in own]

    @cached_property
    def locks(self) -> tuple[Path, ...]:
        """Return the lock file; or else the requirements files that pin something, and those that they include."""
        folders = () if self.files else dict.fromkeys([self.project.workspace.root, self.project.root])
        if lock := next(filter(Path.is_file, (folder / name for folder in folders for name in LOCKS)), None):
            return (lock,)
        # They are those of the first guess, so that a job does not come to write more than it set out to.
        first = replace(self, learned=Learned()).case.project
        assert first
        files = [*first.files, *(() if self.files else self._existing(MAIN_FILES)[:1])]
        read = dict.fromkeys(included for file in files for included in read_requirements(file).files)
        pinned = tuple(file for file in read if re.search(r"(?m)^[^#;\n]+==", read_text(file)))
        # Pinned files can be written, and the locks of the remaining kinds cannot.
        return pinned or tuple(locks_in(*folders)[:1])

    @cached_property
    def unpinned(self) -> Case:
        """Return the case without the pins of its requirements files, which are a lock and not a wish."""
        case, files = self.case, [file for file in self.locks if not is_lock(file.name)]
        listed = [read_requirements(file) for file in files]
        pinned = [
            line
            for file in listed
            for line in (*file.requirements, *file.constraints)
            if without_pin(line) != line
        ]
        # dev.in may say `-c requirements.txt`, whose pins are no more a wish for that.
        sources = (
            included(file.with_suffix(".in"), {other: b"" for other in files if other.suffix != ".in"})
            for file in files
            if file.suffix != ".in"
        )
        lines = [line for line in case.requirements if line not in pinned or line in self._declared]
        constraining = {line for file in listed for line in file.constraints} | set(case.constraints)
        lines += [without_pin(line) for line in pinned if line not in constraining]
        bounds = [str(line.entry.need) for source in sources for line in source if line.entry.need]
        kept = (line for line in (*sorted(constraining), *bounds) if line in bounds or line not in pinned)
        return replace(
            case,
            requirements=tuple(dict.fromkeys(lines)),
            constraints=tuple(dict.fromkeys(re.sub(r"^([\w.-]+)\[.*?\]", r"\1", line) for line in kept)),
        )

    def copied(self, top: Path, copy: Path) -> Self:
        """Return the same choice in a copy of the folder `top`, such as a checkout. What it lacks is left out."""

        def moved(path: Path) -> Path:
            return copy / path.relative_to(top) if path.is_relative_to(top) else path

        def moved_line(line: str) -> str:
            return str(moved(Path(line))) if line[0] == "/" else line

        given = self.given
        by_uv = with_uv_requirements(given).requirements
        lines = [moved_line(line) for line in given.requirements if line not in by_uv]
        there = with_uv_requirements(replace(given, root=moved(given.root))).needing(lines)
        project = Project.at(moved(self.project.root))

        def there_too(listed: PackageList) -> PackageList:
            """Keep to the copy's own files, extras and groups. Those that it does not show are today's."""
            extras = tuple(name for name in listed.extras if name in declared.extra_names(project))
            groups = tuple(name for name in listed.groups if name in declared.group_names(project))
            files = tuple(filter(Path.is_file, map(moved, listed.files)))
            rest = replace(
                listed,
                extras=() if extras else listed.extras,
                groups=() if groups else listed.groups,
                files=() if files else listed.files,
            )
            part = rest.part(listed.title, map(moved_line, self.contents(rest)))
            return replace(part, rank=listed.rank, extras=extras, groups=groups, files=files)

        added = list(self.learned.added)
        if self.extras and declared.needs_backend(project):
            added.append(PackageList("its extras", Rank.TESTS, extras=self._chosen.extras))
        return replace(
            self,
            learned=replace(self.learned, table=None, added=tuple(map(there_too, added))),
            given=replace(there, python=given.python),
            folder=self.folder and moved(self.folder),
            groups=[name for name in self.groups if canonicalize_name(name) in declared.group_names(project)],
            extras=[name for name in self.extras if canonicalize_name(name) in declared.extra_names(project)],
            files=[moved(file) for file in self.files if moved(file).is_file()],
        )

    @property
    def _declared(self) -> list[str]:
        return [*self._lines([replace(listed, files=()) for listed in self.taken]), *self.given.requirements]

    @property
    def may_guess(self) -> bool:
        """Return whether the user has left it open which lists the command gets."""
        return not (self.groups or self._is_named)

    @property
    def _is_named(self) -> bool:
        """Return whether the user has named the project, with `--with .` or by running the command through uv."""
        places = (split_extras(line)[0] for line in self.given.requirements)
        return self.given.project is not None or str(self.project.root) in places

    @cached_property
    def _chosen(self) -> PackageList:
        """Return what the user has asked for, and the groups that `uv run` would add to it."""
        project, start = self.described, self.given.project or Taken(self.project.root)
        groups, extras = (
            tuple[str, ...](map(canonicalize_name, names)) for names in (self.groups, self.extras)
        )
        if not declared.needs_backend(project):
            for name in set(extras).difference(known := declared.extra_names(project)):
                is_group = name in declared.group_names(project)
                hint = f" Give --group {name}." if is_group else nearest(name, known)
                raise BadInput(f"The project has no extra called {name}.{hint}")
        if not (groups or self._is_named or DEFAULTS in self.learned.refused):
            groups = tuple(declared.default_groups(project))
        return PackageList(
            DEFAULTS,
            Rank.TESTS,
            (*start.extras, *extras),
            (*start.groups, *groups),
            files=tuple(self.files),
        )

    @cached_property
    def main(self) -> list[PackageList]:
        """Return the list that stands for the dependencies of a project that declares none."""
        project = self.project
        lists_none = not declared.is_package(project) and not declared.project_lines(project)
        main = [listed for listed in self.lists if listed.rank is Rank.MAIN]
        main.sort(key=lambda listed: listed.title not in MAIN_FILES)
        return main[:1] if (lists_none or self.learned.is_broken) and not self.files else []

    @cached_property
    def _guess(self) -> list[PackageList]:
        """Return the likeliest list for the tests, from the files alone. For pytest, one that has it comes first."""
        if not self.may_guess:
            return []
        lists = package_lists(self.project) if self.learned.table else self.lists
        likely = [
            listed
            for listed in lists
            if listed.rank <= Rank.DEVELOPMENT and not (self.files and listed.files)
        ]
        return self.likeliest(likely)

    def likeliest(self, lists: Sequence[PackageList]) -> list[PackageList]:
        """Return the first of these that will do for the command, if any."""
        lists = list(filter(self._is_readable, lists))
        if runs_pytest(self.given):
            enough = (listed for listed in lists if self._has_pytest([self._chosen, *self.main, listed]))
            if found := next(enough, None):
                return [found]
            return [listed for listed in lists if listed.rank < Rank.DEVELOPMENT][:1]
        return [] if self.given.script else list(lists[:1])

    def _is_readable(self, listed: PackageList) -> bool:
        try:
            self.contents(listed)
        except BadInput:
            return False
        return True

    def _has_pytest(self, lists: Sequence[PackageList]) -> bool:
        lines = [*self._lines(lists), *self.given.requirements]
        for place, extras in (split_extras(line) for line in tuple(lines) if line[0] == "/"):
            project = self.described if place == str(self.project.root) else Project.at(Path(place))
            names = re.findall(r"[\w.-]+", extras)
            if not declared.needs_backend(project):
                lines += declared.dependencies(project, names)
            elif names:
                return True  # Only a build can tell what its extras hold.
        return any((name_of(line) or "").startswith("pytest") for line in lines)

    def _lines(self, lists: Sequence[PackageList]) -> list[str]:
        project, learned = self.described, self.learned
        extras = list(dict.fromkeys(name for listed in lists for name in listed.extras))
        if learned.is_broken:
            lines = [
                *declared.dependencies(project),
                *(line for listed in lists for line in self.contents(listed)),
            ]
        else:
            is_given = self._is_named and extras == list(
                self.given.project.extras if self.given.project else ()
            )
            lines = [] if is_given else declared.project_lines(project, extras)
            lines += [line for listed in lists for line in self._listed(listed)]
        return [line for line in dict.fromkeys(lines) if name_of(line) not in learned.left_out]

    def _listed(self, listed: PackageList) -> list[str]:
        """Return a list's requirements, but for its extras."""
        lines = declared.group_lines(self.described, listed.groups)
        lines += declared.group_lines(self.project.workspace, listed.workspace_groups)
        return [
            *lines,
            *(line for file in listed.files for line in read_requirements(file).requirements),
            *listed.lines,
        ]

    def _existing(self, names: Sequence[str]) -> list[Path]:
        return [file for name in names if (file := self.project.root / name).is_file()]
