"""A worker's side: each call goes to a LocalHost, the same that runs probes without a hosts file."""

import asyncio
import os
import platform
import shutil
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.cluster import belongings, code
from orchestrator.hosts.cluster.calls import Call, Envelope, Facts, Health, Refusal, Reply, Terms
from orchestrator.hosts.local import LocalHost
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import FirstbadError, Trouble, Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Target
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import from_json, to_json
from orchestrator.model.recipe import Indexes
from orchestrator.system import engine
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

SIGNAL_SPREAD = 0.5
"""Seconds. A queue that ends a job signals its processes one by one, and may reach the probe before us."""

_sessions: dict[str, "Session"] = {}


def as_task(envelope: Envelope) -> Envelope:
    """Dask cannot stop a thread. It only marks the task, when its client lets go of it or dies."""
    from distributed import get_worker
    from distributed.core import Status

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    ending = (Status.closing, Status.closed)
    return _answer(envelope, worker, lambda: task.state == "cancelled" or worker.status in ending)


async def out_of_band(envelope: Envelope, dask_worker: Any) -> Envelope:
    """Each in a new thread, so that a `cancel` never queues behind the work that it is meant for."""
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
        call = from_json(Call, envelope.text)
        if call.terms:
            _sessions[call.session] = Session(call.terms)
        if not (session := _sessions.get(call.session)):
            raise Trouble("The worker has restarted.")
        if call.repositories:
            moves = {
                path: quote(str(session.snapshots.folder / name)) for path, name in call.repositories.items()
            }
            call = from_json(Call, belongings.redirected(envelope.text, moves))
            back = {there: here for here, there in moves.items()}
        if call.verb == "close":
            del _sessions[call.session]
        reply = session.answer(
            call,
            envelope.attachment,
            lambda doing, stage: worker.log_event(call.session, [call.id, doing, stage.value]),
            abandoned,
        )
    except (FirstbadError, OSError) as error:
        reply = Reply(Refusal.of(error))
    except Exception as error:
        # Not its message, which may quote the call.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(frame.filename).name}, line {frame.lineno}"
        reply = Reply(Refusal("Trouble", f"The worker met a {type(error).__name__} in {where}."))
    return Envelope(belongings.redirected(to_json(reply), back))


class Session:
    """One client's job. A worker of a shared scheduler may serve several."""

    def __init__(self, terms: Terms) -> None:
        if terms.code and terms.code != code.digest():
            raise Trouble("Its firstbad is not the same as this machine's. Install the same one there.")
        self._terms = terms
        os.environ.update(terms.variables)
        self._cache = Cache(_folder(terms.cache), terms.budget)
        self._catalog = Catalog(_usable(terms.indexes), self._cache.folder)
        name = terms.name.replace("{node}", platform.node().partition(".")[0])
        self._host = LocalHost(self._catalog, self._cache, terms.slots, name)
        self.snapshots = Snapshots(self._cache.folder)
        self._cancelled: dict[str, threading.Event] = {}
        self._running = 0
        self._change = threading.Condition()
        self._stopped = False
        self._arriving: dict[str, IO[bytes]] = {}

    def answer(
        self, call: Call, attachment: bytes, say: Callable[[str, Stage], None], abandoned: Callable[[], bool]
    ) -> Reply:
        match call.verb:
            case "cancel":
                # It may overtake the call that it is for.
                self._cancelled.setdefault(call.names[0], threading.Event()).set()
            case "close":
                self.stop()
                self._host.close()
            case "receive":
                self._receive(call, attachment)
            case _:
                if lacks := tuple(name for name in call.snapshots if not self.snapshots.has(name)):
                    return Reply(lacks=lacks)
                return self._watched(call, say, abandoned)
        return Reply()

    def stop(self) -> None:
        """Ends the probes in good order, which also removes their containers."""
        with self._change:
            self._stopped = True
            for event in list(self._cancelled.values()):
                event.set()
            self._change.wait_for(lambda: not self._running, 10)

    def _watched(self, call: Call, say: Callable[[str, Stage], None], abandoned: Callable[[], bool]) -> Reply:
        cancelled, done, said = (
            self._cancelled.setdefault(call.id, threading.Event()),
            threading.Event(),
            [""],
        )

        def tell(doing: str, stage: Stage) -> None:
            if doing != said[0]:
                said[0] = doing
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
            return self._work(call, watch)
        finally:
            done.set()
            with self._change:
                del self._cancelled[call.id]
                self._running -= 1
                self._change.notify_all()

    def _work(self, call: Call, watch: Watch) -> Reply:
        host, machine = self._host, self._host.machine
        if call.python and call.verb != "target":
            with suppress(Unmet):
                host.target(machine, call.python, None, watch)
        match call:
            case Call("open"):
                interpreters = tuple(host.interpreters(machine))
                return Reply(
                    facts=Facts(machine, host.slots, interpreters, str(self._cache.folder), _engine())
                )
            case Call("inspect"):
                return Reply(health=self._health(call.names))
            case Call("measure"):
                return Reply(texts={path: belongings.measure(path) for path in call.names})
            case Call("target"):
                return Reply(target=host.target(machine, call.python, call.image, watch))
            case Call("resolve", recipe=recipe, target=target) if recipe and target:
                return Reply(lock=host.resolve(machine, recipe, self._here(target), watch))
            case Call("missing", lock=lock) if lock:
                return Reply(sizes=host.missing(machine, lock))
            case Call("fetch", lock=lock) if lock:
                host.fetch(machine, lock, watch)
                return Reply()
            case Call("read", lock=lock) if lock:
                return Reply(texts=host.read(machine, lock, call.names, watch))
            case Call("probe", order=order) if order:
                result = host.probe(machine, order, watch)
                if self._terms.preemptible and result.outcome is not Outcome.PASS:
                    watch.sleep(SIGNAL_SPREAD)
                return Reply(result=result)
        raise AssertionError(call.verb)

    def _here(self, target: Target) -> Target:
        """Another host may have described it, and keep the same Python elsewhere."""
        found = [
            one
            for one in self._host.interpreters(self._host.machine)
            if one.build == target.interpreter.build
        ]
        return replace(target, interpreter=found[0]) if found and not target.image else target

    def _receive(self, call: Call, piece: bytes) -> None:
        (transfer,) = call.names
        if transfer not in self._arriving:
            self._arriving[transfer] = tempfile.TemporaryFile(dir=self._cache.folder)  # noqa: SIM115
        self._arriving[transfer].write(piece)
        for name in call.snapshots:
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
        return Health(used, self._cache.budget(used), shutil.which("git"), problem, _has_gpu_runtime())


def _folder(given: str | None) -> Path | None:
    if given and "$" in (expanded := os.path.expandvars(given)):
        raise Trouble(f"The cache is {expanded}, but that variable is not set there.")
    return Path(expanded).expanduser().resolve() if given else None


def _usable(indexes: Indexes) -> Indexes:
    """Without one of the client's indexes, a host would call cells uninstallable that are not."""
    for url in indexes.urls:
        if url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).is_dir():
            raise Trouble(
                f"The index {without_credentials(url)} is a folder that it does not have. "
                "Copy it there, or choose other indexes with --index."
            )
    return indexes if os.access(indexes.ca_bundle or "", os.R_OK) else replace(indexes, ca_bundle=None)


def _has_gpu_runtime() -> bool:
    with suppress(Unmet, Trouble), engine.connected() as api:
        return engine.gives_gpus(api.info())
    return False


def _engine() -> str | None:
    with suppress(Unmet, Trouble):
        return engine.version()
    return None
