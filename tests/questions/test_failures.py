"""Suites with several failures, through the real planners and driver in a made-up world."""

import pytest

from benchmarks import blames
from benchmarks.world import SCRIPT, Bug, Outage, World
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.questions.core.messages import Message
from orchestrator.report.text.findings import headline
from orchestrator.search.plan import Reason

A, B, C, OLD = "x.py::a", "x.py::b", "y.py::c", "y.py::old"
ALWAYS = Bug(OLD, None)


def world(*bugs, tests=(OLD, A, B, C), **options):
    return World({"one": 12, "two": 12, "three": 12}, list(tests), list(bugs), **options)


def causes(finding):
    return {
        (*(f"{one.name} {one.first_bad}" for one in cause.culprits), *sorted(cause.tests))
        for cause in finding.failures
    }


@pytest.mark.parametrize("on_stack", [True, False])
@pytest.mark.slow
def test_four_causes_and_an_old_failure_take_at_most_59_probes(on_stack):
    trials = [blames.suite_trial(seed, on_stack=on_stack) for seed in range(15)]
    assert {grade for grade, _ in trials} == {"right"}
    assert max(probes for _, probes in trials) <= 59


@pytest.mark.parametrize("rates", blames.RATES)
@pytest.mark.soak
def test_a_flaky_blame_is_right_or_undecided(rates):
    grades = [blames.flaky_trial(rates, seed, flag=seed % 3 == 0)[0] for seed in range(12)]
    assert "wrong" not in grades
    assert ("right" in grades) == (rates[0] > rates[1])


@pytest.mark.parametrize("slots", [1, 2, 8])
@pytest.mark.parametrize("exit_first", [False, True])
def test_tests_are_grouped_by_cause_and_not_by_error(slots, exit_first):
    bugs = Bug(A, "one", 3), Bug(B, "two", 7), Bug(C, "one", 3, message="KeyError: 'other'")
    found = world(ALWAYS, *bugs, slots=slots, exit_first=exit_first).blame()
    assert causes(found) == {("one 1.3", A, C), ("two 1.7", B)}
    assert (found.already_failing, found.constraints) == ((OLD,), ("one==1.2", "two==1.6"))
    assert headline(found) == "The culprits are one 1.3 and two 1.7. They break 3 tests."


def test_after_the_ends_only_the_first_repeats_have_the_whole_suite():
    made = world(ALWAYS, Bug(A, "two", 5))
    made.bisect("two")
    first_runs = [probe for probe, _ in made.probes.values() if not probe.repeat]
    assert {probe.launch.scope.only for probe in first_runs[2:]} == {(A,)}
    repeats = [probe.launch.scope.only for probe, _ in made.probes.values() if probe.repeat]
    assert repeats == [()] * 2 + [(A,)] * 5 + [()]


@pytest.mark.parametrize("job", ["blame", "bisect"])
def test_of_many_tests_with_one_error_a_search_runs_a_few_and_each_gets_its_own_cause(job):
    tests = [f"x.py::t{number:02}" for number in range(40)]
    firsts = {test: 7 if test in (tests[20], tests[33]) else 3 for test in tests}
    made = world(
        *(Bug(test, "two", first, message="KeyError: 'same'") for test, first in firsts.items()), tests=tests
    )
    found = made.blame() if job == "blame" else made.bisect("two")
    assert causes(found) == {
        (f"two 1.{first}", *(test for test in tests if firsts[test] == first)) for first in (3, 7)
    }
    assert {len(probe.launch.scope.only) for probe, _ in made.probes.values()} == {0, 2, 5}


def test_a_test_that_the_search_left_out_gets_no_cause_from_runs_without_a_verdict():
    class Unsteady(World):
        def _observe(self, releases, scope, dice):
            is_lost = releases["two"] == 3 and not scope.only
            return Observation(Outcome.ERROR) if is_lost else super()._observe(releases, scope, dice)

    tests = [f"x.py::t{number:02}" for number in range(40)]
    bugs = [Bug(test, "two", 7 if test == tests[20] else 3, message="KeyError: 'same'") for test in tests]
    found = causes(Unsteady({"two": 12}, tests, bugs).blame())
    assert [cause[0] for cause in found if tests[20] in cause] == ["two 1.7"]


def test_a_later_failure_that_masks_an_earlier_one_gets_one_search_and_both_are_told():
    tests = [f"x.py::t{number:02}" for number in range(20)]
    bugs = [
        Bug(test, "two", first, message=message, function=function, on_stack=True)
        for test in tests
        for first, message, function in [
            (9, "KeyError: 'later'", "first"),
            (4, "TypeError: earlier", "second"),
        ]
    ]
    made = world(*bugs, tests=tests)
    found = made.blame()
    assert (causes(found), found.constraints) == ({("two None", *tests)}, ("two==1.3",))
    assert "two 1.4 already fails, in another way: TypeError: earlier." in found.notes
    assert len(made.probes) <= 25


@pytest.mark.parametrize("job", ["blame", "bisect"])
def test_a_failure_that_needs_an_earlier_test_is_found_with_the_whole_suite(job):
    made = world(Bug(B, "two", 5, after=A))
    found = made.blame() if job == "blame" else made.bisect("two")
    assert (causes(found), found.confidence) == ({("two 1.5", B)}, None)


def test_what_a_collection_error_hides_is_searched_too():
    hidden = Bug("x.py", "two", 6, message="ImportError: second"), Bug(A, "three", 2), Bug(OLD, None)
    found = world(Bug("x.py", "one", 4), *hidden, tests=[A, B, OLD]).blame()
    assert causes(found) == {("one 1.4", "x.py"), ("two 1.6", "x.py"), ("three 1.2", A)}
    assert [cause.count for cause in found.failures] == [2, 2, 1]
    assert found.constraints == ("one==1.3", "three==1.1", "two==1.5")


def test_a_test_that_two_packages_break_in_the_same_words_names_both():
    assert causes(world(Bug(A, "one", 4), Bug(A, "three", 9)).blame()) == {("one 1.4", A), ("three 1.9", A)}


def test_the_way_out_steps_over_a_window_that_is_no_culprit():
    made = world(Bug(A, "two", 8), Bug(B, "two", 6, fixed=8))
    found = made.blame()
    assert (causes(found), found.constraints) == ({("two 1.8", A)}, ("two==1.5",))
    assert found.note_codes == ("also_avoids",) and "two 1.6" in found.notes[0]
    found = made.bisect("two")
    assert (causes(found), found.first_bad, found.ways_out) == ({("two 1.8", A)}, "1.8", ("two<1.6",))


def test_a_bisection_leads_with_the_expected_failure_or_else_the_oldest():
    made = world(ALWAYS, Bug(A, "one", 9, message="KeyError: 'k'"), Bug("x.py", "one", 10), Bug(C, "one", 4))
    found = made.bisect("one")
    assert causes(found) == {("one 1.4", C), ("one 1.9", A), ("one 1.10", "x.py")}
    assert headline(found) == f"one 1.4 is the first bad version. It breaks {C}."
    found = made.bisect("one", expect="KeyError")
    assert (found.first_bad, found.ways_out, len(found.failures)) == ("1.9", ("one<1.4",), 3)
    assert made.bisect("one", expect="nothing like it").result == "inconclusive"


def test_a_fix_is_a_way_out_only_if_it_mends_every_failure():
    bugs = Bug(A, "one", 3, fixed=8), Bug(B, "one", 5, fixed=10)
    found = world(*bugs).bisect("one", bad=6, fix=True)
    assert (found.first_fixed, found.ways_out) == ("1.8", ("one<1.3",))
    assert world(ALWAYS, bugs[0]).bisect("one", bad=6, fix=True).ways_out == ("one<1.3", "one>=1.8")


@pytest.mark.parametrize("options", [{"good": None}, {"scan": True}, {"flaky": True}])
def test_an_old_failure_is_set_aside_however_the_search_goes(options):
    found = world(ALWAYS, Bug(A, "one", 7)).bisect("one", **options)
    assert (found.first_bad, causes(found), found.already_failing) == ("1.7", {("one 1.7", A)}, (OLD,))


def test_with_only_old_failures_there_is_no_culprit():
    for found in (world(ALWAYS).blame(), world(ALWAYS).bisect("one")):
        assert (found.result, found.failures, found.already_failing) == ("no-good-version", (), (OLD,))


def test_a_flaky_test_beside_a_real_regression_is_not_blamed_on_anything():
    listed = 0
    for seed in range(12):
        made = world(Bug(A, "two", 5), Bug(C, None, rate=0.4), seed=seed)
        found = made.blame()
        assert [(one.name, one.first_bad) for one in found.culprits] == [("two", "1.5")]
        assert found.constraints == ("two==1.4",) and len(made.probes) < 45
        listed += any("flaky" in cause.reason for cause in found.failures)
    assert listed


def test_a_failure_that_is_seen_once_is_not_searched_for_long():
    made = world(tests=[SCRIPT], outage=Outage(Bug(SCRIPT, None), range(1, 2)))
    assert "flaky" in made.blame().reason and len(made.probes) < 25


def test_every_reason_of_a_bisection_has_its_words():
    assert {reason.name for reason in Reason} <= set(Message.__members__)
