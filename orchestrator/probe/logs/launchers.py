"""This module reads what a launcher or a shell says became of its child."""

import re
import signal

from orchestrator.probe.logs.cleaning import LogLine

_CHILD_ENDED = re.compile(
    r"failed \(exitcode: (-?\d{1,3})\) local_rank"  # torchrun
    r"|^\s*exitcode\s*: (-?\d{1,3}) \(pid: "  # its summary, which ends with the first failure
    r"|exits with return code = (-?\d{1,3})$"  # deepspeed
    r"|ProcessExitedException: process \d+ terminated with (?:exit code (\d{1,3})|signal (SIG\w+))"
)
_SIGNALS = {member.name: member.value for member in signal.Signals}


def child_status(lines: list[LogLine]) -> int | None:
    """Return the exit code of the worker that failed first, or minus the signal that killed it."""
    for line in reversed(lines):
        if found := _CHILD_ENDED.search(line.text):
            status = found[found.lastindex or 0]
            if status in _SIGNALS:
                return -_SIGNALS[status]
            if not status.startswith("SIG"):
                return through_shell(int(status))
    return None


def through_shell(code: int) -> int:
    """A shell, like a container's init, reports signal n as 128 + n."""
    return 128 - code if 128 < code < 160 else code


def before_launcher(lines: list[LogLine]) -> list[LogLine]:
    """Return the lines up to the launcher's report of a failure."""
    end = next((at for at, line in enumerate(lines) if _CHILD_ENDED.search(line.text)), len(lines))
    return lines[:end]
