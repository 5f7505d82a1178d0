"""Find out how a host's shell is set up, as far as that can break a probe. Only `firstbad doctor` asks."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.catalog import interpreters
from orchestrator.model.machine import Interpreter
from orchestrator.probe import workspace
from orchestrator.system import python_libraries


@dataclass(frozen=True)
class SetUp:
    downloads_python: bool
    libraries: dict[str, tuple[str, ...]]
    """The Pythons that work only with some folders of LD_LIBRARY_PATH, and those folders."""
    long_tmpdir: str | None
    """The host's temporary folder, if its path leaves too little room for a socket's name."""
    can_shorten: bool
    architectures: str | None
    """The shell's TORCH_CUDA_ARCH_LIST."""


def describe(pythons: Sequence[Interpreter]) -> SetUp:
    needed = {python.path: python_libraries.needed_by(Path(python.path)) for python in pythons}
    return SetUp(
        interpreters.may_download(),
        {path: folders for path, folders in needed.items() if folders},
        tempfile.gettempdir() if workspace.has_long_tmpdir() else None,
        workspace.can_shorten(),
        os.environ.get("TORCH_CUDA_ARCH_LIST"),
    )
