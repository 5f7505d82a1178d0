"""Compare and sort axis values, which are often versions and sometimes not."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.cell import ABSENT


@lru_cache(maxsize=4096)
def as_version(value: str) -> Version | None:
    try:
        return Version(value)
    except ValueError:
        return None


def is_version(value: str) -> bool:
    return as_version(value) is not None


def cuda_build(toolkit: str) -> str:
    """Return `cu121` for `12.1` or `12.1.105`."""
    return "cu" + "".join(toolkit.split(".")[:2])


def minor_of(version: str) -> str:
    """Return `3.11` for `3.11.7`."""
    return ".".join(version.split(".")[:2])


def same_version(first: str, second: str) -> bool:
    return first == second or (as_version(first) is not None and as_version(first) == as_version(second))


@lru_cache(maxsize=65536)
def satisfies(value: str, condition: str) -> bool:
    """Return whether a value is in a range such as `>=2.6,<2.10`, or is the one named. `|` joins alternatives."""
    return value == condition or any(_satisfies(value, part.strip()) for part in condition.split("|"))


def holds(where: Mapping[str, str], values: Mapping[str, str]) -> bool:
    """Return whether every condition is met. An axis with no value counts as `none`."""
    return all(satisfies(values.get(name, "none"), condition) for name, condition in where.items())


def _satisfies(value: str, condition: str) -> bool:
    if value == condition:
        return True
    version = as_version(value)
    if version is None:
        return False
    try:
        wanted = SpecifierSet(condition if condition.startswith(tuple("<>=!~")) else f"=={condition}")
        # A nightly or an image's 2.10.0a0 has what 2.10 has, though it sorts before it.
        if version.is_prerelease and not wanted.prereleases:
            version = Version(version.base_version)
        return wanted.contains(version, prereleases=True)
    except ValueError:
        return False


def oldest_first(values: Iterable[str]) -> tuple[str, ...]:
    """Put `none` first, then versions in PEP 440 order, then the rest (commits, images, names) as they were given."""
    distinct = list(dict.fromkeys(values))
    absent = [value for value in distinct if value == ABSENT]
    versions = sorted(filter(is_version, distinct), key=Version)
    others = [value for value in distinct if value != ABSENT and not is_version(value)]
    return (*absent, *versions, *others)
