"""Work out which of a machine's GPUs a probe has to hold, and how it sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.catalog import gpus
from orchestrator.hosts.slots import gpus_wanted, threads
from orchestrator.model.errors import Unmet
from orchestrator.model.machine import Gpu, Machine, renumbered
from orchestrator.model.phrases import counted
from orchestrator.probe.gpu_choice import GpuChoice
from orchestrator.probe.workspace import Order, Share


@dataclass(frozen=True)
class GpuClaim:
    machine: Machine
    order: Order
    choice: GpuChoice
    fenced: bool
    """This is true if no other GPUs reach the probe, so that it numbers its own from 0."""

    def needs(self) -> tuple[int, tuple[Gpu, ...]]:
        """Return how many GPUs the probe must hold, and which must be among them.

        Raise Unmet if the case chooses a GPU that is not ours to give.
        """
        launch, ours, names = self.order.launch, self.machine.gpus, self._chosen
        positions = [int(name) for name in names if self.fenced and name.isdigit()]
        others = [name for name in names if not (self.fenced and name.isdigit())]
        named = tuple(gpu for name in others for gpu in ours if gpu.is_called(name))
        count = max(gpus_wanted(launch, self.machine), len(set(named)), max(positions, default=-1) + 1)
        if len(named) != len(others) or max(positions, default=-1) >= len(ours):
            allowed = ", ".join(gpu.id for gpu in (renumbered(ours) if self.fenced else ours))
            raise Unmet(self.choice.sentence(f"but firstbad may use only GPU {allowed} on this host"))
        return count, tuple(dict.fromkeys(named))

    def share(self, held: Sequence[Gpu]) -> Share:
        machine = self.machine
        # An engine brings the driver into a container.
        needs_folder = held and not self.order.lock.image
        return Share(
            renumbered(held) if self.fenced else held,
            threads(machine),
            machine.gpu_vendor,
            machine.driver_library.folder if needs_folder else None,
        )

    def warnings(self, held: Sequence[Gpu]) -> list[str]:
        launch, ours = self.order.launch, len(self.machine.gpus)
        found = [gpus.caution(self.order.lock, self.machine)] if held else []
        if self._chosen and not self.fenced and len(held) < ours:
            found.append(self.choice.sentence("so its probes take turns there while other GPUs are idle"))
        if not held and launch.gpus is None and 0 < ours < launch.nproc:
            found.append(
                f"{launch.case} ran without a GPU, as it starts {launch.nproc} processes and the host has "
                f"{counted(ours, 'GPU')}. To let them share, say so with --gpus {ours}."
            )
        return list(filter(None, found))

    @property
    def _chosen(self) -> tuple[str, ...]:
        return self.choice.names if self.machine.gpus and self.order.launch.gpus != 0 else ()
