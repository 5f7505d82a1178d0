"""Times firstbad, nox and tox in turn on the same work, and prints the median ratios.

    nox -s benchmark -- peers [--rounds 3] [--only grid bisect light help] [--folder DIR] [--beside FIRSTBAD]

Downloads are warm for all, and all may write bytecode. It takes 16 GB in the folder, and about nine minutes
a round on two cores. Exits 1 if a target is missed. `--beside` times the grids with another firstbad too.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from packaging.version import Version

from orchestrator.catalog.indexes import configured
from orchestrator.catalog.releases import Catalog
from orchestrator.system.folders import shipped

TORCH = "torch==2.9.0"
GRID = ["4.52.4", "4.53.3", "4.54.0", "4.54.1", "4.55.4", "4.56.2", "4.57.1", "5.0.0"]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
LIGHT = "import click\nclick.Command('job', callback=print).main([], standalone_mode=False)\n"

# What is compared, our timing, the timings of which the fastest counts, and the least ratio that will do.
TARGETS = [
    ("grid, no environments or bytecode", "grid cold", ["grid nox", "grid tox"], 1.25),
    ("grid, --rerun after cache clear --envs", "grid rerun", ["grid nox", "grid tox"], 1.8),
    ("grid, nothing changed", "grid unchanged", ["grid nox -R"], 20),
    ("bisection, against nox over every release", "bisect", ["bisect nox"], 6),
    ("bisection, against a binary search with uv run", "bisect", ["bisect uv run"], 2),
    ("30 light cells", "light", ["light nox", "light tox"], 1),
    ("grid, no environments or bytecode, against the other firstbad", "grid cold", ["other grid cold"], 1),
    ("grid, --rerun, against the other firstbad", "grid rerun", ["other grid rerun"], 1),
    ("grid, nothing changed, against the other firstbad", "grid unchanged", ["other grid unchanged"], 1),
    ("30 light cells, against the other firstbad", "light", ["other light"], 1),
    ("--help, ten times", "help", ["help nox"], 1),
]


class Bench:
    def __init__(self, folder, beside):
        self.folder = folder
        self.programs = {"": "firstbad"}
        """Each firstbad, by the start of its timings' names."""
        if beside:
            self.programs["other "] = f"env FIRSTBAD_CACHE=other-cache FIRSTBAD_STORE=other-store {beside}"
        self.seconds = defaultdict(list)
        self.variables = {
            name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
        }
        self.variables |= {
            "FIRSTBAD_CACHE": str(folder / "firstbad-cache"),
            "FIRSTBAD_STORE": str(folder / "store"),
            "UV_CACHE_DIR": str(folder / "uv-cache"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        # Without its header, which `uv run` would obey.
        source = (shipped("reproducers") / "vmap_mask.py").read_text()
        (folder / "mask.py").write_text(source.partition("# ///\n")[2])
        (folder / "light.py").write_text(LIGHT)

    def call(self, command):
        return subprocess.run(
            command.split(), cwd=self.folder, env=self.variables, capture_output=True, text=True, check=False
        )

    def timed(self, name, work):
        started = time.perf_counter()
        result = self.call(work) if isinstance(work, str) else work()
        self.seconds[name].append(time.perf_counter() - started)
        print(f"  {name}: {self.seconds[name][-1]:.2f} s", file=sys.stderr)
        return result

    def forget(self, *names):
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def describe(self, package, versions, script, beside=()):
        """The same cells for all three tools."""
        (self.folder / "matrix.toml").write_text(
            f'cases = "{script}"\npython = "{PYTHON}"\nwith = {json.dumps(beside)}\n'
            f"[axes]\n{package} = {json.dumps(versions)}\n"
        )
        (self.folder / "noxfile.py").write_text(
            f"import nox\n@nox.session(venv_backend='uv', allow_parallel=True)\n"
            f"@nox.parametrize('v', {versions}, ids={versions})\ndef cell(session, v):\n"
            f"    session.install(*{beside}, f'{package}=={{v}}')\n    session.run('python', '{script}')\n"
        )
        environments = "".join(
            f"[env.v{version.replace('.', '_')}]\ndeps = {json.dumps([*beside, f'{package}=={version}'])}\n"
            for version in versions
        )
        (self.folder / "tox.toml").write_text(
            f"env_list = {json.dumps([f'v{version}'.replace('.', '_') for version in versions])}\n"
            f"[env_run_base]\nskip_install = true\ncommands = [['python', '{script}']]\n{environments}"
        )

    def firstbad(self, name, options=""):
        """Each runner gives the versions that passed."""
        passed, self.ran = [], 0
        for prefix, program in self.programs.items():
            answer = json.loads(
                self.timed(prefix + name, f"{program} run matrix.toml --json --jobs 2 {options}").stdout
            )
            self.ran += sum(not probe["reused"] for probe in answer["probes"])
            cells = (cell["cell"] for cell in answer["cells"] if cell["outcome"] == "pass")
            passed.append({version for cell in cells for version in cell.values()})
        agree(*passed)
        return passed[0]

    def clear(self, option):
        for program in self.programs.values():
            self.call(f"{program} cache clear {option}")

    def nox(self, name, options=""):
        self.timed(name, f"nox -j 2 --report report.json {options}")
        sessions = json.loads((self.folder / "report.json").read_text())["sessions"]
        return {one["args"]["v"] for one in sessions if one["result"] == "success"}

    def tox(self, name):
        printed = self.timed(name, "tox run-parallel -p 2 --colored no").stdout
        return {version.replace("_", ".") for version in re.findall(r"^  v(\w+): OK", printed, re.MULTILINE)}

    def start_cold(self):
        self.forget("store", "other-store", ".nox", ".tox")
        self.clear("--bytecode")
        self.call("uv cache prune")  # drops the environments that `uv run` keeps
        # They take turns at going first, when the disk may still be busy with what was just deleted.
        self.programs = dict(reversed(self.programs.items()))

    def warm_downloads(self, package, versions, beside=()):
        (self.folder / "nothing.py").touch()
        self.describe(package, versions, "nothing.py", beside)
        for command in (
            *(f"{program} run matrix.toml --rerun" for program in self.programs.values()),
            "nox -j 2",
        ):
            done = self.call(command)
            if done.returncode:
                sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")


def releases(name, first="0", last="1000"):
    versions = [one.version for one in Catalog(configured()).releases(name) if not one.version.is_prerelease]
    return [str(version) for version in versions if Version(first) <= version <= Version(last)]


def agree(*answers):
    if any(answer != answers[0] or not answer for answer in answers):
        sys.exit(f"The tools disagree, so their times mean nothing: {answers}")


def grid(bench, rounds):
    bench.warm_downloads("transformers", GRID, [TORCH])
    bench.describe("transformers", GRID, "mask.py", [TORCH])
    for _ in range(rounds):
        bench.start_cold()
        answers = [bench.firstbad("grid cold"), bench.nox("grid nox"), bench.tox("grid tox")]
        bench.clear("--envs")
        answers += [bench.firstbad("grid rerun", "--rerun"), bench.firstbad("grid unchanged")]
        if bench.ran:
            sys.exit("An unchanged matrix ran a probe.")
        agree(*answers, bench.nox("grid nox -R", "-R"))


def bisect(bench, rounds):
    versions = releases("transformers", "4.50.0", "4.57.1")
    bench.warm_downloads("transformers", versions, [TORCH])
    bench.describe("transformers", versions, "mask.py", [TORCH])

    def by_hand():
        good, bad = 0, len(versions) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            with_ = f"--with {TORCH} --with transformers=={versions[middle]}"
            failed = bench.call(f"uv run --no-project {with_} python mask.py").returncode
            good, bad = (good, middle) if failed else (middle, bad)
        return versions[bad]

    for _ in range(rounds):
        bench.start_cold()
        ours = bench.timed("bisect", f"firstbad bisect --case vmap_mask --no-fix --python {PYTHON} --json")
        searched = bench.timed("bisect uv run", by_hand)
        passed = bench.nox("bisect nox")
        agree(
            json.loads(ours.stdout)["first_bad"], searched, next(one for one in versions if one not in passed)
        )


def light(bench, rounds):
    versions = releases("click")[-30:]
    bench.warm_downloads("click", versions)
    bench.describe("click", versions, "light.py")
    for _ in range(rounds):
        bench.start_cold()
        agree(bench.firstbad("light"), bench.nox("light nox"), bench.tox("light tox"))


def help_(bench, rounds):
    for _ in range(rounds):
        for name, program in [("help", "firstbad"), ("help nox", "nox")]:
            bench.call(f"{program} --help")
            bench.timed(name, lambda program=program: [bench.call(f"{program} --help") for _ in range(10)])


def main():
    works = {"grid": grid, "bisect": bisect, "light": light, "help": help_}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=works, default=list(works))
    parser.add_argument("--folder", type=Path, help="keeps the downloads for next time")
    parser.add_argument(
        "--beside", type=Path, help="the absolute path of another firstbad, such as a release"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := (arguments.folder or Path(temporary)).resolve()).mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, arguments.beside)
        for name in arguments.only:
            works[name](bench, arguments.rounds)
        bench.start_cold()

    missed = False
    print("| work | firstbad | other | times faster | target |\n|---|---|---|---|---|")
    for title, ours, others, target in TARGETS:
        if bench.seconds.keys() >= {ours, *others}:
            theirs = [min(each) for each in zip(*(bench.seconds[name] for name in others), strict=True)]
            ratio = median(other / own for other, own in zip(theirs, bench.seconds[ours], strict=True))
            times = f"{median(bench.seconds[ours]):.1f} s | {median(theirs):.1f} s"
            print(f"| {title} | {times} | {ratio:.2f} | {target}{', missed' * (ratio < target)} |")
            missed |= ratio < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
