"""Knowing our own containers and images from all others, and removing those that nothing uses any more."""

import fcntl
import json
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.plain import digest
from orchestrator.system import engine, folders

if TYPE_CHECKING:
    from docker import APIClient

OWNER = "firstbad.owner"
UNFINISHED = "firstbad.unfinished"


@contextmanager
def owning(control: Path, scratch: Sequence[Path]) -> Iterator[dict[str, str]]:
    """The labels of a container that stays ours while this lasts. They name the folders that go with it."""
    with (control / "alive").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield {OWNER: json.dumps([platform.node(), os.getuid(), str(control), *map(str, scratch)])}


def image_item(*parts: object) -> str:
    """The name in the cache of an image that we build. Hosts may share a cache, but not an engine."""
    return f"images/{digest(platform.node(), os.environ.get('DOCKER_HOST'), parts)[:24]}"


def tag(cache: Path, item: str = "") -> str:
    """Without an item, the repository. No registry can have its name, so nothing is ever pulled or pushed."""
    return f"firstbad.invalid/{digest(str(cache))[:12]}" + item.replace("images/", ":")


def remove_image(cache: Path, item: str) -> None:
    """If the engine cannot be reached now, a later sweep does it."""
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
                if ours and container["Names"] == [f"/{Path(control).name}"] and _is_dead(Path(control)):
                    api.remove_container(container["Id"], force=True, v=True)
                    for folder in map(Path, (control, *scratch)):
                        if folder.name.startswith("firstbad-"):
                            folders.remove(folder)

        def is_gone(name: str) -> bool:
            repository, _, item = name.rpartition(":")
            return repository == tag(cache) and not (cache / "images" / item).exists()

        for image in api.images(tag(cache)):
            for name in filter(is_gone, image["RepoTags"] or ()):
                _remove(api, name)
        for image in api.images(filters={"label": UNFINISHED, "dangling": True}):
            if is_gone(image["Labels"][UNFINISHED]):
                _remove(api, image["Id"])


def _is_dead(control: Path) -> bool:
    try:
        with (control / "alive").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _remove(api: "APIClient", name: str) -> None:
    """Never by force, so that an image stays while a container of the user's has it."""
    import docker.errors

    with suppress(docker.errors.APIError):
        api.remove_image(name)
