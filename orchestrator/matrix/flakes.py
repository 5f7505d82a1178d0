"""A failure is run again until it can be trusted, so that one flake does not keep a cell red for good."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from orchestrator.model.finding import Mark
from orchestrator.model.observation import any_failure
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry
from orchestrator.runner.runner import Plan, Runner
from orchestrator.search.repeats import AGREEING_RUNS, needs_another_try

OUTAGE = timedelta(hours=12)
"""Failures that all lie within this time may come from one outage, so they are checked once after it."""


def is_surprise(runner: Runner, probe: Probe, earlier: Probe) -> bool:
    """Return whether a run has a failure that an earlier one did not, and so needs another try."""
    if not probe.failure or probe.id == earlier.id:
        return False
    return needs_another_try(any_failure(runner.observe(earlier)), [runner.observe(probe)], Mark.GOOD)


def repeat_to_show(runner: Runner, plan: Plan) -> int:
    """Return which run of a cell speaks for it: the newest, or a new one if that is a doubtful failure."""
    runs: list[Probe] = []
    while stored := runner.stored(plan, len(runs)):
        runs.append(stored)
    # Another cell of this very run may have had the same lock.
    recent = sorted((one for one in runs if one.started < runner.began), key=lambda one: one.started)
    if not recent:
        return 0
    newest = recent[-1]
    if any(is_surprise(runner, newest, earlier) for earlier in recent[-AGREEING_RUNS:]):
        return len(recent)
    seen_once = newest.started - recent[0].started < OUTAGE < datetime.now(UTC) - recent[0].started
    if newest.failure and newest.rules and seen_once:
        return len(recent)
    # Where the runs agree, the first goes on standing for them, so that a cell keeps its probe.
    return next(one.repeat for one in recent if one.summary == newest.summary)


def lone_failures(entries: Iterable[Entry]) -> list[Entry]:
    """Return the cells that have just failed for the first time, in a way that no other cell of their case does.

    A time-out costs too much to repeat at once, and waits for the check after `OUTAGE`.
    """
    failing = [(one, one.probe, one.failure) for one in entries if one.probe and one.failure]
    times = Counter((entry.case, failure.fingerprint) for entry, _, failure in failing)
    return [
        entry
        for entry, probe, failure in failing
        if not (probe.reused or probe.repeat or entry.known or failure.kind == "timeout")
        and times[entry.case, failure.fingerprint] == 1
    ]
