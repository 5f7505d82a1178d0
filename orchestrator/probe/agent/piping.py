"""Record which program reads a failed process's output, as that one may hide its exit code."""

from __future__ import annotations

import os

from . import journal


def record_failure(status: int = 1) -> None:
    pipe = _link("/proc/self/fd/1")
    pids = filter(str.isdigit, os.listdir("/proc")) if pipe.startswith("pipe:") else ()
    readers = (_link(f"/proc/{pid}/exe") for pid in pids if _link(f"/proc/{pid}/fd/0") == pipe)
    journal.write("failed", status, os.path.basename(next(readers, "")))


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
