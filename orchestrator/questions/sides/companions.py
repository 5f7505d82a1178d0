"""The environments of `bounds`: a set that passes to start from, and a fair one for each other release."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog.axis import ERA, Axis
from orchestrator.catalog.release import Release, allows
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock
from orchestrator.model.observation import any_failure
from orchestrator.model.oracle import judge
from orchestrator.model.requirement import split_extras
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import minor_of
from orchestrator.questions.core.cells import frozen, releases_in
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.source import names_in

MOST_STARTS = 32

T = TypeVar("T")


def applies(need: Requirement, python: str) -> bool:
    setting = {"python_version": minor_of(python), "python_full_version": python}
    return not need.marker or need.marker.evaluate(setting)


@dataclass(frozen=True)
class Companions:
    """The environments in which one release of a project's dependency gets a fair trial.

    The project's own range for that dependency is lifted, and every other bound holds. So the packages are resolved
    without the project, which is then installed beside them.
    """

    context: Context
    base: Cell
    lines: Sequence[str]
    """All that the project depends on, with the extras that are installed."""
    start: Lock
    """A set that passes. Whatever does not have to move stays as it is there."""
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

    def beside(self, name: str, version: str, passing: Lock) -> Cell:
        """Return the environment in which another release passes, changed as little as this one allows."""
        return self._cell({name: version}, passing.python, releases_in(passing))

    def control(self, python: str) -> Cell:
        """Return the set that passes, as nearly as it can be had on another Python."""
        return replace(self.on(python), prefer=releases_in(self.start))

    def on(self, python: str) -> Cell:
        return self.base if python == self.start.python else self.base.at("python", minor_of(python))

    def moved_to(self, python: str, run: TrialResult) -> Cell:
        """Return the environment in which a release was tried, as nearly as it can be had on another Python."""
        return self._cell(run.cell.packages, python, releases_in(run.lock))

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
        if not (lock := self.context.lab.resolve(loose).lock):
            return loose
        # A test tool may depend on the project, and would bring the index's release of it.
        project = {dist.name for dist in self.start.distributions if dist.kind == "project"} if own else set()
        others = [dist for dist in lock.distributions if dist.name not in project or dist.kind == "project"]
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
        lock = self.context.lab.resolve(cell).lock if era else None
        return releases_in(lock) if lock else {}

    def _pythons_for(self, need: Requirement, release: Release) -> list[str]:
        """Return the Pythons that a release fits, oldest first. A compiled package is not built from source."""
        platforms, ours = self.context.lab.platforms, self.start.get(need.name)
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
        installed = context.lab.pythons() if self.other_pythons else []
        versions = sorted((python for python in installed if allows(wanted, python)), key=Version)
        return sorted(
            {minor_of(python): python for python in (*versions, self.start.python)}.values(), key=Version
        )


def passing_start(
    context: Context,
    base: Cell,
    newest: TrialResult,
    lock: Mapping[str, str],
    needs: Sequence[tuple[Requirement, Axis]],
) -> Planning[TrialResult | None]:
    """Go back from the newest versions, which have failed, until a set passes."""
    context.tell(Message.SEEKING_START())
    seen = {result.probe.lock.digest for result in context.results if result.probe.lock}
    failed = [newest]
    for cell in _candidates(base, lock, needs, failed):
        found = context.lab.resolve(cell).lock
        if found and found.digest not in seen and len(seen) < MOST_STARTS:
            seen.add(found.digest)
            (result,) = yield from context.run([Trial(cell)], Phase.GALLOP)
            if judge(any_failure(), result.observation).mark is Mark.GOOD:
                return result
            failed.append(result)
    return None


def _candidates(
    base: Cell,
    lock: Mapping[str, str],
    needs: Sequence[tuple[Requirement, Axis]],
    failed: Sequence[TrialResult],
) -> Iterator[Cell]:
    """Yield the sets to try, the likeliest and cheapest first. `failed` grows as they fail."""
    if lock:
        yield replace(base.at("env", "locked"), prefer=dict(lock))
    allowed = {
        need.name: [
            value for value in reversed(axis.values) if value in need.specifier and value not in axis.yanked
        ]
        for need, axis in needs
    }
    # What the latest error points to goes back alone, so that heavy packages stay as they are.
    untried = {name: _ever_further(values)[1:] for name, values in allowed.items()}
    for _ in range(MOST_STARTS // 2):
        if not (name := next((name for name in _suspects(failed[-1]) if untried.get(name)), None)):
            break
        held = {other: value for other, value in failed[-1].cell.values.items() if other in allowed}
        yield replace(base, values={**base.values, **held, name: untried[name].pop(0)})
    eras = {axis.eras[value] for need, axis in needs for value in allowed[need.name] if value in axis.eras}
    days = sorted(eras, reverse=True)
    for day in (*_ever_further(days), *days[-1:]):
        yield replace(base.at("env", f"{day:%Y-%m-%d}"), as_of=day)
    for step in (2**power for power in range(8)):
        back = {name: values[min(step, len(values) - 1)] for name, values in allowed.items() if values}
        for some in (back, *({name: value} for name, value in back.items())):
            yield replace(base.at("env", f"{step} back"), prefer=some)


def _ever_further(values: Sequence[T]) -> list[T]:
    """Return the first value, and those that are 1, 2, 4, 8 and so on from it."""
    return [value for place, value in enumerate(values) if place.bit_count() <= 1]


def _suspects(run: TrialResult) -> Iterator[str]:
    """Yield the words of each error of a run, and the packages on its stack from the innermost."""
    for error in run.observation.failures.values():
        yield from sorted(names_in(error.text))
        yield from filter(None, (frame.distribution for frame in reversed(error.frames)))
