"""Describe what changed since the last run. Cells that changed in the same way make one item."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.matrix.compare import Shift
from orchestrator.matrix.coverage import finding_for
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, first_few
from orchestrator.model.run import Entry
from orchestrator.report.cell_styles import Failure, State, state
from orchestrator.report.publication import Publication, Table
from orchestrator.report.ranges import axes_of, where


@dataclass(frozen=True)
class NewsItem:
    kind: str
    """The name of a field of `Comparison`."""
    case: str
    sentence: str
    state: State
    failure: Failure | None
    moved: str
    """The changes that the locks of all the item's cells have in common."""
    first: Entry
    finding: Finding | None


def news_headline(table: Table) -> str:
    comparison = table.comparison
    unmeasured = sum(
        entry.stale or state(entry) in (State.ERROR, State.NOT_RUN) for entry in table.run.entries
    )
    if not any(entry.measured and not entry.stale for entry in table.run.entries):
        return "Nothing was measured"
    if table.previous is None:
        outcomes = [entry.outcome for entry in table.run.entries]
        total = counted(len(outcomes), "cell")
        if Outcome.FAIL in outcomes:
            declared = all(entry.known for entry in table.run.entries if entry.failure)
            return f"{outcomes.count(Outcome.FAIL):,} of {total} failed{', as declared' if declared else ''}"
        return f"{outcomes.count(Outcome.PASS):,} of {total} passed"
    if comparison.newly_failing:
        return f"{counted(len(comparison.newly_failing), 'cell')} broke"
    if unmeasured := unmeasured + len(comparison.lost):
        return f"No new failure, but {counted(unmeasured, 'cell')} went unmeasured"
    return "No new failure, but shards are missing" if table.run.shard else "Nothing broke"


def news(table: Table, publication: Publication, *, first_failures: bool = False) -> list[NewsItem]:
    """Return what changed. The failures of a first run are left out, unless `first_failures` asks for them."""
    groups: dict[tuple[str, str, State, Failure | None, str | None], list[Shift]] = defaultdict(list)
    findings = {finding.id: finding for finding in publication.findings}
    for kind, shifts in vars(table.comparison).items():
        if table.previous is None and kind != "unexpected_passes" and not first_failures:
            continue
        for shift in shifts:
            signature = shift.after.failure
            failure = publication.legend[signature] if signature else None
            finding = finding_of(shift, table, publication, is_new=kind == "newly_failing")
            groups[
                kind, shift.after.case, state(shift.after), failure, finding.id if finding else None
            ].append(shift)
    return [
        NewsItem(
            kind,
            case,
            f"{_verb(kind, now)} {_where(shifts, table)}.",
            now,
            failure,
            "" if kind == "already_seen" else _moved(shifts),
            shifts[0].after,
            findings.get(finding or ""),
        )
        for (kind, case, now, failure, finding), shifts in groups.items()
    ]


def finding_of(shift: Shift, table: Table, publication: Publication, *, is_new: bool) -> Finding | None:
    """Return the finding about a cell's failure. One from before a new failure may be about other versions."""
    findings = (
        finding
        for finding in publication.findings
        if finding.matrix == table.run.matrix and not (is_new and finding.created < table.run.started)
    )
    return finding_for(shift, findings, is_new=is_new) if shift.after.mark else None


def _verb(kind: str, now: State) -> str:
    if kind == "unexpected_passes":
        return "is declared to fail, but passes"
    if kind == "already_seen":
        return "fails in a known way"
    if kind == "newly_fixed":
        return "passes again"
    return {
        State.FAIL: "now fails",
        State.FLAKY: "is now flaky",
        State.KNOWN: "now fails as declared",
        State.ERROR: "met an error on our side",
        State.UNINSTALLABLE: "cannot be installed",
        State.SKIP: "is now skipped",
        State.PASS: "now passes",
    }[now]


def _where(shifts: Sequence[Shift], table: Table) -> str:
    chosen = [shift.after for shift in shifts]
    entries = table.cases[chosen[0].case]
    now = chosen[0].outcome
    places = {entry.place for entry in chosen}
    # A cell that already failed must not be said to have broken now.
    unlike = [
        entry
        for entry in entries
        if entry.measured and entry.place not in places and (entry.outcome != now or now is Outcome.FAIL)
    ]
    return where(chosen, unlike, entries, axes_of(entries, table.run.axes))


def _moved(shifts: Sequence[Shift]) -> str:
    compared = [shift.moves for shift in shifts if shift.before or shift.neighbour]
    if not compared:
        return ""
    shared = set(compared[0]).intersection(*compared[1:])
    return first_few([str(move) for move in compared[0] if move in shared])
