"""What a probe can come to."""

from enum import StrEnum


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"
    UNINSTALLABLE = "uninstallable"
    ERROR = "error"

    @property
    def measured(self) -> bool:
        """Whether the reproducer ran and gave a verdict."""
        return self in (Outcome.PASS, Outcome.FAIL)
