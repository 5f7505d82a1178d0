"""Which tests a probe is to run, and what became of each."""

import re
from dataclasses import dataclass, field

from orchestrator.model.signature import Signature

_SUBTEST = re.compile(r"((?:\S+::)?[^\s\[]+(?:\[.*?\])?) [(\[].*", re.DOTALL)


@dataclass(frozen=True)
class Scope:
    """A scope tells the agent how to depart from the user's own command. The default changes nothing."""

    keep_going: bool = False
    """Run on past a failing test or a file that cannot be collected, whatever `-x` says."""
    only: tuple[str, ...] = ()
    """Run only these checks, if any are named. A little more may run, such as a test's other parameters."""
    without: tuple[str, ...] = ()
    """Leave these checks out."""


@dataclass(frozen=True)
class Checks:
    """What pytest or unittest did in one probe. Empty if neither ran.

    A check is a test, a subtest, or a group that can fail as a whole: a file or folder that is collected,
    a `conftest.py`, or a `setUpClass`. Each has the runner's own name for it, such as `test_a.py::test_b[1]`,
    and is in at most one of `passed`, `skipped` and `failed`. A check that is in none was absent.
    """

    passed: frozenset[str] = frozenset()
    skipped: frozenset[str] = frozenset()
    """Skipped, deselected by the user's command, or expected to fail."""
    failed: dict[str, Signature] = field(default_factory=dict)
    """Each has its own error, whose text does not name the check. They are in the order in which they ran."""
    groups: frozenset[str] = frozenset()
    """The checks that are groups. One that fails hides the tests inside it, and one that passes was loaded."""
    crashed: frozenset[str] = frozenset()
    """The failed checks that took the runner down with them, by a signal, an exit or the time limit."""
    troubled: dict[str, str] = field(default_factory=dict)
    """The failed checks that are the host's or the network's fault. Each has a sentence that says why."""
    stopped_early: bool = False
    """Whether the runner gave up after a failure, where `Scope.keep_going` would have made it go on."""
    names_passes: bool = True
    """False if they were read from a log that does not name every check that passed."""
    reached: int = 0
    left_out: int = 0
    """How many tests the run came to, and how many it skipped. A log gives them without the names."""
    implies_subtests: bool = False
    """Whether they were read from a log that names each subtest that did not pass, but not the rest."""
    passed_on: bool = False
    """Whether `pass_on` ended the run before its tests had ended, so that those which were left count as passed."""
    sources: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """A hash of each of the case's files that may hold tests. It tells a deleted test from one that is not found."""

    def has_passed(self, name: str) -> bool:
        """Return whether this check is known to have passed, by its name or by that of a subtest's test."""
        if name in self.passed:
            return True
        return self.implies_subtests and name not in self.skipped and test_of(name) in self.passed


def test_of(check: str) -> str:
    """Return the test that a subtest belongs to. Any other check is its own."""
    subtest = _SUBTEST.fullmatch(check)
    return subtest[1] if subtest else check
