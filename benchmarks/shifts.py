"""Play `--compare` against a made-up package whose time is noisy, and count its right and wrong answers.

The real planners, oracle and driver run, with no process. Usage: python -m benchmarks.shifts [TRIALS] [ROW...]
"""

import math
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks.world import SCRIPT, World
from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.driver import drive
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.shifts import shifts_along_axis, shifts_between_environments
from orchestrator.investigate.sides import Side
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Measurement, Quantity
from orchestrator.report.findings.shifts import shift_finding
from orchestrator.runner.axes import axis_for

VERSIONS = 64
DEVIATION = 0.02
"""A run takes one second, give or take this much."""


class MeasuredWorld(World):
    """Every run passes. What it measures comes from each package's release, and from how many runs came before."""

    def __init__(self, packages: dict[str, int], shows: Callable[[dict[str, int], int], str], **more):
        super().__init__(packages, [SCRIPT], [], **more)
        self.shows = shows

    def compare(self, quantity: Quantity, good: int = 0, bad: int | None = None, **options) -> Finding:
        """Bisect the first package."""
        name, *others = self.packages
        base = Cell(
            replace(self._case(None), compare=quantity),
            {},
            frozen=tuple(f"{one}==1.0" for one in others if one not in self.follows),
        )
        bad = self.packages[name] - 1 if bad is None else bad
        bisection = Bisection(base, axis_for(self, base, name, []), good, bad)
        planner = shifts_along_axis(self._context(False), bisection, Search(**options))
        return shift_finding(drive(self, planner), "world", name)

    def compare_environments(self, quantity: Quantity) -> Finding:
        case = replace(self._case(None), compare=quantity)
        good = Cell(case, {"env": "good"}, frozen=tuple(f"{name}==1.0" for name in self.packages))
        sides = (Side([Reading(cell)]) for cell in (good, Cell(case, {"env": "bad"})))
        return shift_finding(
            drive(self, shifts_between_environments(self._context(False), *sides)), "world", None
        )

    def plan(self, cell, cancelled=None):
        plan = super().plan(cell)
        return replace(plan, key=(plan.key[0], cell.case.compare.batch))

    def earlier(self, cell):
        return []

    def _observe(self, releases, scope, dice):
        return Observation(Outcome.PASS, measurements=(Measurement(self.shows(releases, len(self.probes))),))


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

    world = MeasuredWorld({"lib": VERSIONS}, seconds)
    named = [shift.first_bad for shift in world.compare(Quantity("time")).compared.shifts]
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
