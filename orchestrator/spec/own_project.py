"""Find the project that a command is run in, and choose what its probes get from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from orchestrator.model.case import Case, Taken
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.requirement import merged, name_of, split_extras
from orchestrator.model.versions import minor_of
from orchestrator.spec import declared
from orchestrator.spec.includes import included
from orchestrator.spec.pins import without_pin
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.pythons import chosen_python, required_python
from orchestrator.spec.requirements import read_requirements
from orchestrator.spec.text import read_text
from orchestrator.spec.uv_run import with_uv_requirements

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_FOR_TESTS = ("test", "tests", "testing")
MAIN_FILES = ("requirements.txt", "requirements/base.txt", "requirements/main.txt")
_FILE_FORMS = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "requirements/{}.txt")


def find_project(folder: Path) -> Path | None:
    """Return the nearest folder with a project in it, from here up to the top of the repository."""
    for parent in (folder, *folder.parents):
        if any((parent / name).is_file() for name in (FILE, "setup.py", *MAIN_FILES, *LOCKS)):
            return parent
        if (parent / ".git").exists() or parent.parent == Path.home():
            break
    return None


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
    def case(self) -> Case:
        """Return the case with the project and its test dependencies."""
        project, given = self.project, self.given
        taken = next((choice for choice in self._choices() if self._is_enough(choice)), None)
        if not taken:
            taken = replace(next(self._choices()), added=("pytest",) if runs_pytest(given) else ())
        lines, listed = self._lines(taken), [read_requirements(file) for file in taken.files]
        own = next((line for line in lines if split_extras(line)[0] == str(project.root)), None)
        return replace(
            given,
            requirements=merged(lines, given.requirements),
            constraints=(*given.constraints, *(line for file in listed for line in file.constraints)),
            requires_python=given.requires_python or required_python(project),
            python=given.python or minor_of(chosen_python(project) or "") or None,
            implied_project=given.implied_project or own,
            project=taken,
        )

    @cached_property
    def locks(self) -> tuple[Path, ...]:
        """Return the lock file; or else the requirements files that pin something, and those that they include."""
        folders = () if self.files else dict.fromkeys([self.project.workspace.root, self.project.root])
        if lock := next(filter(Path.is_file, (folder / name for folder in folders for name in LOCKS)), None):
            return (lock,)
        assert self.case.project
        files = [*self.case.project.files, *(() if self.files else self._existing(MAIN_FILES)[:1])]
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

        given = self.given
        by_uv = with_uv_requirements(given).requirements
        lines = [
            str(moved(Path(line))) if line[0] == "/" else line
            for line in given.requirements
            if line not in by_uv
        ]
        there = with_uv_requirements(replace(given, root=moved(given.root))).needing(lines)
        project = Project.at(moved(self.project.root))
        return replace(
            self,
            given=replace(there, python=given.python),
            folder=self.folder and moved(self.folder),
            groups=[name for name in self.groups if canonicalize_name(name) in declared.group_names(project)],
            extras=[name for name in self.extras if canonicalize_name(name) in declared.extra_names(project)],
            files=[moved(file) for file in self.files if moved(file).is_file()],
        )

    @property
    def _declared(self) -> list[str]:
        assert self.case.project
        return [*self._lines(replace(self.case.project, files=())), *self.given.requirements]

    @property
    def _is_named(self) -> bool:
        """Return whether the user has named the project, with `--with .` or by running the command through uv."""
        places = (split_extras(line)[0] for line in self.given.requirements)
        return self.given.project is not None or str(self.project.root) in places

    def _choices(self) -> Iterator[Taken]:
        """Yield what could be taken, likeliest first."""
        project = self.project
        groups, extras = (tuple(map(canonicalize_name, names)) for names in (self.groups, self.extras))
        if project.is_static("optional-dependencies"):
            for name in set(extras).difference(known := declared.extra_names(project)):
                hint = (
                    f" Give --group {name}."
                    if name in declared.group_names(project)
                    else nearest(name, known)
                )
                raise BadInput(f"The project has no extra called {name}.{hint}")
        lists_none = not declared.is_package(project) and not declared.project_lines(project)
        main = tuple(self.files) or tuple(self._existing(MAIN_FILES)[:1] if lists_none else ())
        start = self.given.project or Taken(project.root)
        start = replace(start, groups=(*start.groups, *groups), extras=(*start.extras, *extras), files=main)
        if not (groups or self._is_named):
            start = replace(start, groups=tuple(declared.default_groups(project)))
        if groups or self._is_named:
            yield start
            return
        for names in (_FOR_TESTS, ("dev",)):
            if found := [name for name in declared.group_names(project) if name in names]:
                yield replace(start, groups=tuple(dict.fromkeys([*start.groups, *found])))
            if found := [name for name in declared.extra_names(project) if name in names]:
                yield replace(start, extras=tuple(dict.fromkeys([*start.extras, *found])))
            files = self._existing([form.format(name) for name in names for form in _FILE_FORMS])
            if files and not self.files:
                yield replace(start, files=(*main, files[0]))
        yield start
        if project.workspace is not project:
            yield replace(start, workspace_groups=tuple(_for_tests(project.workspace)))

    def _is_enough(self, taken: Taken) -> bool:
        if not runs_pytest(self.given):
            return True
        lines = [*self._lines(taken), *self.given.requirements]
        for place, extras in (split_extras(line) for line in tuple(lines) if line[0] == "/"):
            project, names = Project.at(Path(place)), re.findall(r"[\w.-]+", extras)
            if names and not project.is_static("optional-dependencies"):
                return True  # Only a build can tell what its extras hold.
            lines += declared.dependencies(project, names) if project.is_static("dependencies") else ()
        return any((name_of(line) or "").startswith("pytest") for line in lines)

    def _lines(self, taken: Taken) -> list[str]:
        project = self.project
        if self._is_named and not self.extras:
            lines = declared.group_lines(project, taken.groups)
        else:
            lines = declared.project_lines(project, taken.extras, taken.groups)
        lines += declared.group_lines(project.workspace, taken.workspace_groups)
        lines += [line for file in taken.files for line in read_requirements(file).requirements]
        return [*lines, *taken.added]

    def _existing(self, names: Sequence[str]) -> list[Path]:
        return [file for name in names if (file := self.project.root / name).is_file()]


def _for_tests(project: Project) -> list[str]:
    named = [name for name in declared.group_names(project) if name in _FOR_TESTS]
    return list(dict.fromkeys([*declared.default_groups(project), *named]))
