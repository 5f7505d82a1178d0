"""`Host`, the client's session with one worker. It sends requests and waits for the replies."""

import secrets
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import replace

from orchestrator.hosts.cluster.messages import Call, Envelope, Reply, WorkerSettings
from orchestrator.hosts.cluster.provider import Worker
from orchestrator.model.errors import Cancelled, FirstbadError, Trouble
from orchestrator.model.events import Stage
from orchestrator.model.plain import from_json, to_json
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

CHUNK = 4 << 20
STOP_TIMEOUT = 15.0
"""A worker gets this many seconds to stop when it is asked to."""
OPEN_TIMEOUT = 180.0
PING_EVERY = 2.0
SILENT_AFTER = 10.0
"""A worker that leaves a ping unanswered for this many seconds gets no more work until it answers."""
HUNG_AFTER = 60.0
"""After this many seconds it is lost, and its probes run elsewhere."""


class Lost(Trouble):
    """The worker went away. As far as we know, the work that it was doing is not to blame."""


class Silent(Trouble):
    """The worker has stopped answering for now, so the request was withdrawn."""


class Host:
    def __init__(self, worker: Worker, settings: WorkerSettings, snapshots: Snapshots, watch: Watch) -> None:
        self.name = settings.name.partition("@{")[0]
        self.lost: str | None = None
        self._worker, self._snapshots = worker, snapshots
        self._session = f"firstbad-{secrets.token_hex(8)}"
        self._watches: dict[str, Watch] = {}
        self._sending = threading.Lock()
        self._ping: Future[Envelope] | None = None
        self._since_ping = 0.0
        worker.transport.subscribe(self._session, self._relay_progress)
        info = self.ask(Call("open", settings=settings), watch).info
        assert info
        most = min(info.most_slots, worker.threads or info.most_slots)
        self.info = replace(info, slots=min(info.slots, most), most_slots=most)
        self.name = info.machine.name

    @property
    def is_silent(self) -> bool:
        return self._since_ping > SILENT_AFTER

    def check(self, waited: float) -> None:
        """Notice if the worker has gone or hangs. The caller says how long it waited since the last call.

        The clock is not used, because it also runs while firstbad itself is suspended.
        """
        self._since_ping += waited
        if self._since_ping > PING_EVERY and (not self._ping or self._ping.done()):
            self._ping, self._since_ping = self._send(Call("ping")), 0.0
        hung = f"It has not answered for {HUNG_AFTER:.0f} seconds." if self._since_ping > HUNG_AFTER else None
        self.lost = self.lost or hung or self._worker.gone()

    def ask(self, request: Call, watch: Watch) -> Reply:
        """Send a request, upload any snapshots that the worker lacks for it, and return the reply."""
        reply = self._exchange(request, watch)
        if reply.lacks:
            self.upload(reply.lacks, watch)
            reply = self._exchange(request, watch)
        if reply.lacks:
            raise Trouble("The case's files keep leaving the host's cache.")
        return reply

    def upload(self, snapshots: tuple[str, ...], watch: Watch) -> None:
        """Send the snapshots that the worker lacks. Each goes once, even if many probes need it at once."""
        with self._sending:
            # With no paths to fingerprint, the reply says only which snapshots are missing.
            for name in self._exchange(Call("fingerprint", snapshots=snapshots), watch).lacks:
                watch.say(f"sending files to {self.name}")
                with tempfile.TemporaryFile() as packed:
                    self._snapshots.pack(name, packed)
                    size, request = packed.tell(), Call("receive", names=(secrets.token_hex(8),))
                    packed.seek(0)
                    while chunk := packed.read(CHUNK):
                        complete = (name,) if packed.tell() == size else ()
                        self._exchange(replace(request, snapshots=complete), watch, chunk)

    def close(self) -> None:
        if not (self.lost or self.is_silent):
            wait([self._send(Call("close"))], STOP_TIMEOUT)

    def _relay_progress(self, event: Sequence[str]) -> None:
        request_id, doing, stage = event
        if watch := self._watches.get(request_id):
            watch.say(f"{doing} on {self.name}", Stage(stage))

    def _send(self, request: Call, attachment: bytes = b"") -> Future[Envelope]:
        envelope = Envelope(to_json(replace(request, session=self._session)), attachment)
        return self._worker.transport.send(self._worker.address, envelope, as_task=request.verb == "probe")

    def _exchange(self, request: Call, watch: Watch, attachment: bytes = b"") -> Reply:
        watch.check()
        request = replace(request, id=secrets.token_hex(8))
        self._watches[request.id] = watch
        answer = self._send(request, attachment)
        try:
            reply = self._wait(request, answer, watch)
        finally:
            del self._watches[request.id]
            answer.cancel()
        error: FirstbadError | None = reply.error.exception() if reply.error else None
        if isinstance(error, Cancelled):
            watch.check()
            raise self._loss("Its worker was told to stop.")
        if error:
            raise error
        return reply

    def _wait(self, request: Call, answer: Future[Envelope], watch: Watch) -> Reply:
        began, deadline = time.monotonic(), None
        while not wait([answer], 0.1).done:
            if watch.cancelled.is_set() and not deadline:
                # Its answer is still awaited, as the slot and the GPUs are free only then.
                self._send(Call("cancel", names=(request.id,)))
                deadline = time.monotonic() + STOP_TIMEOUT
            if deadline and (self.is_silent or time.monotonic() > deadline):
                raise Cancelled
            if why := self.lost or self._worker.gone():
                watch.check()
                raise self._loss(why)
            if request.verb == "open" and time.monotonic() > began + OPEN_TIMEOUT:
                raise self._loss(f"Its worker did not describe the host in {OPEN_TIMEOUT:.0f} seconds.")
            # A probe is left to run, as it may be hours along. Anything else is quickly done again.
            if self.is_silent and request.verb != "probe":
                self._send(Call("cancel", names=(request.id,)))
                raise Silent("It does not answer.")
        try:
            return from_json(Reply, answer.result().text)
        except ImportError as error:
            raise Trouble(
                f"Its Dask has no firstbad beside it ({error}). Install the same one there."
            ) from error
        except (Exception, CancelledError) as error:
            watch.check()
            why = None
            with suppress(Cancelled):
                for _ in range(10):
                    if why := self._worker.gone():
                        break
                    watch.sleep(0.1)
            raise self._loss(why or f"Its worker failed to answer ({type(error).__name__}).") from error

    def _loss(self, why: str) -> Lost:
        self.lost = self.lost or why
        return Lost(self.lost)
