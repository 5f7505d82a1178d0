"""Blames of real projects, from TimeMachine-bench: `python -m benchmarks.timemachine ROWS.jsonl CLONES`.

The rows are from tohoku-nlp/timemachine-bench on GitHub (Apache-2.0). CLONES holds a clone of each project, as
OWNER/NAME; a row without one is left out. firstbad is given the two dates, the Python and the test command.
If the failure does not show on that Python, it is asked again without it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.store.store import Store


def is_usable(row: dict) -> bool:
    return (
        Version(row["reproduction_target_version"]) >= Version("3.7") and row["related_modules"] != "builtin"
    )


def check_out(row: dict, clone: Path, to: Path) -> None:
    """Check the project out with its pins removed. A clone may lack large files, and then so does this."""
    subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", clone, to], check=True)
    subprocess.run(["git", "reset", "--quiet", row["commit_hash"]], cwd=to, check=True)
    subprocess.run(["git", "checkout-index", "--all"], cwd=to, capture_output=True, check=False)
    subprocess.run(["patch", "-p0", "--silent", "--force"], input=row["patch"].encode(), cwd=to, check=True)


def command_of(row: dict) -> list[str]:
    runner = ["pytest"] if row["test_type"] == "pytest" else ["python", "-m", "unittest"]
    return [*runner, *row["test_files"].split(", ")]


def blame(row: dict, folder: Path, options: list[str], limit: str) -> dict:
    dates = ["--good", row["reproduction_target_date"], "--bad", row["migration_target_date"]]
    command = ["timeout", limit, sys.executable, "-m", "orchestrator", "blame", *dates, "--json", *options]
    with (folder.parent / "progress.txt").open("a") as progress:
        done = subprocess.run(
            [*command, "--", *command_of(row)],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=progress,
            check=False,
        )
    (folder.parent / "answer.json").write_bytes(done.stdout)
    return json.loads(done.stdout or "{}")


def good_side_ran(answer: dict, store_folder: Path) -> bool:
    """Return whether any test passed on the good side."""
    with Store(store_folder) as store:
        runs = [
            store.checks(probe["id"])
            for probe in answer.get("probes", ())
            if probe["cell"].get("env") == "good"
        ]
    return any(checks and checks.passed - checks.groups for checks in runs)


def measure(number: int, row: dict, arguments: argparse.Namespace) -> tuple[bool, bool]:
    """Print a row's answer. Return whether the good side ran its tests, and whether a label has its release named."""
    place = arguments.keep / str(number)
    place.mkdir(parents=True)
    check_out(row, arguments.clones / row["repo_name"], folder := place / row["repo_name"].partition("/")[2])
    options = [f"--jobs={arguments.jobs}", "--yes"]
    python, started = row["reproduction_target_version"].rpartition(".")[0], time.monotonic()
    answer = blame(row, folder, [*options, f"--python={python}"], arguments.max_time)
    if answer.get("result") == "not-reproduced":
        answer = blame(row, folder, options, arguments.max_time)
    failures = [answer, *answer.get("failures", ())]
    named = {(one["name"], one["first_bad"]) for failure in failures for one in failure.get("culprits", ())}
    labels = [canonicalize_name(label) for label in row["related_modules"].split(", ")]
    # A label is a module's name or its package's, such as discord for discord.py.
    is_named = any(
        release and any(label in (name, name.partition("-")[0]) or name == "python" for label in labels)
        for name, release in named
    )
    ran = good_side_ran(answer, folder / ".firstbad")
    found = ", ".join(f"{name} {release}" for name, release in sorted(named, key=str))
    said = found or answer.get("reason") or answer.get("error")
    cells = [
        number,
        row["repo_name"],
        row["related_modules"],
        ran,
        is_named,
        said,
        f"{time.monotonic() - started:.0f} s",
    ]
    print(" | ".join(map(str, cells)), flush=True)
    return ran, is_named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("clones", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", help="lines, from 0; by default the even ones")
    parser.add_argument(
        "--keep", type=Path, help="a new folder in which to leave each checkout and its store"
    )
    parser.add_argument("--max-time", default="900", help="in seconds, for each blame")
    parser.add_argument("--jobs", type=int, default=1, help="probes at a time, in each blame")
    parser.add_argument("--at-once", type=int, default=1, help="blames at a time")
    arguments = parser.parse_args()
    lines = arguments.data.read_text().splitlines()
    rows = {number: json.loads(lines[number]) for number in arguments.rows or range(0, len(lines), 2)}
    usable = [
        item
        for item in rows.items()
        if is_usable(item[1]) and (arguments.clones / item[1]["repo_name"]).exists()
    ]
    print("row | project | label | the good side ran | the label is named | answer | time")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.at_once) as threads:
        arguments.keep = (arguments.keep or Path(scratch)).absolute()
        results = list(threads.map(lambda item: measure(*item, arguments), usable))
    ran, named = (sum(column) for column in zip(*results, strict=True))
    print(f"Of {len(results)} rows, the good side ran its tests in {ran}, and a label was named in {named}.")


if __name__ == "__main__":
    main()
