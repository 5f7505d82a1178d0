"""What broke a build: one of its tools, the package's own release, or the Python?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from orchestrator.catalog import build_requirements
from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_release import Bisected, which_release
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Culprit
from orchestrator.model.observation import FailedBuild, Symptom
from orchestrator.model.requirement import split_extras
from orchestrator.model.versions import minor_of
from orchestrator.runner.axes import axis_for
from orchestrator.search.minimise import grow
from orchestrator.search.oracle import build_symptom
from orchestrator.spec.files import project_name


@dataclass(frozen=True, eq=False)
class BrokenBuild:
    """This is one cause of a failed build, with the bisection that proves it."""

    culprit: Culprit
    search: Bisected

    @property
    def pin(self) -> tuple[str, str]:
        """Return the axis and the value with which the package builds."""
        axis = self.search.bisection.axis.name
        return axis, self.search.pair[0].cell.values[axis]


def explain_build(
    context: Context, symptom: Symptom, good: TrialResult, bad: TrialResult, then: datetime | None
) -> Planning[list[BrokenBuild]]:
    """Return the causes of the bad end's failed build. `then` is when the good environment was made."""
    build = bad.observation.failed_build
    assert build
    context.tell(Remark(Topic.EXPLAINING_BUILD, name=build.name))
    if then and (found := (yield from _tools(Inquiry(context, symptom), bad.cell, build, then))):
        return found
    for axis, before, after in _other_changes(good, bad, build):
        if one := (yield from _bisect(Inquiry(context, symptom), bad.cell, axis, before, after)):
            return [one]
    return []


def tools_of(context: Context, cell: Cell, build: FailedBuild, as_of: datetime | None) -> dict[str, str]:
    """Return the version of each tool that this build gets on a day, the tools' own dependencies included."""
    runner, case = context.runner, cell.case
    if build.version:
        lines = build_requirements.of_release(runner.catalog, build.name, build.version)
    else:
        folders = (Path(split_extras(line)[0]) for line in case.requirements if line.startswith("/"))
        own = next((folder for folder in folders if project_name(folder) == build.name), None)
        lines = build_requirements.of_folder(own) if own else build_requirements.DEFAULT
    alone = replace(case, requirements=lines, constraints=(), builds={})
    values = {axis: value for axis, value in cell.values.items() if axis == "python"}
    lock = runner.plan(Cell(alone, values, as_of=as_of)).lock
    return lock.versions if lock else {}


def _tools(inquiry: Inquiry, cell: Cell, build: FailedBuild, then: datetime) -> Planning[list[BrokenBuild]]:
    """Put the fewest tools back that make it build, and bisect each while the others stay back."""
    old, new = (tools_of(inquiry.context, cell, build, day) for day in (then, cell.as_of))
    moved = [name for name in new if old.get(name, new[name]) != new[name] and TOOL + name not in cell.values]
    moved.sort(key=lambda name: (name not in build.error.printed.lower(), name != "setuptools"))

    def with_old(names: Collection[str]) -> Cell:
        return replace(cell, values=cell.values | {TOOL + name: old[name] for name in sorted(names)})

    def run(names: Collection[str]) -> Planning[TrialResult]:
        label = f"built with the old {', '.join(sorted(names))}" if names else "bad"
        return (yield from inquiry.run([(label, inquiry.trial(with_old(names)))], "cross"))[0]

    def builds(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        return [inquiry.passes((yield from run(batch[0])))]

    if not moved or not inquiry.passes((yield from run(moved))):
        return []
    needed, found = (yield from grow(moved, builds)), []
    for name in (name for name in moved if name in needed):
        failing = yield from run(needed - {name})
        if symptom := build_symptom(failing.observation, cell.case.expect):
            about = Inquiry(inquiry.context, symptom)
            found.append((yield from _bisect(about, failing.cell, TOOL + name, old[name], new[name])))
    return list(filter(None, found))


def _other_changes(good: TrialResult, bad: TrialResult, build: FailedBuild) -> Iterator[tuple[str, str, str]]:
    if not (lock := good.probe.lock):
        return
    if build.version and (before := lock.versions.get(build.name, build.version)) != build.version:
        yield build.name, before, build.version
    python = bad.cell.values.get("python") or bad.cell.case.python or ""
    if not lock.image and python[:1].isdigit() and minor_of(python) != minor_of(lock.python):
        yield "python", minor_of(lock.python), minor_of(python)


def _bisect(inquiry: Inquiry, cell: Cell, name: str, good: str, bad: str) -> Planning[BrokenBuild | None]:
    assert inquiry.symptom
    context, package = inquiry.context, name.removeprefix(TOOL)
    try:
        axis = axis_for(context.runner, cell, name, [good, bad])
        bisection = Bisection(cell, axis, axis.index(good), axis.index(bad))
    except BadInput:
        return None
    context.tell(Remark(Topic.BISECTING_CULPRIT, name=package, good=good, bad=bad))
    found = yield from which_release(replace(inquiry, prefix=f"{package} "), bisection, Search(as_of="today"))
    if not found.conclusion.pair:
        return None
    first_bad = None if found.untested else found.value(found.conclusion.pair[1])
    builds = inquiry.symptom.build if name != package else None
    return BrokenBuild(Culprit(package, good, bad, first_bad, builds), found)
