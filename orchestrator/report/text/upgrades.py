"""An upgrade in words, in JSON, and as the body of a pull request."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

from orchestrator.model.phrases import counted, first_few, listed
from orchestrator.model.upgrade import Upgrade
from orchestrator.report.scrub import Scrubber
from orchestrator.report.text import markup

HELD_HEADINGS = ("held back", "at", "newest", "why", "error")
KEPT_OUT_HEADINGS = ("kept out", "at", "newest", "by", "in")
UPGRADED_HEADINGS = ("upgraded", "from", "to")


def headline(upgrade: Upgrade) -> str:
    if upgrade.reason:
        return f"No upgrade was found that passes. {upgrade.reason}"
    count = sum(bool(move.before and move.after) for move in upgrade.upgraded)
    if upgrade.upgraded:
        start = f"{counted(count, 'package')} {'upgraded' if upgrade.written else 'can be upgraded'}"
    else:
        start = (
            "Nothing can be upgraded" if upgrade.held_back else "Everything is as new as the project allows"
        )
    held = (
        f", with {listed([held.name for held in upgrade.held_back])} held back" if upgrade.held_back else ""
    )
    newer = list(dict.fromkeys(f"{kept.name} {kept.newest}" for kept in upgrade.kept_out))
    return f"{start}{held}." + (
        f" Its own ranges keep out {first_few(newer, 3)}."
        if newer and not upgrade.upgraded and not held
        else ""
    )


def proof(upgrade: Upgrade) -> str:
    tests = f" ({counted(upgrade.tests, 'test')})" if upgrade.tests else ""
    return f"passed in full with this set{tests}, on Python {upgrade.python}"


def held_rows(upgrade: Upgrade) -> list[tuple[str, ...]]:
    return [(held.name, held.to, held.newest, held.reason, held.error) for held in upgrade.held_back]


def kept_out_rows(upgrade: Upgrade) -> list[tuple[str, ...]]:
    return list(map(astuple, upgrade.kept_out))


def upgraded_rows(upgrade: Upgrade) -> list[tuple[str, ...]]:
    return [(move.name, move.before or "(new)", move.after or "(removed)") for move in upgrade.upgraded]


def notes(upgrade: Upgrade) -> Iterator[str]:
    for held in upgrade.held_back:
        if held.not_run:
            verb = "were" if len(held.not_run) > 1 else "was"
            yield f"{held.name} {first_few(held.not_run)} may work too, and {verb} not tried."
    yield from upgrade.notes
    if upgrade.obstacle:
        yield upgrade.obstacle


def upgrade_json(upgrade: Upgrade) -> dict[str, Any]:
    return {
        "case": upgrade.case,
        "headline": headline(upgrade),
        "reason": upgrade.reason or None,
        "incomplete": upgrade.incomplete,
        "python": upgrade.python,
        "upgraded": [{"name": move.name, "from": move.before, "to": move.after} for move in upgrade.upgraded],
        "held_back": [{**vars(held), "error": held.error or None} for held in upgrade.held_back],
        "kept_out": list(map(vars, upgrade.kept_out)),
        "constraints": list(upgrade.constraints),
        "written": list(map(str, upgrade.written)),
        "not_written": upgrade.obstacle or None,
        "notes": list(upgrade.notes),
        "note_codes": list(upgrade.note_codes),
        "unfinished": upgrade.unfinished,
        "finding": upgrade.finding,
    }


def pull_request(upgrade: Upgrade) -> str:
    """Return the body of a pull request. It is scrubbed, as it will be published."""
    return "\n\n".join(_parts(Scrubber(upgrade.probes).value(upgrade))) + "\n"


def _parts(upgrade: Upgrade) -> Iterator[str]:
    yield f"## {markup.plain(headline(upgrade))}"
    if upgrade.reason:
        return
    yield f"{markup.code(upgrade.command)} {proof(upgrade)}."
    if upgrade.held_back:
        rows = (
            [*map(markup.plain, row[:-1]), row[-1] and markup.code(row[-1])] for row in held_rows(upgrade)
        )
        yield markup.table(HELD_HEADINGS, rows)
    for held in upgrade.held_back:
        if len(held.tests) > 1:
            yield f"<details><summary>Tests that a newer {held.name} breaks</summary>"
            yield markup.fenced(first_few(held.tests, 50).replace(", ", "\n"))
            yield "</details>"
    for headings, others in (
        (UPGRADED_HEADINGS, upgraded_rows(upgrade)),
        (KEPT_OUT_HEADINGS, kept_out_rows(upgrade)),
    ):
        if others:
            yield markup.table(headings, ([*map(markup.plain, row)] for row in others))
    yield from map(markup.plain, notes(upgrade))
