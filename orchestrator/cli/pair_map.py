"""This draws the map of two packages in the terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from orchestrator.cli.terminal import STYLES, console, plain, say
from orchestrator.model.finding import Finding
from orchestrator.report.pair_maps import MapCell, map_rows


def say_map(finding: Finding) -> None:
    """Draw a row for each release of the second package. A map that is too wide is drawn in several parts."""
    pairs = finding.pairs
    assert pairs
    rows = map_rows(finding)
    margin = 4 + max(map(len, (pairs.second, *pairs.seconds)))
    across = max(8, (console().width - margin - max(map(len, pairs.firsts))) // 2)
    for start in range(0, len(pairs.firsts), across):
        say()
        say(" " * margin + pairs.first, "dim")
        *upper, lowest = _headings(pairs.firsts[start : start + across], [cells[start:] for _, cells in rows])
        for line in upper:
            say(" " * margin + line, "dim")
        say(f"  {pairs.second}".ljust(margin) + lowest, "dim")
        for value, cells in rows:
            say(
                plain(f"  {value}".ljust(margin)) + Text(" ").join(map(_drawn, cells[start : start + across]))
            )
    shown = {cell.glyph: cell for _, cells in rows for cell in cells}.values()
    order = sorted(
        shown, key=lambda cell: (cell.inferred, cell.state.key != "pass", cell.state.key, cell.letter)
    )
    say()
    say(Text("  ") + Text("   ").join(_drawn(cell) + f" {_meaning(cell)}" for cell in order))
    say()


def _drawn(cell: MapCell) -> Text:
    return plain(cell.glyph, f"{STYLES[cell.state]} not bold dim" if cell.inferred else STYLES[cell.state])


def _meaning(cell: MapCell) -> str:
    return f"{cell.state.label} (inferred)" if cell.inferred else cell.state.label


def _headings(values: Sequence[str], rows: Sequence[Sequence[MapCell]]) -> Iterator[str]:
    """Yield a line for each column that is named: the ends, and both sides of every change in some row."""
    changes = {
        column
        for cells in rows
        for column in range(1, len(values))
        if (cells[column].state, cells[column].letter) != (cells[column - 1].state, cells[column - 1].letter)
    }
    named = sorted({0, len(values) - 1, *changes, *(column - 1 for column in changes)})
    lines: list[str] = []
    for column in reversed(named):
        # A name goes on the lowest line that has room to its right, and a bar leads down from it.
        start, text = 2 * column, values[column]
        level = next((at for at, line in enumerate(lines) if not line[: start + len(text) + 1].strip()), None)
        if level is None:
            level = len(lines)
            lines.append("")
        for at in range(level + 1):
            mark = text if at == level else "|"
            lines[at] = " " * start + mark + lines[at][start + len(mark) :]
    yield from reversed(lines)
