"""Define the interface between a probe and the environment that it runs in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.model.machine import Gpu
from orchestrator.model.probe import Overlap
from orchestrator.system.process import ExitStatus, Stop

AGENT = "FIRSTBAD_AGENT"
"""The variable that names a folder which the environment puts first on its Python's path, for its `sitecustomize`."""
PYTHON = "FIRSTBAD_PYTHON"
"""The environment sets this variable to the path of its interpreter."""
STRAY_MODULES = frozenset({"test", "tests", "testing", "docs", "examples", "benchmarks", "scripts", "tools"})
"""Wheels ship these by mistake, and a project's own folder of that name hides nothing that matters."""


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    """`python` here means the environment's own interpreter."""
    scratch: Path
    """The folder that holds `work`, which is the copy of the user's files, and `home` and `tmp`."""
    folder: Path
    """The working folder, which is `work` or lies in it."""
    variables: Mapping[str, str]
    gpus: Sequence[Gpu] = ()
    outside: Sequence[Path] = ()
    """The probe reads these files and folders of the host, such as its data."""
    shared: Sequence[Path] = ()
    """It may also write in these, such as a cache of downloads."""
    programs: Path | None = None
    """The folder that comes first on its PATH."""
    through: Sequence[str] = ()
    """A command that is started in place of `argv`, and is given it as further arguments."""


class Environment(Protocol):
    @property
    def folder(self) -> Path:
        """Return a folder for JIT caches. It belongs to this lock, and only one probe uses it at a time."""

    @property
    def projects(self) -> Sequence[Path]:
        """Return a folder like site-packages for each of the user's projects, with what its build made."""

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus: ...

    def enter(self, invocation: Invocation) -> int:
        """Run a command on the user's terminal, and return the exit code."""

    def owner(self, path: str) -> str | None:
        """Return the distribution that installed a path, which is relative to site-packages."""

    def modules(self) -> Mapping[str, set[str]]:
        """Return the top-level modules of each distribution."""

    def overlaps(self) -> Sequence[Overlap]:
        """Return the modules in which one distribution's code has taken the place of another's."""

    def borrows(self, program: str) -> bool:
        """Return whether a program of this name would come from the host, and run on another Python."""

    def uninstalled(self) -> list[str]:
        """Return the distributions that the last run has removed, or replaced with another version."""

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """Return the text of the files in site-packages that match the glob patterns, by relative path."""

    def settle(self) -> bool:
        """Check the environment after a run. Return False if shared files were edited, which voids the run."""


def top_level_modules(paths: Iterable[str]) -> set[str]:
    """Return the names by which these files are imported. Their paths are relative to site-packages."""
    tops = {path.partition("/")[0] for path in paths}
    names = (top.partition(".")[0] if top.endswith((".py", ".so")) else top for top in tops)
    return {name for name in names if name.isidentifier() and name != "__pycache__"}
