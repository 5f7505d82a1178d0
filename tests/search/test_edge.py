"""The search for the end of a row of passing candidates, and the range that follows from it."""

import pytest
from packaging.specifiers import SpecifierSet

from orchestrator.model.finding import Mark
from orchestrator.questions.bounds import corrected
from orchestrator.search.boundary import next_towards_edge

MARKS = {"+": Mark.GOOD, "-": Mark.BAD, "?": Mark.UNKNOWN}


def edge(row):
    marks = {0: Mark.GOOD}
    while (at := next_towards_edge(len(row), marks)) is not None:
        assert at not in marks
        marks[at] = MARKS[row[at]]
    return max(at for at in marks if marks[at] is Mark.GOOD), marks


def test_every_edge_is_found_with_its_failing_neighbour_in_few_steps():
    for size in range(1, 70):
        for last in range(size):
            found, marks = edge("+" * (last + 1) + "-" * (size - last - 1))
            assert found == last and (last + 1 == size or marks[last + 1] is Mark.BAD)
            assert len(marks) <= 2 * (last + 1).bit_length() + 2


@pytest.mark.parametrize(("row", "last"), [("+???++-", 5), ("+?????+", 0), ("++??-+", 1), ("+?", 0)])
def test_a_few_candidates_that_cannot_be_judged_are_stepped_over(row, last):
    assert edge(row)[0] == last


@pytest.mark.parametrize(
    ("declared", "row", "true"),
    [
        (">=0,<9", "--++?-", ">=2,<=3"),
        ("~=0.0", "-+++--", ">=1,<=3"),
        (">=1,!=2", "-+.++-", ">=1,<5,!=2"),
        ("", "+-+", "!=1"),
        ("<4", "-+++++", ">=1,<4"),
    ],
)
def test_a_corrected_range_allows_no_failure_and_keeps_its_other_terms(declared, row, true):
    values = list(map(str, range(len(row))))
    passing, failing = (
        [value for value, mark in zip(values, row, strict=True) if mark == one] for one in "+-"
    )
    assert corrected(SpecifierSet(declared), values, passing, failing) == true
