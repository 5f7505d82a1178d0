"""How often a run is repeated before it is believed. Every search, and the matrix, goes by these two rules.

A run that surprises is tried again, and the pair that an answer rests on runs afresh, by turns.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import judge

AGREEING_RUNS = 3
PROOF = (Mark.BAD, Mark.GOOD, Mark.GOOD, Mark.BAD, Mark.BAD, Mark.GOOD, Mark.GOOD)
"""The order in which a passing and a failing side run again.

No outage explains failures that have passes between them, and the last runs show that the good side still holds.
The good side runs more often, as a failure that stays away is the commonest flake.
"""
SHORT_PROOF = (Mark.BAD, Mark.GOOD, Mark.BAD, Mark.GOOD)
"""Enough for a check of which earlier runs have shown how flaky it is."""
CONTROL_RUNS = 6
"""The world has changed once this many runs in a row fail where earlier ones passed."""
SPARE_RUNS = 2
"""How many repeats that cannot be judged are made up for."""
FLAKY_TRIES = 12
"""A flaky failure may stay away this often before it counts as not reproduced."""


def tries(*, flaky: bool) -> int:
    """Return how often a cell is run while it does not do as was hoped."""
    return FLAKY_TRIES if flaky else 2


def needs_another_try(
    symptom: Symptom, runs: Sequence[Observation], hoped: Mark, *, flaky: bool = False
) -> bool:
    """Return whether a cell should run again. One whose reproducer never got to give a verdict does not."""
    if runs and (len(runs) >= tries(flaky=flaky) or not runs[-1].outcome.measured):
        return False
    return all(judge(symptom, seen).mark is not hoped for seen in runs)


def numbered(turns: Iterable[Mark]) -> Iterator[tuple[Mark, int]]:
    """Yield each side in its turn, with the number of that repeat."""
    counts = Counter[Mark]()
    for side in turns:
        counts[side] += 1
        yield side, counts[side]


def is_proved(turns: Sequence[Mark], failing: Sequence[Mark], passing: Sequence[Mark]) -> bool | None:
    """Return whether the marks of whole rounds of turns show that two sides differ, or None if that takes more.

    Each failure of the good side cancels one of the bad side, so an outage that hits both proves nothing.
    """
    lead = failing.count(Mark.BAD) - passing.count(Mark.BAD)
    if lead >= turns.count(Mark.BAD) and passing.count(Mark.GOOD) >= turns.count(Mark.GOOD):
        return True
    # Only a side that passes now and then is given long to show its failure.
    patience = FLAKY_TRIES if Mark.GOOD in failing else SPARE_RUNS + 1
    stays_away = len(failing) >= patience and Mark.BAD not in failing
    is_unjudged = passing.count(Mark.UNKNOWN) > SPARE_RUNS + passing.count(Mark.GOOD)
    return False if lead < -1 or stays_away or is_unjudged or len(failing) >= 2 * FLAKY_TRIES else None
