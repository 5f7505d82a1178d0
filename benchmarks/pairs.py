"""What does the map of two packages cost, against the full grid? `python -m benchmarks.pairs [--torch]`.

The staircases are made up, and run the real planner without any process. `--torch` also times `vmap_mask` on the
real index, which takes four torch releases (16 GB).
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from statistics import fmean

from benchmarks.world import SCRIPT, Bug, World

SIDE = 24
RANGES = ["-p", "torch>=2.5.1,<=2.8.0", "-p", "transformers>=4.52.1,<=4.55.4"]


def staircase(seed: int) -> int:
    """Return the probes that a random staircase takes, having checked every row."""
    dice = random.Random(seed)
    firsts = (
        sorted((dice.randint(1, SIDE - 1) for _ in range(SIDE)), reverse=True) if seed else range(SIDE, 0, -1)
    )
    bugs = [Bug(SCRIPT, "one", first, together=("two", row)) for row, first in enumerate(firsts)]
    world = World({"one": SIDE, "two": SIDE}, [SCRIPT], bugs)
    named = [edge.first_bad for edge in world.pairs("one", "two").pairs.frontier()]
    if named != [f"1.{first}" if first < SIDE else None for first in firsts]:
        raise SystemExit(f"Staircase {seed} has a wrong row.")
    return len(world.probes)


def vmap_mask(*options: str) -> tuple[float, int, list[object]]:
    """Return the seconds, the probes and the map of a search that starts with no environment or bytecode."""
    firstbad = [sys.executable, "-m", "orchestrator"]
    subprocess.run([*firstbad, "cache", "clear", "--bytecode"], check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [*firstbad, "bisect", "--case", "vmap_mask", *RANGES, "--json", *options]
        done = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
        seconds = time.perf_counter() - started
    print(done["headline"], file=sys.stderr)
    return (
        seconds,
        len(done["probes"]),
        [(row["with"], row["last_good"], row["first_bad"]) for row in done["frontier"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--staircases", type=int, default=200)
    parser.add_argument("--torch", action="store_true")
    parser.add_argument("--warm", action="store_true", help="the downloads are in the cache already")
    options = parser.parse_args()
    probes = list(map(staircase, range(options.staircases)))
    print(
        f"{len(probes)} staircases of {SIDE**2} pairs: {fmean(probes):.0f} probes on average, {max(probes)} at most"
    )
    if options.torch:
        if not options.warm:
            vmap_mask("--scan")
        (walk, few, ours), (scan, many, full) = vmap_mask(), vmap_mask("--scan")
        if ours != full:
            raise SystemExit("The walk and the full grid give different maps.")
        print(
            f"vmap_mask: {walk:.0f} s for {few} probes, against {scan:.0f} s for {many}: {scan / walk:.1f} times faster"
        )


if __name__ == "__main__":
    main()
