"""Work out what a job would do, for `--dry-run`. This resolves cells but installs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.cell import Cell
from orchestrator.model.outcome import Outcome
from orchestrator.runner.placing import Plan
from orchestrator.runner.runner import Runner


@dataclass(frozen=True)
class PreviewCell:
    case: str
    cell: dict[str, str]
    outcome: Outcome | None = None
    """None if the cell would have to run."""
    detail: str = ""
    stored: bool = False


@dataclass(frozen=True)
class Preview:
    cells: tuple[PreviewCell, ...]
    download: int
    """The job would download this many bytes."""


def preview(runner: Runner, cells: Sequence[Cell]) -> Preview:
    plans = runner.each(runner.plan, cells)
    previews = tuple(_preview_cell(runner, plan) for plan in plans)
    waiting = [plan for plan, preview in zip(plans, previews, strict=True) if preview.outcome is None]
    return Preview(previews, sum(missing(runner, waiting).values()))


def missing(runner: Runner, plans: Sequence[Plan]) -> dict[str, int]:
    """Return the size of each download that these plans need. One that they share is counted once."""
    locks = {plan.lock.digest: (plan.machine, plan.lock) for plan in plans if plan.lock and not plan.refusal}
    sizes = runner.each(lambda pair: runner.fleet.missing(*pair), locks.values())
    return {name: size for found in sizes for name, size in found.items()}


def _preview_cell(runner: Runner, plan: Plan) -> PreviewCell:
    name, values = plan.cell.case.name, plan.cell.values
    if plan.refusal:
        return PreviewCell(name, values, plan.refusal.outcome, plan.refusal.reason)
    if stored := runner.stored(plan):
        return PreviewCell(name, values, stored.outcome, stored.summary, stored=True)
    return PreviewCell(name, values)
