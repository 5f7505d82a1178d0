"""A finding's sides, culprits and probes as its page shows them, with the strip that draws its search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from packaging.utils import canonicalize_name

from orchestrator.model.cell import describe
from orchestrator.model.finding import Culprit, Finding, Mark, Step
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import abbreviated, counted, listed
from orchestrator.model.probe import Probe
from orchestrator.model.versions import minor_of
from orchestrator.report.site.plot import plot
from orchestrator.report.text.findings import label_in

_PURPOSES = {
    "ends": "To check both ends",
    "stored": "Known from an earlier run",
    "gallop": "To find a version that passes",
    "narrow": "To halve the range",
    "confirm": "To confirm the answer",
    "noisy": "To measure a flaky failure",
    "map": "To find or check the boundary",
    "scan": "To scan the range",
    "fix": "To find the fix",
    "cross": "To tell which package it is",
    "variants": "To rule out another cause",
    "project": "To rule out your own changes",
    "commits": "To find the commit",
    "nightlies": "To find the nightly",
    "way out": "To check the way out",
    "newer": "To try a later release",
    "bounds": "To find a bound",
    "lowest": "To check the lowest versions together",
}
_LABELS = {
    "good": "The good side",
    "bad": "The bad side",
    "nothing": "The good side",
    "way out": "The bad side, with the way out",
}

SHORTEST_GAP = 3
"""Fewer unprobed versions than this are drawn one by one."""


@dataclass(frozen=True)
class ShownSide:
    is_good: bool
    name: str
    """How the user described it, or else the cell of a matrix that it was."""
    details: str


@dataclass(frozen=True)
class ProbeRow:
    probe: Probe
    mark: Mark
    tried: str
    result: str
    purpose: str


def sides(finding: Finding, probes: Mapping[str, Probe]) -> list[ShownSide]:
    """Return the two environments that a blame compared. A bisection has none."""
    if finding.axis or not (finding.good_probe and finding.bad_probe):
        return []
    given = finding.sides or ("", "")
    return [
        _side(probes[finding.good_probe], given[0], finding, is_good=True),
        _side(probes[finding.bad_probe], given[1], finding, is_good=False),
    ]


def searched(finding: Finding) -> str:
    """Name the ends of a search, which tell it from another with the same answer."""
    ends = finding.sides or (*finding.values[:1], *finding.values[1:][-1:])
    return abbreviated(" to ".join(ends))


def culprit_rows(finding: Finding) -> list[tuple[Culprit, str | None]]:
    """Return each culprit of a blame, with its last good release if a search found that."""
    last_good = {cause.culprits[0]: cause.last_good for cause in finding.failures if cause.culprits}
    return (
        []
        if finding.axis or finding.is_improvement
        else [(culprit, last_good.get(culprit)) for culprit in finding.culprits]
    )


def probe_rows(finding: Finding, probes: Mapping[str, Probe]) -> list[ProbeRow]:
    """Return a row for each probe, where the search first used it."""
    first = {step.probe: step for step in reversed(finding.steps)}
    if finding.pairs:
        # A step's mark is about one failure, and a map is about all of them.
        first |= {run: replace(step, mark=Mark.BAD) for run, step in first.items() if probes[run].failure}
    drawing = plot(finding)
    numbers = {column.value: f": {column.amount}" for column in drawing.columns} if drawing else {}
    return [
        ProbeRow(
            probes[step.probe],
            step.mark,
            _among_bounds(step, finding, probes) if finding.bounds else _tried(step, finding),
            _result(step, probes[step.probe], finding, numbers.get(abbreviated(step.value), "")),
            _PURPOSES.get(step.phase, step.phase.capitalize()),
        )
        for step in map(first.__getitem__, probe_numbers(finding))
    ]


def _side(probe: Probe, given: str, finding: Finding, *, is_good: bool) -> ShownSide:
    lock = probe.lock
    day = f"{lock.as_of:%Y-%m-%d}" if lock and lock.as_of else ""
    name = given or (describe(probe.cell) if finding.matrix else day)
    details = []
    if lock:
        details += [f"Python {lock.python}", lock.image.reference if lock.image else lock.platform]
        details.append(counted(len(lock.versions), "package"))
    details.append(f"run on {probe.started:%Y-%m-%d}")
    return ShownSide(is_good, name or ("Passes" if is_good else "Fails"), " · ".join(details))


def _tried(step: Step, finding: Finding) -> str:
    if step.value in _LABELS and step.value not in finding.values:
        return _LABELS[step.value]
    names = step.value.split(" + ")
    moved = {move.name: move.after for move in finding.moved}
    if finding.axis or not moved.keys() >= set(names):
        return abbreviated(step.value)
    changes = [f"{name} {moved[name]}" if moved[name] else f"no {name}" for name in names]
    return f"The good side, with {listed(changes)}"


def _among_bounds(step: Step, finding: Finding, probes: Mapping[str, Probe]) -> str:
    """Name a run by its Python, and by what differs from the first run. One run can stand for several bounds."""
    lock, first = probes[step.probe].lock, finding.steps[0].probe
    if not lock:
        return step.value
    start = probes[first].lock if step.probe != first else None
    versions = {bound.name: lock.versions.get(canonicalize_name(bound.name)) for bound in finding.bounds}
    named = [
        f"{name} {version}"
        for name, version in versions.items()
        if version and not (start and start.versions.get(canonicalize_name(name)) == version)
    ]
    return f"{', '.join(named) or 'Those of probe 1'} on Python {minor_of(lock.python)}"


def _result(step: Step, probe: Probe, finding: Finding, number: str) -> str:
    if finding.compared:
        unknown = f"Says nothing: {probe.summary or 'it gave nothing to compare'}"
        return {Mark.GOOD: f"As before{number}", Mark.BAD: f"Changed{number}"}.get(step.mark, unknown)
    if step.mark is Mark.UNKNOWN:
        return f"Says nothing: {probe.summary or 'the tests in question did not run'}"
    if step.mark is Mark.BAD:
        return f"Fails: {probe.summary}" if finding.pairs else "Fails"
    return "Passes" if probe.outcome is Outcome.PASS else "Passes, apart from other failures"


@dataclass(frozen=True)
class Stop:
    """One version, or a run of versions that were not probed."""

    values: tuple[str, ...]
    kind: str
    """A `Mark`'s value, `mixed` for both good and bad, or `unprobed`."""
    probes: tuple[int, ...] = ()
    """Their places in the search, from 1."""
    role: str = ""
    edge: bool = False
    """Whether the behaviour changes just before this version, or the range in which it does ends there."""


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
            roles[value] = label_in(finding, role)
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
