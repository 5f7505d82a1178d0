"""Read a matrix's stored runs as one series, in which the shards of a night make one run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path

from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.outcome import Outcome
from orchestrator.model.run import Entry, Place, Run
from orchestrator.spec.matrix import find_matrix, name_in
from orchestrator.store.store import Store

LONGEST_PAUSE = timedelta(hours=12)
"""A shard that starts this long after the one before it belongs to another night."""
_SLACK = timedelta(minutes=5)


def joined_runs(store: Store, matrix: str) -> Iterator[Run]:
    """Yield a matrix's runs, newest first, with shards joined. A run that lacks a shard keeps its `shard` set.

    A partial run counts only for later runs of the same `part`. That way it does not replace the full table, and a
    failure that it saw is still new to the next full run. Here, partial runs are used until there is a full one.
    """
    return _read(store, _nights(_series(store, matrix, None)))


def runs_before(store: Store, run: Run) -> Iterator[Run]:
    """Yield the runs before one that is not stored yet, newest first. The other shards of its night are left out."""
    return _read(store, _nights([*_series(store, run.matrix, run.part), run])[:-1])


def newest_run(store: Store, matrix: str) -> Run:
    runs = joined_runs(store, matrix)
    return with_stale_cells(next(runs), runs)


def with_stale_cells(run: Run, earlier: Iterable[Run]) -> Run:
    """If a run lacks a shard, add the cells that it lacks as the earlier runs had them, marked as stale."""
    if run.shard is None:
        return run
    entries = {entry.place: entry for entry in run.entries}
    shapes = {(entry.case, frozenset(entry.cell)) for entry in run.entries}
    unseen = run.cases.keys() - {case for case, _ in shapes}
    for older in earlier:
        for entry in older.entries:
            fits = entry.case in unseen or (entry.case, frozenset(entry.cell)) in shapes
            if fits and all(value in run.axes.get(axis, ()) for axis, value in entry.cell.items()):
                entries.setdefault(entry.place, replace(entry, stale=True))
        if older.shard is None:
            break
    return replace(run, entries=_in_order(entries.values(), run))


def filled(runs: Iterator[Run]) -> Run | None:
    """Return the first of these runs. A cell that has no result there takes the newest one from the other runs."""
    newest = next(runs, None)
    if newest is None:
        return None
    entries: dict[Place, Entry] = {}
    wanted: set[Place] = set()
    postponed: set[str] = set()
    lacks_cells = True
    for run in chain([newest], runs):
        older = {entry.place: entry for entry in run.entries}
        if lacks_cells:
            added = {place: entry for place, entry in older.items() if place not in entries}
            entries |= added
            wanted |= added.keys()
            marks = {entry.mark for entry in added.values()}
            postponed.update(run.postponed if run is newest else marks.intersection(run.postponed))
        found = {place for place in wanted & older.keys() if _has_result(older[place])}
        entries.update({place: older[place] for place in found})
        wanted -= found
        if run.shard is None:
            wanted &= older.keys()
            lacks_cells = False
        if not (wanted or lacks_cells):
            break
    return replace(newest, entries=tuple(entries.values()), postponed=tuple(sorted(postponed)))


def _series(store: Store, matrix: str, part: str | None) -> list[Run]:
    """Return the outlines of the runs that count, oldest first."""
    every = store.run_outlines(matrix)[::-1]
    return [run for run in every if run.part in ("", part)] or (every if part is None else [])


def _nights(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs, given oldest first, into the nights that they belong to."""
    nights: list[list[Run]] = []
    for position, run in enumerate(runs):
        if not (nights and _continues(nights[-1], run)) or _starts_over(nights, runs[position:]):
            nights.append([])
        nights[-1].append(run)
    return nights


def _continues(night: Sequence[Run], run: Run) -> bool:
    last = night[-1]
    if not (run.shard and last.shard and run.shard[1] == last.shard[1]):
        return False
    if run.batch or last.batch:
        return run.batch == last.batch
    return run.started - last.started < LONGEST_PAUSE and all(other.shard != run.shard for other in night)


def _starts_over(nights: Sequence[Sequence[Run]], coming: Sequence[Run]) -> bool:
    """Return whether all the shards now run in order, as they used to, though the last night lacks shard 1."""
    first = coming[0]
    assert first.shard
    in_order = [(index + 1, first.shard[1]) for index in range(first.shard[1])]
    again = coming[: len(in_order)]
    if (
        first.batch
        or len(nights) < 2
        or any([run.shard for run in night] != in_order for night in (nights[-2], again))
    ):
        return False
    return again[-1].started - first.started < first.started - nights[-1][-1].started + _SLACK


def _read(store: Store, nights: Sequence[Sequence[Run]]) -> Iterator[Run]:
    for night in reversed(nights):
        # A shard that was run again in the same batch replaces its first attempt.
        shards = {outline.shard: outline for outline in night}
        yield _join([store.whole_run(outline) for outline in shards.values()], night[0])


def _has_result(entry: Entry) -> bool:
    return entry.outcome not in (None, Outcome.ERROR)


def _join(shards: Sequence[Run], first: Run) -> Run:
    """Join shards into one run, with the id and the time of the first. If two hold the same cell, the newer wins."""
    newest, *rest = runs = sorted(shards, key=lambda run: run.started, reverse=True)
    complete = newest.shard is None or len(runs) == newest.shard[1]
    run = replace(newest, id=first.id, started=first.started, shard=None if complete else newest.shard)
    if not rest:
        return run
    axes: dict[str, tuple[str, ...]] = {}
    for shard in runs:
        for axis, values in shard.axes.items():
            axes[axis] = tuple(dict.fromkeys((*axes.get(axis, ()), *values)))
    run = replace(run, axes=axes, cases={name: about for run in runs for name, about in run.cases.items()})
    entries = {entry.place: entry for shard in reversed(runs) for entry in shard.entries}
    return replace(
        run,
        entries=_in_order(entries.values(), run),
        findings=tuple(finding for shard in runs for finding in shard.findings),
        postponed=tuple(sorted({mark for shard in runs for mark in shard.postponed})),
        overlong=tuple(dict.fromkeys(place for shard in runs for place in shard.overlong)),
    )


def _in_order(entries: Iterable[Entry], run: Run) -> tuple[Entry, ...]:
    """Sort cells as a run without shards lists them."""
    cases = {name: rank for rank, name in enumerate(run.cases)}
    ranks = {axis: {value: rank for rank, value in enumerate(values)} for axis, values in run.axes.items()}

    def position(entry: Entry) -> list[int]:
        along = (rank.get(entry.cell.get(axis, ""), 0) for axis, rank in ranks.items())
        return [cases.get(entry.case, 0), *along]

    return tuple(sorted(entries, key=position))


def matrix_name(store: Store, given: str | Path) -> str:
    """Return a stored matrix's name, given that name or anything that `firstbad run` accepts."""
    known, name = store.matrices(), str(given)
    if name not in known:
        try:
            name = name_in(find_matrix(given))
        except BadInput:
            if Path(given).suffix == ".toml":
                raise
    if name not in known:
        others = f" It has: {', '.join(known)}." if known else " Use `firstbad run` first."
        raise BadInput(f"The store has no run of a matrix called {name}.{nearest(name, known) or others}")
    return name
