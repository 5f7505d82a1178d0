"""Resolving a case as a job would, without installing or running anything."""

from orchestrator.model.cell import Cell
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import command_case
from orchestrator.spec.requirements import requirement


def planned(firstbad, *lines, values=None, as_of=None, then=None, **settings):
    """The plan of a case with these requirements. `then` makes a second cell from the first plan."""
    case = command_case("true").needing([requirement(line, firstbad.folder) for line in lines])
    with open_runner(Settings(**settings), [case]) as runner:
        plan = runner.plan(Cell(case, values or {}, as_of=as_of))
        return runner.plan(then(plan)) if then else plan


def locked(*arguments, **options):
    """The lock's versions, or the reason why there is no lock."""
    plan = planned(*arguments, **options)
    return plan.refusal.reason if plan.refusal else plan.lock.versions
