"""What a job can ask of its fleet, the set of machines that it runs on."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch, Recipe
from orchestrator.probe.workspace import Order
from orchestrator.system.watch import Watch


class Fleet(Protocol):
    """A fleet resolves, installs and runs on behalf of a job.

    Its methods block, and many threads call them at once. They raise Trouble, Unmet, Uninstallable or Cancelled.
    """

    @property
    def slots(self) -> int:
        """Return the number of probes that can run at once, if each takes a GPU whole."""

    @property
    def at_once(self) -> int:
        """Return how many probes like the latest can run at once. That is more if they are found to share GPUs."""

    def machines(self) -> Sequence[Machine]: ...

    def interpreters(self, machine: Machine) -> Sequence[Interpreter]: ...

    def target(self, machine: Machine, python: str | None, image: str | None, watch: Watch) -> Target: ...

    def resolve(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock: ...

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        """Return the size of each download that a probe of this lock would need first."""

    def fetch(self, machine: Machine, lock: Lock, watch: Watch) -> None:
        """Download and build what the lock needs, without running anything."""

    def probe(self, machine: Machine, order: Order, watch: Watch) -> Result: ...

    def read(self, machine: Machine, lock: Lock, patterns: Sequence[str], watch: Watch) -> dict[str, str]:
        """Return the text of the files in the lock's site-packages that match these glob patterns."""

    def stamps(self, machine: Machine, inputs: Sequence[str], watch: Watch) -> dict[str, str]:
        """Return the stamp that each of a probe's inputs has now, on this very machine."""

    def close(self) -> None: ...


@runtime_checkable
class MultiHostFleet(Fleet, Protocol):
    """A fleet of several machines.

    The machine that a call names is an example: any machine of the same kind may do the work, if it is able to.
    """

    def among(self, keep: Callable[[Machine], bool]) -> "MultiHostFleet":
        """Return a view of this fleet that uses only the machines for which `keep` is true."""

    def lacks(self, machine: Machine, launch: Launch, watch: Watch) -> str | None:
        """Return the reason why this machine cannot run the launch with any lock, or None if it can."""

    def has_engine(self, machine: Machine) -> bool: ...

    def set_aside(self) -> dict[str, str]:
        """Return the hosts that are no longer used, each with the reason."""


def among(fleet: Fleet, keep: Callable[[Machine], bool]) -> Fleet:
    """Narrow a fleet to some of its machines. `keep` must be true for at least one of them."""
    return fleet.among(keep) if isinstance(fleet, MultiHostFleet) else fleet
