import pytest

from orchestrator.search.plan import Reason


def windows(search):
    return [(w.first, w.last, w.signature.text, w.before, w.after) for w in search.conclusion.windows]


def test_one_bad_release_is_found_between_passing_ends(play):
    search = play("....X...", scan=True)
    assert (search.answer, search.fix) == (("found", 3, 4), (4, 5))
    assert [search.runs_of(index) for index in range(8)] == [1, 1, 1, 5, 4, 5, 1, 1]


def test_each_failure_has_its_own_window(play):
    search = play(".AuA.BXX.X", scan=True)
    assert windows(search) == [(1, 3, "A", 0, 4), (5, 5, "B", 4, 8), (6, 7, "X", 4, 8), (9, 9, "X", 8, None)]
    assert (search.answer, search.fix) == (("found", 0, 1), (3, 4))


def test_expect_picks_the_window(play):
    search = play(".AuA.BXX.X", scan=True, expect="X")
    assert (search.answer, search.conclusion.untested, search.fix) == (("range", 4, 6), (5,), (7, 8))


def test_a_window_with_no_pass_before_it_is_answered_by_its_fix(play):
    search = play("XX...", scan=True)
    assert (search.answer, search.fix) == (("found", None, None), (1, 2))


def test_the_fix_of_the_last_window_may_lie_past_the_scan(play):
    assert play("..XXuX..", bad=4, scan=True, fix=True, policies=("today",)).fix == (5, 6)


@pytest.mark.parametrize(
    ("row", "result", "reason", "incomplete"),
    [
        ("..u.", "not-reproduced", Reason.NONE_FAILS, False),
        (".AA.", "not-reproduced", Reason.NONE_MATCHES, False),
        ("..e.", "inconclusive", Reason.ERROR, True),
        ("ssss", "inconclusive", Reason.NONE_JUDGED, True),
        ("XXXX", "no-good-version", Reason.NONE_PASSES, False),
    ],
)
def test_a_scan_with_no_answer_says_why(play, row, result, reason, incomplete):
    conclusion = play(row, scan=True, expect="X").conclusion
    assert (conclusion.result, conclusion.reason, conclusion.incomplete) == (result, reason, incomplete)


def test_a_single_flake_is_not_a_window_to_name(play):
    assert play("........", scripts={4: "X."}, scan=True).answer == ("inconclusive", None, None)
