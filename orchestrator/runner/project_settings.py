"""Decide which of a project's uv settings hold in a cell. What the user asks for by name goes first."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement

from orchestrator.model.cell import Cell
from orchestrator.model.recipe import PackageSource
from orchestrator.model.requirement import name_of
from orchestrator.spec.uv_settings import UvSettings


def sources_in(cell: Cell, lines: Sequence[str], settings: UvSettings) -> Iterator[PackageSource]:
    wanted = {name_of(line): Requirement(line) for line in lines if name_of(line)}
    for source in (*settings.sources, *_own_files(cell)):
        line = wanted.get(source.name)
        if (line and line.url) or (cell.frozen is not None and not line):
            continue
        asks_for_a_release = line and any(one.operator == "==" for one in line.specifier)
        # A cell that holds a lock still names a file at an address by its version.
        file = unquote(urlsplit(source.address).path).rpartition("/")[2]
        if (
            source.kind in ("path", "index", "none")
            or not asks_for_a_release
            or cell.wheels.get(source.name) == file
        ):
            yield source


def overrides_in(lines: Sequence[str], settings: UvSettings) -> Iterator[str]:
    """Yield the project's overrides. One that would undo the cell's own pin is replaced by that pin."""
    decided = {name_of(line): line for line in lines if re.search("[=<>@]", line.partition(";")[0])}
    return (decided.get(name_of(override), override) for override in settings.overrides)


def _own_files(cell: Cell) -> Iterator[PackageSource]:
    """Yield the files that the case requires by address, so that their names are never sought on an index."""
    for line in cell.origins:
        if (name := name_of(line)) and (url := Requirement(line).url) and not url.startswith("git+"):
            yield PackageSource(name, "url", url)
