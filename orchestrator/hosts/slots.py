"""Probes that run on one machine share its slots and its GPUs. A slot is the right to run one probe."""

import fcntl
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.catalog import gpus
from orchestrator.hosts.sharing import ALONE, NOTHING, WHOLE
from orchestrator.model.errors import Unmet
from orchestrator.model.events import Stage
from orchestrator.model.machine import Gpu, Machine, renumbered
from orchestrator.model.phrases import counted
from orchestrator.model.recipe import Launch
from orchestrator.model.size import GB
from orchestrator.probe.gpu_choice import GpuChoice
from orchestrator.probe.workspace import Order, Share
from orchestrator.system.watch import Watch

_JOINED = b"+"


def default_slots(machine: Machine) -> int:
    """Return how many probes run at once, if each takes a GPU whole."""
    return min(len(machine.gpus), machine.cores) or slots_for(machine.cores, machine.memory)


def slots_for(cores: int, memory: int) -> int:
    """Return how many probes these cores and this memory can bear."""
    return max(1, min(cores, max(2, cores // 2), memory // (3 * GB), 16))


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


@dataclass(eq=False)
class Seating:
    """What one probe asks of a machine, and then what it was given."""

    count: int
    named: Sequence[Gpu]
    """The GPUs that must be among that many."""
    wants: Callable[[], float]
    """It says how much of each card the probe needs, which may change while it waits."""
    is_timed: bool = False
    """Whether it takes every slot, and also waits for such a probe of any other command."""
    gpus: list[Gpu] = field(default_factory=list)
    portion: float = WHOLE
    had_company: bool = False
    """Once it has left, whether a probe of any command was on one of its GPUs meanwhile."""

    def keeps_back(self, later: "Seating") -> bool:
        """Return whether a later probe must not overtake this one, which might then wait for ever."""
        if self.is_timed or not (self.count and later.count):
            return self.is_timed
        return self.portion == ALONE or NOTHING not in (self.portion, later.portion)


class Slots:
    def __init__(self, machine: Machine, slots: int, locks: Path) -> None:
        self._machine, self._locks = machine, locks
        self._count = self._free = slots
        self._waiting: list[Seating] = []
        self._change = threading.Condition()

    @contextmanager
    def take(self, seating: Seating, watch: Watch) -> Iterator[None]:
        """Wait for a free slot and for room on the GPUs. Hold them until the block ends."""
        slots = self._count if seating.is_timed else 1
        with ExitStack() as held:
            if seating.is_timed:
                self._take_turn(held, watch)
            with self._change:
                self._waiting.append(seating)
                try:
                    while lacking := self._try(seating, slots, held):
                        watch.say(f"waiting for {lacking}", Stage.WAITING)
                        self._change.wait(0.05)
                        watch.check()
                finally:
                    self._waiting.remove(seating)
                    self._change.notify_all()
                self._free -= slots
            try:
                yield
            finally:
                with self._change:
                    self._free += slots
                    self._change.notify_all()
                    held.close()

    def _take_turn(self, held: ExitStack, watch: Watch) -> None:
        while True:
            with suppress(Timeout):
                held.enter_context(FileLock(self._locks / f"timing-{socket.gethostname()}", blocking=False))
                return
            watch.say("waiting for another timed run", Stage.WAITING)
            watch.sleep(0.05)

    def _try(self, seating: Seating, slots: int, held: ExitStack) -> str | None:
        """Seat a probe on all its GPUs or on none, so that two cannot deadlock. Return what it has to wait for."""
        earlier = self._waiting[: self._waiting.index(seating)]
        seating.portion = seating.wants()
        if self._free < slots:
            return "a free slot"
        if any(other.keeps_back(seating) for other in earlier):
            return "a GPU" if seating.count else "a free slot"
        if not seating.count:
            return None
        with suppress(Timeout), ExitStack() as looking:
            cards = [_Card(gpu, self._locks, looking) for gpu in self._machine.gpus]
            roomy = [card for card in cards if card.has_room(seating.portion)]
            roomy.sort(key=lambda card: (card.gpu not in seating.named, card.load, len(card.others)))
            chosen = {card.gpu: card for card in roomy[: seating.count]}
            if len(chosen) == seating.count and chosen.keys() >= set(seating.named):
                seating.gpus = [
                    gpu for gpu in dict.fromkeys([*seating.named, *self._machine.gpus]) if gpu in chosen
                ]
                for card in chosen.values():
                    held.enter_context(card.seat(seating))
                return None
        return "a GPU"


class _Card:
    """The probes that are on one GPU now, whichever command they belong to.

    Each keeps a file locked, which holds its portion. One that joins it adds a mark there.
    """

    def __init__(self, gpu: Gpu, locks: Path, looking: ExitStack) -> None:
        """Until `looking` ends, nobody else can take a seat."""
        name = f"gpu-{gpu.device.replace('/', '-')}"
        looking.enter_context(FileLock(locks / f"{name}.door", blocking=False))
        self.gpu = gpu
        self.others: dict[Path, float] = {}
        vacant = []
        for path in (locks / (f"{name}.{number}" if number else name) for number in count()):
            if not path.exists():
                break
            with path.open("r+b") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.flock(file, fcntl.LOCK_UN)
                    vacant.append(path)
                except BlockingIOError:
                    self.others[path] = float(file.read().rstrip(_JOINED) or WHOLE)
        self._vacant = vacant[0] if vacant else path
        self.load = sum(self.others.values())

    def has_room(self, portion: float) -> bool:
        return not self.others or self.load + portion <= WHOLE

    @contextmanager
    def seat(self, seating: Seating) -> Iterator[None]:
        with self._vacant.open("w+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                file.write(str(seating.portion).encode())
                for path in self.others:
                    with path.open("ab") as theirs:
                        theirs.write(_JOINED)
                yield
            finally:
                seating.had_company |= bool(self.others or file.read())
                # Closing would not be enough while another thread's child has yet to call exec.
                fcntl.flock(file, fcntl.LOCK_UN)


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
        wanted = max(gpus_wanted(launch, self.machine), len(set(named)), max(positions, default=-1) + 1)
        if len(named) != len(others) or max(positions, default=-1) >= len(ours):
            allowed = ", ".join(gpu.id for gpu in (renumbered(ours) if self.fenced else ours))
            raise Unmet(self.choice.sentence(f"but firstbad may use only GPU {allowed} on this host"))
        return wanted, tuple(dict.fromkeys(named))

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
