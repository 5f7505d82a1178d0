"""How often a run is repeated before it is believed. Every search, and the matrix, goes by these two rules.

A run that surprises is tried again, and a claim that an answer rests on needs several runs that agree.
"""

from collections.abc import Sequence

from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import judge

AGREEING_RUNS = 3
DOUBTED_RUNS = 2 * AGREEING_RUNS
"""What a claim needs once there is a sign that its check is flaky."""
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


def runs_owed(marks: Sequence[Mark], claimed: Mark, agreeing: int = AGREEING_RUNS) -> int:
    """Return how many more runs must have the claimed mark before the claim is proved."""
    return max(agreeing - marks.count(claimed), 0)
