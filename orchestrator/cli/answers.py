"""Print findings, maps of two packages and dry runs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from orchestrator.cli.exits import Exit, answer_so_far
from orchestrator.cli.options import Form, Given
from orchestrator.cli.progress import open_settings
from orchestrator.cli.terminal import (
    STYLES,
    console,
    outcome_text,
    plain,
    say,
    say_facts,
    say_json,
    say_table,
)
from orchestrator.model.cell import describe
from orchestrator.model.events import Event, Note, Probed, Settled
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, first_few
from orchestrator.model.probe import Probe
from orchestrator.model.size import show_size
from orchestrator.report.formats.json_objects import finding_json, hosts_json
from orchestrator.report.text.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.text.bug_report import bug_report
from orchestrator.report.text.findings import CAUSE_HEADINGS, causes, facts, headline, next_commands, proved
from orchestrator.report.text.pair_maps import MapCell, map_key, map_rows
from orchestrator.report.text.reproduction import reproducer_files, sides_of

if TYPE_CHECKING:
    from orchestrator.api.asking import Answer, Request
    from orchestrator.runner.preview import Preview
    from orchestrator.runner.settings import Settings


def say_dry_run(request: "Request[Any]", given: Given) -> Exit:
    from orchestrator.api.asking import dry_run

    with open_settings(given) as settings:
        preview = dry_run(request, settings)
    return say_preview(preview, as_json=given["as_json"])


def say_answer(answer: "Answer", form: Form, **more_json: object) -> Exit:
    finding = answer.finding
    say_in_form(form, finding, answer.probes, set_aside=hosts_json(answer.set_aside), **more_json)
    if finding.incomplete or finding.unfinished:
        return Exit.INCOMPLETE
    return Exit.OK if finding.result.answered else Exit.NO_ANSWER


@contextmanager
def keeping_answer(settings: "Settings", form: Form, *, of_a_run: bool = False) -> Iterator["Settings"]:
    """Yield settings under which each culprit is printed once it is proved, and again if the command is cut short."""
    probes: list[Probe] = []
    findings: dict[str, Finding] = {}
    said: set[str] = set()

    def say_so_far(error: str) -> None:
        if of_a_run and form == "json":
            say_json(
                {"error": error, "unfinished": True, "findings": list(map(finding_json, findings.values()))},
                probes,
            )
        else:
            for finding in findings.values():
                say_in_form(form, finding, probes, error=error, set_aside=[])
        sys.stdout.flush()

    def listen(event: Event) -> None:
        settings.listener(event)
        if isinstance(event, Probed):
            probes.append(event.probe)
        elif isinstance(event, Settled):
            finding = findings[event.finding.id] = event.finding
            answer_so_far[:] = [say_so_far]
            for line in (line for line in proved(finding) if line not in said):
                said.add(line)
                settings.listener(Note(f"{line} Stored as {finding.id[:8]}."))

    yield replace(settings, listener=listen)
    answer_so_far.clear()


def say_in_form(form: Form, finding: Finding, probes: Sequence[Probe], **more_json: object) -> None:
    if form == "json":
        say_json(finding_json(finding) | more_json, probes)
    elif form == "markdown":
        say_bug_report(finding, *sides_of(finding, {probe.id: probe for probe in probes}.get))
    else:
        say_finding(finding)


def say_bug_report(finding: Finding | None, good: Probe | None, probe: Probe | None) -> None:
    """Print a report in Markdown. `probe` is the failing one."""
    files = reproducer_files(probe, with_project=True)
    if files and files.left_out:
        click.echo(f"The report leaves out {first_few(files.left_out)}: attach what is needed.", err=True)
    elif probe and probe.launch and not files:
        lost = probe.launch.script or "The project"
        click.echo(f"{lost} has left the cache: paste it into the report yourself.", err=True)
    click.echo(bug_report(finding, probe, files, good), nl=False)


def say_finding(finding: Finding) -> None:
    say(headline(finding), "bold")
    if finding.pairs:
        say_map(finding)
    if rows := [*causes(finding), *bound_rows(finding.bounds)]:
        headings = BOUND_HEADINGS if finding.bounds else CAUSE_HEADINGS
        say()
        say_table([[plain(heading, "dim") for heading in headings], *rows])
        say()
    commands = list(next_commands(finding))
    steps = [
        ("look closer", "    ".join(commands[:2])),
        *(("after a fix", verify) for verify in commands[2:]),
    ]
    say_facts([*facts(finding), *(("note", note) for note in finding.notes), *steps])


def say_preview(preview: "Preview", *, as_json: bool) -> Exit:
    waiting = sum(cell.outcome is None for cell in preview.cells)
    if as_json:
        cells = [
            {**asdict(cell), "signature": cell.detail if cell.outcome is Outcome.FAIL else None}
            for cell in preview.cells
        ]
        say_json(
            {"dry_run": True, "cells": cells, "findings": [], "to_run": waiting, "download": preview.download}
        )
    else:
        say_table(
            [
                (
                    cell.case,
                    describe(cell.cell),
                    outcome_text(cell.outcome) + (" (stored)" if cell.stored else "")
                    if cell.outcome
                    else "would run",
                    plain(cell.detail, "dim"),
                )
                for cell in preview.cells
            ],
            indent=0,
        )
        download = f", after {show_size(preview.download)} of downloads" if preview.download else ""
        say(f"{counted(len(preview.cells), 'cell')}: {waiting} would run{download}.")
    return Exit.INCOMPLETE if any(cell.outcome is Outcome.ERROR for cell in preview.cells) else Exit.OK


def say_map(finding: Finding) -> None:
    """Draw a row for each release of the second package. A map that is too wide is drawn in several parts."""
    pairs = finding.pairs
    assert pairs
    rows = map_rows(finding)
    margin = 4 + max(map(len, (pairs.second, *pairs.seconds)))
    across = max(8, (console().width - margin - max(map(len, pairs.firsts))) // 2)
    for start in range(0, len(pairs.firsts), across):
        say()
        say(" " * margin + pairs.first, "dim")
        *upper, lowest = _headings(pairs.firsts[start : start + across], [cells[start:] for _, cells in rows])
        for line in upper:
            say(" " * margin + line, "dim")
        say(f"  {pairs.second}".ljust(margin) + lowest, "dim")
        for value, cells in rows:
            say(
                plain(f"  {value}".ljust(margin)) + Text(" ").join(map(_drawn, cells[start : start + across]))
            )
    say()
    say(Text("  ") + Text("   ").join(_drawn(cell) + f" {cell.meaning}" for cell in map_key(finding)))
    say()


def _drawn(cell: MapCell) -> Text:
    return plain(cell.glyph, f"{STYLES[cell.state]} not bold dim" if cell.inferred else STYLES[cell.state])


def _headings(values: Sequence[str], rows: Sequence[Sequence[MapCell]]) -> Iterator[str]:
    """Yield a line for each column that is named: the ends, and both sides of every change in some row."""
    changes = {
        column
        for cells in rows
        for column in range(1, len(values))
        if (cells[column].state, cells[column].letter) != (cells[column - 1].state, cells[column - 1].letter)
    }
    named = sorted({0, len(values) - 1, *changes, *(column - 1 for column in changes)})
    lines: list[str] = []
    for column in reversed(named):
        # A name goes on the lowest line that has room to its right, and a bar leads down from it.
        start, text = 2 * column, values[column]
        level = next((at for at, line in enumerate(lines) if not line[: start + len(text) + 1].strip()), None)
        if level is None:
            level = len(lines)
            lines.append("")
        for at in range(level + 1):
            mark = text if at == level else "|"
            lines[at] = " " * start + mark + lines[at][start + len(mark) :]
    yield from reversed(lines)
