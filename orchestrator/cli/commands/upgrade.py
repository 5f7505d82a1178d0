from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit
from orchestrator.cli.options import form_of

if TYPE_CHECKING:
    from orchestrator.model.upgrade import Upgrade


@click.command("upgrade", cls=options.WithCommand)
@click.option("--write", is_flag=True, help="Update uv.lock, or the pinned requirements files.")
@click.option("--markdown", is_flag=True, help="Print the body of a pull request.")
@options.comparing
@options.case
@options.probing
def command(write: bool, **given: Any) -> int:
    """Upgrade the project's lock as far as its tests allow.

    \b
      firstbad upgrade -- pytest
      firstbad upgrade --write --markdown -- pytest > body.md

    Each package gets its newest release that works, and each one that is held back comes with the reason.
    """
    from orchestrator.api.upgrade import upgrade, upgrade_request
    from orchestrator.cli.answers import keeping_answer, say_dry_run
    from orchestrator.cli.case_options import project_of
    from orchestrator.cli.progress import open_settings
    from orchestrator.cli.terminal import say_json
    from orchestrator.report.text.upgrades import pull_request, upgrade_json

    form = form_of(given)
    project, held = project_of(given)
    if given["dry_run"]:
        return say_dry_run(upgrade_request(project, held), given)
    with open_settings(given) as shown, keeping_answer(shown, form) as settings:
        result = upgrade(project, write=write, held=held, settings=settings)
    if form == "json":
        say_json(upgrade_json(result), result.probes)
    elif form == "markdown":
        click.echo(pull_request(result), nl=False)
    else:
        _say(result)
    if write and not result.reason and not result.is_writable:
        click.echo(f"Nothing was written, as {result.files[0].name} belongs to another tool.", err=True)
    if write and result.obstacle:
        click.echo(f"Nothing was written. {result.obstacle}", err=True)
        return Exit.BAD_INPUT
    return Exit.INCOMPLETE if result.incomplete else Exit.NO_ANSWER if result.reason else Exit.OK


def _say(result: "Upgrade") -> None:
    from orchestrator.cli.terminal import plain, say, say_facts, say_table
    from orchestrator.report.text import upgrades

    say(upgrades.headline(result), "bold")
    # An error goes on a line of its own, below its reason.
    held = [
        line for *row, error in upgrades.held_rows(result) for line in (row, ["", "", "", error]) if line[-1]
    ]
    tables: dict[Sequence[str], Sequence[Sequence[str]]] = {
        upgrades.UPGRADED_HEADINGS: upgrades.upgraded_rows(result),
        upgrades.HELD_HEADINGS[:-1]: held,
        upgrades.KEPT_OUT_HEADINGS: upgrades.kept_out_rows(result),
    }
    for headings, rows in tables.items():
        if rows:
            say()
            say_table([[plain(heading, "dim") for heading in headings], *rows])
    say()
    facts = [] if result.reason else [("checked", f"{result.command} {upgrades.proof(result)}")]
    facts += [("note", note) for note in upgrades.notes(result)]
    facts += [("look closer", f"firstbad show {result.finding[:8]}")] if result.finding else []
    facts += [("wrote", str(path)) for path in result.written]
    if result.upgraded and result.is_writable and not (result.written or result.obstacle):
        facts.append(("next", "Run it again with --write. The results are stored, so that is quick."))
    say_facts(facts)
    if result.upgraded and not result.is_writable:
        say(
            "\n".join(
                [f"\n# The set that passed, as constraints for {result.files[0].name}", *result.constraints]
            )
        )
