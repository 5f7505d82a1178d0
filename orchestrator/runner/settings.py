"""Settings control how a job runs. They do not change the question that it asks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.events import Listener


@dataclass(frozen=True)
class Settings:
    jobs: int | None = None
    """Run this many probes at once. The default is what cores, memory and GPUs allow, or one for a command."""
    hosts: Path | None = None
    """Run probes on the hosts that this file names, and not on this machine."""
    index: Sequence[str] = ()
    """Use these indexes in place of those that uv or pip is set up with."""
    torch_index: str | None = None
    rerun: bool = False
    """Reuse no stored result."""
    max_age: float | None = None
    """Reuse no result that is older than this many seconds."""
    store: Path | None = None
    cache: Path | None = None
    listener: Listener = lambda _: None
    """Called with each progress event, from any thread."""
    confirm: Callable[[int], bool] = lambda _: True
    """Called once, with the number of bytes, before downloads pass 1 GB. It returns whether to go on."""
    max_time: float | None = None
    """Stop after this many seconds, with what has been proved by then."""
