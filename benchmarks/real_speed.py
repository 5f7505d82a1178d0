"""How long do blames of real projects take, beside a script that bisects by date?

    python -m benchmarks.real_speed ROWS.jsonl CLONES --rows 4 6 12

The arguments are those of `benchmarks.timemachine`. Both searches run once to warm their downloads, and then again
to be timed. A row has to fail on its own Python. firstbad then has no stored results, environments, bytecode or
remembered locks.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from statistics import median

import tomli_w

from benchmarks.timemachine import blame, check_out, command_of
from orchestrator.catalog import interpreters
from orchestrator.catalog.indexes import configured
from orchestrator.store.store import Store
from orchestrator.system import folders, uv

AS_THE_PUBLIC_INDEX = {"api": "max-age=600", "files": "max-age=365000000, immutable"}
"""A proxy may strip these headers, and the script would then download everything at every step."""


def timed_blame(row: dict, folder: Path, python: str) -> tuple[dict, float, float]:
    """Return the answer, the wall time, and how much of that had no probe's command running."""
    folders.remove(folder / ".firstbad")
    folders.remove(folders.resolver_folder(folders.cache_folder()) / "recalled")
    subprocess.run(
        [sys.executable, "-m", "orchestrator", "cache", "clear", "--bytecode"],
        capture_output=True,
        check=True,
    )
    started = time.time()
    answer = blame(row, folder, ["--yes", f"--python={python}"], "900")
    wall, busy, until = time.time() - started, 0.0, started
    # A log is written as its command ends.
    logs = {probe["id"]: folder / f".firstbad/logs/{probe['id']}.log.gz" for probe in answer["probes"]}
    ends = [
        (logs[one["id"]].stat().st_mtime, one["seconds"])
        for one in answer["probes"]
        if logs[one["id"]].exists()
    ]
    for start, end in sorted((end - seconds, end) for end, seconds in ends):
        busy, until = busy + max(0, end - max(start, until)), max(until, end)
    return answer, wall, wall - busy


def requirements_of(answer: dict, folder: Path) -> list[str]:
    """Tell the script what to install, which firstbad has to find out: the names that both ends have."""
    with Store(folder / ".firstbad") as store:
        ends = {step["value"]: step["probe"] for step in answer["steps"] if step["phase"] == "ends"}
        good, bad = (store.probe(ends[side]).lock for side in ("good", "bad"))
    return ["." if dist.kind == "project" else dist.name for dist in good.distributions if bad.get(dist.name)]


def by_date(row: dict, folder: Path, python: str, requirements: list[str], scratch: Path) -> date | None:
    """Return the first day on which a test newly fails, or None if the last day has no such test."""
    index = {"url": configured().default, "default": True, "cache-control": AS_THE_PUBLIC_INDEX}
    (scratch / "uv.toml").write_text(tomli_w.dumps({"index": [index]}))
    variables = os.environ | {
        "UV_CONFIG_FILE": str(scratch / "uv.toml"),
        "VIRTUAL_ENV": str(scratch / "venv"),
        "PATH": f"{scratch}/venv/bin:{os.environ['PATH']}",
    }
    python = interpreters.find(python, scratch).path
    run = partial(subprocess.run, cwd=folder, env=variables, capture_output=True, text=True, check=False)

    def failures(day: date) -> set[str]:
        run([uv.binary(), "venv", "--clear", "--no-project", f"--python={python}", scratch / "venv"])
        if run([uv.binary(), "pip", "install", f"--exclude-newer={day}", *requirements]).returncode:
            return {"the installation"}
        done = run(command_of(row))
        named = set(re.findall(r"(?m)^(?:FAILED |ERROR:? |FAIL: )(?!\()(\S+)", done.stdout + done.stderr))
        return named or ({"the run"} if done.returncode else set())

    good, bad = (
        date.fromisoformat(row[key][:10]) for key in ("reproduction_target_date", "migration_target_date")
    )
    known = failures(good)
    if "the installation" in known or failures(bad) <= known:
        return None
    while (bad - good).days > 1:
        middle = good + timedelta((bad - good).days // 2)
        good, bad = (middle, bad) if failures(middle) <= known else (good, middle)
    return bad


def warmed(row: dict, clones: Path, scratch: Path) -> tuple[Callable, Callable]:
    """Run both searches once, and return them."""
    python = row["reproduction_target_version"].rpartition(".")[0]
    ours, theirs = (scratch / whose / row["repo_name"] for whose in ("ours", "theirs"))
    for folder in (ours, theirs):
        check_out(row, clones / row["repo_name"], folder)
    answer = blame(row, ours, ["--yes", f"--python={python}"], "900")
    script = partial(by_date, row, theirs, python, requirements_of(answer, ours), scratch)
    script()
    return partial(timed_blame, row, ours, python), script


def measure(number: int, firstbad: Callable, script: Callable) -> tuple[float, float | None]:
    """Print a row. Return firstbad's share of time outside the probes, and how many times faster it is."""
    answer, wall, outside = firstbad()
    started = time.monotonic()
    day, other = script(), time.monotonic() - started
    found = ", ".join(f"{one['name']} {one['first_bad']}" for one in answer["culprits"])
    cells = [number, found, len(answer["probes"]), f"{wall:.1f} s", f"{outside:.1f} s, {outside / wall:.0%}"]
    cells += [day, f"{other:.1f} s", f"{other / wall:.2f}"] if day else ["no answer"]
    print(" | ".join(map(str, cells)), flush=True)
    return outside / wall, other / wall if day else None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", required=True, help="lines, from 0")
    arguments = parser.parse_args()
    lines = arguments.data.read_text().splitlines()
    print(
        "row | answer | probes | firstbad | outside the probes | the script's day | the script | times faster"
    )
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as threads:
        searches = threads.map(
            lambda at: warmed(json.loads(lines[at]), arguments.clones, Path(scratch, str(at))), arguments.rows
        )
        rows = [measure(at, *both) for at, both in zip(arguments.rows, list(searches), strict=True)]
    shares, ratios = zip(*rows, strict=True)
    print(
        f"Medians: {median(shares):.0%} outside the probes, {median(filter(None, ratios)):.2f} times faster."
    )


if __name__ == "__main__":
    main()
