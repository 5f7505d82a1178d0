"""Showing a run's grids, and what changed since the one before."""

from collections import Counter

from rich.text import Text

from orchestrator.cli.terminal import STYLES, plain, say, say_table
from orchestrator.model.cell import ABSENT, describe
from orchestrator.model.run import Entry, Run
from orchestrator.report.compare import Comparison, Shift
from orchestrator.report.grid import layout
from orchestrator.report.look import Legend, look, state, tally
from orchestrator.report.wording import counted

MOST = 20


def say_run(run: Run) -> None:
    legend = Legend()
    for case in dict.fromkeys(entry.case for entry in run.entries):
        entries = [entry for entry in run.entries if entry.case == case]
        say(case, "bold")
        _say_grid(entries, run, legend)
        say()
    rows: list[tuple[str | Text, str]] = [
        (plain(one.letter, "bold red"), one.text) for one in legend.among(run.entries)
    ]
    reasons = Counter(
        (state(entry), entry.probe.reason) for entry in run.entries if entry.probe and entry.probe.reason
    )
    rows += [
        (plain(kind.glyph, STYLES[kind]), f"{reason} ({counted(count, 'cell')})")
        for (kind, reason), count in reasons.most_common(MOST)
    ]
    say_table(rows)
    say(
        ", ".join(f"{count} {kind.plural}" for kind, count in tally(run.entries).items()) + "."
        if run.entries
        else "No cells."
    )


def say_comparison(comparison: Comparison) -> bool:
    """False if there was nothing to say."""
    titles = {
        "Newly failing": comparison.newly_failing,
        "Newly fixed": comparison.newly_fixed,
        "Skipped, but measured last run": comparison.lost,
        "Changed": comparison.changed,
        "Declared as known failures, but passing": comparison.unexpected_passes,
    }
    for title, shifts in titles.items():
        if shifts:
            say(f"{title}:", "bold")
        for shift in shifts[:MOST]:
            _say_shift(shift)
        if len(shifts) > MOST:
            say(f"  and {len(shifts) - MOST} more, which --json lists")
    return any(titles.values())


def _say_shift(shift: Shift) -> None:
    after, probe = shift.after, shift.after.probe
    before = shift.before.outcome if shift.before else None
    turn = f"{before or 'new'} -> {after.outcome}, {probe.id[:8] if probe else ''}"
    say(f"  {after.case}: {describe(after.cell)}  ({turn})")
    if probe and probe.summary:
        say(f"    {probe.summary}")
    if shift.moves:
        say(f"    moved: {', '.join(map(str, shift.moves))}", "dim")


def _say_grid(entries: list[Entry], run: Run, legend: Legend) -> None:
    grid = layout(entries, run.axes)
    down = [axis for axis in grid.axes if axis != grid.column_axis]
    lines: dict[tuple[str, ...], dict[str, Entry]] = {}
    for entry in entries:
        line = lines.setdefault(tuple(entry.cell.get(axis, ABSENT) for axis in down), {})
        line[entry.cell.get(grid.column_axis, ABSENT)] = entry
    if grid.fixed:
        say(f"  {describe(grid.fixed)}", "dim")
    across = grid.axes.get(grid.column_axis, (ABSENT,))
    head = [
        *(plain(axis, "dim") for axis in down),
        plain(f"{grid.column_axis}:", "dim"),
        *map(plain, grid.columns),
    ]
    body = [
        [*map(plain, key), plain(""), *(_square(line.get(value), legend) for value in across)]
        for key, line in lines.items()
    ]
    say_table([head, *body] if grid.column_axis else body)


def _square(entry: Entry | None, legend: Legend) -> Text:
    if entry is None:
        return plain("")
    seen = look(entry)
    return plain(
        f"{seen.state.glyph} {legend.letter(seen.signature)}{'†' * seen.overridden}".rstrip(),
        STYLES[seen.state],
    )
