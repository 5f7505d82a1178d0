"""Define the result of reading a description of an environment."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from orchestrator.model.case import Case, Taken
from orchestrator.model.cell import Cell
from orchestrator.model.recipe import PackageSource
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.spec.tool_sources import barred
from orchestrator.spec.well_known import WELL_KNOWN

TYPED = "typed pins"
"""The format of pins that were given on the command line."""
FROZEN = "pip freeze"
"""The format of sorted pins, which are only guessed to be a whole environment."""


@dataclass(frozen=True)
class Asked:
    """The parts of a project that a case asks for. They decide among those of a lock that conflict."""

    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    root: Path | None = None
    is_all: bool = False
    """If this is false, a conflict in which nothing was asked for goes to its first part."""

    @classmethod
    def by(cls, case: Case) -> "Asked":
        taken = case.project or Taken(case.root)
        named = (split_extras(line)[1] for line in case.requirements if not name_of(line))
        extras = [*taken.extras, *re.findall(r"[\w.-]+", " ".join(named))]
        groups = [*taken.groups, *taken.workspace_groups]
        return cls(
            frozenset(map(canonicalize_name, extras)),
            frozenset(map(canonicalize_name, groups)),
            taken.root,
            True,
        )


@dataclass(frozen=True)
class Origin:
    """What a description records of where a release came from."""

    version: str
    """With its local part."""
    index: str | None = None
    """USUAL for the default index, and None if it does not say."""
    files: tuple[str, ...] = ()
    hashes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Freeze:
    format: str
    """The recognised format, in words for the user."""
    pins: dict[str, str] = field(default_factory=dict)
    """The versions that can be installed from an index. Names are canonical, and versions have no local part."""
    local: dict[str, str] = field(default_factory=dict)
    """The versions with a local part, such as 1.0+corp, which only a private index can have."""
    loose: tuple[str, ...] = ()
    """The requirements that are not exact pins: they have ranges, extras, URLs or absolute paths."""
    complete: bool = False
    """Whether every package of the environment is listed. For a bare list of pins it is a guess."""
    python: str | None = None
    requires_python: str | None = None
    assumed_python: str | None = None
    """Markers were evaluated for this Python, because they needed one and none was given."""
    cuda: str | None = None
    """The build of torch, such as `cpu`, `cu121` or `rocm6.2`."""
    variables: dict[str, str] = field(default_factory=dict)
    wheels: dict[str, str] = field(default_factory=dict)
    """The file name of each pinned package's wheel, where that is known."""
    interpreter: Path | None = None
    unavailable: dict[str, str] = field(default_factory=dict)
    """The installed packages that no index can supply, each with the reason."""
    not_understood: tuple[str, ...] = ()
    origins: dict[str, Origin] = field(default_factory=dict)
    private: dict[str, Path | None] = field(default_factory=dict)
    """The unavailable packages whose namesakes may be strangers', each with its path if a lock has one that exists."""
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """The indexes that its options name, in order. They may hold logins."""
    doubtful: dict[str, str] = field(default_factory=dict)
    """Versions from lines that may be prose. They hold only for packages that something else brings in."""

    def confirming(self, names: Collection[str]) -> "Freeze":
        """Return the freeze with the doubtful versions of these packages as pins."""
        known = {name: version for name, version in self.doubtful.items() if name in names}
        return replace(self, pins=known | self.pins)


def as_listed(cell: Cell, freeze: Freeze) -> Cell:
    """Return a cell with the places that its freeze gives."""
    return replace(
        cell, sources=tuple(off_index(freeze)), indexes=freeze.indexes, prefer=freeze.doubtful | cell.prefer
    )


def off_index(freeze: Freeze) -> Iterator[PackageSource]:
    for line in freeze.loose:
        if (name := name_of(line)) and (url := line.partition("@")[2].strip()):
            yield PackageSource(name, "git" if url.startswith("git+") else "url", url)
    for name, path in freeze.private.items():
        if path:
            yield PackageSource(name, "path", str(path))
        elif name not in WELL_KNOWN:
            yield barred(
                name, f"{name} is needed, but is on no index ({freeze.unavailable[name].rstrip('.')})"
            )
