"""Render the report formats that are a single piece of text."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from orchestrator.model.errors import BadInput, nearest
from orchestrator.report.cell_styles import tally
from orchestrator.report.formats.badge import badge
from orchestrator.report.formats.feed import atom, site_url
from orchestrator.report.formats.frame import runs_frame
from orchestrator.report.formats.json_objects import comparison_json, entry_json, finding_json
from orchestrator.report.formats.junit import junit
from orchestrator.report.formats.markdown import markdown
from orchestrator.report.publication import Publication, Table, gather
from orchestrator.report.ranges import bad_ranges
from orchestrator.report.stack import newest_stack
from orchestrator.store.store import Store

SCHEMA = 1


def render(store: Store, format: str, matrix: str | None = None, url: str | None = None) -> str:
    if format not in FORMATS:
        hint = nearest(format, FORMATS) or f" Choose from {', '.join(FORMATS)}."
        raise BadInput(f"There is no format named {format!r}.{hint}")
    if format == "atom":
        return atom(gather(store, matrix, feed=True), site_url(url))
    return FORMATS[format](gather(store, matrix))


def results_json(publication: Publication) -> str:
    document = {
        "schema": SCHEMA,
        "matrices": [_matrix_json(table, publication) for table in publication.tables],
        "findings": [finding_json(finding) for finding in publication.findings],
    }
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _matrix_json(table: Table, publication: Publication) -> dict[str, Any]:
    run = table.run
    stack = newest_stack(table)
    cases: dict[str, dict[str, Any]] = {
        name: {"summary": about.summary, "source": about.source} for name, about in run.cases.items()
    }
    for name, entries in table.cases.items():
        cases.setdefault(name, {"summary": "", "source": None})["bad_ranges"] = [
            {"mark": bad_range.failure.mark if bad_range.failure else None, "sentence": bad_range.sentence}
            for bad_range in bad_ranges(entries, run.axes, publication.legend)
        ]
    return {
        "name": run.matrix,
        "started": run.started.isoformat(),
        "previous": table.previous.isoformat() if table.previous else None,
        "commit": run.commit,
        "spec": run.spec,
        "complete": run.shard is None and not run.part,
        "part": run.part or None,
        "axes": run.axes,
        "cases": {name: {"bad_ranges": []} | case for name, case in cases.items()},
        "counts": {state.key: count for state, count in tally(run.entries).items()},
        "newest_stack": asdict(stack) if stack else None,
        "signatures": [asdict(failure) for failure in publication.legend.among(run.entries)],
        "changes": comparison_json(table.comparison) if table.previous else None,
        "cells": [entry_json(entry) for entry in run.entries],
    }


def _csv(publication: Publication) -> str:
    frame = runs_frame([table.run for table in publication.tables])
    return frame.map(_escape_formula).rename(columns=_escape_formula).to_csv(index=False, lineterminator="\n")


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before a field that starts like a formula, so that a spreadsheet does not run it."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


FORMATS: dict[str, Callable[[Publication], str]] = {
    "markdown": markdown,
    "csv": _csv,
    "json": results_json,
    "junit": junit,
    "atom": atom,
    "badge": lambda publication: badge(publication).svg(),
}
