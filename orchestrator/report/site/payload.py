"""Build the data from which the page's script draws grids and cells. A repeated value is stored once."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.matrix.compare import Shift
from orchestrator.model.cell import ABSENT, describe
from orchestrator.model.lock import Lock
from orchestrator.model.observation import WHOLE_RUN
from orchestrator.model.phrases import listed
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry
from orchestrator.model.versions import is_version, oldest_first
from orchestrator.report.cell_styles import CellStyle, State, cell_style, state
from orchestrator.report.grid import CaseGrid, headings
from orchestrator.report.news import Link, cell_links
from orchestrator.report.publication import Publication, SuiteSummary, Table
from orchestrator.report.stack import BlockedStack, Stack

HOST_AXIS = "host kind"
"""No package or parameter can have this name."""
NO_HOST = "no host"

_Standing = tuple[str, str]
"""Whether a test's failure is `new` or `known`, and why."""
_TestsByError = tuple[tuple[str, tuple[str, ...]], ...]


def cell_key(matrix: str, entry: Entry) -> str:
    """Return the name of a cell in the page's address. It stays the same from run to run."""
    return digest(matrix, entry.place)[:10]


class Payload:
    def __init__(self, publication: Publication, logs: Collection[str]) -> None:
        self._publication, self._legend = publication, publication.legend
        self._logs = logs
        self._pools: dict[str, dict[Any, int]] = {
            name: {} for name in ("looks", "errors", "locks", "pins", "texts", "words", "suites", "links")
        }
        self._lock_numbers: dict[int, int] = {}
        self._cases: dict[str, Any] = {}
        self._stacks: dict[str, Any] = {}

    def add_stacks(
        self, key: str, prefix: str, stacks: Sequence[Stack], blocked: Sequence[BlockedStack], table: Table
    ) -> None:
        """Add the stacks that a reader can choose from. In the address, the names of the axes follow `prefix`."""
        every = [*(stack.values for stack in stacks), *(stack.values for stack in blocked)]
        axes = {
            axis: list(dict.fromkeys([*table.run.axes[axis], *(values[axis] for values in every)]))
            for axis in every[0]
        }

        def place(values: Mapping[str, str]) -> list[int]:
            return [choices.index(values[axis]) for axis, choices in axes.items()]

        self._stacks[key] = {
            "prefix": prefix,
            "axes": [
                {"name": axis, "values": values, "headings": headings(axis, values)}
                for axis, values in axes.items()
            ],
            "stacks": [
                {
                    "at": place(stack.values),
                    "also": [pair for pair in stack.shown.items() if pair[0] not in axes],
                    "title": self._number("texts", stack.title),
                    "instructions": self._number("texts", stack.instructions),
                    "install": [self._number("words", word) for word in stack.install.split(" ")]
                    if stack.install
                    else [],
                    "caveats": [self._number("texts", caveat) for caveat in stack.caveats],
                }
                for stack in stacks
            ],
            "blocked": [
                {
                    "at": place(stack.values),
                    "cells": [cell_key(table.run.matrix, cell) for cell in stack.cells],
                }
                for stack in blocked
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
            shift = shifts.get(id(entry)) or Shift(None, entry)
            if entry.probe:
                cell |= self._probe(entry.probe)
            if entry.mark:
                cell |= self._causes(shift, table, is_new=id(entry) in new)
            if is_news := id(entry) in new and bool(table.previous):
                cell["broke"] = True
            if remarks := list(_remarks(entry, is_news=is_news, is_suite="suite" in cell)):
                cell["remarks"] = [self._number("texts", remark) for remark in remarks]
            if table.previous and shift.moves:
                other = shift.neighbour
                title = (
                    f"What differs from {describe(other.cell)}" if other else "Moved since its last result"
                )
                cell["moved"] = [
                    self._number("texts", text) for text in (title, "\n".join(map(str, shift.moves)))
                ]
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
        text = self._legend.quote(seen.signature) if seen.signature else ""
        letter = self._legend.letter(seen.signature)
        return self._number("looks", (seen.state.key, letter, text, seen.overridden, seen.stale, score))

    def _causes(self, shift: Shift, table: Table, *, is_new: bool) -> dict[str, int]:
        """Return the finding that explains a failing cell, or its failing tests with the finding for each."""
        links = cell_links(shift, table, self._publication, is_new=is_new)
        if not (suite := table.suite(shift.after)):
            return {"link": self._link(next(iter(links.values())))} if links else {}
        groups = tuple(
            (*standing, self._link(link) if link else None, errors)
            for standing, link, errors in _tests(suite, shift, links, is_compared=bool(table.previous))
        )
        return {"suite": self._number("suites", (suite.is_cut_short, groups))}

    def _link(self, link: Link) -> int:
        return self._number("links", (link.label, link.page, link.sentence))

    def _probe(self, probe: Probe) -> dict[str, Any]:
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
        if probe.reason:
            facts["reason"] = self._number("texts", probe.reason)
        if error := probe.signature:
            stack = tuple((frame.path, frame.line, frame.function) for frame in error.frames)
            facts["error"] = self._number(
                "errors", (error.printed or error.text, tuple(error.quoted(error.tests)), stack)
            )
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


def _tests(
    suite: SuiteSummary, shift: Shift, links: Mapping[str, Link], *, is_compared: bool
) -> Iterator[tuple[_Standing, Link | None, _TestsByError]]:
    """Group a cell's failing tests by whether they are new, by their cause, and by their error. The new come first."""
    entry = shift.after
    groups: dict[tuple[_Standing, Link | None], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for test, error, line in suite.failures:
        if entry.known or line in entry.declared_tests:
            reason = entry.declared_tests.get(line, entry.remark)
            standing = "known", f"Declared{f': {reason}' if reason else '.'}"
        elif not is_compared:
            standing = "", ""
        else:
            standing = ("new", "") if line in shift.new else ("known", "It failed in an earlier run.")
        groups[standing, links.get(line) or links.get(WHOLE_RUN)][error].append(test)
    for standing, link in sorted(groups, key=lambda group: (group[0][0] == "known", not group[1])):
        by_size = sorted(groups[standing, link].items(), key=lambda pair: -len(pair[1]))
        yield standing, link, tuple((error, tuple(tests)) for error, tests in by_size)


def _remarks(entry: Entry, *, is_news: bool, is_suite: bool) -> Iterator[str]:
    """Yield what a cell's panel says first. The tests of a suite each say whether they are new or declared."""
    probe, now, reason = entry.probe, state(entry), f": {entry.remark}" if entry.remark else "."
    if not probe:
        yield "The run ended before it reached this cell."
        return
    yield from filter(None, [probe.reason, *probe.warnings])
    if entry.stale:
        yield "This result is stale. It is from an earlier run, as the shard that has this cell is missing."
    if is_news and not is_suite:
        yield "This failure is new since the last run."
    if now is State.FLAKY:
        yield f"The same lock has both passed and failed. This time it {'failed' if entry.failure else 'passed'}."
    if now is State.ERROR:
        yield "An error on our side says nothing about these versions."
    if entry.known and not is_suite:
        yield f"Declared as known{reason}"
    elif entry.declared and now is State.PASS:
        yield f"It passes, though it is declared to fail{reason}"
    elif entry.declared and entry.failure and not (entry.known or entry.declared_tests):
        yield f"The failure that is declared for this cell is another one{reason}"
    if probe.lock and probe.lock.overridden:
        yield f"Installed by overriding the declared bounds on {listed(probe.lock.overridden)}."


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
