"""What jobs need of the machines that they run on."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch, Recipe
from orchestrator.probe.workspace import Order
from orchestrator.system.watch import Watch


class Fleet(Protocol):
    """Calls block, and come from many threads. They raise Trouble, Unmet, Uninstallable or Cancelled."""

    @property
    def slots(self) -> int:
        """How many probes can run at once."""

    def machines(self) -> Sequence[Machine]: ...

    def interpreters(self, machine: Machine) -> Sequence[Interpreter]: ...

    def target(self, machine: Machine, python: str | None, image: str | None, watch: Watch) -> Target: ...

    def resolve(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock: ...

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        """What a probe of this lock would download first, by size."""

    def fetch(self, machine: Machine, lock: Lock, watch: Watch) -> None:
        """Download ahead of need."""

    def probe(self, machine: Machine, order: Order, watch: Watch) -> Result: ...

    def read(self, machine: Machine, lock: Lock, patterns: Sequence[str], watch: Watch) -> dict[str, str]:
        """The files in the lock's site-packages that match these glob patterns."""

    def close(self) -> None: ...


@runtime_checkable
class Many(Fleet, Protocol):
    """A fleet of several machines. The one that a call names stands for all of its kind that can do the work."""

    def among(self, keep: Callable[[Machine], bool]) -> "Many":
        """The same fleet, but with only these machines."""

    def lacks(self, machine: Machine, launch: Launch, watch: Watch) -> str | None:
        """Why this machine cannot run this, whatever the lock is."""

    def has_engine(self, machine: Machine) -> bool: ...

    def set_aside(self) -> dict[str, str]:
        """The hosts that are no longer used, with why."""


def among(fleet: Fleet, keep: Callable[[Machine], bool]) -> Fleet:
    """`keep` must hold for at least one of the fleet's machines."""
    return fleet.among(keep) if isinstance(fleet, Many) else fleet
