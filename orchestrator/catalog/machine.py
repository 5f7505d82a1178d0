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

from orchestrator.catalog import gpus, nvidia
from orchestrator.model.machine import DriverLibrary, HostKind, Machine
from orchestrator.model.plain import digest
from orchestrator.system import inherit, process


def describe(name: str | None = None) -> Machine:
    found, driver = gpus.detect()
    models = " + ".join(sorted({gpu.model for gpu in found}))
    library = nvidia.find_library(found[0]) if found and found[0].vendor == "NVIDIA" else DriverLibrary()
    if not library.found:
        # Its probes run on the CPU, so it is another kind of host than one with the same GPUs that work.
        models += " (without CUDA)"
    settings = inherit.settings()
    return Machine(
        name=name or platform.node(),
        kind=HostKind(f"{sys.platform}-{platform.machine()}", models or None, driver if found else None),
        platforms=tuple(tags.platform_tags()),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory=psutil.virtual_memory().total,
        gpus=found,
        toolkit=toolkit(os.environ),
        compiler=compiler(os.environ),
        # A result from before probes were given this folder may have come from the CPU.
        settings=digest(settings, "driver's folder") if library.folder else settings,
        driver_library=library,
        unlisted=None if found else gpus.unlisted(),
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
