"""Ask a Docker or Podman engine for a probe's memory, GPUs and user."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from orchestrator.envs.container.engine import EngineInfo
from orchestrator.envs.container.limits import NGC_ULIMITS, memory
from orchestrator.model.errors import Unmet
from orchestrator.model.machine import Gpu

if TYPE_CHECKING:
    from docker import APIClient

ULIMITS: Sequence[Mapping[str, int]] = (NGC_ULIMITS, {"stack": NGC_ULIMITS["stack"]}, {})
"""These are tried in order, because an engine that lacks the capability refuses to raise a limit."""
PODMAN = "Podman"
_TOOLKIT = "Install the NVIDIA Container Toolkit and restart Docker"
_CDI = "Install the NVIDIA Container Toolkit, and run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_OLD_PODMAN = "Podman before 5.4 ignores a request for GPUs on its socket. Upgrade it, or use Apptainer"
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_AMD_DEVICES = ("/dev/kfd", "/dev/dri")
_DEVICE_FILES = ("nvidia*", "kfd", "dri/renderD*")


def describe(api: "APIClient") -> EngineInfo:
    about = api.version()
    version = about["Version"]
    if any(part["Name"] == "Podman Engine" for part in about.get("Components") or ()):
        if [int(number) for number in re.findall(r"\d+", version)[:2]] < [5, 4]:
            return EngineInfo(PODMAN, version, _OLD_PODMAN)
        has_devices = any(any(Path(folder).glob("*")) for folder in _CDI_FOLDERS)
        return EngineInfo(PODMAN, version, None if has_devices else _CDI)
    has_runtime = "nvidia" in (api.info().get("Runtimes") or ())
    has_hook = shutil.which("nvidia-container-runtime-hook")
    return EngineInfo("Docker", version, None if has_runtime or has_hook else _TOOLKIT)


def resources(ulimits: Mapping[str, int]) -> dict[str, Any]:
    """Return the part of a container's host configuration that only probes need."""
    from docker.types import Ulimit

    return {
        # As much as a host's own /dev/shm has. Docker's 64 MB is too little for a data loader.
        "ShmSize": psutil.virtual_memory().total // 2,
        "Memory": memory() or 0,
        "MemorySwap": memory() or 0,
        "Ulimits": [Ulimit(name=name, soft=value, hard=value) for name, value in ulimits.items()],
    }


def gpu_access(api: "APIClient", gpus: Sequence[Gpu]) -> dict[str, Any]:
    """Return the part of a container's host configuration that gives it these GPUs, and the right to open them."""
    from docker.types import DeviceRequest

    if _is_rootless(api):
        # The host's groups have no number in there. The annotation is what `--group-add keep-groups` sets.
        groups: dict[str, Any] = {"Annotations": {"run.oci.keep_original_groups": "1"}}
    else:
        groups = {"GroupAdd": device_groups(Path("/dev"))}
    if gpus[0].vendor == "AMD":
        # These need no runtime. They give every GPU, and ROCR_VISIBLE_DEVICES keeps the probe to its own.
        files = [
            {"PathOnHost": one, "PathInContainer": one, "CgroupPermissions": "rw"} for one in _AMD_DEVICES
        ]
        return {"Devices": files, **groups}
    info = describe(api)
    if info.gpu_problem == _OLD_PODMAN:
        raise Unmet(f"{_OLD_PODMAN}; or, if the case needs no GPU, say so with --gpus 0.")
    if info.name == PODMAN:
        # Podman silently drops a request for any other driver.
        request = DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={gpu.device}" for gpu in gpus])
    else:
        request = DeviceRequest(device_ids=[gpu.device for gpu in gpus], capabilities=[["gpu"]])
    return {"DeviceRequests": [request], **groups}


def device_groups(folder: Path) -> list[str]:
    """Return those of our groups that own a GPU's device file, such as `video` and `render`."""
    owners = {file.stat().st_gid for pattern in _DEVICE_FILES for file in folder.glob(pattern)}
    return [str(group) for group in sorted(owners.intersection(os.getgroups()))]


def user(api: "APIClient") -> str:
    """Return the container user whose files will belong to us. With a rootless engine, that is root."""
    return "0:0" if _is_rootless(api) else f"{os.getuid()}:{os.getgid()}"


def gpu_refusal(api: "APIClient", refusal: str) -> Unmet | None:
    """Return an Unmet error if the engine refused a container because of its GPUs."""
    if "unsatisfied condition" in refusal:
        return Unmet("The image needs a newer NVIDIA driver than this host has.")
    if any(sign in refusal for sign in ("select device driver", "nvidia-container", "GPU vendor", "CDI")):
        name = describe(api).name
        return Unmet(
            f"The {name} engine cannot give a container a GPU ({refusal.rstrip('.')}). "
            f"{_CDI if name == PODMAN else _TOOLKIT}; or, if the case needs no GPU, say so with --gpus 0."
        )
    return None


def _is_rootless(api: "APIClient") -> bool:
    return any("rootless" in option for option in api.info().get("SecurityOptions") or ())
