"""Here `g` and `b` are good and bad versions that fail by chance."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import simulation
from orchestrator.search.evidence import MOST_RUNS
from orchestrator.search.plan import Reason

RATES = {"g": 0.05, "b": 0.8}


def test_a_contradiction_overturns_a_wrong_pair(play):
    search = play("..XXXXXXX", scripts={4: ".X"})
    assert search.answer == ("found", 1, 2)
    assert 0.98 < search.conclusion.confidence < 1


@pytest.mark.parametrize("slots", [1, 5])
def test_unknown_candidates_at_the_boundary_give_a_range(play, slots):
    search = play("gggguuubbbb", rates=RATES, flaky=True, slots=slots, policies=("today",))
    assert (search.answer, search.conclusion.untested) == (("range", 3, 7), (4, 5, 6))


def test_a_long_unknown_stretch_is_stepped_round(play):
    search = play("gggg" + "A" * 30 + "ggbbb", rates=RATES, flaky=True)
    assert search.answer == ("found", 35, 36)
    assert len(search.tried() & set(range(4, 34))) < 10


def test_a_flaky_fix_is_found_in_both_ways(play):
    assert play("bbbbbggg", rates=RATES, flaky=True, good=7, bad=0).fix == (4, 5)
    search = play("gggbbbbbbggg", rates=RATES, flaky=True, bad=5, fix=True)
    assert (search.answer, search.fix) == (("found", 2, 3), (8, 9))
    assert search.conclusion.fix_confidence > 0.98


def test_the_proof_of_a_fix_is_a_run_that_passed(play):
    search = play("..XXXX.", scripts={6: "X."}, scan=True, flaky=True)
    assert search.fix == (5, 6)
    assert search.conclusion.proofs[6].repeat == 1


def test_what_is_known_of_the_rates_soon_rules_out_a_fix(play):
    search = play("g" * 8 + "b" * 40, rates={"g": 0, "b": 0.7}, flaky=True, bad=15, fix=True)
    assert (search.answer, search.fix) == (("found", 7, 8), (None, None))
    assert sum(ask.index > 15 for ask in search.ran) < 20


def test_a_flaky_window_is_scanned(play):
    search = play("....bbbbbb....", rates=RATES, flaky=True, scan=True)
    assert (search.answer, search.fix) == (("found", 3, 4), (9, 10))


def test_a_case_that_is_flaky_everywhere_has_no_culprit(play):
    search = play("g" * 12, rates={"g": 0.4}, flaky=True)
    assert (search.answer, search.conclusion.reason) == (("inconclusive", None, None), Reason.NO_CULPRIT)


def test_a_faint_difference_ends_at_the_limit_on_runs(play):
    scripts = {index: (".X..X" if index < 20 else ".X.XX") * MOST_RUNS for index in range(40)}
    search = play("." * 40, scripts=scripts, flaky=True)
    assert search.conclusion.reason == Reason.TOO_NOISY
    assert len(search.ran) - len(search.tried()) == MOST_RUNS


def test_a_flaky_case_that_never_fails_is_not_reproduced(play):
    assert play("....", flaky=True).conclusion.result == "not-reproduced"


def test_the_simulation_is_mostly_right_on_a_flaky_row():
    assert simulation.score(simulation.flaky_row(1.0, 0.1, flag=True), trials=20, seed=0).right >= 0.95


@st.composite
def searches(draw):
    def row():
        return "".join(draw(st.sampled_from(letters)) * draw(st.integers(1, 3)) for letters in parts)

    parts = ["....guA", "..uAXg", "..us", "XXbuA", "XXXb", "X.ubA", "..XuA"]
    today = row()
    era = draw(st.sampled_from([today, row().ljust(len(today), "X")]))
    bad = draw(st.integers(len(today) // 2, len(today) - 1))
    good = draw(st.sampled_from([0, 0, None, len(today) - 1 if bad < len(today) - 1 else 1]))
    rarely = st.sampled_from([False, False, False, True])
    return {
        "today": today,
        "era": era,
        "good": good,
        "bad": bad,
        "expect": draw(st.sampled_from([None, "X"])),
        "flaky": draw(rarely),
        "scan": draw(rarely),
        "fix": draw(st.booleans()),
        "slots": draw(st.integers(1, 8)),
        "seed": draw(st.integers(0, 999)),
    }


@settings(max_examples=100, deadline=None)
@given(searches())
@pytest.mark.slow
def test_a_search_that_is_run_again_needs_no_probe_and_ends_the_same(play, search):
    dice = random.Random(search["seed"])
    prices = [dice.choice([0.3, 1, 20]) for _ in search["today"]]
    first = play(**search, rates=RATES, arrival=dice, prices=prices)
    again = play(**search, rates=RATES, store=first.store)
    assert again.ran == []
    assert again.conclusion == first.conclusion
