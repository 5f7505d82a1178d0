"""Show progress on standard error: as a live display on a terminal, and as plain lines elsewhere."""

import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from orchestrator.cli.exits import interrupted
from orchestrator.cli.options import Given
from orchestrator.cli.terminal import console, outcome_text, plain
from orchestrator.model.cell import describe
from orchestrator.model.events import Activity, Event, Note, Probed, Remaining, Stage
from orchestrator.model.phrases import counted
from orchestrator.model.size import show_size
from orchestrator.runner.settings import Settings

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

MOST_TASKS = 12
_PHASES = {
    "stored": "Reading stored results",
    "ends": "Running both ends",
    "gallop": "Looking for a version that passes",
    "narrow": "Narrowing",
    "confirm": "Confirming",
    "noisy": "Repeating, as the failure is flaky",
    "scan": "Scanning",
    "fix": "Looking for the fix",
    "commits": "Narrowing to a commit",
    "nightlies": "Narrowing to a nightly build",
    "bounds": "Looking for the bounds",
}
_WORTH_A_LINE = {Stage.BLOCKED, Stage.DOWNLOADING, Stage.PULLING, Stage.BUILDING, Stage.RUNNING}


class Progress:
    def __init__(self, *, ask: bool) -> None:
        self._console = console(stderr=True)
        self._ask = ask and sys.stderr.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self._tasks: dict[str, tuple[Activity, float]] = {}
        self._remaining: Remaining | None = None
        self._mutex = threading.RLock()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            from rich.live import Live

            self._live = Live(
                console=self._console, get_renderable=self._board, transient=True, redirect_stdout=False
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, event: Event) -> None:
        with self._mutex:
            match event:
                case Note(text):
                    self._console.print(plain(text), soft_wrap=not self._console.is_terminal)
                case Probed(probe):
                    took = "stored" if probe.reused else f"{probe.seconds:.1f} s" if probe.seconds else ""
                    line = plain("  ") + outcome_text(probe.outcome) + plain(f"  {probe.case}")
                    line += plain(f": {describe(probe.cell)}" if probe.cell else "")
                    line += plain(f" (run {probe.repeat + 1})" if probe.repeat else "")
                    line += plain(f"  {took}  {probe.summary[:160]}".rstrip(), "dim")
                    self._console.print(self._fitted(line))
                case Activity(task, None):
                    self._tasks.pop(task, None)
                case Activity(task, doing, stage, ahead):
                    before, since = self._tasks.get(task, (None, 0.0))
                    new = before is None or _is_new_step(before, event)
                    self._tasks[task] = event, time.monotonic() if new else since
                    if new and not self._live and stage in _WORTH_A_LINE and not ahead:
                        self._console.print(self._fitted(plain(f"  {task}: {doing}")))
                case Remaining(phase):
                    if not self._live and phase != "stored" and event != self._remaining:
                        self._console.print(plain(_heading(event)))
                    self._remaining = event

    def confirm(self, size: int) -> bool:
        if not self._ask:
            return True
        with self._mutex:
            if self._live:
                self._live.stop()
            self._console.print(
                plain(f"This downloads {show_size(size)}, and a search may need more. Go on? [Y/n] "), end=""
            )
            agreed = _answer() in ("", "y", "yes")
            if self._live and agreed:
                self._live.start()
            return agreed

    def _fitted(self, line: "Text") -> "Text":
        """Cut a line to the width of the terminal. A log file gets all of it."""
        if self._console.is_terminal:
            line.truncate(self._console.width, overflow="ellipsis")
        return line

    def _board(self) -> "Text":
        lines = [plain(_heading(self._remaining) if self._remaining else "", "bold")]
        for task, (activity, since) in list(self._tasks.items())[:MOST_TASKS]:
            # The step comes first, as the name of a task can be wider than the terminal.
            lines.append(
                plain(f"  {activity.doing}, {time.monotonic() - since:.0f} s", "cyan") + plain(f"  {task}")
            )
        return plain("\n").join(map(self._fitted, lines))


def _is_new_step(before: Activity, now: Activity) -> bool:
    """Return False for an update to a step that goes on, such as the next percentage of a download."""
    return before != now if now.stage is Stage.PREPARING else before.stage is not now.stage


def _heading(remaining: Remaining) -> str:
    if remaining.phase == "run":
        return f"{counted(remaining.steps, 'cell')} left"
    return f"{_PHASES.get(remaining.phase, 'Narrowing')}: about {counted(remaining.steps, 'step')} left"


def _answer() -> str:
    """Read a line from the user. Poll for Ctrl-C meanwhile, because only the main thread gets the signal."""
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        if interrupted.is_set():
            return "n"
    return (sys.stdin.readline() or "n").strip().lower()


@contextmanager
def open_settings(given: Given) -> Iterator[Settings]:
    """Yield the settings, and show progress on the screen until the block ends."""
    with Progress(ask=not given.get("yes")) as progress:
        yield Settings(
            jobs=given.get("jobs"),
            hosts=given.get("hosts"),
            index=given.get("index", ()),
            torch_index=given.get("torch_index"),
            rerun=given.get("rerun", False),
            max_age=given.get("max_age"),
            max_time=given.get("max_time"),
            listener=progress.show,
            confirm=progress.confirm,
        )
