"""Sharing a machine's slots and GPUs between probes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.model.events import Stage
from orchestrator.model.machine import Gpu, Machine
from orchestrator.model.recipe import Launch
from orchestrator.model.size import GB
from orchestrator.probe.workspace import Share
from orchestrator.system.watch import Watch


def default_slots(machine: Machine) -> int:
    if machine.gpus:
        return max(1, min(len(machine.gpus), machine.cores))
    return max(1, min(machine.cores, max(2, machine.cores // 2), machine.memory // (3 * GB), 16))


def threads(machine: Machine) -> int:
    """The same whatever `--jobs` is, since it can change a result; and two at least, so that races still show."""
    return min(machine.cores, max(2, machine.cores // default_slots(machine)))


def gpus_wanted(launch: Launch, machine: Machine) -> int:
    return min(launch.nproc, len(machine.gpus)) if launch.gpus is None else launch.gpus


class Seats:
    def __init__(self, machine: Machine, slots: int, locks: Path) -> None:
        self._machine = machine
        self._slots = threading.Semaphore(slots)
        self._locks = locks
        self._turn = threading.Lock()

    @contextmanager
    def take(self, launch: Launch, watch: Watch) -> Iterator[Share]:
        with ExitStack() as held:
            gpus = self._take_gpus(gpus_wanted(launch, self._machine), held, watch)
            _wait_for(self._slots, "waiting for a free slot", watch)
            held.callback(self._slots.release)
            yield Share(gpus, threads(self._machine))

    def _take_gpus(self, count: int, held: ExitStack, watch: Watch) -> list[Gpu]:
        """Files, so that two commands keep out of each other's way as well. All or none, against deadlock."""
        if not count:
            return []
        _wait_for(self._turn, "waiting for a GPU", watch)
        try:
            while True:
                with ExitStack() as trial:
                    taken = []
                    for gpu in self._machine.gpus:
                        with suppress(Timeout):
                            path = self._locks / f"gpu-{gpu.device.replace('/', '-')}"
                            trial.enter_context(FileLock(path, blocking=False))
                            taken.append(gpu)
                        if len(taken) == count:
                            held.enter_context(trial.pop_all())
                            return taken
                watch.say("waiting for a GPU", Stage.WAITING)
                watch.sleep(0.05)
        finally:
            self._turn.release()


def _wait_for(lock: "threading.Semaphore | threading.Lock", doing: str, watch: Watch) -> None:
    while not lock.acquire(timeout=0.1):
        watch.check()
        watch.say(doing, Stage.WAITING)
