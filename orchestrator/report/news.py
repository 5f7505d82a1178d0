"""Describe what changed since the last run. Cells that changed in the same way make one item."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.matrix.compare import Shift
from orchestrator.matrix.coverage import explanations, lines_of, new_lines_of
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, first_few
from orchestrator.model.run import Entry
from orchestrator.report.cell_styles import Failure, Legend, State, one_for_all, state
from orchestrator.report.publication import Publication, Table, finding_page
from orchestrator.report.ranges import axes_of, where
from orchestrator.report.text.findings import headline_for


@dataclass(frozen=True)
class Link:
    """What a finding says of a cell's failure."""

    label: str
    sentence: str
    page: str
    finding: Finding = field(compare=False)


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
    links: tuple[Link, ...]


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
        return ", and ".join(new_failures(table))
    if unmeasured := unmeasured + len(comparison.lost):
        return f"No new failure, but {counted(unmeasured, 'cell')} went unmeasured"
    return "No new failure, but shards are missing" if table.run.shard else "Nothing broke"


def new_failures(table: Table) -> list[str]:
    """Count the cells with a new failure. Only those that are known to have passed are said to have broken."""
    broke = sum(shift.broke for shift in table.comparison.newly_failing)
    rest = len(table.comparison.newly_failing) - broke
    parts = [f"{counted(broke, 'cell')} broke"] if broke else []
    return parts + (
        [f"{counted(rest, 'cell')} {'has' if rest == 1 else 'have'} a new failure"] if rest else []
    )


def news(table: Table, publication: Publication, *, first_failures: bool = False) -> list[NewsItem]:
    """Return what changed. The failures of a first run are left out, unless `first_failures` asks for them."""
    groups: dict[tuple[str, str, str, State, object, tuple[Link, ...]], list[Shift]] = defaultdict(list)
    for kind, shifts in vars(table.comparison).items():
        if table.previous is None and kind != "unexpected_passes" and not first_failures:
            continue
        for shift in shifts:
            failure = publication.legend.letter(shift.after.failure), shift.new
            found = links(shift, new_lines_of(shift), table, publication, is_new=kind == "newly_failing")
            about = kind, shift.after.case, _verb(kind, shift), state(shift.after)
            groups[*about, failure, tuple(dict.fromkeys(found[line] for line in sorted(found)))].append(shift)
    return [
        NewsItem(
            kind,
            case,
            f"{verb} {_where(shifts, table)}.",
            now,
            _failure(shifts, publication.legend),
            "" if kind == "already_seen" else _moved(shifts),
            shifts[0].after,
            found,
        )
        for (kind, case, verb, now, _, found), shifts in groups.items()
    ]


def cell_links(shift: Shift, table: Table, publication: Publication, *, is_new: bool) -> dict[str, Link]:
    """Return a link for each of a cell's failures that a finding explains, whether it is new or not."""
    new = new_lines_of(shift) if is_new else ()
    old = set(lines_of(shift.after)).difference(new)
    return links(shift, new, table, publication, is_new=True) | links(
        shift, old, table, publication, is_new=False
    )


def links(
    shift: Shift, lines: Collection[str], table: Table, publication: Publication, *, is_new: bool
) -> dict[str, Link]:
    """Return the links for these failures. A finding from before a new failure may be about other versions."""
    case = shift.after.case
    findings = (
        finding
        for finding in sorted(publication.findings, key=lambda finding: finding.matrix != table.run.matrix)
        if (finding.matrix == table.run.matrix or (finding.case == case and finding.result.answered))
        and not (is_new and finding.created < table.run.started)
    )
    found = explanations(shift, lines, findings, is_new=is_new) if lines and shift.after.mark else {}
    return {
        line: Link(
            "Bisected"
            if about.finding.case == case
            else f"Bisected in {about.finding.case}, which has this error",
            headline_for(about.finding, about.cause),
            finding_page(about.finding),
            about.finding,
        )
        for line, about in found.items()
    }


def _failure(shifts: Sequence[Shift], legend: Legend) -> Failure | None:
    failing = [(shift, failure) for shift in shifts if (failure := shift.after.failure)]
    quotes = (shift.summary if shift.new else legend.quote(failure) for shift, failure in failing)
    return replace(legend.own(failing[0][1]), text=one_for_all(quotes)) if failing else None


def _verb(kind: str, shift: Shift) -> str:
    if kind == "unexpected_passes":
        return "is declared to fail, but passes"
    if kind == "already_seen":
        return "fails in a known way"
    if state(shift.after) is State.FAIL and not shift.broke:
        return "fails in another way" if shift.before and shift.before.failure else "fails"
    return {
        State.FAIL: "now fails",
        State.FLAKY: "is now flaky",
        State.KNOWN: "fails as declared",
        State.ERROR: "met an error on our side",
        State.UNINSTALLABLE: "cannot be installed",
        State.SKIP: "is now skipped",
        State.PASS: "now passes",
    }[state(shift.after)]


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
