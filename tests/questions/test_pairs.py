from benchmarks.world import SCRIPT, Bug, World
from orchestrator.report.formats.json_objects import finding_json
from orchestrator.report.text.findings import facts, headline

SIZES = {"one": 12, "two": 10}


def corner(check=SCRIPT, first=5, second=3, **more):
    return Bug(check, "one", first, together=("two", second), **more)


def test_a_staircase_gives_every_row_its_boundary_in_a_fifth_of_the_grid():
    world = World(
        {"one": 24, "two": 24}, [SCRIPT], [corner(first=24 - row, second=row) for row in range(1, 24)]
    )
    rows = finding_json(world.pairs("one", "two"))["frontier"]
    assert [(row["with"], row["last_good"], row["first_bad"]) for row in rows] == [
        ({"two": f"1.{row}"}, f"1.{23 - row}", f"1.{24 - row}" if row else None) for row in range(24)
    ]
    assert len(world.probes) <= 115


def test_a_corner_is_one_rule_and_only_pairs_that_ran_are_advised():
    world = World(SIZES, [SCRIPT], [corner()])
    found = world.pairs("one", "two")
    assert headline(found) == "two 1.3 and later fail with one 1.5 and later."
    assert found.ways_out == ("one==1.11 and two==1.2", "one==1.4 and two==1.9")
    ran = {(probe.cell["one"], probe.cell["two"]) for probe, _ in world.probes.values()}
    for row in finding_json(found)["frontier"]:
        named = {(version, row["with"]["two"]) for version in (row["last_good"], row["first_bad"]) if version}
        assert row["inferred"] != (named <= ran)


def test_releases_that_cannot_be_installed_are_never_run_or_named():
    world = World(SIZES, [SCRIPT], [corner()], uninstallable={("one", 4), ("one", 11), ("two", 6)})
    found = world.pairs("one", "two")
    rows = finding_json(found)["frontier"]
    assert {(row["last_good"], row["first_bad"]) for row in rows} == {
        ("1.10", None),
        ("1.3", "1.5"),
        (None, None),
    }
    assert headline(found) == "two 1.3 and later fail with one 1.5 and later."
    assert all(probe.outcome.measured for probe, _ in world.probes.values())


def test_another_failure_has_its_own_rule_and_is_not_taken_for_the_first():
    other = Bug(SCRIPT, "one", 0, fixed=2, message="KeyError: 'old'")
    found = World(SIZES, [SCRIPT], [corner(), other]).pairs("one", "two")
    assert [text for label, text in facts(found) if label.startswith(("failure", "where"))] == [
        "ValueError: the bug",
        "two 1.3 and later fail with one 1.5 and later",
        "KeyError: 'old'",
        "Every two in the range fails with one 1.1 and earlier",
    ]


def test_a_test_that_never_passes_is_set_aside():
    tests = ["test_x.py::test_old", "test_x.py::test_new"]
    found = World(SIZES, tests, [Bug(tests[0], None), corner(tests[1])]).pairs("one", "two")
    assert (found.already_failing, [one.tests for one in found.failures]) == ((tests[0],), [(tests[1],)])
    assert found.ways_out and headline(found) == "two 1.3 and later fail with one 1.5 and later."


def test_a_flaky_case_seldom_gets_a_map_and_never_costs_the_grid():
    worlds = [World(SIZES, [SCRIPT], [corner(rate=0.5)], seed=seed) for seed in range(10)]
    assert [world.pairs("one", "two").result for world in worlds].count("found") <= 1
    assert max(len(world.probes) for world in worlds) < 120


def test_with_no_failure_or_no_pass_there_is_no_rule():
    assert World(SIZES, [SCRIPT], []).pairs("one", "two").result == "not-reproduced"
    assert World(SIZES, [SCRIPT], [Bug(SCRIPT, None)]).pairs("one", "two").result == "no-good-version"
