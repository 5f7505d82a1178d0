"""Find the newest stack on which every case passes, and the command that installs it."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.model.cell import ABSENT, SETTING_AXES
from orchestrator.model.phrases import counted, listed
from orchestrator.model.run import Entry
from orchestrator.model.versions import is_version
from orchestrator.report.cell_styles import State, state
from orchestrator.report.order import oldest_first
from orchestrator.report.publication import Table

_UNMEASURED = {State.SKIP, State.ERROR, State.NOT_RUN}


@dataclass(frozen=True)
class Stack:
    values: dict[str, str]
    proven: bool
    """This is True if every case was measured on the stack. If not, it is only the newest on which nothing failed."""
    install: str | None
    caveats: tuple[str, ...]

    @property
    def title(self) -> str:
        if self.proven:
            return "Newest stack on which every case passes"
        return "Newest stack with no failure, though not fully measured"


def newest_stack(table: Table) -> Stack | None:
    """Return the stack, or None if nothing passes or every stack has a failing, flaky or uninstallable cell."""
    axes = _stack_axes(table)
    cells: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry in table.run.entries:
        cells[tuple(entry.cell[axis] for axis in axes)].append(entry)
    ranks = [_ranks(axis, [*table.run.axes[axis], *(key[n] for key in cells)]) for n, axis in enumerate(axes)]
    hopeful = sorted(
        (key for key, entries in cells.items() if set(map(state, entries)) <= {State.PASS, *_UNMEASURED}),
        key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)],
        reverse=True,
    )
    gaps = {key: _gaps(cells[key], table) for key in hopeful}
    tried = [key for key in hopeful if State.PASS in map(state, cells[key])]
    if not tried:
        return None
    best = min(tried, key=lambda key: len(gaps[key]))

    values = {axis: best[axes.index(axis)] for axis in table.run.axes if axis in axes}
    caveats = [f"Not measured on it: {listed(gaps[best])}."] if gaps[best] else []
    if table.run.shard:
        caveats.append("Some shards of this run are missing, and their cells are not counted.")
    if table.run.part:
        caveats.append("Only part of the matrix has been run.")
    if newer := hopeful.index(best):
        caveats.append(f"{counted(newer, 'newer stack')} had no failure either, but went partly unmeasured.")
    locks = [entry.probe.lock for entry in cells[best] if entry.probe and entry.probe.lock]
    if forced := sorted({name for lock in locks for name in lock.overridden}):
        caveats.append(f"It was installed by overriding the declared bounds on {listed(forced)}.")
    return Stack(
        values, not (gaps[best] or table.run.shard or table.run.part), _install(values), tuple(caveats)
    )


def _stack_axes(table: Table) -> list[str]:
    """Return the package axes and then the setting axes.

    Case parameters are left out. A run does not say which axes are parameters, so they are recognised by being in
    no lock.
    """
    entries = table.run.entries
    shared = [axis for axis in table.run.axes if all(axis in entry.cell for entry in entries)]
    locks = [entry.probe.lock for entry in entries if entry.probe and entry.probe.lock]

    def is_package(axis: str) -> bool:
        name = canonicalize_name(axis)
        return set(table.run.axes[axis]) == {ABSENT} or any(name in lock.versions for lock in locks)

    packages = [axis for axis in shared if axis not in SETTING_AXES and is_package(axis)]
    return [*packages, *(axis for axis in shared if axis in SETTING_AXES)]


def _ranks(axis: str, values: list[str]) -> dict[str, int]:
    # Builds and sets of variables have no age, so the one that the matrix lists first is preferred.
    order = list(dict.fromkeys(values))[::-1] if axis in ("cuda", "env") else oldest_first(values)
    return {value: rank for rank, value in enumerate(order)}


def _gaps(entries: list[Entry], table: Table) -> list[str]:
    reasons = {entry.case: state(entry).label for entry in entries if state(entry) in _UNMEASURED}
    present = {entry.case for entry in entries}
    reasons |= {case: "no such cell" for case in table.run.cases | table.cases if case not in present}
    return [f"{case} ({reason})" for case, reason in reasons.items()]


def _install(values: dict[str, str]) -> str | None:
    pins = [
        f"{axis}=={value}" if is_version(value) else f"{axis} @ {value}"
        for axis, value in values.items()
        if axis not in SETTING_AXES and value != ABSENT
    ]
    cuda = values.get("cuda", "default")
    backend = [] if cuda == "default" else ["--torch-backend", cuda]
    return shlex.join(["uv", "pip", "install", *pins, *backend]) if pins else None
