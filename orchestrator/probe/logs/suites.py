"""A suite holds what a test runner reported."""

from dataclasses import dataclass

from orchestrator.model.normalise import normalise, shorten
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.chains import signature_of
from orchestrator.probe.logs.raised import Raised

_PRINTED = 200_000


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
    skipped_subtests: bool = False
    """This is true if a test that is listed as passed may have run only in part."""


def error_of(chain: list[Raised]) -> Signature:
    return signature_of(chain) if chain else Signature("exception", "failed")


def suite_signature(suite: Suite) -> Signature:
    failures = suite.failures
    errors = [error_of(test.chain) for test in failures]
    tests = sorted(
        {f"{normalise(test.name)}: {error.text}" for test, error in zip(failures, errors, strict=True)}
    )
    more = f" (and {len(tests) - 1} more)" if len(tests) > 1 else ""
    printed = "\n".join(dict.fromkeys(error.printed for error in errors))
    text = shorten(tests[0]) + more
    return Signature(
        "tests", text, printed[:_PRINTED], errors[0].frames, tuple(tests), suite.reached, suite.left_out
    )
