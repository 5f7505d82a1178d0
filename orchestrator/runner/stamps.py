"""Stamp the data that a case links to or names, so that a change to it outdates the stored runs."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from orchestrator.model.plain import digest
from orchestrator.system import folders

MOST_STAMPS = 20_000


def named_paths(words: Iterable[str]) -> tuple[str, ...]:
    """Return the existing files and folders that arguments or variables name by an absolute path."""
    parts = {
        part for word in words for part in (word, *re.split(r"[=:,\s'\"]", word)) if part.startswith(os.sep)
    }
    wide = {Path(os.sep), Path(tempfile.gettempdir())}
    devices = ("/dev/", "/proc/", "/sys/", "//")
    return tuple(
        sorted(
            part
            for part in parts
            if os.access(part, os.F_OK) and Path(part) not in wide and not part.startswith(devices)
        )
    )


def named_stamp(paths: Collection[str]) -> str:
    """Hash the sizes and times of files that were not declared as data. A huge folder counts only in part."""
    return (
        digest([sorted(islice(_stamps(Path(path), set()), MOST_STAMPS)) for path in paths]) if paths else ""
    )


def data_stamp(paths: Collection[str]) -> str:
    """Hash the sizes and times of data files. Their content is not read, as it can be terabytes."""
    return digest([sorted(_stamps(Path(path), set())) for path in paths]) if paths else ""


def _stamps(path: Path, seen: set[Path]) -> Iterator[tuple[str, int, int]]:
    for file in _below(path) if path.is_dir() else [path]:
        if "__pycache__" in file.parts:
            continue
        with suppress(OSError):
            if not file.is_dir():
                status = file.stat()
                yield str(file), status.st_size, status.st_mtime_ns
            elif (real := file.resolve()) not in seen:
                seen.add(real)
                yield from _stamps(file, seen)


def _below(folder: Path) -> Iterator[Path]:
    return (Path(entry.path) for _, entry in folders.walk(folder))
