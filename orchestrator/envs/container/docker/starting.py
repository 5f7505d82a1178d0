"""Create, start and remove one container."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from orchestrator.envs.container.docker import leftovers, limits
from orchestrator.envs.container.docker.streams import Streams, forwarding_stdin
from orchestrator.envs.container.engine import Output, Request
from orchestrator.envs.container.running import is_terminal
from orchestrator.system import engine

if TYPE_CHECKING:
    from docker import APIClient

_refused: set[int] = set()
"""These are the positions in `limits.ULIMITS` that the engine has refused."""


def run(request: Request, output: Output, is_overdue: Callable[[], bool]) -> bool:
    with engine.connected() as api, _started(api, request, interactive=False) as connection:
        streams = Streams(connection, output, framed=True)
        while streams.read() and not is_overdue():
            pass
        return bool(api.inspect_container(request.control.name)["State"]["OOMKilled"])


def enter(request: Request, output: Output) -> None:
    import docker.errors

    with engine.connected() as api, _started(api, request, interactive=True) as connection:

        def resize(lines: int, columns: int) -> None:
            with suppress(docker.errors.APIError):
                api.resize(request.control.name, lines, columns)

        streams = Streams(connection, output, framed=not is_terminal())
        with forwarding_stdin(connection, resize) as keep_size:
            while streams.read():
                keep_size()


def _options(api: "APIClient", request: Request, *, interactive: bool) -> dict[str, Any]:
    start, words = request.start, request.start.argv
    # NGC's images ask for all GPUs, and get them wherever NVIDIA's runtime is the default.
    visible = ",".join(gpu.device for gpu in request.command.gpus if gpu.vendor == "NVIDIA") or "void"
    return {
        "name": request.control.name,
        "image": start.image,
        **({"command": words} if start.entrypoint else {"entrypoint": words[:1], "command": words[1:]}),
        "labels": leftovers.labels(request.control, [request.command.scratch]),
        "user": limits.user(api),
        "environment": {"NVIDIA_VISIBLE_DEVICES": visible},
        "healthcheck": {"test": ["NONE"]},
        "use_config_proxy": False,
        "stdin_open": interactive,
        "tty": interactive and is_terminal(),
    }


def _host_config(api: "APIClient", request: Request) -> dict[str, Any]:
    from docker.types import LogConfig, Mount

    common = api.create_host_config(
        init=True,
        network_mode="host" if request.command.network else "none",
        # Else the engine would keep the output, secrets and all, and without a limit.
        log_config=LogConfig(type="none"),
        mounts=[
            Mount(str(one.target), str(one.source.resolve()), "bind", read_only=one.read_only)
            for one in request.mounts
        ],
    )
    return {**common, **(limits.gpu_access(api, request.command.gpus) if request.command.gpus else {})}


@contextmanager
def _started(api: "APIClient", request: Request, *, interactive: bool) -> Iterator[socket.socket]:
    import docker.errors

    name, command = request.control.name, request.command
    options, host = _options(api, request, interactive=interactive), _host_config(api, request)
    wanted = {"stream": 1, "stdout": 1, "stderr": 1, "stdin": int(interactive)}
    for attempt, ulimits in enumerate(limits.ULIMITS):
        if command.is_probe and attempt in _refused:
            continue
        resources = limits.resources(ulimits) if command.is_probe else {}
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
                if unmet := command.gpus and limits.gpu_refusal(api, refusal):
                    raise unmet from None
                raise
            yield connection
            return


def _remove(api: "APIClient", name: str) -> None:
    import docker.errors

    with suppress(docker.errors.APIError):
        api.remove_container(name, force=True, v=True)
