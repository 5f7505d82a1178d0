"""Send a worker the client's files that it needs: snapshots, local git repositories and data.

Snapshots and repositories are sent to it. Data is not sent: the host's own copy is compared with the client's.
"""

import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from orchestrator.catalog import git
from orchestrator.hosts.cluster.messages import Call
from orchestrator.model.plain import digest, to_json
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

_REPOSITORY = re.compile(r'git\+file://(/[^\s"@#\\]+)')


class FileSync:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._mirrors: dict[str, str] = {}
        self._fingerprints: dict[str, str] = {}
        self._mutex = threading.Lock()

    def with_files(self, request: Call, watch: Watch) -> Call:
        """Return the request with a list of the snapshots that the worker must have for it."""
        lock = request.order.lock if request.order else request.lock
        urls = [dist.url for dist in lock.distributions] if lock else []
        names = [split_snapshot(url)[0] for url in urls if url.startswith(SNAPSHOT)]
        names += [request.order.launch.snapshot] if request.order else []
        names += request.recipe.snapshots if request.recipe else []
        paths = _REPOSITORY.findall(" ".join([*urls, to_json(request.recipe) if request.recipe else ""]))
        mirrors = {path: self._mirror(path, watch) for path in paths if Path(unquote(path)).is_dir()}
        return replace(
            request, snapshots=tuple(dict.fromkeys([*names, *mirrors.values()])), repositories=mirrors
        )

    def fingerprint(self, path: str) -> str:
        with self._mutex:
            if path not in self._fingerprints:
                self._fingerprints[path] = fingerprint(path)
            return self._fingerprints[path]

    def _mirror(self, path: str, watch: Watch) -> str:
        with self._mutex:
            if path not in self._mirrors:
                with folders.scratch() as folder:
                    git.run(
                        "clone",
                        "--mirror",
                        "--quiet",
                        "--",
                        unquote(path),
                        "bare",
                        folder=folder,
                        watch=watch,
                    )
                    files = {relative: Path(entry.path) for relative, entry in folders.walk(folder / "bare")}
                    # A snapshot keeps no empty folder, and git needs this one.
                    self._mirrors[path] = self.snapshots.add({**files, "refs/.keep": ""})
            return self._mirrors[path]


def redirected(text: str, moves: Mapping[str, str]) -> str:
    """Rewrite each `git+file:` address in the text whose path is a key of `moves`."""
    return _REPOSITORY.sub(lambda found: f"git+file://{moves.get(found[1], found[1])}", text)


def relocated(launch: Launch, places: Mapping[str, str]) -> Launch:
    """Return the launch with its data paths translated for a host. The longest matching folder wins."""

    def there(path: PurePosixPath) -> str:
        folder = next((parent for parent in (path, *path.parents) if str(parent) in places), None)
        return str(places[str(folder)] / path.relative_to(folder) if folder else path)

    return replace(launch, data={name: there(PurePosixPath(path)) for name, path in launch.data.items()})


def fingerprint(path: str) -> str:
    """Hash the names and sizes of the files at a path, or return "" if nothing there can be read.

    Modification times are left out, because a copy may not keep them.
    """
    if not os.access(path, os.R_OK):
        return ""
    if not Path(path).is_dir():
        return digest(Path(path).stat().st_size)
    sizes = {}
    for relative, entry in folders.walk(path):
        with suppress(OSError):
            if not entry.is_dir():
                sizes[relative] = entry.stat().st_size
    return digest(sizes)
