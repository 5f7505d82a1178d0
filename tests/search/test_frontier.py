import random
from itertools import product

import pytest

from orchestrator.search.frontier import Grid


def walk(rows, columns, truth, **options):
    """Return the grid after a walk, and the points whose label is wrong. A truth of None is a hole."""
    grid = Grid(rows, columns, **options)
    while isinstance(step := grid.step(), list):
        assert step and not {*step} & {*grid.seen, *grid.holes}
        grid.holes |= {point for point in step if truth(*point) is None}
        grid.seen |= {point: truth(*point) for point in step if point not in grid.holes}
    assert step.keys() | grid.holes == set(product(range(rows), range(columns)))
    return grid, [point for point, label in step.items() if truth(*point) not in (label, None)]


@pytest.mark.parametrize("slope", [1, -1])
@pytest.mark.parametrize("newer_fails", [True, False])
def test_any_staircase_is_right_in_every_row_from_a_sixth_of_the_grid(slope, newer_fails):
    for seed in range(8):
        dice = random.Random(seed)
        steps = sorted(dice.randint(0, 24) for _ in range(24))[::slope]
        grid, wrong = walk(24, 24, lambda row, column, steps=steps: (column >= steps[row]) == newer_fails)
        assert wrong == [] and len(grid.seen) <= 96


def test_a_spot_check_finds_a_window_that_no_corner_shows():
    grid, wrong = walk(12, 60, lambda row, column: row >= 4 and 17 <= column < 30)
    assert wrong == [] and len(grid.seen) < 144


def test_costly_rows_that_lie_between_two_like_ones_are_mostly_not_opened():
    grid, wrong = walk(16, 30, lambda row, column: row >= 3 and column >= 11, costly_rows=True)
    assert wrong == [] and len({row for row, _ in grid.seen}) <= 8


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 9), (9, 1), (2, 2), (15, 15)])
def test_holes_are_stepped_over(rows, columns):
    def truth(row, column):
        return None if column > row + 6 or 3 in (row, column) else row + column >= 8

    assert walk(rows, columns, truth)[1] == []


def test_whatever_the_shape_the_walk_ends_and_never_contradicts_a_run():
    for seed in range(40):
        dice = random.Random(seed)
        cells = {point: dice.choice([0, 0, 0, 1, 2, None]) for point in product(range(7), range(9))}
        grid, wrong = walk(7, 9, lambda *point, cells=cells: cells[point])
        assert not grid.seen.keys() & set(wrong)
