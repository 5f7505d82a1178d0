"""The cell that holds a project to its lock. Only what the project needs is installed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from orchestrator.catalog.release import Release, allows
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.phrases import listed
from orchestrator.model.requirement import SNAPSHOT, name_of
from orchestrator.model.versions import as_version, minor_of
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.ends import with_python
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.sides.rebuild import releases_of, with_build
from orchestrator.spec.declared import dependencies
from orchestrator.spec.freezes.freeze import Asked, Freeze, as_listed
from orchestrator.spec.freezes.reading import read_freeze
from orchestrator.spec.own_project import LOCKS, OwnProject, is_lock
from orchestrator.spec.pythons import compiled_python

_RELOCK = {
    "uv.lock": "Run `uv lock` first",
    "poetry.lock": "Run `poetry lock` first",
    "pdm.lock": "Run `pdm lock` first",
    "Pipfile.lock": "Run `pipenv lock` first",
    "pixi.lock": "Run `pixi lock` first",
}


@dataclass(frozen=True)
class Locked:
    cell: Cell
    unpinned: tuple[str, ...] = ()
    """What the project needs, and the lock does not have."""
    conflict: str = ""
    """Why the lock does not fit the project, if it does not. Its versions are then kept as far as they can be."""


def locked(lab: Lab, base: Cell, freeze: Freeze, as_of: datetime | None = None) -> Locked:
    """Return the project with the lock's versions. What the lock lacks is resolved as of the date."""
    freeze = lab.follow(freeze)
    base = as_listed(base, freeze)
    pins = {name: f"{name}=={version}" for name, version in freeze.pins.items()}
    if "torch" in pins:
        base = replace(with_build(lab, replace(base, extra=(pins["torch"],)), freeze.cuda), extra=())
    case = base.case
    held = replace(base, case=replace(case, constraints=(*case.constraints, *pins.values())))
    plan = lab.resolve(held)
    if not plan.lock:
        conflicts = plan.is_uninstallable and not plan.needs_failed_build
        cell = replace(base, prefer=freeze.pins, as_of=as_of) if conflicts else held
        return Locked(cell, conflict=plan.refusal.reason if plan.refusal and conflicts else "")
    pins |= {name: line for line in freeze.loose if "://" in line and (name := name_of(line))}
    needed = [dist.name for dist in plan.lock.distributions if not dist.url.startswith(SNAPSHOT)]
    unpinned = tuple(name for name in needed if name not in pins)
    extra = tuple(pins[name] for name in needed if name in pins)
    return Locked(replace(base, extra=extra, prefer=freeze.pins, as_of=as_of if unpinned else None), unpinned)


def as_locked(lab: Lab, base: Cell, project: OwnProject) -> Cell:
    """Return the project with the lock in its work tree. Refuse a lock that is out of date."""
    found, file = locked(lab, base, freeze_of(project.locks, base.case)), project.locks[0]
    usual = (
        "Make it again with the tool that wrote it"
        if is_lock(file.name)
        else "Compile it again, or mend its pins"
    )
    cure = _RELOCK.get(file.name, usual)
    if found.conflict:
        raise BadInput(f"{file} does not fit the project's requirements: {found.conflict} {cure}.")
    declared = {name_of(line) for line in dependencies(project.project)} if file.name in LOCKS else set()
    if missing := [name for name in found.unpinned if name in declared]:
        raise BadInput(f"{file} is out of date, as it lacks {listed(missing)}. {cure}.")
    return found.cell


def freeze_of(files: Sequence[Path], case: Case, python: str | None = None) -> Freeze:
    """Read a project's lock, or several requirements files as one. By default, `python` is the case's."""
    python, asked = python or case.python, Asked.by(case)
    freezes = [read_freeze(file, python if as_version(python or "") else None, asked) for file in files]
    pins = {name: version for freeze in freezes for name, version in freeze.pins.items()}
    cuda = next(filter(None, (freeze.cuda for freeze in freezes)), None)
    local = {name: version for freeze in freezes for name, version in freeze.local.items()}
    origins = {name: origin for freeze in freezes for name, origin in freeze.origins.items()}
    return replace(freezes[0], pins=pins, local=local, cuda=cuda, origins=origins, indexes=())


def on_its_python(context: Context, base: Cell, project: OwnProject, locks: Sequence[Path] = ()) -> Cell:
    """Take the Python that the lock was compiled for, or the venv's, or one that the lock has wheels for."""
    lab, case = context.lab, base.case
    if base.image:
        return base
    if not (python := case.python or _usual_python(context, project, locks)):
        needed = releases_of(lab, freeze_of(locks, case).pins.items() if locks else ())
        # A lock also has packages for other platforms, which no Python here has a wheel for.
        python = lab.choose_python(case, [release for release in needed if _fits(release, context)])
        context.tell(Message.USING_PYTHON(python=python))
    return with_python(lab, replace(base, case=replace(case, python=python)), ())


def _usual_python(context: Context, project: OwnProject, locks: Sequence[Path]) -> str | None:
    """Return the minor version of the lock or of `.venv`, if the project allows it and the host has it."""
    named = [compiled_python(locks), freeze_of(locks, project.case).python if locks else None]
    with suppress(BadInput):
        named.append(read_freeze(project.project.workspace.root / ".venv", None).python)
    for python in filter(None, named):
        for installed in context.lab.pythons():
            if minor_of(installed) == minor_of(python) and allows(project.case.requires_python, installed):
                return minor_of(installed)
    return None


def _fits(release: Release, context: Context) -> bool:
    return any(release.wheels(f"3.{minor}.99", context.lab.platforms) for minor in range(7, 20))
