"""Providers, which start the workers for one entry of the hosts file: an ssh host, a queue or a Dask scheduler."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.hosts.cluster.messages import Envelope, WorkerSettings
from orchestrator.spec.hosts import SiteTable
from orchestrator.system.watch import Watch


class Transport(Protocol):
    """A transport carries requests to workers, and brings back their progress events."""

    def send(self, worker: str, envelope: Envelope, *, as_task: bool) -> Future[Envelope]: ...

    def subscribe(self, topic: str, callback: Callable[[Any], None]) -> None: ...


@dataclass(frozen=True)
class Worker:
    """A handle on a worker that has joined its scheduler."""

    transport: Transport
    address: str
    gone: Callable[[], str | None]
    """Returns the reason why the worker has gone, or None while it is there."""
    release: Callable[[], None]
    threads: int | None = None


class WorkerProvider(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def table(self) -> SiteTable: ...

    @property
    def queued(self) -> bool:
        """Return True if a worker may take hours to start, and costs something to keep."""

    @property
    def max_workers(self) -> int:
        """Return the most workers that may run at once."""

    def settings(self, defaults: WorkerSettings) -> WorkerSettings: ...

    def start(self, watch: Watch) -> Worker:
        """Start one more worker and wait for it to join. Raise Trouble if it does not."""

    def close(self) -> None: ...
