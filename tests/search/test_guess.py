import pytest

from tests.search.conftest import Play


def environments(play):
    return len({ask.index for ask in play.ran})


@pytest.mark.parametrize("good", [0, None])
@pytest.mark.parametrize("slots", [1, 2, 4])
def test_a_right_guess_needs_only_the_ends_and_the_pair(good, slots):
    play = Play("." * 23 + "X" * 17, guess=(22, 23), good=good, slots=slots)
    assert (play.conclusion.first_bad, environments(play)) == (23, 3 if good is None else 4)


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("size", [9, 21])
def test_a_wrong_guess_changes_no_answer_and_costs_at_most_two_environments(size, slots):
    for first in range(1, size):
        row = "." * first + "X" * (size - first)
        plain = environments(Play(row, slots=slots))
        for guess in range(1, size):
            play = Play(row, guess=(guess - 1, guess), slots=slots)
            assert play.conclusion.first_bad == first and environments(play) <= plain + 2


def test_without_a_good_end_too():
    for first in range(1, 20):
        row = "." * first + "X" * (20 - first)
        for guess in range(1, 20):
            assert Play(row, guess=(guess - 1, guess), good=None).conclusion.first_bad == first
