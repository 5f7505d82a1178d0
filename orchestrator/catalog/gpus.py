"""Detect NVIDIA GPUs, and check which torch builds they can run."""

import csv
import os
import re

from packaging.version import Version

from orchestrator.catalog.torch_index import cuda_version
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, Machine
from orchestrator.model.versions import as_version
from orchestrator.system import process

# From NVIDIA's release notes and PyTorch's build scripts, as of December 2026.
MINIMUM_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}
SHIPPED_DRIVER = {
    (11, 6): "510.39.01",
    (11, 7): "515.43.04",
    (11, 8): "520.61.05",
    (12, 1): "530.30.02",
    (12, 4): "550.54.14",
    (12, 6): "560.28.03",
    (12, 8): "570.26",
    (12, 9): "575.51.03",
    (13, 0): "580.65.06",
    (13, 1): "590.44.01",
}


def detect() -> tuple[tuple[Gpu, ...], str | None]:
    """Return the GPUs that `CUDA_VISIBLE_DEVICES` allows, and the driver's version."""
    fields = "index,uuid,name,driver_version,memory.total"
    query = "nvidia-smi", "--format=csv,noheader,nounits"
    # Old drivers reject compute_cap.
    printed = process.ask(*query, f"--query-gpu={fields},compute_cap") or process.ask(
        *query, f"--query-gpu={fields}"
    )
    rows = [row for row in csv.reader((printed or "").splitlines(), skipinitialspace=True) if len(row) >= 5]
    found = [
        Gpu(
            id=index,
            model=model,
            memory=int(mebibytes[0]) * 2**20 if (mebibytes := re.match(r"\d+", memory)) else None,
            capability=rest[0] if rest and as_version(rest[0]) else None,
            uuid=uuid,
        )
        for index, uuid, model, _, memory, *rest in rows
    ]
    return _visible(found), rows[0][3] if rows else None


def _visible(found: list[Gpu]) -> tuple[Gpu, ...]:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return tuple(found)
    visible = []
    for name in dict.fromkeys(part.strip() for part in chosen.split(",")):
        match = [
            gpu for gpu in found if gpu.id == name or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        if name.startswith("MIG-") and found:
            match = [Gpu(name, f"{found[0].model} (MIG)", capability=found[0].capability, uuid=name)]
        if not match:
            break  # as CUDA does
        visible.append(match[0])
    return tuple(visible)


def unmet(lock: Lock, machine: Machine) -> str | None:
    """Return the reason why the lock's torch cannot use the machine's GPUs, or None if it can."""
    cuda = cuda_version(lock.cuda)
    if not cuda or not machine.gpus:
        return None
    needed = MINIMUM_DRIVER.get(cuda[0])
    if needed and _older(machine.kind.driver, needed):
        return f"torch's {lock.cuda} build needs driver {needed} or newer, and this host has {machine.kind.driver}."
    gpu = machine.gpus[0]
    oldest, newest = _architectures(cuda, as_version(lock.versions.get("torch", "")))
    # Code for 8.0 runs on 8.9 too, so the upper end is a whole generation.
    if gpu.capability and (_older(gpu.capability, oldest) or Version(gpu.capability).major > newest):
        return f"torch's {lock.cuda} build has no code for the {gpu.model} (compute capability {gpu.capability})."
    return None


def caution(lock: Lock, machine: Machine) -> str | None:
    """Return a warning if the driver is older than the one that shipped with the lock's CUDA."""
    cuda = cuda_version(lock.cuda)
    shipped = SHIPPED_DRIVER.get(cuda) if cuda else None
    if shipped and _older(machine.kind.driver, shipped):
        return (
            f"Driver {machine.kind.driver} is older than the one that came with {lock.cuda} ({shipped}), "
            "so kernels compiled at run time may fail."
        )
    return None


def _architectures(cuda: tuple[int, int], torch: Version | None) -> tuple[str, int]:
    """Return the lowest compute capability that a torch build supports, and the highest major one."""
    if cuda < (11, 8):
        return "3.7", 8 if cuda >= (11, 0) else 7
    if cuda < (12, 8):
        return "3.7" if cuda == (11, 8) else "5.0", 9
    keeps_volta = cuda < (13, 0) and torch is not None and (2, 8) <= torch.release[:2] <= (2, 10)
    return "7.0" if keeps_volta else "7.5", 12 if cuda <= (13, 2) else 99


def _older(found: str | None, needed: str) -> bool:
    version = as_version(found or "")
    return version is not None and version < Version(needed)
