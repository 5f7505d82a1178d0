"""Read the answer of `system/gpu_check.py`, which says what GPUs a process can use."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.machine import Gpu
from orchestrator.system import gpu_check

SCRIPT = Path(gpu_check.__file__)


@dataclass(frozen=True)
class GpuReport:
    loaded: bool = True
    """Whether the driver's library could be loaded."""
    error: int = 0
    """The driver's code for why it did not start."""
    said: str = ""
    count: int = 0
    uuids: Sequence[str] = ()
    vendor: str = ""
    """A torch that found no GPU was built for this maker's cards. Empty for a CPU build."""
    architectures: Sequence[str] = ()
    """A torch that found a GPU has code for these, such as `sm_90`."""

    def lacks(self, gpu: Gpu) -> bool:
        """Return whether the driver named its GPUs, and this one is not among them."""
        # For a MIG instance, the driver gives the UUID of the whole card.
        comparable = self.uuids and gpu.uuid.startswith("GPU-")
        return bool(comparable) and gpu.uuid[4:].replace("-", "").lower() not in self.uuids


def read_report(printed: str) -> GpuReport | None:
    """Return the report in the script's output, or None if the script did not finish."""
    _, found, rest = printed.rpartition(gpu_check.PREFIX)
    return GpuReport(**json.loads(rest.partition("\n")[0])) if found else None
