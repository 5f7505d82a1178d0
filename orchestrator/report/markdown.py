"""Write the report as Markdown, for a README or a CI step summary."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC

from orchestrator.model.cell import describe
from orchestrator.model.finding import Finding
from orchestrator.model.run import Entry
from orchestrator.report.cell_styles import Failure, Legend, cell_style, tally
from orchestrator.report.grid import Grid, default_grid
from orchestrator.report.news import news, news_headline
from orchestrator.report.publication import Publication, Table
from orchestrator.report.ranges import bad_ranges, without_failures
from orchestrator.report.stack import newest_stack
from orchestrator.report.wording import facts, headline

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)


def markdown(publication: Publication) -> str:
    blocks = [block for table in publication.tables for block in _matrix(table, publication)]
    if publication.findings:
        blocks += ["### Findings", *map(_finding, publication.findings)]
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _matrix(table: Table, publication: Publication) -> Iterator[str]:
    run = table.run
    counts = tally(run.entries)
    commit = f" at commit {_escape(run.commit[:12])}" if run.commit else ""
    totals = ", ".join(f"{state.emoji} {count:,} {state.plural}" for state, count in counts.items())
    yield f"### Compatibility: {_escape(run.matrix)}"
    yield f"Run on {run.started.astimezone(UTC):%Y-%m-%d}{commit}. {totals}".strip()
    if run.shard:
        yield f"**Incomplete:** not all {run.shard[1]} shards of this run are here."
    if run.part:
        yield f"**Incomplete:** only part of the matrix has been run ({_escape(run.part)})."

    items = news(table, publication)
    if table.previous:
        yield f"**Since the last run:** {news_headline(table)}."
    if items:
        yield "\n".join(
            f"- {item.state.emoji} {_escape(f'{item.case} {item.sentence}')}{_failure(item.failure)}"
            + (f"\n  - Moved: {_escape(item.moved)}" if item.moved else "")
            for item in items
        )

    if stack := newest_stack(table):
        yield f"**{stack.title}:** {_escape(' '.join([f'{describe(stack.values)}.', *stack.caveats]))}"
        if stack.install:
            fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", stack.install)))
            yield f"{fence}sh\n{' '.join(stack.install.splitlines())}\n{fence}"
    else:
        yield "**No stack is known on which every case passes.**"

    for case, entries in table.cases.items():
        yield from _case(case, entries, table, publication.legend)
    if any(cell_style(entry).overridden for entry in run.entries):
        yield "† Installed by overriding a declared bound."


def _case(case: str, entries: Sequence[Entry], table: Table, legend: Legend) -> Iterator[str]:
    grid = default_grid(entries, table.run.axes)
    yield f"#### {_escape(case)}"
    about = table.run.cases.get(case)
    if about and about.summary:
        yield f"*{_escape(about.summary)}*"
    if grid.fixed:
        yield f"With {_escape(describe(grid.fixed))}."
    yield _grid(grid, legend)
    ranges = bad_ranges(entries, table.run.axes, legend)
    lines = [f"- {one.state.emoji} {_escape(one.sentence)}{_failure(one.failure)}" for one in ranges]
    yield "\n".join(lines) or without_failures(entries)


def _failure(failure: Failure | None) -> str:
    return f" **{failure.letter}**: {_escape(failure.text)}" if failure else ""


def _grid(grid: Grid, legend: Legend) -> str:
    corner = " ".join(
        filter(None, [grid.row_axis and f"{grid.row_axis} ↓", grid.column_axis and f"{grid.column_axis} →"])
    )
    lines = [
        ["", _escape(corner), *(_escape(column) or "result" for column in grid.columns)],
        [":--", ":--", *[":-:"] * len(grid.columns)],
    ]
    for band in grid.bands:
        for number, row in enumerate(band.rows):
            label = "" if number else _escape(band.label)
            lines.append([label, _escape(row.label), *(_square(cell, legend) for cell in row.cells)])
    if not any(band.label for band in grid.bands):
        lines = [line[1:] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _square(entry: Entry | None, legend: Legend) -> str:
    if entry is None:
        return ""
    seen = cell_style(entry)
    return f"{seen.state.emoji}{legend.letter(seen.signature)}{'†' if seen.overridden else ''}"


def _finding(finding: Finding) -> str:
    lines = [*(f"{label}: {text}" for label, text in facts(finding)), *(f"note: {n}" for n in finding.notes)]
    return "\n".join(
        [
            f"**{_escape(finding.case)}**: {_escape(headline(finding))}",
            "",
            *(f"- {_escape(line)}" for line in lines),
        ]
    ).rstrip()
