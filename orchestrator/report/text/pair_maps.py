"""The map of two packages in words and in cells, for the terminal and the site alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from string import ascii_uppercase

from orchestrator.model.finding import Finding, PairMap
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, listed
from orchestrator.report.cell_styles import State

MOST_IN_HEADLINE = 2


@dataclass(frozen=True)
class MapCell:
    state: State
    letter: str
    """Where there are several failures, this says which."""
    inferred: bool

    @property
    def meaning(self) -> str:
        return f"{self.state.label} (inferred)" if self.inferred else self.state.label

    @property
    def glyph(self) -> str:
        """Return one character, which differs between a result that was measured and one that was inferred."""
        if self.state is State.FAIL:
            return (self.letter or "x").lower() if self.inferred else self.letter or self.state.glyph
        return (
            {State.PASS: ".", State.UNINSTALLABLE: "-"}.get(self.state, "~")
            if self.inferred
            else self.state.glyph
        )


def map_rows(finding: Finding) -> list[tuple[str, list[MapCell]]]:
    """Return each release of the second package, with a cell for each release of the first."""
    pairs = finding.pairs
    assert pairs

    def cell(row: int, column: int) -> MapCell:
        result = pairs.at(row, column)
        state = State.FAIL if result.fails else State.SKIP
        if result.works(len(finding.failures)):
            state = State.PASS
        elif not result.outcome.measured:
            state = State[result.outcome.name]
        letter = letter_of(finding, result.fails[0]) if result.fails else ""
        return MapCell(state, letter, pairs.is_inferred(row, column))

    columns = range(len(pairs.firsts))
    return [(value, [cell(row, column) for column in columns]) for row, value in enumerate(pairs.seconds)]


def map_key(finding: Finding) -> list[MapCell]:
    """Return each kind of cell that the map has."""
    kinds = {cell.glyph: cell for _, cells in map_rows(finding) for cell in cells}.values()
    return sorted(
        kinds, key=lambda cell: (cell.inferred, cell.state is not State.PASS, cell.state.key, cell.letter)
    )


def letter_of(finding: Finding, failure: int) -> str:
    return ascii_uppercase[min(failure, 25)] if len(finding.failures) > 1 else ""


def map_headline(finding: Finding) -> str:
    pairs = finding.pairs
    assert pairs
    found = rules(pairs, 0)
    others = len(finding.failures) - 1
    more = f" The map has {counted(others, 'other failure')}." if others else ""
    if len(found) <= MOST_IN_HEADLINE:
        return f"{'; '.join(found)}.{more}"
    return f"Which releases of {pairs.first} fail depends on {pairs.second}, in {len(found)} steps.{more}"


def map_facts(finding: Finding) -> Iterator[tuple[str, str]]:
    if not (pairs := finding.pairs):
        return
    for failure, cause in enumerate(finding.failures):
        yield f"failure {letter_of(finding, failure)}".strip(), cause.signature.quote
        found = rules(pairs, failure)
        if len(finding.failures) > 1 or len(found) > MOST_IN_HEADLINE:
            yield from (("where", rule) for rule in found)
    total = len(pairs.firsts) * len(pairs.seconds)
    ran = len({step.value for step in finding.steps})
    parts = [f"{ran:,} of {total:,} pairs ran"]
    parts += [f"{conflicts:,} cannot be installed together"] if (conflicts := len(pairs.known) - ran) else []
    parts += (
        [f"{inferred:,} are inferred: --scan runs them all"] if (inferred := total - len(pairs.known)) else []
    )
    yield "measured", listed(parts)


def rules(pairs: PairMap, failure: int) -> list[str]:
    """Say where one failure lies. Releases of the second package are joined where they fail with the same."""
    groups: list[tuple[list[int], dict[int, bool]]] = []
    for row in range(len(pairs.seconds)):
        results = {column: pairs.at(row, column) for column in range(len(pairs.firsts))}
        fails = {
            at: failure in result.fails
            for at, result in results.items()
            if result.outcome is not Outcome.UNINSTALLABLE
        }
        if groups and any(fails.values()) == any(groups[-1][1].values()) and _agree(groups[-1][1], fails):
            groups[-1][0].append(row)
            groups[-1][1].update(fails)
        elif fails:
            groups.append(([row], fails))
    rows = [row for some, _ in groups for row in some]
    return [_rule(pairs, some, rows, fails) for some, fails in groups if any(fails.values())]


def _agree(first: dict[int, bool], other: dict[int, bool]) -> bool:
    return all(first.get(column, fails) == fails for column, fails in other.items())


def _rule(pairs: PairMap, rows: list[int], all_rows: list[int], fails: dict[int, bool]) -> str:
    columns = sorted(fails)
    spans = [list(group) for failing, group in groupby(columns, fails.__getitem__) if failing]
    beside = listed([_span(pairs.firsts, span, columns) for span in spans])
    seconds = _span(pairs.seconds, rows, all_rows)
    verb = "fails" if len(rows) == 1 or not seconds else "fail"
    subject = f"{pairs.second} {seconds}" if seconds else f"Every {pairs.second} in the range"
    return f"{subject} {verb} with " + (
        f"{pairs.first} {beside}" if beside else f"every {pairs.first} in the range"
    )


def _span(values: Sequence[str], some: Sequence[int], among: Sequence[int]) -> str:
    """Name a run of releases. The text is empty if they are all that there are."""
    first, last = values[some[0]], values[some[-1]]
    if len(some) == 1:
        return first
    if some[0] == among[0]:
        return "" if some[-1] == among[-1] else f"{last} and earlier"
    return f"{first} and later" if some[-1] == among[-1] else f"{first} to {last}"
