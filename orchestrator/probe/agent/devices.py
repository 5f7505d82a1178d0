"""Record which GPUs a process was told to use, since a launcher or a script may have changed that."""

from __future__ import annotations

import os

from . import journal

# pyfakefs replaces such functions wherever a module has a name for them.
_REAL = (open,)
_DRIVERS = (b"/libcuda.so", b"/libamdhip64.so")


def record_gpus(exiting: bool) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        journal.write("gpus", int(exiting), visible, _loaded_driver() if exiting else "")


def _loaded_driver() -> str:
    try:
        with _REAL[0]("/proc/self/maps", "rb") as maps:
            lines = [line for line in maps if any(name in line for name in _DRIVERS)]
    except OSError:
        return ""
    return os.fsdecode(lines[0].split(None, 5)[-1].strip()) if lines else ""
