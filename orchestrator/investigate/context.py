"""The questions of one investigation share a context: what they can look up, and all that they have run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from orchestrator.investigate.remarks import Remark
from orchestrator.investigate.trials import Planning, Trial, TrialResult, Wanted
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.model.machine import Machine
from orchestrator.model.observation import Observation
from orchestrator.model.probe import Probe
from orchestrator.runner.runner import Runner
from orchestrator.search.plan import Guess


class Mode(IntEnum):
    """A mode says how far a single run of a check is trusted. Each contradiction moves it to the next one."""

    SELECTED = 0
    """A first run has only the tests in question. The runs that confirm an answer have the whole suite."""
    WHOLE = 1
    """Every run has the whole suite, as the check may depend on the tests before it."""
    NOISY = 2
    """The check is flaky, so runs are repeated and weighed."""


@dataclass(frozen=True)
class Tried:
    """This is one step of a search, as its finding lists it."""

    value: str
    result: TrialResult
    mark: Mark
    phase: str


@dataclass
class Context:
    runner: Runner
    """Planners use it to resolve, list releases and read files. Only the driver uses it to run."""
    machine: Machine
    tell: Callable[[Remark], None]
    """This reports progress."""
    flaky: bool = False
    """Whether the user says that the failure comes and goes."""
    guess: Guess | None = None
    """If this is given, it guesses in place of reading the candidates' source."""
    one_at_a_time: bool = False

    steps: list[Tried] = field(default_factory=list)
    modes: dict[str, Mode] = field(default_factory=dict)
    scopes: list[Scope] = field(default_factory=list)
    """These are the selections of tests that have been used, in order."""
    by_environment: dict[object, dict[str, TrialResult]] = field(default_factory=lambda: defaultdict(dict))
    _files: dict[object, dict[str, str]] = field(default_factory=dict)

    @property
    def slots(self) -> int:
        return 1 if self.one_at_a_time else self.runner.fleet.slots

    def mode(self, check: str) -> Mode:
        return Mode.NOISY if self.flaky else self.modes.get(check, Mode.SELECTED)

    def run(self, trials: Sequence[Trial], phase: str) -> Planning[list[TrialResult]]:
        """Run all of these, side by side where there are slots, and return their results in order."""
        done: dict[Trial, TrialResult] = {}
        while waiting := [trial for trial in trials if trial not in done]:
            results = yield Wanted(waiting, phase)
            done.update((trial, result) for trial, result in results.items() if result)
        self.remember(done.values())
        return [done[trial] for trial in trials]

    def remember(self, results: Iterable[TrialResult]) -> None:
        for result in results:
            self.by_environment[result.environment][result.probe.id] = result

    @property
    def results(self) -> list[TrialResult]:
        return [result for same in self.by_environment.values() for result in same.values()]

    def result_of(self, observation: Observation) -> TrialResult | None:
        """Return the run that showed this, if it was part of this investigation."""
        same = (one for one in self.results if one.observation.signature == observation.signature)
        return next(same, None) if observation.signature else None

    def read(self, probe: Probe, patterns: Sequence[str]) -> dict[str, str]:
        """Return files from a probe's site-packages, opening its environment only once for them."""
        key = probe.lock and probe.lock.digest, tuple(patterns)
        if key not in self._files:
            self._files[key] = self.runner.read(probe, patterns)
        return self._files[key]
