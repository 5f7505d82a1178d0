"""Label our containers and images, and remove those that are no longer in use."""

import fcntl
import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.plain import digest
from orchestrator.system import engine, folders

if TYPE_CHECKING:
    from docker import APIClient

OWNER = "firstbad.owner"
BUILT_ON = "firstbad.host"
UNFINISHED = "firstbad.unfinished"


def labels(control: Path, scratch: Sequence[Path]) -> dict[str, str]:
    """Return the labels for a container. They name its owner, and the folders that are removed with it."""
    return {OWNER: json.dumps([platform.node(), os.getuid(), str(control), *map(str, scratch)])}


def image_item(*parts: object) -> str:
    """Return the cache name of an image that we build. It depends on the engine, as hosts may share a cache."""
    return f"images/{digest(platform.node(), os.environ.get('DOCKER_HOST'), parts)[:24]}"


def tag(cache: Path, item: str = "") -> str:
    """Return an item's image tag, or without an item the repository.

    The registry's name is invalid on purpose, so these images are never pulled or pushed.
    """
    return f"firstbad.invalid/{digest(str(cache))[:12]}" + item.replace("images/", ":")


def remove_image(cache: Path, item: str) -> None:
    """Remove an item's image. If the engine cannot be reached, a later sweep removes it."""
    with suppress(Trouble, Unmet), engine.connected() as api:
        _remove(api, tag(cache, item))


def remove_unfinished(api: "APIClient", name: str) -> None:
    for image in api.images(filters={"label": f"{UNFINISHED}={name}", "dangling": True}):
        _remove(api, image["Id"])


def sweep(cache: Path) -> None:
    """Remove the containers of commands that were killed, and the images that have left this cache."""
    import docker.errors

    with engine.connected() as api:
        for container in api.containers(all=True, filters={"label": OWNER}):
            with suppress(docker.errors.APIError, ValueError):
                host, user, control, *scratch = json.loads(container["Labels"][OWNER])
                # An image that was committed from one of ours passes the label on, but not the name.
                ours = (host, user) == (platform.node(), os.getuid())
                if (
                    ours
                    and container["Names"] == [f"/{Path(control).name}"]
                    and _is_dead(Path(control), is_running=container["State"] == "running")
                ):
                    api.remove_container(container["Id"], force=True, v=True)
                    for folder in map(Path, scratch):
                        folders.sweep(folder.parent)

        def is_gone(name: str) -> bool:
            repository, _, item = name.rpartition(":")
            return repository == tag(cache) and not (cache / "images" / item).exists()

        for image in api.images(tag(cache)):
            # Another host that shares the engine may have a cache of its own at the same path.
            if (image["Labels"] or {}).get(BUILT_ON, platform.node()) == platform.node():
                for name in filter(is_gone, image["RepoTags"] or ()):
                    _remove(api, name)
        for image in api.images(filters={"label": UNFINISHED, "dangling": True}):
            if is_gone(image["Labels"][UNFINISHED]):
                _remove(api, image["Id"])


def _is_dead(control: Path, *, is_running: bool) -> bool:
    try:
        with (control / "alive").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        # A job with a private /tmp has folders that we cannot see. A dead job's container stops by itself.
        return isinstance(error, FileNotFoundError) and not is_running
    return True


def _remove(api: "APIClient", name: str) -> None:
    """Remove an image, unless a container still uses it."""
    import docker.errors

    with suppress(docker.errors.APIError):
        api.remove_image(name)
