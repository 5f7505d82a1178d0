"""How often a blame is right, and in how many probes: `python -m benchmarks.blames`.

Every trial has 8 packages of 12 releases each, and bugs that are planted at random.
"""

import argparse
import gc
import random
from collections import Counter
from statistics import fmean

from benchmarks.simulation import at_most
from benchmarks.world import SCRIPT, Bug, World
from orchestrator.model.finding import Finding

PACKAGES = {f"p{letter}": 12 for letter in "abcdefgh"}
TESTS = [f"test_{file}.py::test_{number}" for file in "xyz" for number in range(4)]
RATES = ((1.0, 0.1), (0.7, 0.0), (0.8, 0.2), (0.3, 0.0), (0.3, 0.3))


def flaky_world(bad_rate: float, good_rate: float, seed: object) -> World:
    """Return a script that fails at one rate from some release on, and at another before it."""
    dice = random.Random(repr(seed))
    package, first = dice.choice(list(PACKAGES)), dice.randrange(1, 12)
    bugs = [Bug(SCRIPT, package, first, rate=bad_rate), Bug(SCRIPT, package, 0, first, rate=good_rate)]
    return World(PACKAGES, [SCRIPT], bugs, seed=seed)


def suite_world(seed: object, *, on_stack: bool) -> World:
    """Return a suite with 4 causes, of which two are in one package and one is at collection, and an old failure."""
    dice = random.Random(repr(seed))
    twice, second, third = dice.sample(list(PACKAGES), 3)
    old, *tests = dice.sample(TESTS[4:], 4)
    firsts = [*dice.sample(range(1, 12), 2), dice.randrange(1, 12), dice.randrange(1, 12)]
    checks = dice.sample([*tests, "test_x.py"], 4)
    bugs = [
        Bug(check, package, first, on_stack=on_stack)
        for check, package, first in zip(checks, (twice, twice, second, third), firsts, strict=True)
    ]
    return World(PACKAGES, TESTS, [*bugs, Bug(old, None)], seed=seed)


def grade(finding: Finding, truth: set[tuple[str, int]]) -> str:
    """Return `right` for the whole truth, `wrong` for any package or release outside it, and else `undecided`."""
    named = {(one.name, one.first_bad and int(one.first_bad[2:])) for one in finding.culprits}
    if named == truth and truth:
        return "right"
    vague = {(name, None) for name, _ in truth}
    return "undecided" if named <= truth | vague else "wrong"


def flaky_trial(rates: tuple[float, float], seed: object, *, flag: bool) -> tuple[str, int]:
    world = flaky_world(*rates, seed)
    truth = {(bug.package, bug.first) for bug in world.bugs[:1] if rates[0] > rates[1]}
    return grade(world.blame(flaky=flag), truth), len(world.probes)


def suite_trial(seed: object, *, on_stack: bool) -> tuple[str, int]:
    world = suite_world(seed, on_stack=on_stack)
    return grade(world.blame(), {(bug.package, bug.first) for bug in world.bugs[:4]}), len(world.probes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=600, help="for each flaky row with no flag")
    parser.add_argument("--other-trials", type=int, default=200, help="for each other row")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    gc.set_threshold(100_000)
    seeds, fewer = (
        [(options.seed, trial) for trial in range(count)] for count in (options.trials, options.other_trials)
    )

    def row(label: str, trials: list[tuple[str, int]]) -> None:
        grades, probes = Counter(one for one, _ in trials), [count for _, count in trials]
        shares = (f"{grades[one] / len(trials):.1%}" for one in ("right", "undecided", "wrong"))
        bound = at_most(grades["wrong"], len(trials))
        print(
            f"| {label} | {' | '.join(shares)} | {bound:.2%} | {fmean(probes):.0f} | {max(probes)} |",
            flush=True,
        )

    print("| world | right | undecided | wrong | at most | mean probes | most |\n" + "|---" * 7 + "|")
    for on_stack, label in ((True, "each on its test's stack"), (False, "with no hint")):
        row(f"4 causes, {label}", [suite_trial(seed, on_stack=on_stack) for seed in fewer])
    for flag in (False, True):
        for rates in RATES:
            label = f"fails {rates[0]} / {rates[1]}" + (", `--flaky`" if flag else "")
            row(label, [flaky_trial(rates, seed, flag=flag) for seed in (fewer if flag else seeds)])


if __name__ == "__main__":
    main()
