"""Store copies of the user's files under a content hash, so that an edit during a job has no effect."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from orchestrator.model.errors import Trouble
from orchestrator.model.plain import digest
from orchestrator.system import folders, stand_in_repository
from orchestrator.system.watch import Watch

Contents = Mapping[str, Path | str]
"""The file to copy or the text to write, for each relative path."""
MANY_FILES = 200
"""More files than this are read again only if the status of one has changed."""
_SETTLED = 3 * 10**9
"""A file's times may not tell two edits apart that are closer than this many nanoseconds."""


class Snapshots:
    def __init__(self, cache: Path) -> None:
        self.folder = cache / "snapshots"
        self._memos = folders.resolver_folder(cache) / "snapshots"

    def add(self, contents: Contents, watch: Watch | None = None) -> str:
        watch = watch or Watch()
        memo = self._memos / stamp if (stamp := _stamp(contents)) else None
        with suppress(OSError):
            if memo and self.has(name := memo.read_text()):
                return name
        name = self._add(contents, watch)
        if memo and _stamp(contents) == stamp:
            folders.replace_file(memo, name.encode())
        return name

    def size(self, name: str) -> int | None:
        """Return the disk space that a snapshot takes, or None if that folder is no snapshot."""
        with suppress(OSError, ValueError):
            return int((self._memos / f"size-{name}").read_text())
        return self._measure(name) if self.verify(name) else None

    def verify(self, name: str) -> bool:
        """Return whether a folder is named by the hash of all that it holds, which proves that we made it."""
        folder = self.folder / name
        with suppress(OSError):
            if re.fullmatch(r"[0-9a-f]{32}", name) and not folder.is_symlink() and _name_of(folder) == name:
                return True
            (self._memos / f"size-{name}").unlink()
        return False

    def _measure(self, name: str) -> int:
        size = folders.disk_use(self.folder / name)
        with suppress(OSError):  # the cache may be read-only
            folders.replace_file(self._memos / f"size-{name}", str(size).encode())
        return size

    def _add(self, contents: Contents, watch: Watch) -> str:
        name = _digest(contents, watch)
        if not self.has(name):
            self.folder.mkdir(parents=True, exist_ok=True)
            with folders.scratch(".new-", self.folder) as staging:
                (copy := staging / "files").mkdir()
                for relative, source in contents.items():
                    watch.check()
                    (copy / relative).parent.mkdir(parents=True, exist_ok=True)
                    if isinstance(source, str):
                        (copy / relative).write_text(source)
                    else:
                        shutil.copy(source, copy / relative, follow_symlinks=False)
                name = _digest({relative: copy / relative for relative in contents}, watch)
                folders.publish(copy, self.folder / name)
            self._measure(name)
        return name

    def has(self, name: str) -> bool:
        """Return whether a snapshot exists, and mark it as recently used so that it is not evicted."""
        with suppress(FileNotFoundError):
            os.utime(self.folder / name)
            return True
        return False

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise Trouble("The copy of the case's files has left the cache. Run the command again.")
        return self.folder / name

    def copy(self, name: str, to: Path, *, for_build: bool = True) -> None:
        """Copy a snapshot into a folder. Builds and reproducers write files, so they never get the original."""
        shutil.copytree(self.path(name), to, symlinks=True, dirs_exist_ok=True)
        stand_in_repository.restore(to, for_build=for_build)

    def pack(self, name: str, to: IO[bytes]) -> None:
        """Write a snapshot as a tar archive, to send it to a host that lacks it."""
        import tarfile

        with tarfile.open(fileobj=to, mode="w:gz", compresslevel=1) as archive:
            archive.add(self.path(name), ".")

    def unpack(self, name: str, packed: IO[bytes]) -> None:
        import tarfile

        self.folder.mkdir(parents=True, exist_ok=True)
        with folders.scratch(".new-", self.folder) as staging, tarfile.open(fileobj=packed) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.11.4
            archive.extractall(copy := staging / "files")
            if _name_of(copy) != name:
                raise Trouble("The case's files changed on their way to the host.")
            os.utime(copy)
            folders.publish(copy, self.folder / name)
        self._measure(name)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def status_stamp(path: Path) -> str | None:
    """Return a text that changes with any edit of a file, or None if it was edited too lately to be sure of that."""
    status = os.lstat(path)
    # Unlike the time of modification, the time of the last change cannot be set back.
    if status.st_ctime_ns > time.time_ns() - _SETTLED:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _name_of(folder: Path) -> str | None:
    entries = dict(folders.walk(folder))
    if not all(entry.is_symlink() or entry.is_file() for entry in entries.values()):
        return None  # reading a pipe would never end
    return _digest({relative: folder / relative for relative in entries}, Watch())


def _stamp(contents: Contents) -> str | None:
    """Return a hash that changes with any edit, without reading a file; or None if the files must be read."""
    if len(contents) <= MANY_FILES:
        return None
    lines = []
    for relative, source in contents.items():
        if (stamp := source if isinstance(source, str) else status_stamp(source)) is None:
            return None
        lines.append(f"{relative}\0{stamp}")
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()


def _digest(contents: Contents, watch: Watch) -> str:
    def identity(source: Path | str) -> tuple[str, bool | None]:
        watch.check()
        if isinstance(source, str):
            return hashlib.sha256(source.encode()).hexdigest(), False
        if source.is_symlink():
            return str(source.readlink()), None
        return file_hash(source), bool(source.stat().st_mode & 0o100)

    return digest({relative: identity(source) for relative, source in contents.items()})[:32]
