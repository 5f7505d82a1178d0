"""A strip draws a search along its axis: each version, and when it was probed."""

from dataclasses import dataclass
from itertools import groupby

from orchestrator.model.finding import Finding, Mark
from orchestrator.model.phrases import abbreviated

SHORTEST_GAP = 3
"""Fewer unprobed versions than this are drawn one by one."""


@dataclass(frozen=True)
class Stop:
    """This is one version, or a run of versions that were not probed."""

    values: tuple[str, ...]
    kind: str
    """This is a `Mark`'s value, `mixed` for both good and bad, or `unprobed`."""
    probes: tuple[int, ...] = ()
    """These are their places in the search, from 1."""
    role: str = ""
    edge: bool = False
    """This says whether the behaviour changes just before this version, or the range in which it does ends there."""


def probe_numbers(finding: Finding) -> dict[str, int]:
    """Number a finding's probes from 1. A probe that served several steps counts once."""
    return {probe: n for n, probe in enumerate(dict.fromkeys(step.probe for step in finding.steps), 1)}


def strip(finding: Finding) -> list[Stop]:
    roles = dict.fromkeys(finding.untested, "untested")
    for value, role in [
        (finding.last_bad, "last bad" if finding.first_fixed else ""),
        (finding.last_good, "last good"),
        (finding.first_bad, "bad" if finding.untested else "first bad"),
        (finding.first_fixed, "fixed"),
    ]:
        if value and role:
            roles[value] = role
    edges = {finding.first_bad, finding.first_fixed} if finding.result.answered else set()
    if edges and finding.untested:
        edges.add(finding.untested[0])
    # Crossings, commits and nightlies are steps of the search too, but lie on other axes.
    notable = {*(step.value for step in finding.steps), *roles}

    stops, numbers = [], probe_numbers(finding)
    for shown, group in groupby(finding.values, notable.__contains__):
        values = tuple(group)
        if not shown and len(values) >= SHORTEST_GAP:
            stops.append(Stop(values, "unprobed"))
            continue
        for value in values:
            steps = {numbers[step.probe]: step.mark for step in finding.steps if step.value == value}
            stops.append(
                Stop(
                    (abbreviated(value),),
                    _kind(set(steps.values())),
                    tuple(steps),
                    roles.get(value, ""),
                    value in edges,
                )
            )
    return stops


def _kind(marks: set[Mark]) -> str:
    judged = marks - {Mark.UNKNOWN}
    if len(judged) > 1:
        return "mixed"
    return next(iter(judged or marks)).value if marks else "unprobed"
