"""Publications, which hold all that a report may say. Formats read it and never the store, so all is scrubbed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice

from orchestrator.matrix.compare import Comparison, compare
from orchestrator.matrix.history import RUNS_BACK, History
from orchestrator.matrix.series import joined_runs, with_stale_cells
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.finding import Finding
from orchestrator.model.observation import WHOLE_RUN, Observation
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Place, Run
from orchestrator.report.cell_styles import CellStyle, Legend, cell_style
from orchestrator.report.scrub import Scrubber
from orchestrator.report.text.findings import causes
from orchestrator.runner.observing import observation_of
from orchestrator.store.store import Store

CELLS_FOR_FEED = 50_000
"""A feed stops going back once it has read this many cells, so that a big matrix is still published in seconds."""

TestsByError = tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class SuiteSummary:
    failures: tuple[tuple[str, str], ...]
    """Each failing test has its error."""
    total: int
    """How many tests passed or failed. A file that cannot be collected counts as one."""
    is_cut_short: bool
    """Whether a failure kept other tests from running."""

    @property
    def score(self) -> str:
        return f"{len(self.failures):,} of {self.total:,} {'fails' if len(self.failures) == 1 else 'fail'}"

    def by_cause(self, finding: Finding | None) -> tuple[tuple[str, TestsByError], ...]:
        """Group the tests by the release that the finding blames, and then by their error. The rest come last."""
        blamed: dict[str, str] = {}
        for cause, (name, release, *_) in (
            zip(finding.failures, causes(finding), strict=False) if finding else ()
        ):
            blamed |= dict.fromkeys(cause.tests if cause.result.answered else (), f"{name} {release}")
        groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, error in self.failures:
            groups[blamed.get(test, "")][error].append(test)
        return tuple(
            (cause, _largest_first(groups[cause])) for cause in sorted(groups, key=lambda name: not name)
        )


def suite_of(seen: Observation) -> SuiteSummary | None:
    """Return None unless some tests failed."""
    checks = seen.checks
    failures = tuple((test, error.text) for test, error in seen.failures.items() if test != WHOLE_RUN)
    if not failures:
        return None
    named = len(checks.passed - checks.groups) + len(failures)
    total = named if checks.names_passes else max(named, checks.reached - checks.left_out)
    hides_others = bool(checks.crashed or checks.groups & checks.failed.keys())
    return SuiteSummary(failures, total, checks.stopped_early or hides_others)


def _largest_first(tests: dict[str, list[str]]) -> TestsByError:
    return tuple(
        (error, tuple(tests[error])) for error in sorted(tests, key=lambda error: -len(tests[error]))
    )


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
    """The newest comes first, and each answer is here once."""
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


def gather(store: Store, matrix: str | None = None, history: int = 0, *, feed: bool = False) -> Publication:
    """`history` is how many earlier runs to keep for each cell. With `feed`, their news is gathered too."""
    findings = _distinct(store.findings(matrix))
    cited = tuple(_cited(store, findings))
    seen = list(cited)
    tables = []
    for name in chosen_matrices(store, matrix):
        series = History(store, joined_runs(store, name))
        table, earlier = _table(series), series.without_last()
        places = [entry.place for entry in table.run.entries]
        pasts = tuple(_past(run, places) for run in islice(earlier.runs(), history))
        eventful = tuple(_eventful(earlier, len(places))) if feed else ()
        tables.append(replace(table, history=pasts, suites=_suites(store, table.run), eventful=eventful))
        seen += series.probes_read()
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


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return the newest of each answer. The findings come newest first."""
    newest: dict[object, Finding] = {}
    for finding in findings:
        if finding.unfinished and any(_resumes(newer, finding) for newer in newest.values()):
            continue
        ends = (
            finding.last_good,
            finding.first_bad,
            finding.first_bad or (finding.last_bad, finding.first_fixed),
        )
        mark = finding.signature.mark if finding.signature else None
        windows = tuple((window.first, window.last) for window in finding.windows)
        others = tuple((cause.tests, cause.first_bad) for cause in finding.failures[1:])
        others += (((str(finding.compared.quantity),), None),) if finding.compared else ()
        key = finding.axis, finding.result, ends, mark, finding.culprit, finding.culprits, windows, others
        # A newer table of supported versions replaces the older one.
        names = tuple(bound.name for bound in finding.bounds)
        newest.setdefault((finding.case, finding.unfinished, names or key), finding)
    return tuple(newest.values())


def _resumes(newer: Finding, stopped: Finding) -> bool:
    """Return whether a search took a stopped one further: it names all that that did, or rests on all its runs."""

    def named(finding: Finding) -> set[object]:
        culprits = (culprit for failure in finding.failures for culprit in failure.culprits)
        return {
            *((culprit.name, culprit.first_bad) for culprit in culprits),
            *(bound.name for bound in finding.bounds),
        }

    def runs(finding: Finding) -> set[str]:
        return {step.probe for step in finding.steps}

    is_alike = (newer.case, newer.sides) == (stopped.case, stopped.sides)
    return is_alike and (named(stopped) <= named(newer) or set() < runs(stopped) <= runs(newer))


def _cited(store: Store, findings: Iterable[Finding]) -> list[Probe]:
    ids = [
        probe_id
        for finding in findings
        for probe_id in (*(step.probe for step in finding.steps), finding.good_probe, finding.bad_probe)
    ]
    return [store.probe(probe_id) for probe_id in dict.fromkeys(ids) if probe_id]
