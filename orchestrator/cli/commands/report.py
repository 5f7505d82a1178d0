from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.model.errors import BadInput

FORMATS = ("html", "markdown", "csv", "json", "junit", "badge", "atom")


@click.command("report")
@click.argument("matrix", required=False, type=click.Path())
@click.option(
    "--out", type=options.PATH, default="reports/site", show_default=True, help="The folder for the site."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="All but html go to standard output.",
)
@click.option("--with-logs", is_flag=True, help="Publish the full logs too.")
@click.option(
    "--update", type=options.PATH, metavar="FILE", help="Put the Markdown between this file's markers."
)
@click.option("--url", metavar="ADDRESS", help="Where the site will be served, for the links in its feed.")
def command(
    matrix: str | None, out: Path, kind: str | None, with_logs: bool, update: Path | None, url: str | None
) -> None:
    """Write the stored results as a site, a table or a badge.

    Name a matrix to report on it alone.
    """
    from orchestrator.matrix.series import matrix_name
    from orchestrator.report.formats.markdown import update_between_markers
    from orchestrator.report.formats.render import render
    from orchestrator.report.site.pages import write_site
    from orchestrator.store.store import Store

    if update and kind not in (None, "markdown"):
        raise BadInput("--update writes Markdown. Leave out --format.")
    with Store(create=False) as store:
        name = matrix_name(store, matrix) if matrix else None
        if update:
            update_between_markers(update, render(store, "markdown", name))
        elif kind in (None, "html"):
            click.echo(write_site(store, out, name, with_logs, url))
        else:
            click.echo(render(store, kind or "", name, url), nl=False)
