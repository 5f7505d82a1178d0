import click

from orchestrator.cli import options

LARGEST = 10


@click.group("cache", invoke_without_command=True)
@options.as_json
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """Show or free the disk space that the cache uses."""
    if ctx.invoked_subcommand is None:
        _show(as_json=as_json)


@command.command()
@click.option("--envs", is_flag=True, help="Only the environments: keep downloads and bytecode.")
@click.option("--bytecode", is_flag=True, help="The environments and the bytecode: keep downloads.")
def clear(envs: bool, bytecode: bool) -> None:
    """Remove all that is not in use. Stored results stay, and so do the images that Docker pulled."""
    from orchestrator.envs.cache import Cache

    cache = Cache()
    cache.clear(
        lambda item: not (envs or bytecode) or item.name.startswith(("envs/", "images/", "overlays/"))
    )
    if bytecode:
        cache.forget_bytecode()
    _show()


@command.command()
def trim() -> None:
    """Evict the least recently used until the cache is within FIRSTBAD_DISK_BUDGET."""
    from orchestrator.envs.cache import Cache

    Cache().trim()
    _show()


def _show(*, as_json: bool = False) -> None:
    from orchestrator.cli.terminal import say, say_json, say_table
    from orchestrator.envs.cache import Cache
    from orchestrator.model.size import MB, show_size

    cache = Cache(to_read=True)
    items = cache.items()
    used = sum(item.size for item in items)
    if as_json:
        listed = [{"name": item.name, "size": item.size} for item in items]
        say_json({"folder": str(cache.folder), "used": used, "budget": cache.budget(used), "items": listed})
        return
    say(f"{show_size(used)} of a {show_size(cache.budget(used))} budget, in {cache.folder}", "bold")
    kinds: dict[str, list[int]] = {}
    for item in items:
        kinds.setdefault(item.name.partition("/")[0], []).append(item.size)
    say_table([(kind, str(len(sizes)), show_size(sum(sizes))) for kind, sizes in sorted(kinds.items())])
    if large := [
        item for item in sorted(items, key=lambda item: -item.size)[:LARGEST] if item.size > 50 * MB
    ]:
        say("Largest", "bold")
        say_table([(show_size(item.size), item.name) for item in large])
    if (cache.folder / "surveys").exists():
        say(
            "Images that Docker pulled are not counted and never removed. `docker images --digests` lists them.",
            "dim",
        )
