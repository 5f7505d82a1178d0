"""The files outside its own folders that a probe depends on, and stamps that tell when they have changed.

The agent sees what Python opens. What a C library or another program opens is known only from the paths that the
case's files and its children's arguments name.

An input is a file's path, or a folder's with one of the endings below.
"""

import hashlib
import os
import re
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from orchestrator.envs.environment import Invocation
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Launch
from orchestrator.model.size import KB, MB
from orchestrator.probe.records import Records
from orchestrator.system import folders

NAMES, FILES, TREE = "/", "/*", "/**"
"""The names in a folder, the sizes and times of its files, and those of all the files below it."""
CHANGING = "changing"
"""The stamp of a file that changed after the probe may have read it. No later stamp equals this."""
SERVICE = "<a service>"
"""The input of a probe that called a server other than its own. Nothing says that it would answer the same again."""
MOST_HASHED = 1 * MB
MOST_SCANNED = 256 * KB
MOST_IN_A_FOLDER = 20
"""More inputs than this in one folder count as all its files."""
MOST_IN_A_TREE = 2000

_SYSTEM = re.compile(
    r"/(?:proc|sys|dev(?!/shm/)|run(?!/(?:secrets|media)/)|s?bin|lib(?:32|64|exec)?"
    r"|usr/(?:s?bin|lib(?:32|64|exec)?|share|include)|etc/(?:ssl|pki))(?:/|$)"
    r"|/(?:home|root|var|var/tmp|var/log|tmp|opt|etc|usr|usr/local|mnt|srv)?$"
)
_PATH = re.compile(
    r"""(?<=["'])/[^"'\n{%*$]+(?=["'])|(?:(?<=://)|(?<![\w/.:)}\]*<~$-]))/[\w.@+=~/-]+[{%*$]?"""
)
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]*\.pyc$")
_LOOPBACK = ("", "localhost", "127.0.0.1", "::1")
_MODEL_HUB = re.compile(r"(?:.+\.)?(?:huggingface\.co|hf\.co|pytorch\.org)")
_DOWNLOADS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME")


def inputs_of(
    launch: Launch, invocation: Invocation, records: Records, files: Path, cache: Path, started: float
) -> dict[str, str]:
    """Return the stamp of each input of a run that has just ended. `files` holds what its folder started with."""
    work = f"{invocation.scratch}/work/"
    # Data is in the key already, and the model caches only stand for the network.
    covered = [invocation.scratch, cache, *invocation.outside, *invocation.shared]
    covered += [Path(folder) for name in _DOWNLOADS if (folder := invocation.variables.get(name))]
    inside = tuple(f"{folder}/" for folder in covered)

    def counts(path: str) -> bool:
        holds_ours = f"{invocation.scratch}/".startswith(f"{path}/") or path == tempfile.gettempdir()
        return not (_SYSTEM.match(path) or f"{path}/".startswith(inside) or holds_ours)

    first: dict[str, str] = {}
    words = [launch.script or "", *launch.command]
    own = {word for text in words for word in re.findall(r"[\w./-]{1,200}", text) if word[0] != "/"}
    own |= {"Makefile"} if "make" in own else set()
    named: set[str] = set()
    for use, text in records.uses:
        if use == "runs":
            named.update(paths_in(text))
            own.update([] if text.startswith("/") else [text])
        elif use in ("calls", "misses", "serves"):
            continue
        elif (path := os.path.normpath(_BYTECODE.sub(r"/\1.py", text))).startswith(work):
            own.add(str(files / path.removeprefix(work)))
        elif counts(path):
            first.setdefault(path, use)
    named.update(path for name in own for path in paths_in_file(files / launch.folder / name))

    found = {path + NAMES: stamp(path + NAMES) for path, use in first.items() if use == "lists"}
    read = [path for path, use in first.items() if use == "reads"]
    crowded = Counter(map(_folder_of, read))
    for path in read:
        folder = _folder_of(path)
        name = folder + FILES if crowded[folder] > MOST_IN_A_FOLDER and counts(folder) else path
        if is_newer(path, started):
            found[name] = CHANGING
        elif name not in found:
            found[name] = stamp(name)
    for path in filter(counts, named):
        name = as_input(path) or ""
        # What is only named, and changed during the run, is where the case puts its output.
        if name and name not in found and first.get(path) != "writes" and not is_newer(name, started):
            found[name] = stamp(name)
    return dict(sorted(found.items()))


def services_of(records: Records) -> dict[str, str]:
    """Return the input that a run has if it called a server that it had not started."""
    calls = _calls(records, "calls", "misses")
    has_called = any(not (is_own or _MODEL_HUB.fullmatch(host)) for host, is_own in calls)
    return {SERVICE: CHANGING} if has_called else {}


def calls_only_itself(records: Records) -> bool:
    """Return whether a run called a server that it had started, and no other. A closed port is no server."""
    calls = _calls(records, "calls")
    return bool(calls) and all(is_own and host in _LOOPBACK for host, is_own in calls)


def _calls(records: Records, *kinds: str) -> list[tuple[str, bool]]:
    """Return the host of each call, and whether the run itself served that port."""
    served = {text for use, text in records.uses if use == "serves"}
    calls = (text.partition(" ") for use, text in records.uses if use in kinds)
    return [(host, port in served) for host, _, port in calls]


def paths_in(text: str) -> set[str]:
    """Return the absolute paths in a text. One with a placeholder in it stands for its folder."""
    found = (_folder_of(path) if path[-1] in "{%*$" else path for path in _PATH.findall(text))
    return {path for path in map(os.path.normpath, found) if path[0] == "/" and not _SYSTEM.match(path)}


@lru_cache(maxsize=20_000)
def paths_in_file(file: Path) -> frozenset[str]:
    """Return the absolute paths in a file of a snapshot, unless that is large or binary."""
    with suppress(OSError, ValueError):
        if (
            file.is_file()
            and file.stat().st_size <= MOST_SCANNED
            and b"\0" not in (data := file.read_bytes())
        ):
            return frozenset(paths_in(data.decode(errors="replace")))
    return frozenset()


@lru_cache(maxsize=8)
def sources_of_tests(files: Path, script: str | None) -> dict[str, str]:
    """Return a hash of each Python file of a snapshot that is the script, or has "test" in its path."""
    names = (name for name, entry in folders.walk(files) if name.endswith(".py") and entry.is_file())
    return {
        name: hashlib.sha256((files / name).read_bytes()).hexdigest()[:8]
        for name in names
        if "test" in name.lower() or name.rpartition("/")[2] == script
    }


def as_input(path: str) -> str | None:
    """Return the input that a named path stands for. None if it is more likely a route, or another host's path."""
    with suppress(OSError, ValueError):
        if Path(path).is_dir():
            return path + TREE
        if Path(path).exists() or (_folder_of(path) and Path(path).parent.is_dir()):
            return path
    return None


def stamp(name: str) -> str:
    """Return what changes when an input does. Small files count by their content, so a new checkout is the same."""
    try:
        if name.endswith(NAMES):
            return digest(sorted(entry.name for entry in _entries(name)))[:12]
        if name.endswith((FILES, TREE)):
            return digest(sorted((path, its.st_size, its.st_mtime_ns) for path, its in _statuses(name)))[:12]
        status = Path(name).stat()
        if not stat.S_ISREG(status.st_mode):
            return "special"
        if status.st_size > MOST_HASHED:
            return f"{status.st_size} {status.st_mtime_ns}"
        return digest(name, hashlib.sha256(Path(name).read_bytes()).hexdigest())[:12]
    except (OSError, ValueError) as error:
        return type(error).__name__


def is_newer(name: str, since: float) -> bool:
    """Return whether a file, or one below a folder, has been written since this time."""
    # File times come from a coarser clock, or from a server's.
    times = (status.st_mtime for _, status in _statuses(name) if stat.S_ISREG(status.st_mode))
    with suppress(OSError, ValueError):
        return any(since - 0.01 <= changed <= time.time() + 1 for changed in times)
    return False


def _statuses(name: str) -> Iterator[tuple[str, os.stat_result]]:
    if not name.endswith((FILES, TREE)):
        yield name, Path(name).stat()
        return
    waiting, left = [name.rstrip("*")], MOST_IN_A_TREE if name.endswith(TREE) else None
    while waiting:
        for entry in sorted(islice(_entries(waiting.pop(0)), left), key=lambda entry: entry.name):
            with suppress(OSError):
                if not entry.is_dir():
                    yield entry.path, entry.stat()
                elif left and not entry.name.startswith(".") and os.access(entry, os.R_OK):
                    waiting.append(entry.path)
            left = left and left - 1
        if left == 0:
            return


def _entries(folder: str) -> Iterable[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if entry.name not in ("__pycache__", ".firstbad"))


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
