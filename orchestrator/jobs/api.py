"""The Python API, which `orchestrator` exports."""

from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.jobs.bisect import Answer, bisect
from orchestrator.jobs.bisection import Search
from orchestrator.jobs.blame import blame
from orchestrator.jobs.nox_cells import NoxCell, nox_cells
from orchestrator.jobs.run import Ran, Selection, run
from orchestrator.jobs.settings import Settings
from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, FirstbadError, Trouble
from orchestrator.model.finding import Finding, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.spec.case import command_case, find_case
from orchestrator.store.store import Store

if TYPE_CHECKING:
    import pandas

__all__ = [
    "Answer",
    "BadInput",
    "Case",
    "Finding",
    "FirstbadError",
    "NoxCell",
    "Outcome",
    "Probe",
    "Ran",
    "Search",
    "Selection",
    "Settings",
    "Trouble",
    "Verdict",
    "bisect",
    "blame",
    "command_case",
    "find_case",
    "nox_cells",
    "results",
    "run",
]


def results(matrix: str | None = None, store: Path | None = None) -> "pandas.DataFrame":
    """The newest run of one matrix, by its name, or of all: a row for each cell."""
    from orchestrator.report.frame import results_frame

    with Store(store, create=False) as opened:
        return results_frame(opened, matrix)
