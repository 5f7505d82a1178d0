"""Slow work uses a `Watch` to report its progress, and to learn that it has been cancelled."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import TypeVar

from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Stage
from orchestrator.system import background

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
        future = background.start(work)
        while not wait([future], 0.05).done:
            self.check()
        return future.result()
