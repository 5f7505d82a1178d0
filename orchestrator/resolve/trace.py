"""Read uv's debug log to learn which index listings a resolve depended on.

The lock alone does not say, because a new release of a package that uv tried and dropped can change the
result too. uv may reword its log in any release, so the log is trusted only if every line has a known
form and the lines account for every package in the lock.
"""

import re
from collections.abc import Sequence

from packaging.pylock import Package

VARIABLES = {"RUST_LOG": "uv_resolver::resolver=debug"}

_LOG_LINE = re.compile(r"^(?:TRACE|DEBUG|INFO|WARN|ERROR) .*", re.MULTILINE)
_FORMS = (
    r"(?P<start>Solving with) .*",
    r"Adding (?:direct dependency|transitive dependency for .+?): (?P<required>[a-z0-9-]+).*",
    # A search at a URL has no form here, because its content can change while every listing stays the same.
    r"Searching for a compatible version of (?P<searched>[a-z0-9-]+)(?:\[.*\]|\{.*\})* \([^@/]*\)",
    r"Selecting: .*",
    r"Preferring (?:non-)?local .*",
    r"No compatible version found for: .*",
    r"Recording (?:dependency|unit propagation) conflict of .*",
    r"Package .+ (?:has too many conflicts|is not decided).*",
    r"Backtracked \d+ decisions",
    r"Prefetched \d+ .*",
    r"Tried \d+ versions:.*",
    r".* resolution took [\d.]+s",
)
_KNOWN_LINE = re.compile(f"DEBUG (?:{'|'.join(_FORMS)})")


def consulted(log: str, locked: Sequence[Package]) -> set[str] | None:
    """Return the packages whose listings decided the lock, or None if something else may have."""
    named: dict[str, set[str]] = {group: set() for group in _KNOWN_LINE.groupindex}
    for line in _LOG_LINE.findall(log):
        known = _KNOWN_LINE.fullmatch(line)
        if not known:
            return None
        if known.lastgroup:
            named[known.lastgroup].add(known[known.lastgroup])
    if not named["start"]:  # only the end of a very long log is kept
        return None
    accounted_for = named["required"] & named["searched"]
    if any(package.is_direct or package.name not in accounted_for for package in locked):
        return None
    return named["required"] | named["searched"]
