"""Passes that prove nothing, because the tests that fail elsewhere did not run."""

import re
from dataclasses import replace

from orchestrator.model.normalise import normalise
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.cleaning import clean
from orchestrator.probe.logs.pytest_report import title_of
from orchestrator.probe.logs.root import read_suite
from orchestrator.store.store import Store

_SUBTEST = re.compile(r"([\w.]+(?:\[.*?\])?) [(\[]")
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
    name = target.tests[0].partition(": ")[0]
    subtest = next(filter(None, map(_SUBTEST.match, target.tests)), None)
    if subtest and suite.skipped_subtests and suite.left_out > target.left_out:
        return f"It skipped more subtests than the failing run, perhaps of {subtest[1]}."
    if suite.passed and suite.names_passes:
        passed = [normalise(test) for test in suite.passed]
        ran = any(_covers(failure, test) for failure in target.tests for test in passed)
        return "" if ran else f"{name} did not run: it was skipped, or expected to fail."
    # A run that stopped early never came to the tests that are always skipped.
    if suite.left_out <= target.left_out or suite.reached > target.reached:
        return ""
    return f"It skipped more tests than the failing run, perhaps {name}. Run the tests with -v to tell."


def _covers(failure: str, test: str) -> bool:
    """What failed may be a whole folder, file, module or class, or one subtest."""
    whole = _WRAPPING.sub("", failure.partition(": ")[0])
    return (
        whole == "conftest.py"
        or test.startswith((f"{whole}::", f"{whole}.", f"{whole}/"))
        or any(failure.startswith((f"{name}: ", f"{name} ")) for name in (test, title_of(test)))
    )
