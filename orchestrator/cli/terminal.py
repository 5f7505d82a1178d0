"""Write to the terminal. Text from a log or from the user is never read as markup."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import click
from rich.console import Console
from rich.text import Text

from orchestrator.cli.exits import SCHEMA
from orchestrator.model.addresses import public
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import in_json_strings
from orchestrator.model.probe import Probe
from orchestrator.model.secrets import Secrets
from orchestrator.report.cell_styles import State
from orchestrator.report.formats.json_objects import probe_json

STYLES = {
    State.PASS: "green",
    State.FAIL: "bold red",
    State.FLAKY: "yellow",
    State.KNOWN: "red",
    State.ERROR: "bold magenta",
    State.UNINSTALLABLE: "yellow",
    State.SKIP: "blue",
    State.NOT_RUN: "dim",
}
_TO_COPY = ("command", "variables", "way out", "look closer", "after a fix")
_NARROWEST = 30
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_declared: list[Secrets] = []


def never_show(variables: Iterable[str]) -> None:
    """Hide the values of these variables from now on. A command or a parameter that is quoted may hold one."""
    secrets = Secrets({name: os.environ.get(name, "") for name in variables}).distinct
    if secrets and all(secrets.values != known.values for known in _declared):
        _declared.append(secrets)


def without_secrets(text: str) -> str:
    text = public(text)
    for secrets in _declared:
        text = secrets.hide(text)
    return text


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, soft_wrap=True)


def plain(text: str, style: str = "") -> Text:
    return Text.assemble((without_secrets(_CONTROLS.sub("", text)), style))


def say(text: str | Text = "", style: str = "") -> None:
    console().print(plain(text, style) if isinstance(text, str) else text)


def outcome_text(outcome: Outcome) -> Text:
    state = State[outcome.name]
    return plain(f"{state.glyph} {outcome}", STYLES[state])


def say_table(rows: Sequence[Sequence[str | Text]], indent: int = 2) -> None:
    """Print aligned columns. They are never cut or wrapped, so that they can be copied."""
    texts = [[plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [
        max(row[n].cell_len for row in texts if n < len(row)) for n in range(max(map(len, texts), default=0))
    ]
    out = console()
    for row in texts:
        line = Text(" " * indent).join(
            [
                Text(),
                Text("  ").join(
                    cell + " " * (width - cell.cell_len) for cell, width in zip(row, widths, strict=False)
                ),
            ]
        )
        line.rstrip()
        out.print(line)


def say_facts(facts: Iterable[tuple[str, str]]) -> None:
    """Print labelled lines. On a terminal, long ones wrap under their own start, unless they are to be copied."""
    out, facts = console(), list(facts)
    room = out.width - 4 - max((len(label) for label, _ in facts), default=0)
    rows = []
    for label, text in facts:
        wraps = out.is_terminal and room >= _NARROWEST and label not in _TO_COPY and "`" not in text
        lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) if wraps else [text]
        rows += [(plain("" if place else label, "dim"), line) for place, line in enumerate(lines)]
    say_table(rows)


def say_json(fields: Mapping[str, object], probes: Iterable[Probe] = ()) -> None:
    document = {"schema": SCHEMA, **fields, "probes": [probe_json(probe) for probe in probes]}
    click.echo(in_json_strings(json.dumps(document, indent=1), without_secrets))
