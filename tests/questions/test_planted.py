"""A slice of the worlds with a planted truth. `benchmarks/planted.py` runs ten thousand."""

from collections import Counter
from dataclasses import replace
from itertools import count as count_from
from itertools import islice

import pytest

from benchmarks.planted import FLAKY_PLAYS, PLAYS, faults, grade, plant, play_search

EXACT = {
    "`upgrade`": 9,
    "`bounds`": 7,
    "`blame` between revisions": 4,
    "`run --bisect-new`": 3,
    "a map of two packages": 8,
    "`--compare output`, with a clock": 10,
}
"""How many of the first ten worlds get an exact answer."""


def grades_of(play, count):
    played = filter(None, (play((0, number)) for number in count_from()))
    return Counter(kind for kind, _ in islice(played, count))


def test_no_wrong_culprit_is_named_and_the_share_of_exact_answers_holds():
    grades = grades_of(play_search, 100)
    # These worlds have 38 exact answers, so the loss of a tenth of them shows.
    assert not grades["wrong"] and grades["exact"] >= 35 and grades["none"] <= 10, grades


@pytest.mark.parametrize("number", [854, 1335, 1390, 2660, 3295])
def test_a_window_behind_a_collection_error_is_not_taken_for_the_bad_ends_failure(number):
    planted = plant((0, number))
    assert faults(planted, planted.ask()) == []


@pytest.mark.parametrize(
    ("label", "number"), [("`bisect` and `blame`", 2203), ("`blame` between revisions", 46)]
)
def test_what_only_a_repeat_has_shown_still_counts(label, number):
    assert PLAYS[label]((0, number))[0] != "wrong"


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


@pytest.mark.parametrize(("label", "exact"), EXACT.items())
def test_the_other_questions_say_nothing_untrue(label, exact):
    grades = grades_of(PLAYS[label], 10)
    assert not grades["wrong"] and grades["exact"] > 0.8 * exact, grades


def test_flakes_convict_nobody():
    grades = grades_of(FLAKY_PLAYS["`bisect` and `blame`"], 15)
    assert not grades["wrong"] and grades["exact"] >= 5, grades
