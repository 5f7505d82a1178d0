"""Describe this machine: its platform, GPUs, compiler and CUDA toolkit."""

import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil
from packaging import tags

from orchestrator.catalog import gpus
from orchestrator.model.machine import HostKind, Machine
from orchestrator.system import inherit, process


def describe(name: str | None = None) -> Machine:
    found, driver = gpus.detect()
    models = " + ".join(sorted({gpu.model for gpu in found}))
    return Machine(
        name=name or platform.node(),
        kind=HostKind(f"{sys.platform}-{platform.machine()}", models or None, driver if found else None),
        platforms=tuple(tags.platform_tags()),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory=psutil.virtual_memory().total,
        gpus=found,
        toolkit=toolkit(os.environ),
        compiler=compiler(os.environ),
        settings=inherit.settings(),
    )


def compiler(variables: Mapping[str, str]) -> str | None:
    """Return the first line of the C++ compiler's `--version` output."""
    command = shlex.split(variables.get("CXX") or "c++")
    printed = process.ask(*command, "--version", variables={"PATH": _path(variables), "LC_ALL": "C"})
    return printed.splitlines()[0] if printed else None


def toolkit(variables: Mapping[str, str]) -> str | None:
    """Return the version of the CUDA toolkit that torch would build extensions with."""
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    nvcc = Path(home, "bin", "nvcc") if home else shutil.which("nvcc", path=_path(variables))
    found = re.search(
        r"release (\d+\.\d+)", process.ask(str(nvcc or "/usr/local/cuda/bin/nvcc"), "--version") or ""
    )
    return found[1] if found else None


def _path(variables: Mapping[str, str]) -> str:
    return variables.get("PATH") or inherit.search_path()
