"""Connect to this machine's Docker engine."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from orchestrator.model.errors import Trouble, Unmet
from orchestrator.system.watch import Watch

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")
TIMEOUT = 600
"""Wait this many seconds for an answer. An engine that is unpacking a 20 GB image is slow."""


@contextmanager
def connected() -> Iterator["APIClient"]:
    """Yield a connection for one thread, and turn the engine's errors into Trouble."""
    import docker
    import requests

    address = os.environ.get("DOCKER_HOST", "")
    if address.startswith("ssh:"):
        raise Unmet(
            f"DOCKER_HOST is {address}, but a probe's files must be on the engine's own machine. "
            "Unset it, and name that machine in a --hosts file."
        )
    try:
        api = docker.from_env(version="auto", timeout=30).api
    except docker.errors.DockerException as error:
        raise Unmet(_why_unusable(str(error), address)) from None
    api.timeout = TIMEOUT
    try:
        yield api
    except docker.errors.APIError as error:
        raise Trouble(f"The Docker engine refused: {str(error.explanation or error).rstrip('.')}.") from error
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise Trouble(f"Lost the Docker engine: {error}") from error
    finally:
        api.close()


def error_in(event: Mapping[str, Any]) -> str | None:
    """Return the error that an event of a pull or a build reports. Docker has deprecated the plain `error`."""
    message: str | None = (event.get("errorDetail") or {}).get("message") or event.get("error")
    return message


def follow(start: Callable[[], Iterable[T]], watch: Watch) -> Iterator[T]:
    """Yield the events of a pull or a build. A thread reads them, because the SDK cannot be cancelled."""
    events: queue.SimpleQueue[tuple[T] | Exception | None] = queue.SimpleQueue()
    abandoned = threading.Event()

    def read() -> None:
        try:
            for event in start():
                if abandoned.is_set():
                    break
                events.put((event,))
        except Exception as error:
            events.put(error)
        events.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            watch.check()
            try:
                found = events.get(timeout=0.1)
            except queue.Empty:
                continue
            if found is None:
                return
            if isinstance(found, Exception):
                raise Trouble(f"The Docker engine failed: {getattr(found, 'explanation', None) or found}")
            yield found[0]
    finally:
        abandoned.set()


def _why_unusable(error: str, address: str) -> str:
    place = f" at {address}" if address else ""
    if "Permission denied" in error:
        return (
            f"You may not use the Docker engine{place}. Join its group with `sudo usermod -aG docker $USER` "
            "and log in again, or point DOCKER_HOST at a rootless engine."
        )
    if any(sign in error for sign in ("No such file", "Connection refused")):
        return (
            f"No Docker engine is running{place}. Install or start Docker, or point DOCKER_HOST at an engine."
        )
    return (
        f"The Docker engine{place} cannot be used: {error.rstrip('.')}. Check DOCKER_HOST and `docker info`."
    )
