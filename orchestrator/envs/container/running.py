"""Run a probe's commands in new containers, with any engine, through the same interface as a venv.

The container runs `scripts/start.py`. It shares a control folder with us, through which it gets the command,
is told to stop, and says how the command ended.
"""

import fcntl
import json
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.envs.container import limits
from orchestrator.envs.container.engine import CONTROL, Command, ContainerSpec, ImagePython, Mount, Output
from orchestrator.envs.environment import Invocation, top_level_modules
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.probe import Overlap
from orchestrator.system import folders, inherit, inside
from orchestrator.system.process import ExitStatus, Stop
from orchestrator.system.watch import Watch

SCRIPTS = (Path(inside.__file__), *Path(__file__).with_name("scripts").glob("*.py"))
GRACE = 5.0
START_LIMIT = 120.0


class NotStarted(Trouble):
    """The container ended, or was ended, before its Python had run any of our code."""

    def __init__(self, printed: str, *, slow: bool) -> None:
        said = " ".join(printed.split())[-300:].rstrip(".") or "nothing"
        super().__init__(
            f"The container {'was too slow to' if slow else 'did not'} start its Python. It printed: {said}."
        )
        self.slow = slow


class _AfterBanner:
    """Pass on the output that follows the marker, which `start.py` prints on each stream."""

    def __init__(self, output: Output) -> None:
        self.marker = f"\0firstbad-{secrets.token_hex(8)}\0"
        self.begun: set[int] = set()
        self._output = output
        self._before = {1: b"", 2: b""}

    @property
    def banner(self) -> str:
        return b"".join(self._before.values()).decode(errors="replace")

    def take(self, stream: int, data: bytes) -> None:
        if stream not in self.begun:
            so_far = self._before[stream][-100_000:] + data
            self._before[stream], found, data = so_far.partition(self.marker.encode())
            if found:
                self.begun.add(stream)
        if data:
            self._output(stream, data)


def run(start: ImagePython, command: Command, output: Output, stop: Stop, watch: Watch) -> ExitStatus:
    """Run a command. `stop` is not called until the entrypoint has finished, so that its time does not count."""
    printed = _AfterBanner(output)
    deadline, stopped = time.monotonic() + START_LIMIT, False

    with _prepared(start, command, printed.marker, interactive=False) as request:

        def is_overdue() -> bool:
            nonlocal deadline, stopped
            if not printed.begun:
                watch.check()
            elif not stopped and (number := stop()):
                folders.replace_file(request.control / "stop", b"%d" % number)
                deadline, stopped = time.monotonic() + GRACE, True
            return (stopped or not printed.begun) and time.monotonic() > deadline

        out_of_memory = start.engine.run(request, printed.take, is_overdue)
        if not printed.begun:
            # The banner alone decides nothing: most images go on after it, and the GPU often works.
            if command.gpus and "No supported GPU(s) detected" in printed.banner:
                raise Unmet(
                    "The image does not support this host's GPU, and its entrypoint refuses to go on."
                )
            raise NotStarted(printed.banner, slow=time.monotonic() > deadline)
        return _ending(request, stopped=stopped, out_of_memory=out_of_memory)


def enter(start: ImagePython, command: Command, output: Output) -> ExitStatus:
    """Run a command with the user's standard input, and on their terminal if they have one."""
    printed = _AfterBanner(output)
    if is_terminal():
        # An engine may leave the terminal to the container, and this shows as nothing.
        printed.marker = "\0" * 8
    with _prepared(start, command, printed.marker, interactive=True) as request:
        start.engine.enter(request, printed.take)
        if not request.has_begun:
            raise NotStarted(printed.banner, slow=False)
        return _ending(request, stopped=False, out_of_memory=False)


def is_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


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


@contextmanager
def _prepared(
    start: ImagePython, command: Command, marker: str, *, interactive: bool
) -> Iterator[ContainerSpec]:
    """Fill the control folder. While we hold the lock on `alive`, the container runs and no sweep removes it."""
    variables, read, written = limits.host_mounts(command.variables)
    with (
        folders.scratch("firstbad-container-", inside=command.scratch) as control,
        (control / "alive").open("w") as alive,
    ):
        fcntl.flock(alive, fcntl.LOCK_EX)
        for script in SCRIPTS:
            shutil.copy(script, control)
        order = {
            "argv": list(command.argv),
            "folder": str(command.folder),
            "variables": variables,
            "programs": list(map(str, command.programs)),
            "limits": limits.NGC_ULIMITS if command.is_probe else {},
            "marker": marker,
            "interactive": interactive,
        }
        (control / "order.json").write_text(json.dumps(order))
        mounts = [
            *(Mount(path, path, True) for path in command.read),
            *(Mount(path, to, True) for to, path in read.items()),
            *(Mount(path, path, False) for path in (*written, *command.write, command.scratch)),
            Mount(control, Path(CONTROL), False),
        ]
        yield ContainerSpec(start, command, control, list({mount.target: mount for mount in mounts}.values()))


def _ending(request: ContainerSpec, *, stopped: bool, out_of_memory: bool) -> ExitStatus:
    ending, program = {}, request.command.argv[0]
    with suppress(FileNotFoundError, ValueError):
        ending = json.loads((request.control / "ending.json").read_text())
    if ending.get("missing"):
        raise Trouble(
            f"{program} is not in the image. Add the package that provides it, as in `--with {Path(program).name}`."
        )
    status = ending.get("status")
    killed = bool(ending.get("out_of_memory") or (status != 0 and out_of_memory))
    if status is None and not (stopped or killed):
        raise Trouble("The container was ended from outside.")
    if status is not None and status >= 0:
        return ExitStatus(code=status, stopped=stopped, out_of_memory=killed)
    return ExitStatus(signal=-status if status else signal.SIGKILL, stopped=stopped, out_of_memory=killed)


@dataclass(frozen=True)
class Container:
    """Run each command in a new container of one image."""

    folder: Path
    start: ImagePython
    programs: Path
    paths: Mapping[str, Sequence[str]]
    projects: Sequence[Path]
    watch: Watch
    overlapping: Sequence[Overlap] = ()

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus:
        return run(self.start, self._command(invocation), lambda _, chunk: output(chunk), stop, self.watch)

    def enter(self, invocation: Invocation) -> int:
        def show(stream: int, chunk: bytes) -> None:
            while chunk:
                chunk = chunk[os.write(stream, chunk) :]

        ended = enter(self.start, self._command(invocation), show)
        return -ended.signal if ended.signal else ended.code or 0

    def owner(self, path: str) -> str | None:
        parts = path.split("/")
        wanted = {parts[0], "/".join(parts[:2])}
        return next((name for name, paths in reversed(list(self.paths.items())) if wanted & set(paths)), None)

    def modules(self) -> Mapping[str, set[str]]:
        return {name: top_level_modules(paths) for name, paths in self.paths.items()}

    def overlaps(self) -> Sequence[Overlap]:
        return self.overlapping

    def borrows(self, program: str) -> bool:
        return False

    def uninstalled(self) -> list[str]:
        """Return nothing, because a probe's edits are gone with its container."""
        return []

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return ask(self.start, patterns, self.watch) if patterns else {}

    def settle(self) -> bool:
        """Return True, because a probe's edits are discarded with its container."""
        return True

    def _command(self, invocation: Invocation) -> Command:
        # The image does not know our user, and torch.compile asks for a name.
        names = {"USER": "firstbad", **inherit.inherited(*inherit.IDENTITY, "TZ")}
        return Command(
            [*invocation.through, *invocation.argv],
            invocation.folder,
            invocation.scratch,
            {**names, **invocation.variables},
            read=invocation.outside,
            write=[self.folder, *filter(Path.is_dir, invocation.shared)],
            programs=list(filter(None, [invocation.programs, self.programs])),
            gpus=invocation.gpus,
            network=True,
            is_probe=True,
        )
