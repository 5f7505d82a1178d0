"""Finding the first bad value of one axis."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.jobs.bisection import Search, conduct, prepare
from orchestrator.jobs.preview import Preview, preview
from orchestrator.jobs.prober import open_prober
from orchestrator.jobs.settings import Settings
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.spec.values import axis_name


@dataclass(frozen=True)
class Answer:
    finding: Finding
    probes: tuple[Probe, ...]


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
    `held` gives other axes a fixed value.
    """
    search = search or Search()
    with open_prober(settings or Settings(), [case]) as prober, prober.on_one_kind(case) as machine:
        bisection = prepare(
            prober, machine, Cell(case, dict(held or {})), _span(case, axis, good, bad), search
        )
        finding = conduct(prober, bisection, search)
        prober.store.add_finding(finding)
        return Answer(finding, prober.probes)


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
    with open_prober(settings or Settings(), [case]) as prober, prober.on_one_kind(case) as machine:
        one = prepare(
            prober, machine, Cell(case, dict(held or {})), _span(case, axis, good, bad), search or Search()
        )
        return preview(
            prober, [one.axis.cell(one.base, end) for end in (one.good, one.bad) if end is not None]
        )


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
