"""Turn a cell into the plain data that hosts work with: a recipe to resolve, and a launch to run."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement

from orchestrator.model.addresses import public
from orchestrator.model.build_settings import BuildSettings
from orchestrator.model.case import PARAM_PREFIX, Build, Case
from orchestrator.model.cell import ABSENT, TOOL, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.machine import TORCH_BUILD
from orchestrator.model.recipe import Launch, Local, PackageSource, Recipe
from orchestrator.model.requirement import SNAPSHOT, merged, name_of, split_extras, split_snapshot
from orchestrator.model.versions import as_version
from orchestrator.runner.origins import Origins
from orchestrator.runner.stamps import data_stamp, named_paths, named_stamp
from orchestrator.spec import files
from orchestrator.spec.notebook import script_name
from orchestrator.spec.pyproject import project_name
from orchestrator.spec.uv_settings import UvSettings, read_uv_settings
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


class Recipes:
    """The maker of a job's recipes. It reads the user's files once, so that all the probes see the same contents."""

    def __init__(
        self,
        snapshots: Snapshots,
        without: Collection[Path],
        watch: Watch,
        note: Callable[[str], None],
        origins: Origins,
    ) -> None:
        self._watch, self._note, self._origins = watch, note, origins
        self._snapshots = snapshots
        self._without = [path.resolve() for path in without]
        self._cases: dict[object, tuple[str, files.Copy, str]] = {}
        self._stamps: dict[str, str] = {}
        self._local: dict[object, Local] = {}
        self._settings: dict[object, UvSettings] = {}
        self._mutex = threading.Lock()

    def launch(self, cell: Cell) -> Launch:
        case = cell.case
        snapshot, copy, stamp = self._files(case, cell.subjects)
        command, variables = command_of(cell), variables_of(cell)
        return Launch(
            case=case.name,
            snapshot=snapshot,
            script=case.script and script_name(case.script),
            command=command,
            launcher=case.launcher,
            nproc=case.nproc,
            gpus=case.gpus,
            timeout=float(case.timeout),
            variables=variables,
            secrets=tuple(sorted(set(case.secrets))),
            data=copy.links,
            data_stamp=stamp + self._named(command, variables),
            pass_on=case.pass_on,
            fail_on_text=case.fail_on_text,
            expect=case.expect,
            scope=cell.scope,
            measure=case.compare,
            folder=copy.folder,
        )

    def recipe(self, cell: Cell) -> Recipe:
        case, packages = cell.case, cell.packages
        absent = {name for name, value in packages.items() if value == ABSENT}
        pins = {name: value for name, value in packages.items() if as_version(value)}
        lines = requirement_lines(cell)
        builds: dict[str, Build] = {name: build for name, build in case.builds.items() if name not in absent}
        settings = self.uv_settings(cell)
        sources = [
            self._portable(source, case)
            for source in (*sources_in(cell, lines, settings), *self._origins.sources(cell, lines, settings))
        ]
        if cell.frozen is not None:
            # A list of installed packages gives a version for a neighbouring project too.
            paths = {source.name for source in sources if source.kind == "path"} - packages.keys()
            lines = tuple(name if (name := name_of(line)) in paths else line for line in lines)
        return Recipe(
            requirements=tuple(line for line in lines if not _is_local(line)),
            pins=pins,
            local=tuple(self.local(line, case) for line in lines if _is_local(line)),
            constraints=()
            if cell.frozen is not None
            else tuple(
                constraint
                for constraint in (*case.constraints, *settings.constraints)
                if name_of(constraint) not in packages
            ),
            absent=tuple(sorted(absent)),
            override=case.override,
            frozen=cell.frozen is not None,
            cuda=_build(cell, lines),
            as_of=cell.as_of,
            prefer=cell.prefer,
            wheels=cell.wheels,
            builds=builds,
            variables={**case.env, **cell.variables} if builds or settings.builds else {},
            sources=tuple(sources),
            overrides=() if cell.frozen is not None else tuple(overrides_in(lines, settings)),
            excludes=tuple(sorted(set(settings.excludes) - set(map(name_of, lines)))),
            sourced=tuple(sorted(settings.declared)) if sources else (),
            tools=(
                *(f"{axis.removeprefix(TOOL)}=={value}" for axis, value in sorted(cell.tools.items())),
                *(line for line in settings.build_constraints if f"{TOOL}{name_of(line)}" not in cell.tools),
            ),
            build_settings=BuildSettings(settings.builds),
            indexes=self._origins.indexes_of(cell, settings),
            hashes=self._origins.hashes(),
            named=self._origins.named([*case.constraints, *lines]),
        )

    def uv_settings(self, cell: Cell) -> UvSettings:
        """Return what the cell's projects say in `[tool.uv]`. That holds in a cell that is frozen, too."""
        paths = [value for value in cell.packages.values() if _is_local(value)]
        lines = (*(cell.origins or cell.case.requirements), *cell.extra, *paths)
        case = cell.case
        key = (
            lines,
            case.project,
            case.root,
            case.script,
            case.command,
            case.requirement_files,
            case.index_options,
        )
        with self._mutex:
            if key not in self._settings:
                self._settings[key] = read_uv_settings(lines, case)
            return self._settings[key]

    def _portable(self, source: PackageSource, case: Case) -> PackageSource:
        if source.kind != "path":
            return source
        local = self.local(source.address, case)
        return replace(source, address=f"{SNAPSHOT}{local.snapshot}/{local.path}")

    def _named(self, command: tuple[str, ...], variables: dict[str, str]) -> str:
        """Stamp the files that the command and the variables name.

        Each is stamped once for each job, so that a probe that writes there does not change the key of its repeats.
        """
        words = [word for word in (*command, *variables.values()) if os.sep in word]
        with self._mutex:
            for word in words:
                if word not in self._stamps:
                    self._stamps[word] = named_stamp(named_paths([word]))
            return "".join(self._stamps[word] for word in words)

    def _files(self, case: Case, subjects: tuple[str, ...]) -> tuple[str, files.Copy, str]:
        key = case.root, case.script, case.command, case.files, tuple(case.data.items()), subjects
        with self._mutex:
            if key not in self._cases:
                self._cases[key] = self._watch.wait_for(lambda: self._read(case, subjects))
            return self._cases[key]

    def _read(self, case: Case, subjects: tuple[str, ...]) -> tuple[str, files.Copy, str]:
        for path in files.checkouts(case, subjects):
            name = os.path.relpath(path, case.root)
            self._note(
                f"Probes do not get your {name}, which would be imported in place of the version under test."
            )
        copy = files.case_files(case, self._without, subjects)
        return self._snapshots.add(copy.contents, self._watch), copy, data_stamp(copy.links.values())

    def local(self, line: str, case: Case) -> Local:
        """Return the snapshot of a requirement that is a path."""
        place, extras = split_extras(line)
        if place.startswith(SNAPSHOT):
            snapshot, inside = split_snapshot(place)
            return Local(snapshot, inside, extras)
        path, replaced = Path(place).resolve(), case.project.replaced if case.project else ()
        key = path, replaced
        with self._mutex:
            if key not in self._local:
                if path.is_file():
                    self._local[key] = Local(self._snapshots.add({path.name: path}, self._watch), path.name)
                elif (path / "pyproject.toml").exists() or (path / "setup.py").exists():
                    without = [*self._without, *map(Path, case.data.values())]
                    copy = self._watch.wait_for(lambda: files.project_files(path, without))
                    texts = {os.path.relpath(file, copy.top): text for file, text in replaced}
                    contents = {name: texts.get(name, content) for name, content in copy.contents.items()}
                    self._local[key] = Local(self._snapshots.add(contents, self._watch), copy.folder)
                else:
                    raise BadInput(f"{path} cannot be installed: it has no pyproject.toml or setup.py.")
            return Local(self._local[key].snapshot, self._local[key].path, extras)


def command_of(cell: Cell) -> tuple[str, ...]:
    params = _params(cell)
    return tuple(re.sub(r"\{(\w+)\}", lambda m: params.get(m[1], m[0]), word) for word in cell.case.command)


def variables_of(cell: Cell) -> dict[str, str]:
    params = {PARAM_PREFIX + name.upper(): value for name, value in _params(cell).items()}
    return cell.case.env | cell.variables | params


def requirement_lines(cell: Cell) -> tuple[str, ...]:
    """Return the case's requirements, overridden by the cell's own and by its axis values."""
    case, packages = cell.case, cell.packages
    absent = {name for name, value in packages.items() if value == ABSENT}
    paths = {name for name, value in packages.items() if _is_local(value)}
    if cell.frozen is None:
        built = [f"{name} @ {build.source}" if build.source else name for name, build in case.builds.items()]
        lines = merged(merged(_requirements(case, packages), built), cell.extra)
    else:
        lines = cell.frozen
    on_axes = [
        f"{name}=={value}" if as_version(value) else value if name in paths else f"{name} @ {value}"
        for name, value in packages.items()
        # The cell's own requirements have the whole of an address whose login or token was left out of its value.
        if name not in absent and not _has_address(cell.extra, name, value)
    ]
    return merged([line for line in lines if name_of(line) not in absent | paths], on_axes)


def _has_address(lines: Collection[str], name: str, value: str) -> bool:
    wanted = f"{name} @ {value.partition('?')[0]}"
    return any(public(line) != line and public(line).partition("?")[0] == wanted for line in lines)


def _requirements(case: Case, axes: Collection[str]) -> list[str]:
    """Return the case's requirements. A project that is on an axis is named, so that the axis chooses it."""
    path, extras = split_extras(case.implied_project or "")
    name = (case.project and case.project.name) or (project_name(Path(path)) if path else None)
    return [
        f"{name}{extras}" if line == case.implied_project and name in axes else line
        for line in case.requirements
    ]


def _params(cell: Cell) -> dict[str, str]:
    return {name: cell.values.get(name, options[0]) for name, options in cell.case.params.items()}


def _is_local(line: str) -> bool:
    return line.startswith((os.sep, SNAPSHOT))


def _build(cell: Cell, lines: Collection[str]) -> str:
    """Return the cell's CUDA build. A pin such as `torch==2.9.0+cu126`, as in a freeze, chooses one too."""
    chosen = cell.cuda
    labels = (re.fullmatch(rf"torch==[\w.]+\+({TORCH_BUILD})", line) for line in lines)
    return next((label[1] for label in labels if label), chosen) if chosen == "default" else chosen


def sources_in(cell: Cell, lines: Sequence[str], settings: UvSettings) -> Iterator[PackageSource]:
    """Yield the project's sources that hold in a cell. What the user asks for by name goes first."""
    wanted = {name_of(line): Requirement(line) for line in lines if name_of(line)}
    for source in (*settings.sources, *_own_files(cell)):
        line = wanted.get(source.name)
        if (line and line.url) or (cell.frozen is not None and not line):
            continue
        asks_for_a_release = line and any(specifier.operator == "==" for specifier in line.specifier)
        # A cell that holds a lock still names a file at an address by its version.
        file = unquote(urlsplit(source.address).path).rpartition("/")[2]
        if (
            source.kind in ("path", "index", "none")
            or not asks_for_a_release
            or cell.wheels.get(source.name) == file
        ):
            yield source


def overrides_in(lines: Sequence[str], settings: UvSettings) -> Iterator[str]:
    """Yield the project's overrides. One that would undo the cell's own pin is replaced by that pin."""
    decided = {name_of(line): line for line in lines if re.search("[=<>@]", line.partition(";")[0])}
    return (decided.get(name_of(override), override) for override in settings.overrides)


def _own_files(cell: Cell) -> Iterator[PackageSource]:
    """Yield the files that the case requires by address, so that their names are never sought on an index."""
    for line in cell.origins:
        if (name := name_of(line)) and (url := Requirement(line).url) and not url.startswith("git+"):
            yield PackageSource(name, "url", url)
