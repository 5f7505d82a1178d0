"""Publications, which hold all that a report may say. Formats read it and never the store, so all is scrubbed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

from orchestrator.matrix.compare import Comparison, compare
from orchestrator.matrix.coverage import with_results
from orchestrator.matrix.history import RUNS_BACK, History
from orchestrator.matrix.series import joined_runs, with_stale_cells
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.finding import Bound, Declared, Finding
from orchestrator.model.observation import WHOLE_RUN, Observation
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.model.signature import line_of
from orchestrator.report.cell_styles import CellStyle, Legend, cell_style
from orchestrator.report.scrub import Scrubber
from orchestrator.report.text.findings import dated, with_advice
from orchestrator.runner.observing import observation_of
from orchestrator.store.store import Store

CELLS_FOR_FEED = 50_000
"""A feed stops going back once it has read this many cells, so that a big matrix is still published in seconds."""


@dataclass(frozen=True)
class SuiteSummary:
    failures: tuple[tuple[str, str, str], ...]
    """Each failing test has its error, and its line in the signature."""
    total: int
    """How many tests passed or failed. A file that cannot be collected counts as one."""
    is_cut_short: bool
    """Whether a failure kept other tests from running."""

    @property
    def score(self) -> str:
        return f"{len(self.failures):,} of {self.total:,} {'fails' if len(self.failures) == 1 else 'fail'}"


def suite_of(seen: Observation) -> SuiteSummary | None:
    """Return None unless some tests failed."""
    checks = seen.checks
    failed = ((test, error) for test, error in seen.failures.items() if test != WHOLE_RUN)
    failures = tuple((test, error.quote, line_of(test, error)) for test, error in failed)
    if not failures:
        return None
    named = len(checks.passed - checks.groups) + len(failures)
    total = named if checks.names_passes else max(named, checks.reached - checks.left_out)
    hides_others = bool(checks.crashed or checks.groups & checks.failed.keys())
    return SuiteSummary(failures, total, checks.stopped_early or hides_others)


@dataclass(frozen=True)
class Past:
    """An earlier run, as the cells' histories show it."""

    started: datetime
    looks: tuple[CellStyle | None, ...]
    """In the order of the newest run's entries. None stands for a cell that the matrix did not have."""


@dataclass(frozen=True)
class Table:
    """The newest state of one matrix."""

    run: Run
    previous: datetime | None
    """When the run before it started."""
    comparison: Comparison
    history: tuple[Past, ...] = ()
    """The newest comes first."""
    suites: dict[str, SuiteSummary] = field(default_factory=dict)
    """Each probe in which tests failed has one, under its id."""
    eventful: tuple["Table", ...] = ()
    """The earlier runs in which something broke or was fixed, newest first."""

    @property
    def has_news(self) -> bool:
        return bool(self.previous and (self.comparison.newly_failing or self.comparison.newly_fixed))

    def suite(self, entry: Entry) -> SuiteSummary | None:
        return self.suites.get(entry.probe.id) if entry.probe else None

    def score(self, entry: Entry) -> str:
        """Return how much of a cell fails: its share of a suite's tests, or its drift from the baseline."""
        suite = self.suite(entry)
        return suite.score if suite else entry.failure.size if entry.failure else ""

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
    """The newest comes first. Each search is here once, and so is the bound of each project's dependency."""
    pages: tuple[Finding, ...]
    """The findings that have a page: on a site, all that were ever made, so that their addresses last."""
    replaced: dict[str, Finding]
    """By the id of a finding, a newer one that takes the place of all or some of it."""
    probes: dict[str, Probe]
    """The probes that the findings cite, by id."""
    legend: Legend
    scrubber: Scrubber
    created: datetime

    @property
    def entries(self) -> list[Entry]:
        return [entry for table in self.tables for entry in table.run.entries]


def finding_page(finding: Finding) -> str:
    """Return the address of a finding's page, relative to the site's front page."""
    return f"findings/{finding.id}.html"


def chosen_matrices(store: Store, matrix: str | None) -> list[str]:
    """Return the matrices with runs that a report covers."""
    names = store.matrices()
    if matrix is None:
        return names
    if matrix not in names and not store.findings(matrix):
        others = f" It has: {', '.join(names)}." if names else " Run `firstbad run` first."
        raise BadInput(
            f"The store has no run of a matrix named {matrix!r}.{nearest(matrix, names) or others}"
        )
    return [matrix] if matrix in names else []


def gather(
    store: Store, matrix: str | None = None, history: int = 0, *, feed: bool = False, pages: bool = False
) -> Publication:
    """`history` is how many earlier runs to keep for each cell. With `feed`, their news is gathered too."""
    seen: list[Probe] = []
    tables = []
    for name in chosen_matrices(store, matrix):
        series = History(store, joined_runs(store, name))
        table, earlier = _table(series), series.without_last()
        places = [entry.place for entry in table.run.entries]
        pasts = tuple(_past(run, places) for run in islice(earlier.runs(), history))
        eventful = tuple(_eventful(earlier, len(places))) if feed else ()
        tables.append(replace(table, history=pasts, suites=_suites(store, table.run), eventful=eventful))
        seen += series.probes_read()
    entries = [entry for table in tables for entry in table.run.entries]
    every = [_with_project(with_results(dated(found), entries), store) for found in store.findings(matrix)]
    every = [with_advice(finding, store.log) for finding in every]
    if not tables and not every:
        raise BadInput(
            f"There are no results in {store.folder}. Run `firstbad run` or `firstbad bisect` first."
        )

    findings, replaced = _current(every)
    shown = tuple(every) if pages else ()
    cited = tuple(_cited(store, shown or findings))
    scrubber = Scrubber([*cited, *seen])
    clean = scrubber.value(tuple(tables))
    publication = Publication(
        clean,
        *scrubber.value((findings, shown, replaced)),
        {probe.id: probe for probe in scrubber.value(cited)},
        Legend(
            (entry for table in clean for entry in table.run.entries),
            (shift for table in clean for shift in table.comparison.newly_failing),
        ),
        scrubber,
        datetime.now(UTC),
    )
    # Letters are given out here, so that every format of one store agrees on them.
    for table in publication.tables:
        for cells in table.cases.values():
            publication.legend.among(cells)
    for finding in (*publication.findings, *publication.pages):
        publication.legend.letter(finding.signature)
    return publication


def newest_table(store: Store, matrix: str) -> Table:
    """Return a matrix's newest run, compared with those before it. Nothing in it is scrubbed."""
    return _table(History(store, joined_runs(store, matrix)))


def _table(series: History) -> Table:
    """Compare the newest run of a series with those before it."""
    earlier = series.without_last()
    run = with_stale_cells(next(series.runs()), earlier.runs())
    return Table(run, earlier.last.started if earlier.last else None, compare(earlier, run))


def _eventful(series: History, cells: int) -> Iterator[Table]:
    for _ in islice(series.runs(), min(RUNS_BACK, max(CELLS_FOR_FEED // max(cells, 1), 2))):
        if (table := _table(series)).has_news:
            yield table
        series = series.without_last()


def _suites(store: Store, run: Run) -> dict[str, SuiteSummary]:
    failing = {entry.probe.id: entry.probe for entry in run.entries if entry.probe and entry.failure}
    suites = {
        probe.id: suite_of(observation_of(store, probe))
        for probe in failing.values()
        if probe.signature and probe.signature.kind != "exception"
    }
    return {probe_id: suite for probe_id, suite in suites.items() if suite}


def _past(run: Run, places: list[Place]) -> Past:
    shared: dict[CellStyle, CellStyle] = {}
    looks = {entry.place: shared.setdefault(seen := cell_style(entry), seen) for entry in run.entries}
    return Past(run.started, tuple(looks.get(place) for place in places))


def _with_project(finding: Finding, store: Store) -> Finding:
    """Name the project behind the bounds that an earlier release stored, by the package that its probes built."""
    if not (finding.bounds and finding.steps) or finding.project:
        return finding
    lock = store.probe(finding.steps[0].probe).lock
    names = [dist.name for dist in (lock.distributions if lock else ()) if dist.kind == "project"]
    return replace(finding, project=Declared(", ".join(names), ()))


def _current(findings: Iterable[Finding]) -> tuple[tuple[Finding, ...], dict[str, Finding]]:
    """Return what still stands of these findings, which come newest first, and what has replaced the rest."""
    kept: dict[object, Finding] = {}
    replaced: dict[str, Finding] = {}
    for finding in findings:
        bounds, newer = finding.bounds, None
        if bounds:
            for other in reversed(kept.values()):
                if (left := _bounds_left(bounds, finding, other)) != bounds:
                    bounds, newer = left, other
        elif finding.unfinished:
            newer = next((other for other in kept.values() if _resumes(other, finding)), None)
        key = finding.id if finding.bounds else _search_and_answer(finding)
        if newer := newer or kept.get(key):
            replaced[finding.id] = newer
        if bounds or not newer:
            kept[key] = replace(finding, bounds=bounds)
    return tuple(kept.values()), replaced


def _bounds_left(bounds: tuple[Bound, ...], older: Finding, newer: Finding) -> tuple[Bound, ...]:
    """Drop the bounds that a newer finding about the same project tests again, or sees declared otherwise."""
    owners = {(finding.project and finding.project.name) or finding.case for finding in (older, newer)}
    if not newer.bounds or len(owners) > 1:
        return bounds
    tested, ranges = {bound.name for bound in newer.bounds}, newer.project.ranges if newer.project else ()
    return tuple(
        bound
        for bound in bounds
        if bound.name not in tested and (not ranges or (bound.name, bound.declared) in ranges)
    )


def _search_and_answer(finding: Finding) -> object:
    """Return what is equal only for a search that was repeated, and gave the same answer."""
    ends = finding.sides, finding.values[:1], finding.values[-1:], finding.pairs and finding.pairs.seconds
    search = finding.case, finding.matrix, finding.axis, ends, tuple(finding.held.items()), finding.unfinished
    boundary = finding.last_good, finding.first_bad or (finding.last_bad, finding.first_fixed)
    return (
        search,
        finding.compared and str(finding.compared.quantity),
        (finding.result, boundary, finding.culprit, finding.culprits),
        finding.signature and finding.signature.mark,
        tuple((window.first, window.last) for window in finding.windows),
        tuple((cause.tests, cause.first_bad) for cause in finding.failures),
    )


def _resumes(newer: Finding, stopped: Finding) -> bool:
    """Return whether a search took a stopped one further: it names all that that did, or rests on all its runs."""

    def named(finding: Finding) -> set[object]:
        culprits = (culprit for failure in finding.failures for culprit in failure.culprits)
        return {(culprit.name, culprit.first_bad) for culprit in culprits}

    def runs(finding: Finding) -> set[str]:
        return {step.probe for step in finding.steps}

    is_alike = (newer.case, newer.sides[:1]) == (stopped.case, stopped.sides[:1])
    return is_alike and (named(stopped) <= named(newer) or set() < runs(stopped) <= runs(newer))


def _cited(store: Store, findings: Iterable[Finding]) -> list[Probe]:
    ids = [
        probe_id
        for finding in findings
        for probe_id in (*(step.probe for step in finding.steps), finding.good_probe, finding.bad_probe)
    ]
    return [store.probe(probe_id) for probe_id in dict.fromkeys(ids) if probe_id]
