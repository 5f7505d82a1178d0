"""Play `--compare` against a made-up package whose time or output is noisy, and count its right and wrong answers.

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
    jump: float = 0.0
    """The host becomes so much slower during one of the first 30 runs."""
    beside: Callable[[random.Random, int, int], str] | None = None
    """Makes the lines of an output beside a steady loss, from the run's number and that of the one in mid-search."""


def _clock(dice: random.Random, run: int, turn: int) -> str:
    return f"started 16:{48 + (run > turn)}"


def _counter(dice: random.Random, run: int, turn: int) -> str:
    return f"worker {run % (2 + turn % 4)}"


def _flip(dice: random.Random, run: int, turn: int) -> str:
    return f"cache {'miss' if dice.random() < 0.05 + turn / 60 else 'hit'}"


def _times(dice: random.Random, run: int, turn: int) -> str:
    return "\n".join(f"step {step}: {2 + (dice.random() < 0.05)}ms" for step in range(1 + turn))


ROWS = [
    Row("a step of 5", 5),
    Row("no step", 0),
    Row("a step of 5, drift of 5, 5% outliers", 5, 5, 0.05),
    Row("no step, drift of 5, 5% outliers", 0, 5, 0.05),
    Row("a step of 50, drift of 5, 5% outliers", 50, 5, 0.05),
    Row("a step of 5, and the host slows by 20", 5, jump=20),
    Row("no step, and the host slows by 20", 0, jump=20),
    Row("a step beside a clock that turns once", 1, beside=_clock),
    Row("no step beside that clock", 0, beside=_clock),
    Row("a step beside a counter that goes round", 1, beside=_counter),
    Row("a step beside a word that flips on 5% to 55% of runs", 1, beside=_flip),
    Row("no step beside that word", 0, beside=_flip),
    Row("a step beside up to 30 rounded times, of which 5% flip", 1, beside=_times),
]


def trial(row: Row, seed: int) -> tuple[str, int]:
    """Return `exact`, `wrong` or `none`, and the number of runs. Any shift but the planted one is wrong."""
    dice = random.Random(f"{row.name} {seed}")
    first, period, phase = dice.randrange(1, VERSIONS), dice.uniform(100, 400), dice.uniform(0, math.tau)

    turn = random.Random(seed).randrange(30)

    def printed(releases: dict[str, int], runs: int) -> str:
        return f"{row.beside(dice, runs, turn)}\nloss {1 + row.step * (releases['lib'] >= first)}"

    def seconds(releases: dict[str, int], runs: int) -> str:
        deviations = dice.gauss() + row.step * (releases["lib"] >= first)
        deviations += row.drift * math.sin(phase + math.tau * runs / period)
        deviations += dice.uniform(3, 50) if dice.random() < row.outliers else 0
        deviations += row.jump * (runs > turn)
        return f"time {1 + DEVIATION * deviations:.6f}"

    shows, kind = (printed, "output") if row.beside else (seconds, "time")
    world = measured({"lib": VERSIONS}, shows, Quantity(kind))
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
