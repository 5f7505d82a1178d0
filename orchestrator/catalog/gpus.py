"""Detect the GPUs that we may use, and check which torch builds they can run."""

import os
import re
from collections.abc import Sequence

from packaging.version import Version

from orchestrator.catalog import amd, nvidia
from orchestrator.catalog.torch_index import CUDA_BUILDS, cuda_version
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, Machine, Vendor, renumbered
from orchestrator.model.recipe import Launch
from orchestrator.model.versions import as_version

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
    (13, 2): "595.45.04",
    (13, 3): "610.43.02",
}
NO_KERNEL_IMAGE = "CUDA error: no kernel image is available for execution on the device"
"""torch fails with these words on a card that it has no code for."""
_GPU_FRAMEWORKS = re.compile(r"jax-(?:cuda|rocm).*|cupy.*|tensorflow(?:-gpu|-rocm)?|.*-gpu|numba-cuda|cudf.*")
_GPU_LIBRARIES = re.compile(r"nvidia-.*|rocm.*|.*cuda.*|.*-cu1\d.*|.*triton")


def detect() -> tuple[tuple[Gpu, ...], str | None]:
    """Return the GPUs that the shell's variables allow, and the driver's version. NVIDIA's come before AMD's."""
    found, driver = nvidia.list_gpus()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if found:
        return visible(found, chosen), driver
    found, driver = amd.list_gpus()
    # ROCm applies its own variable first, and HIP then counts within what is left.
    allowed = visible(found, os.environ.get("ROCR_VISIBLE_DEVICES"))
    picked = visible(renumbered(allowed), os.environ.get("HIP_VISIBLE_DEVICES") or chosen)
    return tuple(allowed[int(gpu.id)] for gpu in picked), driver


def unlisted() -> Vendor | None:
    """Return the maker whose driver is in the kernel, although its tool lists no GPU."""
    if nvidia.DEVICE_FILE.exists() and not nvidia.list_gpus()[0]:
        return "NVIDIA"
    return "AMD" if amd.DEVICE_FILE.exists() and not amd.list_gpus()[0] else None


def visible(found: Sequence[Gpu], chosen: str | None) -> tuple[Gpu, ...]:
    """Return the GPUs that a value of `CUDA_VISIBLE_DEVICES` names. As in CUDA, an unknown name ends the list."""
    if chosen is None:
        return tuple(found)
    named = []
    for name in dict.fromkeys(part.strip() for part in chosen.split(",")):
        match = [gpu for gpu in found if gpu.is_called(name)]
        if name.startswith("MIG-") and found and not match:
            match = [Gpu(name, f"{found[0].model} (MIG)", capability=found[0].capability, uuid=name)]
        if not match:
            break
        named.append(match[0])
    return tuple(named)


def unmet(lock: Lock, machine: Machine, launch: Launch) -> str | None:
    """Return the reason why the lock's torch cannot use the machine's GPUs, or None if it may be able to."""
    if not machine.gpus or not lock.cuda:
        return None
    gpu = machine.gpus[0]
    cuda = cuda_version(lock.cuda)
    if not (lock.cuda.startswith("rocm") if gpu.vendor == "AMD" else cuda):
        return (
            wrong_build(f"torch's {lock.cuda} build", gpu) if launch.gpus and rests_on_torch(lock) else None
        )
    if not cuda:
        return None
    needed = MINIMUM_DRIVER.get(cuda[0])
    if needed and _older(machine.kind.driver, needed):
        return f"torch's {lock.cuda} build needs driver {needed} or newer, and this host has {machine.kind.driver}."
    if launch.expect and re.search(launch.expect, NO_KERNEL_IMAGE):
        return None  # The case is about a release that dropped the card.
    if _lacks_code(gpu, cuda, as_version(lock.versions.get("torch", ""))):
        return f"torch's {lock.cuda} build has no code for the {gpu.model} (compute capability {gpu.capability})."
    return None


def builds_for(machine: Machine) -> list[str]:
    """Return the CUDA builds of torch that suit the machine's NVIDIA GPUs and driver, oldest first."""
    return [
        build
        for build in CUDA_BUILDS
        if (cuda := cuda_version(build))
        and not _older(machine.kind.driver, MINIMUM_DRIVER.get(cuda[0], "0"))
        and not _lacks_code(machine.gpus[0], cuda, None)
    ]


def automatic_builds(machine: Machine) -> list[str]:
    """Return the builds of torch to try in turn, for uv's torch backend `auto`. AMD's are not known."""
    if not machine.gpus:
        return ["cpu"]
    return (builds_for(machine)[::-1] if machine.gpu_vendor == "NVIDIA" else []) or ["default"]


def rests_on_torch(lock: Lock) -> bool:
    """Return whether torch is the lock's way to the GPU. Beside JAX, for example, it may only load the data."""
    return not any(map(_GPU_FRAMEWORKS.fullmatch, lock.versions))


def has_framework(lock: Lock) -> bool:
    """Return whether the lock has a package that is known to look for a GPU."""
    return "torch" in lock.versions or not rests_on_torch(lock)


def may_use_gpu(lock: Lock) -> bool:
    """Return whether a lock is expected to use a GPU. So is one of the user's environments, whose lock is empty."""
    has_torch = "torch" in lock.versions and lock.cuda != "cpu"
    has_cuda = any(map(_GPU_LIBRARIES.fullmatch, lock.versions)) or bool(lock.image and lock.image.cuda)
    return has_torch or has_cuda or not rests_on_torch(lock) or not lock.python


def wrong_build(build: str, gpu: Gpu) -> str:
    example = "rocm6.4" if gpu.vendor == "AMD" else "cu128"
    return f"{build} cannot use the {gpu.model}. Choose a build that can, as in --cuda {example}."


def has_code_for(gpu: Gpu, architectures: Sequence[str]) -> bool:
    """Return whether a torch with these architectures, such as `sm_80` and `compute_90`, may run on the GPU."""
    built = [
        found
        for architecture in architectures
        if (found := re.match(r"(sm|compute)_(\d+)(\d)", architecture))
    ]
    if not built or not (capability := as_version(gpu.capability or "")):
        return True
    # Machine code serves the later cards of its generation, and PTX serves all later cards.
    return any(
        Version(f"{match[2]}.{match[3]}") <= capability
        and (match[1] == "compute" or int(match[2]) == capability.major)
        for match in built
    )


def caution(lock: Lock, machine: Machine) -> str | None:
    """Return a warning if the driver is older than the one that shipped with the lock's CUDA."""
    cuda = cuda_version(lock.cuda)
    # A CUDA that the table lacks came with a later driver than those before it.
    known = max((other for other in SHIPPED_DRIVER if cuda and other <= cuda), default=None)
    shipped = SHIPPED_DRIVER[known] if known else None
    if shipped and machine.gpu_vendor == "NVIDIA" and _older(machine.kind.driver, shipped):
        driver = shipped if known == cuda else f"after {shipped}"
        return (
            f"Driver {machine.kind.driver} is older than the one that came with {lock.cuda} ({driver}), "
            "so kernels compiled at run time may fail."
        )
    return None


def _lacks_code(gpu: Gpu, cuda: tuple[int, int], torch: Version | None) -> bool:
    oldest, newest = _architectures(cuda, torch)
    capability = as_version(gpu.capability or "")
    # Code for 8.0 runs on 8.9 too, so the upper end is a whole generation.
    return capability is not None and (capability < Version(oldest) or capability.major > newest)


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
