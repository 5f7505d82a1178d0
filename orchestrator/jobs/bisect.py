"""`firstbad bisect` finds the first bad value of one axis."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from orchestrator.catalog.clone import locate
from orchestrator.investigate.along_axis import AxisAnswer, along_axis
from orchestrator.investigate.bisection import Search, prepare
from orchestrator.investigate.context import Context
from orchestrator.investigate.driver import drive
from orchestrator.investigate.torch_nightlies import REPOSITORIES, between_nightlies, down_to_nightly
from orchestrator.investigate.trials import Planning
from orchestrator.investigate.which_commit import (
    CommitAnswer,
    between_commits,
    commit_ends,
    down_to_commit,
    has_commits,
    names_commits,
)
from orchestrator.jobs.searching import Answer, searching, stored_answer
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Settled
from orchestrator.model.finding import Finding
from orchestrator.report.findings.bisection import bisection_finding
from orchestrator.report.findings.shifts import shift_finding
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.settings import Settings
from orchestrator.spec.values import axis_name
from orchestrator.store.store import new_id


def bisect(
    case: Case,
    axis: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    *,
    held: Mapping[str, str] | None = None,
    search: Search | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Find where the case starts to fail along an axis: a package, python, cuda, image or a parameter.

    With no `bad` that is the newest value, and with no `good` the search goes back until one passes.
    A package's ends may also be commits. `held` gives other axes a fixed value.
    """
    base, span, search = Cell(case, dict(held or {})), _span(case, axis, good, bad), _settled(search)
    with searching(base, settings, span.axis, flaky=search.flaky) as context:
        return stored_answer(context, _bisect(context, base, span, search))


def preview_bisect(
    case: Case,
    axis: str | None = None,
    good: str | None = None,
    bad: str | None = None,
    *,
    held: Mapping[str, str] | None = None,
    search: Search | None = None,
    settings: Settings | None = None,
) -> Preview:
    """Resolve the ends of a bisection, and install nothing."""
    base, span, search = Cell(case, dict(held or {})), _span(case, axis, good, bad), _settled(search)
    with searching(base, settings, span.axis) as context:
        if names_commits(context.runner, base, span, search):
            return preview(context.runner, commit_ends(context, base, span, search))
        one = prepare(context, base, span, search)
        ends = [one.axis.cell(one.base, end) for end in (one.good, one.bad) if end is not None]
        return preview(context.runner, ends)


def _bisect(context: Context, base: Cell, span: Span, search: Search) -> Finding:
    runner = context.runner
    if search.commits and not has_commits(base, span.axis):
        raise BadInput(f"--commits is for a package, and {span.axis} is not one.")
    if search.repo:
        with runner.watching(span.axis) as watch:
            locate(search.repo, watch)
    if base.case.compare:
        return _compare(context, base, span, search)
    if names_commits(runner, base, span, search):
        answer, found = drive(runner, between_commits(context, base, span, search))
        return bisection_finding(answer, context.steps, found)
    identifier = new_id()

    def settled(answer: AxisAnswer) -> None:
        finding = replace(bisection_finding(answer, context.steps), id=identifier)
        runner.store.add_finding(finding)
        runner.emit(Settled(finding))

    answer = drive(runner, along_axis(context, prepare(context, base, span, search), search, settled))
    commit = drive(runner, _further(context, answer, search))
    return replace(bisection_finding(answer, context.steps, commit), id=identifier)


def _further(context: Context, answer: AxisAnswer, search: Search) -> Planning[CommitAnswer]:
    """Go on from two releases to a nightly or a commit, if that is wanted."""
    if answer.main.bisection.axis.name in REPOSITORIES and (search.commits or between_nightlies(answer.main)):
        return (yield from down_to_nightly(context, answer, search))
    return (yield from down_to_commit(context, answer, search)) if search.commits else CommitAnswer()


def _compare(context: Context, base: Cell, span: Span, search: Search) -> Finding:
    from orchestrator.investigate.shifts import shifts_along_axis, shifts_between_commits

    if names_commits(context.runner, base, span, search):
        planner = shifts_between_commits(context, base, span, search)
    else:
        further = partial(_further, search=search) if search.commits else None
        planner = shifts_along_axis(context, prepare(context, base, span, search), search, further)
    return shift_finding(drive(context.runner, planner), base.case.name, span.axis)


def _settled(search: Search | None) -> Search:
    search = search or Search()
    return replace(search, commits=search.commits or bool(search.repo))


def _span(case: Case, axis: str | None, good: str | None, bad: str | None) -> Span:
    if axis and re.search("[<>=~]", axis):
        raise BadInput(
            f"Give one package by its name alone, and its ends as --good and --bad, in place of {axis!r}."
        )
    name = axis_name(axis, case.params) if axis else None
    declared = next((span for span in case.bisect if name in (None, span.axis)), None)
    if not declared and not name:
        raise BadInput(
            f"{case.name} does not say what to bisect. Name it with --package or --axis, "
            "or let `firstbad blame` find the package."
        )
    declared = declared or Span(name or "")
    return Span(declared.axis, good or declared.good, bad or declared.bad)
