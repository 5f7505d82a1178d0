import platform
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import form_of
from orchestrator.model.errors import BadInput, Trouble


class _SideOption(click.Option):
    """An option whose pins add up if it is repeated. Of any other values, the last one holds."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append")

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        from orchestrator.spec.freezes.pip_lines import are_pins

        if not isinstance(value, list):
            return value
        pins = list(filter(are_pins, value))
        if pins and len(pins) < len(value):
            raise click.BadParameter("Pins cannot be added to another kind of environment.", ctx, self)
        return " ".join(pins) or value[-1]


@click.command("blame", cls=options.WithCommand)
@click.option(
    "--good", cls=_SideOption, required=True, metavar="ENV", help="The environment in which it worked."
)
@click.option(
    "--bad",
    cls=_SideOption,
    default="today",
    show_default=True,
    metavar="ENV",
    help="The environment in which it fails.",
)
@click.option(
    "--constraints",
    type=options.PATH,
    metavar="FILE",
    help="Write pins that make it pass to this constraints file.",
)
@options.flaky
@options.markdown
@options.comparing
@options.case
@options.probing
def command(good: str, bad: str, constraints: Path | None, **given: Any) -> int:
    """Find which package broke it, between a good and a bad environment.

    \b
      firstbad blame repro.py --good good.txt --bad bad.txt
      firstbad blame repro.py --with flask==2.2.2 --good 2023-01-01
      firstbad blame repro.py --good transformers==4.51.3
      firstbad blame --good origin/main -- pytest

    An ENV is a date; pins; a git revision of your project; a freeze, a lock file or a pasted log or report; the
    folder of a venv or a conda environment; an image; or the id of a stored probe.
    """
    from orchestrator.api.asking import answer, in_project
    from orchestrator.api.blame import blame_request, has_revision, read_sides
    from orchestrator.api.writing.tools import write_constraints
    from orchestrator.cli.answers import keeping_answer, say_answer, say_dry_run
    from orchestrator.cli.case_options import case_of, project_of
    from orchestrator.cli.progress import open_settings
    from orchestrator.spec.freezes.pip_lines import are_pins
    from orchestrator.system.user_files import why_not_writable

    form = form_of(given)
    if constraints and (constraints.is_dir() or not constraints.parent.is_dir()):
        raise BadInput(
            f"--constraints: {constraints} cannot be written. Name a file in a folder that exists."
        )
    if constraints and (reason := why_not_writable(constraints)):
        raise BadInput(f"--constraints: {constraints} {reason}. Name another file.")
    if are_pins(stray := str(given["script"] or "")) and not Path(stray).exists():
        raise BadInput(f"Put {stray} in one pair of quotes with the other pins of its side.")
    sides = read_sides(good, bad, Path.cwd())
    if has_revision(sides):
        project, held = project_of(given)
        request, case = blame_request(project, sides, held, given["flaky"]), project.case
    else:
        case, held = case_of(given)
        # A date has nothing to resolve but the project's requirements.
        is_dated = any(isinstance(side.value, datetime) for side in sides)
        request = in_project(blame_request(case, sides, held, given["flaky"]), always=is_dated)
        case = request.base.case
    if given["dry_run"]:
        return say_dry_run(request, given)
    with open_settings(given) as shown, keeping_answer(shown, form) as settings:
        found = answer(request, settings)
    code = say_answer(found, form)
    if constraints and (lines := found.finding.constraints):
        locks = (probe.lock for probe in found.probes if probe.id == found.finding.bad_probe)
        python = next((lock.python for lock in locks if lock), platform.python_version())
        try:
            with open_settings(given) as settings:
                write_constraints(constraints, lines, case, python, settings)
        except (BadInput, Trouble) as refusal:
            # The answer has been printed, and a second piece of JSON must not follow it.
            click.echo(f"Nothing was written. {refusal}", err=True)
            return Exit.BAD_INPUT if isinstance(refusal, BadInput) else Exit.INCOMPLETE
        click.echo(f"Wrote the way out to {constraints}.", err=True)
    elif constraints:
        click.echo(f"{constraints} was not written, as there are no pins that are known to pass.", err=True)
    elif found.finding.constraints and form == "text":
        click.echo(
            "\n".join(["\n# constraints.txt (--constraints FILE writes it)", *found.finding.constraints])
        )
    return code
