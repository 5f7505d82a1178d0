"""A matrix's cells, for users who run them in their own nox sessions."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.jobs.expand import expand
from orchestrator.jobs.prober import open_prober
from orchestrator.jobs.recipes import requirement_lines
from orchestrator.jobs.settings import Settings
from orchestrator.model.cell import ABSENT
from orchestrator.spec.matrix import read_matrix
from orchestrator.system import folders


@dataclass(frozen=True)
class NoxCell:
    id: str
    case: str
    values: dict[str, str]
    python: str | None
    install: tuple[str, ...]
    """Arguments for `session.install`. A `cuda` value needs the uv backend."""
    env: dict[str, str]


def nox_cells(matrix: Path | str, settings: Settings | None = None) -> list[NoxCell]:
    """The venv cells of a matrix, with ranges and `latest` looked up and exclusions applied."""
    spec = read_matrix(matrix)
    with folders.scratch() as store, open_prober(replace(settings or Settings(), store=store), []) as prober:
        return [
            NoxCell(
                id="-".join([cell.case.name, *(f"{axis}-{value}" for axis, value in cell.values.items())]),
                case=cell.case.name,
                values=cell.values,
                python=cell.values.get("python") or cell.case.python,
                install=(
                    *requirement_lines(cell),
                    *(
                        [f"--torch-backend={build}"]
                        if (build := cell.values.get("cuda", "default")) != "default"
                        else []
                    ),
                ),
                env=prober.recipes.launch(cell).variables,
            )
            for cell in expand(prober, spec)[1]
            if cell.values.get("image", ABSENT) == ABSENT
        ]
