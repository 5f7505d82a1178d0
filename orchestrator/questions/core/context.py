"""How a question runs things: a context holds all its runs, and an inquiry judges and repeats one symptom's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from itertools import cycle, groupby, islice, product
from typing import TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.events import Note
from orchestrator.model.failure_identity import Likeness, likeness
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom
from orchestrator.model.oracle import Doubt, judge, symptoms_of, with_lost_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.trial import Phase, Planning, Results, Trial, TrialResult, Wanted, whole_trial
from orchestrator.questions.core.investigation import Cause, Investigation, Tried
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.search.plan import Guess
from orchestrator.search.repeats import (
    CONTROL_RUNS,
    FLAKY_TRIES,
    PROOF,
    SHORT_PROOF,
    is_proved,
    needs_another_try,
    numbered,
)

T = TypeVar("T")
Claim = tuple[str, Cell, Mark]
"""A cell, with the label of its steps and the mark that an answer says it has."""


class Mode(IntEnum):
    """How far a single run of a check is trusted. Each contradiction moves it to the next mode."""

    SELECTED = 0
    """A run has only the tests in question. The first repeat, which confirms it, has the whole suite."""
    WHOLE = 1
    """Every run has the whole suite, as the check may depend on the tests before it."""
    NOISY = 2
    """The check is flaky, so runs are repeated and weighed."""


class StartAgain(Exception):
    """A check has moved to a more careful mode, so what was concluded about it no longer stands."""


class StartOver(Exception):
    """The runs so far were made in a world that has changed since, so none of them stands."""


class WorldChanged(Exception):
    """What had passed no longer does, so no answer can stand."""

    def __init__(self, case: str, reason: Note) -> None:
        self.found = Investigation(case, overall=Cause((), Verdict.INCONCLUSIVE, reason, incomplete=True))


def _to_the_driver(wanted: Wanted) -> Planning[Results]:
    return (yield wanted)


@dataclass
class Context:
    """All the runs of one question, how far each check is trusted, and the answer so far."""

    lab: Lab
    tell: Callable[[Note], None]
    """Reports progress."""
    keep: Callable[[Investigation], None] = lambda so_far: None
    """Is given the answer so far, each time that it changes."""
    flaky: bool = False
    """Whether the user says that the failure comes and goes."""
    guess: Guess | None = None
    """A guess to use in place of reading the candidates' source."""
    ask: Callable[[Wanted], Planning[Results]] = _to_the_driver
    """Every run goes through this. Under `--compare`, a run whose value has moved comes back as a failure."""
    baseline: Observation | None = None
    """If this is set, a test that passed in it and no longer runs comes back as a failure."""
    one_at_a_time: bool = False
    earlier: tuple[Cause, ...] = ()
    """What the finished parts of the question found."""
    later: Sequence[Symptom] = ()
    """What the parts after this one will search for. Every answer so far includes both."""
    steps: list[Tried] = field(default_factory=list)
    modes: dict[str, Mode] = field(default_factory=dict)
    scopes: list[Scope] = field(default_factory=list)
    """The selections of tests that have been used, in order."""
    by_environment: dict[object, dict[str, TrialResult]] = field(default_factory=lambda: defaultdict(dict))
    asked: dict[str, Trial] = field(default_factory=dict)
    """What gave each run, by its probe's id."""
    began: datetime = field(init=False)
    _since: datetime | None = None
    """When the question last started over."""
    _may_start_over: bool = True
    _proofs: dict[object, tuple[datetime, int]] = field(default_factory=dict)
    _so_far: Investigation | None = None
    _files: dict[object, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.began = self.lab.now()

    @property
    def compares(self) -> bool:
        """Whether a comparer serves the runs. It makes the repeats, and sees to it that the world holds still."""
        return self.ask is not _to_the_driver

    @property
    def fresh(self) -> datetime:
        """The time from which runs count as this search's own."""
        return self._since or self.began

    @property
    def slots(self) -> int:
        return 1 if self.one_at_a_time else self.lab.slots

    @property
    def results(self) -> list[TrialResult]:
        return [result for same in self.by_environment.values() for result in same.values()]

    def mode(self, check: str) -> Mode:
        return Mode.NOISY if self.flaky else self.modes.get(check, Mode.SELECTED)

    def run(self, trials: Sequence[Trial], phase: Phase) -> Planning[list[TrialResult]]:
        """Run all of these, side by side where there are slots, and return their results in order."""
        done: dict[Trial, TrialResult] = {}
        while waiting := [trial for trial in trials if trial not in done]:
            results = yield from self.request(Wanted(waiting, phase))
            done.update((trial, result) for trial, result in results.items() if result)
        return [done[trial] for trial in trials]

    def request(self, wanted: Wanted) -> Planning[Results]:
        """Return at least one of the results that are wanted."""
        dated = {trial: self._dated(trial) for trial in (*wanted.trials, *wanted.if_stored)}
        trials, if_stored = ([dated[trial] for trial in some] for some in (wanted.trials, wanted.if_stored))
        results = yield from self.ask(replace(wanted, trials=trials, if_stored=if_stored))
        results = {trial: result and self._since_baseline(result) for trial, result in results.items()}
        self.asked.update((result.probe.id, trial) for trial, result in results.items() if result)
        self.remember(filter(None, results.values()))
        return {trial: results[sent] for trial, sent in dated.items() if sent in results}

    def set_baseline(self, good: TrialResult) -> None:
        """From now on, require every run to run the tests that passed in this one."""
        self.baseline = good.observation
        for same in self.by_environment.values():
            same.update({name: self._since_baseline(result) for name, result in same.items()})

    def _since_baseline(self, result: TrialResult) -> TrialResult:
        probe = result.probe
        if not (self.baseline and probe.launch and (probe.outcome.measured or probe.idle)):
            return result
        seen = with_lost_checks(self.baseline, result.observation, probe.launch.scope)
        return replace(
            result, probe=replace(probe, outcome=seen.outcome, signature=seen.signature), observation=seen
        )

    def _dated(self, trial: Trial) -> Trial:
        """A repeat checks an earlier run, so no other job's will do. A flaky case needs too many to discard them."""
        is_check = trial.repeat and not self.flaky
        since = trial.since or self._since or (self.began if is_check else None)
        return replace(trial, since=since) if since != trial.since else trial

    def remember(self, results: Iterable[TrialResult]) -> None:
        for result in results:
            same = self.by_environment[result.environment]
            same[result.probe.id] = result
            if any(
                self._is_outdated(*pair) for run in same.values() for pair in ((run, result), (result, run))
            ):
                self.tell(Message.STORE_CONTRADICTED())
                raise StartOver

    def _is_outdated(self, stored: TrialResult, new: TrialResult) -> bool:
        """Return whether an earlier job's run is contradicted by one of this job, in the same environment."""
        if self.flaky or self.compares or not stored.probe.started < self.began <= new.probe.started:
            return False
        judgements = (
            judge(symptom, other.observation)
            for run, other in ((stored, new), (new, stored))
            for symptom in symptoms_of(run.observation, run.cell.case.expect)
        )
        # Between releases a function may have been renamed. In one environment, two places are two failures.
        then, now = stored.observation.failures, new.observation.failures
        return any(seen.mark is Mark.GOOD or seen.doubt is Doubt.OTHER_FAILURE for seen in judgements) or any(
            likeness(then[check], now[check]) is Likeness.PROBABLY_SAME for check in then.keys() & now.keys()
        )

    def comes_and_goes(self, symptom: Symptom) -> bool:
        """Return whether any environment has both shown this and passed."""
        marks = (
            {judge(symptom, run.observation).mark for run in runs.values()}
            for runs in self.by_environment.values()
        )
        return any({Mark.GOOD, Mark.BAD} <= seen for seen in marks)

    def start_over(self) -> None:
        """Drop every run so far, as an outage may have spoilt them. A question does that only once."""
        if self._may_start_over and not self.compares:
            self._may_start_over = False
            self.tell(Message.STARTING_OVER())
            raise StartOver

    def forget(self) -> None:
        """Withdraw all answers, and take no run from before now."""
        if self._so_far:
            self.keep(Investigation(self._so_far.case, overall=_not_reached(())))
        self._since, self._so_far, self.earlier, self.later = self.lab.now(), None, (), ()
        self.baseline = None
        # If only the store was wrong, a way out still has to avoid what this job saw fail.
        own = [run for run in self.results if self._may_start_over and run.probe.started >= self.began]
        for known in (self.steps, self.modes, self.scopes, self.by_environment, self._proofs):
            known.clear()
        self.remember(own)

    def proof_of(self, cells: Iterable[Cell], *, noisy: bool) -> tuple[datetime, int]:
        """Return when these cells began to run by turns, and how many of their repeats came before that.

        It stays the same when a question starts again, so that each pair is proved once.
        """
        key = frozenset(cells), noisy
        repeats = (trial.repeat for trial in self.asked.values() if noisy and trial.cell in key[0])
        return self._proofs.setdefault(key, (self.lab.now(), max(repeats, default=0)))

    def record(self, label: str, result: TrialResult, symptom: Symptom, phase: Phase) -> Mark:
        """List a run among the steps of the finding, and return its mark."""
        self.steps.append(Tried(label, result, judge(symptom, result.observation).mark, phase))
        return self.steps[-1].mark

    def publish(self, so_far: Investigation, pending: Sequence[Symptom] = ()) -> None:
        """Give out what this part of the question has proved, and the symptoms that it has not come to."""
        answered = [cause for cause in self.earlier if cause.answered]
        rest = [cause for cause in self.earlier if not cause.answered]
        if waiting := (*pending, *self.later):
            rest.append(_not_reached(waiting))
        self._so_far = replace(so_far, causes=(*answered, *so_far.causes, *rest))
        self.keep(self._so_far)

    def finish_part(self, found: Investigation) -> None:
        """Publish an answer that stands, whatever the later parts of the question meet."""
        if any(cause.answered for cause in found.causes):
            self.publish(found)
        self.earlier += found.causes

    def take_back(self, check: str) -> None:
        """Withdraw the published causes of a check whose search is about to start again."""
        if not (so_far := self._so_far):
            return
        kept, doubted = list[Cause](), list[Symptom]()
        for cause in so_far.causes:
            stands = not cause.answered or any(cause is other for other in self.earlier)
            if stands or all(symptom.check != check for symptom in cause.symptoms):
                kept.append(cause)
            else:
                doubted += cause.symptoms
        if doubted:
            self.tell(Message.STARTING_AGAIN())
            self._so_far = Investigation(so_far.case, (*kept, _not_reached(doubted)), ends=so_far.ends)
            self.keep(self._so_far)

    def result_of(self, observation: Observation) -> TrialResult | None:
        """Return the run that showed this, if it was part of this investigation."""
        same = (run for run in self.results if run.observation.signature == observation.signature)
        return next(same, None) if observation.signature else None

    def read(self, probe: Probe, patterns: Sequence[str]) -> dict[str, str]:
        """Return files from a probe's site-packages, opening its environment only once for them."""
        if not probe.lock:
            return {}
        key = probe.lock.digest, tuple(patterns)
        if key not in self._files:
            self._files[key] = self.lab.read(probe.lock, patterns)
        return self._files[key]


def _not_reached(symptoms: Sequence[Symptom]) -> Cause:
    return Cause(tuple(symptoms), Verdict.INCONCLUSIVE, Message.NOT_REACHED())


def until_consistent(question: Callable[[], Planning[T]]) -> Planning[T]:
    """Ask a question again each time that it meets a contradiction. Runs are reused, so that costs little."""
    while True:
        try:
            return (yield from question())
        except StartAgain:
            continue


def until_still(context: Context, question: Callable[[], Planning[T]]) -> Planning[T]:
    """Ask a whole question, and start it over if its runs turn out to be from a world that has changed."""
    while True:
        try:
            return (yield from question())
        except StartOver:
            context.forget()


@dataclass(frozen=True)
class Inquiry:
    """The runs for one symptom. It picks their tests, repeats them, and notices contradictions."""

    context: Context
    symptom: Symptom | None
    """None if a bisection is to learn it from the bad end."""
    whole: Scope = field(default_factory=Scope)
    only: tuple[str, ...] = ()
    """The checks that are still in question. None is named if a selection would leave nothing out."""
    results: list[TrialResult] = field(default_factory=list)
    """Every run that an answer may rest on. The copies of an inquiry share it."""
    prefix: str = ""
    """Put before the label of each of its steps."""
    phase: Phase | None = None
    """The phase of all its steps, in place of each run's own."""
    since: datetime | None = None
    """Its runs are no older than this."""
    replay: Probe | None = None
    """An earlier probe, whose files and lock stand for the good side of a proof."""
    one_pass_will_do: bool = False
    """Whether a cell that both passes and fails counts as passing, so that nothing starts again."""

    @property
    def mode(self) -> Mode:
        mode = self.context.mode(self.symptom.check if self.symptom else WHOLE_RUN)
        return mode if self.only else max(mode, Mode.WHOLE)

    @property
    def errored(self) -> bool:
        return any(result.observation.outcome is Outcome.ERROR for result in self.results)

    def trial(self, cell: Cell, repeat: int = 0) -> Trial:
        whole = replace(whole_trial(cell, self.whole, repeat), since=self.since)
        if repeat == 1 or self.mode is not Mode.SELECTED:
            return whole
        selected = replace(self.whole, only=self.only)
        if selected not in self.context.scopes:
            self.context.scopes.append(selected)
        wider = [scope for scope in self.context.scopes if set(scope.only) > set(self.only)]
        return Trial(cell, repeat, (selected, *wider, *whole.scopes), since=self.since)

    def mark(self, result: TrialResult) -> Mark:
        assert self.symptom
        return judge(self.symptom, result.observation).mark

    def passes(self, result: TrialResult) -> bool:
        return self.mark(result) is Mark.GOOD

    def run_all(self, trials: Sequence[tuple[str, Trial]], phase: Phase) -> Planning[list[TrialResult]]:
        """Run these trials, and list each as a step under its label."""
        results = yield from self.context.run([trial for _, trial in trials], phase)
        for (label, _), result in zip(trials, results, strict=True):
            self.record(label, result, self.mark(result))
        self.check(results)
        return results

    def run(self, label: str, cell: Cell, phase: Phase, repeat: int = 0) -> Planning[TrialResult]:
        return (yield from self.run_all([(label, self.trial(cell, repeat))], phase))[0]

    def try_for(
        self, hoped: Mark, label: str, cell: Cell, phase: Phase, *, repeat: int = 0, flaky: bool = False
    ) -> Planning[TrialResult]:
        """Run a cell, and again while it surprises, so that one flake decides nothing. Return the last run."""
        assert self.symptom
        runs: list[TrialResult] = []
        while needs_another_try(self.symptom, [run.observation for run in runs], hoped, flaky=flaky):
            runs.append(
                (yield from self.run(label, cell, Phase.CONFIRM if runs else phase, repeat + len(runs)))
            )
        return runs[-1]

    def confirm(self, claims: Sequence[Claim], turns: Sequence[Mark] | None = None) -> Planning[bool]:
        """Run good and bad cells afresh and by turns, and return whether they still differ as is claimed."""
        noisy = self.mode is Mode.NOISY
        turns = turns or (SHORT_PROOF if noisy else PROOF)
        since, before = self.context.proof_of((cell for _, cell, _ in claims), noisy=noisy)
        fresh, order = replace(self, since=since), numbered(cycle(turns))
        marks: list[list[Mark]] = [[] for _ in claims]
        while True:
            runs = [
                (side, (place, fresh._trial_for(side, cell, before + repeat)))
                for side, repeat in islice(order, len(turns))
                for place, (_, cell, claimed) in enumerate(claims)
                if claimed is side
            ]
            for turn in self.in_turns(runs):
                results = yield from self.context.run([trial for _, trial in turn], Phase.CONFIRM)
                for (place, _), result in zip(turn, results, strict=True):
                    self.record(claims[place][0], result, self.mark(result))
                    marks[place].append(self.mark(result))
                yield from self.control(results[-1])
                self.check(results)
                failing, passing = (
                    [seen for seen, claim in zip(marks, claims, strict=True) if claim[2] is side]
                    for side in (Mark.BAD, Mark.GOOD)
                )
                if self.one_pass_will_do and any(Mark.GOOD in seen for seen in failing):
                    return False
            verdicts = {is_proved(turns, *pair) for pair in product(failing, passing)}
            if False in verdicts or None not in verdicts:
                return False not in verdicts

    def _trial_for(self, side: Mark, cell: Cell, repeat: int) -> Trial:
        trial = self.trial(cell, repeat)
        return replace(trial, replay=self.replay) if self.replay and side is Mark.GOOD else trial

    def in_turns(self, runs: Sequence[tuple[object, T]]) -> Iterator[list[T]]:
        """Group runs by their side. Those of one turn may overlap, and a turn starts once the last has ended."""
        for _, turn in groupby(runs, lambda run: self.context.compares or run[0]):
            yield [run for _, run in turn]

    def control(self, result: TrialResult) -> Planning[None]:
        """Stop the question if this environment no longer passes, and nor does any other that did."""
        context = self.context
        if context.compares or self.passes(result) or result.probe.outcome is Outcome.ERROR:
            return
        if not any(map(self.passes, context.by_environment[result.environment].values())):
            return
        passed = {
            run.environment: run
            for run in context.results
            if self.passes(run) and run.probe.id in context.asked
        }
        # One that passed by luck is a poor control, so those with the fewest failures go first.
        controls = sorted(
            passed.values(),
            key=lambda run: sum(
                not self.passes(other) for other in context.by_environment[run.environment].values()
            ),
        )
        most = FLAKY_TRIES if self.mode is Mode.NOISY else CONTROL_RUNS
        for failures, earlier in zip(range(most), cycle(controls)):
            repeat = 1 + max(run.probe.repeat for run in context.by_environment[earlier.environment].values())
            trial = replace(context.asked[earlier.probe.id], repeat=repeat, since=context.lab.now())
            (result,) = yield from context.run([trial], Phase.CONFIRM)
            self.record("control", result, self.mark(result))
            if self.passes(result) or result.probe.outcome is Outcome.ERROR:
                if failures >= most // 2:
                    context.start_over()
                return
        reason = Message.WORLD_CHANGED(count=most, seen=(self.symptom, result.observation))
        raise WorldChanged(result.cell.case.name, reason)

    def record(self, label: str, result: TrialResult, mark: Mark) -> None:
        self.results.append(result)
        self.context.steps.append(Tried(self.prefix + label, result, mark, self.phase or result.phase))

    def check(self, results: Iterable[TrialResult]) -> None:
        """Start again if one of these environments has both shown the symptom and passed."""
        if self.contradicts(result.environment for result in results):
            self.start_again()

    def insist_on(self, cause: Cause) -> Planning[None]:
        """Start again with the whole suite, if running only some tests may be why there is no exact answer."""
        selected = [result for result in self.results if not result.is_whole]
        if self.mode is not Mode.SELECTED or not selected or cause.incomplete:
            return
        if not cause.answered:
            self.start_again()
        # A test that needs an earlier one never passes on its own, and fails in some other way.
        is_exact = cause.result is Verdict.FOUND and all(
            traced.culprit.first_bad for traced in cause.culprits
        )
        unclear = [run for run in selected if run.probe.outcome.measured and self.mark(run) is Mark.UNKNOWN]
        if unclear and not is_exact and not any(map(self.passes, selected)):
            cell = unclear[0].cell
            (whole,) = yield from self.run_all([(cell.label, whole_trial(cell, self.whole))], Phase.CONFIRM)
            if self.mark(whole) is not Mark.UNKNOWN:
                self.start_again()

    def contradicts(self, environments: Iterable[object]) -> bool:
        # Whoever asks whether everything passes takes one pass for an answer.
        if self.symptom is None or self.symptom.baseline or self.one_pass_will_do or self.mode is Mode.NOISY:
            return False
        selected = self.mode is Mode.SELECTED
        for environment in environments:
            runs = self.context.by_environment[environment].values()
            if {Mark.GOOD, Mark.BAD} <= {self.mark(run) for run in runs if selected or run.is_whole}:
                return True
            # On its own, a test may fail in another way than it does among the others.
            seen = {(run.is_whole, self.mark(run)) for run in runs if run.probe.outcome.measured}
            if selected and {(True, Mark.BAD), (False, Mark.UNKNOWN)} <= seen:
                return True
        return False

    def distrust(self) -> None:
        """Move the check to the next mode."""
        assert self.symptom and self.mode is not Mode.NOISY
        self.context.modes[self.symptom.check] = Mode(self.mode + 1)
        self.context.take_back(self.symptom.check)

    def start_again(self) -> None:
        self.distrust()
        raise StartAgain
