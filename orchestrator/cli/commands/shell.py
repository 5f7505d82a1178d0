from typing import Any

import click

from orchestrator.cli import options


@click.command("shell", cls=options.WithCommand)
@click.argument("prefix", metavar="ID")
@options.index
@options.yes
def command(prefix: str, words: tuple[str, ...], **given: Any) -> int:
    """Open a shell, or run a command, in the environment of a stored result."""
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
    return shell(prefix, words, settings)
