"""This answers a whole `bounds`: it reads what the project declares, finds a set that passes, and searches from it."""

from collections.abc import Collection, Mapping, Sequence
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.investigate.companions import Companions, applies
from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.passing_start import passing_start
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.undoing import passes
from orchestrator.investigate.which_bounds import Bounded, which_bounds
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble, nearest
from orchestrator.model.finding import Mark
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.runner.axes import Axis, package_axis
from orchestrator.spec import declared
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.requirements import package_name, remote_requirement


def own_ranges(
    context: Context,
    base: Cell,
    project: OwnProject,
    lock: Mapping[str, str],
    packages: Collection[str],
    *,
    scan: bool,
) -> Planning[tuple[Bounded, list[Remark]]]:
    """`lock` has the versions of the project's lock, if it has one."""
    chosen = list(map(canonicalize_name, project.extras))
    if project.project.is_static("dependencies"):
        _chosen(
            declared.dependencies(project.project, chosen), packages
        )  # refuse a slip before anything runs
    (newest,) = yield from context.run([Trial(base.at("env", "newest"))], "ends")
    probe = newest.probe
    if probe.outcome is Outcome.ERROR:
        raise Trouble(probe.summary)
    if probe.outcome is Outcome.SKIP:
        raise BadInput(f"The command tests nothing here: {probe.summary}")
    if not probe.lock:
        raise BadInput(f"The project cannot be installed: {probe.summary}")
    own = _chosen(_requirements(context, project, newest, chosen), packages)
    versions = releases_in(probe.lock)
    checked = [
        need for need in own if applies(need, probe.lock.python) and need.name in versions and not need.url
    ]
    if not checked:
        raise BadInput(f"None of those dependencies comes from an index on Python {probe.lock.python}.")

    def axes(start: Mapping[str, str]) -> list[tuple[Requirement, Axis]]:
        keep = {need.name: [start[need.name]] for need in checked}
        return [
            (need, package_axis(context.runner, need.name, [base.cuda], keep=keep[need.name]))
            for need in checked
        ]

    start = newest if passes(newest) else (yield from passing_start(context, base, lock, axes(versions)))
    if not start or not start.probe.lock:
        raise BadInput(
            f"The command fails with the newest versions, and with every older set that was tried: "
            f"{probe.summary.rstrip('.')}. Mend that first. If it lacks a package, add that with --group, --extra "
            f"or --with. `firstbad show {probe.id[:8]}` has the log."
        )
    context.steps.append(Tried("start", start, Mark.GOOD, "ends"))
    installed = {
        canonicalize_name(name)
        for place, extras in map(split_extras, base.case.requirements)
        if place == str(project.project.root)
        for name in filter(None, extras.strip("[]").split(","))
    }
    lines = _requirements(context, project, start, installed)
    companions = Companions(context, base, lines, start.probe.lock, other_pythons=not project.given.python)
    found = yield from which_bounds(companions, start, axes(releases_in(start.probe.lock)), scan=scan)
    remarks = [] if start is newest else [Remark(Topic.NEWEST_FAIL, error=probe.summary)]
    if left_out := [str(need) for need in own if need not in checked]:
        remarks.append(Remark(Topic.NOT_BOUNDED, lines=left_out, python=probe.lock.python))
    return found, remarks


def _chosen(lines: Sequence[str], packages: Collection[str]) -> list[Requirement]:
    needs = [Requirement(line) for line in dict.fromkeys(lines) if name_of(line)]
    names, wanted = {need.name for need in needs}, set(map(package_name, packages))
    for name in wanted - names:
        raise BadInput(
            f"The project does not depend on {name}.{nearest(name, names) or ' For an extra, give --extra.'}"
        )
    if not needs:
        raise BadInput("The project declares no dependencies. To test those of an extra, give --extra.")
    return [need for need in needs if need.name in (wanted or names)]


def _requirements(
    context: Context, project: OwnProject, run: TrialResult, extras: Collection[str]
) -> list[str]:
    """Return what the project depends on. If only its build can tell, that is read from an environment."""
    own = project.project
    is_static = own.is_static("dependencies") and (not extras or own.is_static("optional-dependencies"))
    if is_static or not declared.is_package(own):
        return declared.dependencies(own, sorted(extras))
    assert run.probe.lock
    recipe = context.runner.recipes.recipe(run.cell)
    urls = {f"{one.snapshot}/{one.path}" for one in recipe.local}
    names = {one.name for one in run.probe.lock.distributions if one.url.partition(":")[2] in urls}
    lines = []
    for text in context.read(run.probe, ["*.dist-info/METADATA"]).values():
        fields = HeaderParser().parsestr(text)
        if (name := canonicalize_name(fields.get("Name", ""))) in names:
            for need in map(Requirement, map(remote_requirement, fields.get_all("Requires-Dist", []))):
                if need.name != name and (line := _with_extras(need, extras, run.probe.lock.python)):
                    lines.append(line)
    return lines


def _with_extras(need: Requirement, extras: Collection[str], python: str) -> str | None:
    """Return a line of built metadata as a plain requirement, or None if it is for another extra."""
    if not need.marker or "extra" not in str(need.marker):
        return str(need)
    setting = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    wanted = any(need.marker.evaluate({**setting, "extra": extra}) for extra in extras)
    return str(need).partition(";")[0].strip() if wanted else None
