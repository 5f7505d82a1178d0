"""Record the files and folders that a process opens, apart from those of its Python."""

from __future__ import annotations

import os
import sys

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EVENTS = frozenset(
    {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen", "subprocess.Popen", "os.system"}
)
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
# pyfakefs replaces such functions wherever a module has a name for them.
_REAL = (os.getcwd, os.fsdecode)


def watch() -> None:
    scratch = os.path.dirname(journal.FOLDER)
    ours = (sys.prefix, os.path.dirname(os.__file__), journal.FOLDER, f"{scratch}/tmp", f"{scratch}/home")
    ignored = tuple(f"{folder}/" for folder in ours if folder not in ("/usr", "/usr/local"))
    seen: set[tuple[str, str]] = set()

    def record(use: str, name: Any) -> None:
        folder, decode = _REAL
        text = decode(name)
        if use != "runs" and not text.startswith("/"):
            text = f"{folder()}/{text}"
        if (use, text) not in seen and (use == "runs" or not f"{text}/".startswith(ignored)):
            seen.add((use, text))
            journal.write("uses", use, text)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event not in _EVENTS:
                return
            if event == "open":
                record("writes" if arguments[2] & _WRITES else "reads", arguments[0])
            elif event == "subprocess.Popen":
                for word in arguments[1]:
                    record("runs", word)
            else:
                use = "runs" if event == "os.system" else "lists" if event.startswith("os.") else "reads"
                record(use, arguments[0])
        except Exception:
            pass  # A descriptor has no name, and an error here would fail the program's own call.

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)
