"""Find AMD's GPUs with rocminfo, which lists them in the order in which ROCm numbers them."""

import os
import re
import shutil
from pathlib import Path

from orchestrator.model.machine import Gpu
from orchestrator.system import process

DEVICE_FILE = Path("/dev/kfd")
ACCESS_CURE = "Check that you are in the groups that own /dev/kfd and /dev/dri, usually `render` and `video`."


def list_gpus() -> tuple[list[Gpu], str | None]:
    """Return every GPU that ROCm can open, and the kernel module's version if it has one."""
    program = shutil.which("rocminfo") or f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/bin/rocminfo"
    unfiltered = {name: value for name, value in os.environ.items() if name != "ROCR_VISIBLE_DEVICES"}
    header, *agents = re.split(r"(?m)^Agent \d+", process.ask(program, variables=unfiltered) or "")
    agents = [agent for agent in agents if _field(agent, "Device Type") == "GPU"]
    uuids = [_field(agent, "Uuid") for agent in agents]
    found = []
    for number, (agent, uuid) in enumerate(zip(agents, uuids, strict=True)):
        kibibytes = re.match(r"\d+", _field(agent, "Size"))
        # Some cards have no UUID, and the partitions of one card can share theirs.
        unique = uuid != "GPU-XX" and uuids.count(uuid) == 1
        found.append(
            Gpu(
                id=str(number),
                model=_field(agent, "Marketing Name") or f"AMD {_field(agent, 'Name')}",
                memory=int(kibibytes[0]) * 1024 if kibibytes else None,
                capability=_field(agent, "Name"),
                uuid=uuid if unique else "",
                vendor="AMD",
            )
        )
    version = re.search(r"ROCk module version (\S+) is loaded", header)
    return found, version[1] if version else None


def _field(agent: str, label: str) -> str:
    found = re.search(rf"(?m)^ +{label}:(.*)", agent)
    return found[1].strip() if found else ""
