"""A planner and the driver talk in these terms.

A planner is a generator. It yields a `Wanted` for the runs that it wants, is sent the results that have come in,
and returns its answer. It starts no process, so one planner calls another with `yield from`.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.observation import Observation
from orchestrator.model.probe import Probe

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Trial:
    """A trial is one run that a planner wants."""

    cell: Cell
    repeat: int = 0
    scopes: tuple[Scope, ...] = (Scope(),)
    """The first says which tests to run. A stored run with one of the others, which are wider, will do too."""
    existing: Path | None = None
    """Run with this interpreter of the user's, in place of building an environment."""
    replay: Probe | None = None
    """Run this earlier probe's files and lock afresh, in place of the cell's."""

    @cached_property
    def _identity(self) -> object:
        return repr(self.cell), self.repeat, self.scopes[0], self.existing, self.replay and self.replay.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


@dataclass(frozen=True)
class TrialResult:
    cell: Cell
    probe: Probe
    observation: Observation
    phase: str
    """This is the phase of the search that first asked for the probe."""

    @property
    def is_whole(self) -> bool:
        """Return whether the whole suite ran, and not only the tests in question."""
        return not (self.probe.launch and self.probe.launch.scope.only)

    @cached_property
    def environment(self) -> object:
        """Return a key that is the same for two runs that differ only in which tests they ran."""
        lock, launch = self.probe.lock, self.probe.launch
        if not lock or not launch:
            return self.probe.id
        return lock.digest, launch.snapshot, launch.command, frozenset(launch.variables.items())


@dataclass(frozen=True)
class Wanted:
    """A request lists all that a planner wants now. The driver cancels any other run."""

    trials: Sequence[Trial]
    """The most useful comes first."""
    phase: str
    steps_left: int | None = None
    if_stored: Sequence[Trial] = ()
    """These are only looked up. One that is not in the store is answered with None."""
    ahead: Sequence[Cell] = field(default=())
    """These may be wanted next, so the driver downloads for them."""


Results: TypeAlias = Mapping[Trial, TrialResult | None]
Planning: TypeAlias = Generator[Wanted, Results, T]
