"""`firstbad upgrade` moves a project's lock as far forward as its tests allow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from orchestrator.investigate.driver import drive
from orchestrator.investigate.locked import as_locked, on_its_python
from orchestrator.investigate.newest_passing import newest_passing
from orchestrator.investigate.undoing import passes
from orchestrator.jobs.lock_files import ForeignLock, PinnedRequirements, UvLockFile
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
from orchestrator.system.user_files import UserFiles


def upgrade(
    project: OwnProject,
    *,
    write: bool = False,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Upgrade:
    """Find the newest set of packages that passes. With `write`, put it in the lock or the requirements files."""
    files = UserFiles([*project.locks, project.project.root / FILE, project.project.workspace.root / FILE])
    with _opened(project, files, held, settings or Settings()) as (lock, before):
        context = lock.context
        found = drive(context.runner, newest_passing(context, before, lock.newest, lock.as_written))
        if found.before.probe.outcome in (Outcome.FAIL, Outcome.UNINSTALLABLE):
            raise BadInput(failing_already(found.before, project.locks))
        blame = stored_answer(context, blame_finding(found.blame, context.steps)) if found.blame else None
        result = upgrade_of(found, project.locks, blame.finding if blame else None, lock.unbuilt)
        result = replace(result, probes=context.runner.probes, is_writable=type(lock) is not ForeignLock)
        if not (found.final and passes(found.final)):
            return result
        written = files.write(lock.contents(found)) if write else ()
        return replace(result, written=tuple(written), notes=(*result.notes, *lock.notes(found)))


def preview_upgrade(
    project: OwnProject, *, held: Mapping[str, str] | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve the lock as it is and at its newest, and install nothing."""
    with _opened(project, UserFiles(project.locks), held, settings or Settings()) as (lock, before):
        now = lock.context.runner.plan(before).lock
        return preview(lock.context.runner, [before, *([lock.newest(now)] if now else [])])


@contextmanager
def _opened(
    project: OwnProject, files: UserFiles, held: Mapping[str, str] | None, settings: Settings
) -> Iterator[tuple[ForeignLock, Cell]]:
    """Yield the project's lock, and the cell that it stands for."""
    if not project.locks:
        raise BadInput(
            f"{project.project.root} has no lock and no pinned requirements to upgrade. Make one with `uv lock`, "
            "or name a file with -r. For a library's ranges, use `firstbad bounds`."
        )
    base, name = Cell(project.unpinned, dict(held or {})), project.locks[0].name
    with searching(base, settings) as context, folders.scratch() as scratch:
        base, contents = (
            on_its_python(context, base, project, project.locks),
            {one: files.contents[one] for one in project.locks},
        )
        lock = (ForeignLock if name in LOCKS else PinnedRequirements)(context, base, contents)
        if name == "uv.lock":
            lock = UvLockFile(context, base, contents).open(scratch, settings)
        before = as_locked(context.runner, base.at("env", "locked"), project)
        # A package from a repository stays at its commit.
        addresses = tuple(line for line in before.extra if "://" in line)
        lock.base = replace(base, values={**before.values, "env": "newest"}, extra=addresses)
        yield lock, before
