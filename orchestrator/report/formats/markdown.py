"""The report as Markdown, for a CI step summary or for a marked place in a file such as a README."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC
from pathlib import Path

from orchestrator.matrix.compare import incompleteness
from orchestrator.model.cell import describe
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding
from orchestrator.model.phrases import counted
from orchestrator.model.run import Entry
from orchestrator.report.cell_styles import Failure, Legend, cell_style, tally
from orchestrator.report.grid import CaseGrid, default_grid, headings, off_the_axes
from orchestrator.report.news import NewsItem, news, news_headline
from orchestrator.report.publication import Publication, Table
from orchestrator.report.ranges import bad_ranges, without_failures
from orchestrator.report.stack import Stack, blocked_stacks, working_stacks
from orchestrator.report.text import markup
from orchestrator.report.text.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.text.findings import facts, headline, subject
from orchestrator.system import folders
from orchestrator.system.user_files import UserFiles

STALE = "⏳"
MOST_CHANGES = 20
"""A message lists this many changes, new failures first."""
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)

START = "<!-- firstbad:start -->"
END = "<!-- firstbad:end -->"


def markdown(publication: Publication) -> str:
    blocks = [block for table in publication.tables for block in _matrix(table, publication)]
    if publication.findings:
        blocks += ["### Findings", *map(_finding, publication.findings)]
    return "\n\n".join(blocks) + "\n"


def changes_markdown(publication: Publication) -> str:
    """Return what changed in each matrix. It has no tables, which chat programs do not draw."""
    blocks = []
    for table in publication.tables:
        items = news(table, publication, first_failures=True)
        blocks += [f"**{_escape(table.run.matrix)}: {news_headline(table)}**", *_about_run(table)]
        if gap := incompleteness(table.run, table.comparison):
            blocks.append(f"**Incomplete:** {gap}.")
        if items:
            blocks.append(_news(items[:MOST_CHANGES], with_letters=False))
        if more := len(items[MOST_CHANGES:]):
            blocks.append(f"`firstbad diff --json` lists {counted(more, 'more change')}.")
    return "\n\n".join(blocks) + "\n"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _matrix(table: Table, publication: Publication) -> Iterator[str]:
    run = table.run
    yield f"### Compatibility: {_escape(run.matrix)}"
    yield from _about_run(table)
    if table.previous:
        yield f"**Since the last run:** {news_headline(table)}."
    if items := news(table, publication):
        yield _news(items)
    yield from _stacks(table)
    for case, entries in table.cases.items():
        yield from _case(case, entries, table, publication.legend)
    if any(cell_style(entry).overridden for entry in run.entries):
        yield "† Installed by overriding a declared bound."


def _about_run(table: Table) -> Iterator[str]:
    run = table.run
    commit = f" at commit {_escape(run.commit[:12])}" if run.commit else ""
    totals = ", ".join(
        f"{state.emoji} {count:,} {state.plural}" for state, count in tally(run.entries).items()
    )
    yield f"Run on {run.started.astimezone(UTC):%Y-%m-%d}{commit}. {totals}".strip()
    if run.shard:
        stale = sum(entry.stale for entry in run.entries)
        kept = (
            f" {STALE} Stale: an earlier run's result stands in for {counted(stale, 'cell')}."
            if stale
            else ""
        )
        yield f"**Incomplete:** not all {run.shard[1]} shards of this run are here.{kept}"
    if run.part:
        yield f"**Incomplete:** only part of the matrix has been run ({_escape(run.part)})."


def _news(items: Sequence[NewsItem], *, with_letters: bool = True) -> str:
    lines = []
    for item in items:
        line = f"- {item.state.emoji} {_escape(f'{item.case} {item.sentence}')}"
        lines.append(line + (_failure(item.failure) if with_letters else ""))
        if item.failure and not with_letters:
            lines.append(f"  - {_escape(item.failure.text)}")
        for link in item.links:
            lines.append(f"  - {_escape(f'{link.label}: {link.sentence}')}")
            lines += [
                f"  - Way out: {_escape(text)}" for label, text in facts(link.finding) if label == "way out"
            ]
        if item.moved and not item.links:
            lines.append(f"  - Moved: {_escape(item.moved)}")
    return "\n".join(lines)


def _stacks(table: Table) -> Iterator[str]:
    stacks = list(working_stacks(table))
    if not stacks:
        nearest = "".join(f" {_escape(stack.sentence)}" for stack in blocked_stacks(table)[:1])
        yield f"**No stack is known on which every case passes.**{nearest}"
        return
    best = stacks[0]
    yield f"**{best.title}:** {_escape(' '.join([f'{describe(best.shown)}.', *best.caveats]))}"
    if best.install:
        yield _escape(best.instructions)
        yield markup.fenced(" ".join(best.install.splitlines()), "sh")
    # The site lets a reader fix any axis. Here the first one has to do, which is usually the hardest to change.
    varying = [axis for axis in best.values if len(table.run.axes[axis]) > 1]
    if len(varying) > 1:
        yield _by_value(varying[0], table.run.axes[varying[0]], varying[1:], stacks)


def _by_value(axis: str, values: Sequence[str], others: Sequence[str], stacks: Sequence[Stack]) -> str:
    newest = {stack.values[axis]: stack for stack in reversed(stacks)}
    lines = [f"| If you have {_escape(axis)} | the newest stack with no failure has |", "| :-- | :-- |"]
    for value, heading in zip(values, headings(axis, values), strict=True):
        answer = "None is known."
        if stack := newest.get(value):
            answer = describe({name: stack.values[name] for name in others})
            answer += "" if stack.proven else " (not fully measured)"
        lines.append(f"| {_escape(heading)} | {_escape(answer)} |")
    return "\n".join(lines)


def _case(case: str, entries: Sequence[Entry], table: Table, legend: Legend) -> Iterator[str]:
    grid = default_grid(entries, table.run.axes)
    yield f"#### {_escape(case)}"
    about = table.run.cases.get(case)
    if about and about.summary:
        yield f"*{_escape(about.summary)}*"
    if fixed := grid.fixed | off_the_axes(entries):
        yield f"With {_escape(describe(fixed))}."
    yield _grid(grid, table, legend)
    ranges = bad_ranges(entries, table.run.axes, legend)
    lines = [
        f"- {bad_range.state.emoji} {_escape(bad_range.sentence)}{_failure(bad_range.failure)}"
        for bad_range in ranges
    ]
    yield "\n".join(lines) or without_failures(entries)


def _failure(failure: Failure | None) -> str:
    return f" **{failure.letter}**: {_escape(failure.text)}" if failure else ""


def _grid(grid: CaseGrid, table: Table, legend: Legend) -> str:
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
            lines.append([label, _escape(row.label), *(_square(cell, table, legend) for cell in row.cells)])
    if not any(band.label for band in grid.bands):
        lines = [line[1:] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _square(entry: Entry | None, table: Table, legend: Legend) -> str:
    if entry is None:
        return ""
    seen = cell_style(entry)
    marks = ("†" if seen.overridden else "") + (STALE if seen.stale else "")
    return f"{seen.state.emoji}{legend.letter(seen.signature)}{marks} {table.score(entry)}".rstrip()


def _finding(finding: Finding) -> str:
    lines = [*(f"{label}: {text}" for label, text in facts(finding)), *(f"note: {n}" for n in finding.notes)]
    rows = [list(map(markup.plain, row)) for row in bound_rows(finding.bounds)]
    return "\n".join(
        [
            f"**{_escape(subject(finding))}**: {_escape(headline(finding))}",
            "",
            *([markup.table(BOUND_HEADINGS, rows), ""] if rows else []),
            *(f"- {_escape(line)}" for line in lines),
        ]
    ).rstrip()


def update_between_markers(path: Path, markdown: str) -> None:
    """Replace what lies between the two markers. The rest of the file keeps its bytes."""
    try:
        with folders.locked(path.resolve().parent):
            files = UserFiles([path])
            files.write({path: _with_table(path, markdown)})
    except OSError as error:
        raise BadInput(f"Cannot update {path}: {error.strerror}.") from error


def _with_table(path: Path, markdown: str) -> bytes:
    old = path.read_bytes()
    start, end = START.encode(), END.encode()
    if old.count(start) != 1 or old.count(end) != 1 or old.index(end) < old.index(start):
        raise BadInput(
            f"{path} must hold {START} and then {END}, once each. Put them where the table belongs."
        )
    head, tail = old[: old.index(start) + len(start)], old[old.index(end) :]
    ending = b"\r\n" if old.partition(b"\n")[0].endswith(b"\r") else b"\n"
    body = ending.join([b"", b"", *markdown.strip().encode().splitlines(), b"", b""])
    return head + body + tail
