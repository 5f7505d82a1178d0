"""This makes the cell that holds a project to its lock. Only what the project needs is installed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from orchestrator.catalog.release import Release, allows
from orchestrator.catalog.torch_index import without_build
from orchestrator.investigate.context import Context
from orchestrator.investigate.rebuild import with_build
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.requirement import SNAPSHOT, name_of
from orchestrator.model.specifiers import specifier
from orchestrator.model.versions import as_version, minor_of
from orchestrator.runner import preflight
from orchestrator.runner.origins import as_listed
from orchestrator.runner.runner import Runner
from orchestrator.spec.declared import dependencies
from orchestrator.spec.freezes import Freeze, read_freeze
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.pythons import compiled_python

_RELOCK = {
    "uv.lock": "Run `uv lock` first",
    "poetry.lock": "Run `poetry lock` first",
    "pdm.lock": "Run `pdm lock` first",
    "pylock.toml": "Make it again with the tool that wrote it",
}


@dataclass(frozen=True)
class Locked:
    cell: Cell
    unpinned: tuple[str, ...] = ()
    """The project needs these, and the lock does not have them."""
    conflict: str = ""
    """If the lock does not fit the project, this says why. Its versions are then kept as far as they can be."""


def locked(runner: Runner, base: Cell, freeze: Freeze, as_of: datetime | None = None) -> Locked:
    """Return the project with the lock's versions. What the lock lacks is resolved as of the date."""
    freeze = runner.origins.learn(freeze)
    base = as_listed(base, freeze)
    pins = {name: f"{name}=={version}" for name, version in freeze.pins.items()}
    if "torch" in pins:
        base = replace(with_build(runner, replace(base, extra=(pins["torch"],)), freeze.cuda), extra=())
    case = base.case
    plan = runner.plan(replace(base, case=replace(case, constraints=(*case.constraints, *pins.values()))))
    if not plan.lock:
        conflicts = plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE
        cell = replace(base, prefer=freeze.pins, as_of=as_of) if conflicts else plan.cell
        return Locked(cell, conflict=plan.refusal.reason if plan.refusal and conflicts else "")
    pins |= {name: line for line in freeze.loose if "://" in line and (name := name_of(line))}
    needed = [dist.name for dist in plan.lock.distributions if not dist.url.startswith(SNAPSHOT)]
    unpinned = tuple(name for name in needed if name not in pins)
    extra = tuple(pins[name] for name in needed if name in pins)
    return Locked(replace(base, extra=extra, prefer=freeze.pins, as_of=as_of if unpinned else None), unpinned)


def as_locked(runner: Runner, base: Cell, project: OwnProject) -> Cell:
    """Return the project with the lock in its work tree. Refuse a lock that is out of date."""
    found, file = locked(runner, base, freeze_of(project.locks, base.case.python)), project.locks[0]
    cure = _RELOCK.get(file.name, "Compile it again, or mend its pins")
    if found.conflict:
        raise BadInput(f"{file} does not fit the project's requirements: {found.conflict} {cure}.")
    declared = {name_of(line) for line in dependencies(project.project)} if file.name in _RELOCK else set()
    if missing := [name for name in found.unpinned if name in declared]:
        raise BadInput(f"{file} is out of date, as it lacks {listed(missing)}. {cure}.")
    return found.cell


def freeze_of(files: Sequence[Path], python: str | None) -> Freeze:
    """Read a lock, or several requirements files as one."""
    freezes = [read_freeze(file, python if as_version(python or "") else None) for file in files]
    pins = {name: version for one in freezes for name, version in one.pins.items()}
    cuda = next(filter(None, (one.cuda for one in freezes)), None)
    local = {name: version for freeze in freezes for name, version in freeze.local.items()}
    origins = {name: origin for freeze in freezes for name, origin in freeze.origins.items()}
    return replace(freezes[0], pins=pins, local=local, cuda=cuda, origins=origins, indexes=())


def on_its_python(context: Context, base: Cell, project: OwnProject, locks: Sequence[Path] = ()) -> Cell:
    """Take the Python that the lock was compiled for, or the venv's, or one that the lock has wheels for."""
    runner, case = context.runner, base.case
    if base.image:
        return base
    if not (python := case.python or _usual_python(context, project, locks)):
        pins = freeze_of(locks, None).pins if locks else {}
        listings = zip(pins.values(), runner.each(runner.catalog.releases, pins), strict=True)
        needed = [one for pin, releases in listings for one in releases if one.version == as_version(pin)]
        # A lock also has packages for other platforms, which no Python here has a wheel for.
        python = preflight.choose_python(
            runner, context.machine, case, [one for one in needed if _fits(one, context)]
        )
        context.tell(Remark(Topic.USING_PYTHON, python=python))
    preflight.check_python(runner, python)
    return replace(base, case=replace(case, python=python))


def _usual_python(context: Context, project: OwnProject, locks: Sequence[Path]) -> str | None:
    """Return the minor version of the lock's header or of `.venv`, if the project allows it and the host has it."""
    named = [compiled_python(locks)]
    with suppress(BadInput):
        named.append(read_freeze(project.project.workspace.root / ".venv", None).python)
    for python in filter(None, named):
        for installed in context.runner.fleet.interpreters(context.machine):
            if installed.minor == minor_of(python) and allows(
                project.case.requires_python, installed.version
            ):
                return installed.minor
    return None


def _fits(release: Release, context: Context) -> bool:
    return any(release.wheels(f"3.{minor}.99", context.machine.platforms) for minor in range(7, 20))


def at_most(base: Cell, versions: Mapping[str, str]) -> Cell:
    """Return the project with these versions, or with older ones wherever something requires that."""
    bounds = (name + specifier([version], cap=True) for name, version in versions.items())
    case = replace(base.case, constraints=(*base.case.constraints, *bounds))
    return replace(base, case=case, prefer=dict(versions))


def releases_in(lock: Lock) -> dict[str, str]:
    """Return the version of each package that is a release, as opposed to a checkout or the user's own."""
    return {
        dist.name: without_build(dist.name, str(version))
        for dist in lock.distributions
        if dist.kind in ("wheel", "sdist")
        and not dist.url.startswith(SNAPSHOT)
        and (version := as_version(dist.version))
    }
