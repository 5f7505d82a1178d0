"""Cells: a case with one value on each axis."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from orchestrator.model.case import Case
from orchestrator.model.checks import Scope
from orchestrator.model.recipe import PackageSource

_SIDES = {side: f"the {side} side" for side in ("good", "bad")} | {
    side: f"the {side} versions" for side in ("newest", "locked", "lowest", "upgraded")
}
SETTING_AXES = ("python", "cuda", "image", "env")
"""Every other axis is a package, a build tool, or a parameter of the case."""

TOOL = "build:"
"""An axis with this before a package's name pins that package wherever it is a tool in another's build."""

VARIABLE = "$"
"""The start of the name of a difference between two cells that is an environment variable."""
ABSENT = "none"
"""The value of a package that is not installed, and of the image of a venv cell."""

_COMMIT, _SHORT = re.compile(r"^git\+\S+@([0-9a-f]{10})[0-9a-f]{30}(#.*)?$"), r"\1"


@dataclass(frozen=True)
class Cell:
    case: Case
    values: dict[str, str]
    extra: tuple[str, ...] = ()
    """Requirements for this cell alone."""
    variables: dict[str, str] = field(default_factory=dict)
    """What the value on the `env` axis stands for."""
    as_of: datetime | None = None
    """Resolve with only the files that had been uploaded by then."""
    frozen: tuple[str, ...] | None = None
    """Install exactly these and the axis values, in place of the case's requirements and any dependencies."""
    prefer: dict[str, str] = field(default_factory=dict)
    """Versions to keep wherever the requirements allow."""
    wheels: dict[str, str] = field(default_factory=dict)
    """The file to install for a package, where a release has several. Only a frozen cell may name a source."""
    scope: Scope = field(default_factory=Scope)
    under_test: tuple[str, ...] = ()
    """The packages on the axes of the cell that this one was made from."""
    origins: tuple[str, ...] = ()
    """A frozen cell keeps the requirements that it was made from, because they say where its packages come from."""
    sources: tuple[PackageSource, ...] = ()
    """Where the freeze or lock behind this cell has the packages that are on no index."""
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """The indexes that it names."""

    def __hash__(self) -> int:
        return hash((self.case.name, frozenset(self.values.items()), self.extra, self.frozen, self.as_of))

    @property
    def packages(self) -> dict[str, str]:
        return {
            axis: value
            for axis, value in self.values.items()
            if axis not in SETTING_AXES and axis not in self.case.params and not axis.startswith(TOOL)
        }

    @property
    def subjects(self) -> tuple[str, ...]:
        """Return the packages whose versions are in question."""
        return tuple(sorted({*self.under_test, *self.packages}))

    @property
    def tools(self) -> dict[str, str]:
        """Return the values of the axes that pin build tools."""
        return {axis: value for axis, value in self.values.items() if axis.startswith(TOOL)}

    @property
    def cuda(self) -> str:
        return self.values.get("cuda", "default")

    @property
    def image(self) -> str | None:
        """Return the image, or None for a venv."""
        image = self.values.get("image", ABSENT)
        return None if image == ABSENT else image

    @property
    def label(self) -> str:
        return describe(self.values) or self.case.name

    @property
    def phrase(self) -> str:
        """The label as progress words it, with "the good side" for `env good`."""
        return ", ".join(in_words(self.values)) or self.case.name

    def at(self, axis: str, value: str) -> "Cell":
        return replace(self, values={**self.values, axis: value})


def is_commit(value: str) -> bool:
    """Return whether a value is the address of one commit in a git repository."""
    return bool(_COMMIT.match(value))


def in_words(values: Mapping[str, str]) -> list[str]:
    """Describe each of a cell's values, and the side that a search gave it as its `env`."""
    rest = dict(values)
    side = [_SIDES[rest.pop("env")]] if rest.get("env") in _SIDES else []
    return [*side, *(describe({axis: value}) for axis, value in rest.items())]


def describe(values: Mapping[str, str]) -> str:
    return ", ".join(f"{axis} {_COMMIT.sub(_SHORT, value)}" for axis, value in values.items())
