"""What the roster needs of an entry in the hosts file."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from orchestrator.hosts.cluster.calls import Envelope, Terms
from orchestrator.spec.hosts import SiteTable
from orchestrator.system.watch import Watch


class Wire(Protocol):
    def send(self, worker: str, envelope: Envelope, *, as_task: bool) -> Future[Envelope]: ...

    def follow(self, topic: str, hear: Callable[[Any], None]) -> None: ...


@dataclass(frozen=True)
class Worker:
    """One that has joined its scheduler."""

    wire: Wire
    address: str
    gone: Callable[[], str | None]
    """Why it is no longer there, if it is not."""
    release: Callable[[], None]
    threads: int | None = None


class Source(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def table(self) -> SiteTable: ...

    @property
    def queued(self) -> bool:
        """Whether a worker may take hours to come, and costs something to keep."""

    @property
    def most(self) -> int:
        """Workers at once."""

    def terms(self, usual: Terms) -> Terms: ...

    def start(self, watch: Watch) -> Worker:
        """Waits for one more worker. Raises Trouble."""

    def close(self) -> None: ...
