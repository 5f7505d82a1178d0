"""Put the newest results in a pandas DataFrame."""

from collections.abc import Sequence

import pandas as pd

from orchestrator.matrix.series import newest_run
from orchestrator.model.run import Run
from orchestrator.report.formats.json_objects import entry_json
from orchestrator.report.publication import chosen_matrices
from orchestrator.store.store import Store

LEADING = ("matrix", "case")
TRAILING = (
    *("outcome", "signature", "mark", "reason", "declared", "known", "remark", "flaky", "overridden"),
    *("probe", "measured", "seconds", "host", "host_kind", "commit", "stale"),
)


def results_frame(store: Store, matrix: str | None = None) -> pd.DataFrame:
    """Return a row for each cell of each matrix's newest run, with a column for each axis. Nothing is scrubbed."""
    return runs_frame([newest_run(store, name) for name in chosen_matrices(store, matrix)])


def runs_frame(runs: Sequence[Run]) -> pd.DataFrame:
    axes = dict.fromkeys(axis for run in runs for axis in run.axes)
    rows = []
    for run in runs:
        for entry in run.entries:
            axes.update(dict.fromkeys(entry.cell))
            row = entry_json(entry)
            row.update(matrix=run.matrix, commit=run.commit, overridden=" ".join(row["overridden"]) or None)
            rows.append(row | {_column(axis): value for axis, value in entry.cell.items()})
    frame = pd.DataFrame(rows, columns=[*LEADING, *map(_column, axes), *TRAILING])
    frame["measured"] = pd.to_datetime(frame["measured"], utc=True, format="ISO8601")
    return frame.astype({"seconds": float, "declared": bool, "known": bool, "flaky": bool, "stale": bool})


def _column(axis: str) -> str:
    return f"axis:{axis}" if axis in (*LEADING, *TRAILING) else axis
