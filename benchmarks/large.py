"""What do large inputs cost? `python -m benchmarks.large` prints their time and memory as ratios.

The index is on loopback. Each time is the median of the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from orchestrator.system import folders, uv
from tests.rigs.index import Index

USUAL = {"tests": 500, "releases": 100, "lines": 50_000}
SUITE = """
import unittest, {name}
for line in range({lines}):
    print(f"step {{line}}: loss 0.25, and some more words to make this line about as long as most")
class All(unittest.TestCase): pass
for number in range({tests}):
    setattr(All, f"test_{{number}}", lambda self, number=number: self.assertTrue(number % 10 or {name}.WORKS))
"""
WITH_PEAK = """
import atexit, resource, runpy, sys
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr))
runpy.run_module("orchestrator", run_name="__main__")
"""


def timed(folder: Path, variables: dict[str, str], *commands: list[str]) -> float:
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - started


def many_wheels(folder: Path, index: Index, variables: dict[str, str], count: int) -> tuple[float, float]:
    """Time a first probe among many packages, and uv making the same environment, both with an empty cache."""
    names = [f"package{number}" for number in range(count)]
    folder.mkdir(exist_ok=True)
    (folder / "repro.py").write_text("import package0\n")
    (folder / "requirements.txt").write_text("\n".join(names))
    (folder / "matrix.toml").write_text(
        f'cases = "repro.py"\nwith = {names[1:]}\n[axes]\npackage0 = ["1.0"]\n'
    )
    for made in (variables["FIRSTBAD_CACHE"], variables["UV_CACHE_DIR"], "venv", ".firstbad"):
        folders.remove(folder / made)
    ours = timed(folder, variables, [sys.executable, "-m", "orchestrator", "run", "matrix.toml"])
    plain = timed(
        folder,
        variables,
        [uv.binary(), "venv", f"--python={sys.executable}", "venv"],
        [uv.binary(), "pip", "install", "--python=venv", "-r", "requirements.txt"],
    )
    return ours, plain


def many_files(folder: Path, variables: dict[str, str], count: int, rounds: int) -> float:
    """Time a matrix run that finds its result stored, in a project of this many files."""
    for number in range(count):
        path = folder / f"part{number // 100}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 50)
    (folder / "matrix.toml").write_text(
        '[[case]]\nname = "own"\ncommand = "python -c pass"\n[axes]\npackage0 = ["1.0"]\n'
    )
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    subprocess.run(["git", "add", "."], cwd=folder, check=True)
    time.sleep(3)  # Files that have just been written are always read.
    command = [sys.executable, "-m", "orchestrator", "run", "matrix.toml"]
    timed(folder, variables, command)
    return median(timed(folder, variables, command) for _ in range(rounds))


def peak_memory(folder: Path, index: Index, variables: dict[str, str], sizes: dict[str, int]) -> float:
    """Return the megabytes that firstbad's own process takes for a bisection, in which a tenth of the tests fail."""
    name, releases = f"lib_{folder.name}", sizes["releases"]
    for number in range(releases):
        index.add(name, f"1.{number}", f"WORKS = {number < releases * 0.6}")
    folder.mkdir()
    (folder / "test_all.py").write_text(SUITE.format(name=name, **sizes))
    search = f"bisect -p {name} --good 1.0 --bad 1.{releases - 1} --json -- python -m unittest test_all"
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK, *search.split()],
        cwd=folder,
        env=variables,
        capture_output=True,
        check=True,
    )
    if json.loads(done.stdout)["first_bad"] != f"1.{round(releases * 0.6)}":
        sys.exit("The bisection gave a wrong answer.")
    return int(done.stderr.split()[-1]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=int, default=400)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    index = Index()
    for number in range(options.wheels):
        modules = {f"package{number}/part{part}.py": f"VALUE = {part}\n" * 200 for part in range(10)}
        index.add(f"package{number}", "1.0", files=modules)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_"))
        }
        variables |= {
            "UV_DEFAULT_INDEX": index.url,
            "UV_NO_CONFIG": "1",
            "UV_CACHE_DIR": str(folder / "uv-cache"),
        }
        variables |= {"FIRSTBAD_CACHE": str(folder / "cache"), "PIP_CONFIG_FILE": os.devnull}
        times = [
            many_wheels(folder / "wheels", index, variables, options.wheels) for _ in range(options.rounds)
        ]
        ours, plain = map(median, zip(*times, strict=True))
        ratio = median(one / other for one, other in times)
        print(
            f"{options.wheels} small wheels: {ours:.1f} s, and {plain:.1f} s for uv: {ratio:.1f} times as long"
        )
        small, large = (
            many_files(folder / f"of{count}", variables, count, options.rounds)
            for count in (1, options.files)
        )
        print(
            f"An unchanged project of {options.files:,} files: {large:.1f} s, and {small:.1f} s for one file"
        )
        usual = peak_memory(folder / "usual", index, variables, USUAL)
        for what, size in USUAL.items():
            peak = peak_memory(folder / what, index, variables, USUAL | {what: 10 * size})
            print(
                f"{10 * size:,} {what}: {peak:.0f} MB, and {usual:.0f} MB for a tenth: {peak / usual:.2f} times"
            )
    index.close()


if __name__ == "__main__":
    main()
