"""The static site: the answer, a grid for each case, and a page for each finding."""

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
from orchestrator.report.badge import badge
from orchestrator.report.cell_styles import READING_ORDER, State, cell_style, state, tally
from orchestrator.report.folder import replace_site
from orchestrator.report.formats import results_json
from orchestrator.report.grid import Grid, default_grid
from orchestrator.report.news import news, news_headline
from orchestrator.report.payload import Payload, cell_key
from orchestrator.report.publication import Publication, Table, gather
from orchestrator.report.ranges import BadRange, bad_ranges, without_failures
from orchestrator.report.stack import newest_stack
from orchestrator.report.strip import strip
from orchestrator.report.wording import CAUSE_HEADINGS, causes, facts, headline
from orchestrator.store.store import Store

EARLIER_RUNS = 6
STALE_AFTER = timedelta(days=7)
SCRIPTS = ("dom.js", "pivot.js", "grid.js", "cell.js", "page.js")


@dataclass(frozen=True)
class Section:
    """One case of one matrix."""

    key: str
    name: str
    about: About
    entries: list[Entry]
    grid: Grid
    ranges: list[BadRange]


def write_site(store: Store, out: Path, matrix: str | None = None, with_logs: bool = False) -> Path:
    """Returns the path of `index.html`."""
    publication = gather(store, matrix, history=EARLIER_RUNS)
    probes = [*(entry.probe for entry in publication.entries if entry.probe), *publication.probes.values()]
    logs = {probe.id for probe in probes if with_logs and store.log(probe.id)}
    templates = _templates(publication, logs)
    status = badge(publication)

    def log(probe_id: str) -> str:
        return publication.scrubber.text(store.log(probe_id))

    pages: dict[str, Callable[[], str]] = {
        f"logs/{probe_id}.txt": partial(log, probe_id) for probe_id in logs
    }
    for finding in publication.findings:
        pages[_finding_page(finding)] = partial(
            templates.get_template("finding.html").render, finding=finding
        )
    pages |= {
        "results.json": partial(results_json, publication),
        "badge.json": lambda: json.dumps(status.endpoint()) + "\n",
        "badge.svg": status.svg,
        "index.html": partial(_index, templates, publication, logs),
    }
    replace_site(out, pages)
    return out / "index.html"


def _index(templates: jinja2.Environment, publication: Publication, logs: set[str]) -> str:
    payload = Payload(publication.legend, logs)
    matrices = [(table, _sections(table, publication)) for table in publication.tables]
    for table, sections in matrices:
        for section in sections:
            payload.add_case(section.key, section.name, section.grid, table)
    return templates.get_template("index.html").render(matrices=matrices, data=payload.data())


def _sections(table: Table, publication: Publication) -> list[Section]:
    prefix = f"{table.run.matrix}/" if len(publication.tables) > 1 else ""
    return [
        Section(
            quote(prefix + case),
            case,
            table.run.cases.get(case, About()),
            entries,
            default_grid(entries, table.run.axes),
            bad_ranges(entries, table.run.axes, publication.legend),
        )
        for case, entries in table.cases.items()
    ]


def _finding_page(finding: Finding) -> str:
    return f"findings/{finding.id}.html"


def _templates(publication: Publication, logs: set[str]) -> jinja2.Environment:
    assets = files("orchestrator.report") / "assets"
    script = "\n".join((assets / name).read_text(encoding="utf-8") for name in SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(day=partial(_when, "%-d %b %Y"), moment=partial(_when, "%-d %b %Y, %H:%M UTC"))
    templates.filters.update(counted=counted, page=_finding_page)
    templates.globals.update(
        publication=publication,
        legend=publication.legend,
        logs=logs,
        style=(assets / "site.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        stale_after=STALE_AFTER,
        states=READING_ORDER,
        cause_headings=CAUSE_HEADINGS,
        State=State,
        Entry=Entry,
    )
    for function in (
        causes,
        cell_key,
        facts,
        headline,
        cell_style,
        news,
        news_headline,
        newest_stack,
        state,
        strip,
        tally,
        without_failures,
    ):
        templates.globals[function.__name__] = function
    return templates


def _when(pattern: str, when: datetime) -> str:
    return when.astimezone(UTC).strftime(pattern)
