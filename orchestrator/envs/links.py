"""Hard-link trees of files, and detect changes to them."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.system import folders

Manifest = dict[str, list[int]]
"""A manifest maps each relative path to the file's size, modification time, mode and inode."""


@dataclass(frozen=True)
class TreeChanges:
    """How a tree differs from its manifest."""

    changed: list[str] = field(default_factory=list)
    """The files that were edited, replaced, added or removed."""
    edited: list[str] = field(default_factory=list)
    """The files that were edited in place, and so changed in every tree that links to them."""
    bytecode: list[str] = field(default_factory=list)
    """The files that were compiled here and are not in the pool yet."""
    shared_bytecode: set[str] = field(default_factory=set)


def place(source: Path, paths: Iterable[str], target: Path, *, copy: bool = False) -> None:
    # A torch environment has 20,000 files, so these are strings, and each folder is looked up only once.
    by_folder = defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        by_folder[folder].append(name)
    for folder, names in by_folder.items():
        _make(f"{target}/{folder}")
        with _opened(f"{source}/{folder}") as origin, _opened(f"{target}/{folder}") as to:
            for name in names:
                if copy:
                    shutil.copy2(f"{source}/{folder}/{name}", f"{target}/{folder}/{name}")
                    continue
                try:
                    os.link(name, name, src_dir_fd=origin, dst_dir_fd=to)
                except FileExistsError:
                    # Two distributions can ship one path, such as nvidia/__init__.py.
                    os.unlink(name, dir_fd=to)
                    os.link(name, name, src_dir_fd=origin, dst_dir_fd=to)


def take(source: Path, paths: Iterable[str], target: Path) -> None:
    """Place files of a scratch venv. A folder of site-packages that holds nothing else is moved, which is quicker."""
    by_package = defaultdict(set)
    for path in paths:
        parts = path.split("/", 4)
        by_package["/".join(parts[:4]) if len(parts) > 4 else ""].add(path)
    for package, own in by_package.items():
        if package and own == {path for path, _ in folders.walk(f"{source}/{package}", f"{package}/")}:
            _make(f"{target}/{package.rpartition('/')[0]}")
            (source / package).rename(target / package)
        else:
            place(source, own, target)


def describe(folder: Path, paths: Iterable[str]) -> Manifest:
    return {path: _facts(os.lstat(f"{folder}/{path}")) for path in paths}


def with_inodes(folder: Path, manifest: Manifest) -> Manifest:
    """Return the manifest with current inodes, which differ if the cache was restored from a copy."""
    with suppress(OSError, StopIteration):
        sample = next(iter(manifest))
        if os.lstat(f"{folder}/{sample}").st_ino != manifest[sample][3]:
            return {path: [*manifest[path][:3], now[3]] for path, now in describe(folder, manifest).items()}
    return manifest


def compare(folder: Path, manifest: Mapping[str, list[int]]) -> TreeChanges:
    found = TreeChanges()
    unseen = set(manifest)
    for path, status in _statuses(str(folder), ""):
        if expected := manifest.get(path):
            unseen.remove(path)
            if (
                status.st_mtime_ns != expected[1]
                or status.st_size != expected[0]
                or status.st_mode != expected[2]
            ):
                found.changed.append(path)
                if status.st_ino == expected[3]:
                    found.edited.append(path)
        elif "/__pycache__/" not in path:
            found.changed.append(path)
        elif status.st_nlink == 1:
            found.bytecode.append(path)
        else:
            found.shared_bytecode.add(path)
    found.changed.extend(unseen)
    return found


def _facts(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_mode, status.st_ino]


def _statuses(folder: str, prefix: str) -> list[tuple[str, os.stat_result]]:
    found, inner = [], []
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        _opened(folder) as opened,
        os.scandir(opened) as entries,
    ):
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                inner.append(entry.name)
            else:
                found.append((prefix + entry.name, entry.stat(follow_symlinks=False)))
    for name in inner:
        found += _statuses(f"{folder}/{name}", f"{prefix}{name}/")
    return found


def _make(folder: str) -> None:
    try:
        os.mkdir(folder)  # noqa: PTH102
    except (FileNotFoundError, FileExistsError):
        os.makedirs(folder, exist_ok=True)  # noqa: PTH103


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
