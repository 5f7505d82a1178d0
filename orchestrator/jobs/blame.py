"""`firstbad blame` names the packages that broke a case, from a good and a bad environment."""

from collections.abc import Mapping
from dataclasses import replace

from orchestrator.investigate.between_environments import between_environments
from orchestrator.investigate.driver import drive
from orchestrator.investigate.sides import sides
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.shifts import shift_finding
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings


def blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
    flaky: bool = False,
) -> Answer:
    """Name the culprits of each failure that the bad side has and the good side does not.

    Each side is a date, the path of a freeze, a lock or an environment, an image, or a probe's id.
    """
    base = Cell(case, dict(held or {}))
    with searching(base, settings, flaky=flaky) as context:
        both = sides(context, base, good, bad)
        if case.compare:
            from orchestrator.investigate.shifts import shifts_between_environments

            finding = shift_finding(
                drive(context.runner, shifts_between_environments(context, *both)), case.name, None
            )
        else:
            finding = blame_finding(
                drive(context.runner, between_environments(context, *both)), context.steps
            )
        return stored_answer(context, replace(finding, sides=(good, bad)))


def preview_blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Preview:
    """Resolve both sides, and install nothing."""
    base = Cell(case, dict(held or {}))
    with searching(base, settings) as context:
        both = sides(context, base, good, bad)
        for side in both:
            for remark in side.assumptions(side.cell):
                context.tell(remark)
        return preview(context.runner, [side.cell for side in both])
