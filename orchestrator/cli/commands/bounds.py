from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import form_of


@click.command("bounds", cls=options.WithCommand)
@click.option("--package", "-p", "packages", multiple=True, metavar="NAME", help="Test only this dependency.")
@click.option("--scan", is_flag=True, help="Run every release that the project allows.")
@click.option(
    "--write", is_flag=True, help="Narrow the ranges in pyproject.toml that are untrue, and update uv.lock."
)
@options.markdown
@options.case
@options.probing
def command(packages: tuple[str, ...], scan: bool, write: bool, **given: Any) -> int:
    """Test the version ranges that the project declares.

    \b
      firstbad bounds -- pytest
      firstbad bounds --write --package numpy -- pytest

    It finds the oldest and the newest release of each direct dependency that pass, and then runs all the lowest
    together. It exits with 1 if a declared range allows a release that fails.
    """
    from orchestrator.api.bounds import bounds, bounds_request
    from orchestrator.cli.answers import keeping_answer, say_dry_run, say_in_form
    from orchestrator.cli.case_options import project_of
    from orchestrator.cli.progress import open_settings
    from orchestrator.model.finding import Verdict
    from orchestrator.report.formats.json_objects import hosts_json

    form = form_of(given)
    project, held = project_of(given)
    if given["dry_run"]:
        return say_dry_run(bounds_request(project, packages, held, scan=scan), given)
    with open_settings(given) as shown, keeping_answer(shown, form) as settings:
        answer = bounds(project, packages, scan=scan, write=write, held=held, settings=settings)
    finding, written = answer.finding, list(map(str, answer.written))
    say_in_form(
        form,
        finding,
        answer.probes,
        written=written,
        not_written=answer.obstacle or None,
        set_aside=hosts_json(answer.set_aside),
    )
    is_untrue = not all(bound.holds for bound in finding.bounds)
    if written:
        click.echo(f"Corrected {' and '.join(written)}.", err=True)
    elif answer.obstacle:
        click.echo(f"Nothing was written. {answer.obstacle}", err=True)
    if is_untrue or finding.result is Verdict.RANGE:
        return Exit.FAILING
    return Exit.INCOMPLETE if finding.incomplete or finding.unfinished else Exit.OK
