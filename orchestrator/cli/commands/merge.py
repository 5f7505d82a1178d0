from pathlib import Path

import click

from orchestrator.cli import options


@click.command("merge")
@click.argument("stores", nargs=-1, required=True, type=options.PATH)
def command(stores: tuple[Path, ...]) -> None:
    """Copy other stores' results into this one, such as those of the shards of a run."""
    from contextlib import ExitStack

    from orchestrator.store.store import Store

    with ExitStack() as stack:
        others = [stack.enter_context(Store(folder, create=False)) for folder in stores]
        store = stack.enter_context(Store())
        for other in others:
            store.merge(other)
    click.echo(f"Merged {len(others)} into {store.folder}.")
