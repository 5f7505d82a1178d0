"""The client's calls to a worker, and the replies.

They travel as JSON. Dask pickles only the envelope, by reference, so the two sides may run different Pythons.
"""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.envs.container.engine import EngineInfo
from orchestrator.hosts import sharing
from orchestrator.hosts.set_up import SetUp
from orchestrator.model.errors import BadInput, Cancelled, FirstbadError, Trouble, Uninstallable, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Indexes, Recipe
from orchestrator.probe.workspace import Order

Verb = Literal[
    "open", "close", "ping", "cancel", "receive", "inspect", "fingerprint", "stamps",
    "target", "resolve", "missing", "fetch", "probe", "read"
]  # fmt: skip


class Envelope:
    """An envelope hides a message from Dask, which would log its secrets if a call failed."""

    def __init__(self, text: str, attachment: bytes = b"") -> None:
        self.text, self.attachment = text, attachment


@dataclass(frozen=True)
class WorkerSettings:
    """How a worker is to work for one job."""

    name: str
    """The worker replaces `{node}` in this with its machine's own name."""
    indexes: Indexes
    cache: str | None = None
    budget: int | None = None
    slots: int | None = None
    most_slots: int | None = None
    engine: str | None = None
    code: str | None = None
    """The worker's code must have this digest. None if firstbad installed that code itself."""
    preemptible: bool = False
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """The worker sets these environment variables. A shared worker gets none."""
    defaults: dict[str, str] = field(default_factory=dict, repr=False)
    """It sets these too, unless it has its own."""


@dataclass(frozen=True)
class WorkerInfo:
    """A worker reports this about itself when it joins."""

    machine: Machine
    slots: int
    interpreters: tuple[Interpreter, ...]
    cache: str
    engine: EngineInfo | None = None
    engine_problem: str | None = None
    """If the worker has no engine, this says what to do about it."""
    most_slots: int = 0
    """The number of slots for probes that share a GPU, or use none."""

    def at_once(self, load: float) -> int:
        """Return how many probes it runs at once, if each takes so many cards' worth."""
        return sharing.at_once(self.slots, max(self.slots, self.most_slots), len(self.machine.gpus), load)


@dataclass(frozen=True)
class Health:
    """A worker reports this only to `firstbad doctor`, because it is slow to find out."""

    used: int
    budget: int
    git: str | None
    index: str | None
    """The error that the worker gets from the index, if there is one."""
    set_up: SetUp


@dataclass(frozen=True)
class Call:
    verb: Verb
    session: str = ""
    id: str = ""
    settings: WorkerSettings | None = None
    snapshots: tuple[str, ...] = ()
    """The work needs these snapshots. For `receive`, it names the snapshot that this chunk completes."""
    repositories: dict[str, str] = field(default_factory=dict)
    """The snapshot of each git repository on the client, by its path."""
    python: str | None = None
    """For `target`, this is the Python to find. Otherwise it is a path that the worker would not find alone."""
    image: str | None = None
    recipe: Recipe | None = None
    target: Target | None = None
    lock: Lock | None = None
    order: Order | None = None
    names: tuple[str, ...] = ()
    """The verb decides what these are: paths, glob patterns, packages, or the id of a transfer or request."""


_ERRORS = {kind.__name__: kind for kind in (BadInput, Cancelled, Trouble, Unmet)}


@dataclass(frozen=True)
class ErrorInfo:
    """An exception that the worker raised, described so that the client can raise it again."""

    kind: str
    reason: str
    log: str = ""

    @classmethod
    def of(cls, error: FirstbadError | OSError) -> "ErrorInfo":
        if isinstance(error, Uninstallable):
            return cls("Uninstallable", str(error), error.log)
        return cls(
            next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), "Trouble"), str(error)
        )

    def exception(self) -> FirstbadError:
        if self.kind == "Uninstallable":
            return Uninstallable(self.reason, self.log)
        return _ERRORS[self.kind](self.reason)


@dataclass(frozen=True)
class Reply:
    error: ErrorInfo | None = None
    lacks: tuple[str, ...] = ()
    """The client must upload these snapshots and then ask again."""
    info: WorkerInfo | None = None
    health: Health | None = None
    target: Target | None = None
    lock: Lock | None = None
    result: Result | None = None
    portion: float | None = None
    """How much of a card the probe's case is now known to need."""
    sizes: dict[str, int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
