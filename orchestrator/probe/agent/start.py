"""Importing this module sets the agent to wait for pytest, for unittest and for the end of the process."""

from __future__ import annotations

import atexit
import os
import sys

from . import devices, exits, journal, processes, reads, uncaught
from .witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOOKS = {"_pytest.config": "pytest_plugin", "unittest": "unittest_hook"}
HOOKS["torch.distributed"] = HOOKS["torch.distributed.distributed_c10d"] = "processes"
if os.environ.get("FIRSTBAD_MODULES"):
    HOOKS["torch"] = HOOKS["torch.nn.modules.module"] = "torch_modules"


class ImportWatcher:
    """A finder that loads nothing itself. It attaches the agent to a test runner once that is imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in HOOKS or self not in sys.meta_path:
            return None
        later = [
            finder
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]
            if hasattr(finder, "find_spec")
        ]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        # Only a loader that serves this one module may be changed.
        if spec is not None and getattr(spec.loader, "name", None) == name:

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                journal.attempt(attach, name, module)

            spec.loader.exec_module = exec_module
        return spec


def attach(name: str, module: Any) -> None:
    __import__(f"{__package__}.{HOOKS[name]}", fromlist=["attach"]).attach(module)


def start_witness() -> None:
    witness = Witness()
    sys.meta_path.insert(0, witness)
    atexit.register(journal.attempt, witness.record_rest)
    atexit.register(journal.attempt, witness.record_main)
    # A venv has put the agent on the path a second time, and has PYTHONPATH only for the sake of other Pythons.
    if sys.path.count(journal.FOLDER) > 1:
        journal.drop_folder("PYTHONPATH", journal.FOLDER)


if os.environ.get(journal.VARIABLE):
    journal.attempt(start_witness)
    sys.meta_path.insert(0, ImportWatcher())
    atexit.register(journal.attempt, uncaught.record_exit)
    journal.attempt(processes.watch)
    journal.attempt(exits.watch)
    journal.attempt(reads.watch)
    journal.attempt(devices.record_gpus, False)
    atexit.register(journal.attempt, devices.record_gpus, True)
    for imported in HOOKS.keys() & sys.modules.keys():
        journal.attempt(attach, imported, sys.modules[imported])
