"""Run a job's work in parallel, report what each task is doing, and cancel it all on request."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from orchestrator.model.events import Activity, Listener, Note, Stage
from orchestrator.system.watch import Watch

T = TypeVar("T")
R = TypeVar("R")
RESOLVERS = 8
MOST_THREADS = 4096
"""Threads start only when needed. Callers set the real limits, because slots can grow while a job runs."""


class Threads:
    def __init__(self, listener: Listener) -> None:
        self.emit = listener
        self.cancelled = False
        self._notes: set[str] = set()
        self._watches: dict[int, Watch] = {}
        self._working: dict[str, float] = {}
        self._threads = ThreadPoolExecutor(MOST_THREADS)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.emit(Note(text))

    def submit(self, work: Callable[[], R]) -> Future[R]:
        return self._threads.submit(work)

    def each(self, work: Callable[[T], R], items: Iterable[T], at_once: int = RESOLVERS) -> list[R]:
        """Call `work` on each item in parallel, and return the results in the items' order."""
        numbered = list(enumerate(items))[::-1]
        results: dict[int, R] = {}

        def drain() -> None:
            while True:
                try:
                    position, item = numbered.pop()
                except IndexError:
                    return
                try:
                    results[position] = work(item)
                except BaseException:
                    numbered.clear()
                    raise

        try:
            for future in [self.submit(drain) for _ in range(min(at_once, len(numbered)))]:
                future.result()
        finally:
            numbered.clear()
        return [results[position] for position in range(len(results))]

    @contextmanager
    def watching(
        self, task: str, cancelled: threading.Event | None = None, *, ahead: bool = False
    ) -> Iterator[Watch]:
        """Give a task a `Watch` that reports to the listener. Set `ahead` for a prefetch."""

        def say(doing: str, stage: Stage) -> None:
            if stage.is_idle:
                self._working.pop(task, None)
            else:
                self._working.setdefault(task, time.monotonic())
            self.emit(Activity(task, doing, stage, ahead))

        self._working.pop(task, None)
        watch = Watch(say, cancelled or threading.Event())
        self._watches[id(watch)] = watch
        try:
            if self.cancelled:
                watch.cancelled.set()
            watch.check()
            yield watch
        finally:
            del self._watches[id(watch)]
            self.emit(Activity(task, None))

    def at_work(self, task: str) -> float:
        """Return the seconds for which a task has been working since it began, or since it last had to wait."""
        return time.monotonic() - self._working.get(task, time.monotonic())

    def cancel(self) -> None:
        """Stop all work. Whatever is asked for from now on raises Cancelled."""
        self.cancelled = True
        for watch in list(self._watches.values()):
            watch.cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._threads.shutdown(cancel_futures=True)
