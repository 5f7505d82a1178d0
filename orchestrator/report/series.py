"""Read a matrix's stored runs as one series, with shards joined and gaps filled from earlier runs."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.model.outcome import Outcome
from orchestrator.model.run import Entry, Place, Run
from orchestrator.store.store import Store

_BETWEEN_SHARD_IDS = "+"


def latest_runs(store: Store, matrix: str) -> tuple[Run | None, Run | None]:
    """Return the newest run, and the baseline to compare it with."""
    runs = joined_runs(store, matrix)
    return next(runs, None), filled(runs)


def baseline(store: Store, matrix: str, part: str = "") -> Run | None:
    """Return the baseline for a run that is not stored yet."""
    return filled(joined_runs(store, matrix, part))


def joined_runs(store: Store, matrix: str, part: str | None = None) -> Iterator[Run]:
    """Yield a matrix's runs, newest first, with shards joined. A run that lacks a shard keeps its `shard` set.

    A partial run counts only for later runs of the same `part`. That way it does not replace the full table, and a
    failure that it saw is still new to the next full run. If `part` is None, partial runs are used until there is a
    full one.
    """
    rounds: list[dict[int, Run]] = []
    count = 0
    for run in _series(store, matrix, part):
        index, of = run.shard or (1, 1)
        if of != count:
            yield from (_join(shards, count) for shards in rounds)
            rounds, count = [], of
        if all(index in shards for shards in rounds):
            rounds.append({})
        next(shards for shards in rounds if index not in shards)[index] = run
        if len(rounds[0]) == count:
            yield _join(rounds.pop(0), count)
    yield from (_join(shards, count) for shards in rounds)


def filled(runs: Iterator[Run]) -> Run | None:
    """Return the first of these runs. A cell that has no result there takes the newest one from the other runs."""
    newest = next(runs, None)
    if newest is None:
        return None
    entries = {entry.place: entry for entry in newest.entries}
    wanted = {place for place, entry in entries.items() if not _has_result(entry)}
    # Cells move between shards when the matrix grows, so shards of two nights can miss some between them.
    lacks_cells = newest.shard is not None or _BETWEEN_SHARD_IDS in newest.id
    while (wanted or lacks_cells) and (earlier := next(runs, None)):
        older = {entry.place: entry for entry in earlier.entries}
        if lacks_cells:
            wanted |= older.keys() - entries.keys()
            entries = entries | {place: entry for place, entry in older.items() if place not in entries}
        found = {place for place in wanted & older.keys() if _has_result(older[place])}
        entries.update({place: older[place] for place in found})
        wanted -= found
        if earlier.shard is None:
            wanted &= older.keys()
            lacks_cells = False
    return replace(newest, entries=tuple(entries.values()))


def _series(store: Store, matrix: str, part: str | None) -> Iterator[Run]:
    found = False
    for run in store.runs(matrix):
        if run.part in ("", part):
            found = True
            yield run
    if not found and part is None:
        yield from store.runs(matrix)


def _has_result(entry: Entry) -> bool:
    return entry.outcome not in (None, Outcome.ERROR)


def _join(shards: dict[int, Run], count: int) -> Run:
    """Join shards, given newest first, into one run. If two hold the same cell, the newer wins."""
    runs = list(shards.values())
    if count == 1:
        return replace(runs[0], shard=None)
    entries: dict[Place, Entry] = {}
    axes: dict[str, tuple[str, ...]] = {}
    for run in runs:
        for entry in run.entries:
            entries.setdefault(entry.place, entry)
        for axis, values in run.axes.items():
            axes[axis] = tuple(dict.fromkeys((*axes.get(axis, ()), *values)))
    in_order = dict.fromkeys(entry.place for index in sorted(shards) for entry in shards[index].entries)
    return replace(
        runs[0],
        id=_BETWEEN_SHARD_IDS.join(run.id for run in runs),
        started=runs[-1].started,
        axes=axes,
        entries=tuple(entries[place] for place in in_order),
        cases={name: about for run in reversed(runs) for name, about in run.cases.items()},
        shard=None if len(runs) == count else runs[0].shard,
        findings=tuple(finding for run in runs for finding in run.findings),
        postponed=tuple(sorted({mark for run in runs for mark in run.postponed})),
        overlong=tuple(dict.fromkeys(place for run in runs for place in run.overlong)),
    )
