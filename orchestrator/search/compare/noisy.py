"""Compare one number that differs on every run, such as a time.

Two environments differ if a Mann-Whitney test of their runs says so, and their medians are far enough apart.
The test goes by ranks, and the noise is a median too, so a few stray runs change neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from math import comb, isfinite, log, sqrt
from statistics import median

import numpy as np

from orchestrator.model.quantity import Difference, Measurement, ShiftKind
from orchestrator.search.compare.steady import Steady

LOOKS = {3: 0.0, 5: 0.01, 8: 0.003, 12: 0.003}
"""After so many runs of each side, a two-sided p below this is a difference. The last look is the cap."""
LEAST_DEVIATIONS = 2.0
MOST_TESTED = 3
"""So many varying numbers of an output are tested, as a clock can part runs of different days best."""
LEAST = {"time": (0.05, 0.01), "memory": (0.03, 1.0)}
"""A cost has to change by this share, and by this many seconds or MiB."""
MINOR, NEVER_MINOR = 0.2, 1.5
"""A shift is passed over if it is less than this share of the ends' difference, unless it is by this factor."""
_MEDIAN_GAP = 0.954
"""Two draws from a normal distribution are this many standard deviations apart, at the median."""

Runs = Sequence[Measurement]


@dataclass(frozen=True)
class Noisy:
    source: Steady
    name: str
    position: int = 0
    ends: tuple[float, float] | None = None
    noise: float = 0.0

    @classmethod
    def likeliest(cls, source: Steady, good: Runs, bad: Runs) -> "list[Noisy]":
        """Pick the varying numbers that part the ends best. Among many, they have to part them clearly."""
        ratios, is_one_of_many = {}, source.quantity.kind in ("output", "file")
        runs = [source.values(run) for run in (*good, *bad)]
        for name, array in runs[0].arrays.items():
            varying = source.quantity.is_cost or source.wobble(runs[0], name).ignored
            if varying is False or not all(
                name in run.arrays and run.arrays[name].shape == array.shape for run in runs
            ):
                continue
            numbers = np.nan_to_num([run.numbers(name) for run in runs], posinf=0, neginf=0)
            sides = numbers[: len(good)], numbers[len(good) :]
            gaps = [np.abs(a - b) for side in sides for a, b in combinations(side, 2)]
            noise = np.median(gaps, axis=0) + 1e-3 * np.abs(numbers).max(axis=0) + np.finfo(float).tiny
            ratio = np.abs(np.median(sides[0], axis=0) - np.median(sides[1], axis=0)) / noise
            # How long something took is no result, once it has been seen to vary.
            ratio = np.where(varying & np.logical_not(is_one_of_many and runs[0].durations(name)), ratio, -1)
            if ratio.size and ratio.max() >= LEAST_DEVIATIONS * is_one_of_many:
                ratios[name, int(ratio.argmax())] = float(ratio.max())
        best = sorted(ratios, key=ratios.__getitem__, reverse=True)
        return [cls(source, *place) for place in best[: MOST_TESTED if is_one_of_many else 1]]

    @property
    def kind(self) -> ShiftKind:
        kind = self.source.quantity.kind
        return kind if kind in ("time", "memory") else "values"

    def numbers(self, runs: Runs) -> list[float]:
        """Return the number from each run that has it."""
        arrays = (self.source.values(run).arrays.get(self.name) for run in runs)
        found = (
            float(array.elements[self.position])
            for array in arrays
            if array and array.elements.size > self.position
        )
        return list(filter(isfinite, found))

    def between(self, ends: Difference) -> "Noisy":
        """Return a scale that passes over what is minor beside the ends' difference."""
        assert ends.old is not None and ends.new is not None
        return replace(self, ends=(ends.old, ends.new), noise=ends.noise)

    def differ(self, before: Runs, after: Runs) -> bool | None:
        """Return whether two sides differ, or None if that takes another look."""
        a, b = self.numbers(before), self.numbers(after)
        gap, noise, is_last = abs(median(a) - median(b)), deviation(a, b), len(a) >= max(LOOKS)
        p = p_value(a, b)
        if p < LOOKS[len(a)] and gap >= LEAST_DEVIATIONS * noise and self._matters(median(a), median(b)):
            return True
        if is_last or not self._matters(min(*a, *b), max(*a, *b)):
            return False
        if LOOKS[len(a)] and (p > 0.3 and gap < LEAST_DEVIATIONS * noise / 2):
            return False
        return False if p < LOOKS[len(a)] and len(a) > 5 and not self._matters(median(a), median(b)) else None

    def may_differ(self, before: Runs, after: Runs) -> bool:
        """Return whether runs that were made at different times are far enough apart to be worth a test."""
        a, b = median(self.numbers(before)), median(self.numbers(after))
        return abs(a - b) > 4 * self.noise and self._matters(a, b)

    def difference(self, before: Runs, after: Runs) -> Difference:
        a, b = self.numbers(before), self.numbers(after)
        old, new = median(a), median(b)
        shown = self._shown(old), self._shown(new)
        return Difference(self.kind, *shown, self.name, self.position, old, new, len(a), deviation(a, b))

    def _shown(self, number: float) -> str:
        if self.kind == "values":
            return f"{self.name}: {number:.6g}" if self.name else f"{number:.6g}"
        if self.kind == "time":
            return f"{number:.3g} s" if number < 1000 else f"{number:,.0f} s"
        return f"{number:,.1f} MiB" + (" on the GPU" if self.name == "GPU" else "")

    def _matters(self, a: float, b: float) -> bool:
        if (tolerance := self.source.quantity.tolerance(a)) is not None:
            return abs(a - b) > tolerance
        share, amount = LEAST.get(self.kind, (0.0, 0.0))
        if abs(a - b) <= max(share * min(a, b), amount):
            return False
        if not self.ends:
            return True
        if self.kind == "values" or min(a, b, *self.ends) <= 0:
            return abs(a - b) >= MINOR * abs(self.ends[1] - self.ends[0])
        return abs(log(b / a)) >= min(MINOR * abs(log(self.ends[1] / self.ends[0])), log(NEVER_MINOR))


@dataclass(frozen=True)
class NearerLevel:
    """By this yardstick, runs have moved if their median is nearer to the new level than to the old one."""

    scale: Noisy
    levels: Difference

    def has_moved(self, measurements: Runs) -> bool:
        return median(self._shares(measurements)) > 0.5

    def is_clear(self, measurements: Runs) -> bool:
        shares = self._shares(measurements)
        noise = self.levels.noise / abs(self._gap)
        if len(shares) == 1 and min(abs(shares[0]), abs(shares[0] - 1)) > max(2.5 * noise, 0.15):
            return False  # It is at neither level, so it may be a stray run.
        if len(shares) == 2 and (shares[0] > 0.5) != (shares[1] > 0.5):
            return False
        return abs(median(shares) - 0.5) >= max(2 * noise / sqrt(len(shares)), 0.3 / len(shares))

    @property
    def _gap(self) -> float:
        assert self.levels.old is not None and self.levels.new is not None
        return self.levels.new - self.levels.old

    def _shares(self, measurements: Runs) -> list[float]:
        return [(number - (self.levels.old or 0)) / self._gap for number in self.scale.numbers(measurements)]


def deviation(*groups: Sequence[float]) -> float:
    """Estimate the standard deviation within groups, from the median distance between two runs."""
    return median(abs(a - b) for group in groups for a, b in combinations(group, 2)) / _MEDIAN_GAP


def p_value(a: Sequence[float], b: Sequence[float]) -> float:
    """Return the exact two-sided p of the Mann-Whitney test. A tie counts against a difference."""
    crossings = min(sum(x >= y for x in a for y in b), sum(x <= y for x in a for y in b))
    orders = sum(_orders(len(a), len(b), count) for count in range(crossings + 1))
    return min(1.0, 2 * orders / comb(len(a) + len(b), len(a)))


@cache
def _orders(m: int, n: int, crossings: int) -> int:
    """Count the orders of two groups in which so many pairs are the wrong way round."""
    if crossings < 0 or not (m and n):
        return int(crossings == 0)
    return _orders(m - 1, n, crossings - n) + _orders(m, n - 1, crossings)
