"""All that a report may say. Formats read this and never the store, so nothing passes unscrubbed."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice, tee

from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.report.cell_styles import CellStyle, Legend, cell_style
from orchestrator.report.compare import Comparison, compare
from orchestrator.report.scrub import Scrubber
from orchestrator.report.series import filled, joined_runs
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Past:
    """An earlier run, as the cells' histories show it."""

    started: datetime
    looks: tuple[CellStyle | None, ...]
    """In the order of the newest run's entries; None for a cell that the matrix did not have."""


@dataclass(frozen=True)
class Table:
    """The newest state of one matrix."""

    run: Run
    previous: datetime | None
    """When the run before it started."""
    comparison: Comparison
    history: tuple[Past, ...]
    """Newest first."""

    @cached_property
    def cases(self) -> dict[str, list[Entry]]:
        cases: dict[str, list[Entry]] = {name: [] for name in self.run.cases}
        for entry in self.run.entries:
            cases.setdefault(entry.case, []).append(entry)
        return {name: entries for name, entries in cases.items() if entries}


@dataclass(frozen=True)
class Publication:
    tables: tuple[Table, ...]
    findings: tuple[Finding, ...]
    """Newest first, and each answer once."""
    probes: dict[str, Probe]
    """Those that the findings cite, by id."""
    legend: Legend
    scrubber: Scrubber
    created: datetime

    @property
    def entries(self) -> list[Entry]:
        return [entry for table in self.tables for entry in table.run.entries]


def chosen_matrices(store: Store, matrix: str | None) -> list[str]:
    """The matrices with runs that a report covers."""
    names = store.matrices()
    if matrix is None:
        return names
    if matrix not in names and not store.findings(matrix):
        others = f" It has: {', '.join(names)}." if names else " Run `firstbad run` first."
        raise BadInput(
            f"The store has no run of a matrix named {matrix!r}.{nearest(matrix, names) or others}"
        )
    return [matrix] if matrix in names else []


def gather(store: Store, matrix: str | None = None, history: int = 0) -> Publication:
    """`history` is how many earlier runs to keep for each cell."""
    findings = _distinct(store.findings(matrix))
    cited = tuple(_cited(store, findings))
    seen = list(cited)
    tables = []
    for name in chosen_matrices(store, matrix):
        runs = joined_runs(store, name)
        current = next(runs)
        to_fill, to_show = tee(runs)
        previous, earlier = filled(to_fill), list(islice(to_show, history))
        for run in filter(None, [current, previous, *earlier]):
            seen += [entry.probe for entry in run.entries if entry.probe]
        places = [entry.place for entry in current.entries]
        pasts = tuple(_past(run, places) for run in earlier)
        tables.append(
            Table(current, previous.started if previous else None, compare(previous, current), pasts)
        )
    if not tables and not findings:
        raise BadInput(
            f"There are no results in {store.folder}. Run `firstbad run` or `firstbad bisect` first."
        )

    scrubber = Scrubber(seen)
    probes = {probe.id: probe for probe in scrubber.value(cited)}
    clean_tables, clean_findings = scrubber.value((tuple(tables), findings))
    publication = Publication(clean_tables, clean_findings, probes, Legend(), scrubber, datetime.now(UTC))
    # Letters are given out here, so that every format of one store agrees on them.
    for table in publication.tables:
        for entries in table.cases.values():
            publication.legend.among(entries)
    for finding in publication.findings:
        publication.legend.letter(finding.signature)
    return publication


def _past(run: Run, places: list[Place]) -> Past:
    shared: dict[CellStyle, CellStyle] = {}
    looks = {entry.place: shared.setdefault(seen := cell_style(entry), seen) for entry in run.entries}
    return Past(run.started, tuple(looks.get(place) for place in places))


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    newest: dict[object, Finding] = {}
    for one in findings:
        ends = one.last_good, one.first_bad, one.first_bad or (one.last_bad, one.first_fixed)
        fingerprint = one.signature.fingerprint if one.signature else None
        windows = tuple((window.first, window.last) for window in one.windows)
        others = tuple((cause.tests, cause.first_bad) for cause in one.failures[1:])
        newest.setdefault(
            (one.case, one.axis, one.result, ends, fingerprint, one.culprit, one.culprits, windows, others),
            one,
        )
    return tuple(newest.values())


def _cited(store: Store, findings: Iterable[Finding]) -> list[Probe]:
    ids = [
        probe_id
        for finding in findings
        for probe_id in (*(step.probe for step in finding.steps), finding.good_probe, finding.bad_probe)
    ]
    return [store.probe(probe_id) for probe_id in dict.fromkeys(ids) if probe_id]
