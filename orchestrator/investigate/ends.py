"""This runs the two ends of a question, and sorts the failures of the bad end into new ones and old ones."""

from dataclasses import dataclass, field, replace

from orchestrator.investigate.context import Context
from orchestrator.investigate.inquiry import whole_trial
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom
from orchestrator.search.bisection import FLAKY_TRIES
from orchestrator.search.oracle import expected_symptoms, judge, symptoms_of

MOST_LEFT_OUT_ROUNDS = 8
"""The ends run again at most this often without the tests that kill the runner or need a missing network."""


@dataclass(frozen=True)
class Ends:
    good: TrialResult | None
    """This is None if the user named no good end."""
    bad: TrialResult
    whole: Scope = field(default_factory=Scope)
    """This is how to run all the tests that can run."""
    left_out: tuple[str, ...] = ()
    """These tests fail at both ends in a way that spoils the run, so `whole` leaves them out."""
    troubled: dict[str, str] = field(default_factory=dict)
    """These are left out too. They met trouble with the host or the network at the bad end alone."""

    @property
    def expect(self) -> str | None:
        return self.bad.cell.case.expect

    @property
    def is_suite(self) -> bool:
        return any(end and end.observation.ran_tests for end in (self.good, self.bad))

    @property
    def has_regression(self) -> bool:
        """Return whether the failure that the user means is new at the bad end, or may hide behind a new one."""
        return any(
            (symptom.expect == self.expect or symptom.hides_others) and self.passed_at_first(symptom)
            for symptom in self.new_in(self.bad.observation)
        )

    def passed_at_first(self, symptom: Symptom) -> bool:
        return not self.good or judge(symptom, self.good.observation).mark is Mark.GOOD

    def new_in(self, observation: Observation) -> list[Symptom]:
        """Return a run's failures, less the tests that fail at the good end too."""
        old = set(self.old_in(observation))
        return [symptom for symptom in symptoms_of(observation, self.expect) if symptom.check not in old]

    def old_in(self, observation: Observation) -> list[str]:
        before = self.good.observation.failures if self.good else {}
        return [check for check in observation.failures if check in before and check != WHOLE_RUN]


def run_ends(context: Context, good: Cell | None, bad: Cell, *, again: bool = True) -> Planning[Ends]:
    """Run both ends. With `again`, one that does not do as the user says is repeated, as it may be flaky."""
    first = ends = yield from _survey(context, good, bad, (0, 0))
    for repeat in range(1, FLAKY_TRIES if context.flaky else 2) if again else ():
        if ends.has_regression or not all(end.probe.outcome.measured for end in (ends.good, ends.bad) if end):
            break
        fails = bool(expected_symptoms(ends.bad.observation, ends.expect))
        repeats = repeat if fails else 0, repeat if ends.is_suite or not fails else 0
        ends = yield from _survey(context, good, bad, repeats)
    return ends if ends.has_regression else first


def _survey(context: Context, good: Cell | None, bad: Cell, repeats: tuple[int, int]) -> Planning[Ends]:
    """Run the user's own command, and then run it further wherever a failure has cut it short."""
    # The bad end goes first, as there is nothing to search for if it passes.
    wanted = [(cell, repeat) for cell, repeat in ((bad, repeats[1]), (good, repeats[0])) if cell]

    def ends_of(results: list[TrialResult], whole: Scope) -> Ends:
        return Ends(results[1] if good else None, results[0], whole)

    own = ends_of((yield from context.run([Trial(*one) for one in wanted], "ends")), Scope())
    if not own.is_suite:
        return own
    whole, left_out, troubled = Scope(keep_going=True), list[str](), dict[str, str]()
    ends = replace(own, whole=whole)
    if any(end and end.observation.checks.stopped_early for end in (own.good, own.bad)):
        trials = [whole_trial(cell, whole, repeat) for cell, repeat in wanted]
        ends = ends_of((yield from context.run(trials, "ends")), whole)
    first = ends
    for _ in range(MOST_LEFT_OUT_ROUNDS):
        before, after = (ends.good or ends.bad).observation.checks, ends.bad.observation.checks
        crashing = before.crashed if ends.good else ()
        spoiling = sorted({*crashing, *before.troubled, *after.troubled}.difference(whole.without))
        if not spoiling:
            break
        left_out += [check for check in spoiling if check in before.failed and check in after.failed]
        troubled |= {check: why for check, why in after.troubled.items() if check not in before.failed}
        whole = replace(whole, without=(*whole.without, *spoiling))
        trials = [Trial(cell, repeat, (whole,)) for cell, repeat in wanted]
        ends = ends_of((yield from context.run(trials, "ends")), whole)
    # If nothing else is new, then what spoilt the run is all that there is to report.
    return replace(ends, left_out=tuple(left_out), troubled=troubled) if ends.has_regression else first
