"""Version ranges that PEP 440 allows, and that separate the versions that passed from those that failed."""

from collections.abc import Collection, Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.model.versions import as_version, is_version


def specifier(
    passed: Collection[str],
    failed: Collection[str] = (),
    *,
    floor: bool = False,
    cap: bool = False,
    below: str | None = None,
    keep: Iterable[str] = (),
) -> str:
    """Return a range that admits the versions that passed, and none that failed.

    `floor` starts it at the oldest that passed. `cap` ends it at the newest, or just short of `below`, the release
    after that. It also has the terms in `keep`.

    No range has 1.1+corp without 1.1, so such a build is left out if 1.1 failed. If that leaves none, it is pinned.
    """
    good, bad = sorted(map(Version, passed)), sorted(map(Version, failed))
    usable = [version for version in good if Version(version.public) not in bad]
    if not usable:
        return f"=={good[-1]}"
    terms = list(keep)
    if floor and cap and len(usable) == 1 and not below:
        terms.append(f"=={usable[0]}")
    else:
        terms += [f">={usable[0].public}"] if floor else []
        terms += [_cap(usable[-1], Version(below) if below else None)] if cap else []
    for version in bad:
        if admits(",".join(terms), str(version)):
            terms.append(f"!={version}")
    return ordered(terms)


def pin(name: str, passed: str, failed: Collection[str] = ()) -> str:
    """Return the requirement for one version. `==1.1` alone would let in a 1.1+corp that failed."""
    if not is_version(passed):
        return f"{name}==={passed}"
    others = [version for version in failed if as_version(version) not in (None, Version(passed))]
    return name + specifier([passed], others, floor=True, cap=True)


def admits(terms: str, version: str) -> bool:
    return SpecifierSet(terms).contains(version, prereleases=True)


def ordered(terms: Iterable[str]) -> str:
    """Join the terms of a range as people write them: the floor, the cap, and then the exceptions."""
    return ",".join(sorted(dict.fromkeys(terms), key=lambda term: ">~=<!".index(term[0])))


def _cap(newest: Version, below: Version | None) -> str:
    # `<1.1` shuts out 1.1rc1, and installers take no pre-release unless the range names one.
    if below and newest < Version(below.public) and (below.is_prerelease or not newest.is_prerelease):
        return f"<{below.public}"
    return f"<={newest.public}"
