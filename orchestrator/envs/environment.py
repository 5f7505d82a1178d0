"""What a probe needs of the place where it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.model.machine import Gpu
from orchestrator.system.process import Exit, Stop


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    """`python` is the environment's own."""
    scratch: Path
    """Holds `work`, the working folder, with `home` and `tmp` beside it."""
    variables: Mapping[str, str]
    gpus: Sequence[Gpu] = ()
    outside: Sequence[Path] = ()
    """Folders and files of the host that the probe reads, such as its data."""


class Environment(Protocol):
    @property
    def folder(self) -> Path:
        """Belongs to this lock and, for now, to this probe. JIT caches go here."""

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> Exit: ...

    def enter(self, invocation: Invocation) -> int:
        """Run on the user's terminal, and give the exit code."""

    def owner(self, path: str) -> str | None:
        """The distribution that installed a path, which is relative to site-packages."""

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """The files in site-packages that match these glob patterns, by relative path."""

    def settle(self) -> bool:
        """Check it after a run. False if files that it shares were edited, which voids the run."""
