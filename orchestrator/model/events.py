"""The events that jobs send to whoever is watching."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe


@dataclass(frozen=True)
class Note:
    """Something that the user should know."""

    text: str
    code: str = ""
    """Its kind, for programs. The text may be reworded in any release."""
    is_step: bool = False
    """Whether it only says what the search turns to next, so that the next such note may replace it."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class SetAside(Note):
    """The note that names the tests which fail at both ends."""

    checks: tuple[str, ...] = ()


class Stage(StrEnum):
    """The kind of work that a task is doing. Code reads this, and never the words beside it."""

    PREPARING = "preparing"
    """Any short step that has no stage of its own, such as resolving or linking."""
    WAITING = "waiting"
    """The task waits for its turn at a slot, a GPU or a host."""
    BLOCKED = "blocked"
    """The task waits for something that the user should hear of: disk space, or a batch queue."""
    DOWNLOADING = "downloading"
    PULLING = "pulling"
    BUILDING = "building"
    RUNNING = "running"

    @property
    def is_idle(self) -> bool:
        return self in (Stage.WAITING, Stage.BLOCKED)


@dataclass(frozen=True)
class Activity:
    """An activity reports what one task is doing now."""

    task: str
    doing: str | None
    """The work, in words for the user. None when the task has ended."""
    stage: Stage = Stage.PREPARING
    ahead: bool = False
    """Whether the task is a prefetch, which nothing is waiting for yet."""


@dataclass(frozen=True)
class Probed:
    probe: Probe


@dataclass(frozen=True)
class Remaining:
    phase: str
    steps: int


@dataclass(frozen=True)
class Settled:
    """A search has proved more, and stored this finding. While it goes on, the finding is `unfinished`."""

    finding: Finding


Event = Note | Activity | Probed | Remaining | Settled
Listener = Callable[[Event], None]
