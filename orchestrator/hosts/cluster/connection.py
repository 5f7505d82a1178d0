"""Dask's asynchronous client and scheduler, behind calls that any thread can make, and the job's TLS key."""

import asyncio
import json
import logging
import socket
import threading
import warnings
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import dask
from distributed import Client, Scheduler
from distributed.security import Security
from distributed.versions import VersionMismatchWarning

from orchestrator.hosts.cluster import service
from orchestrator.hosts.cluster.messages import Envelope
from orchestrator.model.errors import Trouble

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
SETTINGS = {
    "distributed.scheduler.work-stealing": False,
    # Python 3.11 can deadlock if a thread starts while the profiler reads the stacks, and we start many.
    "distributed.worker.profile.enabled": False,
}

Key = tuple[str, str]
"""A key is the private key and its certificate, both as PEM."""


class Loop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)


@contextmanager
def running_loop() -> Iterator[Loop]:
    """Run an event loop in a thread, and silence Dask's logs meanwhile. We report a lost worker ourselves."""
    loggers = [logging.getLogger(name) for name in ("distributed", "dask_jobqueue", "tornado")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)
    ready: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def wait() -> None:
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        ready.set_result((asyncio.get_running_loop(), over := asyncio.Event()))
        await over.wait()

    thread = threading.Thread(target=asyncio.run, args=(wait(),), daemon=True)
    thread.start()
    loop, over = ready.result()
    try:
        yield Loop(loop)
    finally:
        loop.call_soon_threadsafe(over.set)
        thread.join(5)
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate


class Connection:
    """A connection reaches the workers of one Dask scheduler."""

    def __init__(self, loop: Loop, address: str, security: Security | None) -> None:
        async def connect() -> Any:
            options = {"asynchronous": True, "set_as_default": False, "direct_to_workers": False}
            return await Client(address, security=security, timeout=15, **options)  # type: ignore[no-untyped-call]

        self._loop = loop
        try:
            self._client = loop.start(connect()).result()
        except (OSError, RuntimeError, TypeError) as error:
            raise Trouble(f"Cannot connect to the scheduler: {error}") from error

    def send(self, worker: str, envelope: Envelope, *, as_task: bool) -> Future[Envelope]:
        """Send a request to a worker. As a task, it holds a worker thread and is cancelled if this client dies."""

        async def ask() -> Any:
            if not as_task:
                return (await self._client.run(service.out_of_band, envelope, workers=[worker]))[worker]
            future = self._client.submit(service.as_task, envelope, workers=[worker], pure=False)
            try:
                return await future
            finally:
                future.release()

        return self._loop.start(ask())

    def subscribe(self, topic: str, callback: Callable[[Any], None]) -> None:
        async def start() -> None:
            self._client.subscribe_topic(topic, lambda event: callback(event[1]))

        self._loop.start(start()).result()

    def threads(self) -> dict[str, int]:
        """Return each worker's number of threads, keyed by its address."""

        async def ask() -> Any:
            return await self._client.nthreads()

        try:
            return dict(self._loop.start(ask()).result(60))
        except (OSError, AttributeError) as error:
            raise Trouble("The scheduler does not answer.") from error

    def close(self) -> None:
        async def close() -> None:
            await self._client.close()

        with suppress(OSError):
            self._loop.start(close()).result(5)


class _Scheduler(Scheduler):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Start no HTTP server, because Dask's would answer anyone without a certificate."""


class PrivateScheduler:
    """A Dask scheduler that serves one job. It listens only on loopback, until a queue's nodes need more."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.key = loop, new_tls_key()
        self._security = tls_security(self.key)

        async def start() -> Any:
            with dask.config.set(SETTINGS):
                return await _Scheduler(
                    host=LOOPBACK,
                    port=0,
                    protocol="tls",
                    security=self._security,
                    dashboard=False,
                    worker_ttl=90,
                )

        self._scheduler = loop.start(start()).result()
        self.port: int = self._scheduler.port
        self.connection = Connection(loop, self._scheduler.address, self._security)

    def listen(self, host: str | None) -> str:
        """Listen on this host's address too, or on all addresses if it is None. Return the address for workers."""
        name = host or socket.gethostname()

        async def listen() -> Any:
            await self._scheduler.listen(
                f"tls://{host or '0.0.0.0'}:0",
                default_host=name,  # else Dask finds one by a route to a public address
                allow_offload=False,
                handshake_overrides={"pickle-protocol": 4, "compression": None},
                **self._security.get_listen_args("scheduler"),  # type: ignore[no-untyped-call]
            )
            return self._scheduler.listeners[-1].get_host_port()[1]

        return f"tls://{name}:{self.loop.start(listen()).result()}"

    def address_of(self, name: str) -> str | None:
        """Return a worker's address, or None if it has not joined yet or has gone."""
        address: str | None = self._scheduler.aliases.get(name)
        return address

    def close(self) -> None:
        self.connection.close()
        with suppress(OSError):
            self.loop.start(self._scheduler.close()).result(5)


def new_tls_key() -> Key:
    """Make a key whose certificate is backdated.

    Dask's temporary certificate is valid only from this second, which shuts out a host whose clock is behind.

    Each job has its own, and its client, scheduler and workers trust only those who hold it.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "firstbad")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=2),
        not_valid_after=now + timedelta(days=90),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), certificate.public_bytes(pem).decode()


def tls_security(key: Key) -> Security:
    roles = {
        f"tls_{role}_{part}": text
        for role in ("client", "scheduler", "worker")
        for part, text in zip(("key", "cert"), key, strict=True)
    }
    return Security(require_encryption=True, tls_ca_file=key[1], **roles)  # type: ignore[no-untyped-call]


def key_to_line(key: Key) -> str:
    return json.dumps(key) + "\n"


def key_from_line(line: str) -> Key:
    private, certificate = json.loads(line)
    return private, certificate
