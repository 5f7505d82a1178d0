"""Plans 10,000 cells against a store of 100,000 probes, and a tenth of each, in processes of their own.

    nox -s benchmark -- planning

The index is on loopback. The cells are 50 versions by a parameter, so the work is looking up, not resolving.
The stored results are made up. Exits 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.matrix.expand import expand
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.matrix import read_matrix
from orchestrator.store.store import new_id
from tests.rigs.index import Index

CELLS, VERSIONS, PROBES_A_CELL = 10_000, 50, 10
MOST_GROWTH, MOST_MEGABYTES = 12, 300


def fill(folder, index, cells):
    (folder / "case.py").write_text(
        f"# /// script\n# [tool.firstbad]\n# params = {{ n = {list(range(cells // VERSIONS))} }}\n# ///\n"
    )
    (folder / "matrix.toml").write_text('cases = "case.py"\n[axes]\nlib = "all"\n')
    matrix = read_matrix(folder / "matrix.toml")
    settings = Settings(index=[index.url], store=folder / ".firstbad", cache=folder / "cache")
    with open_runner(settings, matrix.cases) as runner:
        runner.store._db.execute("PRAGMA synchronous = OFF")
        for plan in map(runner.plan, expand(runner, matrix)[1]):
            for repeat in range(PROBES_A_CELL):
                facts = {"lock": plan.lock, "launch": plan.launch, "key": plan.key, "repeat": repeat}
                made_up = Probe(new_id(), "case", plan.cell.values, Outcome.PASS, datetime.now(UTC), **facts)
                runner.store.add_probe(made_up)


def plan(folder, index, cells):
    """Seconds, and the peak of memory in megabytes."""
    command = [sys.executable, "-m", "orchestrator", "run", "matrix.toml", "--dry-run", "--json"]
    variables = {**os.environ, "FIRSTBAD_CACHE": str(folder / "cache"), "FIRSTBAD_STORE": ".firstbad"}
    started = time.perf_counter()
    with subprocess.Popen(
        [*command, "--index", index.url], cwd=folder, env=variables, stdout=subprocess.PIPE
    ) as run:
        printed = run.stdout.read()
        usage = os.wait4(run.pid, 0)[2]
    seconds = time.perf_counter() - started
    if sum(cell["stored"] for cell in json.loads(printed)["cells"]) != cells:
        sys.exit("Not every cell was found in the store.")
    return seconds, usage.ru_maxrss / 1000


def main():
    index = Index()
    for minor in range(VERSIONS):
        index.add("lib", f"1.{minor}", requires=[f"dependency-{n}" for n in range(40)])
    for n in range(40):
        index.add(f"dependency-{n}", "1.0")
    figures = []
    for cells in (CELLS // 10, CELLS):
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder), index, cells)
            figures.append(plan(Path(folder), index, cells))
        print(
            f"{cells:,} cells, {cells * PROBES_A_CELL:,} probes: {figures[-1][0]:.1f} s, {figures[-1][1]:.0f} MB"
        )
    growth = figures[1][0] / figures[0][0]
    print(f"Ten times the work takes {growth:.1f} times as long.")
    return int(growth > MOST_GROWTH or figures[1][1] > MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
