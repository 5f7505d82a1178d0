"""A world that changes during a search, or between two."""

import pytest

from benchmarks.world import CODE, SCRIPT, Bug, Outage, World

A, B = "x.py::a", "x.py::b"
SIZES = {"lib": 9, "other": 7}
REFUSED = "ConnectionRefusedError: the database"
FOR_EVER = 10**6


def named(finding):
    return [(culprit.name, culprit.first_bad) for failure in finding.failures for culprit in failure.culprits]


def mapped(world):
    found = world.pairs("lib", "other")
    return [("lib", next(found.pairs.frontier()).first_bad)] if found.result.answered else []


QUESTIONS = {
    "bisect": lambda world: named(world.bisect("lib")),
    "blame": lambda world: named(world.blame()),
    "revisions": lambda world: named(world.blame_revisions()),
    "night": lambda world: [culprit for finding in world.night() for culprit in named(finding)],
    "upgrade": lambda world: [(held.name, held.first_bad) for held in world.upgrade().held_back],
    "bounds": lambda world: [
        (bound.name, bound.failing[0].version) for bound in world.bounds("lib>=1.0").bounds if bound.failing
    ],
    "map": mapped,
}


def world(*bugs, **options):
    return World({**SIZES, CODE: 4}, [A, B], list(bugs), **options)


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_an_outage_convicts_nobody_whenever_it_starts_and_ends(ask):
    for start in range(1, 5):
        for length in (1, 3, FOR_EVER):
            outage = Outage(Bug(A, None, message=REFUSED), range(start, start + length))
            assert ask(world(outage=outage, slots=1 + start % 2)) == [], (start, length)


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_a_search_recovers_from_stored_results_that_no_longer_hold(ask):
    made = world(Bug(A, "lib", 3))
    assert ask(made) == [("lib", "1.3")]
    made.bugs = [Bug(A, "lib", 6)]
    assert ask(made) == [("lib", "1.6")]
    assert "store_contradicted" in (note.code for note in made.told)


def test_a_lasting_outage_is_reported_and_takes_back_what_was_proved():
    made = world(Bug(A, "lib", 3), Bug(B, "other", 2))
    made.outage = Outage(Bug(B, None, message=REFUSED), range(16, FOR_EVER))
    found = made.blame()
    assert named(made.settled[0]) == [("lib", "1.3")]
    assert (found.result, found.incomplete, found.failures) == ("inconclusive", True, ())
    assert found.reason.startswith("The world changed") and REFUSED in found.reason
    made.outage = None
    assert named(made.blame()) == [("lib", "1.3"), ("other", "1.2")]


def test_a_release_that_ran_only_in_an_outage_runs_again_and_is_judged():
    outage = Outage(Bug(SCRIPT, None, message=REFUSED), range(2, 4))
    found = World(SIZES, [SCRIPT], [Bug(SCRIPT, "lib", 4)], outage=outage).bisect("lib")
    assert (found.result, found.first_bad) == ("found", "1.4")


def test_a_repeated_search_runs_only_its_pair_by_turns_and_its_bad_end():
    made = world(Bug(A, "lib", 4))
    made.bisect("lib")
    before = len(made.probes)
    made.bisect("lib")
    again = [probe.cell["lib"] for probe, _ in made.probes.values()][before:]
    assert again == ["1.4", "1.3", "1.3", "1.4", "1.4", "1.3", "1.3", "1.8"]


def test_a_failure_that_the_bad_end_no_longer_has_is_not_explained():
    made = world(Bug(A, "lib", 3))
    made.bisect("lib")
    made.bugs = [Bug(A, "lib", 3, fixed=6)]
    assert made.bisect("lib").result == "not-reproduced"


def test_the_way_out_of_a_flaky_search_avoids_a_steady_failure():
    found = world(Bug(A, "lib", 6), Bug(B, "lib", 0, fixed=1)).bisect("lib", flaky=True)
    assert (found.first_bad, found.ways_out) == ("1.6", ("lib>=1.4,<1.6",))


def test_an_upgrade_does_not_take_a_lucky_pass_of_a_flaky_release():
    for seed in range(3):
        made = World(SIZES, [SCRIPT], [Bug(SCRIPT, "lib", 3, rate=0.8)], seed=seed)
        assert QUESTIONS["upgrade"](made) == [("lib", "1.3")], seed
