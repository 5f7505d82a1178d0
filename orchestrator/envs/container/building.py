"""Build an image from one of the shipped Dockerfiles, and record it in the cache."""

import os
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from orchestrator.envs.cache import Cache
from orchestrator.envs.container import leftovers
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble
from orchestrator.system import engine, folders, inherit
from orchestrator.system.watch import Watch

Context = Mapping[str, Path | bytes | None]
"""A build context maps each path to a file, to the bytes of an executable, or to None for a folder."""


class BuildFailed(Trouble):
    def __init__(self, error: str, log: str) -> None:
        last = [
            line for line in log.splitlines() if line.strip() and not line.startswith((" ---", "Removing"))
        ]
        super().__init__(f"Building the image failed: {' '.join(last[-2:])[-300:]} ({error[-100:]}).")
        self.log = log


def recipe(name: str) -> Path:
    return folders.shipped("Dockerfiles") / f"{name}.Dockerfile"


def inspect(name: str) -> dict[str, Any] | None:
    import docker.errors

    with engine.connected() as api:
        try:
            found: dict[str, Any] = api.inspect_image(name)  # type: ignore[no-untyped-call]
        except docker.errors.NotFound:
            return None
        return found


def is_built(cache: Cache, item: str) -> bool:
    """Return whether the image is in the cache and still in the engine, where the user may prune it."""
    return cache.has(item) and inspect(leftovers.tag(cache.folder, item)) is not None


def build(
    cache: Cache,
    item: str,
    name: str,
    arguments: Mapping[str, str],
    context: Context,
    watch: Watch,
    *,
    network: bool,
) -> str:
    """Build an image and return the log. The caller leases the item, checks the image and calls `keep`."""
    tag, log = leftovers.tag(cache.folder, item), ""
    (cache.folder / item).mkdir(exist_ok=True)
    # The engine leaves these out of an image's history.
    proxies = inherit.inherited(
        "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"
    )
    with engine.connected() as api:
        _withhold_logins(api)

        def events() -> Any:
            return api.build(
                fileobj=cast(IO[bytes], _archive({"Dockerfile": recipe(name), **context})),
                custom_context=True,
                tag=tag,
                buildargs={**arguments, "ITEM": tag, **(proxies if network else {})},
                network_mode="host" if network else "none",
                use_config_proxy=network,
                nocache=True,
                rm=True,
                forcerm=True,
                decode=True,
            )

        try:
            for event in engine.follow(events, watch):
                log += event.get("stream", "")
                if "error" in event:
                    raise BuildFailed(
                        event["error"],
                        without_credentials(log.replace("\x1b[91m", "").replace("\x1b[0m", "")),
                    )
        except BaseException:
            leftovers.remove_unfinished(api, tag)
            raise
    return log


def keep(cache: Cache, item: str, base: str, links: Sequence[str] = ()) -> None:
    """Record the image in the cache, with the size that it adds to its base."""
    whole, below = (
        (inspect(name) or {}).get("Size", 0) for name in (leftovers.tag(cache.folder, item), base)
    )
    cache.record(item, max(whole - below, 4096), links)


def _withhold_logins(api: Any) -> None:
    """Stop the SDK from running every credential helper, any of which can fail. A build pulls nothing."""
    from docker.auth import AuthConfig

    api._auth_configs = AuthConfig({"auths": {"firstbad.invalid": {}}})


def _archive(context: Context) -> Iterator[bytes]:
    """Stream the context as a tar archive, to avoid writing another copy of torch to disk."""
    for name, content in context.items():
        entry = tarfile.TarInfo(name)
        entry.mode = 0o755
        if content is None:
            entry.type = tarfile.DIRTYPE
            yield entry.tobuf()
        elif isinstance(content, bytes):
            entry.size = len(content)
            yield entry.tobuf() + content + bytes(-entry.size % tarfile.BLOCKSIZE)
        else:
            with content.open("rb") as file:
                status = os.fstat(file.fileno())
                entry.size, entry.mtime = status.st_size, int(status.st_mtime)
                entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
                yield entry.tobuf()
                yield from iter(lambda: file.read(1 << 20), b"")
            if padding := -entry.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
