"""What do large inputs cost? `python -m benchmarks.large` times them beside plain uv, and prints the ratios.

The index is on loopback. Each figure is the median of the rounds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from orchestrator.system import folders, uv
from tests.rigs.index import Index


def timed(folder: Path, variables: dict[str, str], *commands: list[str]) -> float:
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - started


def many_wheels(folder: Path, index: Index, variables: dict[str, str], count: int) -> tuple[float, float]:
    """Time a first probe among many packages, and uv making the same environment, both with an empty cache."""
    names = [f"package{number}" for number in range(count)]
    (folder / "repro.py").write_text("import package0\n")
    (folder / "requirements.txt").write_text("\n".join(names))
    (folder / "matrix.toml").write_text(
        f'cases = "repro.py"\nwith = {names[1:]}\n[axes]\npackage0 = ["1.0"]\n'
    )
    for name in ("cache", "uv-cache", "venv", ".firstbad"):
        folders.remove(folder / name)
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
        times = [many_wheels(folder, index, variables, options.wheels) for _ in range(options.rounds)]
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
    index.close()


if __name__ == "__main__":
    main()
