"""How a job runs, as opposed to what it asks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.events import Listener


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    """Probes at once. By default as many as cores, memory and GPUs allow, and one for a command."""
    hosts: Path | None = None
    """A hosts file. Probes then run there, and not on this machine."""
    index: Sequence[str] = ()
    """In place of the indexes that uv or pip is set up to use."""
    torch_index: str | None = None
    rerun: bool = False
    """Reuse no stored result."""
    max_age: float | None = None
    """Reuse no result older than so many seconds."""
    store: Path | None = None
    cache: Path | None = None
    listener: Listener = lambda _: None
    """Is told of progress, from any thread."""
    confirm: Callable[[int], bool] = lambda _: True
    """Is asked once, with the number of bytes, before downloads pass 1 GB."""
