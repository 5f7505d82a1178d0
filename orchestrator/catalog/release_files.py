"""Read the files of a release without installing it: from a folder, a wheel on an index, or a commit."""

import io
import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.catalog.git import Clone
from orchestrator.catalog.pages import Pages
from orchestrator.catalog.release import File
from orchestrator.model.errors import Trouble
from orchestrator.model.size import KB, MB
from orchestrator.system import folders

SMALL_WHEEL = 2 * MB
"""Where an index serves no ranges, a wheel up to this size is downloaded whole."""
LARGEST_FILE = 2 * MB
_BLOCK = 32 * KB


@dataclass(frozen=True)
class ReleaseFiles:
    paths: frozenset[str]
    """Relative to site-packages."""
    read: Callable[[str], bytes]
    """Raises Trouble if the file cannot be had."""
    is_local: bool = False
    """Reading all of these files is quick."""

    def programs(self) -> set[str]:
        """Return the programs that installing a wheel would put on the path."""
        entries = (path for path in self.paths if path.endswith(".dist-info/entry_points.txt"))
        return programs_in(self.paths, "".join(self.read(path).decode(errors="replace") for path in entries))


def programs_in(paths: Iterable[str], entry_points: str = "") -> set[str]:
    """Return a package's programs, given the paths in its wheel or its RECORD, and its entry_points.txt."""
    files = (re.search(r"(?:\.data/scripts|\.\./bin)/([^/]+)$", path) for path in paths)
    groups = "".join(re.findall(r"(?ms)^\[(?:console|gui)_scripts\](.*?)(?=^\[|\Z)", entry_points))
    return {*(file[1] for file in files if file), *re.findall(r"(?m)^\s*([\w.+-]+)\s*=", groups)}


def in_folder(folder: Path) -> ReleaseFiles:
    def read(path: str) -> bytes:
        try:
            return (folder / path).read_bytes()
        except OSError as error:
            raise Trouble(f"{path} has left the cache.") from error

    return ReleaseFiles(frozenset(path for path, _ in folders.walk(folder)), read, is_local=True)


def in_commit(clone: Clone, commit: str, folder: str) -> ReleaseFiles:
    """`folder` is the project's. Its packages are taken to lie there, or in its `src`, `lib` or `python`."""
    inside = {}
    for path in clone.paths(commit, folder):
        first, _, rest = (relative := path.removeprefix(folder).lstrip("/")).partition("/")
        inside[rest if first in ("src", "lib", "python") else relative] = path
    return ReleaseFiles(frozenset(inside), lambda path: clone.show(commit, inside[path]).encode())


def in_wheel(pages: Pages, wheel: File) -> ReleaseFiles:
    size = wheel.size or pages.size(wheel.url)
    if not size:
        raise Trouble(f"The index does not say how large {wheel.name} is.")
    data = _RemoteFile(pages, wheel.url, size)
    try:
        archive = zipfile.ZipFile(data)
    except (zipfile.BadZipFile, ValueError) as error:
        raise Trouble(f"{wheel.name} is not a wheel.") from error
    reading = threading.Lock()

    def read(path: str) -> bytes:
        try:
            with reading, archive.open(path) as file:
                return file.read(LARGEST_FILE)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise Trouble(f"{wheel.name} is damaged.") from error

    return ReleaseFiles(frozenset(archive.namelist()), read, is_local=data.is_whole)


class _RemoteFile(io.RawIOBase):
    """A file that fetches only the parts of itself that are read."""

    def __init__(self, pages: Pages, url: str, size: int) -> None:
        self._pages, self._url, self._size = pages, url, size
        self._position = 0
        self._parts: dict[int, bytes] = {}

    @property
    def is_whole(self) -> bool:
        return len(self._parts.get(0, b"")) == self._size

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        first = self._position
        end = self._size if size < 0 else min(first + size, self._size)
        if first >= end:
            return b""
        start = next((at for at, part in self._parts.items() if at <= first and end <= at + len(part)), None)
        if start is None:
            wanted = range(max(0, min(first, self._size - _BLOCK)), min(self._size, max(end, first + _BLOCK)))
            start, part = self._pages.part(self._url, wanted, or_whole=self._size <= SMALL_WHEEL)
            self._parts[start] = part
        self._position = end
        return self._parts[start][first - start : end - start]
