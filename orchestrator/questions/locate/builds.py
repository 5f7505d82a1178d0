"""Locating the cause of a build that fails, or gives a broken package: a tool, a release, or the Python."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog import build_tools
from orchestrator.catalog.release import Release
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Culprit, Mark, Verdict
from orchestrator.model.observation import FailedBuild, Symptom
from orchestrator.model.oracle import build_symptom, judge
from orchestrator.model.phrases import listed
from orchestrator.model.requirement import merged, name_of, split_extras
from orchestrator.model.specifiers import pin
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.model.versions import as_version, minor_of
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.core.context import Context, Inquiry
from orchestrator.questions.core.investigation import (
    Bisection,
    Cause,
    Ends,
    Investigation,
    Traced,
    Workaround,
)
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.locate.releases import AS_GIVEN, first_bad_value
from orchestrator.search.minimise import grow
from orchestrator.spec.pyproject import project_name


def explain_build(
    context: Context, good: TrialResult, bad: TrialResult, then: datetime | None
) -> Planning[list[Cause]]:
    """Return the causes of the bad end's failed build, if it has one. `then` is when the good end was made."""
    build, symptom = bad.observation.failed_build, build_symptom(bad.observation, bad.cell.case.expect)
    if not (build and symptom):
        return []
    context.tell(Message.EXPLAINING_BUILD(name=build.name))
    if found := (yield from _pushers(Inquiry(context, symptom), good, bad, build)):
        return found
    if then and (found := (yield from _tools(context, [symptom], bad.cell, build.name, build.version, then))):
        return found
    for axis, before, after in _other_changes(good, bad, build):
        if cause := (yield from _bisect(Inquiry(context, symptom), bad.cell, axis, before, after)):
            return [cause]
    return []


def explain_by_tools(context: Context, ends: Ends) -> Planning[list[Cause]]:
    """Return the tools with which a source builds, and then fails. Else the packages that moved would be blamed."""
    if not (ends.good and ends.has_regression) or ends.good.lock.as_of == ends.bad.lock.as_of:
        return []
    symptoms = [symptom for symptom in ends.symptoms if symptom.expect == ends.expect]
    for dist in ends.bad.lock.distributions:
        if dist.kind == "sdist" and dist.name not in ends.bad.lock.builds and symptoms:
            cell, then = ends.bad.cell, ends.good.lock.as_of
            if found := (yield from _tools(context, symptoms, cell, dist.name, dist.version, then)):
                return found
    return []


def tools_of(
    context: Context, cell: Cell, name: str, version: str | None, as_of: datetime | None
) -> dict[str, str]:
    """Return the version of each tool that this build gets on a day, the tools' own dependencies included."""
    lab, case = context.lab, cell.case
    if version:
        lines = lab.build_requirements(name, version)
    else:
        folders = (Path(split_extras(line)[0]) for line in case.requirements if line.startswith("/"))
        own = next((folder for folder in folders if project_name(folder) == name), None)
        lines = build_tools.build_requirements_in(own) if own else build_tools.DEFAULT_BUILD_REQUIREMENTS
    alone = replace(case, requirements=lines, constraints=(), builds={})
    values = {axis: value for axis, value in cell.values.items() if axis == "python"}
    lock = lab.resolve(Cell(alone, values, as_of=as_of)).lock
    return lock.versions if lock else {}


def _tools(
    context: Context,
    symptoms: Sequence[Symptom],
    cell: Cell,
    package: str,
    version: str | None,
    then: datetime | None,
) -> Planning[list[Cause]]:
    """Put back the fewest of a package's tools that mend a symptom, and bisect each while the others stay back."""
    old, new = (tools_of(context, cell, package, version, day) for day in (then, cell.as_of))
    moved = [name for name in new if old.get(name, new[name]) != new[name] and TOOL + name not in cell.values]
    said = symptoms[0].error.printed.lower() if symptoms[0].error else ""
    moved.sort(key=lambda name: (name not in said, name != "setuptools"))
    inquiry = Inquiry(context, symptoms[0])

    def with_old(names: Collection[str]) -> Cell:
        return replace(cell, values=cell.values | {TOOL + name: old[name] for name in sorted(names)})

    def run(names: Collection[str]) -> Planning[TrialResult]:
        label = f"built with the old {', '.join(sorted(names))}" if names else "bad"
        return (yield from inquiry.run(label, with_old(names), Phase.CROSS))

    def mends(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        return [inquiry.passes((yield from run(batch[0])))]

    if not moved:
        return []
    seen = (yield from run(moved)).observation
    if not (mended := [symptom for symptom in symptoms if judge(symptom, seen).mark is Mark.GOOD]):
        return []
    inquiry = Inquiry(context, mended[0])
    needed, found = (yield from grow(moved, mends)), []
    for name in (name for name in moved if name in needed):
        failing = yield from run(needed - {name})
        symptom = build_symptom(failing.observation, cell.case.expect) if mended[0].build else mended[0]
        if symptom:
            about = Inquiry(context, symptom)
            found.append(
                (yield from _bisect(about, failing.cell, TOOL + name, old[name], new[name], package))
            )
    return list(filter(None, found))


def _pushers(
    inquiry: Inquiry, good: TrialResult, bad: TrialResult, build: FailedBuild
) -> Planning[list[Cause]]:
    """Return the releases for whose sake the resolver went back to a version that does not build."""
    lab, cell = inquiry.context.lab, bad.cell
    before, broken = releases_in(good.lock) if good.probe.lock else {}, as_version(build.version or "")
    if not (before and broken) or (build.name in before and Version(before[build.name]) <= broken):
        return []

    def escapes(cell: Cell) -> bool:
        lock = lab.resolve(cell).lock
        version = as_version(lock.versions.get(build.name, "")) if lock else None
        return lock is not None and (version is None or version > broken)

    # If the good side lacks the package, it comes with an old release of another.
    forwards = _forwards(lab, cell, before, [build.name] if build.name in before else before)
    if not escapes(forwards) or not (lock := lab.resolve(forwards).lock):
        return []
    fitting, taken = releases_in(lock), releases_in(bad.lock) if bad.probe.lock else None
    listings = zip(fitting, lab.each(lab.releases, fitting), strict=True)
    newer = {name: _newer(cell, name, fitting[name], releases) for name, releases in listings}
    order = [name for name in fitting if newer[name] and (taken is None or taken.get(name) in newer[name])]

    def held(names: Collection[str]) -> Cell:
        return replace(cell, values=cell.values | {name: fitting[name] for name in sorted(names)})

    def enough(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        yield from ()
        return [escapes(held(batch[0]))]

    # Holding a package that was pushed does as well, but has no release to show for it.
    causes, tried = list[Cause](), {build.name}
    while not causes and (order := [name for name in order if name not in tried]) and escapes(held(order)):
        tried |= (needed := (yield from grow(order, enough)))
        for name in sorted(needed):
            base = held(needed - {name})
            plans = ((value, lab.resolve(base.at(name, value))) for value in reversed(newer[name]))
            newest = next((value for value, plan in plans if plan.lock or plan.needs_failed_build), None)
            if newest and (cause := (yield from _bisect(inquiry, base, name, fitting[name], newest))):
                culprit = replace(cause.culprits[0].culprit, good=before.get(name))
                causes.append(replace(cause, culprits=(replace(cause.culprits[0], culprit=culprit),)))
    return causes


def _forwards(lab: Lab, cell: Cell, before: Mapping[str, str], kept: Collection[str]) -> Cell:
    """Return the cell in which the kept packages cannot go back. Pins that the user has raised give way."""
    raised = {
        name: version
        for name, version in before.items()
        if not _allows(cell, name, Version(version)) and _newer(cell, name, version, lab.releases(name))
    }
    floors = (f"{name}>={Version(before[name]).public}" for name in kept)
    case = replace(cell.case, constraints=(*cell.case.constraints, *floors))
    return replace(cell, case=case, values=cell.values | raised)


def _newer(cell: Cell, name: str, version: str, releases: Sequence[Release]) -> list[str]:
    """Return the releases above this one that the cell's date and its own requirements allow, oldest first."""
    return [
        str(release.version)
        for release in releases
        if release.version > Version(version)
        and not (release.yanked or release.version.is_prerelease or name in cell.values)
        and not (cell.as_of and release.uploaded and release.uploaded > cell.as_of)
        and _allows(cell, name, release.version)
    ]


def _allows(cell: Cell, name: str, version: Version) -> bool:
    lines = (*merged(cell.case.requirements, cell.extra), *cell.case.constraints)
    return all(version in Requirement(line).specifier for line in lines if name_of(line) == name)


def _other_changes(good: TrialResult, bad: TrialResult, build: FailedBuild) -> Iterator[tuple[str, str, str]]:
    if not (lock := good.probe.lock):
        return
    if build.version and (before := lock.versions.get(build.name, build.version)) != build.version:
        yield build.name, before, build.version
    python = bad.cell.values.get("python") or bad.cell.case.python or ""
    if not lock.image and python[:1].isdigit() and minor_of(python) != minor_of(lock.python):
        yield "python", minor_of(lock.python), minor_of(python)


def _bisect(
    inquiry: Inquiry, cell: Cell, name: str, good: str, bad: str, builds: str | None = None
) -> Planning[Cause | None]:
    context, package = inquiry.context, name.removeprefix(TOOL)
    try:
        axis = context.lab.axis(cell, name, [good, bad])
        bisection = Bisection(cell, axis, axis.index(good), axis.index(bad))
    except BadInput:
        return None
    context.tell(Message.BISECTING_CULPRIT(name=package, good=good, bad=bad))
    found = yield from first_bad_value(replace(inquiry, prefix=f"{package} "), bisection, AS_GIVEN)
    if not found.answered:
        return None
    passing, failing = (run.cell.values[name] for run in found.pairs[0])
    first_bad = None if found.untested else failing
    culprit = Culprit(package, good, bad, first_bad, builds)
    return Cause(
        found.symptoms,
        found.result,
        culprits=(Traced(culprit, passing, found.pairs[0]),),
        good=found.good,
        bad=found.bad,
        last_good=passing,
        first_bad=first_bad,
        incomplete=found.incomplete,
        notes=tuple(note for note in found.notes if note.code == Message.PUSHES_BACK.code),
    )


def pin_of(cause: Cause) -> tuple[str, str]:
    """Return the axis and the value with which a package that failed to build does build."""
    culprit = cause.culprits[0].culprit
    return TOOL * bool(culprit.builds) + culprit.name, cause.last_good or ""


def with_builds(rest: Investigation, builds: Sequence[Cause]) -> Investigation:
    """Put the failed builds before what was found once they had been undone."""
    lead, mending = rest.lead, rest.workaround
    steps, pins, tools = [], [], []
    for cause in builds:
        culprit = cause.culprits[0].culprit
        if culprit.name == "python":
            steps.append(Message.USE(name="python", value=cause.last_good).text)
            continue
        pins.append(line := pin(culprit.name, cause.last_good or "", [culprit.first_bad or ""]))
        tools += [line] if culprit.builds else []
        steps.append(Message.BUILD_WITH(package=culprit.builds, pin=line).text if culprit.builds else line)
    notes = [*mending.notes, *([Message.HOW_TO_PIN_TOOLS(pins=tools)] if tools else [])]
    if lead.result is Verdict.NOT_REPRODUCED or mending.ways:
        constraints = (*pins, *mending.constraints)
        only = constraints[0] if len(constraints) == 1 and not mending.ways else None
        mending = Workaround((listed([*steps, *mending.ways]),), only, constraints)
    elif not lead.answered:
        notes.insert(len(mending.notes), Message.AFTER_THE_BUILD(reason=lead.reason))
    first = replace(builds[0], incomplete=builds[0].incomplete or lead.incomplete)
    return replace(
        rest.noted(*lead.notes),
        causes=(first, *builds[1:], *rest.causes),
        overall=None,
        workaround=replace(mending, notes=tuple(notes)),
    )
