"""The first stage: run the two ends, far enough to see every failure of the bad one."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.catalog.release import Release
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.oracle import expected_symptoms
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult, whole_trial
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.investigation import Ends
from orchestrator.questions.core.lab import Lab
from orchestrator.search.repeats import tries

MOST_LEFT_OUT_ROUNDS = 8
"""The ends run again at most this often without the tests that kill the runner or need a missing network."""


def with_python(lab: Lab, base: Cell, needed: Sequence[Release], wished: Sequence[Release] = ()) -> Cell:
    """Return the cell on its own Python, or else on one that these releases have wheels for."""
    python = base.case.python or lab.choose_python(base.case, needed, wished)
    lab.find_python(python)
    return replace(base, case=replace(base.case, python=python))


def run_ends(context: Context, good: Cell | None, bad: Cell, *, again: bool = True) -> Planning[Ends]:
    """Run both ends. With `again`, one that does not do as the user says is repeated, as it may be flaky."""
    first = ends = yield from _survey(context, good, bad, (0, 0))
    for repeat in range(1, tries(flaky=context.flaky)) if again else ():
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

    own = ends_of(
        (yield from context.run([Trial(cell, repeat) for cell, repeat in wanted], Phase.ENDS)), Scope()
    )
    if not own.is_suite:
        return own
    whole, left_out, troubled = Scope(keep_going=True), list[str](), dict[str, str]()
    ends = replace(own, whole=whole)
    if any(end and end.observation.checks.stopped_early for end in (own.good, own.bad)):
        trials = [whole_trial(cell, whole, repeat) for cell, repeat in wanted]
        ends = ends_of((yield from context.run(trials, Phase.ENDS)), whole)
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
        ends = ends_of((yield from context.run(trials, Phase.ENDS)), whole)
    # If nothing else is new, then what spoilt the run is all that there is to report.
    return replace(ends, left_out=tuple(left_out), troubled=troubled) if ends.has_regression else first
