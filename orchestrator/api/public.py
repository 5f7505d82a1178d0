"""The Python API, which `orchestrator` exports."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestrator.api.asking import Answer
from orchestrator.api.bisect import bisect, bisect_pairs
from orchestrator.api.blame import blame, blame_revisions
from orchestrator.api.bounds import bounds
from orchestrator.api.run import Ran, preview_run, run
from orchestrator.api.upgrade import upgrade
from orchestrator.api.verify import Verified, verify
from orchestrator.matrix.compare import Comparison
from orchestrator.matrix.nox_cells import NoxCell, nox_cells, nox_parametrize
from orchestrator.matrix.selection import Selection
from orchestrator.matrix.series import matrix_name
from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput, Declined, FirstbadError, Trouble
from orchestrator.model.events import Activity, Event, Note, Probed, Remaining, Settled
from orchestrator.model.finding import Finding, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Quantity
from orchestrator.model.run import Entry, Run
from orchestrator.model.upgrade import Upgrade
from orchestrator.questions.locate.releases import Search
from orchestrator.report.text.findings import headline
from orchestrator.runner.preview import Preview
from orchestrator.runner.settings import Settings
from orchestrator.spec.case import command_case, find_case
from orchestrator.spec.own_project import OwnProject
from orchestrator.store.store import Store

if TYPE_CHECKING:
    import pandas

__all__ = [
    "Activity",
    "Answer",
    "BadInput",
    "Case",
    "Comparison",
    "Declined",
    "Entry",
    "Event",
    "Finding",
    "FirstbadError",
    "Note",
    "NoxCell",
    "Outcome",
    "OwnProject",
    "Preview",
    "Probe",
    "Probed",
    "Quantity",
    "Ran",
    "Remaining",
    "Run",
    "Search",
    "Selection",
    "Settings",
    "Settled",
    "Trouble",
    "Upgrade",
    "Verdict",
    "Verified",
    "bisect",
    "bisect_pairs",
    "blame",
    "blame_revisions",
    "bounds",
    "command_case",
    "find_case",
    "headline",
    "nox_cells",
    "nox_parametrize",
    "preview_run",
    "publish",
    "render",
    "results",
    "run",
    "upgrade",
    "verify",
]


def results(matrix: str | Path | None = None, store: Path | None = None) -> "pandas.DataFrame":
    """Return the newest run of one matrix, or of all, with a row for each cell. Nothing is scrubbed."""
    from orchestrator.report.formats.frame import results_frame

    with Store(store, create=False) as opened:
        return results_frame(opened, matrix_name(opened, matrix) if matrix else None)


def render(
    format: Literal["markdown", "csv", "json", "junit", "badge"],
    matrix: str | Path | None = None,
    store: Path | None = None,
) -> str:
    """Return what `firstbad report --format` prints."""
    from orchestrator.report.formats.render import render

    with Store(store, create=False) as opened:
        return render(opened, format, matrix_name(opened, matrix) if matrix else None)


def publish(
    out: Path | str,
    matrix: str | Path | None = None,
    store: Path | None = None,
    *,
    with_logs: bool = False,
    url: str | None = None,
) -> Path:
    """Write the site into a folder, and give the path of its first page."""
    from orchestrator.report.site.pages import write_site

    with Store(store, create=False) as opened:
        return write_site(opened, Path(out), matrix_name(opened, matrix) if matrix else None, with_logs, url)
