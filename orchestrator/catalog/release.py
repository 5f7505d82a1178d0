"""Describe a release and its files, and pick the wheels that fit an interpreter."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Literal

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from orchestrator.model.lock import Distribution

_GLIBCS = (17, 28, *range(31, 41))
"""uv can resolve for these minor versions of glibc."""
OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class File:
    name: str
    url: str
    sha256: str = ""
    size: int | None = None
    uploaded: datetime | None = None
    yanked: bool = False
    requires_python: str | None = None
    has_metadata: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    def as_distribution(self, name: str, version: str, url: str | None = None) -> Distribution:
        """Return the entry of a lock that installs this file."""
        kind: Literal["wheel", "sdist"] = "wheel" if self.is_wheel else "sdist"
        return Distribution(name, version, kind, url or self.url, self.sha256, self.name, self.size)


@dataclass(frozen=True)
class Release:
    version: Version
    files: tuple[File, ...]

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @property
    def uploaded(self) -> datetime | None:
        """Return the upload time of the earliest file, or for a nightly the date in its version."""
        if day := nightly_date(self.version):
            return day
        return min((file.uploaded for file in self.files if file.uploaded), default=None)

    def supports(self, python: str) -> bool:
        return any(allows(file.requires_python, python) for file in self.files)

    def wheels(self, python: str, platforms: tuple[str, ...]) -> list[File]:
        usable = [file for file in self.files if allows(file.requires_python, python)]
        return fitting(usable, python, platforms)


def with_releases(listed: Sequence[Release], more: Sequence[Release]) -> tuple[Release, ...]:
    """Return both lists in order. Where both have a version, the first one's files count."""
    found = {release.version: release for release in (*more, *listed)}
    return tuple(found[version] for version in sorted(found))


def nightly_date(version: Version) -> datetime | None:
    if (version.dev or 0) > 10**7:
        with suppress(ValueError):
            return datetime.strptime(f"{version.dev}", "%Y%m%d").replace(tzinfo=UTC)
    return None


def allows(requires_python: str | None, python: str) -> bool:
    try:
        return SpecifierSet(requires_python or "").contains(python, prereleases=True)
    except InvalidSpecifier:
        return True


def fitting(files: Sequence[File], python: str, platforms: tuple[str, ...]) -> list[File]:
    """Return the wheels that this Python can install, sorted by best tag and then by highest build number."""
    order = _tag_order(Version(python).release[:2], platforms)
    ranked = []
    for file in files:
        try:
            _, _, build, offered = parse_wheel_filename(file.name)
        except InvalidWheelFilename:
            continue
        if ranks := [order[tag] for tag in offered if tag in order]:
            ranked.append(((-min(ranks), build), file))
    return [file for _, file in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


@cache
def _tag_order(python: tuple[int, ...], platforms: tuple[str, ...]) -> dict[tags.Tag, int]:
    name = f"cp{python[0]}{python[1]}"
    supported = [
        *tags.cpython_tags(python, [name if python >= (3, 8) else f"{name}m"], platforms),
        *tags.compatible_tags(python, name, platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def platform_tags(machine: str, glibc: str) -> tuple[str, ...]:
    """Return the supported platform tags, best first. An empty `glibc` means musl."""
    if not glibc:
        return f"musllinux_1_2_{machine}", f"musllinux_1_1_{machine}", f"linux_{machine}"
    newest = nearest_glibc(int(glibc.split(".")[1]))
    names = [
        name for minor in range(newest, 4, -1) for name in (f"manylinux_2_{minor}", OLD_NAMES.get(minor))
    ]
    return tuple(f"{name}_{machine}" for name in (*names, "linux") if name)


def nearest_glibc(minor: int) -> int:
    """Return the newest glibc minor version that uv supports and that is no newer than `minor`."""
    return max((known for known in _GLIBCS if known <= minor), default=_GLIBCS[0])


def platform_options(python: str, platform: str) -> list[str]:
    """Return the options that make uv target a Python that it cannot run. `platform` is its best tag."""
    family, major, minor, machine = platform.split("_", 3)
    name = "unknown-linux-musl" if family == "musllinux" else f"{family}_{major}_{minor}"
    return [f"--python-version={python}", f"--python-platform={machine}-{name}"]
