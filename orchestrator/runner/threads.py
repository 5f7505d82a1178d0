"""Run a job's work in parallel, report what each task is doing, and cancel it all on request."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from orchestrator.model.events import Activity, Listener, Note, Stage
from orchestrator.system.watch import Watch, abandon, in_background

T = TypeVar("T")
R = TypeVar("R")
RESOLVERS = 8
GROWTH_POLL = 0.1
"""Work that waits for a slot looks this often whether there are more of them."""
PATIENCE = 10.0
"""Cancelled work gets this many seconds to clean up, and is then abandoned."""
PATIENCE_AFTER_CTRL_C = 1.1


class Threads:
    def __init__(self, listener: Listener, watch: Watch | None = None) -> None:
        """`watch` is for work that belongs to the whole job, such as listing releases. `cancel` stops it too."""
        self.emit = listener
        self.watch = watch or Watch()
        self._notes: set[str] = set()
        self._watches: dict[int, Watch] = {}
        self._working: dict[str, float] = {}
        self._unfinished: set[Future[Any]] = set()

    @property
    def cancelled(self) -> bool:
        return self.watch.cancelled.is_set()

    def note(self, text: str) -> None:
        self.tell(Note(text))

    def tell(self, note: Note) -> None:
        """Pass a note on, unless the user has had it already."""
        if note.text not in self._notes:
            self._notes.add(note.text)
            self.emit(note)

    @contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        """Cancel all work if the block has not ended after this long."""
        timer = threading.Timer(seconds or 0, self.cancel)
        if seconds is not None:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def submit(self, work: Callable[[], R]) -> Future[R]:
        """Start work in a thread. Callers limit how much they start, because slots can grow while a job runs."""
        future = in_background(work)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def each(
        self, work: Callable[[T], R], items: Iterable[T], at_once: Callable[[], int] = lambda: RESOLVERS
    ) -> list[R]:
        """Call `work` on each item in parallel, and return the results in the items' order.

        The answer of `at_once` may change meanwhile.
        """
        numbered = list(enumerate(items))[::-1]
        results: dict[int, R] = {}

        def drain(rank: int) -> None:
            while rank < at_once():
                try:
                    position, item = numbered.pop()
                except IndexError:
                    return
                try:
                    results[position] = work(item)
                except BaseException:
                    numbered.clear()
                    raise

        started: list[Future[None]] = []
        running: dict[int, Future[None]] = {}
        try:
            while numbered:
                for rank in [rank for rank in range(at_once()) if rank not in running][: len(numbered)]:
                    running[rank] = self.submit(partial(drain, rank))
                    started.append(running[rank])
                done = wait(running.values(), GROWTH_POLL, FIRST_COMPLETED).done
                if any(future.exception() for future in done):
                    numbered.clear()
                running = {rank: future for rank, future in running.items() if future not in done}
            for future in started:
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

    def cancel(self, patience: float = PATIENCE) -> None:
        """Stop all work. Whatever is asked for from now on raises Cancelled."""
        self.watch.cancelled.set()
        for watch in list(self._watches.values()):
            watch.cancelled.set()

        def abandon_the_rest() -> None:
            for future in wait(self._unfinished.copy(), patience).not_done:
                abandon(future)

        in_background(abandon_the_rest)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Cancel all work if Ctrl-C ends the block, so that the cleaning up around the block does not wait long."""
        try:
            yield
        except KeyboardInterrupt:
            self.cancel(PATIENCE_AFTER_CTRL_C)
            raise

    def close(self) -> None:
        self.cancel()
        wait(self._unfinished.copy())
        self.emit = lambda _: None  # abandoned work has no one to report to
