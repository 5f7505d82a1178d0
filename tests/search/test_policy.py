"""A stands for an accident of today's dependencies, and X for the failure that is really there."""

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.search.plan import Reason

PANDAS_TODAY = "A" * 17 + "X" * 7
PANDAS_ERA = "." * 11 + "X" * 13


@pytest.mark.parametrize("slots", [1, 4])
@pytest.mark.parametrize("options", [{}, {"expect": "X"}, {"good": None}, {"scan": True}, {"flaky": True}])
@pytest.mark.parametrize("bad", [14, 23])
def test_when_nothing_passes_today_the_era_answers(play, bad, options, slots):
    search = play(PANDAS_TODAY, PANDAS_ERA, bad=bad, slots=slots, **options)
    assert search.answer == ("found", 10, 11)
    assert (search.conclusion.policy, search.conclusion.symptom.error.text) == ("era", "X")
    assert {ask.policy for ask in search.conclusion.proofs.values()} == {"era"}
    assert bad in search.tried("era")


def test_a_failure_that_is_learnt_again_names_the_one_it_displaced(play):
    assert play(PANDAS_TODAY, PANDAS_ERA, bad=14).conclusion.displaced.error.text == "A"
    assert play(PANDAS_TODAY, PANDAS_ERA).conclusion.displaced is None


def test_the_era_is_tried_before_a_long_stretch_is_walked(play):
    search = play("." + "A" * 30 + "XXX", "." * 20 + "X" * 14)
    assert search.answer == ("found", 19, 20)
    assert len(search.tried()) <= 14


def test_the_era_can_build_the_neighbours(play):
    search = play("......uuXXXX", "........XXXX")
    assert (search.answer, search.conclusion.policy) == (("found", 7, 8), "era")
    assert search.conclusion.obstacle.outcome is Outcome.UNINSTALLABLE
    assert search.tried("era") <= {0, 6, 7, 8, 11}


@pytest.mark.parametrize(
    "era",
    [
        pytest.param("......uuXXXX", id="no better"),
        pytest.param("............", id="the bad end passes"),
        pytest.param("XXXXXXXXXXXX", id="the good end fails"),
        pytest.param(".......BBBBB", id="another failure"),
        pytest.param("..........XX", id="passes where today fails"),
        pytest.param("...XXXXXXXXX", id="fails where today passes"),
    ],
)
def test_todays_range_stands_unless_the_era_narrows_it(play, era):
    search = play("......uuXXXX", era)
    assert (search.answer, search.conclusion.policy) == (("range", 5, 8), "today")
    assert search.conclusion.symptom.error.text == "X"


def test_an_era_that_narrows_the_range_wins(play):
    search = play("...uuuXX", ".....uXX")
    assert (search.answer, search.conclusion.untested) == (("range", 4, 6), (5,))


def test_sound_ends_keep_todays_failure(play):
    search = play("..AAAA", "....XX")
    assert (search.answer, search.conclusion.symptom.error.text) == (("found", 1, 2), "A")
    assert not search.tried("era")


def test_a_pass_inside_keeps_todays_failure_when_the_era_shows_another(play):
    search = play("uu...XXX", "..BBBBBB")
    assert (search.answer, search.conclusion.symptom.error.text) == (("found", 4, 5), "X")


def test_when_the_era_passes_throughout_a_dependency_is_blamed(play):
    conclusion = play("AAAA", "....").conclusion
    assert (conclusion.result, conclusion.reason) == ("no-good-version", Reason.DEPENDENCY)


@pytest.mark.parametrize("row", ["..eXX", "e.XXX", "..XXe"])
def test_an_error_never_leads_to_the_era(play, row):
    search = play(row, "..XXX")
    assert search.conclusion.incomplete
    assert not search.tried("era")


def test_an_error_in_the_era_leaves_the_answer_incomplete(play):
    assert play("..uXX", "..eXX").conclusion.incomplete
    assert play("AAAAA", "e.XXX").conclusion.reason == Reason.ERROR


def test_the_fix_is_sought_under_the_answers_policy(play):
    search = play("AAAAXX..", "..XXX...", bad=3, fix=True)
    assert (search.answer, search.fix) == (("found", 1, 2), (4, 5))
    assert max(search.tried("today")) == 3
