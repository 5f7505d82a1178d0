"""Time the comparison of long outputs: learning the noise from three runs of each end, and finding the change.

Ten times the lines should take ten times as long. Usage: python -m benchmarks.long_output [LINES]
"""

import random
import sys
import time
from collections.abc import Callable

from orchestrator.model.quantity import Measurement, Quantity
from orchestrator.search.compare.steady import Steady

Line = Callable[[int, int, random.Random], str]
"""Makes a line from its number, and from the end that prints it."""

OUTPUTS: dict[str, Line] = {
    "steady lines, and a pid": lambda row, end, dice: (
        f"step {row} loss {row / 7:.4f}" if row else f"pid {dice.randrange(10**6)}"
    ),
    "a time on every line": lambda row, end, dice: f"step {row} took {dice.random():.3f}s",
    "a random id on every line": lambda row, end, dice: f"job {dice.getrandbits(48):x} done {row}",
    "a new name on every line": lambda row, end, dice: f"{'new' if end else 'old'}_{row} {row + end}",
}


def seconds(line: Line, count: int) -> float:
    dice = random.Random(count)
    good, bad = (
        [
            Measurement("".join(f"{line(row, end, dice)}\n" for row in range(count)) + f"score {end}\n")
            for _ in range(3)
        ]
        for end in (0, 1)
    )
    started = time.process_time()
    scale = Steady(Quantity("output"), [good, bad]).between(good[0], bad[0])
    assert scale.difference(good[0], bad[0]) and not scale.difference(good[0], good[2])
    return time.process_time() - started


def main(count: int = 300_000) -> None:
    print(f"| output | {count // 10:,} lines | {count:,} lines | ratio |\n|---|---|---|---|")
    for name, line in OUTPUTS.items():
        short, long = seconds(line, count // 10), seconds(line, count)
        print(f"| {name} | {short:.2f} s | {long:.1f} s | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
