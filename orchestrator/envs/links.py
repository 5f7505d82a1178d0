"""Hard-linking trees of files, and noticing when one has been edited."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.system import folders

Manifest = dict[str, list[int]]
"""Relative path to size, modification time, mode and inode."""


@dataclass(frozen=True)
class Difference:
    changed: list[str] = field(default_factory=list)
    """Edited, replaced, added or removed."""
    edited: list[str] = field(default_factory=list)
    """Edited in place, and so in every tree that links to it."""
    bytecode: list[str] = field(default_factory=list)
    """Compiled here and not shared yet."""
    shared_bytecode: set[str] = field(default_factory=set)


def place(source: Path, paths: Iterable[str], target: Path, *, copy: bool = False) -> None:
    # Strings, not Paths: a torch environment has 20,000 files.
    made: set[str] = set()
    put = shutil.copy2 if copy else os.link
    for path in paths:
        origin, to = f"{source}/{path}", f"{target}/{path}"
        if (parent := to.rpartition("/")[0]) not in made:
            os.makedirs(parent, exist_ok=True)  # noqa: PTH103
            made.add(parent)
        try:
            put(origin, to)
        except FileExistsError:
            # Two distributions can ship one path, such as nvidia/__init__.py.
            Path(to).unlink()
            put(origin, to)


def describe(folder: Path, paths: Iterable[str]) -> Manifest:
    return {path: _facts(os.lstat(f"{folder}/{path}")) for path in paths}


def compare(folder: Path, manifest: Mapping[str, list[int]]) -> Difference:
    found = Difference()
    unseen = set(manifest)
    for path, entry in folders.walk(folder):
        status = entry.stat(follow_symlinks=False)
        if expected := manifest.get(path):
            unseen.remove(path)
            if _facts(status)[:3] != expected[:3]:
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
