"""What jobs tell whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.model.probe import Probe


@dataclass(frozen=True)
class Note:
    """Something that the user should know."""

    text: str


@dataclass(frozen=True)
class Activity:
    """What one task is doing now; `None` when it has ended."""

    task: str
    doing: str | None


@dataclass(frozen=True)
class Probed:
    probe: Probe


@dataclass(frozen=True)
class Remaining:
    phase: str
    steps: int


Event = Note | Activity | Probed | Remaining
Listener = Callable[[Event], None]
