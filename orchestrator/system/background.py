"""Run work in a thread that can be abandoned. A thread pool would keep the process alive until it ended."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TypeVar

from orchestrator.model.errors import Cancelled

R = TypeVar("R")


def start(work: Callable[[], R]) -> Future[R]:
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
