"""`firstbad bounds` tests the ranges that a project declares for its dependencies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.investigate.driver import drive
from orchestrator.investigate.locked import freeze_of, on_its_python
from orchestrator.investigate.own_ranges import own_ranges
from orchestrator.jobs.narrowing import Narrowing, locks_of
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.report.findings.bounds import bounds_finding
from orchestrator.report.findings.prose import sentence
from orchestrator.runner.preview import Preview, preview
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
    files, base = UserFiles([file, *locks_of(project)]), Cell(project.unpinned, dict(held or {}))
    with searching(base, settings) as context:
        base = on_its_python(context, base, project)
        lock = freeze_of(project.locks, base.case.python).pins if project.locks else {}
        found, remarks = drive(context.runner, own_ranges(context, base, project, lock, packages, scan=scan))
        finding = bounds_finding(found, context.steps).noted(*map(sentence, remarks))
        answer = stored_answer(context, finding)
        untrue = {
            own.need: bound
            for own, bound in zip(found.ranges, finding.bounds, strict=True)
            if bound.corrected
        }
        if not (write and untrue):
            return Bounds(answer.finding, answer.probes, answer.set_aside)
        assert found.start.probe.lock
        narrowing = Narrowing(
            context, base, project, untrue, found.start.probe.lock.python, settings or Settings()
        )
        try:
            drafts, obstacle = narrowing.drafts(files.contents), ""
        except (BadInput, Trouble) as refusal:
            drafts, obstacle = {}, f"{refusal} {narrowing.by_hand}"
        return Bounds(
            answer.finding, context.runner.probes, answer.set_aside, tuple(files.write(drafts)), obstacle
        )


def preview_bounds(
    project: OwnProject, *, held: Mapping[str, str] | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve the newest versions, from which the search starts, and install nothing."""
    base = Cell(project.unpinned, dict(held or {}))
    with searching(base, settings) as context:
        return preview(context.runner, [on_its_python(context, base, project).at("env", "newest")])
