"""A slice of the worlds with a planted truth. `benchmarks/planted.py` runs ten thousand."""

from collections import Counter
from dataclasses import replace
from itertools import count as count_from
from itertools import islice

import pytest

from benchmarks.planted import (
    FLAKY_PLAYS,
    PLAYS,
    faults,
    grade,
    plant,
    play_revisions,
    play_search,
    play_upgrade,
)

EXACT = {
    "`upgrade`": 9,
    "`bounds`": 7,
    "`blame` between revisions": 4,
    "`run --bisect-new`": 3,
    "a map of two packages": 8,
    "`--compare output`, with a clock": 10,
}
"""How many of the first ten worlds get an exact answer."""
play_flaky = FLAKY_PLAYS["`bisect` and `blame`"]


def grades_of(play, count):
    played = filter(None, (play((0, number)) for number in count_from()))
    return Counter(kind for kind, _ in islice(played, count))


def test_no_wrong_culprit_is_named_and_the_share_of_exact_answers_holds():
    grades = grades_of(play_search, 100)
    # These worlds have 39 exact answers, so the loss of an eighth of them shows.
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


@pytest.mark.parametrize(
    ("play", "seed", "expected"),
    [
        pytest.param(
            play_search, (1, 528), "partial", id="a test parts from the lead between two companions"
        ),
        pytest.param(play_search, (0, 2870), "exact", id="the stored bad end failed in another function"),
        pytest.param(play_search, (0, 4171), "exact", id="the stored good end ran in an outage"),
        pytest.param(play_upgrade, (1, 500), "exact", id="a release failed only in an outage"),
        pytest.param(
            play_revisions, (1, 202), "partial", id="two functions word an error alike across commits"
        ),
        pytest.param(FLAKY_PLAYS["`upgrade`"], (1, 1342), "exact", id="a flaky failure needs two upgrades"),
        pytest.param(play_flaky, (0, 242), "partial", id="the failing test is learnt during the search"),
        pytest.param(play_revisions, (0, 1624), "partial", id="two ranges share only their good end"),
        pytest.param(play_revisions, (1, 376), "exact", id="an outage spoils both crossings"),
        pytest.param(
            play_flaky, (1, 81), "partial", id="a flaky failure had other words in its first release"
        ),
        pytest.param(FLAKY_PLAYS["`bounds`"], (0, 1353), "partial", id="a release that skips had a flake"),
        pytest.param(FLAKY_PLAYS["`bounds`"], (0, 4833), "exact", id="a flake fails four times in a row"),
        pytest.param(FLAKY_PLAYS["`bounds`"], (0, 4963), "exact", id="a flake outlasts its two repeats"),
        pytest.param(play_flaky, (1, 137), "partial", id="a flake passes for a matter of order"),
    ],
)
def test_worlds_that_invite_a_wrong_answer(play, seed, expected):
    assert play(seed)[0] == expected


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
    grades = grades_of(play_flaky, 15)
    assert not grades["wrong"] and grades["exact"] >= 5, grades
