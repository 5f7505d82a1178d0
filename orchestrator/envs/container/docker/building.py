"""Build an image from one of the shipped Dockerfiles."""

import os
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from orchestrator.envs import ownership
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.docker import leftovers
from orchestrator.envs.container.engine import BuildFailed, recipe
from orchestrator.model.addresses import without_credentials
from orchestrator.system import engine, inherit
from orchestrator.system.watch import Watch

Context = Mapping[str, Path | bytes | None]
"""A build context maps each path to a file, to the bytes of an executable, or to None for a folder."""


def inspect(name: str) -> dict[str, Any] | None:
    import docker.errors

    with engine.connected() as api:
        try:
            found: dict[str, Any] = api.inspect_image(name)  # type: ignore[no-untyped-call]
        except docker.errors.NotFound:
            return None
        return found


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
    """Build an image and return the log."""
    tag, log = leftovers.tag(cache.folder, item), ""
    ownership.claim(cache.folder / item)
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
                if error := engine.error_in(event):
                    raise BuildFailed(
                        error,
                        without_credentials(log.replace("\x1b[91m", "").replace("\x1b[0m", "")),
                    )
        except BaseException:
            leftovers.remove_unfinished(api, tag)
            raise
    return log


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
