"""No version along the axis passes. Did a dependency change, is there a newer release, or is Python too new?"""

from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.investigate.between_environments import BlameAnswer, Stopped, between_environments
from orchestrator.investigate.bisection import Bisection, Search, installable
from orchestrator.investigate.costs import HEAVY, Costs
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.sides import Side
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_release import Bisected, which_release
from orchestrator.model.cell import Cell
from orchestrator.model.versions import minor_of
from orchestrator.runner.axes import Axis
from orchestrator.runner.runner import REFUSALS
from orchestrator.search.plan import Ask, Reason

OLDER_PYTHONS = 4
OLDEST_PYTHON = 8
_AS_GIVEN = Search(as_of="today")


@dataclass(frozen=True)
class Elsewhere:
    """This is what was found beyond the question that the user asked."""

    blame: BlameAnswer | None = None
    newer: Bisected | None = None
    """This search found the release after the bad end that passes."""
    python: Bisected | None = None
    remarks: tuple[Remark, ...] = ()


def blame_dependencies(inquiry: Inquiry, main: Bisected) -> Planning[BlameAnswer | None]:
    """Blame between the dependencies of the bad end's own time, with which it passes, and today's."""
    bisection, context = main.bisection, inquiry.context
    then, today = (bisection.cell(Ask(bisection.bad, policy)) for policy in ("era", "today"))
    context.tell(Remark(Topic.SEEKING_DEPENDENCY, name=bisection.axis.name, value=main.value(bisection.bad)))
    answer = yield from between_environments(
        context, Side([Reading(then)], era=then.as_of), Side([Reading(today)])
    )
    return answer if answer.builds or not isinstance(answer.found, Stopped) else None


def look_elsewhere(inquiry: Inquiry, main: Bisected, search: Search) -> Planning[Elsewhere]:
    bisection = main.bisection
    failing = main.proof(bisection.bad)
    if main.conclusion.reason is Reason.DEPENDENCY:
        return Elsewhere(blame=(yield from blame_dependencies(inquiry, main)))
    if search.fix is not False and (
        newer := (yield from _newer_release(inquiry, bisection, failing, search))
    ):
        return Elsewhere(newer=newer)
    remarks = []
    if len(search.policies(bisection.axis)) == 1 and not failing.cell.as_of and bisection.axis.releases:
        value = main.value(bisection.bad)
        remarks.append(Remark(Topic.TRY_BLAME, name=bisection.axis.name, value=value))
    pythons = _older_pythons(bisection, failing) if search.fix is not False else None
    if pythons and not search.fix and _is_heavy(inquiry, pythons.cell(Ask(pythons.bad - 1))):
        remarks.append(Remark(Topic.TRY_OLDER_PYTHON, python=pythons.axis.values[-2]))
    elif pythons:
        inquiry.context.tell(Remark(Topic.TRYING_OLDER_PYTHONS))
        found = yield from which_release(replace(inquiry, prefix="Python "), pythons, _AS_GIVEN)
        if found.result.answered:
            return Elsewhere(python=found)
    return Elsewhere(remarks=tuple(remarks))


def _newer_release(
    inquiry: Inquiry, bisection: Bisection, failing: TrialResult, search: Search
) -> Planning[Bisected | None]:
    axis, lock = bisection.axis, failing.probe.lock
    if not axis.releases or not lock:
        return None
    newest = axis.values.index(installable(axis, lock.python).latest)
    if newest <= bisection.bad or (not search.fix and Costs(inquiry, bisection).is_heavy(newest)):
        return None
    inquiry.context.tell(Remark(Topic.TRYING_NEWEST, name=axis.name, value=axis.values[newest]))
    later = replace(bisection, good=newest)
    (result,) = yield from inquiry.run([(axis.values[newest], inquiry.trial(later.cell(Ask(newest))))], "fix")
    if not inquiry.passes(result):
        return None
    found = yield from which_release(replace(inquiry, phase="fix"), later, _AS_GIVEN)
    return found if found.result.answered else None


def _older_pythons(bisection: Bisection, failing: TrialResult) -> Bisection | None:
    lock = failing.probe.lock
    if not lock or lock.image or bisection.axis.name == "python":
        return None
    minor = int(minor_of(lock.python).partition(".")[2])
    older = [f"3.{one}" for one in range(max(minor - OLDER_PYTHONS, OLDEST_PYTHON), minor)]
    axis = Axis("python", (*older, f"3.{minor}"))
    return Bisection(failing.cell, axis, None, len(older)) if older else None


def _is_heavy(inquiry: Inquiry, cell: Cell) -> bool:
    """Return whether a cell is a large download, as torch for another Python is."""
    runner = inquiry.context.runner
    plan = runner.plan(cell)
    with suppress(*REFUSALS):
        return bool(plan.lock and sum(runner.fleet.missing(plan.machine, plan.lock).values()) >= HEAVY)
    return False
