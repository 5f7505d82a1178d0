import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import Form, Given, form_of
from orchestrator.model.errors import BadInput, Declined

if TYPE_CHECKING:
    from orchestrator.model.case import Case
    from orchestrator.spec.issues.report import Report


@click.command("triage", cls=options.SectionedCommand)
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True), default="-")
@click.option("--with", "with_", multiple=True, metavar="REQ", help="Install this too.")
@click.option("--python", metavar="X.Y", help="Use this Python.  [default: the reporter's]")
@click.option("--cuda", metavar="BUILD", help="Use this build of torch: default, cpu, cu126 and so on.")
@click.option("--image", metavar="IMAGE", help="Run the reporter's code in this container image.")
@click.option(
    "--expect", metavar="REGEX", help="Count only errors that match.  [default: the reported error]"
)
@click.option("--timeout", callback=options.duration, metavar="TIME", help="Fail a run that takes longer.")
@options.flaky
@options.markdown
@options.probing_with(
    click.option("--dry-run", is_flag=True, help="Show what was read from the report, and run nothing."),
    click.option(
        "--yes", "-y", is_flag=True, help="Do not ask before running its code, or before downloads."
    ),
)
def command(file: Path, **given: Any) -> int:
    """Answer a bug report, from its text.

    \b
      firstbad triage report.md
      firstbad triage report.md --yes --image python:3.12 --markdown

    FILE is the text of an issue; without it, standard input is read. firstbad finds the code, the error and the
    versions, and asks before it runs them. It then reproduces the error, names the release that brought it, and
    tries the newest one.
    """
    from orchestrator.api.asking import answer
    from orchestrator.api.triage import case_from, report_in, triage_request
    from orchestrator.cli.answers import keeping_answer, say_answer
    from orchestrator.cli.case_options import with_options
    from orchestrator.cli.progress import open_settings
    from orchestrator.model.requirement import name_of
    from orchestrator.report.text.triage import questions, reply, report_json
    from orchestrator.system import folders

    form, is_piped = form_of(given), str(file) == "-"
    report = report_in(
        Path("/dev/stdin") if is_piped else file, [*filter(None, map(name_of, given["with_"]))]
    )
    if not report.can_run:
        return _say_incomplete(report, "report" if is_piped else file.stem, form, given["dry_run"])
    with folders.scratch() as folder:
        case, held = with_options(case_from(report, folder), given)
        if given["dry_run"]:
            return _say_dry_run(report, case, given)
        _show(report, case, given, err=True)
        if not given["yes"]:
            _ask(is_piped)
        with open_settings(given) as shown, keeping_answer(shown, form) as settings:
            found = answer(triage_request(report, case, held, given["flaky"]), settings)
    asks = questions(report, found.finding)
    code = say_answer(found, form, report=report_json(report), questions=asks)
    if asks and form == "markdown":
        click.echo(f"\n{reply(report, found.finding)}")
    elif form == "text":
        _say_questions(asks)
    return code


def _show(report: "Report", case: "Case", given: Given, *, err: bool) -> None:
    """Print all that would be run and installed."""
    from orchestrator.cli.terminal import console, plain
    from orchestrator.report.text.triage import report_facts

    facts = [*report_facts(report), ("installs", ", ".join(case.requirements) or "nothing")]
    if report.guessed:
        facts.append(("a guess", f"the import is the package {report.guessed}, if an index has that version"))
    if report.spare:
        facts.append(("if need be", ", ".join(report.spare)))
    facts.append(
        ("runs", f"in {given['image']}" if given["image"] else "as you, with your files and network")
    )
    _show_script(report, err=err)
    for label, text in facts:
        console(stderr=err).print(plain(f"  {label:13}", "dim") + plain(text))


def _show_script(report: "Report", *, err: bool) -> None:
    from orchestrator.cli.terminal import console, plain

    lines = "".join(f"  | {line}".rstrip() + "\n" for line in report.code.rstrip().split("\n"))
    console(stderr=err).print(plain("The report's script:\n", "bold") + plain(lines))


def _say_questions(questions: list[str]) -> None:
    from orchestrator.cli.terminal import say

    if questions:
        say("\nAsk the reporter:", "bold")
        say("\n".join(f"  - {question}" for question in questions))


def _ask(is_piped: bool) -> None:
    """Ask on the terminal, which standard input is not if the report came through it."""
    refusal = BadInput(
        "Nothing was run: this is a stranger's code, and there is no terminal to ask on. "
        "Read it, and then add --yes. With --image, it runs in a container."
    )
    if not sys.stderr.isatty() or not (is_piped or (sys.stdin and sys.stdin.isatty())):
        raise refusal
    try:
        with Path(os.ctermid()).open() if is_piped else nullcontext(sys.stdin) as terminal:
            click.echo("\nThe script and the packages are a stranger's. Run them? [y/N] ", err=True, nl=False)
            agreed = terminal.readline().strip().lower() in ("y", "yes")
    except OSError:
        raise refusal from None
    if not agreed:
        raise Declined("Nothing was run.")


def _say_dry_run(report: "Report", case: "Case", given: Given) -> Exit:
    from orchestrator.cli.terminal import say_json
    from orchestrator.report.text.triage import questions, report_json

    if given["as_json"]:
        say_json({"dry_run": True, "report": report_json(report), "questions": questions(report)})
    else:
        _show(report, case, given, err=False)
        _say_questions(questions(report))
    return Exit.OK


def _say_incomplete(report: "Report", name: str, form: Form, is_dry: bool) -> Exit:
    """Say what the report lacks and what to ask, and keep what it has as a case."""
    from orchestrator.api.triage import write_case
    from orchestrator.cli.terminal import say, say_facts, say_json, without_secrets
    from orchestrator.report.text.triage import questions, reply, report_facts, report_json, what_is_missing

    path = (
        write_case(report, name) if not is_dry and (report.code or report.error or report.packages) else None
    )
    if form == "json":
        fields = {
            "report": report_json(report),
            "questions": questions(report),
            "case_file": path and str(path),
        }
        say_json({"error": what_is_missing(report), "dry_run": is_dry, "unfinished": False, **fields})
    elif form == "markdown":
        click.echo(without_secrets(reply(report)))
    else:
        if report.code:
            _show_script(report, err=False)
        say(what_is_missing(report), "bold")
        say_facts(report_facts(report))
        _say_questions(questions(report))
    if report.unknown:
        click.echo("If you know which package an import is from, name it with --with.", err=True)
    if path:
        click.echo(f"Wrote what it has to {path}. Once the report has the answers, run this again.", err=True)
    return Exit.BAD_INPUT
