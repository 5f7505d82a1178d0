"""Narrow the ranges in pyproject.toml, in such a way that the project's lock and other files stay in step."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from tomlkit.items import String

from orchestrator.api.asking import Job
from orchestrator.api.writing.lock_files import cell_of_uv_lock
from orchestrator.api.writing.tools import installs_for, uv_lock_for
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.finding import Bound
from orchestrator.model.phrases import listed
from orchestrator.model.specifiers import admits
from orchestrator.model.trial import Phase, TrialResult
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.pinning import inquiry_since
from orchestrator.questions.sides.locks import freeze_of
from orchestrator.resolve.uv_lock import UvLock, versions_in
from orchestrator.spec.includes import dependents
from orchestrator.spec.own_project import OwnProject, locks_in
from orchestrator.spec.pins import Statement
from orchestrator.spec.pyproject import FILE
from orchestrator.system import folders
from orchestrator.system.user_files import why_not_writable

_RELOCK = {"uv.lock": "uv lock", "poetry.lock": "poetry lock", "pdm.lock": "pdm lock --update-reuse"}
"""The locks that record the project's ranges, so that any change to one puts them out of date."""
_RANGE = re.compile(
    r"(?P<head>\s*[\w.-]+(?:\s*\[[^\]]*\])?\s*?(?:\s*\()?(?:\s+(?=[<>=!~]))?)(?P<range>[^;)]*?)(?P<tail>\s*(?:[;)].*)?)",
    re.DOTALL,
)


def locks_of(project: OwnProject) -> list[Path]:
    """Return all of a project's locks, whichever of them the command uses."""
    roots = dict.fromkeys([project.project.workspace.root, project.project.root])
    return list(dict.fromkeys([*locks_in(*roots), *project.locks]))


@dataclass(frozen=True)
class RangeEdit:
    job: Job
    base: Cell
    project: OwnProject
    untrue: Mapping[Requirement, Bound]
    start: TrialResult
    """A run that passed. The narrowed project has to pass the same tests."""

    @property
    def by_hand(self) -> str:
        lines = listed([f"`{bound.name}{bound.corrected}`" for bound in self.untrue.values()])
        commands = [f"`{_RELOCK[lock.name]}`" for lock in locks_of(self.project) if lock.name in _RELOCK]
        return f"By hand, declare {lines}{f', and then run {listed(commands)}' if commands else ''}."

    def drafts(self, contents: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """Return the new pyproject.toml and uv.lock. Raise BadInput if they would not leave a project that works."""
        file, locks = self.project.project.root / FILE, locks_of(self.project)
        ranges = {need: bound.corrected or "" for need, bound in self.untrue.items()}
        extras = set(map(canonicalize_name, self.project.extras))
        drafts = {file: with_ranges(contents.get(file, b""), ranges, extras)}
        for lock in (lock for lock in locks if lock.name != "uv.lock"):
            if lock.name in _RELOCK:
                raise BadInput(f"{lock.name} would be out of date, and it belongs to another tool.")
            freeze = freeze_of([lock], self.base.case, self.start.lock.python)
            for name, version in {**freeze.pins, **freeze.local}.items():
                if not self._admits(name, version):
                    raise BadInput(
                        f"{lock.name} pins {name} {version}, which would be ruled out. Move that pin."
                    )
        with folders.scratch() as scratch:
            installs = installs_for(
                self.job.runner, self.base, self.project.project, self.start.lock.python, scratch
            )
            top, without = self.project.project.workspace.root, installs.copy.without
            installs.add([file, *dependents(top, [], without, installing=file.parent)], self.project.locks)
            if obstacle := installs.obstacle(drafts):
                raise BadInput(obstacle)
        for lock in (lock for lock in locks if lock.name == "uv.lock"):
            if reason := why_not_writable(lock, top):
                raise BadInput(f"uv.lock would be out of date, and it {reason}.")
            with folders.scratch() as scratch:
                try:
                    uv = uv_lock_for(
                        self.job.runner, self.job.machine, self.base, lock, scratch, self.job.settings
                    )
                    uv.check()
                    uv.copy.put(drafts)
                    drafts[lock] = self._relocked(uv)
                except (Uninstallable, Trouble) as error:
                    raise BadInput(f"uv cannot bring uv.lock into step: {error}") from None
        return drafts

    def _admits(self, name: str, version: str) -> bool:
        """Return False for a version that a range allowed, and no longer does."""
        bounds = (
            bound for bound in self.untrue.values() if bound.name == name and admits(bound.declared, version)
        )
        return all(admits(bound.corrected or "", version) for bound in bounds)

    def _relocked(self, uv: UvLock) -> bytes:
        """Return the lock with as little moved as can be. If anything has moved, that set has run and passed."""
        refusal: Exception = BadInput("No release that passed can take the place of the locked one.")
        for allowed in self._choices(uv.versions):
            try:
                return self._proven(uv, uv.with_only(allowed))
            except (Uninstallable, BadInput) as error:
                refusal = error
        raise refusal

    def _choices(self, had: Mapping[str, set[str]]) -> Iterator[dict[str, set[str]]]:
        """Yield the versions that each ruled-out package may have: the nearest that passed, and then any that did."""
        nearest, passed = {}, {}
        for bound in self.untrue.values():
            name, locked = bound.name, had.get(bound.name, set())
            kept = {version for version in locked if self._admits(name, version)}
            good = [
                tested.version for tested in bound.passing if admits(bound.corrected or "", tested.version)
            ]
            if (lost := locked - kept) and good:
                nearest[name] = kept | {_nearest(version, good) for version in lost}
                passed[name] = kept | set(good)
        yield nearest
        if passed != nearest:
            yield passed

    def _proven(self, uv: UvLock, lock: bytes) -> bytes:
        had, new = uv.versions, versions_in(lock)
        if all(versions <= had[name] for name, versions in new.items()) and new.keys() == {
            name for name in had if had[name]
        }:
            return lock
        cell = cell_of_uv_lock(self.job.context.lab, self.base.at("env", "narrowed"), uv.path, lock)
        inquiry = inquiry_since(self.job.context, self.start, Scope())
        result = self.job.drive(inquiry.run("narrowed", cell, Phase.CONFIRM))
        if not inquiry.passes(result):
            raise BadInput(
                "uv.lock would have to change, and the command does not pass with it: "
                f"{result.probe.summary or 'it skips tests.'}"
            )
        ran = {(name, Version(version)) for name, version in releases_in(result.lock).items()}
        ran |= {
            (bound.name, Version(tested.version))
            for bound in self.untrue.values()
            for tested in bound.passing
        }
        for name, versions in new.items():
            for version in versions - had[name] if had[name] else ():
                if (name, Version(version)) not in ran:
                    raise BadInput(f"uv.lock would have to move {name} to {version}, which was not run.")
        return lock


def _nearest(version: str, others: list[str]) -> str:
    """Return the next of the others after a version, or else the last before it. They come oldest first."""
    return next((other for other in others if Version(other) > Version(version)), others[-1])


def with_ranges(data: bytes, ranges: Mapping[Requirement, str], extras: Collection[str]) -> bytes:
    """Return a pyproject.toml, in its own layout, with a new range on each of these requirements."""
    try:
        text = data.decode()
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        document = tomlkit.parse(text.removeprefix(mark))
    except ValueError:
        raise BadInput(
            "pyproject.toml cannot be edited. Save it as UTF-8, with LF or CRLF line ends, as TOML requires."
        ) from None
    project = document.get("project", {})
    optional = project.get("optional-dependencies", {})
    lists = [
        project.get("dependencies", []),
        *(optional[extra] for extra in optional if canonicalize_name(extra) in extras),
    ]
    left = dict(ranges)
    for lines in lists:
        for at, line in enumerate(lines):
            need = Statement(line).need
            if need and (new := ranges.get(need)) and (parts := _RANGE.fullmatch(line)):
                left.pop(need, None)
                spaced = new.replace(",", ", ") if ", " in parts["range"] else new
                changed = parts["head"] + spaced + parts["tail"]
                lines[at] = String.from_raw(changed, line.type)
    if left:
        names = listed([need.name for need in left])
        raise BadInput(f"The [project] table of pyproject.toml does not declare {names}.")
    return (mark + tomlkit.dumps(document)).encode()
