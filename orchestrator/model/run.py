"""One run of a matrix."""

from dataclasses import dataclass, field
from datetime import datetime

from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.signature import Signature

Place = tuple[str, tuple[tuple[str, str], ...]]
"""A case and its axis values name a cell from run to run."""


@dataclass(frozen=True)
class Entry:
    """How one cell came out."""

    case: str
    cell: dict[str, str]
    probe: Probe | None = None
    """None if the cell was not run."""
    declared: bool = False
    """Whether a `known` rule says that this cell fails."""
    known: bool = False
    """Whether it did fail, and in the declared way."""
    flaky: bool = False
    """Whether the same lock has both passed and failed."""
    remark: str = ""
    """The `reason` of the `known` rule."""
    stale: bool = False
    """If this is set, the result is an earlier run's, because the shard that had this cell did not finish."""
    declared_tests: dict[str, str] = field(default_factory=dict)
    """The lines of its signature's `tests` that a `known` rule describes, each with that rule's reason."""

    @property
    def outcome(self) -> Outcome | None:
        return self.probe.outcome if self.probe else None

    @property
    def measured(self) -> bool:
        return self.probe is not None and self.probe.outcome.measured

    @property
    def failure(self) -> Signature | None:
        return self.probe.failure if self.probe else None

    @property
    def mark(self) -> str:
        """Return a name for its failure, or for the reason why it cannot be installed."""
        if self.probe and self.probe.outcome is Outcome.UNINSTALLABLE:
            return digest(self.probe.reason)[:8]
        return self.failure.mark if self.failure else ""

    @property
    def place(self) -> Place:
        return self.case, tuple(sorted(self.cell.items()))


@dataclass(frozen=True)
class About:
    """What a report says of a case."""

    summary: str = ""
    source: str | None = None
    paths: tuple[str, ...] = ()
    """The case's own projects and wheels, relative to the project's root."""
    from_addresses: tuple[str, ...] = ()
    """The packages that come from an address, and not from an index."""


@dataclass(frozen=True)
class Run:
    id: str
    matrix: str
    started: datetime
    axes: dict[str, tuple[str, ...]]
    """The values of each axis and each parameter, in order."""
    entries: tuple[Entry, ...] = ()
    cases: dict[str, About] = field(default_factory=dict)
    spec: str = ""
    """The matrix file, as the user named it."""
    commit: str | None = None
    """The commit of the user's project."""
    shard: tuple[int, int] | None = None
    findings: tuple[Finding, ...] = ()
    part: str = ""
    """The `--case` and `--cell` options of a run that is not of the whole matrix."""
    postponed: tuple[str, ...] = ()
    """The marks of new failures whose search was cut short, and is left to the next run."""
    overlong: tuple[Place, ...] = ()
    """The cells that used up most of a bounded run, and have not finished since."""
    batch: str = ""
    """If the user gave one, this name is shared by the shards of one night."""
