"""Fill this machine's cache with all that a matrix needs, without running anything."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.matrix.expand import expand
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.runner.placing import REFUSALS, Plan, refusal_of, task_of
from orchestrator.runner.preview import PreviewCell, missing
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.matrix import Matrix, read_matrix

AT_ONCE = 2


@dataclass(frozen=True)
class Fetched:
    ready: int
    """How many cells can now be installed with no download."""
    left: tuple[PreviewCell, ...]
    """The other cells, each with the reason."""
    cache: Path


def fetch(matrix: Matrix | Path | str, *, settings: Settings | None = None) -> Fetched:
    """Fetch for nodes that share this cache. This machine does not need the cases' GPUs or secrets."""
    matrix = matrix if isinstance(matrix, Matrix) else read_matrix(matrix)
    matrix = replace(matrix, cases=tuple(replace(case, gpus=0, secrets=()) for case in matrix.cases))
    with open_runner(replace(settings or Settings(), hosts=None), matrix.cases) as runner:
        plans = runner.each(runner.plan, expand(runner, matrix)[1])
        runner.downloads.announce(missing(runner, plans), f"{len(plans)} cells")
        fetched = runner.each(lambda plan: _fetched(runner, plan), plans, lambda: AT_ONCE)
        left = [
            PreviewCell(plan.cell.case.name, plan.cell.values, result.outcome, result.reason)
            for plan in fetched
            if (result := plan.refusal or _evicted(runner, plan))
        ]
        return Fetched(len(plans) - len(left), tuple(left), runner.cache.folder)


def _fetched(runner: Runner, plan: Plan) -> Plan:
    if plan.lock and plan.lock.is_unseen:
        plan = runner.plan(plan.cell, pull=True)
    if plan.lock and not plan.refusal and runner.fleet.missing(plan.machine, plan.lock):
        with runner.watching(task_of(plan.cell)) as watch:
            try:
                runner.fleet.fetch(plan.machine, plan.lock, watch)
            except REFUSALS as error:
                return replace(plan, refusal=refusal_of(error))
    return plan


def _evicted(runner: Runner, plan: Plan) -> Result | None:
    if plan.lock and runner.fleet.missing(plan.machine, plan.lock):
        return Result(Outcome.ERROR, reason="It was evicted for later cells. Raise FIRSTBAD_DISK_BUDGET.")
    return None
