"""Manage the cache folder and its disk budget.

The cache holds items. An item is a folder with a name like `wheels/torch-2.9.0-1f0c`. Work in progress holds
a lease on the items that it uses or is about to make. To make room, the least recently used items without a
lease are evicted. A lease is a locked file, so it ends when its process dies.

The folder may also hold the user's own files. `ownership` says which are ours.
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

from orchestrator.envs import ownership
from orchestrator.envs.container.docker import leftovers
from orchestrator.envs.ownership import RECORD
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Stage
from orchestrator.model.size import MB, read_size, show_size
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

KINDS = ("wheels", "envs", "images", "pulls", "overlays")
"""An item under `images` is only a record. The image itself is in the Docker engine.

Apptainer's images are under `pulls`, and what is built on them is under `overlays`.
"""
HEADROOM = 200 * MB
RESOLVER = "resolver"
RECENT = 86400
"""Snapshots and the resolver's files outlast the job that used them by this many seconds, for its report."""


@dataclass(frozen=True)
class CacheItem:
    name: str
    size: int
    used: float
    links: tuple[str, ...] = ()
    """The other items whose disk space this one keeps in use, as through hard links."""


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
        self.resolver = folders.resolver_folder(self.folder)
        self._snapshots = Snapshots(self.folder)
        setting = os.environ.get("FIRSTBAD_DISK_BUDGET")
        self._budget = budget or (read_size(setting, "FIRSTBAD_DISK_BUDGET") if setting else None)
        self._measured: dict[str, int | None] = {}
        self._read: dict[str, tuple[tuple[int, ...], CacheItem]] = {}
        self.used = False
        """Set once a lease is taken, after which the cache may have grown."""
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

    def make(self, name: str) -> Path:
        """Return an item's folder, new and empty. The caller holds a lease on it."""
        self.discard(name)
        folders.sweep(self.folder / name)  # all that a killed pull of a release before 0.2 left
        ownership.claim(self.folder / name)
        return self.folder / name

    def record(self, name: str, size: int, links: Sequence[str] = ()) -> None:
        ownership.mark(self.folder / name)
        draft = self.folder / name / f"{RECORD}.{secrets.token_hex(4)}"
        draft.write_text(json.dumps({"size": size, "links": list(links)}))
        draft.replace(self.folder / name / RECORD)

    def discard(self, name: str) -> None:
        """Remove an item, if it is ours. It is renamed first, so no other process sees it half deleted."""
        if self._is_ours(name):
            trash = self.folder / "tmp" / f"{folders.OURS}-{secrets.token_hex(8)}"
            with suppress(FileNotFoundError):
                self._path(name).rename(trash)
            folders.remove(trash)
        if name.startswith("images/"):
            leftovers.remove_image(self.folder, name)

    def items(self) -> list[CacheItem]:
        """Return all items, least recently used first."""
        found = [item for name in self._names(*KINDS) if (item := self.item(name))]
        for name in (*self._names("snapshots"), RESOLVER):
            path = self._path(name)
            with suppress(FileNotFoundError):
                used = path.lstat().st_mtime
                if name not in self._measured:
                    self._measured[name] = (
                        self._resolver_size() if name == RESOLVER else self._snapshots.size(path.name)
                    )
                if (size := self._measured[name]) is not None:
                    found.append(CacheItem(name, size, used))
        return sorted(found, key=lambda item: item.used)

    def item(self, name: str) -> CacheItem | None:
        with suppress(OSError):
            status = os.stat(f"{self.folder}/{name}/{RECORD}")  # noqa: PTH116
            # Each new environment lists all items, so a record is read again only if it has changed.
            stamp = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
            if name in self._read and self._read[name][0] == stamp:
                return self._read[name][1]
            folder = self.folder / name
            if ownership.is_ours(folder) and (record := ownership.read_record(folder)):
                self._read[name] = stamp, (item := CacheItem(name, record[0], status.st_mtime, record[1]))
                return item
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
    def in_use(self) -> Iterator[None]:
        """Keep snapshots and the resolver's files for a job, which uses them from start to end without a lease."""
        file = self.folder / "leases" / f"{folders.OURS}-{secrets.token_hex(8)}"
        with ExitStack() as stack:
            with self.locked("cache", Watch()):
                stack.enter_context(FileLock(file, thread_local=False))
                stack.callback(file.unlink, missing_ok=True)
            yield

    @contextmanager
    def lease(
        self, sizes: Mapping[str, int], watch: Watch, own: tuple[str, int] | None = None
    ) -> Iterator[Lease]:
        """Protect these items from eviction, and reserve room for those that do not exist yet.

        `own` is a prefix and a size. It adds the first of `PREFIX-0`, `PREFIX-1`... that no other lease
        holds, and that is not the name of somebody else's folder.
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
                        names = (f"{own[0]}-{number}" for number in count())
                        name = next(
                            name
                            for name in names
                            if name not in held and not ownership.is_foreign(self.folder / name)
                        )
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
            is_idle = not held and self._busy_since() is None
            for item in list(items):  # evicting removes from `items`
                if chosen(item) and item.name not in held and (_leased(item) or is_idle):
                    self._evict(item, items, held)

    def forget_bytecode(self) -> None:
        """Remove the bytecode of the distributions that are not in use."""
        with self.locked("cache", Watch()):
            held = self._held()
            for name in self._names("wheels"):
                if name not in held and self.item(name) and (self.folder / name / "bytecode").exists():
                    folders.remove(self.folder / name / "bytecode")
                    self.record(name, folders.disk_use(self.folder / name))

    def trim(self) -> None:
        self._measured.clear()
        with self.locked("cache", Watch()):
            held, items = self._held(), self.items()
            used = sum(item.size for item in items)
            self._free(used - self.budget(used), items, held)

    def _resolver_size(self) -> int:
        """Measure the resolver's folder. A large one takes seconds, so its size is kept for an hour."""
        kept = self.resolver / "size"
        with suppress(OSError, ValueError):
            if 0 <= time.time() - kept.stat().st_mtime < 3600:
                return int(kept.read_text())
        if (size := folders.disk_use(self.resolver)) > 100 * MB:
            with suppress(OSError):
                kept.write_text(str(size))
        return size

    def _names(self, *kinds: str) -> list[str]:
        """Return the name of everything in these folders, ours or not."""
        return [f"{kind}/{path.name}" for kind in kinds for path in (self.folder / kind).glob("*")]

    def _path(self, name: str) -> Path:
        return self.resolver if name == RESOLVER else self.folder / name

    def _is_ours(self, name: str) -> bool:
        kind, _, rest = name.partition("/")
        if kind == "snapshots":
            return self._snapshots.verify(rest)
        return name == RESOLVER or ownership.is_ours(self.folder / name)

    def _lock_of(self, name: str) -> BaseFileLock:
        return FileLock(self.folder / "locks" / name.replace("/", "-"))

    def _sweep(self) -> None:
        """Remove what killed commands left, here and in the temporary folder."""
        with suppress(OSError):  # there may be no usable temporary folder
            folders.sweep(Path(tempfile.gettempdir()))
        for staging in (self._snapshots.folder, self.resolver / "projects"):
            folders.sweep(staging)
        with suppress(OSError), FileLock(self.folder / "locks" / "cache", blocking=False):
            held = self._held() if any(self.folder.glob("tmp/*")) else {}
            if self._busy_since() is None and not held:
                ownership.adopt_resolver_files(self.folder)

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
            scratch = (self.folder / "tmp" / file.stem for file in self._leases())
            budget = self.budget(used + sum(map(folders.disk_use, scratch)))
        excess = needed - budget
        if excess <= sum(item.size for item in self._evictable(items, wanted)):
            self._free(excess, items, wanted)
            return True
        if held and alone <= budget:
            return False
        raise Trouble(
            f"This environment needs about {show_size(max(alone, 1))}, which does not fit in the disk budget of "
            f"{show_size(max(budget, 0))}. Raise FIRSTBAD_DISK_BUDGET, free some space, run `firstbad cache clear`, "
            "or move FIRSTBAD_CACHE."
        )

    def _free(self, excess: int, items: list[CacheItem], held: Mapping[str, int]) -> None:
        for item in self._evictable(items, held):
            if excess > 0 and item in items and not self._was_taken_up(item):
                excess -= self._evict(item, items, held)

    def _was_taken_up(self, item: CacheItem) -> bool:
        """Return whether a job has turned to a snapshot since it was listed. Evicting others may have taken long."""
        with suppress(FileNotFoundError):
            return item.name.startswith("snapshots/") and self._path(item.name).stat().st_mtime > item.used
        return False

    def _evictable(self, items: list[CacheItem], held: Mapping[str, int]) -> list[CacheItem]:
        """A job marks each snapshot that it uses as recent, and may use the resolver's files at any time."""
        since = self._busy_since()
        stale = (since or time.time()) - RECENT
        return [
            item
            for item in items
            if item.name not in held
            and (_leased(item) or (item.used < stale and not (since and item.name == RESOLVER)))
        ]

    def _evict(self, item: CacheItem, items: list[CacheItem], held: Mapping[str, int]) -> int:
        going = [
            other for other in items if (other is item or item.name in other.links) and other.name not in held
        ]
        for doomed in going:
            self.discard(doomed.name)
            items.remove(doomed)
        return sum(doomed.size for doomed in going)

    def _busy_since(self) -> float | None:
        """Return when the oldest running job began, and clean up after dead jobs."""
        starts = []
        for file in self.folder.glob(f"leases/{folders.OURS}-*"):
            try:
                with FileLock(file, blocking=False):
                    file.unlink(missing_ok=True)
            except Timeout:
                with suppress(FileNotFoundError):
                    starts.append(file.stat().st_mtime)
        return min(starts, default=None)

    def _leases(self) -> dict[Path, dict[str, int]]:
        read = {file: ownership.read_lease(file, KINDS) for file in self.folder.glob("leases/*.json")}
        return {file: sizes for file, sizes in read.items() if sizes is not None}

    def _held(self) -> dict[str, int]:
        """Return the items of all live leases with their sizes, and clean up after dead leases."""
        held: dict[str, int] = {}
        for file, sizes in self._leases().items():
            try:
                with FileLock(file.with_suffix(".lock"), blocking=False):
                    folders.remove(self.folder / "tmp" / file.stem)
                    file.unlink(missing_ok=True)
                    file.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                held |= sizes
        if not held:
            for path in self.folder.glob(f"tmp/{folders.OURS}-*"):
                folders.remove(path)
            for name in self._names(*KINDS):
                if self._is_ours(name) and not self.has(name):
                    self.discard(name)
        return held


def _leased(item: CacheItem) -> bool:
    return item.name.startswith(KINDS)
