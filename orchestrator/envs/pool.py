"""Install each distribution once, into a pool. Venvs hard-link its files, and images copy them.

uv's own cache cannot do this job: it cannot evict one version, and it reuses a wheel that was built against
another torch. So uv gets a new cache for each installation, and only the pool is kept.
"""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path

from orchestrator.catalog.release import File
from orchestrator.catalog.releases import Catalog
from orchestrator.envs import links
from orchestrator.envs.cache import Cache
from orchestrator.envs.install import Installer, move_to_python
from orchestrator.envs.links import Manifest
from orchestrator.envs.overlaps import overlaps
from orchestrator.model.errors import Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import Interpreter
from orchestrator.model.plain import digest
from orchestrator.model.probe import Overlap
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.size import MB, show_size
from orchestrator.system import folders
from orchestrator.system.watch import Watch

AT_ONCE = 8
MINORS = range(7, 20)
SMALL = 10 * MB
TOGETHER = 100
"""Starting uv takes longer than installing a small wheel, so this many share a run. A large one is kept apart,
so that an interruption does not lose the others."""
UNPACKED = 2.2
"""Disk use is estimated at this many times the download size. A whole torch stack comes to 1.8."""

Install = Callable[[Installer], tuple[Path, list[str]]]
"""Such a function installs one distribution, and returns the prefix and the installed paths in it."""


def item_name(dist: Distribution, lock: Lock) -> str:
    """Return the name of a distribution's cache item. Venvs and images share wheels, but not builds."""
    built_for = []
    if dist.kind != "wheel":
        built_for = [lock.python_build, lock.platform, *([lock.image.digest] if lock.image else [])]
    minor = lock.python.split(".")[:2]
    label = re.sub(r"[^\w.+-]", "_", f"{dist.name}-{dist.version}")
    return f"wheels/{label}-{digest(dist.identity, minor, built_for)[:16]}"


def single(name: str, wheel: File, python: str) -> Lock:
    """Return a lock of one wheel, to ask whether a host has that wheel."""
    return Lock(python, "", (wheel.as_distribution(name, wheel.name.split("-")[1]),))


class Pool:
    def __init__(self, cache: Cache, catalog: Catalog) -> None:
        self.cache = cache
        self._catalog = catalog
        self._fetching: set[Path] = set()
        self._intact: set[str] = set()
        self.working_pythons: set[str] = set()
        """The builds of Python that have been seen to run in a venv."""
        self._overlaps: dict[str, list[Overlap]] = {}
        self._batches = threading.BoundedSemaphore(4)
        """Each wheel of a batch holds a file open, and a process may have only so many."""
        self.linking = threading.BoundedSemaphore(max(1, (os.cpu_count() or 1) // 2))
        """The limit on concurrent linking and checking. More threads compete for the GIL, so all finish late."""

    def wait_until_idle(self, watch: Watch) -> None:
        """Wait for current downloads to end, so that prefetching does not take bandwidth from them."""
        watch.sleep(0.1)
        while self._fetching:
            watch.sleep(0.1)

    def missing(self, lock: Lock) -> dict[str, int]:
        """Return the download size of each of the lock's items that is not in the pool."""
        absent = [dist for dist in lock.distributions if not self.cache.has(item_name(dist, lock))]
        sizes = {dist: dist.size or 0 for dist in absent if not self._for_another_python(dist, lock)}
        if any(dist.size is None for dist in sizes):
            with ThreadPoolExecutor(AT_ONCE) as threads:
                sizes = dict(zip(sizes, threads.map(self._size, sizes), strict=True))
        return {item_name(dist, lock): sizes.get(dist, 0) for dist in absent}

    def reservation(self, lock: Lock) -> dict[str, int]:
        """Return the disk space to reserve for each of the lock's items."""
        missing = self.missing(lock)
        names = (item_name(dist, lock) for dist in lock.distributions)
        return {name: int(missing.get(name, 0) * UNPACKED) for name in names}

    def fill(self, lock: Lock, interpreter: Interpreter, scratch: Path, watch: Watch) -> None:
        """Fetch and build what is missing. The caller holds a lease on the lock's items."""
        for dist in lock.distributions:
            if not self.cache.has(name := item_name(dist, lock)) and (
                other := self._for_another_python(dist, lock)
            ):
                with suppress(FileNotFoundError):  # It may be evicted meanwhile.
                    self.add(name, partial(self._moved, dist, other, lock), interpreter, scratch, watch)
        missing = self.missing(lock)
        wanted = [dist for dist in lock.distributions if item_name(dist, lock) in missing]
        left = {dist: missing[item_name(dist, lock)] for dist in wanted if dist.name not in lock.builds}

        def announce() -> None:
            if now := dict(left):
                first = max(now, key=now.__getitem__)
                more = f" and {len(now) - 1} more" if len(now) > 1 else ""
                verb = "downloading" if first.kind == "wheel" else "building"
                size = sum(now.values())
                amount = f", {show_size(size)}" if size >= MB else ""
                stage = Stage.DOWNLOADING if first.kind == "wheel" else Stage.BUILDING
                watch.say(f"{verb} {first.name} {first.version}{more}{amount}", stage)

        def add(dist: Distribution) -> None:
            self.add(item_name(dist, lock), partial(self._install, dist, lock), interpreter, scratch, watch)

        def add_and_announce(dist: Distribution) -> None:
            add(dist)
            del left[dist]
            announce()

        def add_together(wheels: list[Distribution]) -> None:
            # If one of them is at fault, installing each alone finds out which.
            with suppress(Uninstallable):
                self._add_wheels(wheels, lock, interpreter, scratch, watch)
            for dist in wheels:
                if not self.cache.has(item_name(dist, lock)):
                    add(dist)
                del left[dist]
            announce()

        small = [
            dist
            for dist in left
            if dist.kind == "wheel" and left[dist] < SMALL and not dist.url.startswith(SNAPSHOT)
        ]
        alone = sorted(left.keys() - set(small), key=left.__getitem__, reverse=True)
        work = [partial(add_and_announce, dist) for dist in alone]
        work[:0] = [partial(add_together, small[at : at + TOGETHER]) for at in range(0, len(small), TOGETHER)]
        announce()
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(call, work))
        for dist in wanted:
            if dist.name in lock.builds:
                watch.say(
                    f"building {dist.name} {dist.version} against torch {lock.versions.get('torch')}",
                    Stage.BUILDING,
                )
                add(dist)

    def add(self, name: str, install: Install, interpreter: Interpreter, scratch: Path, watch: Watch) -> None:
        """Make an item from the files that `install` installs, unless the item exists already."""
        with self.cache.locked(name, watch), self._busy(scratch) as folder:
            if self.cache.has(name):
                return
            prefix, paths = install(
                Installer(folder, interpreter, self._catalog.for_uv(), self.cache.folder, watch)
            )
            self._keep(name, prefix, paths)

    def _add_wheels(
        self, wheels: list[Distribution], lock: Lock, interpreter: Interpreter, scratch: Path, watch: Watch
    ) -> None:
        """Install wheels together. Those that another probe is fetching, or that share a path, are left out."""
        items = {item_name(dist, lock): dist for dist in wheels}
        with self._batches, self.cache.unclaimed(items) as mine, self._busy(scratch) as folder:
            if not (names := [name for name in items if name in mine and not self.cache.has(name)]):
                return
            installer = Installer(folder, interpreter, self._catalog.indexes, self.cache.folder, watch)
            venv = installer.create(folder / "venv")
            installed = installer.install_wheels(
                [self._catalog.signed(items[name], lock.cuda) for name in names], lock, venv
            )
            owners = Counter(path for paths in installed for path in paths)
            with self.linking:
                for name, paths in zip(names, installed, strict=True):
                    if all(owners[path] == 1 for path in paths):
                        self._keep(name, venv, paths)
                folders.remove(folder)

    def _keep(self, name: str, prefix: Path, paths: list[str]) -> None:
        folder = self.cache.make(name)
        if empty := [path for path in paths if path.endswith("/")]:
            folders.replace_file(folder / "empty.json", json.dumps(empty).encode())
            paths = [path for path in paths if not path.endswith("/")]
        manifest = links.describe(prefix, paths)
        links.take(prefix, paths, folder / "files")
        (folder / "manifest.json").write_text(json.dumps(manifest))
        self.cache.record(name, folders.disk_use(folder))

    def folder(self, name: str) -> Path:
        """Return the folder that holds an item's files, laid out as in a venv."""
        return self.cache.folder / name / "files"

    def projects(self, lock: Lock) -> list[Path]:
        """Return the site-packages of each item that was built from one of the user's folders."""
        built = (dist for dist in lock.distributions if dist.kind == "project" and not dist.filename)
        items = (self.folder(item_name(dist, lock)) for dist in built)
        return [site for item in items for site in item.glob("lib*/python*/site-packages")]

    def manifest(self, name: str) -> Manifest:
        found: Manifest = json.loads((self.cache.folder / name / "manifest.json").read_text())
        return found

    def overlaps(self, lock: Lock, loaded: Mapping[str, Manifest] | None = None) -> list[Overlap]:
        """Return the overlaps of a lock whose items are all here. The caller may have `loaded` their manifests."""
        if lock.digest not in self._overlaps:
            items = {dist.name: item_name(dist, lock) for dist in lock.distributions}
            files = {
                name: (self.folder(item), loaded[item] if loaded else self.manifest(item))
                for name, item in items.items()
            }
            self._overlaps[lock.digest] = overlaps(files)
        return self._overlaps[lock.digest]

    def link(self, names: Iterable[str], venv: Path, *, copy: bool = False) -> dict[str, Manifest]:
        manifests = {}
        for name in names:
            manifests[name] = self.manifest(name)
            links.place(self.folder(name), manifests[name], venv, copy=copy)
            for path in self._empty_folders(name):
                (venv / path).mkdir(parents=True, exist_ok=True)
        return manifests

    def link_bytecode(self, name: str, venv: Path, present: Container[str]) -> None:
        bytecode = self.cache.folder / name / "bytecode"
        with suppress(FileNotFoundError):
            links.place(bytecode, [path for path, _ in folders.walk(bytecode) if path not in present], venv)

    def keep_bytecode(self, name: str, paths: list[str], venv: Path) -> None:
        """Add a venv's bytecode to the pool. It is valid in every venv, as all link to the same sources."""
        item = self.cache.item(name)
        added = 0
        for path in paths if item else ():
            with suppress(FileExistsError, FileNotFoundError):
                to = self.cache.folder / name / "bytecode" / path
                to.parent.mkdir(parents=True, exist_ok=True)
                os.link(venv / path, to)
                added += to.stat().st_blocks * 512
        if item and added:
            with suppress(FileNotFoundError):
                self.cache.record(name, item.size + added)

    def is_intact(self, name: str) -> bool:
        """Return whether an item is unedited. This checks once a job; `Venv.settle` finds later edits."""
        if name not in self._intact:
            self.discard_if_edited(name)
            if not self.cache.has(name):
                return False
            self._intact.add(name)
        return True

    def discard_if_edited(self, name: str) -> None:
        with suppress(FileNotFoundError):
            if links.compare(self.folder(name), self.manifest(name)).changed:
                self.cache.discard(name)

    def _for_another_python(self, dist: Distribution, lock: Lock) -> Lock | None:
        """Return the lock with a Python for which the pool has this large wheel. CUDA's libraries suit them all."""
        is_large = dist.kind == "wheel" and dist.hash and (dist.size or SMALL) >= SMALL
        fits_many = is_large and re.search("-(none|abi3)-", dist.filename)
        others = (replace(lock, python=f"3.{minor}") for minor in MINORS if fits_many)
        return next((other for other in others if self.cache.has(item_name(dist, other))), None)

    def _moved(
        self, dist: Distribution, other: Lock, lock: Lock, installer: Installer
    ) -> tuple[Path, list[str]]:
        """Link a wheel's files from the item of another Python."""
        if not self.is_intact(name := item_name(dist, other)):
            raise FileNotFoundError(name)
        prefix = installer.folder / "moved"
        paths = [*self.link([name], prefix)[name], *self._empty_folders(name)]
        return prefix, move_to_python(lock.python, other.python, prefix, [paths])[0]

    def _empty_folders(self, name: str) -> list[str]:
        file = self.cache.folder / name / "empty.json"
        return json.loads(file.read_text()) if file.exists() else []

    def _size(self, dist: Distribution) -> int:
        downloaded = dist.url.startswith(("http", "file:"))
        return dist.size or (self._catalog.pages.size(dist.url) if downloaded else 0) or 0

    @contextmanager
    def _busy(self, scratch: Path) -> Iterator[Path]:
        with folders.scratch(inside=scratch) as folder:
            self._fetching.add(folder)
            try:
                yield folder
            finally:
                self._fetching.remove(folder)

    def _install(self, dist: Distribution, lock: Lock, installer: Installer) -> tuple[Path, list[str]]:
        """Install into a new venv. For a build against torch, that venv first gets the rest of the lock."""
        venv = installer.create(installer.folder / "venv")
        if dist.name in lock.builds:
            beside = [dist for dist in lock.distributions if dist.name not in lock.builds]
            for item in self.link([item_name(dist, lock) for dist in beside], venv):
                self.link_bytecode(item, venv, ())
        return venv, installer.install(self._catalog.signed(dist, lock.cuda), lock, venv)
