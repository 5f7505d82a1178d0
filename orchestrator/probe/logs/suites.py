"""What a test runner reported, gathered by name from the agent's records or from a log."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from orchestrator.model.checks import Checks
from orchestrator.model.signature import Signature, of_tests
from orchestrator.probe.logs.exceptions import Raised, signature_of

_WHOLE_ERRORS = 300
"""Only this many errors keep all their words and frames."""


@dataclass(frozen=True)
class FailedTest:
    name: str
    chain: list[Raised]
    """Empty if the report names the test but not its error."""


@dataclass(frozen=True)
class Suite:
    failures: tuple[FailedTest, ...] = ()
    idle: str = ""
    """If no test ran, this sentence says why."""
    misuse: str = ""
    """The runner's complaint about its command line."""
    reached: int = 0
    """The run came to this many tests, whatever their results."""
    left_out: int = 0
    """How many tests were skipped, deselected or expected to fail."""
    passed: tuple[str, ...] = ()
    names_passes: bool = False
    """Whether `passed` holds every test that passed."""


def error_of(chain: list[Raised]) -> Signature:
    return signature_of(chain) if chain else Signature("exception", "failed")


def suite_signature(suite: Suite) -> Signature:
    signature = of_tests([(test.name, error_of(test.chain)) for test in suite.failures])
    return replace(signature, reached=suite.reached, left_out=suite.left_out)


@dataclass
class Tally:
    passed: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    failed: dict[str, Signature] = field(default_factory=dict)
    groups: set[str] = field(default_factory=set)
    crashed: set[str] = field(default_factory=set)
    unproven: set[str] = field(default_factory=set)
    """The tests that have not passed, whatever was reported: a subtest failed, or a rank never finished."""
    stopped_early: bool = False
    names_passes: bool = True
    implies_subtests: bool = False
    reached: int = 0
    left_out: int = 0

    def fail(self, name: str, error: Signature) -> None:
        """Note a failure. A check that fails twice keeps its first error."""
        if len(self.failed) >= _WHOLE_ERRORS:
            frames = error.frames[:2] + error.frames[2:][-4:]
            error = replace(error, printed=error.printed[:500], frames=frames)
        self.failed.setdefault(name, error)

    def loaded(self, groups: Iterator[str]) -> None:
        for group in groups:
            self.groups.add(group)
            self.passed.add(group)

    def checks(self) -> Checks:
        """Settle each name. A failure in any run outweighs a pass, and a pass outweighs a skip."""
        passed = self.passed - self.unproven - self.failed.keys()
        skipped = self.skipped - self.unproven - passed - self.failed.keys()
        return Checks(
            passed=frozenset(passed),
            skipped=frozenset(skipped),
            failed=dict(self.failed),
            groups=frozenset(self.groups & {*passed, *skipped, *self.failed}),
            crashed=frozenset(self.crashed),
            stopped_early=self.stopped_early,
            names_passes=self.names_passes,
            implies_subtests=self.implies_subtests,
            reached=self.reached,
            left_out=self.left_out,
        )


def folders_of(node: str) -> Iterator[str]:
    """Yield the folders that hold a pytest node, from `.` inwards."""
    yield "."
    parts = node.partition("::")[0].split("/")
    yield from ("/".join(parts[:depth]) for depth in range(1, len(parts)))


def packages_of(module: str) -> Iterator[str]:
    parts = module.split(".")
    yield from (".".join(parts[:depth]) for depth in range(1, len(parts)))
