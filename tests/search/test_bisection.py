from math import ceil, log2

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.outcome import Outcome
from orchestrator.search.boundary import find_boundary, trail
from orchestrator.search.evidence import Evidence
from orchestrator.search.plan import Ask, Problem, Reason

TODAY = ("today",)


def side(letter):
    pieces = st.tuples(st.sampled_from([letter, letter, "u", "s", "A", "e"]), st.integers(1, 5))
    return st.lists(pieces, max_size=4).map(lambda drawn: "".join(its * count for its, count in drawn))


@settings(max_examples=120, deadline=None)
@given(side("."), side("X"), st.integers(1, 8), st.randoms(use_true_random=True), st.booleans())
def test_it_agrees_with_a_linear_scan(play, before, after, slots, arrival, backwards):
    row = f".{before}{after}X"
    good, bad, ends = row.rindex("."), row.index("X"), {}
    if backwards:
        row, good, bad = row[::-1], len(row) - 1 - good, len(row) - 1 - bad
        ends = {"good": len(row) - 1, "bad": 0}
    prices = [arrival.choice([1, 1, 20]) for _ in row]
    search = play(row, slots=slots, arrival=arrival, prices=prices, **ends)

    gap = tuple(range(min(good, bad) + 1, max(good, bad)))
    assert search.conclusion.pair == (good, bad)
    assert search.conclusion.result == ("range" if gap else "found")
    assert search.conclusion.untested == gap
    assert search.conclusion.incomplete == any(row[index] == "e" for index in gap)
    assert set(gap) <= search.tried()
    assert search.store[search.conclusion.proofs[good]].outcome is Outcome.PASS
    assert search.store[search.conclusion.proofs[bad]].signature.text == "X"


@settings(max_examples=100, deadline=None)
@given(st.integers(2, 70), st.randoms(use_true_random=True))
def test_no_prices_push_a_clean_search_past_its_environments(play, size, dice):
    first_bad = dice.randrange(1, size)
    prices = [dice.choice([0.2, 1, 5, 20]) for _ in range(size)]
    search = play("." * first_bad + "X" * (size - first_bad), prices=prices)
    assert search.answer == ("found", first_bad - 1, first_bad)
    assert len(search.tried()) <= ceil(log2(size)) + 2


def test_the_ends_come_first_and_only_the_final_pair_is_repeated(play):
    search = play(".....XXXX")
    assert {ask.index for ask in search.ran[:2]} == {0, 8}
    assert [ask for ask in search.ran if ask.repeat] == [
        Ask(index, repeat=repeat)
        for index, repeat in ((5, 1), (4, 1), (4, 2), (5, 2), (5, 3), (4, 3), (4, 4))
    ]
    assert list(trail(search.problem, search.evidence, search.conclusion).values())[:3] == [
        "bad",
        "good",
        "good",
    ]


def test_a_dear_midpoint_gives_way_to_its_neighbour(play):
    search = play("." * 3 + "X" * 18, prices=[20 if index == 10 else 1 for index in range(21)])
    assert search.ran[2].index in (9, 11)
    assert 10 not in search.tried()


def test_a_long_stretch_of_another_failure_is_stepped_round(play):
    search = play("." * 16 + "A" * 13 + "." * 7 + "X" * 7)
    assert search.answer == ("found", 35, 36)
    assert len(search.tried() & set(range(16, 29))) <= 3
    (stretch,) = search.conclusion.stretches
    assert 16 <= stretch.first <= stretch.last < 29
    assert stretch.seen.signature.text == "A"


def test_a_huge_gap_is_listed_without_being_walked(play):
    search = play(".." + "u" * 300 + "XX", policies=TODAY)
    assert search.answer == ("range", 1, 302)
    assert search.conclusion.untested == tuple(range(2, 302))
    assert len(search.tried()) < 60


def test_one_judgeable_island_in_a_gap_is_found(play):
    assert play("." + "u" * 9 + ".X" + "u" * 20 + "X", policies=TODAY).answer == ("found", 10, 11)


@pytest.mark.parametrize(
    ("row", "options", "result", "reason", "incomplete"),
    [
        ("..X..", {}, "not-reproduced", Reason.BAD_END_PASSES, False),
        ("XX...", {}, "not-reproduced", Reason.ENDS_SWAPPED, False),
        ("XXXXX", {}, "no-good-version", Reason.GOOD_END_FAILS, False),
        ("uuXXX", {}, "no-good-version", Reason.NONE_PASSES, False),
        ("..XXA", {"expect": "X"}, "inconclusive", Reason.BAD_END_DIFFERS, False),
        ("..XXu", {}, "inconclusive", Reason.BAD_END_UNJUDGED, False),
        ("sssss", {}, "inconclusive", Reason.BAD_END_UNJUDGED, True),
        ("..XXe", {}, "inconclusive", Reason.ERROR, True),
        ("e.XXX", {}, "inconclusive", Reason.ERROR, True),
    ],
)
def test_ends_that_do_not_hold_give_no_answer(play, row, options, result, reason, incomplete):
    search = play(row, **options)
    assert search.answer == (result, None, None)
    assert (search.conclusion.reason, search.conclusion.incomplete) == (reason, incomplete)


def test_a_surprising_end_is_run_again(play):
    assert play("....").runs_of(3) == 2
    assert play("XXXX", policies=TODAY).runs_of(0) == 2


def test_an_end_that_cannot_be_installed_is_not_built_twice(play):
    search = play("uu..XX", policies=TODAY)
    assert search.answer == ("found", 3, 4)
    assert search.runs_of(0) == 1


def test_a_lost_repeat_is_made_up_for(play):
    search = play("...XXX", scripts={3: "XeX"})
    assert search.answer == ("found", 2, 3)
    assert (search.runs_of(3), search.conclusion.confidence) == (5, None)


@pytest.mark.parametrize(("script", "reason"), [("Xe", Reason.ERROR), ("XA", Reason.UNCONFIRMED)])
def test_a_pair_that_cannot_be_confirmed_is_not_named(play, script, reason):
    search = play("...XXX", scripts={3: script})
    assert (search.answer, search.conclusion.reason) == (("inconclusive", None, None), reason)


def test_a_stored_earlier_window_is_not_taken_for_a_flake(play, seen):
    search = play("..X....XX", store={Ask(2): seen("X"), Ask(4): seen(".")})
    assert search.answer == ("found", 6, 7)
    assert search.conclusion.confidence is None


def test_a_gallop_stays_near_the_bad_end(play):
    search = play("." * 195 + "X" * 5, good=None)
    assert search.answer == ("found", 194, 195)
    assert min(search.tried()) == 191


@pytest.mark.parametrize("row", ["." * 9 + "A" * 14 + "..XX", "u" * 40 + "..." + "X" * 10])
def test_a_gallop_survives_unknown_stretches(play, row):
    assert play(row, good=None, policies=TODAY).answer == ("found", row.rindex("."), row.index("X"))


@pytest.mark.parametrize("row", ["X" * 300, "u" * 200 + "X" * 100, "X"])
def test_a_gallop_gives_up(play, row):
    search = play(row, good=None, policies=TODAY)
    assert search.conclusion.result == "no-good-version"
    assert len(search.ran) < 32


@pytest.mark.parametrize(
    ("beyond", "fix", "untested", "unfixed"),
    [
        ("", (None, None), (), 3),
        ("XXXX", (None, None), (), 7),
        ("....", (3, 4), (), None),
        ("XX..", (5, 6), (), None),
        ("XAAA", (None, None), (), 4),
        ("XX..uuuuuuuAA", (5, 6), (), None),
        ("XAu..", (4, 7), (5, 6), None),
    ],
)
def test_only_a_pass_is_a_fix(play, beyond, fix, untested, unfixed):
    search = play("..XX" + beyond, bad=3, fix=True)
    assert search.answer == ("found", 1, 2)
    assert (search.fix, search.conclusion.fix_untested, search.conclusion.unfixed) == (fix, untested, unfixed)
    assert fix[1] is None or search.runs_of(fix[1]) == 3
    assert not search.tried("era")


def test_seven_slots_take_two_rounds_and_drop_what_no_longer_matters(seen):
    evidence = Evidence(None)
    rounds = find_boundary(Problem(64, 0, 63, slots=7), evidence)
    evidence.add(Ask(0), seen("."))
    evidence.add(Ask(63), seen("X"))
    first = next(rounds).asks
    assert [ask.index for ask in first] == [7, 15, 23, 31, 39, 47, 55]
    evidence.add(Ask(23), seen("X"))
    assert next(rounds).asks == first[:2]
    evidence.add(Ask(15), seen("."))
    assert [ask.index for ask in next(rounds).asks] == list(range(16, 23))


def test_it_names_what_to_fetch_ahead(seen):
    evidence = Evidence(None)
    rounds = find_boundary(Problem(17, 0, 16), evidence)
    assert next(rounds).ahead == (Ask(8),)
    evidence.add(Ask(0), seen("."))
    evidence.add(Ask(16), seen("X"))
    wanted = next(rounds)
    assert (wanted.asks, wanted.ahead) == ((Ask(8),), (Ask(4), Ask(12)))
    assert (wanted.phase, wanted.steps_left) == ("narrow", 5)


def test_results_that_turn_out_not_to_be_stored_are_dropped():
    hoped = {Ask(index) for index in range(9)}
    rounds = find_boundary(Problem(9, 0, 8), Evidence(lambda ask: 0 if ask in hoped else 1))
    assert set(next(rounds).asks) == hoped
    hoped.clear()
    assert next(rounds).asks == (Ask(8), Ask(0))
