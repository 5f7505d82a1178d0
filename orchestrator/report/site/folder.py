"""Write a site into a folder that may already hold an earlier site, or the user's own files."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import BadInput
from orchestrator.system import folders

MANIFEST = "firstbad-files.json"
"""The files that we wrote, with their hashes. It is not a dotfile, because CI artifacts and Pages drop those."""
_UNHASHED = re.compile(
    r"index\.html|results\.json|feed\.xml|badge\.(json|svg)|logs/[0-9a-f]{12}\.txt|findings/[0-9a-f]{12}\.html"
)
"""What a release before 0.2 could write. Its list has only names."""
_Hashes = dict[str, list[str]]


def replace_site(
    out: Path, files: Mapping[str, Callable[[], str]], stays: Callable[[str], bool] = lambda name: False
) -> None:
    """Write these files, and remove those of the earlier site that are not among them, unless one `stays`."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with folders.locked(out):
            earlier = _earlier(out)
            for name in files.keys() - earlier.keys():
                _check_free(out, name)
            folders.sweep(out)
            with folders.scratch(".firstbad-", out) as drafts:
                for name, content in files.items():
                    (drafts / name).parent.mkdir(exist_ok=True)
                    (drafts / name).write_text(content(), encoding="utf-8")
                kept = {name: hashes for name, hashes in earlier.items() if name not in files and stays(name)}
                _swap(out, drafts, earlier, {name: [_hash(drafts / name)] for name in files}, kept)
    except OSError as error:
        raise BadInput(
            f"Cannot write the site into {out}: {error.strerror}. Choose another --out."
        ) from error


def _swap(out: Path, drafts: Path, earlier: _Hashes, new: _Hashes, kept: _Hashes) -> None:
    def record(hashes: _Hashes) -> None:
        listing = {"files": sorted(hashes), "sha256": hashes}
        (drafts / MANIFEST).write_text(json.dumps(listing, indent=1, sort_keys=True) + "\n")
        (drafts / MANIFEST).replace(out / MANIFEST)

    # Both sites are listed meanwhile, so that an interrupted report leaves nothing unaccounted for.
    record({name: earlier.get(name, []) + new.get(name, []) for name in earlier | new})
    for name in earlier.keys() - new.keys() - kept.keys():
        (out / name).unlink()
        if (out / name).parent != out:
            with suppress(OSError):
                (out / name).parent.rmdir()
    for name in new:
        (out / name).parent.mkdir(exist_ok=True)
        (drafts / name).replace(out / name)
    record(kept | new)


def _earlier(out: Path) -> _Hashes:
    """Return the hash of each file of the earlier site that is still as we wrote it."""
    path = out / MANIFEST
    if not path.is_file() or path.is_symlink():
        _check_free(out, MANIFEST)
        return {}
    try:
        listing = json.loads(path.read_bytes())
        found = {name: _hash(out / name) for name in listing["files"] if _is_inside(out, name)}
        return {
            name: [now]
            for name, now in found.items()
            if (now in listing["sha256"][name] if "sha256" in listing else _UNHASHED.fullmatch(name))
        }
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{path} is damaged. Remove the old site, or choose another --out.") from error


def _is_inside(out: Path, name: str) -> bool:
    """Return whether a name leads to a file in the folder, with no link on the way."""
    path = out.resolve() / name
    return path.is_file() and path == path.resolve() and out.resolve() in path.parents


def _check_free(out: Path, name: str) -> None:
    path = out / name
    is_linked = path.parent != out and path.parent.is_symlink()
    if is_linked or os.path.lexists(path):
        raise BadInput(
            f"{path.parent if is_linked else path} was not written by firstbad, or has been edited since, "
            "so it was left alone. Remove it, or choose another folder with --out."
        )


def _hash(path: Path) -> str:
    # git may change the line endings of a site that is committed.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
