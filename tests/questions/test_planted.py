"""A slice of the worlds with a planted truth. `benchmarks/planted.py` runs ten thousand."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.planted import PLAYS, faults, grade, plant


@pytest.mark.parametrize("start", range(0, 150, 50))
def test_no_wrong_culprit_is_named_and_nearly_all_are_answered(start):
    grades = Counter()
    for number in range(start, start + 50):
        planted = plant((0, number))
        finding = planted.ask()
        assert faults(planted, finding) == [], number
        grades[grade(planted, finding)] += 1
    assert grades["exact"] >= 15 and grades["none"] <= 1


@pytest.mark.parametrize("number", [854, 1335, 1390, 2660, 3295])
def test_a_window_behind_a_collection_error_is_not_taken_for_the_bad_ends_failure(number):
    planted = plant((0, number))
    assert faults(planted, planted.ask()) == []


def test_a_flake_that_shows_after_a_step_back_to_the_good_end_is_not_searched_for():
    planted = plant((0, 791), flakes=True)
    assert grade(planted, planted.ask(flaky=True)) in ("exact", "partial")


def test_a_culprit_that_is_one_release_off_is_graded_wrong():
    planted, finding = next(
        (one, found) for n in range(50) if grade(one := plant((0, n)), found := one.ask()) == "exact"
    )
    cause = finding.failures[0]
    later = f"1.{int(cause.culprits[0].first_bad[2:]) + 1}"
    off = replace(cause, culprits=(replace(cause.culprits[0], first_bad=later),))
    assert grade(planted, replace(finding, failures=(off,))) == "wrong"


@pytest.mark.parametrize("play", PLAYS.values())
def test_upgrades_bounds_revisions_and_nights_say_nothing_untrue(play):
    grades = Counter(filter(None, (play((4, number)) for number in range(40))))
    assert not grades["wrong"] and not grades["none"] and grades["exact"] >= 4, grades
