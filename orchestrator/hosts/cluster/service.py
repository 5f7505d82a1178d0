"""Answer a worker's requests. Hand them to a `LocalHost`, as a job without a hosts file does."""

import asyncio
import os
import platform
import shutil
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts import set_up
from orchestrator.hosts.cluster import code, file_sync
from orchestrator.hosts.cluster.messages import (
    Call,
    Envelope,
    ErrorInfo,
    Health,
    Reply,
    WorkerInfo,
    WorkerSettings,
)
from orchestrator.hosts.local import LocalHost
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import FirstbadError, Trouble, Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Target
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import from_json, to_json
from orchestrator.model.recipe import Indexes
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

SIGNAL_SPREAD = 0.5
"""A queued worker waits this many seconds before it reports a failure.

A queue that ends a job signals its processes one by one, and may reach the probe before it reaches the worker.
"""

_sessions: dict[str, "Session"] = {}


def as_task(envelope: Envelope) -> Envelope:
    """Answer a request as a Dask task.

    Dask cannot stop a thread. It only marks the task as cancelled when the client releases it or dies, so the work
    has to poll for that.
    """
    from distributed import get_worker
    from distributed.core import Status

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    ending = (Status.closing, Status.closed)
    return _answer(envelope, worker, lambda: task.state == "cancelled" or worker.status in ending)


async def out_of_band(envelope: Envelope, dask_worker: Any) -> Envelope:
    """Answer a request in a new thread, so that a `cancel` never queues behind the work that it cancels."""
    thread = ThreadPoolExecutor(1)
    try:
        return await asyncio.wrap_future(thread.submit(_answer, envelope, dask_worker, lambda: False))
    finally:
        thread.shutdown(wait=False)


def close_all() -> None:
    for session in list(_sessions.values()):
        session.stop()


def _answer(envelope: Envelope, worker: Any, abandoned: Callable[[], bool]) -> Envelope:
    back: dict[str, str] = {}
    try:
        request = from_json(Call, envelope.text)
        if request.settings:
            _sessions[request.session] = Session(request.settings)
        if not (session := _sessions.get(request.session)):
            raise Trouble("The worker has restarted.")
        if request.repositories:
            moves = {
                path: quote(str(session.snapshots.folder / name))
                for path, name in request.repositories.items()
            }
            request = from_json(Call, file_sync.redirected(envelope.text, moves))
            back = {there: here for here, there in moves.items()}
        if request.verb == "close":
            del _sessions[request.session]
        reply = session.answer(
            request,
            envelope.attachment,
            lambda doing, stage: worker.log_event(request.session, [request.id, doing, stage.value]),
            abandoned,
        )
    except (FirstbadError, OSError) as error:
        reply = Reply(ErrorInfo.of(error))
    except Exception as error:
        # Not its message, which may quote the request and its secrets.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}, line {frame.lineno}"
        reply = Reply(ErrorInfo("Trouble", f"The worker met a {type(error).__name__} in {where}."))
    return Envelope(file_sync.redirected(to_json(reply), back))


class Session:
    """A session serves one client's job. A worker of a shared scheduler may have several."""

    def __init__(self, settings: WorkerSettings) -> None:
        if settings.code and settings.code != code.digest():
            raise Trouble("Its firstbad is not the same as this machine's. Install the same one there.")
        self._settings = settings
        os.environ.update(settings.defaults | dict(os.environ) | settings.variables)
        self._cache = Cache(_folder(settings.cache), settings.budget)
        self._catalog = Catalog(_usable(settings.indexes), self._cache.folder)
        name = settings.name.replace("{node}", platform.node().partition(".")[0])
        self._host = LocalHost(
            self._catalog, self._cache, settings.slots, name, settings.engine, settings.most_slots
        )
        self.snapshots = Snapshots(self._cache.folder)
        self._cancelled: dict[str, threading.Event] = {}
        self._running = 0
        self._change = threading.Condition()
        self._stopped = False
        self._arriving: dict[str, IO[bytes]] = {}
        self._holding = ExitStack()
        self._holding.enter_context(self._cache.in_use())

    def answer(
        self,
        request: Call,
        attachment: bytes,
        say: Callable[[str, Stage], None],
        abandoned: Callable[[], bool],
    ) -> Reply:
        match request.verb:
            case "cancel":
                # It may overtake the request that it cancels.
                self._cancelled.setdefault(request.names[0], threading.Event()).set()
            case "close":
                self.stop()
                self._host.close()
            case "ping":
                os.statvfs(self._cache.folder)  # A host is hung just as well if only its file system is.
            case "receive":
                self._receive(request, attachment)
            case _:
                if lacks := tuple(name for name in request.snapshots if not self.snapshots.has(name)):
                    return Reply(lacks=lacks)
                return self._watched(request, say, abandoned)
        return Reply()

    def stop(self) -> None:
        """Cancel the running probes and wait for them to end, so that their containers are removed."""
        with self._change:
            self._stopped = True
            for event in list(self._cancelled.values()):
                event.set()
            self._change.wait_for(lambda: not self._running, 10)
            self._holding.close()

    def _watched(
        self, request: Call, say: Callable[[str, Stage], None], abandoned: Callable[[], bool]
    ) -> Reply:
        cancelled = self._cancelled.setdefault(request.id, threading.Event())
        done, last_said = threading.Event(), ""

        def tell(doing: str, stage: Stage) -> None:
            nonlocal last_said
            if doing != last_said:
                last_said = doing
                say(doing, stage)

        def guard() -> None:
            while not done.wait(0.2):
                if abandoned():
                    cancelled.set()

        with self._change:
            self._running += 1
            if self._stopped:
                cancelled.set()
        threading.Thread(target=guard, daemon=True).start()
        try:
            watch = Watch(tell, cancelled)
            watch.check()
            return self._work(request, watch)
        finally:
            done.set()
            with self._change:
                del self._cancelled[request.id]
                self._running -= 1
                self._change.notify_all()

    def _work(self, request: Call, watch: Watch) -> Reply:
        host, machine = self._host, self._host.machine
        if request.python and request.verb != "target":
            with suppress(Unmet):
                host.target(machine, request.python, None, watch)
        match request:
            case Call("open"):
                return Reply(info=self._info())
            case Call("inspect"):
                return Reply(health=self._health(request.names))
            case Call("fingerprint"):
                return Reply(texts={path: file_sync.fingerprint(path) for path in request.names})
            case Call("stamps"):
                return Reply(texts=host.stamps(machine, request.names, watch))
            case Call("target"):
                return Reply(target=host.target(machine, request.python, request.image, watch))
            case Call("resolve", recipe=recipe, target=target) if recipe and target:
                return Reply(lock=host.resolve(machine, recipe, self._here(target), watch))
            case Call("missing", lock=lock) if lock:
                return Reply(sizes=host.missing(machine, lock))
            case Call("fetch", lock=lock) if lock:
                host.fetch(machine, lock, watch)
                return Reply()
            case Call("read", lock=lock) if lock:
                return Reply(texts=host.read(machine, lock, request.names, watch))
            case Call("probe", order=order) if order:
                result = host.probe(machine, order, watch)
                if self._settings.preemptible and result.outcome is not Outcome.PASS:
                    watch.sleep(SIGNAL_SPREAD)
                return Reply(result=result, portion=host.learnt(order))
        raise AssertionError(request.verb)

    def _info(self) -> WorkerInfo:
        host = self._host
        info = WorkerInfo(
            host.machine,
            host.slots,
            tuple(host.interpreters(host.machine)),
            str(self._cache.folder),
            most_slots=host.most_slots,
        )
        try:
            return replace(info, engine=host.containers.describe())
        except (Unmet, Trouble) as error:
            return replace(info, engine_problem=str(error))

    def _here(self, target: Target) -> Target:
        """Return the target with this host's path to its Python. Another host may have described it."""
        found = [
            interpreter
            for interpreter in self._host.interpreters(self._host.machine)
            if interpreter.build == target.interpreter.build
        ]
        return replace(target, interpreter=found[0]) if found and not target.image else target

    def _receive(self, request: Call, chunk: bytes) -> None:
        (transfer,) = request.names
        if transfer not in self._arriving:
            self._arriving[transfer] = tempfile.TemporaryFile(dir=self._cache.folder)  # noqa: SIM115
        self._arriving[transfer].write(chunk)
        for name in request.snapshots:
            with self._arriving.pop(transfer) as packed:
                packed.seek(0)
                self.snapshots.unpack(name, packed)

    def _health(self, packages: tuple[str, ...]) -> Health:
        used, problem = sum(item.size for item in self._cache.items()), None
        try:
            for name in packages:
                self._catalog.releases(name)
        except Trouble as error:
            problem = str(error)
        shell = set_up.describe(self._host.interpreters(self._host.machine))
        return Health(used, self._cache.budget(used), shutil.which("git"), problem, shell)


def _folder(given: str | None) -> Path | None:
    if given and "$" in (expanded := os.path.expandvars(given)):
        raise Trouble(f"The cache is {expanded}, but that variable is not set there.")
    return Path(expanded).expanduser().resolve() if given else None


def _usable(indexes: Indexes) -> Indexes:
    """Check that this host can reach the client's index folders. Without one, it would call cells uninstallable."""
    for url in indexes.urls:
        if url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).is_dir():
            raise Trouble(
                f"The index {without_credentials(url)} is a folder that it does not have. "
                "Copy it there, or choose other indexes with --index."
            )

    def here(file: str | None, variable: str) -> str | None:
        return file if os.access(file or "", os.R_OK) else os.environ.get(variable)

    bundle, client = here(indexes.ca_bundle, "SSL_CERT_FILE"), here(indexes.client_cert, "SSL_CLIENT_CERT")
    return replace(indexes, ca_bundle=bundle, client_cert=client)
