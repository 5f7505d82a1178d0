"""A probe's time is counted only while firstbad is awake to watch it."""

import time

PAUSE = 4.0
"""A gap of this many seconds between two readings means that firstbad or the machine was suspended."""


class Clock:
    """The clock starts at its first reading, and has to be read many times a second from then on."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.paused = False
        self._last: tuple[float, float] | None = None

    def read(self) -> float:
        now = time.monotonic(), time.time()
        if self._last:
            # The monotonic clock stands still while a laptop sleeps, and runs on after Ctrl-Z.
            steady, wall = now[0] - self._last[0], now[1] - self._last[1]
            self.paused |= max(steady, wall) > PAUSE
            self.seconds += steady if steady <= PAUSE else 0
        self._last = now
        return self.seconds
