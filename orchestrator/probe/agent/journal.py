"""Each process appends its events to a file of its own, so that a crash loses nothing.

An event is its time, its kind and its fields. They are plain text between separators, since importing `json`
would take longer than all the rest. `orchestrator/probe/records.py` reads them.
"""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "FIRSTBAD_AGENT"
"""The variable that names the agent's folder. A process that lacks it is not observed."""
FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
FIELD, END, CUT = "\x1f", "\x1e", "\x1a"
"""The ends of a field, of an event, and of a line that was too long to keep whole."""
STARTED = time.time()

# freezegun and pyfakefs replace such functions wherever a module has a name for them.
_REAL = (time.time, os.getpid, os.open, os.write, os.close)
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT


def pid() -> int:
    return _REAL[1]()


def open_own(folder: str) -> int:
    """Open this process's file in one of the agent's folders."""
    return _REAL[2](f"{FOLDER}/{folder}/{STARTED:.6f}-{pid()}", _APPEND, 0o644)


def write(kind: str, *fields: object) -> None:
    """Append one event. The file is not held open, since tests count and close descriptors."""
    now, _, _, write_file, close_file = _REAL
    texts = (str(field).replace(FIELD, " ").replace(END, " ") for field in (now(), kind, *fields))
    data = (FIELD.join(texts) + END).encode("utf-8", "backslashreplace")
    file = open_own("records")
    try:
        while data:
            data = data[write_file(file, data) :]
    finally:
        close_file(file)


def drop_folder(variable: str, folder: str) -> bool:
    """Take one of our folders out of a search path, and return whether it was there."""
    folders = os.environ.get(variable, "").split(os.pathsep)
    if folder not in folders:
        return False
    del os.environ[variable]
    folders.remove(folder)
    if folders:
        os.environ[variable] = os.pathsep.join(folders)
    return True


def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
    """Call a part of the agent. If it fails, void the records and let the program go on."""
    try:
        return action(*arguments)
    except Exception as error:
        try:
            write("broken", type(error).__name__, error)
        except Exception:
            pass
        return None


def guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Make each call of a pytest hook an `attempt`."""
    from inspect import signature

    def call(*arguments: Any) -> Any:
        return attempt(hook, *arguments)

    # pluggy finds the hook's arguments through one of these, depending on its version.
    vars(call).update(__wrapped__=hook, __signature__=signature(hook))
    return call
