"""One line of what `firstbad doctor` says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    rules_out: str | None = None
    """This says what the user cannot do, and the cure. It is None if nothing is missing."""
    essential: bool = False
