from typing import Any

import click

from orchestrator.cli import options


@click.command("shell", cls=options.WithCommand)
@click.argument("prefix", metavar="ID")
@click.option("--good/--bad", default=False, help="The side of a finding to open.  [default: bad]")
@click.option("--stored", is_flag=True, help="Work in a copy of the files that ran, not in your own.")
@options.index
@options.yes
def command(prefix: str, words: tuple[str, ...], good: bool, stored: bool, **given: Any) -> int:
    """Open a shell, or run a command, in the environment of a stored result.

    A finding's environment opens on your own files, so that you can edit them and run them again.
    """
    from orchestrator.api.shell import shell
    from orchestrator.cli.progress import Progress
    from orchestrator.runner.settings import Settings

    # Never entered, so it draws plain lines and leaves the terminal to the shell.
    progress = Progress(ask=not given["yes"])
    settings = Settings(
        index=given["index"],
        torch_index=given["torch_index"],
        listener=progress.show,
        confirm=progress.confirm,
    )
    return shell(prefix, words, settings, good=good, stored=stored)
