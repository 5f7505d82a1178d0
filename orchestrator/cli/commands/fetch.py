from dataclasses import asdict
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.exits import Exit


@click.command("fetch")
@click.argument("matrix", type=click.Path())
@options.index
@options.yes
@options.as_json
def command(matrix: str, as_json: bool, **given: Any) -> int:
    """Download what a matrix needs, for nodes without internet.

    It also builds source distributions. The nodes must share this cache.
    """
    from orchestrator.cli.progress import open_settings
    from orchestrator.cli.terminal import say, say_json
    from orchestrator.matrix.fetch import fetch
    from orchestrator.model.cell import describe
    from orchestrator.model.outcome import Outcome
    from orchestrator.model.phrases import counted

    with open_settings(given) as settings:
        fetched = fetch(matrix, settings=settings)
    if as_json:
        say_json({**asdict(fetched), "cache": str(fetched.cache)})
    else:
        for cell in fetched.left:
            say(f"{cell.outcome}  {cell.case}: {describe(cell.cell)}  {cell.detail}")
        say(f"{fetched.cache} has all that is needed for {counted(fetched.ready, 'cell')}.", "bold")
    return Exit.INCOMPLETE if any(cell.outcome is Outcome.ERROR for cell in fetched.left) else Exit.OK
