"""Summarise a report as a badge, both as an SVG and as JSON for shields.io."""

from dataclasses import dataclass
from html import escape

from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.report.cell_styles import State, tally
from orchestrator.report.publication import Publication

GREEN, AMBER, RED, GREY, BLUE = "1a7f4b", "946200", "c4302b", "6b7280", "2457c5"
LETTER_WIDTH = 6.4
PADDING = 7


@dataclass(frozen=True)
class Badge:
    label: str
    message: str
    colour: str

    def endpoint(self) -> dict[str, object]:
        """Return the JSON for a shields.io endpoint. Add no keys: shields.io rejects those it does not know."""
        return {"schemaVersion": 1, "label": self.label, "message": self.message, "color": self.colour}

    def svg(self) -> str:
        left, right = (round(len(text) * LETTER_WIDTH) + 2 * PADDING for text in (self.label, self.message))
        title = escape(f"{self.label}: {self.message}")

        def words(text: str, start: int, width: int) -> str:
            place = f'x="{start + PADDING}" y="14" textLength="{width - 2 * PADDING}"'
            return f'<text {place} lengthAdjust="spacingAndGlyphs">{escape(text)}</text>'

        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
            f'aria-label="{title}"><title>{title}</title>'
            f'<clipPath id="round"><rect width="{left + right}" height="20" rx="3"/></clipPath>'
            f'<g clip-path="url(#round)"><rect width="{left}" height="20" fill="#3f4651"/>'
            f'<rect x="{left}" width="{right}" height="20" fill="#{self.colour}"/></g>'
            '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
            f"{words(self.label, 0, left)}{words(self.message, left, right)}</g></svg>\n"
        )


def badge(publication: Publication) -> Badge:
    """Choose the badge. It is green only if every installable cell was measured, and none fails unexpectedly."""
    tables, entries = publication.tables, publication.entries
    label = tables[0].run.matrix if len(tables) == 1 else "firstbad"
    if not tables:
        return Badge(label, counted(len(publication.findings), "finding"), BLUE)
    if not any(entry.measured for entry in entries):
        return Badge(label, "nothing measured", GREY)
    counts = tally(entries)
    passing = f"{counts.get(State.PASS, 0):,} passing"
    if failing := sum(entry.outcome is Outcome.FAIL and not entry.known for entry in entries):
        return Badge(label, f"{passing}, {failing:,} failing", RED)
    if broke := sum(len(table.comparison.newly_failing) for table in tables):
        return Badge(label, f"{passing}, {broke:,} no longer installable", RED)
    if unmeasured := sum(counts.get(state, 0) for state in (State.ERROR, State.SKIP, State.NOT_RUN)):
        return Badge(label, f"{passing}, {unmeasured:,} unmeasured", AMBER)
    if lost := sum(len(table.comparison.lost) for table in tables):
        return Badge(label, f"{passing}, {lost:,} not measured in full", AMBER)
    if any(table.run.part for table in tables):
        return Badge(label, f"{passing}, partly run", AMBER)
    if any(table.run.shard for table in tables):
        return Badge(label, f"{passing}, shards missing", AMBER)
    if State.FLAKY in counts:
        return Badge(label, f"{passing}, {counts[State.FLAKY]:,} flaky", AMBER)
    if State.KNOWN in counts:
        return Badge(label, f"{passing}, {counted(counts[State.KNOWN], 'known failure')}", GREEN)
    return Badge(label, passing, GREEN)
