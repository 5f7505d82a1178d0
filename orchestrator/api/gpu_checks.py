"""Check a machine's GPUs, their driver and the toolkit, and give the cure for each gap."""

from collections.abc import Iterator

from packaging.version import Version

from orchestrator.api.check import Check
from orchestrator.catalog import amd, gpus, nvidia
from orchestrator.model.machine import Machine

_NO_GPU = "Cases that need a GPU are skipped."
_UNLISTED = {
    "NVIDIA": (
        "NVIDIA's kernel module is loaded, but nvidia-smi is missing or fails",
        "Run nvidia-smi to see why. On GKE, put /usr/local/nvidia/bin on PATH and /usr/local/nvidia/lib64 on "
        "LD_LIBRARY_PATH. After an upgrade of the driver, reboot.",
    ),
    "AMD": (
        "AMD's kernel module is loaded, but rocminfo is missing or fails",
        f"To use an AMD GPU, put rocminfo on PATH. {amd.ACCESS_CURE}",
    ),
}


def gpu_checks(host: Machine) -> Iterator[Check]:
    if host.gpus:
        yield Check("GPUs", f"{len(host.gpus)} × {host.kind.gpu}")
    elif host.unlisted:
        found, cure = _UNLISTED[host.unlisted]
        yield Check("GPUs", found, f"{_NO_GPU} {cure}")
    else:
        yield Check("GPUs", "none that nvidia-smi or rocminfo lists and CUDA_VISIBLE_DEVICES allows", _NO_GPU)
    if host.gpu_vendor == "AMD":
        yield Check(
            "driver",
            f"amdgpu {host.kind.driver or 'of the kernel'}; choose torch with --cuda rocm6.4 or the like",
        )
        return
    if host.gpus:
        yield _driver_check(host)
        yield _library_check(host)
        yield _builds_check(host)
    cure = "Install the toolkit that matches your torch's CUDA, and name its folder in CUDA_HOME."
    yield Check(
        "CUDA toolkit",
        host.toolkit or "not found",
        None if host.toolkit else f"Building CUDA extensions, such as apex and deepspeed's operators. {cure}",
    )


def _driver_check(host: Machine) -> Check:
    driver = Version(host.kind.driver or "0")
    old = {cuda: least for cuda, least in gpus.MINIMUM_DRIVER.items() if driver < Version(least)}
    if not old:
        return Check("driver", host.kind.driver or "")
    skipped = f"torch builds for CUDA {' and '.join(map(str, old))} are skipped."
    return Check("driver", host.kind.driver or "", f"{skipped} They need driver {old[max(old)]} or newer.")


def _library_check(host: Machine) -> Check:
    library, subject = host.driver_library, "driver's library"
    if not library.found:
        ruled_out = f"Using the GPUs: cases that need one are skipped. {nvidia.NO_LIBRARY_CURE}"
        return Check(subject, f"{nvidia.LIBRARY} not found", ruled_out)
    place = f"in {library.folder}, which probes are given" if library.folder else "on the system's own path"
    if library.error:
        words, cure = nvidia.explain(library.error)
        return Check(subject, f"{place}; {words}", f"Every probe with a GPU. {cure}")
    if library.misnumbered:
        return Check(
            subject, f"{place}; it opens another GPU", f"Every probe with a GPU. {nvidia.ORDER_CURE}"
        )
    return Check(subject, f"starts; {place}")


def _builds_check(host: Machine) -> Check:
    builds = gpus.builds_for(host)
    if not builds:
        return Check("torch builds", "none suits both card and driver", "torch on this GPU. Use --gpus 0.")
    return Check("torch builds", f"{builds[0]} to {builds[-1]} suit this card and driver")
