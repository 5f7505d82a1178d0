import re
from dataclasses import replace
from typing import Any, Literal

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import SectionedCommand
from orchestrator.model.errors import BadInput


@click.command("run", cls=SectionedCommand)
@click.argument("matrix", type=click.Path())
@click.option(
    "--fail-on",
    type=click.Choice(["any", "new"], case_sensitive=False),
    default="any",
    show_default=True,
    help="Which failures exit with 1: any that is not known, or only new ones.",
)
@click.option("--bisect-new", is_flag=True, help="Find the cause of each new failure.")
@click.option(
    "--max-age",
    callback=options.duration,
    metavar="TIME",
    help="Run a cell again if its result is older than this, such as 7d.",
)
@click.option("--shard", metavar="I/N", help="Run the Ith of N parts. `firstbad merge` joins their stores.")
@click.option("--batch", default="", metavar="ID", help="A name that the shards of one night share.")
@click.option("--case", "cases", multiple=True, metavar="NAME", help="Run only this case.")
@click.option(
    "--cell", multiple=True, metavar="AXIS=VALUE", help="Run these values in place of an axis's own."
)
@options.probing
def command(matrix: str, fail_on: Literal["any", "new"], shard: str | None, **given: Any) -> int:
    """Run the cells of a matrix that are new or have changed, and print the grid.

    MATRIX is a TOML file, or the name of a shipped one such as quick.
    """
    from orchestrator.api.run import preview_run, run
    from orchestrator.cli.answers import keeping_answer, say_preview
    from orchestrator.cli.case_options import pairs, with_secrets
    from orchestrator.cli.grids import say_ran
    from orchestrator.cli.progress import open_settings
    from orchestrator.cli.terminal import say_json
    from orchestrator.matrix.selection import Selection
    from orchestrator.report.formats.json_objects import comparison_json, entry_json, finding_json, hosts_json
    from orchestrator.spec.matrix import read_matrix

    cell: dict[str, list[str]] = {}
    for text in given["cell"]:
        for axis, value in pairs("--cell", [text]).items():
            cell.setdefault(axis, []).append(value)
    select = Selection(given["cases"], cell, None if shard is None else _shard(shard), given["batch"])
    spec = read_matrix(matrix)
    spec = replace(spec, cases=tuple(with_secrets(case, given["secrets"]) for case in spec.cases))
    if given["dry_run"]:
        with open_settings(given) as settings:
            preview = preview_run(spec, select=select, settings=settings)
        return say_preview(preview, as_json=given["as_json"])
    with (
        open_settings(given, of_a_run=True) as shown,
        keeping_answer(shown, "json" if given["as_json"] else "text", of_a_run=True) as settings,
    ):
        ran = run(spec, select=select, bisect_new=given["bisect_new"], settings=settings)
    if given["as_json"]:
        fields = {
            "matrix": ran.run.matrix,
            "cells": [entry_json(entry) for entry in ran.run.entries],
            "findings": [finding_json(finding) for finding in ran.run.findings],
            "changes": comparison_json(ran.comparison),
            "incomplete": ran.incomplete,
            "unfinished": any(finding.unfinished for finding in ran.run.findings)
            or not all(entry.probe for entry in ran.run.entries),
            "set_aside": hosts_json(ran.set_aside),
        }
        say_json(fields, ran.probes)
    else:
        say_ran(ran)
    return Exit.FAILING if ran.failed(fail_on) else Exit.INCOMPLETE if ran.incomplete else Exit.OK


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*(?:/|of)\s*(\d{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise BadInput(f"--shard: Write it as I/N with I from 1 to N, such as 2/4, not {text!r}.")
    return int(found[1]), int(found[2])
