"""What does an upgrade cost, and is it right? `python -m benchmarks.upgrades` asks made-up worlds.

A world has 100 packages that can all be upgraded, and 3 culprits that each break a test from some release on.
"""

import argparse
import random
from dataclasses import replace
from statistics import fmean

from benchmarks.world import SCRIPT, Bug, World
from orchestrator.model.upgrade import Upgrade

TESTS = [f"test_{file}.py::test_{number}" for file in "xyz" for number in range(4)]


def crowded_world(seed: object, releases: int, *, on_stack: bool, script: bool = False) -> World:
    """Return a world in which every package has this many releases after the locked one."""
    dice = random.Random(repr(seed))
    packages = {f"p{number:02}": releases + 1 for number in range(100)}
    culprits = zip(dice.sample(TESTS, 3), dice.sample(list(packages), 3), strict=True)
    bugs = [Bug(test, name, dice.randint(1, releases), on_stack=on_stack) for test, name in culprits]
    if script:
        bugs = [replace(bug, check=SCRIPT, message=f"KeyError: '{bug.package}_key'") for bug in bugs]
    return World(packages, [SCRIPT] if script else TESTS, bugs, seed=seed)


def releases_of(upgrade: Upgrade) -> dict[str, int]:
    return {line.partition("==")[0]: int(line.rpartition(".")[2]) for line in upgrade.constraints}


def is_best(world: World, upgrade: Upgrade) -> bool:
    """Return whether the set passes, and no one package has a newer release with which it would pass too."""
    chosen = releases_of(upgrade)
    newer = ((name, later) for name in chosen for later in range(chosen[name] + 1, world.packages[name]))
    better = (
        one for one in newer if one not in world.uninstallable and not world.failing(chosen | dict([one]))
    )
    return bool(chosen) and not world.failing(chosen) and not any(better)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument(
        "--script", action="store_true", help="Run one script, in which each failure hides the next."
    )
    options = parser.parse_args()
    trials = options.trials
    print("| newer releases of each package | culprit in the traceback | best set | probes, mean | most |")
    print("|---|---|---|---|---|")
    for releases in (1, 4, 11):
        for on_stack in (True, False):
            worlds = [
                crowded_world((releases, seed), releases, on_stack=on_stack, script=options.script)
                for seed in range(trials)
            ]
            best = sum(is_best(world, world.upgrade()) for world in worlds)
            probes = [len(world.probes) for world in worlds]
            told = "yes" if on_stack else "no"
            print(f"| {releases} | {told} | {best} of {trials} | {fmean(probes):.0f} | {max(probes)} |")


if __name__ == "__main__":
    main()
