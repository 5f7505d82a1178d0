"""Tell what firstbad made in a cache from what somebody else keeps there.

The cache may be any folder, so its `envs` may be conda's too. Only what passes a test of this module is counted or
removed. Releases before 0.2 left no marks, so theirs is known by its content.
"""

import fcntl
import json
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import Trouble
from orchestrator.system import folders

RECORD = "item.json"
"""An item's size and links. It is written last, so an item without it is incomplete."""
_ITEM = re.compile(
    r"wheels/.+-[0-9a-f]{16}|envs/[0-9a-f]{16}(-private)?-\d+|(images|pulls|overlays)/[0-9a-f]{24}"
)
_MEMO = re.compile(r"(listings|converted|recalled|locks|snapshots)/[0-9a-f]{64}")
_COPY = re.compile(
    r"clones/[0-9a-f]{16}|projects/([0-9a-f]{32}|wheel-[0-9a-f]{16})|snapshots/size-[0-9a-f]{32}"
)
_UV_BUCKET = re.compile(r"(archive|builds|environments|flat-index|git|interpreter|sdists|simple|wheels)-v\d+")


def mark(folder: Path) -> None:
    _mark_of(folder).touch()


def claim(folder: Path) -> None:
    """Make a folder and mark it. Refuse if something of somebody else's has its name."""
    if is_foreign(folder):
        raise Trouble(
            f"Cannot use the cache: nothing shows that firstbad made {folder}, so it was left alone. "
            "Move it, or set FIRSTBAD_CACHE to another folder."
        )
    folder.mkdir(exist_ok=True)
    mark(folder)


def is_ours(folder: Path) -> bool:
    """Return whether an item's folder has our mark, or else both an item's name and its record."""
    with suppress(OSError):
        if not folder.is_symlink():
            is_named = _ITEM.fullmatch(f"{folder.parent.name}/{folder.name}")
            return _mark_of(folder).exists() or bool(is_named and read_record(folder))
    return False


def is_foreign(path: Path) -> bool:
    """Return whether anything but our item or an empty folder is at this path."""
    try:
        return path.is_symlink() or (any(path.iterdir()) and not is_ours(path))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def read_record(folder: Path) -> tuple[int, tuple[str, ...]] | None:
    """Return an item's size and links."""
    match _read(folder / RECORD):
        case {"size": int(size), "links": list(links), **others} if not others:
            return size, tuple(links)
    return None


def read_lease(file: Path, kinds: tuple[str, ...]) -> dict[str, int] | None:
    """Return the items and sizes that a file lists, if it is a lease."""
    if re.fullmatch(r"[0-9a-f]{16}\.json", file.name) and isinstance(sizes := _read(file), dict):
        prefixes = tuple(f"{kind}/" for kind in kinds)
        if all(name.startswith(prefixes) and isinstance(size, int) for name, size in sizes.items()):
            return sizes
    return None


def adopt_resolver_files(cache: Path) -> None:
    """Move what a release before 0.2 kept loose in `resolver` into the folder that is all ours."""
    ours = folders.resolver_folder(cache)
    tag = ours.with_name("CACHEDIR.TAG")
    if not tag.exists():
        return
    found = {
        str(path.relative_to(ours.parent)): path
        for path in (*ours.parent.iterdir(), *ours.parent.glob("*/*"))
        if not path.is_symlink() and not path.parent.is_symlink()
    }
    if not any(map(_MEMO.fullmatch, found)):
        return
    # uv shares this lock while it runs.
    with ours.with_name(".lock").open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name, path in found.items():
            if any(pattern.fullmatch(name) for pattern in (_MEMO, _COPY, _UV_BUCKET)):
                (ours / name).parent.mkdir(parents=True, exist_ok=True)
                path.rename(ours / (secrets.token_hex(8) if os.path.lexists(ours / name) else name))
        tag.replace(ours / tag.name)


def _mark_of(folder: Path) -> Path:
    """The mark is empty, so that it fits on a full disk. It has the folder's name, so that a copy is not marked."""
    return folder / f".{folders.OURS}-{folder.name}"


def _read(file: Path) -> object:
    with suppress(OSError, ValueError):
        if file.is_file() and not file.is_symlink():
            return json.loads(file.read_bytes())
    return None
