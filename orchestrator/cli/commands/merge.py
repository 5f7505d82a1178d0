from pathlib import Path

import click

from orchestrator.cli import options


@click.command("merge")
@click.argument("stores", nargs=-1, required=True, type=options.PATH)
def command(stores: tuple[Path, ...]) -> None:
    """Copy results from other stores, such as the shards of a run."""
    from contextlib import ExitStack

    from orchestrator.model.phrases import counted
    from orchestrator.store.store import Store, store_at

    with ExitStack() as stack:
        others = [stack.enter_context(Store(store_at(path), create=False)) for path in stores]
        store = stack.enter_context(Store())
        added = sum(map(store.merge, others))
    click.echo(f"Merged {counted(len(others), 'store')} into {store.folder}: {counted(added, 'new probe')}.")
