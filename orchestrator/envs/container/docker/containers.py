"""Run one container: ask for its memory, GPUs and user, start it, carry its streams, and remove it."""

import os
import re
import shutil
import socket
import struct
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from orchestrator.envs.container.docker import leftovers
from orchestrator.envs.container.engine import ContainerSpec, EngineInfo, Output
from orchestrator.envs.container.limits import NGC_ULIMITS, memory
from orchestrator.envs.container.running import is_terminal
from orchestrator.model.errors import Unmet
from orchestrator.model.machine import Gpu
from orchestrator.system import engine
from orchestrator.system.process import POLL

if TYPE_CHECKING:
    from docker import APIClient

_refused: set[int] = set()
"""The positions in `ULIMITS` that the engine has refused."""

_HEADER = struct.Struct(">BxxxL")

ULIMITS: Sequence[Mapping[str, int]] = (NGC_ULIMITS, {"stack": NGC_ULIMITS["stack"]}, {})
"""Tried in order, because an engine that lacks the capability refuses to raise a limit."""
PODMAN = "Podman"
_TOOLKIT = "Install the NVIDIA Container Toolkit and restart Docker"
_CDI = "Install the NVIDIA Container Toolkit, and run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
_OLD_PODMAN = "Podman before 5.4 ignores a request for GPUs on its socket. Upgrade it, or use Apptainer"
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_AMD_DEVICES = ("/dev/kfd", "/dev/dri")
_DEVICE_FILES = ("nvidia*", "kfd", "dri/renderD*")


def run(request: ContainerSpec, output: Output, is_overdue: Callable[[], bool]) -> bool:
    with engine.connected() as api, _started(api, request, interactive=False) as connection:
        streams = Streams(connection, output, framed=True)
        while streams.read() and not is_overdue():
            pass
        return bool(api.inspect_container(request.control.name)["State"]["OOMKilled"])


def enter(request: ContainerSpec, output: Output) -> None:
    import docker.errors

    with engine.connected() as api, _started(api, request, interactive=True) as connection:

        def resize(lines: int, columns: int) -> None:
            with suppress(docker.errors.APIError):
                api.resize(request.control.name, lines, columns)

        streams = Streams(connection, output, framed=not is_terminal())
        with forwarding_stdin(connection, resize) as keep_size:
            while streams.read():
                keep_size()


def _options(api: "APIClient", request: ContainerSpec, *, interactive: bool) -> dict[str, Any]:
    start, words = request.start, request.start.argv
    # NGC's images ask for all GPUs, and get them wherever NVIDIA's runtime is the default.
    visible = ",".join(gpu.device for gpu in request.command.gpus if gpu.vendor == "NVIDIA") or "void"
    return {
        "name": request.control.name,
        "image": start.image,
        **({"command": words} if start.entrypoint else {"entrypoint": words[:1], "command": words[1:]}),
        "labels": leftovers.labels(request.control, [request.command.scratch]),
        "user": container_user(api),
        "environment": {"NVIDIA_VISIBLE_DEVICES": visible},
        "healthcheck": {"test": ["NONE"]},
        "use_config_proxy": False,
        "stdin_open": interactive,
        "tty": interactive and is_terminal(),
    }


def _host_config(api: "APIClient", request: ContainerSpec) -> dict[str, Any]:
    from docker.types import LogConfig, Mount

    common = api.create_host_config(
        init=True,
        network_mode="host" if request.command.network else "none",
        # Else the engine would keep the output, secrets and all, and without a limit.
        log_config=LogConfig(type="none"),
        mounts=[
            Mount(str(mount.target), str(mount.source.resolve()), "bind", read_only=mount.read_only)
            for mount in request.mounts
        ],
    )
    return {**common, **(gpu_access(api, request.command.gpus) if request.command.gpus else {})}


@contextmanager
def _started(api: "APIClient", request: ContainerSpec, *, interactive: bool) -> Iterator[socket.socket]:
    import docker.errors

    name, command = request.control.name, request.command
    options, host = _options(api, request, interactive=interactive), _host_config(api, request)
    wanted = {"stream": 1, "stdout": 1, "stderr": 1, "stdin": int(interactive)}
    for attempt, ulimits in enumerate(ULIMITS):
        if command.is_probe and attempt in _refused:
            continue
        resources = probe_resources(ulimits) if command.is_probe else {}
        with ExitStack() as stack:
            # By name and beforehand, in case we are interrupted while it is being created.
            stack.callback(_remove, api, name)
            try:
                api.create_container(host_config={**host, **resources}, **options)
                attached = api.attach_socket(name, wanted)
                connection = getattr(attached, "_sock", attached)
                stack.callback(connection.close)
                stack.callback(attached._response.close)
                api.start(name)
            except docker.errors.APIError as error:
                refusal = str(error.explanation)
                if "rlimit" in refusal and resources and ulimits:
                    _refused.add(attempt)
                    continue
                if unmet := command.gpus and gpu_refusal(api, refusal):
                    raise unmet from None
                raise
            yield connection
            return


def _remove(api: "APIClient", name: str) -> None:
    import docker.errors

    with suppress(docker.errors.APIError):
        api.remove_container(name, force=True, v=True)


class Streams:
    """Split a container's output into its streams. On a terminal there is only one, and it has no frames."""

    def __init__(self, connection: socket.socket, output: Output, *, framed: bool) -> None:
        self._connection, self._output, self._framed = connection, output, framed
        self._unread = b""
        connection.settimeout(POLL)

    def read(self) -> bool:
        """Read what has arrived, waiting briefly at most. Return False once the output has ended."""
        try:
            chunk = self._connection.recv(1 << 16)
        except TimeoutError:
            return True
        except ConnectionError:
            return False
        if not self._framed:
            self._output(1, chunk)
            return bool(chunk)
        self._unread += chunk
        while len(self._unread) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := _HEADER.size + size):
                break
            self._output(min(stream, 2), self._unread[_HEADER.size : end])
            self._unread = self._unread[end:]
        return bool(chunk)


@contextmanager
def forwarding_stdin(
    connection: socket.socket, resize: Callable[[int, int], None]
) -> Iterator[Callable[[], None]]:
    """Send our standard input to the container. Yield a function that updates its terminal size."""
    size = os.terminal_size((0, 0))

    def send() -> None:
        with suppress(OSError):
            while chunk := os.read(0, 4096):
                while chunk:
                    with suppress(TimeoutError):
                        chunk = chunk[connection.send(chunk) :]
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    def keep_size() -> None:
        nonlocal size
        if saved and size != (size := shutil.get_terminal_size()):
            resize(size.lines, size.columns)

    saved = termios.tcgetattr(0) if is_terminal() else None
    try:
        if saved:
            tty.setraw(0, termios.TCSANOW)
        threading.Thread(target=send, daemon=True).start()
        yield keep_size
    finally:
        if saved:
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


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


def probe_resources(ulimits: Mapping[str, int]) -> dict[str, Any]:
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
            {"PathOnHost": device, "PathInContainer": device, "CgroupPermissions": "rw"}
            for device in _AMD_DEVICES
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


def container_user(api: "APIClient") -> str:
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
