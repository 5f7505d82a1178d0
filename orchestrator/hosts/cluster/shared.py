"""Borrow the workers of a Dask scheduler that someone else started, and leave them running afterwards."""

import threading
import time
from dataclasses import replace
from urllib.parse import urlsplit

from distributed.security import Security

from orchestrator.hosts.cluster.connection import Connection, Loop
from orchestrator.hosts.cluster.messages import WorkerSettings
from orchestrator.hosts.cluster.provider import Worker
from orchestrator.model.errors import Trouble
from orchestrator.spec.hosts import DaskTable
from orchestrator.system.watch import Watch


class SharedScheduler:
    queued = False

    def __init__(self, table: DaskTable, loop: Loop) -> None:
        self.table, self.name = table, urlsplit(table.address).netloc
        self._loop = loop
        self._connection: Connection | None = None
        self._threads: dict[str, int] = {}
        self._asked = 0.0
        self._borrowed: set[str] = set()
        self._mutex = threading.RLock()

    @property
    def max_workers(self) -> int:
        return max(1, len(self._threads))

    def settings(self, defaults: WorkerSettings) -> WorkerSettings:
        return replace(defaults, name=f"{self.name}@{{node}}", variables={}, defaults={})

    def start(self, watch: Watch) -> Worker:
        with self._mutex:
            watch.say("connecting")
            self._connection = self._connection or Connection(
                self._loop, self.table.address, self._security()
            )
            workers = self._workers(age=0)
            address = min(workers.keys() - self._borrowed, default=None)
            if not address:
                raise Trouble("The scheduler has no workers.")
            self._borrowed.add(address)

        def gone() -> str | None:
            try:
                return None if address in self._workers(age=0.5) else "Its worker left the scheduler."
            except Trouble as error:
                return str(error)

        return Worker(
            self._connection, address, gone, lambda: self._borrowed.discard(address), workers[address]
        )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _workers(self, age: float) -> dict[str, int]:
        with self._mutex:
            assert self._connection
            if time.monotonic() >= self._asked + age:
                self._threads, self._asked = self._connection.threads(), time.monotonic()
            return self._threads

    def _security(self) -> Security | None:
        if not self.table.address.startswith("tls:"):
            return None
        given = {
            "tls_ca_file": self.table.ca_file,
            "tls_client_cert": self.table.cert,
            "tls_client_key": self.table.key,
        }
        return Security(require_encryption=True, **{key: file for key, file in given.items() if file})  # type: ignore[no-untyped-call]
