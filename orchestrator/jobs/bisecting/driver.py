"""Feeding a planner: running what it wants, and cancelling what it no longer does."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial

from orchestrator.envs.pool import single
from orchestrator.jobs.bisecting.hollow import weighed
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled
from orchestrator.model.events import Remaining
from orchestrator.model.machine import Machine
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature
from orchestrator.model.size import MB
from orchestrator.model.versions import same_version
from orchestrator.runner.axes import Axis
from orchestrator.runner.runner import REFUSALS, Runner
from orchestrator.search.plan import Ask, Conclusion, Question, Seen
from orchestrator.search.planner import Planner

HEAVY = 100 * MB
COST_OF_DOWNLOAD, COST_OF_BUILD = 10.0, 4.0


class Driver:
    def __init__(
        self,
        runner: Runner,
        machine: Machine,
        base: Cell,
        axis: Axis,
        question: Question,
        tests: Signature | None = None,
    ) -> None:
        """A run passes only if one of `tests` did."""
        self._tests = tests
        self.probes: dict[Ask, Probe] = {}
        self._runner, self._machine, self._base, self._axis = runner, machine, base, axis
        self._likely = self._likely_stored()
        self._missed: set[Ask] = set()
        self._costs: dict[int, float] = {}
        self._fetched: set[Ask] = set()
        self._fetching: Future[None] | None = None
        self.planner = Planner(question, self._cost)

    def cell(self, ask: Ask) -> Cell:
        return self._axis.cell(self._base, ask.index, era=ask.policy == "era")

    def conclude(self) -> Conclusion:
        running: dict[Ask, tuple[Future[Probe], threading.Event]] = {}
        done = threading.Event()
        while wanted := self.planner.wanted():
            self._runner.emit(Remaining(self.planner.phase, self.planner.steps_left))
            if self.planner.question.policies[0] != wanted[0].policy and self.planner.phase != "stored":
                self._runner.note(
                    "Today's dependencies cannot settle it: trying those of each version's own era."
                )
            if self._read_stored([ask for ask in wanted if ask not in running and not self._cost(ask)]):
                continue
            for ask in running.keys() - wanted:
                running[ask][1].set()
            self._start(wanted, running)
            self._fetch_ahead(done)
            wait([future for future, _ in running.values()], return_when=FIRST_COMPLETED)
            for ask in [ask for ask, (future, _) in running.items() if future.done()]:
                future, cancelled = running.pop(ask)
                unwanted = cancelled.is_set() and not self._runner.cancelled
                if not (unwanted and isinstance(future.exception(), Cancelled)):
                    self._tell(ask, future.result())
        done.set()
        for _, cancelled in running.values():
            cancelled.set()
        wait([future for future, _ in running.values()])
        assert self.planner.conclusion
        return self.planner.conclusion

    def is_heavy(self, index: int) -> bool:
        """Whether this candidate is a big download that the host does not have yet."""
        return self._cost_of_running(index) >= COST_OF_DOWNLOAD

    def _start(
        self, wanted: Sequence[Ask], running: dict[Ask, tuple[Future[Probe], threading.Event]]
    ) -> None:
        waiting = [ask for ask in wanted if ask not in running]
        while waiting and len(running) < self._runner.fleet.slots:
            # A repeat that waits for its turn finds its environment ready.
            ask = min(waiting, key=lambda one: any(other.index == one.index for other in running))
            waiting.remove(ask)
            cancelled = threading.Event()
            running[ask] = (
                self._runner.submit(partial(self._runner.probe, self.cell(ask), ask.repeat, cancelled)),
                cancelled,
            )

    def _read_stored(self, asks: Sequence[Ask]) -> bool:
        for ask, plan in zip(asks, self._runner.each(self._runner.plan, map(self.cell, asks)), strict=True):
            if self._runner.stored(plan, ask.repeat):
                self._tell(ask, self._runner.run(plan, ask.repeat))
            else:
                self._missed.add(ask)
        return bool(asks)

    def _tell(self, ask: Ask, probe: Probe) -> None:
        self.probes[ask] = probe
        self._costs.pop(ask.index, None)
        probe = weighed(self._runner.store, probe, self._tests)
        self.planner.tell(ask, Seen(probe.outcome, probe.signature, probe.reason))

    def _fetch_ahead(self, done: threading.Event) -> None:
        """Resolve the likely next candidates while probes run, and download them if nothing else is."""
        if self._fetching and not self._fetching.done():
            return
        asks = [ask for ask in self.planner.likely_next() if ask not in self._fetched][:4]
        self._fetched.update(asks)

        def fetch() -> None:
            with suppress(Cancelled, *REFUSALS):
                for ask in asks:
                    self._runner.fetch_ahead(self._runner.plan(self.cell(ask), done), done)

        self._fetching = self._runner.submit(fetch) if asks else None

    def _cost(self, ask: Ask) -> float:
        if (ask.index, ask.repeat) in self._likely and ask not in self._missed:
            return 0.0
        return self._cost_of_running(ask.index)

    def _cost_of_running(self, index: int) -> float:
        if index not in self._costs:
            self._costs[index] = self._estimate(index)
        return self._costs[index]

    def _estimate(self, index: int) -> float:
        release = self._axis.releases.get(self._axis.values[index])
        python = self._base.values.get("python") or self._base.case.python
        if release is None or not python or not python[0].isdigit():
            return 1.0
        wheels = release.wheels(python, self._machine.platforms)
        if not wheels:
            return 1.0 if all(file.is_wheel for file in release.files) else COST_OF_BUILD
        if (wheels[0].size or HEAVY * (self._axis.name == "torch")) < HEAVY:
            return 1.0
        with suppress(*REFUSALS):
            if not self._runner.fleet.missing(self._machine, single(self._axis.name, wheels[0], python)):
                return 1.0
        return COST_OF_DOWNLOAD

    def _likely_stored(self) -> set[tuple[int, int]]:
        """A guess that needs no resolving. Each is checked against its real lock before it counts."""
        name, others = self._axis.name, {k: v for k, v in self._base.values.items() if k != self._axis.name}
        positions = {value: position for position, value in enumerate(self._axis.values)}
        cells = [self._base.at(name, value) for value in self._base.case.params.get(name, ())] or [self._base]
        likely = set()
        for cell in cells:
            for probe in self._runner.store.of_launch(self._runner.recipes.launch(cell), self._runner.since):
                values = (probe.lock.versions if probe.lock else {}) | probe.cell
                if values.get(name) in positions and all(
                    same_version(values.get(k, v), v) for k, v in others.items()
                ):
                    likely.add((positions[values[name]], probe.repeat))
        return likely
