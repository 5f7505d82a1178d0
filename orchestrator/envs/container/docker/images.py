"""Bring an image into the engine: pull it by its digest, or build it from a shipped Dockerfile."""

import os
import platform
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from orchestrator.catalog import registry
from orchestrator.catalog.references import Reference
from orchestrator.catalog.registry import ImageManifest, Repository
from orchestrator.envs import ownership
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.docker import leftovers
from orchestrator.envs.container.engine import BuildFailed, recipe
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.events import Stage
from orchestrator.model.size import show_size
from orchestrator.system import engine, inherit
from orchestrator.system.watch import Watch

Context = Mapping[str, Path | bytes | None]
"""A build context maps each path to a file, to the bytes of an executable, or to None for a folder."""


def identify(reference: Reference) -> ImageManifest:
    """Return the manifest that an image name refers to.

    As with `docker run`, a tag that the engine already has means the engine's image. The exception is a
    pulled `latest`, which is looked up again.
    """
    name = reference.digest or reference.tag or "latest"
    local = inspect(f"{reference.repository}{'@' if reference.digest else ':'}{name}")
    pulled = _pulled_as(local, reference) if local else None
    if local and (name != "latest" or not pulled):
        return ImageManifest(reference.digest or pulled or local["Id"])
    try:
        return Repository(reference).manifest(name)
    except (Trouble, Unmet) as error:
        if pulled:
            return ImageManifest(pulled)
        if not isinstance(error, Unmet | registry.Denied):
            # The engine may have a proxy, a certificate or an exemption from TLS that we lack.
            with suppress(Trouble), engine.connected() as api:
                login = registry.login(reference.registry)
                found = api.inspect_distribution(str(reference), login)  # type: ignore[no-untyped-call]
                return ImageManifest(found["Descriptor"]["digest"])
        raise


def present(reference: Reference, digest: str) -> str | None:
    """Return the engine's id for an image, if it has it. A locally built image has its id as its digest."""
    found = inspect(f"{reference.repository}@{digest}") or inspect(digest)
    return found["Id"] if found else None


def pull(reference: Reference, manifest: ImageManifest, watch: Watch) -> str:
    """Pull an image and return its id. Pulling by digest gets exactly that image and moves no tag."""
    watch.say(f"pulling {reference}", Stage.PULLING)
    sizes = {digest.partition(":")[2][:12]: size for digest, size in manifest.layers.items()}
    done: dict[str, int] = {}
    login = registry.login(reference.registry) or {}
    with engine.connected() as api:

        def events() -> Any:
            return api.pull(
                reference.repository, manifest.digest, stream=True, decode=True, auth_config=login
            )

        said = None
        for event in engine.follow(events, watch):
            if error := engine.error_in(event):
                raise Trouble(f"Pulling {reference} failed: {error}")
            layer = event.get("id", "")
            status = event.get("status")
            detail = event.get("progressDetail") or {}
            if status == "Downloading":
                sizes.setdefault(layer, detail.get("total", 0))
                done[layer] = detail.get("current", 0)
            elif status in ("Download complete", "Already exists"):
                done[layer] = sizes.get(layer, 0)
            if total := sum(sizes.values()):
                # In steps, as each is a line in a log that is not a terminal.
                percent = 100 * sum(done.values()) // total // 5 * 5
                if percent != said:
                    said = percent
                    if percent < 100:
                        watch.say(f"pulling {reference}, {percent}% of {show_size(total)}", Stage.PULLING)
                    else:
                        watch.say(f"unpacking {reference}")
    if found := present(reference, manifest.digest):
        return found
    raise Trouble(f"The engine pulled {reference}, but does not have it.")


def _pulled_as(image: dict[str, Any], reference: Reference) -> str | None:
    wanted = reference.repository.removeprefix("docker.io/").removeprefix("library/")
    names = (str(name).partition("@") for name in image.get("RepoDigests") or ())
    return next((digest for repository, _, digest in names if repository == wanted), None)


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
                labels={leftovers.BUILT_ON: platform.node()},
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
