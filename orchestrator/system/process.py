"""Run a command under the supervisor."""

import marshal
import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.errors import Trouble
from orchestrator.system.watch import Watch

SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
POLL = 0.05

Stop = Callable[[], signal.Signals | None]
"""Polled while a command runs. It returns the signal to end the command with, or None."""


@dataclass(frozen=True)
class ExitStatus:
    code: int | None = None
    signal: int | None = None
    stopped: bool = False
    """Whether firstbad ended the command."""
    out_of_memory: bool = False


def run(
    argv: Sequence[str],
    *,
    folder: Path,
    variables: Mapping[str, str],
    output: Callable[[bytes], None],
    stop: Stop,
    scratch: Path | None = None,
) -> ExitStatus:
    """Run a command, sending both streams to `output`. `scratch` is deleted if firstbad dies meanwhile."""
    program = (
        str(folder / argv[0]) if os.sep in argv[0] else shutil.which(argv[0], path=variables.get("PATH"))
    )
    if not program or not os.access(program, os.X_OK):
        raise Trouble(f"There is no program called {argv[0]} that can be run.")
    pipe = subprocess.PIPE
    command = [sys.executable, "-I", "-S", SUPERVISOR]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, bufsize=0, start_new_session=True
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout and supervisor.stderr
        stopped = False
        report = b""
        try:
            order = ([program, *argv[1:]], dict(variables), str(scratch or ""))
            supervisor.stdin.write(marshal.dumps(order))
            stop()  # starts the caller's clock
            with selectors.DefaultSelector() as selector:
                selector.register(supervisor.stdout, selectors.EVENT_READ)
                selector.register(supervisor.stderr, selectors.EVENT_READ)
                # Standard error closes when the supervisor exits. Output can stay open in a daemon on macOS.
                while supervisor.stderr in selector.get_map():
                    for key, _ in selector.select(POLL):
                        chunk = os.read(key.fd, 1 << 16)
                        if not chunk:
                            selector.unregister(key.fileobj)
                        elif key.fileobj is supervisor.stderr:
                            report += chunk
                        else:
                            output(chunk)
                    if not stopped and (number := stop()):
                        stopped = True
                        with suppress(BrokenPipeError):
                            supervisor.stdin.write(bytes([number]))
            os.set_blocking(supervisor.stdout.fileno(), False)
            for _ in range(32):
                output(supervisor.stdout.read(1 << 16) or b"")
        finally:
            supervisor.stdin.close()
            supervisor.wait()
    return _exit(argv[0], report.decode(errors="replace"), stopped)


def capture(
    argv: Sequence[str], *, folder: Path, variables: Mapping[str, str], watch: Watch, limit: float
) -> tuple[int, str]:
    """Run one of our own tools, and return its exit code and the end of its output."""
    printed = bytearray()
    deadline = time.monotonic() + limit

    def keep(chunk: bytes) -> None:
        printed.extend(chunk)
        del printed[:-2_000_000]

    def stop() -> signal.Signals | None:
        return signal.SIGTERM if watch.cancelled.is_set() or time.monotonic() > deadline else None

    ended = run(argv, folder=folder, variables=variables, output=keep, stop=stop)
    watch.check()
    name = Path(argv[0]).name
    if ended.stopped:
        raise Trouble(f"{name} did not finish in {limit / 60:.0f} minutes.")
    if ended.code is None:
        raise Trouble(f"{name} was killed by signal {ended.signal}.")
    return ended.code, printed.decode(errors="replace")


def ask(*argv: str, variables: Mapping[str, str] | None = None, given: str = "") -> str | None:
    """Return the output of a quick command such as `c++ --version`, or None if it is missing or fails."""
    try:
        done = subprocess.run(
            argv, capture_output=True, input=given.encode(), env=variables, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)


def _exit(name: str, report: str, stopped: bool) -> ExitStatus:
    lines = report.splitlines()
    if len(lines) == 2 and all(line.isdigit() for line in lines):
        code = os.waitstatus_to_exitcode(int(lines[1]))
        return (
            ExitStatus(code=code, stopped=stopped) if code >= 0 else ExitStatus(signal=-code, stopped=stopped)
        )
    if lines and lines[0].isdigit():
        with suppress(OSError):
            os.killpg(int(lines[0]), signal.SIGKILL)
        raise Trouble(f"{name} was ended from outside.")
    raise Trouble(f"Could not start {name}: {lines[-1] if lines else 'no reason was given'}.")
