"""Choose part of a matrix: some cases, some values, or a shard."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, nearest
from orchestrator.spec import values
from orchestrator.spec.matrix import Matrix, axis_entry


@dataclass(frozen=True)
class Selection:
    """Which part of a matrix to run."""

    cases: Sequence[str] = ()
    cell: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """Values that replace all those that their axes have in the matrix."""
    shard: tuple[int, int] | None = None
    """`(2, 4)` selects the second of four shards."""
    batch: str = ""
    """The shards of one night may share a name, such as the id of a CI run."""

    def __post_init__(self) -> None:
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            raise BadInput(f"There is no shard {self.shard[0]}/{self.shard[1]}. Shards count from 1 to N.")
        if self.batch and not self.shard:
            raise BadInput("--batch names the shards of one night. Give --shard too, or leave it out.")

    @property
    def part(self) -> str:
        """Return the selection as command-line options. Empty for the whole matrix, and for a shard of it."""
        cells = [f"{axis}={value}" for axis, given in self.cell.items() for value in _listed(given)]
        options = [*(("--case", name) for name in _listed(self.cases)), *(("--cell", cell) for cell in cells)]
        return " ".join(map(shlex.join, sorted(options)))


def narrowed(matrix: Matrix, select: Selection) -> Matrix:
    names, wanted = [case.name for case in matrix.cases], _listed(select.cases)
    for name in set(wanted) - set(names):
        raise BadInput(f"{matrix.spec} has no case called {name}.{_hint(name, names)}")
    cases = tuple(case for case in matrix.cases if not wanted or case.name in wanted)
    params = {name for case in cases for name in case.params}
    dropped = {name for case in matrix.cases for name in case.params} - params
    axes = {name: given for name, given in matrix.axes.items() if name not in dropped}
    for key, given in select.cell.items():
        axis = values.axis_name(key, params)
        if axis not in axes and axis not in params:
            raise BadInput(f"{matrix.spec} has no axis called {key}.{_hint(key, [*axes, *params])}")
        if axis == "env" or axis in params:
            own = [value for case in cases for value in case.params.get(axis, ())]
            options = [*map(str, axes.get(axis, ())), *own]
            for text in set(_listed(given)) - set(options):
                raise BadInput(f"{matrix.spec} has no {axis} called {text}.{_hint(text, options)}")
        axes[axis] = tuple(axis_entry(axis, text, params, Path(), "--cell") for text in _listed(given))
    return replace(matrix, cases=cases, axes=axes)


def shard_of(cells: list[Cell], index: int, count: int) -> list[Cell]:
    """Return one shard's cells. Cells with the same image, CUDA build and torch stay together, to save downloads."""
    order = sorted(
        range(len(cells)),
        key=lambda n: [cells[n].values.get(axis, "") for axis in ("image", "cuda", "torch")],
    )
    return [cells[n] for n in sorted(order[len(cells) * (index - 1) // count : len(cells) * index // count])]


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _hint(word: str, known: Sequence[str]) -> str:
    return nearest(word, known) or f" It has: {', '.join(dict.fromkeys(known)) or 'none'}."
