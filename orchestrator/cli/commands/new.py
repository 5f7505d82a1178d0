from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.model.errors import BadInput


@click.command("new")
@click.argument("name", type=options.PATH)
@click.option(
    "--from-log",
    type=options.PATH,
    metavar="FILE",
    help="Take the error, launcher and packages from this log.",
)
def command(name: Path, from_log: Path | None) -> None:
    """Start a reproducer script, NAME.py."""
    from orchestrator.probe.logs.root import root_failure
    from orchestrator.spec.scaffold import scaffold
    from orchestrator.spec.text import read_text

    path = name if name.suffix == ".py" else name.parent / f"{name.name}.py"
    if path.exists() or path.is_symlink():
        raise BadInput(f"{path} exists already. Choose another name.")
    # A log that was copied from a web page has no-break spaces.
    log = read_text(from_log).replace("\N{NO-BREAK SPACE}", " ") if from_log else ""
    failure = root_failure(log) if from_log else None
    if from_log and not failure:
        raise BadInput(
            f"{from_log} shows no traceback or crash. Leave out --from-log to start from an empty case."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(scaffold(log, failure))
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None
    click.echo(f"Wrote {path}. Put the failing code in it, then run: firstbad blame {path} --good DATE")
    if failure:
        click.echo(
            "Check its dependencies first: they are guessed from the names of the modules on the stack."
        )
