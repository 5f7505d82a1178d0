"""Find NVIDIA's GPUs, and the driver's library through which programs reach them."""

import csv
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.catalog.gpu_report import SCRIPT, read_report
from orchestrator.model.machine import DriverLibrary, Gpu
from orchestrator.model.versions import as_version
from orchestrator.system import process

DEVICE_FILE = Path("/dev/nvidiactl")
LIBRARY = "libcuda.so.1"
NO_LIBRARY_CURE = (
    f"Put the folder that holds the driver's {LIBRARY} on LD_LIBRARY_PATH, such as /usr/local/nvidia/lib64. "
    "If firstbad runs in a container, add `compute` to that container's NVIDIA_DRIVER_CAPABILITIES."
)
ORDER_CURE = "Export CUDA_DEVICE_ORDER=PCI_BUS_ID, so that CUDA numbers the GPUs as nvidia-smi does."
TOO_OLD = (803, 804)
"""In an image, these errors mean that its forward-compatibility libraries do not suit the host's driver."""

# The codes are those of cuda.h. Each has the runtime's words for it, and a cure.
_ERRORS = {
    2: ("out of memory", "Another program may have filled the GPU or the host."),
    34: ("CUDA driver is a stub library", "Take the toolkit's `stubs` folder off LD_LIBRARY_PATH."),
    100: ("no CUDA-capable device is detected", "Check that you may read and write /dev/nvidia*."),
    802: ("system not yet initialized", "Start the nvidia-fabricmanager service."),
    803: (
        "system has unsupported display driver / cuda driver combination",
        "The library and the kernel module differ. Reboot, or take the other libcuda off the library path.",
    ),
    804: (
        "forward compatibility was attempted on non supported HW",
        "Reboot if the driver was just upgraded, or take the `compat` folder off the library path.",
    ),
}
_OTHER_ERROR = ("the driver did not start", "Check that the nvidia_uvm kernel module is loaded.")
_DRIVERS_OWN = re.compile(r"lib(?:cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|\w+_nvidia)\.so")


def used_memory(gpus: Sequence[Gpu]) -> int | None:
    """Return how many MiB of these GPUs are in use, or None if nvidia-smi does not say."""
    printed = process.ask("nvidia-smi", "--format=csv,noheader,nounits", "--query-gpu=uuid,memory.used")
    used = {row[0]: row[-1] for row in csv.reader((printed or "").splitlines(), skipinitialspace=True) if row}
    amounts = [used.get(gpu.uuid, "") for gpu in gpus]
    return sum(map(int, amounts)) if all(map(str.isdigit, amounts)) else None


@contextmanager
def sampling(gpus: Sequence[Gpu], *, slackens: bool = True) -> Iterator[list[int]]:
    """Yield a list that gathers `used_memory`, before the block and all the while that it runs.

    If it `slackens`, a long block is sampled less and less often.
    """
    samples: list[int] = []
    ended, began = threading.Event(), time.monotonic()

    def sample() -> None:
        if (used := used_memory(gpus)) is not None and not ended.is_set():
            samples.append(used)

    def follow() -> None:
        while not ended.wait(0.1 + (min((time.monotonic() - began) / 100, 2) if slackens else 0)):
            sample()

    if gpus and gpus[0].vendor == "NVIDIA":
        sample()
        threading.Thread(target=follow, daemon=True).start()
    try:
        yield samples
    finally:
        ended.set()


def can_be_shared(gpu: Gpu) -> bool:
    """Return whether several processes may use a GPU at once, which many clusters forbid."""
    modes = process.ask("nvidia-smi", "--format=csv,noheader", "--query-gpu=uuid,compute_mode") or ""
    return not any(gpu.uuid in line and "exclusive" in line.lower() for line in modes.splitlines())


def list_gpus() -> tuple[list[Gpu], str | None]:
    """Return every GPU that nvidia-smi lists, and the driver's version."""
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
    return found, rows[0][3] if rows else None


def find_library(gpu: Gpu) -> DriverLibrary:
    """Return the first driver library that starts this GPU: the system's, or one on the shell's LD_LIBRARY_PATH.

    If none starts it, return the first that at least loads.
    """
    path = [os.path.abspath(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]  # noqa: PTH100
    holders = [folder for folder in dict.fromkeys(path) if os.access(f"{folder}/{LIBRARY}", os.R_OK)]
    # Our own Python may need the rest of the path.
    rest = [folder for folder in path if folder not in holders]
    failed = []
    for folder in (None, *holders):
        variables = {
            "LD_LIBRARY_PATH": ":".join(filter(None, [folder, *rest])),
            "CUDA_VISIBLE_DEVICES": gpu.id,
            **device_order(),
        }
        printed = process.ask(
            sys.executable, "-I", "-S", str(SCRIPT), "NVIDIA", variables=os.environ | variables
        )
        report = read_report(printed or "")
        if report is None or report.loaded:
            error, misnumbered = (report.error, report.lacks(gpu)) if report else (-1, False)
            library = DriverLibrary(folder=folder, error=error, misnumbered=misnumbered)
            if not library.error:
                return library
            failed.append(library)
    return failed[0] if failed else DriverLibrary(found=False)


def device_order() -> dict[str, str]:
    """Return the variable that makes CUDA number the GPUs as nvidia-smi does.

    If the shell chooses GPUs, its numbers are in the shell's own order, so that order stays.
    """
    return {} if "CUDA_VISIBLE_DEVICES" in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def with_driver(variables: Mapping[str, str], folder: str | None, scratch: Path) -> dict[str, str]:
    """Return the variables with the driver's folder at the end of LD_LIBRARY_PATH.

    The folder may hold other libraries, as GKE's can hold an NCCL. Those would replace a wheel's own, so the path
    then gets a folder in `scratch`, with links to the driver's files alone.
    """
    if folder is None:
        return dict(variables)
    libraries = list(Path(folder).glob("*.so*"))
    own = [library for library in libraries if _DRIVERS_OWN.match(library.name)]
    if own != libraries:
        (links := scratch / "driver").mkdir()
        for library in own:
            (links / library.name).symlink_to(library)
        folder = str(links)
    return {
        **variables,
        "LD_LIBRARY_PATH": ":".join(filter(None, [variables.get("LD_LIBRARY_PATH"), folder])),
    }


def explain(error: int) -> tuple[str, str]:
    """Return the words for one of the driver's error codes, as torch would print them, and the cure."""
    words, cure = _ERRORS.get(error, _OTHER_ERROR)
    return f"Error {error}: {words}" if error > 0 else words, cure
