"""What identifies a failure."""

import re
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.plain import digest


@dataclass(frozen=True)
class Frame:
    """One call on the failing stack."""

    path: str
    """Relative to site-packages or to the working folder, when it lies in one of them."""
    line: int
    function: str
    distribution: str | None = None


@dataclass(frozen=True)
class Signature:
    kind: Literal["exception", "tests", "signal", "timeout", "text", "exit"]
    text: str
    """One normalised line. Two failures are the same when their texts are."""
    printed: str = ""
    """The root error and those chained to it, as the reproducer printed them."""
    frames: tuple[Frame, ...] = ()
    """The root error's stack, outermost first."""
    tests: tuple[str, ...] = ()
    """For pytest and unittest, each failing test with its normalised error, sorted."""
    reached: int = 0
    left_out: int = 0
    """How many tests that run came to, and skipped. They are no part of the failure's identity."""

    @property
    def mark(self) -> str:
        """A short name that is the same wherever this failure occurs."""
        return digest(self.text, self.tests)[:8]

    def matches(self, expect: str) -> bool:
        """Whether a case's `expect` describes this failure. The rest of the log plays no part."""
        return any(re.search(expect, text) for text in (self.text, self.printed, *self.tests))
