"""Why does a cell of a matrix have a failure that an earlier or a neighbouring cell did not have?"""

from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.investigate.along_axis import AxisAnswer, along_axis
from orchestrator.investigate.between_environments import BlameAnswer, between_environments
from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.ends import run_ends
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.sides import Side, as_stored
from orchestrator.investigate.trials import Planning
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Symptom
from orchestrator.model.probe import Probe
from orchestrator.model.versions import as_version, minor_of
from orchestrator.runner.axes import axis_for
from orchestrator.search.oracle import judge, symptoms_of

if TYPE_CHECKING:
    from orchestrator.investigate.shifts import ShiftAnswer


def new_symptoms(context: Context, passed: Probe, failed: Probe) -> list[Symptom]:
    """Return the failures of a probe that the earlier one did not have."""
    before, after = map(context.runner.observe, (passed, failed))
    return [symptom for symptom in symptoms_of(after) if judge(symptom, before).mark is not Mark.BAD]


def which_move(
    context: Context, good: Cell, cell: Cell, passed: Probe, failed: Probe
) -> Planning[AxisAnswer | BlameAnswer]:
    """Bisect the one axis that differs, if its older value still passes. Else blame between the two locks."""
    assert failed.lock
    if bisection := _along_one_axis(context, cell, passed):
        name = bisection.axis.name
        ends = yield from run_ends(context, cell.at(name, passed.cell[name]), cell, again=False)
        if ends.has_regression and all(map(ends.passed_at_first, new_symptoms(context, passed, failed))):
            return (yield from along_axis(context, bisection, Search(fix=False)))
    if "python" in good.values and "python" not in cell.values:
        cell = cell.at("python", minor_of(failed.lock.python))
    sides = Side([Reading(good)], era=passed.started), Side([Reading(cell)])
    return (yield from between_environments(context, *sides))


def which_shift(context: Context, cell: Cell, passed: Probe) -> Planning[tuple["ShiftAnswer", str | None]]:
    """Find why a cell has drifted from its baseline since it passed. Return the axis too, if one was searched."""
    from orchestrator.investigate.shifts import shifts_along_axis, shifts_between_environments

    if bisection := _along_one_axis(context, cell, passed):
        answer = yield from shifts_along_axis(context, bisection, Search(fix=False))
        if answer.differ:
            return answer, bisection.axis.name
    good = as_stored(replace(cell, values={}), passed)
    sides = Side([Reading(good)], era=passed.started), Side([Reading(cell)])
    return (yield from shifts_between_environments(context, *sides)), None


def _along_one_axis(context: Context, cell: Cell, passed: Probe) -> Bisection | None:
    differing = [axis for axis, value in cell.values.items() if passed.cell.get(axis) != value]
    if len(differing) != 1 or differing[0] not in passed.cell:
        return None
    (name,) = differing
    ends = [passed.cell[name], cell.values[name]]
    if name in cell.packages and not all(map(as_version, ends)):
        return None
    try:
        axis = axis_for(context.runner, cell, name, ends)
        good, bad = map(axis.index, ends)
    except BadInput:
        return None
    return Bisection(cell, axis, good, bad)
