"""Write the static site: the answer, a grid for each case, and a page for each finding."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import jinja2

from orchestrator.model.finding import Finding
from orchestrator.model.phrases import counted
from orchestrator.model.run import About, Entry
from orchestrator.report.cell_styles import READING_ORDER, State, cell_style, state, tally
from orchestrator.report.formats.badge import badge
from orchestrator.report.formats.feed import atom, site_url
from orchestrator.report.formats.render import results_json
from orchestrator.report.grid import CaseGrid, default_grid, off_the_axes
from orchestrator.report.news import news, news_headline
from orchestrator.report.publication import Publication, Table, finding_page, gather
from orchestrator.report.ranges import BadRange, bad_ranges, without_failures
from orchestrator.report.site.folder import replace_site
from orchestrator.report.site.payload import Payload, cell_key
from orchestrator.report.site.plot import plot
from orchestrator.report.site.search_story import culprit_rows, probe_rows, searched, sides, strip
from orchestrator.report.stack import blocked_stacks, working_stacks
from orchestrator.report.text.bounds import BOUND_HEADINGS, bound_rows
from orchestrator.report.text.findings import (
    CAUSE_HEADINGS,
    causes,
    dated,
    facts,
    headline,
    next_commands,
    subject,
)
from orchestrator.report.text.pair_maps import map_key, map_rows
from orchestrator.report.text.reproduction import reproducer_files, reproduction, sides_of
from orchestrator.store.store import Store

EARLIER_RUNS = 6
STALE_AFTER = timedelta(days=7)
MOST_PRINTED = 4000
"""An error in a list unfolds to this many characters. Its cell has all of it."""
SCRIPTS = {
    "index.html": (
        "dom.js",
        "data.js",
        "address.js",
        "pivot.js",
        "grid.js",
        "cell.js",
        "stack.js",
        "page.js",
    ),
    "finding.html": ("dom.js", "finding.js"),
}
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Section:
    """One case of one matrix."""

    key: str
    name: str
    about: About
    entries: list[Entry]
    grid: CaseGrid
    ranges: list[BadRange]
    fixed: dict[str, str]


def write_site(
    store: Store, out: Path, matrix: str | None = None, with_logs: bool = False, url: str | None = None
) -> Path:
    """Returns the path of `index.html`."""
    url, stored = site_url(url), {finding_page(finding): finding for finding in store.findings()}
    publication = gather(store, matrix, history=EARLIER_RUNS, feed=True, pages=True)
    probes = [*(entry.probe for entry in publication.entries if entry.probe), *publication.probes.values()]
    logs = {probe.id for probe in probes if with_logs and store.log(probe.id)}
    templates = _templates(publication, logs)
    status = badge(publication)

    def log(probe_id: str) -> str:
        text = publication.scrubber.text(store.log(probe_id))
        # Many servers name no charset for a text file, and this mark is the only other way to tell a browser.
        return text if text.isascii() else BYTE_ORDER_MARK + text

    def page(finding: Finding) -> str:
        # The commands are scrubbed word by word, so they are made from the store's own probes.
        original = dated(stored.get(finding_page(finding), finding))
        good, bad = sides_of(original, store.probe)
        repeat = reproduction(original, good, bad, reproducer_files(bad, with_project=False))
        return _render(templates, "finding.html", finding=finding, repeat=repeat)

    pages: dict[str, Callable[[], str]] = {
        f"logs/{probe_id}.txt": partial(log, probe_id) for probe_id in logs
    }
    for finding in publication.pages:
        pages[finding_page(finding)] = partial(page, finding)
    pages |= {
        "results.json": partial(results_json, publication),
        "badge.json": lambda: json.dumps(status.endpoint()) + "\n",
        "feed.xml": partial(atom, publication, url),
        "badge.svg": status.svg,
        "index.html": partial(_index, templates, publication, logs),
    }
    # A page outlasts the store that it came from. One that `matrix` leaves out is withdrawn.
    replace_site(out, pages, stays=lambda name: name.startswith("findings/") and name not in stored)
    return out / "index.html"


def _index(templates: jinja2.Environment, publication: Publication, logs: set[str]) -> str:
    payload = Payload(publication, logs)
    matrices = []
    for number, table in enumerate(publication.tables, 1):
        sections = _sections(table, publication)
        stacks = list(working_stacks(table))
        blocked = blocked_stacks(table)
        for section in sections:
            payload.add_case(section.key, section.name, section.grid, table)
        if stacks or blocked:
            payload.add_stacks(
                f"stack:{number}", f"{_prefix(table, publication)}have:", stacks, blocked, table
            )
        matrices.append((table, sections, next(iter(stacks), None), next(iter(blocked), None)))
    return _render(templates, "index.html", matrices=matrices, data=payload.data())


def _render(templates: jinja2.Environment, name: str, **values: object) -> str:
    """Render a page with its script, which is the only one that the page allows."""
    script = "\n".join(map(_asset, SCRIPTS[name]))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template(name).render(script=script, script_hash=script_hash, **values)


def _asset(name: str) -> str:
    return (files("orchestrator.report.site") / "assets" / name).read_text(encoding="utf-8")


def _prefix(table: Table, publication: Publication) -> str:
    """Return what tells one matrix's names from another's, in the address."""
    return f"{table.run.matrix}/" if len(publication.tables) > 1 else ""


def _sections(table: Table, publication: Publication) -> list[Section]:
    sections = []
    for case, entries in table.cases.items():
        grid = default_grid(entries, table.run.axes)
        sections.append(
            Section(
                quote(_prefix(table, publication) + case),
                case,
                table.run.cases.get(case, About()),
                entries,
                grid,
                bad_ranges(entries, table.run.axes, publication.legend),
                grid.fixed | off_the_axes(entries),
            )
        )
    return sections


def _templates(publication: Publication, logs: set[str]) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.report.site"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(day=partial(_when, "%-d %b %Y"), moment=partial(_when, "%-d %b %Y, %H:%M UTC"))
    templates.filters.update(counted=counted, page=finding_page)
    templates.globals.update(
        publication=publication,
        legend=publication.legend,
        logs=logs,
        style=_asset("site.css"),
        most_printed=MOST_PRINTED,
        stale_after=STALE_AFTER,
        states=READING_ORDER,
        cause_headings=CAUSE_HEADINGS,
        bound_headings=BOUND_HEADINGS,
        State=State,
        Entry=Entry,
    )
    for function in (
        bound_rows,
        causes,
        culprit_rows,
        plot,
        probe_rows,
        sides,
        cell_key,
        facts,
        map_key,
        map_rows,
        searched,
        subject,
        headline,
        cell_style,
        news,
        news_headline,
        next_commands,
        state,
        strip,
        tally,
        without_failures,
    ):
        templates.globals[function.__name__] = function
    return templates


def _when(pattern: str, when: datetime) -> str:
    return when.astimezone(UTC).strftime(pattern)
