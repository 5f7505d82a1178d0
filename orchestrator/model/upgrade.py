"""How far a project's lock can be upgraded."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.lock import Move
from orchestrator.model.probe import Probe


@dataclass(frozen=True)
class HeldBack:
    name: str
    to: str
    """The release that it gets."""
    newest: str
    first_bad: str | None = None
    """The nearest newer release that fails. None if the package only has to stay with another."""
    tests: tuple[str, ...] = ()
    """The tests that fail with a newer release, those of `first_bad` first."""
    error: str = ""
    reason: str = ""
    not_run: tuple[str, ...] = ()
    """The newer releases that were not tried."""


@dataclass(frozen=True)
class KeptOut:
    """A newer release that was not tried, as one of the project's own ranges rules it out."""

    name: str
    to: str
    """The release that the package gets."""
    newest: str
    requirement: str
    declared_in: str


@dataclass(frozen=True)
class Upgrade:
    case: str
    command: str
    python: str
    files: tuple[Path, ...]
    """The project's lock file, or its pinned requirements files."""
    reason: str = ""
    """If no set was found that passes, this says why."""
    incomplete: bool = False
    upgraded: tuple[Move, ...] = ()
    held_back: tuple[HeldBack, ...] = ()
    constraints: tuple[str, ...] = ()
    """Pins for every package of the set that passed."""
    tests: int = 0
    written: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    finding: str | None = None
    """The id of the stored blame, if the newest versions failed."""
    probes: tuple[Probe, ...] = ()
    note_codes: tuple[str, ...] = ()
    unfinished: bool = False
    is_writable: bool = True
    """False if the lock belongs to a tool other than uv or pip."""
    obstacle: str = ""
    """Why the set cannot be written, although it passed."""
    kept_out: tuple[KeptOut, ...] = ()
