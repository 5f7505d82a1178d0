"""How often the search names the right version, and in how many runs: `python benchmarks/simulation.py`.

Every trial has 64 versions, ends included, and a first bad version drawn at random.
"""

import argparse
import random
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, lgamma, log
from statistics import fmean

from orchestrator.model.finding import Verdict
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature
from orchestrator.model.trial import Phase
from orchestrator.search.boundary import find_boundary
from orchestrator.search.evidence import Evidence
from orchestrator.search.plan import Problem

VERSIONS = 64
PASS = Observation(Outcome.PASS)
FAIL = Observation(Outcome.FAIL, Signature("exception", "RuntimeError: simulated"))


@dataclass(frozen=True)
class Trial:
    named: bool
    right: bool
    runs: int
    environments: int
    rounds: int
    """Between the ends and the confirmation."""


@dataclass(frozen=True)
class Score:
    right: float
    wrong: float
    at_most: float
    mean_runs: float
    most_environments: int
    most_rounds: int


@dataclass(frozen=True)
class Row:
    bad_rate: float
    good_rate: float
    target: str
    met: Callable[[Score], bool]
    flaky: bool = False
    slots: int = 1


def steady_row(slots: int, target: str, met: Callable[[Score], bool]) -> Row:
    return Row(1, 0, f"100% right, {target}", lambda score: score.right == 1 and met(score), slots=slots)


def flaky_row(bad_rate: float, good_rate: float, *, flag: bool) -> Row:
    right = 0 if bad_rate == good_rate else 0.97 if flag else 0.8
    target = f"≥ {right:.0%} right, under 0.5% wrong"
    return Row(bad_rate, good_rate, target, lambda s: s.right >= right and s.at_most < 0.005, flaky=flag)


RATES = ((1.0, 0.1), (0.7, 0.0), (0.8, 0.2), (0.3, 0.3))
ROWS = (
    steady_row(1, "≤ 8 environments", lambda score: score.most_environments <= 8),
    steady_row(7, "≤ 2 rounds", lambda score: score.most_rounds <= 2),
    *(flaky_row(*rates, flag=flag) for flag in (False, True) for rates in RATES),
)


def at_most(wrong: int, trials: int) -> float:
    """Return the highest rate that would give so few wrong answers one time in twenty (Clopper and Pearson's bound)."""

    def chance(rate: float) -> float:
        ways = (lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1) for k in range(wrong + 1))
        return sum(exp(way + k * log(rate) + (trials - k) * log(1 - rate)) for k, way in enumerate(ways))

    steps = 100_000
    return bisect_left(range(1, steps), True, key=lambda step: chance(step / steps) < 0.05) / steps


def trial(row: Row, dice: random.Random) -> Trial:
    first_bad = dice.randrange(1, VERSIONS)
    problem, evidence = Problem(VERSIONS, 0, VERSIONS - 1, flaky=row.flaky, slots=row.slots), Evidence(None)
    search, rounds = find_boundary(problem, evidence), 0
    while True:
        try:
            wanted = next(search)
        except StopIteration as end:
            conclusion = end.value
            break
        rounds += wanted.phase is Phase.NARROW
        for ask in wanted.asks[: row.slots]:
            rate = row.bad_rate if ask.index >= first_bad else row.good_rate
            evidence.add(ask, FAIL if dice.random() < rate else PASS)
    named = conclusion.result is Verdict.FOUND
    right = named and row.bad_rate != row.good_rate and conclusion.first_bad == first_bad
    environments = {(ask.index, ask.policy) for ask in evidence.told}
    return Trial(named, right, len(evidence.told), len(environments), rounds)


def score(row: Row, trials: int, seed: int) -> Score:
    played = [trial(row, random.Random(repr((seed, number)))) for number in range(trials)]
    return Score(
        right=fmean(one.right for one in played),
        wrong=fmean(one.named and not one.right for one in played),
        at_most=at_most(sum(one.named and not one.right for one in played), trials),
        mean_runs=fmean(one.runs for one in played),
        most_environments=max(one.environments for one in played),
        most_rounds=max(one.rounds for one in played),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print(
        "| bad / good fails | options | right | wrong | at most | mean runs | most environments | most rounds "
        "| target | met |"
    )
    print("|---" * 10 + "|")
    missed = False
    for row in ROWS:
        # This row comes nearest to its limit, so it takes more trials to show that it is under.
        is_nearest = (row.bad_rate, row.good_rate, row.flaky) == (0.8, 0.2, False)
        result = score(row, options.trials * (4 if is_nearest else 1), options.seed)
        missed |= not row.met(result)
        cells = (
            f"{row.bad_rate:.1f} / {row.good_rate:.1f}",
            f"`--jobs {row.slots}{' --flaky' * row.flaky}`",
            f"{result.right:.1%}",
            f"{result.wrong:.2%}",
            f"{result.at_most:.2%}",
            f"{result.mean_runs:.1f}",
            str(result.most_environments),
            "" if row.flaky else str(result.most_rounds),
            row.target,
            "yes" if row.met(result) else "**no**",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
