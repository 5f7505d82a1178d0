"""A change in a quantity, as a symptom that any question can search for.

The comparer learns the noise, and gives the question a context in which the oracle says on which side of the change
each run lies: one whose value has moved comes back as a failure. A pair that is confirmed runs afresh, by turns.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import Doubt, judge
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.quantity import Difference, Measurement, Quantity
from orchestrator.model.signature import Signature
from orchestrator.model.trial import Phase, Planning, Results, Trial, TrialResult, Wanted
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.investigation import Tried
from orchestrator.search.compare.noisy import LOOKS, NearerLevel, Noisy
from orchestrator.search.compare.steady import LikeBefore, Steady
from orchestrator.search.compare.values import Unreadable
from orchestrator.search.repeats import AGREEING_RUNS

T = TypeVar("T")

MOST_RUNS_OF_ONE = 5
"""A candidate whose runs are unclear is run at most this often."""
ATTEMPTS = 3
"""A noisy search starts afresh at most this often, if its pair does not stand the test."""
MOST_LESSONS = 20
"""A question starts again at most this often because more of the output turns out to vary."""
GOOD, BAD = 0, 1
PROOF = (((BAD, 0), (GOOD, 0)), ((BAD, 1), (BAD, 2), (GOOD, 1)), ((GOOD, 2),))
"""The rounds in which a steady pair runs afresh: each side, with the number of its repeat.

A bad run lies between two good ones however many slots there are, so a clock that moves on shows as noise.
The order has no period, so a counter that goes round does too.
"""
MOVED = Signature("drift", "The result is not that of the good end")


class Unmeasured(Exception):
    """A run that had to be compared did not pass."""

    def __init__(self, result: TrialResult) -> None:
        self.result = result


class _Unconfirmed(Exception):
    pass


class _MoreNoise(Exception):
    pass


@dataclass(frozen=True)
class Contrast:
    """Two cells that have been shown to differ."""

    cells: tuple[Cell, Cell]
    difference: Difference
    symptom: Symptom
    batch: str = ""
    attempt: int = 0


@dataclass
class Comparer:
    context: Context
    quantity: Quantity
    steady: Steady = field(init=False)
    noisy: Noisy | None = None
    """The one noisy number that is compared, in place of all that is steady."""
    ends: Difference | None = None
    """The noisy number at both ends, even if they do not differ."""
    runs: dict[str, TrialResult] = field(default_factory=dict)
    """All the runs so far, in order, by their probes' ids."""
    labels: dict[Cell, str] = field(default_factory=dict)
    _latest: dict[Cell, list[TrialResult]] = field(default_factory=dict)
    _proofs: dict[str, datetime] = field(default_factory=dict)
    """When each pair began to run afresh. A question that starts again finds those runs."""
    _since: datetime | None = None
    """When all runs were dropped. That happens only once."""
    _has_outdated_runs: bool = False
    _last_moved: datetime | None = None
    """When the newest run that was called bad started."""
    _proved_at: datetime | None = None

    def __post_init__(self) -> None:
        self.steady = Steady(self.quantity)

    def until_settled(self, question: Callable[[], Planning[T]]) -> Planning[T]:
        for _ in range(MOST_LESSONS):
            try:
                return (yield from question())
            except _MoreNoise:
                continue
        raise self._too_varied()

    def learn(self, good: Cell, bad: Cell) -> Planning[Contrast | None]:
        """Learn the noise from the two ends, choose what to compare, and return how they differ."""
        found = yield from self._learn(good, bad)
        if not found and self._has_outdated_runs and not self._since:
            # What was left out may be the result itself, which changed along with the world.
            self._since, self.steady = self.context.lab.now(), Steady(self.quantity)
            self._latest.clear()
            self._proofs.clear()
            found = yield from self._learn(good, bad)
        if not (found or self.noisy or self.steady.has_steady_part(self.measured(good)[0])):
            raise self._too_varied()
        return found

    def _learn(self, good: Cell, bad: Cell) -> Planning[Contrast | None]:
        self.noisy = self.ends = None
        batch = self._batch(good, bad, 0) if self.quantity.is_cost else ""
        yield from self._by_turns(good, bad, batch, 1, Phase.ENDS)
        before, after = yield from self._by_turns(good, bad, batch, AGREEING_RUNS, Phase.ENDS)
        for cell, runs in ((good, before), (bad, after)):
            ages = {run.probe.started < self.context.began for run in self._latest[cell]}
            self._has_outdated_runs |= len(ages) > 1 and len(set(runs)) > 1 and not batch
        self.steady = self.steady.knowing(before, after).between(before[0], after[0])
        steady = None if batch else self.steady.difference(before[0], after[0])
        is_found = steady and steady.kind != "text"
        for noisy in () if is_found else Noisy.likeliest(self.steady, before, after):
            self.noisy = noisy
            found = yield from self.contrast(good, bad, phase=Phase.ENDS)
            self.ends = noisy.difference(*map(self.measured, (good, bad)))
            if found:
                self.noisy = noisy.between(found.difference)
            if found or self.quantity.kind not in ("output", "file"):
                return found
            self.noisy = self.ends = None
        return (yield from self.contrast(good, bad, phase=Phase.ENDS))

    def differs(self, good: Cell, bad: Cell, *, is_same: bool) -> Planning[Difference | None]:
        """Compare two cells, which may be one environment. If a first run of each is alike, that settles it."""
        if not self.quantity.is_cost:
            before, after = yield from self._by_turns(good, bad, "", 1, Phase.ENDS)
            is_same |= before == after

        def question() -> Planning[Contrast | None]:
            return (yield from self.contrast(good, bad)) if (yield from self.learn(good, bad)) else None

        found = None if is_same else (yield from self.until_settled(question))
        return found.difference if found else None

    def contrast(
        self, good: Cell, bad: Cell, attempt: int = 0, phase: Phase = Phase.CONFIRM
    ) -> Planning[Contrast | None]:
        """Run two cells by turns until it is clear whether they differ. To confirm that, the runs are fresh."""
        if not self.noisy:
            is_proof = phase is Phase.CONFIRM
            groups = (
                yield from self._afresh(good, bad)
                if is_proof
                else self._by_turns(good, bad, "", AGREEING_RUNS, phase)
            )
            self._hold_steady(*groups)
            found = self.steady.difference(groups[0][0], groups[1][0])
            # Runs can each be within a tolerance of their first, and yet overlap with the other side's.
            if not (found and self.steady.difference(groups[0][-1], groups[1][-1])):
                return None
            symptom = Symptom(yardstick=LikeBefore(self.steady, groups[0][0], found.kind == "text"))
            return Contrast((good, bad), replace(found, runs=AGREEING_RUNS), symptom)
        batch, since = self._batch(good, bad, attempt), self.context.began if phase is Phase.CONFIRM else None
        for count in LOOKS:
            before, after = yield from self._by_turns(good, bad, batch, count, phase, since)
            if (differ := self.noisy.differ(before, after)) is not None:
                break
        found = self.noisy.difference(before, after)
        symptom = Symptom(yardstick=NearerLevel(self.noisy, found))
        return Contrast((good, bad), found, symptom, batch, attempt) if differ else None

    def explain(
        self, good: Cell, bad: Cell, question: Callable[[Context], Planning[T]]
    ) -> Planning[tuple[Contrast | None, T | None]]:
        """Ask a question about how two cells differ. It has no answer if no pair that it finds stands the test."""
        contrast = None
        for attempt in range(ATTEMPTS if self.noisy else 1):
            if not (contrast := (yield from self.contrast(good, bad, attempt, Phase.ENDS))):
                break
            try:
                return contrast, (yield from self.ask(contrast, question))
            except _Unconfirmed:
                continue
        return contrast and (yield from self.contrast(good, bad, contrast.attempt)), None

    def ask(
        self, contrast: Contrast, question: Callable[[Context], Planning[T]], alike: Sequence[Cell] = ()
    ) -> Planning[T]:
        """Ask a question to which the far side of the contrast looks like a failure. The `alike` cells have passed."""
        outer, serve = self.context, partial(self._serve, contrast)
        context = Context(outer.lab, outer.tell, ask=serve, one_at_a_time=bool(self.noisy))
        context.remember(
            replace(self._latest[cell][0], observation=Observation(Outcome.PASS)) for cell in alike
        )
        try:
            answer = yield from question(context)
            yield from self._check_good_side(contrast.cells[0])
            return answer
        finally:
            self.labels = {step.result.cell: step.label for step in context.steps} | self.labels

    @contextmanager
    def without_the_noisy_number(self) -> Iterator[None]:
        """Compare all that is steady in an output or a file, in place of the one number."""
        noisy = self.noisy
        self.noisy = None if self.quantity.kind in ("output", "file") else noisy
        try:
            yield
        finally:
            self.noisy = noisy

    def look_at(self, cells: Sequence[Cell], phase: Phase) -> Planning[None]:
        batch = digest("look", *map(repr, cells))[:12] if self.noisy else ""
        trials = [Trial(cell, repeat) for cell in cells for repeat in range(AGREEING_RUNS if batch else 1)]
        yield from self._run(trials, batch, phase)

    def measured(self, cell: Cell) -> list[Measurement]:
        """Return what a cell's latest runs showed. There is nothing if it has not run, or did not pass."""
        return [value for run in self._latest.get(cell, ()) for value in run.observation.measurements]

    def has_run(self, cell: Cell) -> bool:
        return cell in self._latest

    def numbers(self, cell: Cell, about: Difference) -> tuple[float, ...]:
        """Return the number that a difference is about, from every run of a cell."""
        runs = [
            value for run in self.runs.values() if run.cell == cell for value in run.observation.measurements
        ]
        return tuple(Noisy(self.steady, about.name, about.position).numbers(runs))

    def seems_to_differ(self, good: Cell, bad: Cell) -> Difference | None:
        """Compare two cells by the runs that they have had."""
        before, after = self.measured(good), self.measured(bad)
        if not self.noisy:
            return self.steady.difference(before[0], after[0])
        return Difference(self.noisy.kind, "", "") if self.noisy.may_differ(before, after) else None

    def list_steps(self, contrast: Contrast | None, labels: Mapping[Cell, str]) -> None:
        """Make every run a step of the finding, with the side of this contrast that it lies on."""
        steps = self.context.steps
        steps.clear()
        for run in self.runs.values():
            mark = Mark.GOOD if run.observation.measurements else Mark.UNKNOWN
            mark = judge(contrast.symptom, run.observation).mark if contrast else mark
            name = labels.get(run.cell) or self.labels.get(run.cell, run.cell.label)
            steps.append(Tried(name, run, mark, run.phase))

    def _serve(self, contrast: Contrast, request: Wanted) -> Planning[Results]:
        if request.if_stored:
            return dict.fromkeys(request.if_stored)
        # Repeats are made here, so each of the question's own gets the same answer.
        firsts = {trial: Trial(trial.cell, since=self._since) for trial in request.trials}
        if request.phase is Phase.CONFIRM:
            results = {}
            for trial, first in firsts.items():
                results[trial] = yield from self._place(contrast, first, request)
            yield from self._confirm(contrast, list(results.values()))
            return results
        if self.noisy:
            return {request.trials[0]: (yield from self._place(contrast, firsts[request.trials[0]], request))}
        ready = yield replace(request, trials=list(firsts.values()))
        came = {trial: self._note(trial, result) for trial, result in ready.items() if result}
        return {
            trial: self._as_outcome(contrast, [came[first]])
            for trial, first in firsts.items()
            if first in came
        }

    def _place(self, contrast: Contrast, trial: Trial, request: Wanted) -> Planning[TrialResult]:
        """Run a cell until the oracle is clear about it. An end counts with all the runs that it has had."""
        least = contrast.difference.runs if trial.cell in contrast.cells else 1
        for count in range(least, max(least, MOST_RUNS_OF_ONE) + 1):
            trials = [replace(trial, repeat=repeat) for repeat in range(count)]
            runs = yield from self._run(trials, contrast.batch, request.phase, request.steps_left)
            if judge(contrast.symptom, _pooled(runs)).doubt is not Doubt.UNCLEAR:
                break
        return self._as_outcome(contrast, runs)

    def _confirm(self, contrast: Contrast, results: Sequence[TrialResult]) -> Planning[None]:
        passing = [run.cell for run in results if run.observation.outcome is Outcome.PASS]
        moved = next((run.cell for run in results if run.observation.signature is MOVED), contrast.cells[1])
        for good in dict.fromkeys(passing or contrast.cells[:1]):
            try:
                found = yield from self.contrast(good, moved, contrast.attempt)
            except Unmeasured:
                raise _Unconfirmed from None
            if not found or not _is_part_of(found.difference, contrast):
                raise _Unconfirmed

    def _as_outcome(self, contrast: Contrast, runs: Sequence[TrialResult]) -> TrialResult:
        seen = _pooled(runs)
        mark = judge(contrast.symptom, seen).mark
        if mark is Mark.BAD:
            self._last_moved = max(filter(None, [self._last_moved, runs[0].probe.started]))
        if mark is not Mark.UNKNOWN:
            seen = Observation(Outcome.FAIL, MOVED) if mark is Mark.BAD else Observation(Outcome.PASS)
        elif seen.outcome is Outcome.PASS:
            seen = Observation(Outcome.SKIP, reason=seen.reason)
        elif seen.outcome.measured:
            seen = Observation(seen.outcome, seen.signature)
        return replace(runs[0], observation=seen)

    def _afresh(self, good: Cell, bad: Cell) -> Planning[tuple[list[Measurement], list[Measurement]]]:
        """Return what each side showed in the search, and then in its runs of the proof."""
        groups = yield from self._by_turns(good, bad, "", 1, Phase.CONFIRM)
        since = self._proofs.setdefault(self._batch(good, bad, 0), self.context.lab.now())
        for turn in PROOF:
            trials = [Trial((good, bad)[side], AGREEING_RUNS + repeat, since=since) for side, repeat in turn]
            for (side, _), value in zip(
                turn, (yield from self._measure(trials, "", Phase.CONFIRM)), strict=True
            ):
                groups[side].append(value)
            self._hold_steady(*groups)
        self._proved_at = max(filter(None, [self._proved_at, since]))
        return groups

    def _check_good_side(self, good: Cell) -> Planning[None]:
        """Run it once more if anything was called bad after the last proof, as a way out or a later release is."""
        if not self.noisy and self._last_moved and self._proved_at and self._last_moved >= self._proved_at:
            self._proved_at = self.context.lab.now()
            trials = [Trial(good), Trial(good, AGREEING_RUNS, since=self._proved_at)]
            self._hold_steady((yield from self._measure(trials, "", Phase.CONFIRM)))

    def _hold_steady(self, *groups: Sequence[Measurement]) -> None:
        """Learn from runs of one environment that differ, and start the question again."""
        if unsteady := [runs for runs in groups if any(self.steady.difference(runs[0], run) for run in runs)]:
            self.steady, self._has_outdated_runs = self.steady.knowing(*unsteady), True
            raise _MoreNoise

    def _by_turns(
        self, good: Cell, bad: Cell, batch: str, count: int, phase: Phase, since: datetime | None = None
    ) -> Planning[tuple[list[Measurement], list[Measurement]]]:
        """Each pair of runs is in the other order, so that a steady drift favours neither. The good side is last."""
        trials = [
            Trial(cell, repeat, since=since)
            for repeat in range(count)
            for cell in (good, bad)[:: -1 if repeat and (count - repeat) % 2 else 1]
        ]
        yield from self._measure(trials, batch, phase)
        return self.measured(good), self.measured(bad)

    def _measure(self, trials: Sequence[Trial], batch: str, phase: Phase) -> Planning[list[Measurement]]:
        results = yield from self._run(trials, batch, phase)
        for result in results:
            if not result.observation.measurements:
                raise Unmeasured(result)
        return [result.observation.measurements[0] for result in results]

    def _run(
        self, trials: Sequence[Trial], batch: str, phase: Phase, steps_left: int | None = None
    ) -> Planning[list[TrialResult]]:
        quantity = replace(self.quantity, batch=batch)
        real = [
            replace(
                trial,
                cell=replace(trial.cell, case=replace(trial.cell.case, compare=quantity)),
                since=max(filter(None, [trial.since, self._since]), default=None),
            )
            for trial in trials
        ]
        done: dict[Trial, TrialResult] = {}
        while waiting := [trial for trial in real if trial not in done]:
            results = yield Wanted(waiting[: 1 if batch else None], phase, steps_left)
            done.update((trial, result) for trial, result in results.items() if result)
        noted = [self._note(trial, done[measured]) for trial, measured in zip(trials, real, strict=True)]
        for cell in {trial.cell for trial in trials}:
            self._latest[cell] = [result for result in noted if result.cell == cell]
        return noted

    def _note(self, trial: Trial, result: TrialResult) -> TrialResult:
        """Keep a run. If its measurement is of no use, it has a reason in place of that."""
        seen = result.observation
        problem = seen.measurements and seen.outcome is Outcome.PASS and self._problem(seen.measurements[0])
        if problem or seen.outcome is not Outcome.PASS:
            seen = replace(seen, measurements=(), reason=problem or seen.reason)
        result = replace(result, cell=trial.cell, observation=seen)
        self.runs.setdefault(result.probe.id, result)
        self._latest.setdefault(trial.cell, [result])
        return result

    def _problem(self, measurement: Measurement) -> str:
        if measurement.problem:
            return measurement.problem
        try:
            self.steady.values(measurement)
        except Unreadable as error:
            return f"{self.quantity.detail} {error}."
        lacks_number = self.noisy and not self.noisy.numbers([measurement])
        return "The number that is compared is missing, or is not finite." if lacks_number else ""

    def _batch(self, good: Cell, bad: Cell, attempt: int) -> str:
        """Name a batch after its pair, so that no run of another day or question is taken for one of its own."""
        return digest(*(self.context.lab.resolve(cell).key for cell in (good, bad)), attempt)[:12]

    def _too_varied(self) -> BadInput:
        what = self.quantity.detail if self.quantity.kind == "file" else "The output"
        if not (varying := self.steady.ignored()):
            return BadInput(f"{what} is empty at both ends. Print the values to compare.")
        return BadInput(
            f"{what} differs on every run, even in one environment ({', '.join(varying[:3])}), and the ends differ "
            "by no more than that. Seed the random generators, or name one number with --compare metric:REGEX."
        )


def _pooled(runs: Sequence[TrialResult]) -> Observation:
    measurements = tuple(value for run in runs for value in run.observation.measurements)
    return replace(runs[0].observation, measurements=measurements)


def _is_part_of(pair: Difference, contrast: Contrast) -> bool:
    """Return whether a pair's difference can be what a search set out to find."""
    whole = contrast.difference
    return pair.rises == whole.rises if contrast.batch else whole.kind in (pair.kind, "text")


def comparer_for(context: Context, cell: Cell) -> Comparer:
    assert cell.case.compare
    if context.flaky:
        raise BadInput("--compare repeats runs by itself, so leave out --flaky.")
    if cell.case.expect:
        raise BadInput("--compare looks for a change, and --expect for an error. Leave one of them out.")
    return Comparer(context, cell.case.compare)
