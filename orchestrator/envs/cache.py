"""Manage the cache folder and its disk budget.

The cache holds items. An item is a folder with a name like `wheels/torch-2.9.0-1f0c`. Work in progress holds
a lease on the items that it uses or is about to make. To make room, the least recently used items without a
lease are evicted. A lease is a locked file, so it ends when its process dies.
"""

import json
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from orchestrator.envs.container.docker import leftovers
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Stage
from orchestrator.model.size import MB, read_size, show_size
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

RECORD = "item.json"
"""This file is written last, so an item without it is incomplete."""
KINDS = ("wheels", "envs", "images", "pulls", "overlays")
"""An item under `images` is only a record. The image itself is in the Docker engine.

Apptainer's images are under `pulls`, and what is built on them is under `overlays`.
"""
HEADROOM = 200 * MB
RECENT = 86400
"""Snapshots and the resolver's files are used without a lease, so they are kept for this many seconds."""


@dataclass(frozen=True)
class CacheItem:
    name: str
    size: int
    used: float
    links: tuple[str, ...] = ()
    """This item keeps the disk space of these others in use, as through hard links."""


@dataclass(frozen=True)
class Lease:
    scratch: Path
    own: str | None
    """If the lease asked for an item of its own, this names it."""


class Cache:
    def __init__(
        self, folder: Path | None = None, budget: int | None = None, *, to_read: bool = False
    ) -> None:
        self.folder = folder or folders.cache_folder()
        setting = os.environ.get("FIRSTBAD_DISK_BUDGET")
        self._budget = budget or (read_size(setting, "FIRSTBAD_DISK_BUDGET") if setting else None)
        self._measured: dict[Path, int] = {}
        self.used = False
        """This is set once a lease is taken, after which the cache may have grown."""
        try:
            for name in (*KINDS, "leases", "locks", "tmp"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Trouble(f"Cannot use the cache: {error}. Set FIRSTBAD_CACHE to another folder.") from error
        if not to_read:
            self.check_writable()
        self._sweep()

    def check_writable(self) -> None:
        inside = (
            self.folder / name for name in ("", *KINDS, "leases", "locks", "tmp", "snapshots", "resolver")
        )
        for folder in inside:
            if folder.exists() and not os.access(folder, os.W_OK):
                raise Trouble(
                    f"Cannot use the cache: {folder} is read-only. Set FIRSTBAD_CACHE to another folder."
                )

    def has(self, name: str) -> bool:
        return (self.folder / name / RECORD).exists()

    def record(self, name: str, size: int, links: Sequence[str] = ()) -> None:
        draft = self.folder / name / f"{RECORD}.{secrets.token_hex(4)}"
        draft.write_text(json.dumps({"size": size, "links": list(links)}))
        draft.replace(self.folder / name / RECORD)

    def discard(self, name: str) -> None:
        """Remove an item. It is renamed first, so no other process sees it half deleted."""
        trash = self.folder / "tmp" / f"trash-{secrets.token_hex(8)}"
        with suppress(FileNotFoundError):
            (self.folder / name).rename(trash)
        folders.remove(trash)
        if name.startswith("images/"):
            leftovers.remove_image(self.folder, name)

    def items(self) -> list[CacheItem]:
        """Return all items, least recently used first."""
        found = [
            item
            for kind in KINDS
            for path in (self.folder / kind).iterdir()
            if (item := self.item(f"{kind}/{path.name}"))
        ]
        for path in (*self.folder.glob("snapshots/[!.]*"), *self.folder.glob("resolver")):
            with suppress(FileNotFoundError):
                if path not in self._measured:
                    is_snapshot = path.parent != self.folder
                    self._measured[path] = (
                        Snapshots(self.folder).size(path.name) if is_snapshot else folders.disk_use(path)
                    )
                found.append(
                    CacheItem(str(path.relative_to(self.folder)), self._measured[path], path.stat().st_mtime)
                )
        return sorted(found, key=lambda item: item.used)

    def item(self, name: str) -> CacheItem | None:
        path = self.folder / name / RECORD
        try:
            fields = json.loads(path.read_text())
            return CacheItem(name, fields["size"], path.stat().st_mtime, tuple(fields["links"]))
        except (OSError, ValueError):
            return None

    def budget(self, used: int) -> int:
        """Return the configured budget, else half of the space available, but never more than fits."""
        room = used + shutil.disk_usage(self.folder).free
        return min(self._budget or room // 2, room - HEADROOM)

    @contextmanager
    def locked(self, name: str, watch: Watch) -> Iterator[None]:
        lock = self._lock_of(name)
        while True:
            with suppress(Timeout):
                lock.acquire(timeout=0.2, poll_interval=0.005)
                break
            watch.check()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def unclaimed(self, names: Iterable[str]) -> Iterator[set[str]]:
        """Lock those of these items that nobody else is making, and yield their names."""
        with ExitStack() as stack:
            mine = set()
            for name in names:
                with suppress(Timeout):
                    stack.enter_context(self._lock_of(name).acquire(blocking=False))
                    mine.add(name)
            yield mine

    @contextmanager
    def lease(
        self, sizes: Mapping[str, int], watch: Watch, own: tuple[str, int] | None = None
    ) -> Iterator[Lease]:
        """Protect these items from eviction, and reserve room for those that do not exist yet.

        `own` is a prefix and a size. It adds the first of `PREFIX-0`, `PREFIX-1`... that no other lease
        holds.
        """
        self.used = True
        token = secrets.token_hex(8)
        file = self.folder / "leases" / f"{token}.json"
        alive = FileLock(file.with_suffix(".lock"), thread_local=False)
        scratch = self.folder / "tmp" / token
        try:
            while True:
                with self.locked("cache", watch):
                    held = self._held()
                    mine, name = dict(sizes), None
                    if own:
                        name = f"{own[0]}-{next(n for n in count() if f'{own[0]}-{n}' not in held)}"
                        mine[name] = own[1]
                    if all(map(self.has, mine)) or self._make_room(mine, held):
                        alive.acquire()
                        file.write_text(json.dumps(mine))
                        scratch.mkdir()
                        break
                watch.say("waiting for room in the disk budget", Stage.BLOCKED)
                watch.sleep(0.5)
            for item in mine:
                with suppress(FileNotFoundError):
                    os.utime(self.folder / item / RECORD)
            yield Lease(scratch, name)
        finally:
            folders.remove(scratch)
            file.unlink(missing_ok=True)
            file.with_suffix(".lock").unlink(missing_ok=True)
            alive.release()

    def clear(self, chosen: Callable[[CacheItem], bool]) -> None:
        """Remove the chosen items, except those in use."""
        with self.locked("cache", Watch()):
            held, items = self._held(), self.items()
            for item in list(items):  # evicting removes from `items`
                if chosen(item) and item.name not in held and (_leased(item) or not held):
                    self._evict(item, items, held)

    def trim(self) -> None:
        self._measured.clear()
        with self.locked("cache", Watch()):
            held, items = self._held(), self.items()
            used = sum(item.size for item in items)
            self._free(used - self.budget(used), items, held)

    def _lock_of(self, name: str) -> BaseFileLock:
        return FileLock(self.folder / "locks" / name.replace("/", "-"))

    def _sweep(self) -> None:
        """Remove what killed commands left, here and in the temporary folder."""
        with suppress(OSError):  # there may be no usable temporary folder
            folders.sweep(Path(tempfile.gettempdir()))
        for staging in ("snapshots", "resolver/projects"):
            folders.sweep(self.folder / staging)
        if any(self.folder.glob("tmp/*")):
            with suppress(OSError), FileLock(self.folder / "locks" / "cache", blocking=False):
                self._held()

    def _make_room(self, mine: dict[str, int], held: dict[str, int]) -> bool:
        """Evict items until `mine` fits. Return False if that has to wait for other leases to end."""
        items = self.items()
        sizes = {item.name: item.size for item in items}
        used = sum(sizes.values())
        alone = sum(sizes.get(name, size) for name, size in mine.items())
        wanted = held | mine
        needed = used + sum(size for name, size in wanted.items() if name not in sizes)
        if needed > (budget := self.budget(used)) and budget != self._budget:
            # What is half downloaded is gone from the free space, though its reservation counts it too.
            budget = self.budget(used + folders.disk_use(self.folder / "tmp"))
        excess = needed - budget
        if excess <= sum(item.size for item in items if _evictable(item, wanted)):
            self._free(excess, items, wanted)
            return True
        if held and alone <= budget:
            return False
        raise Trouble(
            f"This environment needs about {show_size(max(alone, 1))}, which does not fit in the disk budget of "
            f"{show_size(max(budget, 0))}. Raise FIRSTBAD_DISK_BUDGET, free some space, or move FIRSTBAD_CACHE."
        )

    def _free(self, excess: int, items: list[CacheItem], held: Mapping[str, int]) -> None:
        for item in list(items):
            if excess > 0 and item in items and _evictable(item, held):
                excess -= self._evict(item, items, held)

    def _evict(self, item: CacheItem, items: list[CacheItem], held: Mapping[str, int]) -> int:
        going = [one for one in items if (one is item or item.name in one.links) and one.name not in held]
        for one in going:
            self.discard(one.name)
            items.remove(one)
        return sum(one.size for one in going)

    def _held(self) -> dict[str, int]:
        """Return the items of all live leases with their sizes, and clean up after dead leases."""
        held: dict[str, int] = {}
        for file in (self.folder / "leases").glob("*.json"):
            try:
                with FileLock(file.with_suffix(".lock"), blocking=False):
                    folders.remove(self.folder / "tmp" / file.stem)
                    file.unlink(missing_ok=True)
                    file.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                with suppress(FileNotFoundError):
                    held |= json.loads(file.read_text())
        if not held:
            for path in self.folder.glob("tmp/trash-*"):
                folders.remove(path)
            for name in (f"{kind}/{path.name}" for kind in KINDS for path in (self.folder / kind).iterdir()):
                if not self.has(name):
                    self.discard(name)
        return held


def _leased(item: CacheItem) -> bool:
    return item.name.startswith(KINDS)


def _evictable(item: CacheItem, held: Mapping[str, int]) -> bool:
    return item.name not in held and (_leased(item) or item.used < time.time() - RECENT)
