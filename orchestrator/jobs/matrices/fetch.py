"""Filling this machine's cache with all that a matrix needs, and running nothing."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.jobs.matrices.expand import expand
from orchestrator.jobs.probing.placing import REFUSALS, Plan, refusal_of, task_of
from orchestrator.jobs.probing.preview import Prospect, missing
from orchestrator.jobs.probing.prober import Prober, open_prober
from orchestrator.jobs.settings import Settings
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.spec.matrix import Matrix, read_matrix

AT_ONCE = 2


@dataclass(frozen=True)
class Fetched:
    ready: int
    """How many cells can now be installed with no download."""
    left: tuple[Prospect, ...]
    """The others, each with the reason."""
    cache: Path


def fetch(matrix: Matrix | Path | str, *, settings: Settings | None = None) -> Fetched:
    """For nodes that share this cache, so what the cases need to run (GPUs, secrets) is not asked of this machine."""
    matrix = matrix if isinstance(matrix, Matrix) else read_matrix(matrix)
    matrix = replace(matrix, cases=tuple(replace(case, gpus=0, secrets=()) for case in matrix.cases))
    with open_prober(replace(settings or Settings(), hosts=None), matrix.cases) as prober:
        plans = prober.each(prober.plan, expand(prober, matrix)[1])
        prober.downloads.announce(missing(prober, plans), f"{len(plans)} cells")
        fetched = prober.each(lambda plan: _fetched(prober, plan), plans, AT_ONCE)
        left = [
            Prospect(plan.cell.case.name, plan.cell.values, result.outcome, result.reason)
            for plan in fetched
            if (result := plan.refusal or _evicted(prober, plan))
        ]
        return Fetched(len(plans) - len(left), tuple(left), prober.cache.folder)


def _fetched(prober: Prober, plan: Plan) -> Plan:
    if plan.lock and plan.lock.is_unseen:
        plan = prober.plan(plan.cell, pull=True)
    if plan.lock and not plan.refusal and prober.fleet.missing(plan.machine, plan.lock):
        with prober.watching(task_of(plan.cell)) as watch:
            try:
                prober.fleet.fetch(plan.machine, plan.lock, watch)
            except REFUSALS as error:
                return replace(plan, refusal=refusal_of(error))
    return plan


def _evicted(prober: Prober, plan: Plan) -> Result | None:
    if plan.lock and prober.fleet.missing(plan.machine, plan.lock):
        return Result(Outcome.ERROR, reason="It was evicted for later cells. Raise FIRSTBAD_DISK_BUDGET.")
    return None
