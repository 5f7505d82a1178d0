"""Define the interface between a probe and the environment that it runs in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.model.machine import Gpu
from orchestrator.system.process import ExitStatus, Stop

AGENT = "FIRSTBAD_AGENT"
"""This variable names a folder that the environment puts first on its Python's path, for its `sitecustomize`."""


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    """`python` here means the environment's own interpreter."""
    scratch: Path
    """This folder holds `work`, which is the working folder, and `home` and `tmp`."""
    variables: Mapping[str, str]
    gpus: Sequence[Gpu] = ()
    outside: Sequence[Path] = ()
    """The probe reads these files and folders of the host, such as its data."""


class Environment(Protocol):
    @property
    def folder(self) -> Path:
        """Return a folder for JIT caches. It belongs to this lock, and only one probe uses it at a time."""

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus: ...

    def enter(self, invocation: Invocation) -> int:
        """Run a command on the user's terminal, and return the exit code."""

    def owner(self, path: str) -> str | None:
        """Return the distribution that installed a path, which is relative to site-packages."""

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """Return the text of the files in site-packages that match the glob patterns, by relative path."""

    def settle(self) -> bool:
        """Check the environment after a run. Return False if shared files were edited, which voids the run."""
