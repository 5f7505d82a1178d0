"""Tell a source build which GPUs it is for. Left alone, torch builds for whatever cards it happens to see."""

import re
from pathlib import Path

from orchestrator.catalog import gpus, nvidia
from orchestrator.model.case import Build
from orchestrator.model.machine import architectures
from orchestrator.system import inherit


def variables_on_host(build: Build, scratch: Path) -> dict[str, str]:
    """Return the variables of a build in a venv.

    On the hosts that it is for, the build is shown their GPUs. Some packages leave out their kernels if they see
    none, and torch knows best what to make of a card that is newer than itself.
    """
    here, _ = gpus.detect()
    if architectures(here) != build.architectures:
        return {**_named_architectures(build), **build.env}
    folder = nvidia.find_library(here[0]).folder if here and here[0].vendor == "NVIDIA" else None
    return nvidia.with_driver({**inherit.inherited(*inherit.DEVICES), **build.env}, folder, scratch)


def prefix_in_container(build: Build | None) -> list[str]:
    """Return words to put before a build's command in a container, which has no GPU to look at.

    They name the architectures unless the image does. NGC's images list all that their torch supports.
    """
    defaults = _named_architectures(build) if build else {}
    exports = "".join(f'export {name}="${{{name}:-{value}}}"; ' for name, value in defaults.items())
    return ["sh", "-c", f'{exports}exec "$@"', "sh"] if exports else []


def _named_architectures(build: Build) -> dict[str, str]:
    patterns = {"TORCH_CUDA_ARCH_LIST": r"\d+\.\d", "PYTORCH_ROCM_ARCH": r"gfx\w+"}
    lists = {
        name: ";".join(one for one in build.architectures if re.fullmatch(pattern, one))
        for name, pattern in patterns.items()
    }
    return {name: value for name, value in lists.items() if value}
