"""Build the data from which the page's script draws grids and cells. A repeated value is stored once."""

import shlex
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.matrix.compare import Shift
from orchestrator.model.cell import ABSENT
from orchestrator.model.lock import Lock
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry
from orchestrator.model.versions import is_version, oldest_first
from orchestrator.report.cell_styles import CellStyle, State, cell_style
from orchestrator.report.grid import CaseGrid, headings
from orchestrator.report.news import finding_of
from orchestrator.report.publication import Publication, Table, finding_page
from orchestrator.report.stack import Stack
from orchestrator.report.text.findings import headline

HOST_AXIS = "host kind"
"""No package or parameter can have this name."""
NO_HOST = "no host"


def cell_key(matrix: str, entry: Entry) -> str:
    """Return the name of a cell in the page's address. It stays the same from run to run."""
    return digest(matrix, entry.place)[:10]


class Payload:
    def __init__(self, publication: Publication, logs: Collection[str]) -> None:
        self._publication, self._legend = publication, publication.legend
        self._logs = logs
        self._pools: dict[str, dict[Any, int]] = {
            name: {} for name in ("looks", "errors", "locks", "pins", "texts", "words", "suites", "findings")
        }
        self._lock_numbers: dict[int, int] = {}
        self._cases: dict[str, Any] = {}
        self._stacks: dict[str, Any] = {}

    def add_stacks(self, key: str, prefix: str, stacks: Sequence[Stack], table: Table) -> None:
        """Add the stacks that a reader can choose from. In the address, the names of the axes follow `prefix`."""
        axes = {
            axis: list(dict.fromkeys([*table.run.axes[axis], *(stack.values[axis] for stack in stacks)]))
            for axis in stacks[0].values
        }
        self._stacks[key] = {
            "prefix": prefix,
            "axes": [
                {"name": axis, "values": values, "headings": headings(axis, values)}
                for axis, values in axes.items()
            ],
            "stacks": [
                {
                    "at": [values.index(stack.values[axis]) for axis, values in axes.items()],
                    "python": stack.python,
                    "title": self._number("texts", stack.title),
                    "instructions": self._number("texts", stack.instructions),
                    "install": [self._number("words", word) for word in stack.install.split(" ")]
                    if stack.install
                    else [],
                    "caveats": [self._number("texts", caveat) for caveat in stack.caveats],
                }
                for stack in stacks
            ],
        }

    def add_case(self, key: str, case: str, grid: CaseGrid, table: Table) -> None:
        run = table.run
        entries = {n: entry for n, entry in enumerate(run.entries) if entry.case == case}
        axes = {**grid.axes, **{axis: (value,) for axis, value in grid.fixed.items()}}
        axes = {axis: axes[axis] for axis in [*run.axes, *axes] if axis in axes}
        kinds = dict.fromkeys(map(_host_kind, entries.values()))
        if len(kinds.keys() - {NO_HOST}) > 1:
            axes[HOST_AXIS] = tuple(sorted(kinds, key=lambda kind: (kind == NO_HOST, kind)))
        ranks = {axis: {value: n for n, value in enumerate(values)} for axis, values in axes.items()}
        comparison = replace(table.comparison, already_seen=())
        shifts = {id(shift.after): shift for shifts in vars(comparison).values() for shift in shifts}
        new = {id(shift.after) for shift in comparison.newly_failing}

        cells = []
        for position, entry in entries.items():
            values = entry.cell | {HOST_AXIS: _host_kind(entry)}
            cell: dict[str, Any] = {
                "key": cell_key(run.matrix, entry),
                "at": [rank[values.get(axis, ABSENT)] for axis, rank in ranks.items()],
                "look": self._look(cell_style(entry), table.score(entry)),
                "past": [self._look(past.looks[position]) for past in table.history],
            }
            if entry.probe:
                cell |= self._probe(entry.probe, entry.remark)
            if entry.failure:
                cell |= self._causes(
                    shifts.get(id(entry)) or Shift(None, entry), table, is_new=id(entry) in new
                )
            if id(entry) in new and table.previous:
                cell["broke"] = True
            if entry.declared:
                cell["declared"] = True
            if (shift := shifts.get(id(entry))) and table.previous and shift.moves:
                cell["moved"] = self._number("texts", "\n".join(map(str, shift.moves)))
                cell["neighbour"] = shift.neighbour is not None
            cells.append(cell)

        self._cases[key] = {
            "name": case,
            "command": f"firstbad run {_path(run.spec or run.matrix)} --case {shlex.quote(case)}",
            "axes": [_axis(axis, values) for axis, values in axes.items()],
            "rows": grid.row_axis,
            "columns": grid.column_axis,
            "runs": [run.started.timestamp(), *(past.started.timestamp() for past in table.history)],
            "cells": cells,
        }

    def data(self) -> dict[str, Any]:
        states = [{"key": state.key, "glyph": state.glyph, "label": state.label} for state in State]
        return {"states": states, "cases": self._cases, "stacks": self._stacks} | {
            name: list(pool) for name, pool in self._pools.items()
        }

    def _number(self, pool: str, value: Hashable) -> int:
        return self._pools[pool].setdefault(value, len(self._pools[pool]))

    def _look(self, seen: CellStyle | None, score: str = "") -> int | None:
        if seen is None:
            return None
        text = seen.signature.text if seen.signature else ""
        letter = self._legend.letter(seen.signature)
        return self._number("looks", (seen.state.key, letter, text, seen.overridden, seen.stale, score))

    def _causes(self, shift: Shift, table: Table, *, is_new: bool) -> dict[str, int]:
        """Return the finding that explains a failing cell, and its failing tests grouped by cause."""
        facts = {}
        finding = finding_of(shift, table, self._publication, is_new=is_new)
        if finding:
            facts["finding"] = self._number("findings", (finding_page(finding), headline(finding)))
        if suite := table.suite(shift.after):
            facts["suite"] = self._number("suites", (suite.is_cut_short, suite.by_cause(finding)))
        return facts

    def _probe(self, probe: Probe, remark: str) -> dict[str, Any]:
        toolkit = f"CUDA toolkit {probe.toolkit}" if probe.toolkit else ""
        host = " · ".join(filter(None, [probe.host, str(probe.kind or ""), toolkit]))
        facts: dict[str, Any] = {
            "id": probe.id,
            "when": round(probe.started.timestamp()),
            "seconds": round(probe.seconds, 1),
            "host": self._number("texts", host),
        }
        if probe.id in self._logs:
            facts["log"] = True
        if said := "\n".join(
            filter(None, [probe.reason, remark and f"Declared as known: {remark}", *probe.warnings])
        ):
            facts["said"] = self._number("texts", said)
        if error := probe.signature:
            stack = tuple((frame.path, frame.line, frame.function) for frame in error.frames)
            facts["error"] = self._number("errors", (error.printed or error.text, error.tests, stack))
        if probe.lock:
            if id(probe.lock) not in self._lock_numbers:
                self._lock_numbers[id(probe.lock)] = self._lock(probe.lock)
            facts["lock"] = self._lock_numbers[id(probe.lock)]
        return facts

    def _lock(self, lock: Lock) -> int:
        image = f"{lock.image.reference} ({lock.image.digest[:19]})" if lock.image else ""
        as_of = f"as of {lock.as_of:%Y-%m-%d}" if lock.as_of else ""
        about = " · ".join(filter(None, [f"Python {lock.python}", lock.platform, lock.cuda, image, as_of]))
        hashes = {dist.name: dist.hash[:12] for dist in lock.distributions}
        pins = tuple(
            self._number("pins", (name, version, hashes.get(name, "in the image")))
            for name, version in sorted(lock.versions.items())
        )
        return self._number("locks", (self._number("texts", about), lock.overridden, pins))


def _host_kind(entry: Entry) -> str:
    return str(entry.probe.kind) if entry.probe and entry.probe.kind else NO_HOST


def _axis(name: str, values: tuple[str, ...]) -> dict[str, Any]:
    versions = tuple(filter(is_version, values))
    in_order = oldest_first(versions) in (versions, versions[::-1])
    return {
        "name": name,
        "values": values,
        "headings": headings(name, values),
        "ranged": [in_order and value in versions for value in values],
        "flags": None
        if name == HOST_AXIS
        else [f"--cell {shlex.quote(f'{name}={value}')}" for value in values],
    }


def _path(path: str) -> str:
    """Quote a path for the shell, so that `~` still expands and a leading `-` is not read as an option."""
    path = f"./{path}" if path.startswith("-") else path
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
