"""A suite holds what a test runner reported."""

from dataclasses import dataclass, replace

from orchestrator.model.signature import Signature, of_tests
from orchestrator.probe.logs.chains import signature_of
from orchestrator.probe.logs.raised import Raised


@dataclass(frozen=True)
class FailedTest:
    name: str
    chain: list[Raised]
    """This is empty if the report names the test but not its error."""


@dataclass(frozen=True)
class Suite:
    failures: tuple[FailedTest, ...] = ()
    idle: str = ""
    """If no test ran, this sentence says why."""
    misuse: str = ""
    """This is the runner's complaint about its command line."""
    reached: int = 0
    """The run came to this many tests, whatever their results."""
    left_out: int = 0
    """This many tests were skipped, deselected or expected to fail."""
    passed: tuple[str, ...] = ()
    names_passes: bool = False
    """This is true if `passed` holds every test that passed."""


def error_of(chain: list[Raised]) -> Signature:
    return signature_of(chain) if chain else Signature("exception", "failed")


def suite_signature(suite: Suite) -> Signature:
    signature = of_tests([(test.name, error_of(test.chain)) for test in suite.failures])
    return replace(signature, reached=suite.reached, left_out=suite.left_out)
