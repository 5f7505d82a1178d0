"""Record which Python a process is, and where it finds the modules of the lock."""

from __future__ import annotations

import os
import sys

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PYTHON = "FIRSTBAD_PYTHON"
"""The variable that names the environment's own interpreter."""


class Witness:
    """As a finder, it loads nothing. It only looks where the usual finder is about to."""

    def __init__(self) -> None:
        with open(f"{journal.FOLDER}/modules", encoding="utf-8") as file:
            self._unseen = set(file.read().split())
        # Python has not yet added the script's folder, so the rest of its path is what is installed.
        added = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        given = {os.path.abspath(folder) for folder in added}
        self._installed = tuple(
            folder + os.sep for folder in sys.path if folder not in given or "-packages" in folder
        )
        self._scratch = os.path.dirname(journal.FOLDER) + os.sep
        self._finder: Any = sys.modules["_frozen_importlib_external"].PathFinder
        self.is_foreign = not _is_own_python()
        self._main = ""
        # Python takes `__file__` away from a script once it has ended.
        script = getattr(sys, "argv", [""])[0]
        self._script = os.path.abspath(script) if script.endswith(".py") else ""
        journal.write("python", int(self.is_foreign), sys.executable)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self._unseen:
            journal.attempt(self._importing, name)

    def record_rest(self) -> None:
        """Record the modules that another finder has loaded, as pytest does with its plugins."""
        for name in () if self.is_foreign else self._unseen.intersection(sys.modules):
            self._record(name, _file_of(sys.modules[name]))

    def record_main(self) -> None:
        main = _file_of(sys.modules.get("__main__")) or self._script
        if main and not self._main:
            self._main = os.path.abspath(main)
            journal.write("main", self._main)

    def _importing(self, name: str) -> None:
        self.record_main()
        spec = self._finder.find_spec(name)
        self._record(name, spec and spec.origin)

    def _record(self, name: str, file: str | None) -> None:
        self._unseen.discard(name)
        file = os.path.abspath(file) if file else ""
        is_installed = file.startswith(self._installed) and not file.startswith(self._scratch)
        journal.write("import", name, "" if is_installed else file)


def _file_of(module: object) -> str:
    # Asking a lazy module for an attribute would load it.
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""


def _is_own_python() -> bool:
    own, this = os.environ.get(PYTHON), sys.executable
    if not own or not this or own == this or not (os.path.exists(own) and os.path.exists(this)):
        return True
    return os.path.samefile(_installation(own), _installation(this))


def _installation(executable: str) -> str:
    """Return the venv of an interpreter, or else the interpreter itself, to which all its venvs link."""
    root = os.path.dirname(os.path.dirname(executable))
    return root if os.path.exists(f"{root}/pyvenv.cfg") else executable
