"""This finds how far a row of candidates goes on passing, from one that is known to pass.

A bisection is about one failure. Here any failure ends the row, since old releases fail in many ways.
"""

from collections.abc import Mapping

from orchestrator.model.finding import Mark

MOST_STEPPED_OVER = 3
"""This many candidates that cannot be judged are stepped over, to see whether the row goes on behind them."""


def next_towards_edge(size: int, marks: Mapping[int, Mark]) -> int | None:
    """Return the candidate to try next, or None once the farthest that passes is known. Candidate 0 passes."""
    passing = sorted({0, *(at for at, mark in marks.items() if mark is Mark.GOOD)})
    low = passing[-1]
    high = min((at for at in marks if at > low), default=size)
    if high == size:
        # The steps double for as long as candidates pass.
        step = min(2 * (low - passing[-2]), 2 ** (len(passing) - 2)) if len(passing) > 1 else 1
        return min(low + step, size - 1) if low + 1 < size else None
    if high - low > 1:
        return (low + high) // 2
    behind = next(at for at in range(high, size + 1) if marks.get(at) is not Mark.UNKNOWN)
    return behind if behind < size and behind not in marks and behind - high <= MOST_STEPPED_OVER else None
