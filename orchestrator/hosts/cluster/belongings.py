"""What a request needs from the client's disk: snapshots, git repositories and data."""

import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from orchestrator.catalog import git
from orchestrator.hosts.cluster.calls import Call
from orchestrator.model.plain import digest, to_json
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

_REPOSITORY = re.compile(r'git\+file://(/[^\s"@#\\]+)')


class Belongings:
    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self._mirrors: dict[str, str] = {}
        self._measures: dict[str, str] = {}
        self._mutex = threading.Lock()

    def declared(self, call: Call, watch: Watch) -> Call:
        """The call, with the names of all that the worker must have for it."""
        lock = call.order.lock if call.order else call.lock
        urls = [dist.url for dist in lock.distributions] if lock else []
        names = [split_snapshot(url)[0] for url in urls if url.startswith(SNAPSHOT)]
        names += [call.order.launch.snapshot] if call.order else []
        names += [one.snapshot for one in call.recipe.local] if call.recipe else []
        paths = _REPOSITORY.findall(" ".join([*urls, to_json(call.recipe) if call.recipe else ""]))
        mirrors = {path: self._mirror(path, watch) for path in paths if Path(unquote(path)).is_dir()}
        return replace(
            call, snapshots=tuple(dict.fromkeys([*names, *mirrors.values()])), repositories=mirrors
        )

    def measure(self, path: str) -> str:
        with self._mutex:
            if path not in self._measures:
                self._measures[path] = measure(path)
            return self._measures[path]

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
    """With the `git+file:` addresses of these repositories pointing at their other places."""
    return _REPOSITORY.sub(lambda found: f"git+file://{moves.get(found[1], found[1])}", text)


def relocated(launch: Launch, places: Mapping[str, str]) -> Launch:
    """With its data where a host has it. The longest folder that matches wins."""

    def there(path: PurePosixPath) -> str:
        folder = next((one for one in (path, *path.parents) if str(one) in places), None)
        return str(places[str(folder)] / path.relative_to(folder) if folder else path)

    return replace(launch, data={name: there(PurePosixPath(path)) for name, path in launch.data.items()})


def measure(path: str) -> str:
    """Names and sizes, which a copy keeps though it may not keep times. Empty if there is nothing there."""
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
