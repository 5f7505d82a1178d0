"""Export a matrix's cells, for users who run them in their own nox sessions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.matrix.expand import expand
from orchestrator.model.cell import Cell
from orchestrator.runner.recipes import command_of, requirement_lines, variables_of
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.matrix import read_matrix
from orchestrator.spec.notebook import SUFFIX, read_notebook
from orchestrator.system import folders


@dataclass(frozen=True)
class NoxCell:
    """One cell, in the terms that a nox session takes."""

    id: str
    """An id looks like `torch-2.9.0-cuda-cpu`. It starts with the case's name if there are several cases."""
    case: str
    values: dict[str, str]
    python: str | None
    install: tuple[str, ...]
    """Pass these to `session.install`. A `cuda` value needs the uv backend."""
    env: dict[str, str]
    command: tuple[str, ...]
    """The case's command, or `python` with its script. Empty if the matrix has no cases."""


def nox_cells(matrix: Path | str, settings: Settings | None = None) -> list[NoxCell]:
    """Return the venv cells of a matrix, with ranges and `latest` looked up and exclusions applied."""
    spec = read_matrix(matrix, needs_cases=False)
    with (
        _quiet(),
        folders.scratch() as store,
        open_runner(replace(settings or Settings(), store=store), []) as runner,
    ):
        cells = expand(runner, spec)[1]
    several = len(spec.cases) > 1
    return [_for_nox(cell, several) for cell in cells if cell.image is None]


def nox_parametrize(matrix: Path | str, settings: Settings | None = None) -> Callable[[Any], Any]:
    """Return a decorator that runs a session once for each cell, on the cell's Python, with a `cell` argument."""
    import nox

    cells = nox_cells(matrix, settings)
    return nox.parametrize("python,cell", [nox.param(cell.python, cell, id=cell.id) for cell in cells])


@contextmanager
def _quiet() -> Iterator[None]:
    """Turn off debug logging. nox shows every library's, which would add a line for each request to the index."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.DEBUG))
    try:
        yield
    finally:
        logging.disable(before)


def _for_nox(cell: Cell, several_cases: bool) -> NoxCell:
    case, build = cell.case, cell.cuda
    words = [f"{axis}-{value}" for axis, value in cell.values.items()]
    script: tuple[str, ...] = ("python", str(case.root / case.script)) if case.script else ()
    if case.script and case.script.endswith(SUFFIX):
        script = ("python", "-c", read_notebook(case.root / case.script).script)
    return NoxCell(
        id="-".join([case.name, *words] if several_cases or not words else words),
        case=case.name,
        values=cell.values,
        python=cell.values.get("python") or case.python,
        install=(*requirement_lines(cell), *([f"--torch-backend={build}"] if build != "default" else [])),
        env=variables_of(cell),
        command=(*script, *command_of(cell)),
    )
