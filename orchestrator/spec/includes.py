"""Follow `-r` and `-c` between requirements files, whose contents may be drafts that are not yet written."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from orchestrator.spec import files
from orchestrator.spec.pins import RequirementsText, Statement
from orchestrator.spec.requirements import EDITABLE, INCLUDE, local_target
from orchestrator.spec.text import exists

_SUFFIXES = (".txt", ".in", ".pip", ".lock", ".reqs", ".requirements", "")
_LARGEST = 2_000_000


@dataclass(frozen=True)
class Included:
    file: Path
    """The real path of the file that has the entry."""
    entry: Statement
    is_constraint: bool


def included(file: Path, drafts: Mapping[Path, bytes]) -> list[Included]:
    """Return every entry of a file, with those that it includes in place. `drafts` is keyed by real paths."""
    return [found for found in _walk(file, drafts, False, set()) if found.entry.line]


def dependents(
    top: Path, written: Collection[Path], without: Collection[Path], installing: Path | None = None
) -> list[Path]:
    """Return the project's other files that include one of these at any depth, or that install a given folder."""
    targets, found = {path.resolve() for path in written}, dict[Path, Path]()
    # Files that git ignores count too, if they lie beside the others.
    beside = (path for target in targets if top in target.parents for path in target.parent.iterdir())
    # A script in the home folder does not make all that is below it one project.
    below = (
        [] if top in (Path.home(), Path(top.anchor), Path(gettempdir())) else files.own_files(top, without)
    )
    for path in sorted({*below, *beside}):
        if path.suffix in _SUFFIXES and path.is_file() and path.resolve() not in targets:
            # Any one line shows that a target is reached, even if that is empty or not yet there.
            lines = included(path, dict.fromkeys(targets, b"reached")) if _may_refer(path) else []
            places = {local_path(line, top)[0] for line in lines} if installing else set()
            if targets & {line.file for line in lines} or installing in places:
                found.setdefault(path.resolve(), path)
    return list(found.values())


def local_path(line: Included, top: Path) -> tuple[Path | None, str]:
    """Return the existing folder or file that an entry installs, and what follows its path, such as `[test]`."""
    flag = EDITABLE.match(line.entry.line)
    text, semicolon, marker = line.entry.line[flag.end() if flag else 0 :].partition(";")
    name, extras = local_target(text.strip()) or ("", "")
    places = (Path(os.path.realpath(folder / name)) for folder in (top, line.file.parent) if name)
    return next(filter(exists, places), None), f"{extras} {semicolon}{marker}".rstrip()


def _may_refer(path: Path) -> bool:
    if path.stat().st_size > _LARGEST or not os.access(path, os.R_OK):
        return False
    return bool(re.search(rb"(?m)(?:^|\r|\xff|\xfe|\xbf)[ \t]*[-.]", path.read_bytes().replace(b"\0", b"")))


def _walk(
    file: Path, drafts: Mapping[Path, bytes], is_constraint: bool, seen: set[tuple[Path, bool]]
) -> Iterator[Included]:
    real = Path(os.path.realpath(file))
    if (real, is_constraint) in seen:
        return
    seen.add((real, is_constraint))
    try:
        entries = RequirementsText(drafts[real] if real in drafts else real.read_bytes()).entries
    except (OSError, ValueError):
        return
    for entry in entries:
        include = INCLUDE.fullmatch(entry.line)
        if include and "://" not in include["file"] and "\0" not in include["file"]:
            is_inner_constraint = is_constraint or include["flag"] in ("-c", "--constraint")
            yield from _walk(file.parent / include["file"].strip("'\""), drafts, is_inner_constraint, seen)
        else:
            yield Included(real, entry, is_constraint)
