"""`firstbad upgrade` moves a project's lock as far forward as its tests allow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from orchestrator.investigate.context import Context
from orchestrator.investigate.driver import drive
from orchestrator.investigate.locked import on_its_python
from orchestrator.investigate.newest_passing import newest_passing
from orchestrator.investigate.undoing import passes
from orchestrator.jobs.lock_files import ForeignLock, UvLockFile
from orchestrator.jobs.pinned_requirements import PinnedRequirements
from orchestrator.jobs.searching import searching, stored_answer
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.outcome import Outcome
from orchestrator.model.upgrade import Upgrade
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.upgrade import failing_already, upgrade_of
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import LOCKS, OwnProject
from orchestrator.spec.pyproject import FILE
from orchestrator.system import folders
from orchestrator.system.user_files import UserFiles, why_not_writable


def upgrade(
    project: OwnProject,
    *,
    write: bool = False,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Upgrade:
    """Find the newest set of packages that passes. With `write`, put it in the lock or the requirements files."""
    files = UserFiles([*project.locks, project.project.root / FILE, project.project.workspace.root / FILE])
    with _opened(project, files, held, settings or Settings(), write=write) as (context, lock):
        planner = newest_passing(context, lock.before(), lock.newest, lock.as_written, lock.fits)
        found = drive(context.runner, planner)
        if found.before.probe.outcome in (Outcome.FAIL, Outcome.UNINSTALLABLE):
            raise BadInput(failing_already(found.before, project.locks))
        blame = stored_answer(context, blame_finding(found.blame, context.steps)) if found.blame else None
        newest = found.newest.probe.lock if found.newest else None
        limited = list(lock.held_back(newest)) if newest else []
        result = upgrade_of(found, project.locks, blame.finding if blame else None, lock.unbuilt, limited)
        result = replace(result, probes=context.runner.probes, is_writable=type(lock) is not ForeignLock)
        if not (found.final and found.final.probe.lock and passes(found.final)):
            return result
        result = replace(result, notes=(*result.notes, *lock.notes(found.final.probe.lock)))
        if lock.obstacle:
            pins = ", ".join(f"{move.name}=={move.after}" for move in result.upgraded if move.after)
            return replace(result, obstacle=f"{lock.obstacle} Mend that, or pin these by hand: {pins}.")
        return replace(result, written=tuple(files.write(lock.drafts) if write else ()))


def preview_upgrade(
    project: OwnProject, *, held: Mapping[str, str] | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve the lock as it is and at its newest, and install nothing."""
    with _opened(project, UserFiles(project.locks), held, settings or Settings()) as (context, lock):
        now = context.runner.plan(before := lock.before()).lock
        return preview(context.runner, [before, *([lock.newest(now)] if now else [])])


@contextmanager
def _opened(
    project: OwnProject,
    files: UserFiles,
    held: Mapping[str, str] | None,
    settings: Settings,
    *,
    write: bool = False,
) -> Iterator[tuple[Context, ForeignLock]]:
    if not project.locks:
        raise BadInput(
            f"{project.project.root} has no lock and no pinned requirements to upgrade. Make one with `uv lock`, "
            "or name a file with -r. For a library's ranges, use `firstbad bounds`."
        )
    first, top = project.locks[0], project.project.workspace.root
    movable = [file for file in project.locks if not why_not_writable(file, top)]
    if write and not movable and (first.name == "uv.lock" or first.name not in LOCKS):
        raise BadInput(
            f"{first} {why_not_writable(first, top)}, so nothing was written. "
            "Leave out --write to see what can be upgraded."
        )
    contents = {file: files.contents[file] for file in movable or project.locks}
    base = Cell(project.unpinned, dict(held or {}))
    with searching(base, settings) as context, folders.scratch() as scratch:
        base = on_its_python(context, base, project, project.locks)
        if first.name == "uv.lock":
            yield context, UvLockFile(context, base, project, contents).open(scratch, settings)
        elif first.name in LOCKS:
            yield context, ForeignLock(context, base, project, contents)
        else:
            yield context, PinnedRequirements(context, base, project, contents).open(scratch)
