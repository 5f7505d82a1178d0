"""The search for a failure that comes and goes.

Each place may be the first bad one, or none may be. How often the good and the bad side fail is not
known either, so every hypothesis is weighed over a grid of rates. The next run is the one expected to
say the most about which hypothesis holds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log2

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.finding import Mark
from orchestrator.model.trial import Phase
from orchestrator.search.evidence import MOST_RUNS, Line, Want
from orchestrator.search.narrow import Boundary, Impasse, Patience
from orchestrator.search.plan import SURE, SURE_OF_NONE, Ask, Problem, Reason
from orchestrator.search.repeats import AGREEING_RUNS, SPARE_RUNS

Floats = NDArray[np.float64]

NO_CULPRIT_PRIOR = 0.25

# Prior weights of failure rates. Most flaky cases are steady on one of the two sides.
BAD_RATES = {0.999: 4, 0.9: 1, 0.8: 1, 0.7: 1, 0.55: 0.7, 0.4: 0.5, 0.25: 0.3, 0.12: 0.2}
GOOD_RATES = {0.001: 4, 0.05: 1, 0.12: 1, 0.2: 1, 0.3: 0.5, 0.45: 0.25, 0.6: 0.1}
EVEN_RATES = np.array([0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.999])

_PAIRS = [(bad, good) for bad in BAD_RATES for good in GOOD_RATES if bad >= 1.5 * good]
_BAD, _GOOD = np.array(_PAIRS).T
_LOG_WEIGHTS = np.log([BAD_RATES[bad] * GOOD_RATES[good] for bad, good in _PAIRS])
_LOG_EVEN = np.log([EVEN_RATES, 1 - EVEN_RATES])
_LOG_RATES = np.log([_GOOD, 1 - _GOOD, _BAD, 1 - _BAD])

UNLIKELY = 0.1
"""The chance that a candidate between two unknown ones can be judged."""


@dataclass(frozen=True)
class Belief:
    """Entry `i` of each array is for the hypothesis that place `i + 1` is the first bad one."""

    boundary: Floats
    bad_rate: Floats
    good_rate: Floats
    no_culprit: float
    even_rate: float


def believe(fails: Floats, passes: Floats, known: tuple[int, int, int, int]) -> Belief:
    failed, passed = np.cumsum(fails), np.cumsum(passes)
    sides = np.array([failed, passed, failed[-1] - failed, passed[-1] - passed])[:, :-1]
    split = sides.T @ _LOG_RATES + _scaled(_LOG_WEIGHTS + np.array(known) @ _LOG_RATES)
    split += np.log((1 - NO_CULPRIT_PRIOR) / (len(fails) - 1))
    even = np.array([failed[-1], passed[-1]]) @ _LOG_EVEN + _scaled(np.array(known[2:]) @ _LOG_EVEN)
    even += np.log(NO_CULPRIT_PRIOR)

    # The floor keeps a hypothesis that has been ruled out from dividing by zero.
    peak = max(split.max(), even.max())
    split, even = np.exp(np.maximum(split - peak, -200)), np.exp(np.maximum(even - peak, -200))
    each, none = split.sum(axis=1), even.sum()
    total = each.sum() + none
    return Belief(
        each / total, split @ _BAD / each, split @ _GOOD / each, none / total, even @ EVEN_RATES / none
    )


def _scaled(log_weights: Floats) -> Floats:
    return np.asarray(log_weights - np.logaddexp.reduce(log_weights))


def weigh(line: Line, problem: Problem, patience: Patience) -> Want | Boundary | Impasse:
    slots = problem.slots
    if line.last == 0:
        return Impasse(Reason.NONE_PASSES)
    fails, passes = np.zeros((2, len(line.indices)))
    for place, marks in line.history.items():
        fails[place], passes[place] = marks.count(Mark.BAD), marks.count(Mark.GOOD)
    belief = believe(fails, passes, line.known)
    chance = _chance_of_a_verdict(line, patience)

    # Boundaries with only unknowns between them cannot be told apart, so they share their belief.
    usable = np.flatnonzero(chance)
    bad_by = np.concatenate([[0], np.cumsum(belief.boundary)])
    gaps = np.diff(bad_by[usable])
    everywhere = float(1 - gaps.sum())
    if everywhere >= SURE_OF_NONE or len(usable) < 2:
        return _no_boundary(line, bool(passes.any()), everywhere)
    best = int(gaps.argmax())
    low, high, confidence = int(usable[best]), int(usable[best + 1]), float(gaps[best])

    owed = _owed(line, low, Mark.GOOD) + _owed(line, high, Mark.BAD) if confidence >= SURE else None
    if owed == ():
        return Boundary(low, high, confidence)
    runs_left = MOST_RUNS - sum(len(marks) - 1 for marks in line.history.values())
    if runs_left <= 0:
        return Impasse(Reason.TOO_NOISY)

    # The price of a first run is mostly its environment, which every repeat then shares.
    worth = _information(belief) * chance
    if line.evidence.cost:
        worth /= np.sqrt([1 if p in line.marks else max(line.price(p), 1) for p in range(len(worth))])
    places = [int(worth.argmax()), *_quantiles(bad_by + belief.no_culprit / 2, usable, slots - 1)]
    asks = owed or tuple(ask for place, count in Counter(places).items() for ask in line.more(place, count))
    steps = ceil(3 * (1 - log2(max(confidence, everywhere))) / log2(slots + 1))
    return Want(Phase.NOISY, asks, steps, lambda ask: line.holds(ask, -1, line.last + 1))


def _chance_of_a_verdict(line: Line, patience: Patience) -> Floats:
    """Return how likely a run is to be judged at each place, or 0 where the search has given up."""
    tried = list(line.marks)
    lost = [
        line.marks[place] is Mark.UNKNOWN or 2 * line.count(place, Mark.UNKNOWN) > len(marks) + SPARE_RUNS
        for place, marks in line.history.items()
    ]
    nearby = np.interp(np.arange(len(line.indices)), tried, np.logical_not(lost))
    chance: Floats = nearby if sum(lost) >= patience.boundary else np.maximum(nearby, UNLIKELY)
    chance[np.array(tried)[lost]] = 0
    return chance


def _no_boundary(line: Line, any_passed: bool, confidence: float) -> Impasse:
    if any(map(line.errored, line.places(Mark.UNKNOWN))):
        return Impasse(Reason.ERROR)
    return Impasse(Reason.NO_CULPRIT, confidence) if any_passed else Impasse(Reason.NONE_PASSES)


def _owed(line: Line, place: int, mark: Mark) -> tuple[Ask, ...]:
    """Return the runs that a place still needs before it may be named as passing or as failing."""
    judged = line.count(place, Mark.GOOD) + line.count(place, Mark.BAD)
    return line.more(place, max(AGREEING_RUNS - judged, 1 - line.count(place, mark)))


def _information(belief: Belief) -> Floats:
    """Return how much one more run at each place is expected to say about the hypothesis."""

    def mean(if_bad: Floats, if_good: Floats, if_even: Floats) -> Floats:
        turned = np.concatenate([[0], np.cumsum(belief.boundary * (if_bad - if_good))])
        return np.asarray(belief.boundary @ if_good + turned + belief.no_culprit * if_even)

    rates = belief.bad_rate, belief.good_rate, np.asarray(belief.even_rate)
    return np.maximum(_entropy(mean(*rates)) - mean(*map(_entropy, rates)), 1e-12)


def _entropy(rate: Floats) -> Floats:
    return np.asarray(-rate * np.log(rate) - (1 - rate) * np.log(1 - rate))


def _quantiles(bad_by: Floats, usable: NDArray[np.intp], count: int) -> list[int]:
    """Return places that divide the belief evenly. Of equals, take those nearest to where it rises."""
    places = []
    for share in np.arange(1, count + 1) / (count + 1):
        above = int(np.searchsorted(bad_by[usable], share))
        either = usable[max(above - 1, 0) : above + 1]
        places.append(int(either[np.abs(bad_by[either] - share).argmin()]))
    return places


def which_are_bad(fails: Sequence[int], passes: Sequence[int]) -> tuple[list[float], float]:
    """Weigh cells that lie in no order, each of which fails at either the bad or the good rate.

    Return the chance that each is bad, given that they differ; and the chance that all fail at one rate.
    """
    runs = np.array([fails, passes], dtype=np.float64).T
    if_good, if_bad = runs @ _LOG_RATES[:2], runs @ _LOG_RATES[2:]
    either = np.logaddexp(if_good, if_bad)
    rates = (either + np.log(0.5)).sum(axis=0) + _scaled(_LOG_WEIGHTS)
    split = np.logaddexp.reduce(rates) + np.log(1 - NO_CULPRIT_PRIOR)
    even = np.logaddexp.reduce(runs.sum(axis=0) @ _LOG_EVEN) + np.log(NO_CULPRIT_PRIOR / len(EVEN_RATES))
    chances = np.exp(if_bad - either) @ np.exp(_scaled(rates))
    return chances.tolist(), float(np.exp(even - np.logaddexp(split, even)))
