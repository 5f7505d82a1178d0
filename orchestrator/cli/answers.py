"""This prints findings and dry runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.cli.exits import Exit, answer_so_far
from orchestrator.cli.pair_map import say_map
from orchestrator.cli.terminal import outcome_text, plain, say, say_facts, say_json, say_table
from orchestrator.model.cell import describe
from orchestrator.model.events import Event, Note, Probed, Settled
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.probe import Probe
from orchestrator.model.size import show_size
from orchestrator.report.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.data import finding_json, hosts_json
from orchestrator.report.wording import CAUSE_HEADINGS, causes, facts, headline

if TYPE_CHECKING:
    from orchestrator.jobs.searching import Answer
    from orchestrator.runner.preview import Preview
    from orchestrator.runner.settings import Settings


def say_answer(answer: "Answer", *, as_json: bool) -> Exit:
    finding = answer.finding
    if as_json:
        say_json({**finding_json(finding), "set_aside": hosts_json(answer.set_aside)}, answer.probes)
    else:
        say_finding(finding)
    if finding.incomplete:
        return Exit.INCOMPLETE
    return Exit.OK if finding.result.answered else Exit.NO_ANSWER


@contextmanager
def keeping_answer(settings: "Settings", *, as_json: bool) -> Iterator["Settings"]:
    """Yield settings under which an answer that has been confirmed is printed even if the command is cut short."""
    probes: list[Probe] = []

    def say_so_far(finding: Finding, error: str) -> None:
        if as_json:
            say_json({**finding_json(finding), "error": error, "set_aside": []}, probes)
        else:
            say_finding(finding)
        sys.stdout.flush()

    def listen(event: Event) -> None:
        settings.listener(event)
        if isinstance(event, Probed):
            probes.append(event.probe)
        elif isinstance(event, Settled):
            answer_so_far[:] = [partial(say_so_far, event.finding)]
            settings.listener(Note(f"{headline(event.finding)} Stored as {event.finding.id[:8]}."))

    yield replace(settings, listener=listen)
    answer_so_far.clear()


def say_finding(finding: Finding) -> None:
    say(headline(finding), "bold")
    if finding.pairs:
        say_map(finding)
    if rows := [*causes(finding), *bound_rows(finding.bounds)]:
        headings = BOUND_HEADINGS if finding.bounds else CAUSE_HEADINGS
        say()
        say_table([[plain(heading, "dim") for heading in headings], *rows])
        say()
    commands = [
        f"firstbad {verb} {finding.id[:8]}" for verb in ("show", "shell")[: 2 if finding.bad_probe else 1]
    ]
    say_facts(
        [*facts(finding), *(("note", note) for note in finding.notes), ("look closer", "    ".join(commands))]
    )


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
