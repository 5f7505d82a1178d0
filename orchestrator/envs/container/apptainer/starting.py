"""Start one container."""

import csv
import io
import os
import selectors
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from orchestrator.envs.container import limits
from orchestrator.envs.container.apptainer import images, program
from orchestrator.envs.container.apptainer.overlays import BELOW, OVERLAY
from orchestrator.envs.container.engine import Mount, Output, Request
from orchestrator.envs.container.running import is_terminal
from orchestrator.model.errors import Trouble
from orchestrator.system import process


def run(request: Request, output: Output, is_overdue: Callable[[], bool]) -> None:
    """Run a container. Raise Trouble if Apptainer itself gives up, which says nothing about the image."""
    first = bytearray()

    def take(chunk: bytes) -> None:
        first.extend(chunk[: 10_000 - len(first)])
        output(1, chunk)

    process.run(
        command_line(request),
        folder=request.control,
        variables=_variables(request),
        output=take,
        stop=lambda: signal.SIGKILL if is_overdue() else None,
        scratch=request.command.scratch,
    )
    if not request.start.entrypoint and not request.has_begun:
        for error in program.FATAL.findall(first.decode(errors="replace")):
            if f'"{request.start.python}"' not in error:
                raise Trouble(f"Apptainer could not start the container: {error.strip().rstrip('.')}.")


def enter(request: Request, output: Output) -> None:
    """Run a container for the user. On a terminal it prints there directly, so its banner shows."""
    pipe = None if is_terminal() else subprocess.PIPE
    with (
        subprocess.Popen(command_line(request), env=_variables(request), stdout=pipe, stderr=pipe) as child,
        selectors.DefaultSelector() as selector,
    ):
        for number, stream in ((1, child.stdout), (2, child.stderr)):
            if stream:
                selector.register(stream, selectors.EVENT_READ, number)
        while selector.get_map():
            for key, _ in selector.select():
                if chunk := os.read(key.fd, 1 << 16):
                    output(key.data, chunk)
                else:
                    selector.unregister(key.fileobj)


def command_line(request: Request) -> list[str]:
    start, command, folder = request.start, request.command, Path(request.start.image)
    words = [program.NAME, "--nocolor", "--quiet", "run" if start.entrypoint else "exec", "--no-eval"]
    # By default a container sees the host's home, working folder, /tmp, processes and variables.
    words += ["--containall", "--no-mount=home,cwd,hostfs", "--pwd=/"]
    # Else /tmp is in memory, and holds 64 MB.
    (temporary := request.control / "tmp").mkdir(exist_ok=True)
    words.append(f"--workdir={temporary}")
    words += [f"--mount={_mount(one)}" for one in sorted(request.mounts, key=lambda one: one.target)]
    if command.gpus:
        words.append("--rocm" if command.gpus[0].vendor == "AMD" else "--nv")
    if command.is_probe and (memory := limits.memory()):
        words += [f"--memory={memory}", f"--memory-swap={memory}"]
    if (folder / BELOW).is_symlink():
        words.append(f"--overlay={folder / OVERLAY}:ro")
        folder = (folder / BELOW).resolve()
    if not (root := images.root_of(folder)):
        raise Trouble("The image has left the cache, or its file was moved.")
    return [*words, str(root), *start.argv]


def _variables(request: Request) -> dict[str, str]:
    # A site may have `--nv` go through nvidia-container-cli, which would pass on no GPU without this.
    return program.variables() | ({"NVIDIA_VISIBLE_DEVICES": "all"} if request.command.gpus else {})


def _mount(mount: Mount) -> str:
    """Return the value of `--mount`. It is a line of CSV, so unlike `--bind` it takes any path."""
    fields = ["type=bind", f"source={mount.source.resolve()}", f"destination={mount.target}"]
    if mount.read_only:
        fields.append("ro")
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields)
    return line.getvalue()
