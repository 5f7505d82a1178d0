"""Find the folders on the shell's LD_LIBRARY_PATH that a Python cannot do without.

Probes and builds do not inherit that variable. But a Python from an environment module often finds libpython, or
OpenSSL, only through it. Such a Python gets those folders, and no others.
"""

import json
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from orchestrator.system import process

VARIABLE = "LD_LIBRARY_PATH"
_REPORT = """
import json, sys
working = [sys.version]
for name in "_ssl _hashlib _ctypes _sqlite3 zlib _bz2 _lzma pyexpat _decimal _uuid readline _curses".split():
    try:
        working.append(__import__(name).__name__)
    except ImportError:
        pass
with open("/proc/self/maps", errors="surrogateescape") as lines:
    print(json.dumps([working, sorted({line[line.find("/") : -1] for line in lines if "/" in line})]))
"""


def with_libraries(variables: Mapping[str, str], python: Path) -> dict[str, str]:
    """Return the variables with this Python's folders, if it needs any, at the end of LD_LIBRARY_PATH."""
    if not (folders := needed_by(python)):
        return dict(variables)
    return {**variables, VARIABLE: os.pathsep.join(filter(None, [variables.get(VARIABLE), *folders]))}


def needed_by(python: Path) -> tuple[str, ...]:
    search_path = os.environ.get(VARIABLE)
    return _needed(python.resolve(), search_path) if search_path else ()


@cache
def _needed(python: Path, search_path: str) -> tuple[str, ...]:
    folders = [str(Path(entry).absolute()) for entry in dict.fromkeys(search_path.split(os.pathsep)) if entry]
    working, loaded = _try(python, folders)
    # The version is compared too, because without its folder a Python may start on the system's libpython.
    if not working or _try(python, [])[0] == working:
        return ()
    needed = [
        folder
        for folder in folders
        if any(str(file.resolve()) in loaded for file in Path(folder).glob("*.so*"))
    ]
    for folder in list(needed):
        fewer = [other for other in needed if other != folder]
        if fewer and _try(python, fewer)[0] == working:
            needed = fewer
    return tuple(needed)


def _try(python: Path, folders: list[str]) -> tuple[list[str], list[str]]:
    """Return the version and the compiled standard modules that work with these folders, and the loaded files."""
    printed = process.ask(
        str(python), "-I", "-S", "-c", _REPORT, variables={VARIABLE: os.pathsep.join(folders)}
    )
    working, loaded = json.loads(printed.splitlines()[-1]) if printed else ([], [])
    return working, loaded
