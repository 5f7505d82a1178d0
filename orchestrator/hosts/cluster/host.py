"""The client's side of one worker."""

import secrets
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import replace

from orchestrator.hosts.cluster.calls import Call, Envelope, Reply, Terms
from orchestrator.hosts.cluster.source import Worker
from orchestrator.model.errors import Cancelled, FirstbadError, Trouble
from orchestrator.model.events import Stage
from orchestrator.model.plain import from_json, to_json
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

PIECE = 4 << 20
LAST_WORD = 15.0
"""Seconds that a worker gets to stop what it was asked to."""


class Lost(Trouble):
    """The worker went away, through no fault of the work as far as we know."""


class Host:
    def __init__(self, worker: Worker, terms: Terms, snapshots: Snapshots, watch: Watch) -> None:
        self.name = terms.name.partition("@{")[0]
        self.lost: str | None = None
        self._worker, self._snapshots = worker, snapshots
        self._session = f"firstbad-{secrets.token_hex(8)}"
        self._watches: dict[str, Watch] = {}
        self._sending = threading.Lock()
        worker.wire.follow(self._session, self._relay_progress)
        facts = self.ask(Call("open", terms=terms), watch).facts
        assert facts
        self.facts = replace(facts, slots=min(facts.slots, worker.threads or facts.slots))
        self.name = facts.machine.name

    def ask(self, call: Call, watch: Watch) -> Reply:
        reply = self._exchange(call, watch)
        if reply.lacks:
            self.supply(reply.lacks, watch)
            reply = self._exchange(call, watch)
        if reply.lacks:
            raise Trouble("The case's files keep leaving the host's cache.")
        return reply

    def supply(self, snapshots: tuple[str, ...], watch: Watch) -> None:
        """Send those that it lacks, once, however many probes need them at the same moment."""
        with self._sending:
            for name in self._exchange(Call("measure", snapshots=snapshots), watch).lacks:
                watch.say(f"sending files to {self.name}")
                with tempfile.TemporaryFile() as packed:
                    self._snapshots.pack(name, packed)
                    size, call = packed.tell(), Call("receive", names=(secrets.token_hex(8),))
                    packed.seek(0)
                    while piece := packed.read(PIECE):
                        self._exchange(
                            replace(call, snapshots=(name,) * (packed.tell() == size)), watch, piece
                        )

    def close(self) -> None:
        if not self.lost:
            wait([self._send(Call("close"))], LAST_WORD)

    def _relay_progress(self, event: Sequence[str]) -> None:
        call_id, doing, stage = event
        if watch := self._watches.get(call_id):
            watch.say(f"{doing} on {self.name}", Stage(stage))

    def _send(self, call: Call, attachment: bytes = b"") -> Future[Envelope]:
        envelope = Envelope(to_json(replace(call, session=self._session)), attachment)
        return self._worker.wire.send(self._worker.address, envelope, as_task=call.verb == "probe")

    def _exchange(self, call: Call, watch: Watch, attachment: bytes = b"") -> Reply:
        watch.check()
        call = replace(call, id=secrets.token_hex(8))
        self._watches[call.id] = watch
        answer = self._send(call, attachment)
        try:
            reply = self._wait(call, answer, watch)
        finally:
            del self._watches[call.id]
            answer.cancel()
        error: FirstbadError | None = reply.refusal.error() if reply.refusal else None
        if isinstance(error, Cancelled):
            watch.check()
            raise self._loss("Its worker was told to stop.")
        if error:
            raise error
        return reply

    def _wait(self, call: Call, answer: Future[Envelope], watch: Watch) -> Reply:
        deadline = None
        while not wait([answer], 0.1).done:
            if watch.cancelled.is_set() and not deadline:
                # Its answer is still awaited, as the slot and the GPUs are free only then.
                self._send(Call("cancel", names=(call.id,)))
                deadline = time.monotonic() + LAST_WORD
            if deadline and time.monotonic() > deadline:
                raise Cancelled
            if why := self.lost or self._worker.gone():
                watch.check()
                raise self._loss(why)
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
