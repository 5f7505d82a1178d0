"""Run one command in a new container, and remove the container afterwards."""

import json
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.catalog.interpreters import INSIDE
from orchestrator.envs.container import leftovers, limits
from orchestrator.envs.container.streams import Streams, forwarding_stdin, is_terminal
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.machine import Gpu
from orchestrator.system import engine, folders
from orchestrator.system.process import ExitStatus, Stop
from orchestrator.system.watch import Watch

if TYPE_CHECKING:
    from docker import APIClient

SCRIPTS = (INSIDE, *Path(__file__).with_name("scripts").glob("*.py"))
CONTROL = "/firstbad"
"""Our scripts are mounted at this path in the container."""
GRACE = 5.0
START_LIMIT = 120.0

_refused: set[int] = set()
"""These are the positions in `limits.ULIMITS` that the engine has refused."""


class NotStarted(Trouble):
    """The container ended, or was ended, before its Python had run any of our code."""

    def __init__(self, printed: str, *, slow: bool) -> None:
        said = " ".join(printed.split())[-300:].rstrip(".") or "nothing"
        super().__init__(
            f"The container {'was too slow to' if slow else 'did not'} start its Python. It printed: {said}."
        )
        self.slow = slow


@dataclass(frozen=True)
class ImagePython:
    """Say how to start the Python in an image."""

    image: str
    python: str
    entrypoint: bool
    """If true, Python starts through the entrypoint. NGC's sets up the driver's forward compatibility."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: Path
    scratch: Path
    """This folder is mounted for writing. If firstbad is killed, it is removed with the container."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables are passed in a file, so that the engine never sees a secret."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    programs: Sequence[Path] = ()
    """These folders are added to the image's PATH."""
    gpus: Sequence[Gpu] = ()
    network: bool = False
    is_probe: bool = False


def run(
    start: ImagePython,
    command: Command,
    output: Callable[[int, bytes], None],
    stop: Stop | None,
    watch: Watch,
) -> ExitStatus:
    """Run a command, calling `output` with each stream number and chunk.

    If `stop` is None, the command is interactive and gets the user's terminal.
    """
    marker, interactive = f"\0firstbad-{secrets.token_hex(8)}\0", stop is None
    variables, read, written = limits.host_mounts(command.variables)
    with ExitStack() as stack:
        api = stack.enter_context(engine.connected())
        control = stack.enter_context(folders.scratch("firstbad-container-"))
        labels = stack.enter_context(leftovers.owning(control, [command.scratch]))
        for script in SCRIPTS:
            shutil.copy(script, control)
        order = {"argv": list(command.argv), "folder": str(command.folder), "variables": variables}
        more = {"programs": list(map(str, command.programs)), "marker": marker, "interactive": interactive}
        (control / "order.json").write_text(json.dumps({**order, **more}))
        mounts = {path: (path, True) for path in command.read} | {to: (one, True) for to, one in read.items()}
        mounts |= {path: (path, False) for path in (*written, *command.write, command.scratch)}
        mounts[Path(CONTROL)] = control, False
        options = _options(api, start, command, interactive=interactive) | {"labels": labels}
        connection = stack.enter_context(_started(api, control.name, options, mounts, command))
        streams = Streams(connection, marker.encode(), output, framed=not options["tty"])
        if stop is None:
            stopped = _interact(api, control.name, connection, streams)
        else:
            stopped = _supervise(streams, control, stop, watch)
        if command.gpus and "compatibility mode is UNAVAILABLE" in streams.banner:
            raise Unmet("The image's banner says that it needs a newer NVIDIA driver than this host has.")
        if not streams.begun:
            raise NotStarted(streams.banner, slow=stopped)
        return _ending(api, control, command.argv[0], stopped=stopped)


def capture(start: ImagePython, command: Command, watch: Watch, limit: float) -> tuple[int, str]:
    """Run one of our own tools, and return its exit code and the end of its output."""
    printed = bytearray()
    deadline = time.monotonic() + limit

    def keep(_: int, chunk: bytes) -> None:
        printed.extend(chunk)
        del printed[:-2_000_000]

    def stop() -> signal.Signals | None:
        return signal.SIGKILL if watch.cancelled.is_set() or time.monotonic() > deadline else None

    ended = run(start, command, keep, stop, watch)
    watch.check()
    if ended.code is None or ended.stopped:
        how = f"did not finish in {limit / 60:.0f} minutes" if ended.stopped else "was killed"
        raise Trouble(f"{Path(command.argv[0]).name} {how} in its container.")
    return ended.code, printed.decode(errors="replace")


def ask(start: ImagePython, patterns: Sequence[str], watch: Watch) -> dict[str, Any]:
    """Run `survey.py` in the image and return its report."""
    with folders.scratch() as scratch:
        command = Command(["python", "-s", "-B", f"{CONTROL}/survey.py", *patterns], scratch, scratch)
        code, printed = capture(start, command, watch, 600)
        if code:
            raise Trouble(f"Could not look into the image: {printed.strip().rpartition(chr(10))[2]}")
        answer: dict[str, Any] = json.loads((scratch / "answer.json").read_text())
        return answer


def _options(api: "APIClient", start: ImagePython, command: Command, *, interactive: bool) -> dict[str, Any]:
    words = [start.python, "-I", "-S", f"{CONTROL}/start.py"]
    # NGC's images ask for all GPUs, and get them wherever NVIDIA's runtime is the default.
    visible = ",".join(gpu.device for gpu in command.gpus) or "void"
    return {
        "image": start.image,
        **({"command": words} if start.entrypoint else {"entrypoint": words[:1], "command": words[1:]}),
        "user": limits.user(api),
        "environment": {"NVIDIA_VISIBLE_DEVICES": visible},
        "healthcheck": {"test": ["NONE"]},
        "use_config_proxy": False,
        "stdin_open": interactive,
        "tty": interactive and is_terminal(),
    }


@contextmanager
def _started(
    api: "APIClient",
    name: str,
    options: dict[str, Any],
    mounts: Mapping[Path, tuple[Path, bool]],
    command: Command,
) -> Iterator[socket.socket]:
    import docker.errors
    from docker.types import LogConfig, Mount

    host: dict[str, Any] = {
        "init": True,
        "network_mode": "host" if command.network else "none",
        # Else the engine would keep the output, secrets and all, and without a limit.
        "log_config": LogConfig(type="none"),
        "mounts": [
            Mount(str(to), str(source.resolve()), "bind", read_only=read_only)
            for to, (source, read_only) in mounts.items()
        ],
    }
    wanted = {"stream": 1, "stdout": 1, "stderr": 1, "stdin": int(options["stdin_open"])}
    for attempt, ulimits in enumerate(limits.ULIMITS):
        if command.is_probe and attempt in _refused:
            continue
        resources = limits.resources(command.gpus, ulimits) if command.is_probe else {}
        with ExitStack() as stack:
            # By name and beforehand, in case we are interrupted while it is being created.
            stack.callback(_remove, api, name)
            api.create_container(
                name=name, host_config=api.create_host_config(**host, **resources), **options
            )
            attached = api.attach_socket(name, wanted)
            connection = getattr(attached, "_sock", attached)
            stack.callback(connection.close)
            stack.callback(attached._response.close)
            try:
                api.start(name)
            except docker.errors.APIError as error:
                refusal = str(error.explanation)
                if "rlimit" in refusal and resources and ulimits:
                    _refused.add(attempt)
                    continue
                if unmet := command.gpus and limits.gpu_refusal(refusal):
                    raise unmet from None
                raise
            yield connection
            return


def _remove(api: "APIClient", name: str) -> None:
    import docker.errors

    with suppress(docker.errors.APIError):
        api.remove_container(name, force=True, v=True)


def _supervise(streams: Streams, control: Path, stop: Stop, watch: Watch) -> bool:
    """Read the output until the command ends, and return whether we stopped it.

    `stop` is not called until the entrypoint has finished, so that the entrypoint's time does not count.
    """
    deadline, stopped = time.monotonic() + START_LIMIT, False
    while streams.read():
        if not streams.begun:
            watch.check()
        elif not stopped and (number := stop()):
            (control / "stop.new").write_text(str(int(number)))
            (control / "stop.new").rename(control / "stop")
            deadline, stopped = time.monotonic() + GRACE, True
        if (stopped or not streams.begun) and time.monotonic() > deadline:
            return True
    return stopped


def _interact(api: "APIClient", name: str, connection: socket.socket, streams: Streams) -> bool:
    import docker.errors

    def resize(lines: int, columns: int) -> None:
        with suppress(docker.errors.APIError):
            api.resize(name, lines, columns)

    with forwarding_stdin(connection, resize) as keep_size:
        while streams.read():
            keep_size()
    return False


def _ending(api: "APIClient", control: Path, program: str, *, stopped: bool) -> ExitStatus:
    ending = {}
    with suppress(FileNotFoundError, ValueError):
        ending = json.loads((control / "ending.json").read_text())
    if ending.get("missing"):
        raise Trouble(
            f"{program} is not in the image. Add the package that provides it, as in `--with {Path(program).name}`."
        )
    status = ending.get("status")
    killed = bool(
        ending.get("out_of_memory")
        or (status != 0 and api.inspect_container(control.name)["State"]["OOMKilled"])
    )
    if status is None and not (stopped or killed):
        raise Trouble("The container was ended from outside.")
    if status is not None and status >= 0:
        return ExitStatus(code=status, stopped=stopped, out_of_memory=killed)
    return ExitStatus(signal=-status if status else signal.SIGKILL, stopped=stopped, out_of_memory=killed)
