"""Print a run's grids, and what changed since the run before."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.text import Text

from orchestrator.cli.answers import say_finding
from orchestrator.cli.terminal import STYLES, plain, say, say_table
from orchestrator.matrix.compare import Comparison, Shift
from orchestrator.model.cell import ABSENT, describe
from orchestrator.model.lock import Move
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted, first_few, listed
from orchestrator.model.run import Entry, Run
from orchestrator.report.cell_styles import Legend, State, cell_style, state, tally
from orchestrator.report.grid import headings, layout

if TYPE_CHECKING:
    from orchestrator.api.run import Ran

MAX_LISTED = 20


def say_ran(ran: "Ran") -> None:
    """Print a run. The grids come first, so that the news and the summary stay on the screen."""
    run = ran.run
    _say_grids(run, Legend(run.entries, ran.comparison.newly_failing))
    comparison = replace(ran.comparison, newly_failing=()) if ran.first else ran.comparison
    if any(vars(comparison).values()):
        say()
        say_comparison(comparison)
    for finding in run.findings:
        say()
        say_finding(finding)
    say()
    for line in _summary(ran):
        say(line)
    if ran.incomplete:
        say(f"This result is incomplete: {ran.incomplete}.", "bold")


def _summary(ran: "Ran") -> Iterator[str]:
    run = ran.run
    counts = ", ".join(f"{count:,} {kind.plural}" for kind, count in tally(run.entries).items())
    stored = sum(
        bool(entry.probe and entry.probe.reused and entry.probe.outcome.measured) for entry in run.entries
    )
    shard = f"Shard {run.shard[0]}/{run.shard[1]}, " if run.shard else ""
    line = f"{shard}{counted(len(run.entries), 'cell')}{f': {counts}' if counts else ''}."
    if stored:
        line += f" {stored:,} came from the store."
    if ran.failed() and not ran.failed("new"):
        line += " None of the failures is new."
    yield line
    if any(entry.probe is None for entry in run.entries):
        yield "Time ran out. The next run goes on with the cells that were not run."
    if run.part:
        yield "This was part of the matrix. `report` and `diff` show the last whole run, if there is one."


def _say_grids(run: Run, legend: Legend) -> None:
    cases: dict[str, list[Entry]] = {}
    for entry in run.entries:
        cases.setdefault(entry.case, []).append(entry)
    for number, (case, entries) in enumerate(cases.items()):
        if number:
            say()
        say(case, "bold")
        _say_grid(entries, run, legend)
    if key := list(_legend_rows(run, legend)):
        say()
        say_table(key)


def _legend_rows(run: Run, legend: Legend) -> Iterator[tuple[Text, Text]]:
    """Explain each letter and symbol in the grids."""
    examples = {entry.failure: entry for entry in reversed(run.entries)}
    ids = {
        legend[failure]: entry.probe.id[:8] for failure, entry in examples.items() if failure and entry.probe
    }
    for failure in legend.among(run.entries):
        yield (
            plain(failure.letter, "bold red"),
            plain(failure.text) + plain(f"  (firstbad show {ids[failure]})", "dim"),
        )
    notes = Counter(
        (kind, entry.probe.reason or (entry.remark if kind is State.KNOWN else "") if entry.probe else "")
        for entry in run.entries
        if (kind := state(entry)) not in (State.PASS, State.FAIL)
    )
    for (kind, note), count in notes.most_common(MAX_LISTED):
        yield (
            plain(kind.glyph, STYLES[kind]),
            plain(f"{kind.label}, {counted(count, 'cell')}{f': {note}' if note else ''}"),
        )
    if forced := {
        name
        for entry in run.entries
        if entry.probe and entry.probe.lock
        for name in entry.probe.lock.overridden
    }:
        yield plain("†"), plain(f"a declared bound on {listed(sorted(forced))} was overridden")


def say_comparison(comparison: Comparison) -> bool:
    """Print what changed between two runs. Return False if nothing did."""
    titles = {
        "Newly failing": comparison.newly_failing,
        "Newly fixed": comparison.newly_fixed,
        "Skipped, but measured last run": comparison.lost,
        "Changed": comparison.changed,
        "Not new, as they fail in a known way": comparison.already_seen,
        "Declared as known failures, but passing": comparison.unexpected_passes,
    }
    for title, shifts in titles.items():
        if shifts:
            say(f"{title}:", "bold")
        alike: dict[tuple[str, tuple[Move, ...]], list[Shift]] = {}
        for shift in shifts[:MAX_LISTED]:
            moved = () if shifts is comparison.already_seen else shift.moves
            alike.setdefault((shift.summary, moved), []).append(shift)
        for (summary, moves), group in alike.items():
            say_table([_row(shift) for shift in group])
            if summary:
                say(f"    {summary}")
            if moves:
                say(f"    moved: {first_few([str(move) for move in moves])}", "dim")
        if len(shifts) > MAX_LISTED:
            say(f"  and {len(shifts) - MAX_LISTED} more, which --json lists")
    return any(titles.values())


def _row(shift: Shift) -> tuple[str, str, Text]:
    after = shift.after
    was = shift.before.outcome if shift.before else None
    turn = f"{was or 'new'} -> {after.outcome}"
    if was is after.outcome:
        turn = "fails in another way" if was is Outcome.FAIL else "passed last run too"
        turn = "a test that passed now fails" if shift.broke else turn
    if after.flaky:
        turn += ", flaky"
    place = f"{after.case}: {describe(after.cell)}" if after.cell else after.case
    return place, f"({turn})", plain(after.probe.id[:8] if after.probe else "", "dim")


def _say_grid(entries: list[Entry], run: Run, legend: Legend) -> None:
    grid = layout(entries, run.axes)
    down = [axis for axis in grid.axes if axis != grid.column_axis]
    lines: dict[tuple[str, ...], dict[str, Entry]] = {}
    for entry in entries:
        line = lines.setdefault(tuple(entry.cell.get(axis, ABSENT) for axis in down), {})
        line[entry.cell.get(grid.column_axis, ABSENT)] = entry
    if grid.fixed:
        say(f"  {describe(grid.fixed)} throughout", "dim")
    across = grid.axes.get(grid.column_axis, (ABSENT,))
    head = [
        *(plain(f"{axis} ↓", "dim") for axis in down),
        plain(f"{grid.column_axis} →", "dim"),
        *map(plain, grid.columns),
    ]
    names = [dict(zip(grid.axes[axis], headings(axis, grid.axes[axis]), strict=True)) for axis in down]
    body = [
        [
            *(plain(name[value]) for name, value in zip(names, key, strict=True)),
            plain(""),
            *(_square(line.get(value), legend) for value in across),
        ]
        for key, line in lines.items()
    ]
    say_table([head, *body] if grid.column_axis else [row[1:] for row in body])


def _square(entry: Entry | None, legend: Legend) -> Text:
    if entry is None:
        return plain("")
    seen = cell_style(entry)
    return plain(
        f"{seen.state.glyph} {legend.letter(seen.signature)}{'†' if seen.overridden else ''}".rstrip(),
        STYLES[seen.state],
    )
