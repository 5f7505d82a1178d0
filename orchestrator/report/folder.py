"""Write a site into a folder that may already hold an earlier site, or the user's own files."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import BadInput

MANIFEST = "firstbad-files.json"
"""This lists the files that we wrote. It is not a dotfile, because CI artifacts and Pages drop those."""


def replace_site(out: Path, files: Mapping[str, Callable[[], str]]) -> None:
    """Write these files, and remove those of the earlier site that are not among them."""
    try:
        earlier = _earlier(out)
        if foreign := [name for name in files if name not in earlier and (out / name).exists()]:
            raise BadInput(
                f"{out / foreign[0]} was not written by firstbad, so it was left alone. "
                "Remove it, or choose another folder with --out."
            )
        out.mkdir(parents=True, exist_ok=True)
        # Listed before they are written, so that an interrupted report leaves nothing unaccounted for.
        _record(out, earlier | files.keys())
        for name in earlier - files.keys():
            (out / name).unlink(missing_ok=True)
            if (out / name).parent != out:
                with suppress(OSError):
                    (out / name).parent.rmdir()
        for name, content in files.items():
            (out / name).parent.mkdir(exist_ok=True)
            (out / name).write_text(content(), encoding="utf-8")
        _record(out, files)
    except OSError as error:
        raise BadInput(
            f"Cannot write the site into {out}: {error.strerror}. Choose another --out."
        ) from error


def _earlier(out: Path) -> set[str]:
    path = out / MANIFEST
    if not path.exists():
        return set()
    try:
        names = json.loads(path.read_bytes())["files"]
        return {name for name in names if out.resolve() in (out / name).resolve().parents}
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(f"{path} is damaged. Remove the old site, or choose another --out.") from error


def _record(out: Path, names: Iterable[str]) -> None:
    (out / MANIFEST).write_text(json.dumps({"files": sorted(names)}, indent=1) + "\n", encoding="utf-8")
