"""Give a command its project, but only if it cannot run without. One that already works keeps its meaning."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from orchestrator.investigate.bisection import Search, prepare
from orchestrator.investigate.context import Context
from orchestrator.investigate.driver import drive
from orchestrator.investigate.hints import hints
from orchestrator.investigate.remarks import Topic
from orchestrator.investigate.sides import sides
from orchestrator.investigate.trials import Trial
from orchestrator.jobs.searching import searching
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.outcome import Outcome
from orchestrator.runner.settings import Settings
from orchestrator.spec.dates import read_date
from orchestrator.spec.own_project import OwnProject, find_project, runs_pytest
from orchestrator.spec.text import exists, user_path
from orchestrator.spec.values import axis_name


def for_bisection(case: Case, span: Span, held: Mapping[str, str], settings: Settings | None) -> Case:
    """Without `settings`, nothing is run to find out."""
    if not _may_need_project(case, held) or span.axis in ("", "image"):
        return case
    name = axis_name(span.axis)
    if runs_pytest(case) and not name.startswith("pytest"):
        return OwnProject(case).case

    def passing_end(context: Context, base: Cell) -> Cell:
        found = prepare(context, base, replace(span, axis=name), Search())
        return found.axis.cell(found.base, found.bad if found.good is None else found.good)

    return _if_it_lacks_something(Cell(case, dict(held)), passing_end, name, settings)


def for_blame(case: Case, good: str, bad: str, held: Mapping[str, str], settings: Settings | None) -> Case:
    """Without `settings`, nothing is run to find out."""
    if not _may_need_project(case, held):
        return case
    if any(not exists(user_path(side)) and read_date(side) for side in (good, bad)):
        return OwnProject(case).case
    return _if_it_lacks_something(
        Cell(case, dict(held)), lambda context, base: sides(context, base, good, bad)[0].cell, None, settings
    )


def _may_need_project(case: Case, held: Mapping[str, str]) -> bool:
    chosen = case.script or case.requirements or case.project or "image" in held
    return not chosen and find_project(case.root) is not None


def _if_it_lacks_something(
    base: Cell, passing_end: Callable[[Context, Cell], Cell], package: str | None, settings: Settings | None
) -> Case:
    """Run the end that should pass. If that does pass, the search will find the result in the store."""
    if not settings:
        return base.case
    # Bad input is left for the search itself to report.
    with suppress(BadInput), searching(base, settings) as context:
        cell = passing_end(replace(context, tell=lambda remark: None), base)
        (result,) = drive(context.runner, context.run([Trial(cell)], "ends"))
        topics = {hint.topic for hint in hints(base.case, package, [result])}
        lacks_module = topics & {Topic.ADD_PROJECT, Topic.ADD_PACKAGE}
        checks = result.observation.checks
        if result.probe.outcome is Outcome.ERROR or (lacks_module and not checks.passed - checks.groups):
            return OwnProject(base.case).case
    return base.case
