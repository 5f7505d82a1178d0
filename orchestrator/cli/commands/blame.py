import platform
from functools import partial
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.model.errors import BadInput, Trouble


@click.command("blame", cls=options.WithCommand)
@click.option("--good", required=True, metavar="ENV", help="The environment in which it worked.")
@click.option(
    "--bad", default="today", show_default=True, metavar="ENV", help="The environment in which it fails."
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
      firstbad blame --good origin/main -- pytest

    An ENV is a date; a git revision of your project; a freeze, a lock file or a pasted environment report; the
    folder of a venv or a conda environment; an image; or the id of a stored probe.
    """
    from orchestrator.cli.answers import say_answer, say_preview
    from orchestrator.cli.given import case_of, form_of, project_of, settings_of
    from orchestrator.jobs.blame import blame, preview_blame
    from orchestrator.jobs.own_project import for_blame
    from orchestrator.jobs.revisions import blame_revisions, commit_named, preview_revisions
    from orchestrator.jobs.writing import write_constraints
    from orchestrator.system.user_files import why_not_writable

    form = form_of(given)
    if constraints and (constraints.is_dir() or not constraints.parent.is_dir()):
        raise BadInput(
            f"--constraints: {constraints} cannot be written. Name a file in a folder that exists."
        )
    if constraints and (reason := why_not_writable(constraints)):
        raise BadInput(f"--constraints: {constraints} {reason}. Name another file.")
    commits = [commit_named(side, Path.cwd()) for side in (good, bad)]
    if any(commits):
        project, held = project_of(given)
        case = project.case
        search, look = partial(blame_revisions, project), partial(preview_revisions, project)
    else:
        case, held = case_of(given)
        with settings_of(given) as settings:
            case = for_blame(case, good, bad, held, None if given["dry_run"] else settings)
        search, look = partial(blame, case), partial(preview_blame, case)
    if given["dry_run"]:
        with settings_of(given) as settings:
            preview = look(good, bad, held=held, settings=settings)
        return say_preview(preview, as_json=given["as_json"])
    with settings_of(given) as settings:
        answer = search(good, bad, held=held, settings=settings, flaky=given["flaky"])
    code = say_answer(answer, form)
    if constraints and (lines := answer.finding.constraints):
        locks = (probe.lock for probe in answer.probes if probe.id == answer.finding.bad_probe)
        python = next((lock.python for lock in locks if lock), platform.python_version())
        try:
            with settings_of(given) as settings:
                write_constraints(constraints, lines, case, python, settings)
        except (BadInput, Trouble) as refusal:
            # The answer has been printed, and a second piece of JSON must not follow it.
            click.echo(f"Nothing was written. {refusal}", err=True)
            return Exit.BAD_INPUT if isinstance(refusal, BadInput) else Exit.INCOMPLETE
        click.echo(f"Wrote the way out to {constraints}.", err=True)
    elif answer.finding.constraints and form == "text":
        click.echo(
            "\n".join(["\n# constraints.txt (--constraints FILE writes it)", *answer.finding.constraints])
        )
    return code
