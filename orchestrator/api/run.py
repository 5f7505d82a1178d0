"""`firstbad run`: run a matrix, and compare it with the run before."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement

from orchestrator.matrix.cells import misspelt_rules, run_cells
from orchestrator.matrix.compare import Comparison, compare, incompleteness
from orchestrator.matrix.expand import Axes, expand
from orchestrator.matrix.history import History
from orchestrator.matrix.selection import Selection, narrowed, shard_of
from orchestrator.matrix.series import runs_before
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled, Trouble
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.model.run import About, Run
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.matrix import Matrix, read_matrix
from orchestrator.store.store import new_id
from orchestrator.system import process

LISTING_GRACE = 5.0
"""Listing the cells may overrun `max_time` by this many seconds, since without them there is nothing to report."""


@dataclass(frozen=True)
class Ran:
    """What a run of a matrix came to."""

    run: Run
    comparison: Comparison
    """Against the run before."""
    probes: tuple[Probe, ...]
    first: bool
    """Whether there was no run before."""
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """The hosts that could not be used, each with the reason."""

    def failed(self, on: Literal["any", "new"] = "any") -> bool:
        """Return whether a cell fails that is not declared `known`. With `new`, its failure must be new too."""
        if on == "new" or self.comparison.newly_failing:
            return bool(self.comparison.newly_failing)
        return any(entry.outcome is Outcome.FAIL and not entry.known for entry in self.run.entries)

    @property
    def incomplete(self) -> str | None:
        """Say why this result is incomplete, if it is."""
        return incompleteness(self.run, self.comparison)


def run(
    matrix: Matrix | Path | str,
    *,
    select: Selection | None = None,
    max_time: float | None = None,
    bisect_new: bool = False,
    settings: Settings | None = None,
) -> Ran:
    """Run the cells that have no stored result. After `max_time` seconds, the rest are marked as not run."""
    select, started = select or Selection(), datetime.now(UTC)
    matrix, settings = _read(matrix, select), settings or Settings()
    max_time = settings.max_time if max_time is None else max_time
    with open_runner(settings, matrix.cases) as runner:
        # Asked before the files are copied, as a commit may land while the cells run.
        commit = None if all(map(_is_shipped, matrix.cases)) else _commit_of(matrix.root)
        axes, cells = _cells_in_time(runner, matrix, select, started, max_time)
        about = {case.name: _about(case, cells, matrix.root) for case in matrix.cases}
        result = Run(new_id(), matrix.name, started, axes, (), about, matrix.spec, commit, select.shard)
        result = replace(result, part=select.part, batch=select.batch)
        history = History(runner.store, runs_before(runner.store, result))
        before = history.last
        with runner.time_limit(_left(started, max_time)):
            drift = None
            if any(case.compare for case in matrix.cases):
                from orchestrator.matrix.drift import Drift

                drift = Drift(runner, matrix, cells)
            entries, overlong = run_cells(runner, cells, before, max_time)
            entries = drift.judged(entries) if drift else entries
            for remark in misspelt_rules(cells, entries) if not select.part else ():
                runner.note(remark)
            postponed = before.postponed if before else ()
            result = replace(result, entries=entries, postponed=postponed, overlong=overlong)
            comparison = compare(history, result)
            if bisect_new:
                from orchestrator.matrix.nightly import explained

                result = explained(runner, result, history, comparison, cells)
        runner.store.add_run(result)
        return Ran(result, comparison, runner.probes, before is None, runner.set_aside)


def preview_run(
    matrix: Matrix | Path | str, *, select: Selection | None = None, settings: Settings | None = None
) -> Preview:
    """Resolve every cell, and install nothing."""
    select = select or Selection()
    matrix = _read(matrix, select)
    with open_runner(settings or Settings(), matrix.cases) as runner:
        return preview(runner, _cells(runner, matrix, select)[1])


def _read(matrix: Matrix | Path | str, select: Selection) -> Matrix:
    return narrowed(matrix if isinstance(matrix, Matrix) else read_matrix(matrix), select)


def _about(case: Case, cells: list[Cell], root: Path) -> About:
    """Describe a case, with what its install command needs to know and no lock tells."""
    extras = (line for cell in cells if cell.case.name == case.name for line in cell.extra)
    places = [Path(split_extras(line)[0]) for line in case.requirements if Path(line).is_absolute()]
    paths = [
        f"./{place.relative_to(root)}".removesuffix("/.") for place in places if place.is_relative_to(root)
    ]
    lines = dict.fromkeys([*case.requirements, *extras])
    addressed = [name for line in lines if (name := name_of(line)) and Requirement(line).url]
    return About(case.summary, case.source, tuple(paths), tuple(addressed))


def _is_shipped(case: Case) -> bool:
    """Return whether none of the user's code is in it."""
    return case.shipped and not any(Path(line).is_absolute() for line in case.requirements)


def _cells(runner: Runner, matrix: Matrix, select: Selection) -> tuple[Axes, list[Cell]]:
    axes, cells = expand(runner, matrix)
    return axes, shard_of(cells, *select.shard) if select.shard else cells


def _cells_in_time(
    runner: Runner, matrix: Matrix, select: Selection, started: datetime, max_time: float | None
) -> tuple[Axes, list[Cell]]:
    try:
        with runner.time_limit(_left(started, max_time, LISTING_GRACE)):
            return _cells(runner, matrix, select)
    except Cancelled:
        silent = "".join(f" {url} did not answer." for url in runner.catalog.pages.unanswered[:1])
        raise Trouble(f"Time ran out before the matrix's versions were listed.{silent}") from None


def _left(started: datetime, limit: float | None, grace: float = 0.0) -> float | None:
    return None if limit is None else limit + grace - (datetime.now(UTC) - started).total_seconds()


def _commit_of(root: Path) -> str | None:
    commit = process.ask(
        "git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"
    )
    return commit.strip() if commit else None
