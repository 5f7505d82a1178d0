"""Outcomes: what a probe comes to."""

from enum import StrEnum


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"
    UNINSTALLABLE = "uninstallable"
    ERROR = "error"

    @property
    def measured(self) -> bool:
        """Return whether the reproducer ran and gave a verdict."""
        return self in (Outcome.PASS, Outcome.FAIL)
