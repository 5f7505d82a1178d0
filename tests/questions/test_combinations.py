"""Questions and symptoms that have to work together, in made-up worlds."""

import random

import pytest

from benchmarks.world import CODE, SCRIPT, Bug, World
from orchestrator.model.finding import PROJECT
from orchestrator.model.quantity import Quantity
from orchestrator.report.formats.json_objects import finding_json
from orchestrator.report.text.findings import facts

A, B = "x.py::a", "x.py::b"
SIZES = {"lib": 9, "other": 7}


def named(finding):
    return [(culprit.name, culprit.first_bad) for failure in finding.failures for culprit in failure.culprits]


def test_a_scripts_second_culprit_has_its_release_and_its_error():
    bugs = [Bug(SCRIPT, "lib", 2), Bug(SCRIPT, "other", 3, message="KeyError: 'second'", line=2)]
    found = World(SIZES, [SCRIPT], bugs).blame()
    assert named(found) == [("lib", "1.2"), ("other", "1.3")]
    assert [failure.example for failure in found.failures] == ["ValueError: the bug", "KeyError: 'second'"]
    assert (found.result, found.first_bad, found.note_codes) == ("found", None, ())


def test_a_scripts_second_failure_is_listed_while_it_has_no_answer():
    bugs = [Bug(SCRIPT, "lib", 2), Bug(SCRIPT, "other", 3, message="KeyError: 'second'", line=2)]
    world = World(SIZES, [SCRIPT], bugs)
    world.blame()
    so_far = world.settled[1]
    assert (named(so_far), so_far.result) == ([("lib", "1.2")], "range")
    assert dict(facts(so_far))["no answer"].startswith("KeyError: 'second'")


def test_each_package_that_moves_a_value_is_settled_as_it_is_proved():
    def shows(releases, runs):
        return f"loss {1 + (releases['lib'] >= 6) + 2 * (releases['other'] >= 3)}"

    world = World(SIZES, [SCRIPT], [], compare=Quantity("output"), shows=shows)
    both = named(world.blame())
    assert sorted(both) == [("lib", "1.6"), ("other", "1.3")] and named(world.settled[0]) == both[:1]
    assert finding_json(world.settled[0])["headline"] == "The culprit is {} {}.".format(*both[0])


def test_a_failure_on_a_line_that_the_bad_end_got_past_is_no_culprit():
    class NeedsNewLib(Bug):
        def is_in(self, releases):
            return super().is_in(releases) and releases["lib"] < 2

    bugs = [
        NeedsNewLib(SCRIPT, "other", 3, message="KeyError: 'old lib'", line=1),
        Bug(SCRIPT, "lib", 2, line=5),
    ]
    found = World(SIZES, [SCRIPT], bugs).blame()
    assert (named(found), found.constraints) == ([("lib", "1.2")], ("lib==1.1", "other==1.2"))
    assert found.note_codes == ("another_problem",)


@pytest.mark.parametrize(
    "where", [{"package": "lib", "on_stack": True}, {"package": "other", "is_given_a_result": True}]
)
def test_a_failure_that_the_package_which_went_back_may_have_caused_is_no_culprit(where):
    class OldLibOnNewOther(Bug):
        def is_in(self, releases):
            return releases["other"] >= 3 and releases["lib"] < 2

    bugs = [Bug(SCRIPT, "lib", 2), OldLibOnNewOther(SCRIPT, message="KeyError: 'gone'", line=5, **where)]
    found = World(SIZES, [SCRIPT], bugs).blame()
    assert (named(found), found.constraints) == ([("lib", "1.2")], ("lib==1.1", "other==1.2"))
    assert found.note_codes == ("another_problem",)


def test_a_culprit_is_taken_back_if_the_bad_end_passes_while_the_way_out_is_confirmed():
    class PassesAgain(World):
        def _observe(self, releases, scope, dice):
            bugs = [] if self.settled and releases == {"lib": 8, "other": 6} else self.bugs
            return World(self.packages, self.tests, bugs)._observe(releases, scope, dice)

    world = PassesAgain(SIZES, [SCRIPT], [Bug(SCRIPT, "lib", 2)])
    world.blame()
    assert [named(finding) for finding in world.settled[:2]] == [[("lib", "1.2")], []]


def test_what_the_code_broke_is_listed_as_unanswered_until_its_commit_is_found():
    world = World({**SIZES, CODE: 8}, [A, B], [Bug(A, "lib", 2), Bug(B, CODE, 3)])
    found = world.blame_revisions()
    for so_far in world.settled:
        assert [failure.tests for failure in so_far.failures] == [(A,), (B,)]
    assert (named(world.settled[0]), named(world.settled[-1])) == ([("lib", "1.2")], named(found))


def test_a_build_that_fails_only_at_first_names_no_culprit():
    class BuildsNextTime(World):
        def run(self, plan, repeat=0, cancelled=None, since=None):
            self.bugs = [] if repeat else [Bug(SCRIPT, "lib", 4, builds=True)]
            return super().run(plan, repeat, since=since)

    assert named(BuildsNextTime(SIZES, [SCRIPT], []).blame()) == []


def test_each_culprit_is_settled_as_it_is_proved_with_the_rest_unfinished():
    world = World(SIZES, [A, B], [Bug(A, "lib", 2), Bug(B, "other", 3)])
    found = world.blame()
    first, second = world.settled
    assert (named(first), first.result, first.unfinished) == ([("lib", "1.2")], "range", True)
    assert (first.failures[1].tests, first.failures[1].result) == ((B,), "inconclusive")
    assert named(second) == named(found) and not found.unfinished


@pytest.mark.parametrize("job", ["bisect", "blame"])
def test_a_test_that_fails_without_an_earlier_one_still_gets_its_release(job):
    class Dependent(World):
        def _observe(self, releases, scope, dice):
            alone = [Bug(B, None, message="FileNotFoundError: model")] if scope.only == (B,) else []
            return World(self.packages, self.tests, alone + self.bugs)._observe(releases, scope, dice)

    world = Dependent({"lib": 9}, [A, B], [Bug(B, "lib", 4)])
    assert (world.bisect("lib") if job == "bisect" else world.blame()).first_bad == "1.4"


@pytest.mark.parametrize("job", ["bisect", "blame"])
def test_a_release_in_which_a_test_fails_otherwise_on_its_own_is_judged_in_the_whole_suite(job):
    class Dependent(World):
        def _observe(self, releases, scope, dice):
            alone = [Bug(B, "lib", 4, 5, message="NameError: model")] if scope.only == (B,) else []
            return World(self.packages, self.tests, alone + self.bugs)._observe(releases, scope, dice)

    world = Dependent({"lib": 9}, [A, B], [Bug(B, "lib", 4)])
    assert (world.bisect("lib") if job == "bisect" else world.blame()).first_bad == "1.4"


def test_a_release_that_skips_a_test_is_no_bound():
    found = World(SIZES, [A, B], [Bug(B, "lib", 0, fixed=3, skips=True)]).bounds("lib>=1.0")
    (bound,) = found.bounds
    assert (bound.oldest_passing, bound.failing, bound.untested[0].version) == ("1.3", (), "1.0")
    assert "releases_skip" in found.note_codes and B in bound.untested[0].text


def test_an_upgrade_stops_below_a_release_that_skips_a_test():
    (held,) = World(SIZES, [A, B], [Bug(B, "lib", 5, skips=True)]).upgrade().held_back
    assert (held.name, held.to, held.first_bad) == ("lib", "1.4", None) and B in held.reason


def test_a_map_gives_no_last_good_where_the_test_is_skipped():
    bugs = [Bug(B, "lib", 2, fixed=4, skips=True), Bug(B, "lib", 4)]
    found = World(SIZES, [A, B], bugs).pairs("lib", "other")
    assert {(row["last_good"], row["first_bad"]) for row in finding_json(found)["frontier"]} == {
        ("1.1", "1.4")
    }
    assert "pair_skips" in found.note_codes


def test_an_upgrade_holds_back_what_changes_the_result_and_what_fails():
    def shows(releases, runs):
        return f"loss {1 + (releases['lib'] >= 6)}"

    world = World(SIZES, [SCRIPT], [Bug(SCRIPT, "other", 3)], compare=Quantity("output"), shows=shows)
    held = {package.name: (package.to, package.first_bad) for package in world.upgrade().held_back}
    assert held == {"lib": ("1.5", "1.6"), "other": ("1.2", "1.3")}


def test_an_upgrade_shows_the_values_between_which_the_result_moves():
    def shows(releases, runs):
        return f"loss {1 + (releases['lib'] >= 6)}"

    world = World(SIZES, [SCRIPT], [], compare=Quantity("output"), shows=shows)
    (held,) = world.upgrade().held_back
    assert held.error == "loss 1  ->  loss 2"
    assert world.settled[-1].compared.main.first_bad == "1.6"


@pytest.mark.parametrize(("culprit", "name"), [("lib", "lib"), (CODE, PROJECT)])
def test_a_moved_value_between_revisions_is_traced_to_the_package_or_the_commit(culprit, name):
    def shows(releases, runs):
        return f"loss {1 + (releases[culprit] >= 4)}"

    world = World({**SIZES, CODE: 8}, [SCRIPT], [], compare=Quantity("output"), shows=shows)
    found = world.blame_revisions()
    (shift,) = found.compared.shifts
    assert (shift.name, shift.first_bad.rstrip("c")[-1], found.culprit) == (name, "4", name)


@pytest.mark.parametrize("rates", [(0.6, 0.0), (0.9, 0.15), (1.0, 0.0)])
def test_a_flaky_map_is_right(rates):
    bad, good = rates
    for seed in range(4):
        first = random.Random(seed).randrange(2, 8)
        bugs = [Bug(SCRIPT, "lib", first, together=("other", 3), rate=bad), Bug(SCRIPT, "lib", 0, rate=good)]
        found = World(SIZES, [SCRIPT], bugs, seed=seed).pairs("lib", "other", flaky=True)
        assert [edge.first_bad for edge in found.pairs.frontier()] == [None] * 3 + [f"1.{first}"] * 4
        assert found.result == "found" and found.confidence > 0.95
        assert "confidence" in dict(facts(found))


def test_a_flake_that_no_pair_causes_gets_no_rule():
    for seed in range(4):
        found = World(SIZES, [SCRIPT], [Bug(SCRIPT, None, rate=0.3)], seed=seed).pairs(
            "lib", "other", flaky=True
        )
        assert (found.result, found.failures) == ("inconclusive", ())
