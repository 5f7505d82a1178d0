"""Give a probe its own view of the user's data, so that a cache which one version writes never feeds another."""

import os
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from orchestrator.model.recipe import Launch
from orchestrator.model.size import MB

MOST_ENTRIES = 10_000
"""A folder with more entries is linked whole, and only this many of them, nearest the top, are watched."""
COPIED = 32 * MB
"""The smallest files are copied, up to this size in all. The others are linked."""

_DOWNLOADS = ("hub", "xet", "transformers", "diffusers")
"""The folders of HF_HOME that hold files as the hub serves them, which are the same for every version."""
_COMPUTED = {
    "datasets": "HF_DATASETS_CACHE",
    "modules": "HF_MODULES_CACHE",
    "assets": "HF_ASSETS_CACHE",
    "metrics": "HF_METRICS_CACHE",
    "evaluate": "HF_EVALUATE_CACHE",
}
_OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_EVALUATE_OFFLINE")


@dataclass(frozen=True)
class DataEntry:
    is_folder: bool
    is_link: bool
    size: int
    modified: int


Listing = Mapping[str, DataEntry]
"""A listing has each path relative to the top, which is itself there as the empty string."""


def listing(top: Path) -> Listing:
    found: dict[str, DataEntry] = {}
    waiting = deque([""])
    while waiting and len(found) <= MOST_ENTRIES:
        name = waiting.popleft()
        with suppress(OSError):
            path = top / name
            is_link = bool(name) and path.is_symlink()
            if is_link or not path.is_dir():
                status = path.lstat() if is_link else path.stat()
                found[name] = DataEntry(
                    False, is_link or not path.is_file(), status.st_size, status.st_mtime_ns
                )
                continue
            found[name] = DataEntry(True, False, 0, 0)
            inside = sorted(os.listdir(path))[:MOST_ENTRIES]  # noqa: PTH208
            waiting += [f"{name}/{child}".lstrip("/") for child in inside if child != "__pycache__"]
    return found


def mirror(source: Path, to: Path, entries: Listing) -> None:
    """Make a tree that reads like the source, and keeps to itself what is added to it or replaced in it."""
    to.parent.mkdir(parents=True, exist_ok=True)
    if not entries or len(entries) > MOST_ENTRIES:
        to.symlink_to(source)
        return
    room = COPIED
    for name, entry in sorted(entries.items(), key=lambda pair: (not pair[1].is_folder, pair[1].size)):
        if entry.is_folder:
            (to / name).mkdir()
        elif not entry.is_link and entry.size <= room and os.access(source / name, os.R_OK):
            shutil.copy2(source / name, to / name)
            room -= entry.size
        else:
            (to / name).symlink_to(source / name)


def provide(launch: Launch, work: Path, *, read_only: bool) -> None:
    """Put the case's data in its working folder. Where the data is mounted read-only, a link will do."""
    for name, path in launch.data.items():
        mirror(Path(path), work / name, {} if read_only else _at_start(path, launch.data_stamp))


def changed_original(launch: Launch) -> str | None:
    """Return a sentence if the user's own copy of the data is no longer as this job found it."""
    for path in launch.data.values():
        before, now = _at_start(path, launch.data_stamp), listing(Path(path))
        added = now.keys() - before.keys()
        changed = [name for name in (*sorted(added), *before) if before.get(name) != now.get(name)]
        if changed:
            return (
                f"{Path(path, changed[0])} has changed during the job, so one version may have fed another. "
                "If the case wrote it, restore the data, and have the case write to its working folder."
            )
    return None


def discarded(launch: Launch, work: Path) -> str | None:
    """Return a warning if the probe has added to its view of the data, as the user may be counting on that."""
    for name, path in launch.data.items():
        if (
            not (work / name).is_symlink()
            and listing(work / name).keys() - _at_start(path, launch.data_stamp).keys()
        ):
            return (
                f"What {launch.case} writes in {name} is discarded after each probe, so that no version "
                "reads another's cache. If that is a download, run the case once yourself to keep it."
            )
    return None


@lru_cache(maxsize=32)
def _at_start(path: str, stamp: str) -> Listing:
    """Return the listing that the first probe saw. A job that starts on other data has another stamp."""
    return listing(Path(path))


def users_model_folders() -> dict[str, str]:
    """HOME is fresh, so the model caches have to be named."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    defaults = {"HF_HOME": caches / "huggingface", "TORCH_HOME": caches / "torch"}
    return {
        name: str(Path(os.environ.get(name) or folder).expanduser().absolute())
        for name, folder in defaults.items()
    }


def with_own_model_home(
    variables: Mapping[str, str], given: Mapping[str, str], home: Path, *, downloads: bool
) -> dict[str, str]:
    """Make the probe's own HF_HOME, and return the variables that lead to it.

    A folder for computed files that the case names itself, in `given`, is left as it is.
    The user gets no new HF_HOME, unless they name one or the probe has the library that `downloads`.
    """
    users = Path(variables["HF_HOME"])
    if not users.is_absolute():
        return dict(variables)
    home.mkdir()
    names: list[str] = []
    with suppress(OSError):
        (users / "hub").mkdir(parents=downloads or "HF_HOME" in {*os.environ, *given}, exist_ok=True)
    with suppress(OSError):
        names = [path.name for path in users.iterdir() if path.name not in _COMPUTED]
    for name in names:
        mirror(users / name, home / name, {} if name in _DOWNLOADS else listing(users / name))
    own = {**variables, "HF_HOME": str(home)}
    # Without the network, the datasets that the user has prepared are the only ones to be had.
    offline = any(variables.get(name, "").upper() in ("1", "ON", "YES", "TRUE") for name in _OFFLINE)
    for name, variable in _COMPUTED.items():
        if variable not in given and name != "modules":
            prepared = Path(own.pop(variable, "") or users / name)
            if offline and prepared.is_dir():
                mirror(prepared, home / name, listing(prepared))
    return own
