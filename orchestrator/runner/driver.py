"""Run any question: fill the slots, read the store, fetch ahead and cancel."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from orchestrator.model.cell import Cell, is_commit
from orchestrator.model.errors import BadInput, Cancelled, Trouble
from orchestrator.model.events import Remaining
from orchestrator.model.probe import Probe
from orchestrator.model.trial import Phase, Planning, Results, Trial, TrialResult, Wanted
from orchestrator.runner.placing import REFUSALS
from orchestrator.runner.runner import Runner
from orchestrator.runner.threads import GROWTH_POLL

T = TypeVar("T")
MOST_AHEAD = 4


def drive(runner: Runner, question: Planning[T]) -> T:
    """Run a question to its answer."""
    with closing(question), closing(_Driver(runner)) as driver, runner.interruptible():
        try:
            request = next(question)
            while True:
                try:
                    results = driver.serve(request)
                except (BadInput, Trouble) as error:
                    # The question may have an answer that stands without these runs.
                    request = question.throw(error)
                else:
                    request = question.send(results)
        except StopIteration as end:
            answer: T = end.value
            return answer


class _Driver:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._done: dict[Trial, TrialResult] = {}
        self._phases: dict[str, Phase] = {}
        self._running: dict[Trial, tuple[Future[TrialResult], threading.Event]] = {}
        self._fetched: set[Trial] = set()
        self._fetching: Future[None] | None = None
        self._closed = threading.Event()

    def serve(self, request: Wanted) -> Results:
        """Return at least one of the results that the request asks for."""
        wanted = {*request.trials, *request.if_stored}
        if request.phase is Phase.ENDS:
            self._runner.ends.update(dict.fromkeys(trial.cell for trial in wanted))
        for trial in self._running.keys() - wanted:
            self._running[trial][1].set()
        while not (
            ready := [trial for trial in (*request.if_stored, *request.trials) if trial in self._done]
        ):
            if lookups := [trial for trial in request.if_stored if trial not in self._running]:
                found = self._runner.each(self._look_up, lookups)
                return dict(zip(lookups, found, strict=True))
            if request.steps_left is not None:
                self._runner.emit(Remaining(request.phase, request.steps_left))
            slots = self._runner.slots
            self._start(request)
            self._fetch_ahead(request.ahead)
            self._collect(slots)
        return {trial: self._done[trial] for trial in ready}

    def close(self) -> None:
        self._closed.set()
        for _, cancelled in self._running.values():
            cancelled.set()
        wait([future for future, _ in self._running.values()])

    def _start(self, request: Wanted) -> None:
        waiting = [trial for trial in dict.fromkeys(request.trials) if trial not in self._running]
        while waiting and len(self._running) < self._runner.slots:
            # A repeat that waits for its turn finds its environment ready.
            trial = min(waiting, key=lambda trial: any(other.cell == trial.cell for other in self._running))
            waiting.remove(trial)
            cancelled = threading.Event()
            future = self._runner.submit(partial(self._run, trial, request.phase, cancelled))
            self._running[trial] = future, cancelled

    def _collect(self, slots: int) -> None:
        """Wait until a run ends, or until there are more slots than these."""
        futures = [future for future, _ in self._running.values()]
        while (
            not wait(futures, GROWTH_POLL, FIRST_COMPLETED).done and futures and self._runner.slots <= slots
        ):
            pass
        for trial in [trial for trial, (future, _) in self._running.items() if future.done()]:
            future, cancelled = self._running.pop(trial)
            unwanted = cancelled.is_set() and not self._runner.cancelled
            if not (unwanted and isinstance(future.exception(), Cancelled)):
                self._done[trial] = future.result()

    def _run(self, trial: Trial, phase: Phase, cancelled: threading.Event) -> TrialResult:
        runner, cell = self._runner, replace(trial.cell, scope=trial.scopes[0])
        if trial.existing:
            return self._result(trial, runner.probe_existing(cell, trial.existing), phase)
        if trial.replay:
            return self._result(trial, runner.replay(cell, trial.replay), phase)
        stored = self._look_up(trial, phase, cancelled) if len(trial.scopes) > 1 else None
        return stored or self._result(trial, runner.probe(cell, trial.repeat, cancelled, trial.since), phase)

    def _look_up(
        self, trial: Trial, phase: Phase = Phase.STORED, cancelled: threading.Event | None = None
    ) -> TrialResult | None:
        for scope in trial.scopes:
            plan = self._runner.plan(replace(trial.cell, scope=scope), cancelled)
            if probe := self._runner.stored(plan, trial.repeat, trial.since):
                checks = self._runner.observe(probe).checks
                if scope == trial.scopes[0] or not (checks.stopped_early or checks.crashed):
                    return self._result(
                        trial, self._runner.run(plan, trial.repeat, cancelled, trial.since), phase
                    )
        return None

    def _result(self, trial: Trial, probe: Probe, phase: Phase) -> TrialResult:
        phase = self._phases.setdefault(probe.id, phase)
        return TrialResult(trial.cell, probe, self._runner.observe(probe), phase)

    def _fetch_ahead(self, cells: Sequence[Cell]) -> None:
        """Resolve the likely next candidates while probes run, and download them if nothing else is."""
        if self._fetching and not self._fetching.done():
            return
        cells = [cell for cell in cells if not _is_built_by_command(cell)]
        trials = [trial for trial in map(Trial, cells) if trial not in self._fetched][:MOST_AHEAD]
        self._fetched.update(trials)

        def fetch() -> None:
            with suppress(Cancelled, *REFUSALS):
                for trial in trials:
                    self._runner.fetch_ahead(self._runner.plan(trial.cell, self._closed), self._closed)

        self._fetching = self._runner.submit(fetch) if trials else None


def _is_built_by_command(cell: Cell) -> bool:
    """Return whether merely resolving a cell would start a build of the case's own."""
    return cell.case.builds_commits and any(map(is_commit, cell.values.values()))
