"""Times the site for 10,000 cells: writing it, and loading it in Chromium.

    python benchmarks/big_grid.py [--nights N] [--own-locks]

The results in the store are made up. Exits 1 if a target is missed.
"""

import argparse
import shutil
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import HostKind
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry, Run
from orchestrator.model.signature import Frame, Signature
from orchestrator.report.site.pages import write_site
from orchestrator.store.store import Store, new_id

WRITE_TARGET, LOAD_TARGET = 10.0, 2.0
CASES = [f"case_{n}" for n in range(10)]
AXES = {
    "torch": tuple(f"2.{n}.0" for n in range(10)),
    "transformers": tuple(f"4.{n}.0" for n in range(40, 65)),
    "deepspeed": tuple(f"0.{n}.0" for n in range(15, 19)),
}
DEPENDENCIES = {f"dependency-{n}": f"1.{n}.0" for n in range(50)}
FRAMES = tuple(Frame(f"torch/nn/layer_{n}.py", n, "forward", "torch") for n in range(20))


def made_up_probe(case: str, cell: dict[str, str], started: datetime, own_lock: bool) -> Probe:
    versions = cell | DEPENDENCIES | ({case: "1.0"} if own_lock else {})
    distributions = tuple(
        Distribution(
            name, version, "wheel", f"https://files.test/{name}-{version}.whl", digest(name, version)
        )
        for name, version in versions.items()
    )
    window = AXES["transformers"][CASES.index(case) + 5 :][:8]
    fails = cell["transformers"] in window and cell["torch"] >= "2.3.0"
    text = f"RuntimeError: {case} went wrong"
    return Probe(
        new_id(),
        case,
        cell,
        Outcome.FAIL if fails else Outcome.PASS,
        started,
        Signature("exception", text, text, FRAMES) if fails else None,
        seconds=7.0,
        lock=Lock("3.11.7", "linux-x86_64", distributions),
        host="box1",
        kind=HostKind("linux-x86_64"),
    )


def fill(store: Store, nights: int, own_locks: bool) -> None:
    now = datetime.now(UTC)
    entries = []
    for case, *values in product(CASES, *AXES.values()):
        cell = dict(zip(AXES, values, strict=True))
        probe = made_up_probe(case, cell, now - timedelta(days=nights), own_locks)
        store.add_probe(probe)
        entries.append(Entry(case, cell, probe))
    for days in range(nights):
        store.add_run(Run(new_id(), "big", now - timedelta(days=days), AXES, tuple(entries), spec="big.toml"))


def seconds_until_usable(index: Path) -> list[float]:
    """From navigation until a click on a cell has opened its panel, with every cell drawn."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for _ in range(3):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto(index.as_uri() + "?" + "&".join(f"{case}.ranges=0" for case in CASES))
            page.locator(".grid button").first.click()
            page.locator("dialog[open]").wait_for()
            times.append(time.perf_counter() - start)
            if (drawn := page.locator(".grid button").count()) != 10_000:
                sys.exit(f"The page drew {drawn} cells.")
            page.close()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the site for 10,000 cells.")
    parser.add_argument("--nights", type=int, default=2, help="how many runs the store holds")
    parser.add_argument("--own-locks", action="store_true", help="10,000 different locks instead of 1,000")
    options = parser.parse_args()
    if not shutil.which("chromium"):
        sys.exit("This needs `chromium` on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "store")) as store:
            fill(store, options.nights, options.own_locks)
        start, cpu = time.perf_counter(), time.process_time()
        with Store(Path(folder, "store")) as store:
            index = write_site(store, Path(folder, "site"))
        writing, cpu = time.perf_counter() - start, time.process_time() - cpu
        loading = median(seconds_until_usable(index))
        print(f"index.html  {index.stat().st_size / 1e6:.1f} MB")
    print(f"writing     {writing:.1f} s, {cpu:.1f} s of CPU (target {WRITE_TARGET:g} s)")
    print(f"usable in   {loading:.2f} s, median of 3 (target {LOAD_TARGET:g} s)")
    return int(writing > WRITE_TARGET or loading > LOAD_TARGET)


if __name__ == "__main__":
    sys.exit(main())
