"""`--compare` in made-up worlds. `benchmarks/shifts.py` plays a thousand of each noisy kind."""

import random
import re
from collections import Counter

import pytest

from benchmarks.shifts import ROWS, measured, trial
from benchmarks.world import SCRIPT, Bug, Outage, World
from orchestrator.model.errors import BadInput
from orchestrator.model.quantity import Quantity
from orchestrator.report.text.findings import facts, headline

OUTPUT, TIME = Quantity("output"), Quantity("time")


def levels(*steps, count=20, **more):
    """Each step is a first release, and what is printed from there on."""
    quantity = TIME if steps[0][1].startswith("time") else OUTPUT
    return measured(
        {"lib": count},
        lambda at, _: [text for first, text in steps if first <= at["lib"]][-1],
        quantity,
        **more,
    )


def shifts(finding):
    return [(shift.first_bad, shift.difference.kind) for shift in finding.compared.shifts]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_noise_names_no_wrong_version(row):
    answers = Counter(trial(row, seed)[0] for seed in range(4))
    assert not answers["wrong"] and answers["exact"] >= (0 if not row.step else 4 if row.beside else 1)


@pytest.mark.parametrize("slots", [1, 3])
def test_each_shift_is_found_and_the_oldest_change_of_values_leads(slots):
    steps = (
        (0, "x 1.0"),
        (3, "x np.float64(1.0)"),
        (5, "x np.float64(1.00000001)"),
        (9, "x 2"),
        (14, "x 8"),
        (15, "x 2"),
    )
    found = levels(*steps, slots=slots).bisect("lib")
    assert shifts(found) == [("1.3", "text"), ("1.9", "values"), ("1.14", "values"), ("1.15", "values")]
    assert (headline(found), found.constraint) == ("lib 1.9 changes the result.", "lib<1.9")


def test_equal_ends_are_no_difference_unless_a_scan_finds_one_between():
    world = levels((0, "1"), (7, "2"), (8, "1"))
    assert headline(world.bisect("lib")) == "No difference: the result is the same at both ends."
    assert len(world.probes) == 6
    assert shifts(world.bisect("lib", scan=True)) == [("1.7", "values"), ("1.8", "values")]


def test_a_newer_good_end_gives_the_release_that_mends_it():
    found = levels((0, "time 3"), (12, "time 1")).bisect("lib", good=19, bad=0)
    assert (headline(found), found.constraint) == ("lib 1.12 makes it faster: 3 s -> 1 s.", "lib>=1.12")


@pytest.mark.parametrize("ask", [lambda world: world.bisect("lib"), World.blame])
def test_an_improvement_is_a_change_with_no_way_out(ask):
    found = ask(levels((0, "time 3"), (12, "time 1")))
    assert headline(found) == "lib 1.12 makes it faster: 3 s -> 1 s."
    assert (found.constraint, found.constraints, found.ways_out) == (None, (), ())
    assert not re.search("bad|culprit|way out", str(facts(found)))


def test_an_upgrade_takes_a_speed_up():
    assert not levels((0, "time 3"), (12, "time 1")).upgrade().held_back


@pytest.mark.parametrize("check", [SCRIPT, "x.py::a"])
def test_an_upgrade_has_one_finding_for_a_failure_a_moved_value_and_changed_text(check):
    def shows(at, runs):
        return f"loss {1 + (at['b'] >= 6)}\nlabel {'dog' if at['c'] >= 4 else 'cat'}"

    world = World(dict.fromkeys("abc", 8), [check], [Bug(check, "a", 3)], compare=OUTPUT, shows=shows)
    errors = [package.error for package in world.upgrade().held_back]
    assert errors == ["ValueError: the bug", "loss 1  ->  loss 2", "label cat  ->  label dog"]
    found = world.settled[-1]
    assert headline(found) == "The culprits are a 1.3, b 1.6 and c 1.4. b 1.6 changes the result."
    assert (found.unfinished, found.constraints) == (False, ("a==1.2", "b==1.5", "c==1.3"))


def test_a_slowdown_leads_if_the_ends_are_alike():
    found = levels((0, "time 1"), (5, "time 3"), (9, "time 1")).bisect("lib", scan=True)
    assert (found.first_bad, found.constraint) == ("1.5", "lib<1.5")


def test_a_noisy_number_hides_no_change_of_text_and_a_varying_duration_is_no_result():
    dice = random.Random(0)

    def shows(at, runs):
        loss, seconds = (dice.gauss(1 + (at["lib"] >= first), 0.02) for first in (12, 2))
        return f"loss {loss}\ntook {seconds} s\nlabel {'dog' if at['lib'] >= 5 else 'cat'}"

    assert shifts(measured({"lib": 20}, shows, OUTPUT).bisect("lib")) == [("1.5", "text"), ("1.12", "values")]


def test_a_minor_cost_is_passed_over_and_two_large_ones_are_both_found():
    found = levels((0, "time 1"), (3, "time 1.1"), (8, "time 3"), (15, "time 9")).bisect("lib")
    assert shifts(found) == [("1.8", "time"), ("1.15", "time")]
    assert not {"1.0", "1.7"} & set(found.not_run["lib<1.8"])


def test_a_speed_up_before_the_slowdown_is_listed_but_does_not_lead():
    found = levels((0, "time 2"), (4, "time 1"), (12, "time 6")).bisect("lib")
    assert (shifts(found), found.first_bad) == ([("1.4", "time"), ("1.12", "time")], "1.12")


def test_a_gradual_change_names_no_version():
    found = levels(*((at, f"time {1.03**at}") for at in range(20))).bisect("lib")
    assert (found.result, found.first_bad) == ("inconclusive", None)


def test_versions_that_cannot_be_installed_give_a_range():
    found = levels((0, "1"), (7, "2"), uninstallable={("lib", 6), ("lib", 7)}).bisect("lib")
    assert headline(found) == "Something in lib after 1.5 and no later than 1.8 changes the result."


def test_a_change_on_every_release_stops_at_the_limit_with_the_oldest():
    found = levels(*((at, str(at)) for at in range(40)), count=40).bisect("lib")
    assert found.first_bad == "1.1" and "more_shifts" in found.note_codes


def with_a_clock(turn, first=5, **more):
    """The minute turns after one of the runs, and the loss changes with one release."""

    def shows(at, runs):
        return f"started 16:{48 + (runs > turn)}\nloss {1 + (at['lib'] >= first)}"

    return measured({"lib": 8, "other": 3}, shows, OUTPUT, **more)


@pytest.mark.parametrize("slots", [1, 4])
def test_a_clock_convicts_nobody_whenever_it_turns(slots):
    for turn in range(slots, 18, 2):
        assert shifts(with_a_clock(turn, slots=slots).bisect("lib")) == [("1.5", "values")]
        assert shifts(with_a_clock(turn, 99, slots=slots).bisect("lib", scan=True)) == []


def test_a_clock_misleads_neither_a_blame_nor_an_upgrade():
    for turn in range(0, 30, 6):
        assert with_a_clock(turn).blame().constraints == ("lib==1.4",)
        assert [(held.name, held.first_bad) for held in with_a_clock(turn).upgrade().held_back] == [
            ("lib", "1.5")
        ]


def test_a_stored_run_of_another_day_is_no_difference():
    world = with_a_clock(5, 99)
    world.bisect("lib", bad=1)
    assert world.bisect("lib", bad=2).result == "not-reproduced"


def test_the_pair_runs_afresh_with_its_good_side_last():
    world = levels((0, "1"), (1, "2"), count=2)
    world.bisect("lib")
    before = len(world.probes)
    world.bisect("lib")
    fresh = [probe.cell["lib"] for probe, _ in world.probes.values()][before:]
    assert fresh == ["1.1", "1.0", "1.1", "1.1", "1.0", "1.0"]


def test_a_result_that_changes_with_the_world_is_compared_again():
    def shows(at, runs):
        return f"rows 10\nlabel {'dog' if at['lib'] >= 5 else 'cat'}{'s' * (runs > 7)}"

    (shift,) = measured({"lib": 8}, shows, OUTPUT).bisect("lib").compared.shifts
    assert (shift.first_bad, shift.difference.after) == ("1.5", "label dogs")


def test_an_outage_in_mid_search_convicts_nobody():
    world = levels((0, "1"), (7, "2"), outage=Outage(Bug(SCRIPT, None), range(8, 999)))
    found = world.bisect("lib")
    assert (found.result, found.first_bad, found.ways_out) == ("inconclusive", None, ())


def test_a_noisy_number_in_the_output_is_tested_and_pure_noise_is_refused():
    dice = random.Random(0)
    world = measured(
        {"lib": 20}, lambda at, runs: f"pid {runs} loss {dice.gauss(1 + (at['lib'] >= 6), 0.05)}", OUTPUT
    )
    assert shifts(world.bisect("lib")) == [("1.6", "values")]
    world = measured({"lib": 20}, lambda *_: f"loss {dice.random()}", OUTPUT)
    with pytest.raises(BadInput, match="differs on every run"):
        world.bisect("lib")
    assert {probe.cell["lib"] for probe, _ in world.probes.values()} == {"1.0", "1.19"}


def test_a_dependency_that_moves_along_is_the_culprit():
    world = measured({"lib": 9, "dep": 9}, lambda at, _: str(at["dep"] >= 4), OUTPUT, follows={"dep": "lib"})
    assert headline(world.bisect("lib")) == "dep 1.4 changes the result. It comes in with lib 1.4."


def test_a_blame_names_each_package_that_changes_the_result_and_each_of_its_shifts():
    packages = dict.fromkeys("abcdef", 10)
    world = measured(packages, lambda at, _: f"x {(at['b'] >= 3) + (at['b'] >= 7)} y {at['e'] >= 5}", OUTPUT)
    found = world.blame()
    assert [(shift.name, shift.first_bad) for shift in found.compared.shifts] == [
        ("b", "1.3"),
        ("b", "1.7"),
        ("e", "1.5"),
    ]
    assert found.constraints == ("b==1.2", "e==1.4")


@pytest.mark.parametrize("seed", range(3))
def test_a_blame_finds_a_noisy_slowdown(seed):
    dice = random.Random(seed)
    world = measured(
        dict.fromkeys("abcdef", 10), lambda at, _: f"time {dice.gauss(1 + (at['d'] >= 6), 0.1)}", TIME
    )
    found = world.blame()
    assert (shifts(found), found.constraints) == ([("1.6", "time")], ("d==1.5",))
