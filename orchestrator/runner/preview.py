"""What a job would do: resolved, with nothing installed."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.model.cell import Cell
from orchestrator.model.outcome import Outcome
from orchestrator.runner.runner import Plan, Runner


@dataclass(frozen=True)
class Prospect:
    case: str
    cell: dict[str, str]
    outcome: Outcome | None = None
    """None if it would have to run."""
    detail: str = ""
    stored: bool = False


@dataclass(frozen=True)
class Preview:
    cells: tuple[Prospect, ...]
    download: int
    """In bytes."""


def preview(runner: Runner, cells: Sequence[Cell]) -> Preview:
    plans = runner.each(runner.plan, cells)
    prospects = tuple(_prospect(runner, plan) for plan in plans)
    waiting = [plan for plan, prospect in zip(plans, prospects, strict=True) if prospect.outcome is None]
    return Preview(prospects, sum(missing(runner, waiting).values()))


def missing(runner: Runner, plans: Sequence[Plan]) -> dict[str, int]:
    """What these would download between them."""
    locks = {plan.lock.digest: (plan.machine, plan.lock) for plan in plans if plan.lock and not plan.refusal}
    sizes = runner.each(lambda pair: runner.fleet.missing(*pair), locks.values())
    return {name: size for found in sizes for name, size in found.items()}


def _prospect(runner: Runner, plan: Plan) -> Prospect:
    name, values = plan.cell.case.name, plan.cell.values
    if plan.refusal:
        return Prospect(name, values, plan.refusal.outcome, plan.refusal.reason)
    if stored := runner.stored(plan):
        return Prospect(name, values, stored.outcome, stored.summary, stored=True)
    return Prospect(name, values)
