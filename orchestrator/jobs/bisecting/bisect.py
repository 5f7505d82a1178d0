"""Finding the first bad value of one axis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from orchestrator.catalog.clone import locate
from orchestrator.jobs.bisecting.bisection import Search, conduct, prepare
from orchestrator.jobs.bisecting.commits import (
    between_commits,
    commit_ends,
    down_to_commit,
    has_commits,
    names_commits,
)
from orchestrator.jobs.bisecting.torch_commits import REPOSITORIES, between_nightlies, down_to_nightly
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding
from orchestrator.model.machine import Machine
from orchestrator.model.probe import Probe
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.runner import Runner, searching
from orchestrator.runner.settings import Settings
from orchestrator.spec.values import axis_name


@dataclass(frozen=True)
class Answer:
    finding: Finding
    probes: tuple[Probe, ...]
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """The hosts that could not be used, with why."""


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
    base, span = Cell(case, dict(held or {})), _span(case, axis, good, bad)
    with searching(base, settings, span.axis) as (runner, machine):
        finding = _bisect(runner, machine, base, span, _settled(search))
        runner.store.add_finding(finding)
        return Answer(finding, runner.probes, runner.set_aside)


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
    question = Cell(case, dict(held or {})), _span(case, axis, good, bad), _settled(search)
    with searching(question[0], settings, question[1].axis) as (runner, machine):
        if names_commits(runner, *question):
            return preview(runner, commit_ends(runner, machine, *question))
        one = prepare(runner, machine, *question)
        return preview(
            runner, [one.axis.cell(one.base, end) for end in (one.good, one.bad) if end is not None]
        )


def _bisect(runner: Runner, machine: Machine, base: Cell, span: Span, search: Search) -> Finding:
    if search.commits and not has_commits(base, span.axis):
        raise BadInput(f"--commits is for a package, and {span.axis} is not one.")
    if search.repo:
        with runner.watching(span.axis) as watch:
            locate(search.repo, watch)
    if names_commits(runner, base, span, search):
        return between_commits(runner, machine, base, span, search)
    bisection = prepare(runner, machine, base, span, search)
    finding = conduct(runner, bisection, search)
    if span.axis in REPOSITORIES and (search.commits or between_nightlies(finding)):
        return down_to_nightly(runner, bisection, finding, search)
    return down_to_commit(runner, bisection, finding, search) if search.commits else finding


def _settled(search: Search | None) -> Search:
    search = search or Search()
    return replace(search, commits=search.commits or bool(search.repo))


def _span(case: Case, axis: str | None, good: str | None, bad: str | None) -> Span:
    name = axis_name(axis, case.params) if axis else None
    declared = next((span for span in case.bisect if name in (None, span.axis)), None)
    if not declared and not name:
        raise BadInput(
            f"{case.name} does not say what to bisect. Name it with --package or --axis, "
            "or let `firstbad blame` find the package."
        )
    declared = declared or Span(name or "")
    return Span(declared.axis, good or declared.good, bad or declared.bad)
