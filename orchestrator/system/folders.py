"""Locate firstbad's folders, and walk, measure and remove folder trees."""

import fcntl
import os
import platform
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import platformdirs

OURS = "made-by-firstbad"
"""No user names a file so. What has this in its name is ours to remove."""
OWNER = ".owner"
WEEK = 7 * 86400


def cache_folder() -> Path:
    chosen = os.environ.get("FIRSTBAD_CACHE")
    return (Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("firstbad")).resolve()


def resolver_folder(cache: Path) -> Path:
    """Return the folder for uv's cache, index listings and clones. It is counted and removed as a whole."""
    return cache / "resolver" / OURS


def shipped(name: str) -> Path:
    """Return the shipped `matrix`, `reproducers` or `Dockerfiles` folder, from the wheel or a checkout."""
    package = Path(__file__).parent.parent
    inside = package / "shipped" / name
    return inside if inside.is_dir() else package.parent / name


def path_of(url: str) -> Path:
    """Return the path that a `file:` URL names."""
    return Path(unquote(urlsplit(url).path))


def walk(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield every file and symlink below a folder with its relative path, skipping folders that vanish."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry


def disk_use(folder: Path) -> int:
    """Return the bytes that a folder takes on disk, counting hard links once."""
    seen: set[int] = set()
    folders: set[str] = set()
    total = 0
    for path, entry in walk(folder):
        with suppress(FileNotFoundError):
            found = entry.stat(follow_symlinks=False)
            folders.add(path.rpartition("/")[0])
            if found.st_nlink == 1 or found.st_ino not in seen:
                seen.add(found.st_ino)
                total += found.st_blocks * 512
    return total + 4096 * len(folders)


def remove(folder: Path) -> None:
    """Delete a folder, even if a reproducer made parts of it read-only. No link is followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and not folder.is_symlink():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def replace_file(path: Path, data: bytes) -> None:
    """Write a file atomically, so that readers see either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with other commands at writing into a user's folder, where a lock file would be in the way."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch(prefix: str = "firstbad-", inside: Path | None = None) -> Iterator[Path]:
    """Yield a new private folder, and remove it afterwards.

    A locked file beside the folder names our host. If we are killed, the lock ends and `sweep` removes both.
    """
    descriptor, name = tempfile.mkstemp(OWNER, prefix, inside)
    owner = Path(name).resolve()
    folder = owner.with_suffix("")
    try:
        with suppress(OSError):  # without locks or room, the folder is never swept
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, f"firstbad on {platform.node()}".encode())
        folder.mkdir(stat.S_IRWXU)
        yield folder
    finally:
        remove(folder)
        owner.unlink(missing_ok=True)
        os.close(descriptor)


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """Return a folder, which `make` creates under another name if it does not exist yet."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch(".new-", folder.parent) as staging:
            make(staging / "files")
            publish(staging / "files", folder)
    return folder


def publish(folder: Path, to: Path) -> None:
    """Give a folder its final name, unless another command has just made the same."""
    try:
        folder.rename(to)
    except OSError:
        if not to.exists():
            raise


def sweep(parent: Path) -> None:
    """Remove the scratch folders that killed commands of this user left in `parent`."""
    for owner in parent.glob(f"*{OWNER}"):
        with suppress(OSError):
            status = owner.lstat()
            if status.st_uid != os.getuid() or not stat.S_ISREG(status.st_mode):
                continue
            with owner.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                ours, _, host = file.read(1024).partition(b" on ")
                # Some shared file systems do not show us another host's locks.
                dead = host == platform.node().encode() or status.st_mtime < time.time() - WEEK
                if ours == b"firstbad" and dead:
                    remove(owner.with_suffix(""))
                    owner.unlink()
