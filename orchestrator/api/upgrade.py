"""`firstbad upgrade`: move a project's lock as far forward as its tests allow."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.api.asking import Job, Own, Request, opened
from orchestrator.api.tracebacks import new_error
from orchestrator.api.writing.lock_files import ForeignLock, UvLockFile
from orchestrator.api.writing.pinned_requirements import PinnedRequirements
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled
from orchestrator.model.trial import Planning
from orchestrator.model.upgrade import Upgrade
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.pipeline import Question
from orchestrator.questions.sides.locks import on_its_python
from orchestrator.questions.upgrade import newest_passing
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import OwnProject, is_lock
from orchestrator.spec.pyproject import FILE
from orchestrator.system.user_files import UserFiles, why_not_writable

_Found = tuple[Upgrade, Investigation | None, ForeignLock]


def upgrade(
    project: OwnProject,
    *,
    write: bool = False,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Upgrade:
    """Find the newest set of packages that passes. With `write`, put it in the lock or the requirements files."""
    files = UserFiles([*project.locks, project.project.root / FILE, project.project.workspace.root / FILE])
    with opened(upgrade_request(project, held or {}, write=write), settings) as (job, question):
        try:
            result, blame, lock = job.drive(question.search())
        except Cancelled:
            case, reason = project.case, "Time ran out before a set had passed. The same command resumes."
            finding = job.id if job.id in job.runner.settled else None
            result = Upgrade(
                case.name, shlex.join(case.command), "", project.locks, reason, True, finding=finding
            )
            return replace(result, probes=job.runner.probes, unfinished=True)
        finding = job.stored(blame).finding.id if blame else None
        result = replace(
            result, finding=finding, probes=job.runner.probes, is_writable=type(lock) is not ForeignLock
        )
        if result.reason:
            return result
        locked, final = (
            [step.result for step in job.context.steps if step.label == end] for end in ("locked", "final")
        )
        if final and (printed := new_error(job.runner.store, locked, final[-1])):
            note = printed.note(Message.PRINTS_ERROR, "new set")
            result = replace(
                result, notes=(*result.notes, note.text), note_codes=(*result.note_codes, note.code)
            )
        if lock.obstacle:
            pins = ", ".join(f"{move.name}=={move.after}" for move in result.upgraded if move.after)
            return replace(result, obstacle=f"{lock.obstacle} Mend that, or pin these by hand: {pins}.")
        return replace(result, written=tuple(files.write(lock.drafts) if write else ()))


def upgrade_request(project: OwnProject, held: Mapping[str, str], *, write: bool = False) -> Request[_Found]:
    if not project.locks:
        raise BadInput(
            f"{project.project.root} has no lock and no pinned requirements to upgrade. Make one with `uv lock`, "
            "or name a file with -r. For a library's ranges, use `firstbad bounds`."
        )
    first, top = project.locks[0], project.project.workspace.root
    movable = [file for file in project.locks if not why_not_writable(file, top)]
    if write and not movable and (first.name == "uv.lock" or not is_lock(first.name)):
        raise BadInput(
            f"{first} {why_not_writable(first, top)}, so nothing was written. "
            "Leave out --write to see what can be upgraded."
        )
    contents = {file: file.read_bytes() for file in movable or project.locks}

    def prepare(job: Job, base: Cell) -> Question[_Found]:
        base = on_its_python(job.context, base, project, project.locks)
        lock: ForeignLock
        if first.name == "uv.lock":
            lock = UvLockFile(job, base, project, contents).open(job.scratch, job.settings)
        elif is_lock(first.name):
            lock = ForeignLock(job, base, project, contents)
        else:
            lock = PinnedRequirements(job, base, project, contents).open(job.scratch)
        locked = lock.before()

        def search() -> Planning[_Found]:
            result, blame = yield from newest_passing(job.context, locked, lock, project.locks)
            return result, blame, lock

        return Question(
            [locked], search, lambda: list(map(lock.newest, filter(None, [job.runner.plan(locked).lock])))
        )

    own = Own(project, lambda project: upgrade_request(project, held, write=write), is_exact=True)
    return Request(Cell(project.unpinned, dict(held)), prepare, should_pass=True, own=own)
