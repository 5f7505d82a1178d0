"""An inquiry runs trials for one symptom. It picks their tests, repeats them, and notices contradictions."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from orchestrator.investigate.context import Context, Mode, Tried
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.search.narrow import AGREEING_RUNS
from orchestrator.search.oracle import judge

T = TypeVar("T")


class SearchAnswer(Protocol):
    @property
    def result(self) -> Verdict: ...

    @property
    def incomplete(self) -> bool: ...

    @property
    def cause(self) -> Hashable:
        """Return a key that two answers share if they name the same change."""

    @property
    def pairs(self) -> Sequence[tuple[TrialResult, TrialResult]]:
        """Return the passing and the failing run on which each of its claims rests."""


class StartAgain(Exception):
    """A check has moved to a more careful mode, so what was concluded about it no longer stands."""


def until_consistent(question: Callable[[], Planning[T]]) -> Planning[T]:
    """Ask a question again each time that it meets a contradiction. Runs are reused, so that costs little."""
    while True:
        try:
            return (yield from question())
        except StartAgain:
            continue


def whole_trial(cell: Cell, scope: Scope, repeat: int = 0) -> Trial:
    """Return a run of the whole suite. A stored run of the user's own command will do, if it got to the end."""
    return Trial(cell, repeat, tuple(dict.fromkeys([scope, Scope()])))


@dataclass(frozen=True)
class Inquiry:
    context: Context
    symptom: Symptom | None
    """This is None if a bisection is to learn it from the bad end."""
    whole: Scope = field(default_factory=Scope)
    only: tuple[str, ...] = ()
    """These checks are still in question. None is named if a selection would leave nothing out."""
    results: list[TrialResult] = field(default_factory=list)
    """It is shared with the copies of this inquiry, and holds every run that an answer may rest on."""
    prefix: str = ""
    phase: str | None = None
    """These two change how its steps are listed in the finding."""

    @property
    def mode(self) -> Mode:
        mode = self.context.mode(self.symptom.check if self.symptom else "")
        return mode if self.only else max(mode, Mode.WHOLE)

    @property
    def errored(self) -> bool:
        return any(result.observation.outcome is Outcome.ERROR for result in self.results)

    def trial(self, cell: Cell, repeat: int = 0) -> Trial:
        whole = whole_trial(cell, self.whole, repeat)
        if repeat or self.mode is not Mode.SELECTED:
            return whole
        selected = replace(self.whole, only=self.only)
        if selected not in self.context.scopes:
            self.context.scopes.append(selected)
        wider = [scope for scope in self.context.scopes if set(scope.only) > set(self.only)]
        return Trial(cell, repeat, (selected, *wider, *whole.scopes))

    def mark(self, result: TrialResult) -> Mark:
        assert self.symptom
        return judge(self.symptom, result.observation).mark

    def passes(self, result: TrialResult) -> bool:
        return self.mark(result) is Mark.GOOD

    def run(self, trials: Sequence[tuple[str, Trial]], phase: str) -> Planning[list[TrialResult]]:
        """Run these trials, and list each as a step under its label."""
        results = yield from self.context.run([trial for _, trial in trials], phase)
        for (label, _), result in zip(trials, results, strict=True):
            self.record(label, result, self.mark(result))
        self.check(results)
        return results

    def confirm(self, claims: Sequence[tuple[str, Cell, Mark]], runs: int = AGREEING_RUNS) -> Planning[bool]:
        """Run each cell again with the whole suite, and return whether every run gave its mark."""
        repeats = [(claim, repeat) for repeat in range(1, runs) for claim in claims]
        trials = [(label, self.trial(cell, repeat)) for (label, cell, _), repeat in repeats]
        results = yield from self.run(trials, "confirm")
        return [self.mark(result) for result in results] == [mark for (_, _, mark), _ in repeats]

    def record(self, label: str, result: TrialResult, mark: Mark) -> None:
        self.results.append(result)
        self.context.steps.append(Tried(self.prefix + label, result, mark, self.phase or result.phase))

    def check(self, results: Iterable[TrialResult]) -> None:
        """Start again if one of these environments has both shown the symptom and passed."""
        if self.contradicts(result.environment for result in results):
            self.start_again()

    def insist_on(self, answer: SearchAnswer) -> None:
        """Start again with the whole suite, if running only some tests may be why there is no answer."""
        selected = self.mode is Mode.SELECTED and not all(result.is_whole for result in self.results)
        if selected and not (answer.result.answered or answer.incomplete):
            self.start_again()

    def contradicts(self, environments: Iterable[object]) -> bool:
        if self.symptom is None or self.mode is Mode.NOISY:
            return False
        selected = self.mode is Mode.SELECTED
        for environment in environments:
            runs = self.context.by_environment[environment].values()
            if {Mark.GOOD, Mark.BAD} <= {self.mark(run) for run in runs if selected or run.is_whole}:
                return True
        return False

    def distrust(self) -> None:
        """Move the check to the next mode."""
        assert self.symptom and self.mode is not Mode.NOISY
        self.context.modes[self.symptom.check] = Mode(self.mode + 1)

    def start_again(self) -> None:
        self.distrust()
        raise StartAgain
