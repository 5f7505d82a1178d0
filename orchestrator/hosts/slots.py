"""Probes that run on one machine share its slots and its GPUs. A slot is the right to run one probe."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.model.events import Stage
from orchestrator.model.machine import Gpu, Machine
from orchestrator.model.recipe import Launch
from orchestrator.model.size import GB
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
