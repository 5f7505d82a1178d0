"""How long work reports what it is doing, and learns that it should stop."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.model.errors import Cancelled


@dataclass(frozen=True)
class Watch:
    say: Callable[[str], None] = lambda _: None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise Cancelled
