"""Map a grid by walking the boundaries in it, whichever way they slope.

The first and the last row are bisected. Where two rows agree, those between are taken to agree too. Where they
differ, the row halfway is searched, and so on. Spot checks then test what was inferred, and one that disagrees
has its row searched. A row is the costly thing to change, so most runs stay in a few rows.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, pairwise, product

Point = tuple[int, int]
"""A row and a column."""
Row = dict[int, Hashable]
"""The label of each column. Two points have the same label if their runs came out alike."""

CHECKS_ACROSS = 8
"""No inferred point is further from a like one that ran than this fraction of the grid's side."""


@dataclass
class Grid:
    rows: int
    columns: int
    seen: dict[Point, Hashable] = field(default_factory=dict)
    holes: set[Point] = field(default_factory=set)
    """The points that cannot be run, so that the walk steps over them."""
    costly_rows: bool = False
    """If this is set, spot checks open fewer new rows."""

    def step(self) -> list[Point] | dict[Point, Hashable]:
        """Return the points to run next; or, once there are none, the label of every point that is no hole."""
        walk = _RowWalk(self)
        walk.all_rows()
        if walk.wanted:
            return sorted(walk.wanted)
        labels = {(row, column): label for row, each in walk.rows.items() for column, label in each.items()}
        return sorted(set(self._unbacked(walk.rows))) or self._spot_checks(labels) or labels

    def _unbacked(self, rows: Mapping[int, Row]) -> Iterator[Point]:
        """Yield the points that a boundary between two rows needs, in order to rest on runs from both sides."""
        for upper, other in pairwise(row for row in sorted(rows) if rows[row]):
            both = {at: (label, rows[other][at]) for at, label in rows[upper].items() if at in rows[other]}
            for (ours, theirs), group in groupby(both, both.__getitem__):
                stretch = list(group)
                for row in (upper, other) if ours != theirs else ():
                    if not any((row, column) in self.seen for column in stretch):
                        yield row, stretch[len(stretch) // 2]

    def _spot_checks(self, labels: Mapping[Point, Hashable]) -> list[Point]:
        # With nothing found so far, there is more to gain from looking closely.
        parts = CHECKS_ACROSS * (1 if len(set(labels.values())) > 1 else 2)
        high = max(1, 2 * self.rows // parts if self.costly_rows else self.rows // parts)
        wide = max(2, self.columns // parts)

        def near(point: Point) -> set[Point]:
            row, column = point
            around = product(range(row - high, row + high + 1), range(column - wide, column + wide + 1))
            return {
                neighbour
                for neighbour in around
                if neighbour in labels and labels[neighbour] == labels[point]
            }

        far = labels.keys() - {neighbour for point in self.seen for neighbour in near(point)}
        opened, checks = {row for row, _ in self.seen}, []
        while far:
            first = min(far)
            choices = [
                point for point in near(first) if point[0] >= first[0] and (point[1] - first[1]) % wide == 0
            ]
            check = max(
                choices,
                key=lambda point: (self.costly_rows and point[0] in opened, len(near(point) & far), point),
            )
            checks.append(check)
            opened.add(check[0])
            far -= near(check)
        return sorted(checks)


class _RowWalk:
    """A walk that fills in as many rows as the runs so far allow, and gathers the runs that the next rows need."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._open = {
            row: columns
            for row in range(grid.rows)
            if (columns := [column for column in range(grid.columns) if (row, column) not in grid.holes])
        }
        self._ran: dict[int, Row] = {row: {} for row in range(grid.rows)}
        for (row, column), label in grid.seen.items():
            self._ran[row][column] = label
        self.rows: dict[int, Row] = {}
        self.wanted: set[Point] = set()

    def all_rows(self) -> None:
        order = list(self._open)
        solved = [self._solve(row, {}) for row in order[:1] + order[1:][-1:]]
        if all(solved):
            self._between(order)

    def _between(self, order: list[int]) -> None:
        inner = order[1:-1]
        if not inner:
            return
        above, below = self.rows[order[0]], self.rows[order[-1]]
        agreed = {column: label for column, label in above.items() if below.get(column) == label}
        surprising = [row for row in inner if _contradicts(self._ran[row], agreed)]
        middle = (surprising or inner)[len(surprising or inner) // 2]
        if self._solve(middle, {} if surprising else agreed):
            self._between(order[: order.index(middle) + 1])
            self._between(order[order.index(middle) :])

    def _solve(self, row: int, assumed: Row) -> bool:
        """Fill in a row and return True, or else ask for the runs that it needs."""
        columns, ran = self._open[row], self._ran[row]
        if wanted := list(_next_columns(columns, ran, assumed)):
            self.wanted.update((row, column) for column in wanted)
            return False
        known, label = assumed | ran, None
        self.rows[row] = {column: (label := known.get(column, label)) for column in columns}
        return True


def _contradicts(ran: Row, assumed: Row) -> bool:
    return any(assumed.get(column, label) != label for column, label in ran.items())


def _next_columns(columns: list[int], ran: Row, assumed: Row) -> Collection[int]:
    """Return the columns to run so that each change in a row lies between two that ran, or two that are assumed."""
    known = assumed | ran
    if ends := {columns[0], columns[-1]} - known.keys():
        return ends
    doubtful = [list(group) for sure, group in groupby(columns, assumed.__contains__) if not sure]
    if untried := [stretch[len(stretch) // 2] for stretch in doubtful if ran.keys().isdisjoint(stretch)]:
        return untried
    once = {column for stretch in doubtful if len(ran.keys() & set(stretch)) == 1 for column in stretch}
    wanted = []
    for low, high in pairwise(place for place, column in enumerate(columns) if column in known):
        left, right = columns[low], columns[high]
        if known[left] == known[right]:
            continue
        if high - low == 1:
            unsure = [column for column in (left, right) if column not in ran]
            wanted += unsure if len(unsure) == 1 else []
        elif columns[low + 1] in once and (left not in ran or right not in ran):
            # Boundaries often run straight, so the edge is tried where the next row has it.
            wanted.append(columns[low + 1] if left not in ran else columns[high - 1])
        else:
            wanted.append(columns[(low + high) // 2])
    return wanted
