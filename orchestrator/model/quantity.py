"""A search can compare a quantity in place of waiting for a failure. These types say which, and how it moved."""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model.size import MB

MOST_MEASURED = 16 * MB
"""An output or a file may be at most this large."""
VERSION = "<version>"
"""What takes the place of an installed package's version in a measurement."""
ARRAY_FILES = (".npy", ".npz", ".safetensors")

ShiftKind = Literal["values", "text", "time", "memory"]


@dataclass(frozen=True)
class Quantity:
    kind: Literal["output", "metric", "file", "time", "memory", "modules"]
    """Users cannot ask for `modules`, which summarises each call of a torch module."""
    detail: str = ""
    """A metric's pattern, or a file's path in the working folder."""
    rtol: float | None = None
    atol: float | None = None
    batch: str = ""
    """A run in a batch has its host to itself and a warm environment, and is reused only within that batch."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.detail}" if self.detail else self.kind

    @property
    def is_cost(self) -> bool:
        return self.kind in ("time", "memory")

    def tolerance(self, value: float) -> float | None:
        """Return how far the user lets this value move, or None if that is to be learnt."""
        if self.rtol is None and self.atol is None:
            return None
        return (self.atol or 0.0) + (self.rtol or 0.0) * abs(value)


@dataclass(frozen=True)
class Measurement:
    """A quantity as one probe showed it."""

    text: str = ""
    """A file of arrays is in base64. Time and memory are lines that each have a name and a number."""
    problem: str = ""
    """If there is no measurement, this says why, in a sentence."""
    versions: tuple[str, ...] = field(default=(), compare=False)
    """What each `VERSION` in the text stands for."""
    unit: str = field(default="", compare=False)
    """The word after a metric's number."""


@dataclass(frozen=True)
class Difference:
    """How the runs of two environments differ."""

    kind: ShiftKind
    before: str
    after: str
    """With `before`, the place that differs, as lines of output or as a number with its unit."""
    name: str = ""
    position: int = 0
    old: float | None = None
    new: float | None = None
    """With `old`, the number that moved most, if one did and it is finite on both sides."""
    runs: int = 0
    noise: float = 0.0
    """The standard deviation of that number between runs of one environment."""
    has_size: bool = True
    """False if the two numbers are in different units, or may be parts of longer ones."""

    @property
    def rises(self) -> bool:
        return (self.new or 0) > (self.old or 0)

    @property
    def size(self) -> float | None:
        """Return the change as a share of the old number."""
        if not (self.has_size and self.old) or self.new is None:
            return None
        return (self.new - self.old) / abs(self.old)

    @property
    def is_improvement(self) -> bool:
        """Whether a cost falls. Nobody can tell which way is better for any other number."""
        return self.kind in ("time", "memory") and not self.rises

    @property
    def is_median(self) -> bool:
        """Whether its numbers stand for several runs that differ."""
        return bool(self.noise) or self.kind in ("time", "memory")

    @property
    def noun(self) -> str:
        return {"values": "result", "text": "text of the result", "time": "time", "memory": "peak memory"}[
            self.kind
        ]

    @property
    def amount(self) -> str:
        """Return the size of a change in a few characters, or nothing if it is not that of a number."""
        share = self.size
        if self.old is None or self.new is None or not self.has_size:
            return ""
        if share is None or self.old * self.new < 0 or abs(share) > 1e4:
            return f"{self.new - self.old:+.3g}"
        if abs(share) >= 1 and self.new:
            return f"×{self.new / self.old:,.{int(abs(share) < 99)}f}"
        if abs(share) < 1e-4:
            return f"{share:+.1e} relative".replace("e-0", "e-")
        return f"{float(f'{share * 100:.2g}'):+g}%"


@dataclass(frozen=True)
class ValueShift:
    """The quantity changes between these two values of a package or another axis."""

    name: str
    last_good: str | None
    first_bad: str | None
    difference: Difference
    culprit: str | None = None


@dataclass(frozen=True)
class Parting:
    """Where the values of a torch model first part."""

    how: Literal["output", "weights", "inputs"]
    module: str
    """The name is empty for the model itself."""
    classes: tuple[str, ...]
    """The module's class, or its old and its new one."""


@dataclass(frozen=True)
class Compared:
    """What a finding adds if its search compared a quantity."""

    quantity: Quantity
    shifts: tuple[ValueShift, ...] = ()
    main: ValueShift | None = None
    ends: Difference | None = None
    """If the ends were one noisy number, this gives it, whether or not they differ."""
    ignored: tuple[str, ...] = ()
    """The parts of the output that vary from run to run."""
    points: tuple[tuple[str, tuple[float, ...]], ...] = ()
    """Each value of the axis that ran has the number that the main shift is about, from each of its runs."""
    parting: Parting | None = None

    @property
    def first_module(self) -> str | None:
        return self.parting.module or None if self.parting and self.parting.how == "output" else None
