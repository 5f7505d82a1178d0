"""`firstbad bounds`: test the ranges that a project declares for its dependencies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.api.asking import Answer, Job, Own, Request, opened
from orchestrator.api.writing.narrowing import RangeEdit, locks_of
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.questions.bounds import Bounded, declared_bounds
from orchestrator.questions.core.context import WorldChanged, until_still
from orchestrator.questions.core.pipeline import Question
from orchestrator.questions.sides.locks import freeze_of, on_its_python
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.pyproject import FILE
from orchestrator.system.user_files import UserFiles, why_not_writable


@dataclass(frozen=True)
class Bounds(Answer):
    written: tuple[Path, ...] = ()
    obstacle: str = ""
    """Why the corrected ranges were not written, and what to change by hand."""


def bounds(
    project: OwnProject,
    packages: Collection[str] = (),
    *,
    scan: bool = False,
    write: bool = False,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Bounds:
    """Find the oldest and the newest release that pass, of each direct dependency or of these `packages`.

    With `write`, the ranges in pyproject.toml that allow a failing release are narrowed, and uv.lock follows.
    """
    file = project.project.root / FILE
    if write and file.exists() and (reason := why_not_writable(file, project.project.workspace.root)):
        raise BadInput(f"{file} {reason}, so nothing was written. Leave out --write to see the true ranges.")
    files = UserFiles([file, *locks_of(project)])
    request = bounds_request(project, packages, held or {}, scan=scan)
    with opened(request, settings) as (job, question):
        try:
            found = job.drive(until_still(job.context, question.search))
        except WorldChanged as change:
            return Bounds(**vars(job.stored(change.found)))
        except Cancelled:
            return Bounds(**vars(job.so_far(request.base.case.name)))
        answer = job.stored(found.investigation)
        untrue = {
            need: bound
            for need, bound in zip(found.needs, answer.finding.bounds, strict=True)
            if bound.corrected
        }
        if not (write and untrue):
            return Bounds(**vars(answer))
        narrowing = RangeEdit(job, question.ends[0], project, untrue, found.start)
        try:
            drafts, obstacle = narrowing.drafts(files.contents), ""
        except (BadInput, Trouble) as refusal:
            drafts, obstacle = {}, f"{refusal} {narrowing.by_hand}"
        except Cancelled:
            drafts, obstacle = {}, f"Time ran out. {narrowing.by_hand}"
        return Bounds(
            answer.finding, job.runner.probes, answer.set_aside, tuple(files.write(drafts)), obstacle
        )


def bounds_request(
    project: OwnProject, packages: Collection[str], held: Mapping[str, str], *, scan: bool
) -> Request[Bounded]:
    if project.case.compare:
        raise BadInput(
            f"{project.case.name} compares a quantity, and bounds asks only what passes. Take `compare` out of it."
        )

    def prepare(job: Job, base: Cell) -> Question[Bounded]:
        newest = on_its_python(job.context, base, project).at("env", "newest")
        lock = freeze_of(project.locks, newest.case).pins if project.locks else {}
        return Question(
            [newest], partial(declared_bounds, job.context, newest, project, lock, packages, scan=scan)
        )

    own = Own(project, lambda project: bounds_request(project, packages, held, scan=scan), is_exact=True)
    return Request(Cell(project.unpinned, dict(held)), prepare, own=own)
