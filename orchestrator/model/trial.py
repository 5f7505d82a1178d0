"""Requests and results that questions exchange with the driver.

A question is a generator. It yields a `Wanted` for the runs that it wants, is sent the results that have come in,
and returns its answer. It runs nothing itself, so one question calls another with `yield from`.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.lock import Lock
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe, Result

T = TypeVar("T")


class Phase(StrEnum):
    """The part of a search that a run belongs to."""

    STORED = "stored"
    ENDS = "ends"
    GALLOP = "gallop"
    NARROW = "narrow"
    CONFIRM = "confirm"
    NOISY = "noisy"
    SCAN = "scan"
    FIX = "fix"
    CROSS = "cross"
    BEHIND = "behind"
    WAY_OUT = "way out"
    VARIANTS = "variants"
    PROJECT = "project"
    COMMITS = "commits"
    NIGHTLIES = "nightlies"
    MODULES = "modules"
    NEWER = "newer"
    BOUNDS = "bounds"
    LOWEST = "lowest"
    MAP = "map"


@dataclass(frozen=True)
class Resolved:
    """What a cell would install, or why it cannot run."""

    key: str
    """The same for two cells exactly when a result of one stands for the other."""
    lock: Lock | None = None
    refusal: Result | None = None
    needs_failed_build: bool = False
    """Whether it was refused because a package, whose requirements only its build can tell, does not build."""

    @property
    def is_uninstallable(self) -> bool:
        return self.refusal is not None and self.refusal.outcome is Outcome.UNINSTALLABLE


@dataclass(frozen=True, eq=False)
class Trial:
    """One run that a question wants."""

    cell: Cell
    repeat: int = 0
    scopes: tuple[Scope, ...] = (Scope(),)
    """The first says which tests to run. A stored run with one of the others, which are wider, will do too."""
    existing: Path | None = None
    """An interpreter of the user's to run with, in place of building an environment."""
    replay: Probe | None = None
    """An earlier probe whose files and lock are run afresh, in place of the cell's."""
    since: datetime | None = None
    """No run that started before this will do. The new one takes its place in the store."""

    @cached_property
    def _identity(self) -> object:
        return (
            self.cell,
            self.repeat,
            self.scopes[0],
            self.existing,
            self.replay and self.replay.id,
            self.since,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def whole_trial(cell: Cell, scope: Scope, repeat: int = 0) -> Trial:
    """Return a run of the whole suite. A stored run of the user's own command will do, if it got to the end."""
    return Trial(cell, repeat, tuple(dict.fromkeys([scope, Scope()])))


@dataclass(frozen=True)
class TrialResult:
    cell: Cell
    probe: Probe
    observation: Observation
    phase: Phase
    """The phase that first asked for the probe."""

    @property
    def lock(self) -> Lock:
        """The lock of a run that is known to have one, such as any that passed or failed."""
        assert self.probe.lock
        return self.probe.lock

    @property
    def is_whole(self) -> bool:
        """Whether the whole suite ran, and not only the tests in question."""
        return not (self.probe.launch and self.probe.launch.scope.only)

    @cached_property
    def environment(self) -> object:
        """A key that is the same for two runs that differ only in which tests they ran."""
        lock, launch = self.probe.lock, self.probe.launch
        if not lock or not launch:
            return self.probe.id
        return (
            lock.digest,
            launch.snapshot,
            launch.folder,
            launch.command,
            frozenset(launch.variables.items()),
        )


@dataclass(frozen=True)
class Wanted:
    """All the runs that a question wants now. The driver cancels any other."""

    trials: Sequence[Trial]
    """The most useful first."""
    phase: Phase
    steps_left: int | None = None
    if_stored: Sequence[Trial] = ()
    """Trials that are only looked up. One that is not in the store is answered with None."""
    ahead: Sequence[Cell] = ()
    """Cells that may be wanted next, so that the driver downloads for them."""


Results: TypeAlias = Mapping[Trial, TrialResult | None]
Planning: TypeAlias = Generator[Wanted, Results, T]
