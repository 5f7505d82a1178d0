"""Probes: one run of one cell on one host."""

from dataclasses import dataclass, field
from datetime import datetime

from orchestrator.model.checks import Checks
from orchestrator.model.lock import Lock
from orchestrator.model.machine import HostKind
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Measurement
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Signature


@dataclass(frozen=True)
class Overlap:
    """A module that a run imported, and that two distributions ship with different code."""

    module: str
    hidden: str
    winner: str

    def __str__(self) -> str:
        return f"{self.hidden} and {self.winner} both ship the module {self.module}, and that of {self.winner} won."


@dataclass(frozen=True)
class Result:
    """A host answers with this when it has probed a lock."""

    outcome: Outcome
    signature: Signature | None = None
    reason: str = ""
    """For `skip`, `uninstallable` and `error`, this says why in a sentence."""
    seconds: float = 0.0
    log: str = ""
    host: str = ""
    warnings: tuple[str, ...] = ()
    checks: Checks = field(default_factory=Checks)
    idle: bool = False
    """True of a `skip` that the case did not ask for: it ran to its end, and tested nothing."""
    shadowed: tuple[str, ...] = ()
    """The run imported other files in place of these distributions."""
    unimported: tuple[str, ...] = ()
    measurement: Measurement | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    """A stamp of each file or folder that it used, outside its own."""
    overlaps: tuple[Overlap, ...] = ()


@dataclass(frozen=True)
class Probe:
    id: str
    case: str
    cell: dict[str, str]
    outcome: Outcome
    started: datetime
    signature: Signature | None = None
    reason: str = ""
    seconds: float = 0.0
    lock: Lock | None = None
    """None if the cell did not resolve."""
    launch: Launch | None = None
    host: str = ""
    kind: HostKind | None = None
    toolkit: str | None = None
    warnings: tuple[str, ...] = ()
    key: str = ""
    """A hash of all that the result depends on."""
    repeat: int = 0
    reused: bool = field(default=False, compare=False)
    """Whether this job took it from the store."""
    idle: bool = False
    """True of a `skip` that the case did not ask for: it ran to its end, and tested nothing."""
    shadowed: tuple[str, ...] = ()
    """The run imported other files in place of these distributions."""
    unimported: tuple[str, ...] = field(default=(), repr=False)
    """The distributions that a failing run was not seen to import. They are the last to be suspected."""
    rules: int = 0
    """The number of the rules by which it was judged. The first release had 0."""
    inputs: dict[str, str] = field(default_factory=dict, repr=False)
    """A stamp of what it used and its key does not cover: files by their paths, and secrets as `$NAME`."""
    overlaps: tuple[Overlap, ...] = ()

    def repeats(self, other: "Probe") -> bool:
        """Return whether two probes ran the same files, lock and inputs on one kind of host."""
        is_alike = all(other.inputs.get(name, stamp) == stamp for name, stamp in self.inputs.items())
        return is_alike and (self.key or self.id) == (other.key or other.id)

    @property
    def failure(self) -> Signature | None:
        return self.signature if self.outcome is Outcome.FAIL else None

    @property
    def summary(self) -> str:
        """Return the failure or the reason, in a line."""
        return self.signature.quote if self.signature else self.reason
