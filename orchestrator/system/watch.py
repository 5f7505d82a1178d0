"""Slow work: the `Watch` through which it reports progress and is cancelled, and threads that can be abandoned."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Stage

R = TypeVar("R")


@dataclass(frozen=True)
class Watch:
    listener: Callable[[str, Stage], None] = lambda _doing, _stage: None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def say(self, doing: str, stage: Stage = Stage.PREPARING) -> None:
        self.listener(doing, stage)

    def check(self) -> None:
        """Raise Cancelled if the work should stop."""
        if self.cancelled.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise Cancelled as soon as the work should stop."""
        if self.cancelled.wait(seconds):
            raise Cancelled

    def wait_for(self, work: Callable[[], R]) -> R:
        """Do work that cannot check for itself, such as a request, and stop waiting for it if we are cancelled."""
        self.check()
        future = in_background(work)
        while not wait([future], 0.05).done:
            self.check()
        return future.result()


def in_background(work: Callable[[], R]) -> Future[R]:
    """Run work in a thread that can be abandoned. A thread pool would keep the process alive until it ended."""
    future: Future[R] = Future()

    def run() -> None:
        with suppress(InvalidStateError):  # it was abandoned
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def abandon(future: Future[R]) -> None:
    """Raise Cancelled in whatever waits for this work. The work itself goes on, and its result is dropped."""
    with suppress(InvalidStateError):
        future.set_exception(Cancelled())
