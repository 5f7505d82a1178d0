"""`firstbad bounds` tests the ranges that a project declares for its dependencies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.investigate.driver import drive
from orchestrator.investigate.locked import freeze_of, on_its_python
from orchestrator.investigate.own_ranges import own_ranges
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.cell import Cell
from orchestrator.report.findings.bounds import bounds_finding
from orchestrator.report.findings.prose import sentence
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.pyproject import FILE
from orchestrator.spec.ranges import with_ranges
from orchestrator.system.user_files import UserFiles


@dataclass(frozen=True)
class Bounds(Answer):
    written: tuple[Path, ...] = ()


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

    With `write`, the ranges in pyproject.toml that allow a failing release are narrowed.
    """
    file = project.project.root / FILE
    files, base = UserFiles([file]), Cell(project.unpinned, dict(held or {}))
    with searching(base, settings) as context:
        base = on_its_python(context, base, project)
        lock = freeze_of(project.locks, base.case.python).pins if project.locks else {}
        found, remarks = drive(context.runner, own_ranges(context, base, project, lock, packages, scan=scan))
        finding = bounds_finding(found, context.steps).noted(*map(sentence, remarks))
        ranges = {
            one.need: bound.corrected
            for one, bound in zip(found.ranges, finding.bounds, strict=True)
            if bound.corrected
        }
        answer, written = stored_answer(context, finding), []
        if write and ranges and file in files.contents:
            extras = set(map(canonicalize_name, project.extras))
            written = files.write({file: with_ranges(files.contents[file], ranges, extras)})
        return Bounds(answer.finding, answer.probes, answer.set_aside, tuple(written))


def preview_bounds(
    project: OwnProject, *, held: Mapping[str, str] | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve the newest versions, from which the search starts, and install nothing."""
    base = Cell(project.unpinned, dict(held or {}))
    with searching(base, settings) as context:
        return preview(context.runner, [on_its_python(context, base, project).at("env", "newest")])
