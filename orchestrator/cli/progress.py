"""Show progress on standard error: as a live display on a terminal, and as plain lines elsewhere."""

import select
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from orchestrator.cli.exits import interrupted
from orchestrator.cli.options import Given
from orchestrator.cli.terminal import console, outcome_text, plain
from orchestrator.model.cell import describe, in_words
from orchestrator.model.events import Activity, Event, Note, Probed, Remaining, SetAside, Stage
from orchestrator.model.normalise import normalise
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, first_few
from orchestrator.model.probe import Probe
from orchestrator.model.size import show_size
from orchestrator.runner.settings import Settings

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

MOST_TASKS = 12
MOST_RESULTS = 4
MOST_VALUES = 5
PACE_SAMPLE = 20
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
_SLOW = {Stage.BLOCKED, Stage.PULLING, Stage.BUILDING}
_WORTH_A_LINE = {*_SLOW, Stage.DOWNLOADING, Stage.RUNNING}


class Progress:
    """On a terminal, one live view. In a log, a line for each thing learned. With `verbose`, lines for every step."""

    def __init__(self, *, ask: bool, verbose: bool = False, names_cases: bool = False) -> None:
        self._console = console(stderr=True)
        self._ask = ask and sys.stderr.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self._verbose, self._names_cases = verbose, names_cases
        self._tasks: dict[str, tuple[Activity, float]] = {}
        self._remaining: Remaining | None = None
        self._step = ""
        self._set_aside: set[str] = set()
        self._learned: dict[tuple[object, ...], Text] = {}
        self._ended = deque([time.monotonic()], maxlen=PACE_SAMPLE)
        """When the latest runs ended."""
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
            if isinstance(event, SetAside):
                self._set_aside = set(map(normalise, event.checks))
            match event:
                case Note(text, is_step=True) if self._live and not self._verbose:
                    self._step = text
                case Note(text):
                    self._console.print(plain(text), soft_wrap=not self._console.is_terminal)
                case Probed(probe):
                    self._show_result(probe)
                case Activity(task, None):
                    self._tasks.pop(task, None)
                case Activity(task, doing, stage, ahead):
                    before, since = self._tasks.get(task, (None, 0.0))
                    new = before is None or _is_new_step(before, event)
                    self._tasks[task] = event, time.monotonic() if new else since
                    shown = _WORTH_A_LINE if self._verbose else _SLOW
                    if new and not self._live and stage in shown and not ahead:
                        self._console.print(self._fitted(plain(f"  {task}: {doing}")))
                case Remaining(phase):
                    if self._verbose and not self._live and phase != "stored" and event != self._remaining:
                        self._console.print(plain(_heading(event)))
                    self._remaining = event

    def _show_result(self, probe: Probe) -> None:
        if not probe.reused:
            self._ended.append(time.monotonic())
        if self._verbose:
            name = ": ".join(filter(None, [probe.case, describe(probe.cell)]))
            name += f" (run {probe.repeat + 1})" if probe.repeat else ""
            self._console.print(self._fitted(_result(probe, name)))
            return
        probe = _without(probe, self._set_aside)
        # A repeat that agrees teaches nothing, and nor does a narrower run of the same tests.
        lock = probe.lock and probe.lock.digest
        key = (probe.case, *probe.cell.items(), lock, probe.outcome)
        if key not in self._learned:
            name = _short_name(probe, with_case=self._names_cases)
            line = self._learned[key] = _result(probe, name)
            if not self._live:
                self._console.print(line)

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

    @property
    def _pace(self) -> float:
        """Return the seconds that the latest runs have taken each, downloads included, or 0 if too few have ended."""
        return (self._ended[-1] - self._ended[0]) / (len(self._ended) - 1) if len(self._ended) > 2 else 0

    def _board(self) -> "Text":
        lines = [plain(self._step, "bold")] if self._step else []
        if self._remaining:
            lines.append(plain(_heading(self._remaining, self._pace), "" if self._step else "bold"))
        lines += [line.copy() for line in list(self._learned.values())[-MOST_RESULTS:]]
        for task, (activity, since) in list(self._tasks.items())[:MOST_TASKS]:
            # The step comes first, as the name of a task can be wider than the terminal.
            lines.append(
                plain(f"  {activity.doing}, {time.monotonic() - since:.0f} s", "cyan") + plain(f"  {task}")
            )
        return plain("\n").join(map(self._fitted, lines))


def _is_new_step(before: Activity, now: Activity) -> bool:
    """Return False for an update to a step that goes on, such as the next percentage of a download."""
    return before != now if now.stage is Stage.PREPARING else before.stage is not now.stage


def _heading(remaining: Remaining, pace: float = 0) -> str:
    seconds = remaining.steps * pace
    wait = f", or {seconds / 60:.0f} min" if seconds > 90 else f", or {seconds:.0f} s" if seconds >= 1 else ""
    if remaining.phase == "run":
        return f"{counted(remaining.steps, 'cell')} left{wait}"
    return f"{_PHASES.get(remaining.phase, 'Narrowing')}: about {counted(remaining.steps, 'step')} left{wait}"


def _short_name(probe: Probe, *, with_case: bool) -> str:
    name = first_few(in_words(probe.cell), MOST_VALUES)
    return f"{probe.case}: {name}" if with_case and name else name or probe.case


def _without(probe: Probe, set_aside: set[str]) -> Probe:
    """Return a probe as a search sees it, to which the tests that fail at both ends mean nothing."""
    error = probe.signature
    if not (error and error.tests and set_aside):
        return probe
    if new := [line for line in error.tests if line.partition(": ")[0] not in set_aside]:
        return replace(probe, signature=replace(error, tests=tuple(new), quotes=tuple(error.quoted(new))))
    return replace(probe, outcome=Outcome.PASS, signature=None, reason="but for what is set aside")


def _result(probe: Probe, name: str) -> "Text":
    took = "stored" if probe.reused else f"{probe.seconds:.1f} s" if probe.seconds else ""
    said = probe.signature.quote if probe.signature else probe.reason
    line = plain("  ") + outcome_text(probe.outcome) + plain(f"  {name}")
    return line + plain(f"  {took}  {said[:160]}".rstrip(), "dim")


def _answer() -> str:
    """Read a line from the user. Poll for Ctrl-C meanwhile, because only the main thread gets the signal."""
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        if interrupted.is_set():
            return "n"
    return (sys.stdin.readline() or "n").strip().lower()


@contextmanager
def open_settings(given: Given, *, of_a_run: bool = False) -> Iterator[Settings]:
    """Yield the settings, and show progress on the screen until the block ends."""
    with Progress(
        ask=not given.get("yes"), verbose=given.get("verbose", False), names_cases=of_a_run
    ) as progress:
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
