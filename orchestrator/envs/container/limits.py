"""Decide which of the host's memory, GPUs, files and users a container gets."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from orchestrator.model.errors import Unmet
from orchestrator.model.machine import Gpu
from orchestrator.model.size import read_size

if TYPE_CHECKING:
    from docker import APIClient

NGC_ULIMITS = {"memlock": -1, "stack": 67108864}
ULIMITS: Sequence[Mapping[str, int]] = (NGC_ULIMITS, {"stack": NGC_ULIMITS["stack"]}, {})
"""These are tried in order, because an engine that lacks the capability refuses to raise a limit."""
TOOLKIT = "Install the NVIDIA Container Toolkit and restart Docker"
_READ = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "NETRC", "HF_TOKEN_PATH"),
)
_WRITTEN = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_ASSETS_CACHE", "HF_XET_CACHE"),
    *("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME"),
)


def memory() -> int | None:
    setting = os.environ.get("FIRSTBAD_CONTAINER_MEMORY")
    return read_size(setting, "FIRSTBAD_CONTAINER_MEMORY") if setting else None


def resources(gpus: Sequence[Gpu], ulimits: Mapping[str, int]) -> dict[str, Any]:
    """Return the part of a container's host configuration that only probes need."""
    from docker.types import DeviceRequest, Ulimit

    devices = [gpu.device for gpu in gpus]
    return {
        # As much as a host's own /dev/shm has. Docker's 64 MB is too little for a data loader.
        "shm_size": psutil.virtual_memory().total // 2,
        "mem_limit": memory(),
        "memswap_limit": memory(),
        "ulimits": [Ulimit(name=name, soft=value, hard=value) for name, value in ulimits.items()],
        "device_requests": [DeviceRequest(device_ids=devices, capabilities=[["gpu"]])] if gpus else None,
    }


def user(api: "APIClient") -> str:
    """Return the container user whose files will belong to us. With a rootless engine, that is root."""
    rootless = any("rootless" in option for option in api.info().get("SecurityOptions") or ())
    return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"


def host_mounts(variables: Mapping[str, str]) -> tuple[dict[str, str], dict[Path, Path], list[Path]]:
    """Find the certificates and model caches that the variables name on the host.

    Return the variables as the container needs them, the read-only mounts, and the writable folders.
    """
    moved, read, written = dict(variables), {}, []
    for name, path in ((name, Path(value)) for name, value in variables.items() if value.startswith("/")):
        if name in _READ and os.access(path, os.R_OK):
            # Not at the same path, where it would hide the image's own.
            moved[name] = f"/firstbad-host/{name.lower()}"
            read[Path(moved[name])] = path
        elif name in _WRITTEN:
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError:
                continue
            written.append(path)
    return moved, read, written


def gpu_refusal(refusal: str) -> Unmet | None:
    """Return an Unmet error if the engine refused to start a container because of its GPUs."""
    if "unsatisfied condition" in refusal:
        return Unmet("The image needs a newer NVIDIA driver than this host has.")
    if any(sign in refusal for sign in ("select device driver", "nvidia-container", "GPU vendor", "CDI")):
        return Unmet(
            f"The Docker engine cannot give a container a GPU ({refusal.rstrip('.')}). {TOOLKIT}; "
            "or, if the case needs no GPU, say so with --gpus 0."
        )
    return None
