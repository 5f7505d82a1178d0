"""Play `--compare` against a made-up package whose time is noisy, and count its right and wrong answers.

The real questions, oracle and driver run, with no process. Usage: python -m benchmarks.shifts [TRIALS] [ROW...]
"""

import math
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.world import SCRIPT, World
from orchestrator.model.quantity import Quantity

VERSIONS = 64
DEVIATION = 0.02
"""A run takes one second, give or take this much."""


def measured(
    packages: dict[str, int], shows: Callable[[dict[str, int], int], str], quantity: Quantity, **more
) -> World:
    """Return a world in which every run passes, and measures what `shows` says."""
    return World(packages, [SCRIPT], [], compare=quantity, shows=shows, **more)


@dataclass(frozen=True)
class Row:
    name: str
    step: float
    """This and the drift are in standard deviations."""
    drift: float = 0.0
    """The host's speed follows a wave of this amplitude, with a period of 100 to 400 runs."""
    outliers: float = 0.0
    """This share of runs takes 3 to 50 standard deviations longer."""


ROWS = [
    Row("a step of 5", 5),
    Row("no step", 0),
    Row("a step of 5, drift of 5, 5% outliers", 5, 5, 0.05),
    Row("no step, drift of 5, 5% outliers", 0, 5, 0.05),
    Row("a step of 50, drift of 5, 5% outliers", 50, 5, 0.05),
]


def trial(row: Row, seed: int) -> tuple[str, int]:
    """Return `exact`, `wrong` or `none`, and the number of runs. Any shift but the planted one is wrong."""
    dice = random.Random(f"{row.name} {seed}")
    first, period, phase = dice.randrange(1, VERSIONS), dice.uniform(100, 400), dice.uniform(0, math.tau)

    def seconds(releases: dict[str, int], runs: int) -> str:
        deviations = dice.gauss() + row.step * (releases["lib"] >= first)
        deviations += row.drift * math.sin(phase + math.tau * runs / period)
        deviations += dice.uniform(3, 50) if dice.random() < row.outliers else 0
        return f"time {1 + DEVIATION * deviations:.6f}"

    world = measured({"lib": VERSIONS}, seconds, Quantity("time"))
    named = [shift.first_bad for shift in world.bisect("lib").compared.shifts]
    is_exact = row.step and named == [f"1.{first}"]
    return "exact" if is_exact else "wrong" if named else "none", len(world.probes)


def main(trials: int = 1000, *chosen: int) -> None:
    print("| world | exact | wrong | no answer | runs (median) |\n|---|---|---|---|---|")
    for row in [ROWS[at] for at in chosen] or ROWS:
        answers, runs = zip(*(trial(row, seed) for seed in range(trials)), strict=True)
        shares = " | ".join(f"{answers.count(kind) / trials:.1%}" for kind in ("exact", "wrong", "none"))
        print(f"| {row.name} | {shares} | {statistics.median(runs):.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
