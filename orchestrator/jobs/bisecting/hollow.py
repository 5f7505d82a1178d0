"""Passes that prove nothing, because the tests that fail elsewhere did not run."""

from dataclasses import replace

from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.pytest_report import left_out
from orchestrator.store.store import Store


def weighed(store: Store, probe: Probe, target: Signature | None) -> Probe:
    """As a `skip`, if it passed while pytest left out every test that the target is about."""
    if probe.outcome is not Outcome.PASS or not target or not target.tests:
        return probe
    names = [test.partition(": ")[0] for test in target.tests]
    if not left_out(clean(store.log(probe.id)), names):
        return probe
    return replace(
        probe,
        outcome=Outcome.SKIP,
        reason=f"{names[0]} did not run: pytest skipped it or expected it to fail.",
    )
