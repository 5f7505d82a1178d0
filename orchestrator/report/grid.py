"""Lay out a case's cells in the grid that is shown until the reader chooses other axes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.model.cell import ABSENT, describe
from orchestrator.model.phrases import listed
from orchestrator.model.run import Entry
from orchestrator.model.versions import oldest_first
from orchestrator.report.cell_styles import SEVERITY, state
from orchestrator.report.ranges import Axes, axes_of


@dataclass(frozen=True)
class Row:
    label: str
    cells: tuple[Entry | None, ...]
    """A cell is None where the matrix excludes it."""


@dataclass(frozen=True)
class Band:
    """A band groups the rows that have the same values on the axes that are neither rows nor columns."""

    label: str
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class CaseGrid:
    axes: dict[str, tuple[str, ...]]
    """The axes on which the cells differ."""
    fixed: dict[str, str]
    row_axis: str
    """Empty if there are too few axes, and so is `column_axis`."""
    column_axis: str
    columns: tuple[str, ...]
    bands: tuple[Band, ...]


def headings(axis: str, values: Sequence[str]) -> tuple[str, ...]:
    """Return short headings for an axis's values. Images from one repository are headed by their tags."""
    if axis != "image":
        short = [_short(value) for value in values]
        return tuple(
            label if short.count(label) == 1 else value for label, value in zip(short, values, strict=True)
        )
    one_repository = len({value.rpartition(":")[0] for value in values if value != ABSENT}) == 1
    shortened = [value.rpartition(":")[2] if one_repository else value for value in values]
    return tuple("venv" if value == ABSENT else value for value in shortened)


def _short(value: str) -> str:
    """Shorten a path to its last part, and a git address to its reference or else its repository's name."""
    if not value.startswith(("/", "git+")):
        return value
    found = re.fullmatch(r"git\+\w+://[^/]*/[^@]*(@[^#]+)(#.*)?", value)
    if found:
        return re.sub(r"^(@[0-9a-f]{10})[0-9a-f]{30}$", r"\1", found[1])
    return value.partition("#")[0].rstrip("/").rpartition("/")[2].removesuffix(".git") or value


def layout(entries: Sequence[Entry], order: Axes) -> CaseGrid:
    """Choose a grid's axes, and leave its rows empty. The longest axis goes across, and the next longest down."""
    every = axes_of(entries, order)
    for axis, values in every.items():
        if ABSENT not in values and any(axis not in entry.cell for entry in entries):
            every[axis] = (ABSENT, *values)
    axes = {axis: values for axis, values in every.items() if len(values) > 1}
    fixed = {axis: values[0] for axis, values in every.items() if len(values) == 1}
    across, down, *_ = [*sorted(axes, key=lambda axis: -len(axes[axis])), "", ""]
    return CaseGrid(axes, fixed, down, across, headings(across, axes.get(across, [""])), ())


def off_the_axes(entries: Sequence[Entry]) -> dict[str, str]:
    """Return the versions of torch and the like with which these cells ran, where no axis says so."""
    found: dict[str, dict[str, None]] = {}
    for entry in entries:
        lock = entry.probe.lock if entry.probe and entry.measured else None
        for name, version in lock.asked_about.items() if lock else ():
            if name != "python" and name not in entry.cell:
                found.setdefault(name, {})[version] = None
    return {name: listed(oldest_first(versions), "or") for name, versions in found.items()}


def default_grid(entries: Sequence[Entry], order: Axes) -> CaseGrid:
    import pandas as pd

    grid = layout(entries, order)
    axes, down, across = grid.axes, grid.row_axis, grid.column_axis
    rest = [axis for axis in axes if axis not in (across, down)]

    def ranks(axis: str) -> list[int]:
        rank = {value: place for place, value in enumerate(axes.get(axis, ()))}
        return [rank.get(entry.cell.get(axis, ABSENT), 0) for entry in entries]

    levels = {f"band{n}": ranks(axis) for n, axis in enumerate(rest or [""])}
    frame = pd.DataFrame({**levels, "row": ranks(down), "column": ranks(across)})
    frame["severity"] = [SEVERITY[state(entry)] for entry in entries]
    # Two cells share a square only if scrubbing made their values alike; the more severe then shows.
    squares = frame.groupby([*levels, "row", "column"])["severity"].idxmin().unstack("column", fill_value=-1)

    rows_down = headings(down, axes.get(down, [""]))
    bands: dict[str, list[Row]] = {}
    for (*band, row), positions in zip(squares.index, squares.to_numpy().tolist(), strict=True):
        label = describe({axis: axes[axis][rank] for axis, rank in zip(rest, band, strict=False)})
        cells = tuple(entries[position] if position >= 0 else None for position in positions)
        bands.setdefault(label, []).append(Row(rows_down[row], cells))
    return replace(grid, bands=tuple(Band(label, tuple(rows)) for label, rows in bands.items()))
