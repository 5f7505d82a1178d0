"""Read requirement strings that have already been checked."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SNAPSHOT = "snapshot:"


def name_of(requirement: str) -> str | None:
    """Return the package's name, or None for a path or an address with no name before it."""
    found = re.match(r"([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@])", requirement)
    return canonicalize_name(found[1]) if found else None


def extras_of(requirement: str) -> set[str]:
    return Requirement(requirement).extras if name_of(requirement) else set()


def split_extras(path: str) -> tuple[str, str]:
    """Split `/a/b[test]` into `/a/b` and `[test]`."""
    found = re.search(r"\[[\w.,\s-]*\]$", path)
    return (path[: found.start()], found[0]) if found else (path, "")


def split_snapshot(url: str) -> tuple[str, str]:
    """Split `snapshot:DIGEST/PATH` into its digest and its path."""
    snapshot, _, inside = url.removeprefix(SNAPSHOT).partition("/")
    return snapshot, inside


def merged(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """Join two lists. A version in the second replaces that of the first, and extras add up."""
    decided = {
        name for line in second if (name := name_of(line)) and re.search("[=<>@]", line.partition(";")[0])
    }
    kept = (_bare(line) if name_of(line) in decided else line for line in first)
    return tuple(dict.fromkeys(filter(None, (*kept, *second))))


def _bare(requirement: str) -> str | None:
    extras = extras_of(requirement)
    return f"{name_of(requirement)}[{','.join(sorted(extras))}]" if extras else None
