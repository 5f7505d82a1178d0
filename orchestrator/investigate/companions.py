"""This makes the environments in which one release of a project's dependency gets a fair trial.

The project's own range for that dependency is lifted, and every other bound holds. So the packages are resolved
without the project, which is then installed beside them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog.release import Release, allows
from orchestrator.investigate.context import Context
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.pinning import frozen
from orchestrator.model.cell import Cell
from orchestrator.model.lock import Lock
from orchestrator.model.requirement import split_extras
from orchestrator.model.versions import minor_of
from orchestrator.runner.axes import ERA


def applies(need: Requirement, python: str) -> bool:
    setting = {"python_version": minor_of(python), "python_full_version": python}
    return not need.marker or need.marker.evaluate(setting)


@dataclass(frozen=True)
class Companions:
    context: Context
    base: Cell
    lines: Sequence[str]
    """These are all that the project depends on, with the extras that are installed."""
    start: Lock
    """This set passes. Whatever does not have to move stays as it is there."""
    other_pythons: bool = True

    def cells(self, need: Requirement, release: Release) -> Iterator[Cell]:
        """Yield the environments to try until one passes. The later ones come nearer to the release's own time."""
        if not (pythons := self._pythons_for(need, release)):
            return
        pin, kept = {need.name: str(release.version)}, releases_in(self.start)
        yield self._cell(pin, self.start.python if self.start.python in pythons else pythons[-1], kept)
        era = release.uploaded + ERA if release.uploaded else None
        if release.version < Version(kept.get(need.name, "0")):
            for lines in ((), self.lines):
                yield self._cell(pin, pythons[0], kept | self._as_of(era, pin, lines, pythons[0]))
        else:
            # A new release may need newer companions than those of the start, and not say so.
            yield self._cell(pin, pythons[-1] if self.start.python not in pythons else self.start.python, {})

    def control(self, python: str) -> Cell:
        """Return the set that passes, as nearly as it can be had on another Python."""
        return replace(self.on(python), prefer=releases_in(self.start))

    def on(self, python: str) -> Cell:
        return self.base if python == self.start.python else self.base.at("python", minor_of(python))

    def _cell(self, pin: Mapping[str, str], python: str, prefer: Mapping[str, str]) -> Cell:
        case, base = self.base.case, self.on(python)
        own = [
            line
            for line in case.requirements
            if case.project and split_extras(line)[0] == str(case.project.root)
        ]
        lines = (*(line for line in case.requirements if line not in own), *(self.lines if own else ()))
        loose = replace(
            base,
            case=replace(case, requirements=lines),
            values={**base.values, **pin},
            prefer=dict(prefer),
            origins=case.requirements,
        )
        if not (lock := self.context.runner.plan(loose).lock):
            return loose
        # A test tool may depend on the project, and would bring the index's release of it.
        project = {one.name for one in self.start.distributions if one.kind == "project"} if own else set()
        others = [one for one in lock.distributions if one.name not in project or one.kind == "project"]
        cell = frozen(loose, others)
        return replace(cell, case=case, values=loose.values, frozen=(*(cell.frozen or ()), *own))

    def _as_of(
        self, era: datetime | None, pin: Mapping[str, str], lines: Sequence[str], python: str
    ) -> dict[str, str]:
        """Return what a release and these requirements resolved to when it came out. Test tools stay new."""
        base = self.on(python)
        case = replace(base.case, requirements=tuple(lines))
        cell = replace(
            base, case=case, values={**base.values, **pin}, as_of=era, origins=base.case.requirements
        )
        lock = self.context.runner.plan(cell).lock if era else None
        return releases_in(lock) if lock else {}

    def _pythons_for(self, need: Requirement, release: Release) -> list[str]:
        """Return the Pythons that a release fits, oldest first. A compiled package is not built from source."""
        platforms, ours = self.context.machine.platforms, self.start.get(need.name)
        pythons = [python for python in self._pythons if applies(need, python)]
        if with_wheels := [python for python in pythons if release.wheels(python, platforms)]:
            return with_wheels
        if ours and ours.kind == "wheel" and not ours.filename.endswith("-any.whl"):
            return []
        sources = [file for file in release.files if not file.is_wheel]
        return [python for python in pythons if any(allows(file.requires_python, python) for file in sources)]

    @cached_property
    def _pythons(self) -> list[str]:
        context, wanted = self.context, self.base.case.requires_python
        installed = context.runner.fleet.interpreters(context.machine) if self.other_pythons else []
        versions = sorted((one.version for one in installed if allows(wanted, one.version)), key=Version)
        return sorted({minor_of(one): one for one in (*versions, self.start.python)}.values(), key=Version)
