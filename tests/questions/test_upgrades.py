"""Upgrades in made-up worlds, through the real planners and driver."""

import pytest

from benchmarks.planted import plant
from benchmarks.upgrades import TESTS, crowded_world, is_best
from benchmarks.world import SCRIPT, Bug, World

PACKAGES = dict.fromkeys("abc", 8)


def held(upgrade):
    return {one.name: (one.to, one.first_bad) for one in upgrade.held_back}


@pytest.mark.slow
def test_three_culprits_among_a_hundred_packages_take_at_most_sixty_probes():
    world = crowded_world(0, 11, on_stack=False)
    assert is_best(world, world.upgrade()) and len(world.probes) <= 60


@pytest.mark.parametrize("tests", [TESTS, [SCRIPT]])
def test_each_package_gets_its_newest_working_release_beyond_a_window(tests):
    bugs = [Bug(tests[0], "a", 1, 6), Bug(tests[0], "a", 7), Bug(tests[-1], "b", 2, message="KeyError: b")]
    assert held(World(PACKAGES, tests, bugs).upgrade()) == {"a": ("1.6", "1.7"), "b": ("1.1", "1.2")}


def test_of_a_pair_only_one_is_held_back():
    (one,) = World(PACKAGES, TESTS, [Bug(TESTS[0], "a", 3, together=("b", 5))]).upgrade().held_back
    assert (one.name, one.to, one.first_bad) in [("a", "1.2", "1.3"), ("b", "1.4", "1.5")]
    assert "together with the new" in one.reason


def test_a_release_that_cannot_be_installed_is_not_called_bad():
    world = World(PACKAGES, TESTS, [Bug(TESTS[0], "a", 4)], uninstallable={("a", 3)})
    assert held(world.upgrade()) == {"a": ("1.2", "1.4")}


@pytest.mark.slow
def test_planted_worlds_get_their_best_set_and_true_reasons():
    worlds = (planted.world for number in range(120) if not (planted := plant((1, number))).axis)
    upgradable = [world for world in worlds if not world.failing(dict.fromkeys(world.packages, 0))]
    assert len(upgradable) > 20
    for world in upgradable:
        upgrade = world.upgrade()
        assert is_best(world, upgrade) or any(one.not_run for one in upgrade.held_back), world.seed
        chosen = {line[:2]: int(line.rpartition(".")[2]) for line in upgrade.constraints}
        for one in upgrade.held_back:
            assert world.failing(chosen | {one.name: int(one.first_bad[2:])}), world.seed
