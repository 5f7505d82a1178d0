"""Probes that run on one machine share its slots and its GPUs. A slot is the right to run one probe."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.catalog import gpus
from orchestrator.model.errors import Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Gpu, Machine, renumbered
from orchestrator.model.phrases import counted
from orchestrator.model.recipe import Launch
from orchestrator.model.size import GB
from orchestrator.probe.gpu_choice import GpuChoice
from orchestrator.probe.workspace import Order, Share
from orchestrator.system.watch import Watch


def default_slots(machine: Machine) -> int:
    if machine.gpus:
        return max(1, min(len(machine.gpus), machine.cores))
    return max(1, min(machine.cores, max(2, machine.cores // 2), machine.memory // (3 * GB), 16))


def threads(machine: Machine) -> int:
    """Return the number of CPU threads that each probe may use.

    It does not depend on `--jobs`, because it can change a result. It is at least two where the machine has two
    cores, so that races still show.
    """
    return min(machine.cores, max(2, machine.cores // default_slots(machine)))


def gpus_wanted(launch: Launch, machine: Machine) -> int:
    """Return how many GPUs a probe gets. By default that is one for each process, or else none at all."""
    if launch.gpus is not None:
        return launch.gpus
    hidden = launch.variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return 0 if hidden or launch.nproc > len(machine.gpus) else launch.nproc


class Slots:
    def __init__(self, machine: Machine, slots: int, locks: Path) -> None:
        self._machine = machine
        self._slots = threading.Semaphore(slots)
        self._count = slots
        self._locks = locks
        self._gpu_mutex = threading.Lock()

    @contextmanager
    def take(
        self, count: int, named: Sequence[Gpu], watch: Watch, *, alone: bool = False
    ) -> Iterator[list[Gpu]]:
        """Wait for so many GPUs, the named ones among them, and for a free slot. Hold them until the block ends.

        A probe that runs `alone` takes every slot, and also waits for such a probe of any other command.
        """
        with ExitStack() as held:
            if alone:
                self._take_turn(held, watch)
            gpus = self._take_gpus(count, named, held, watch)
            for _ in range(self._count if alone else 1):
                _wait_for(self._slots, "waiting for a free slot", watch)
                held.callback(self._slots.release)
            yield gpus

    def _take_turn(self, held: ExitStack, watch: Watch) -> None:
        while True:
            with suppress(Timeout):
                held.enter_context(FileLock(self._locks / f"timing-{socket.gethostname()}", blocking=False))
                return
            watch.say("waiting for another timed run", Stage.WAITING)
            watch.sleep(0.05)

    def _take_gpus(self, count: int, named: Sequence[Gpu], held: ExitStack, watch: Watch) -> list[Gpu]:
        """Take all the GPUs at once or none of them, so that two probes cannot deadlock.

        The locks are files, so that separate firstbad commands respect them too.
        """
        if not count:
            return []
        _wait_for(self._gpu_mutex, "waiting for a GPU", watch)
        try:
            while True:
                with ExitStack() as trial:
                    taken = []
                    for gpu in dict.fromkeys([*named, *self._machine.gpus]):
                        with suppress(Timeout):
                            path = self._locks / f"gpu-{gpu.device.replace('/', '-')}"
                            trial.enter_context(FileLock(path, blocking=False))
                            taken.append(gpu)
                        if len(taken) == count and set(named) <= set(taken):
                            held.enter_context(trial.pop_all())
                            return taken
                watch.say("waiting for a GPU", Stage.WAITING)
                watch.sleep(0.05)
        finally:
            self._gpu_mutex.release()


def _wait_for(lock: "threading.Semaphore | threading.Lock", doing: str, watch: Watch) -> None:
    while not lock.acquire(timeout=0.1):
        watch.check()
        watch.say(doing, Stage.WAITING)


@dataclass(frozen=True)
class GpuClaim:
    machine: Machine
    order: Order
    choice: GpuChoice
    fenced: bool
    """Whether no other GPUs reach the probe, so that it numbers its own from 0."""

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
