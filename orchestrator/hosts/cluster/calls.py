"""What the client asks of a worker, and what it hears back.

These cross as JSON. Dask pickles only the envelope, by reference, so the two sides may run different Pythons.
"""

from dataclasses import dataclass, field
from typing import Literal

from orchestrator.model.errors import BadInput, Cancelled, FirstbadError, Trouble, Uninstallable, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Indexes, Recipe
from orchestrator.probe.workspace import Order

Verb = Literal[
    "open", "close", "cancel", "receive", "inspect", "measure", "target", "resolve", "missing", "fetch", "probe", "read"
]  # fmt: skip


class Envelope:
    """Opaque, because Dask logs the arguments of a call that fails, and these hold secrets."""

    def __init__(self, text: str, attachment: bytes = b"") -> None:
        self.text, self.attachment = text, attachment


@dataclass(frozen=True)
class Terms:
    """How a worker is to work for one job."""

    name: str
    """`{node}` stands for the name that the machine has for itself."""
    indexes: Indexes
    cache: str | None = None
    budget: int | None = None
    slots: int | None = None
    code: str | None = None
    """The digest of the client's code, where we did not install the worker ourselves."""
    preemptible: bool = False
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """Settings of the client, for a worker that serves it alone."""


@dataclass(frozen=True)
class Facts:
    """What a worker reports when it joins."""

    machine: Machine
    slots: int
    interpreters: tuple[Interpreter, ...]
    cache: str
    engine: str | None = None


@dataclass(frozen=True)
class Health:
    """What takes too long to report each time."""

    used: int
    budget: int
    git: str | None
    index: str | None
    """What goes wrong when it asks the index."""
    gpu_runtime: bool


@dataclass(frozen=True)
class Call:
    verb: Verb
    session: str = ""
    id: str = ""
    terms: Terms | None = None
    snapshots: tuple[str, ...] = ()
    """Those that the work needs; for `receive`, the one that is complete with this piece."""
    repositories: dict[str, str] = field(default_factory=dict)
    """The path of a git repository on the client, to the snapshot of it."""
    python: str | None = None
    """For `target`, the one that is wanted. Otherwise, a path that the worker would not find by itself."""
    image: str | None = None
    recipe: Recipe | None = None
    target: Target | None = None
    lock: Lock | None = None
    order: Order | None = None
    names: tuple[str, ...] = ()
    """Paths to measure, patterns to read, packages to look up, a transfer, or the call to cancel."""


_ERRORS = {kind.__name__: kind for kind in (BadInput, Cancelled, Trouble, Unmet)}


@dataclass(frozen=True)
class Refusal:
    kind: str
    reason: str
    log: str = ""

    @classmethod
    def of(cls, error: FirstbadError | OSError) -> "Refusal":
        if isinstance(error, Uninstallable):
            return cls("Uninstallable", str(error), error.log)
        return cls(
            next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), "Trouble"), str(error)
        )

    def error(self) -> FirstbadError:
        if self.kind == "Uninstallable":
            return Uninstallable(self.reason, self.log)
        return _ERRORS[self.kind](self.reason)


@dataclass(frozen=True)
class Reply:
    refusal: Refusal | None = None
    lacks: tuple[str, ...] = ()
    """Snapshots to send before asking again."""
    facts: Facts | None = None
    health: Health | None = None
    target: Target | None = None
    lock: Lock | None = None
    result: Result | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
