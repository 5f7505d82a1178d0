"""Twelve small cells on one GPU, beside twelve plain processes started together: `python -m benchmarks.cards`.

It needs an idle NVIDIA GPU, and no network. torch is that of the Python in GPU_TEST_PYTHON, or else of this one.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import orchestrator
from orchestrator.catalog import gpus
from tests.rigs.index import Index

CELLS, AIM = 12, 3
SCRIPT = 'import torch\nassert torch.ones(2**20, device="cuda").sum().item() == 2**20\n'
PYTHON = os.environ.get("GPU_TEST_PYTHON", sys.executable)


def plain_seconds() -> float:
    began = time.monotonic()
    processes = [subprocess.Popen([PYTHON, "-c", SCRIPT]) for _ in range(CELLS)]
    if any([process.wait() for process in processes]):  # noqa: C419 (each must be waited for)
        raise SystemExit("A plain process failed.")
    return time.monotonic() - began


def matrix_seconds(index: Index, jobs: int | None) -> float:
    settings = orchestrator.Settings(
        jobs=jobs,
        index=[index.url],
        torch_index=index.torch,
        rerun=True,
        store=Path("store"),
        cache=Path("cache"),
    )
    began = time.monotonic()
    outcomes = [entry.outcome for entry in orchestrator.run("matrix.toml", settings=settings).run.entries]
    if outcomes != [orchestrator.Outcome.PASS] * CELLS:
        raise SystemExit(f"Not every cell passed: {outcomes}")
    return time.monotonic() - began


def main() -> None:
    if not (cards := gpus.detect()[0]):
        raise SystemExit("This machine has no GPU.")
    os.environ["CUDA_VISIBLE_DEVICES"] = cards[0].device
    where = "import pathlib, torch; print(next(p for p in pathlib.Path(torch.__file__).parents if p.name != 'torch'))"
    site = subprocess.check_output([PYTHON, "-c", where], text=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(Index()) as index:
        index.add("host-torch", "1.0", files={"host_torch.pth": site})
        index.series("lib", [f"1.{minor}" for minor in range(CELLS)], lambda _: "")
        Path("small.py").write_text(
            f"# /// script\n# [tool.firstbad]\n# gpus = 1\n# ///\nimport lib\n{SCRIPT}"
        )
        Path("matrix.toml").write_text(
            'cases = ["small.py"]\nwith = ["host-torch"]\n[axes]\nlib = { range = ">=1" }\n'
        )
        # The first of these also fills the caches, so it runs twice.
        matrix_seconds(index, None)
        shared, in_turn, plain = matrix_seconds(index, None), matrix_seconds(index, 1), plain_seconds()
    print(f"{cards[0].model}, {os.cpu_count()} cores. The aim for the default is under {AIM} times.\n")
    print("| run | seconds | times the plain processes |\n|---|---|---|")
    for name, seconds in {"plain processes": plain, "firstbad": shared, "`--jobs 1`": in_turn}.items():
        print(f"| {name} | {seconds:.1f} | {seconds / plain:.1f} |")


if __name__ == "__main__":
    main()
