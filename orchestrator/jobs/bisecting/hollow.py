"""Passes that prove nothing, because the tests that fail elsewhere did not run."""

import re
from dataclasses import replace

from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.normalise import normalise
from orchestrator.probe.logs.root import read_suite
from orchestrator.store.store import Store

_WRAPPING = re.compile(r"^unittest\.loader\._FailedTest\.|\.(?:setUp|tearDown)(?:Class|Module)$")


def weighed(store: Store, probe: Probe, target: Signature | None) -> Probe:
    """As a `skip`, if it passed while it left out, or may have left out, every test that the target is about."""
    if probe.outcome is not Outcome.PASS or not target or not target.tests:
        return probe
    reason = doubt(store.log(probe.id), target)
    return replace(probe, outcome=Outcome.SKIP, reason=reason) if reason else probe


def doubt(log: str, target: Signature) -> str:
    suite = read_suite(clean(log))
    if not suite.left_out:
        return ""
    names = [test.partition(": ")[0] for test in target.tests]
    if suite.passed is not None:
        passed = [normalise(test) for test in suite.passed]
        ran = any(_covers(name, test) for name in names for test in passed)
        return "" if ran else f"{names[0]} did not run: it was skipped, or expected to fail."
    if suite.left_out <= target.left_out:
        return ""
    return f"It skipped more tests than the failing run, perhaps {names[0]}. Run the tests with -v to tell."


def _covers(failed: str, test: str) -> bool:
    """What failed may be a whole file, module or class, or one subtest."""
    whole = _WRAPPING.sub("", failed)
    return test.startswith((f"{whole}::", f"{whole}.")) or f"{failed} ".startswith(f"{test} ")
