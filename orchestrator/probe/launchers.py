"""This module makes the command line that starts a case."""

import base64
import json
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath

from orchestrator.model.machine import Gpu
from orchestrator.model.recipe import Launch
from orchestrator.probe.pipes import with_pipefail

LOOPBACK = "127.0.0.1"
LOOPBACK_DEVICE = "lo" if sys.platform == "linux" else "lo0"

_given: set[int] = set()
_mutex = threading.Lock()


@contextmanager
def free_port() -> Iterator[int]:
    """Lend a port that is free now, and that no other probe of this process has been given."""
    with _mutex:
        port = None
        while port is None or port in _given:
            with socket.socket() as trial:
                trial.bind((LOOPBACK, 0))
                port = trial.getsockname()[1]
        _given.add(port)
    try:
        yield port
    finally:
        _given.discard(port)


def command_line(launch: Launch, port: int, gpus: Sequence[Gpu] | None) -> list[str]:
    """Return the words that start the case. `gpus` is None on a host whose GPUs firstbad does not assign."""
    words = [word.replace("{port}", str(port)) for word in launch.command]
    if launch.script is None:
        return with_pipefail(words)
    script = [f"./{launch.script}" if launch.script.startswith("-") else launch.script, *words]
    meeting = [f"--master_addr={LOOPBACK}", f"--master_port={port}"]
    match launch.launcher:
        case "python":
            return ["python", *script]
        case "pytest":
            return ["python", "-m", "pytest", *script]
        case "torchrun":
            nodes = ["--nnodes=1", f"--nproc_per_node={launch.nproc}"]
            return ["python", "-m", "torch.distributed.run", *nodes, *meeting, *script]
        case "deepspeed":
            # The node launcher, as `deepspeed --num_gpus` ignores CUDA_VISIBLE_DEVICES and reads /job/hostfile.
            slots = _deepspeed_slots(launch.nproc, gpus)
            world = base64.urlsafe_b64encode(json.dumps({"localhost": slots}).encode()).decode()
            return ["python", "-m", "deepspeed.launcher.launch", f"--world_info={world}", *meeting, *script]


def _deepspeed_slots(processes: int, gpus: Sequence[Gpu] | None) -> list[str]:
    """Return a GPU for each process. deepspeed joins them into a new CUDA_VISIBLE_DEVICES."""
    if gpus is None:
        return list(map(str, range(processes)))
    # CUDA reads the list as far as the first -1, whereas a repeated GPU makes it see none.
    return [gpus[rank].id if rank < len(gpus) else "-1" for rank in range(processes)]


def is_pytest(launch: Launch) -> bool:
    words = launch.command[:4] if launch.script is None else ()
    return launch.launcher == "pytest" or any(
        PurePosixPath(word).name == "pytest" and (n == 0 or words[n - 1] in ("-m", "run"))
        for n, word in enumerate(words)
    )
