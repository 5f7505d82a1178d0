"""Run a command, and record its standard output, its time and its memory. Then end as it did.

This is a script: `meter.py FOLDER WHAT LIMIT COMMAND...`. It runs inside the probe, so that a venv and a
container are measured alike, and an engine's start is no part of the time.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time

INTERVAL = 0.05


class Tree:
    """A process and all that it starts. Without /proc it sees nothing."""

    def __init__(self, root: int) -> None:
        self.peak = 0
        self.queued = 0.0
        """The longest that any of them has waited for a core."""
        self._ours = {root}
        self._others: set[int] = set()

    def follow(self) -> None:
        while True:
            self.sample()
            time.sleep(INTERVAL)

    def sample(self) -> None:
        present = (
            {int(name) for name in os.listdir("/proc") if name.isdigit()}
            if sys.platform == "linux"
            else set()
        )
        for pid in sorted(present - self._ours - self._others):
            is_ours = _number(pid, "stat", 1) in self._ours
            (self._ours if is_ours else self._others).add(pid)
        self._ours, self._others = self._ours & present, self._others & present
        pages = sum(_number(pid, "statm", 1) for pid in self._ours)
        self.peak = max(self.peak, pages * os.sysconf("SC_PAGE_SIZE"))
        self.queued = max([self.queued, *(_number(pid, "schedstat", 1) / 1e9 for pid in self._ours)])


def _number(pid: int, name: str, position: int) -> int:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[position])
    except (OSError, IndexError, ValueError):
        return 0


def copy_output(source: int, path: str, limit: int) -> None:
    """Pass the output on, and keep enough of it to show that it is over the limit."""
    with open(path, "wb", buffering=0) as kept:
        for chunk in iter(lambda: os.read(source, 1 << 16), b""):
            if kept.tell() <= limit:
                kept.write(chunk)
            while chunk:
                chunk = chunk[os.write(1, chunk) :]


def main(folder: str, what: str, limit: str, *command: str) -> None:
    # A signal to the group reaches the command too, which may have something to print before it ends.
    for number in (signal.SIGTERM, signal.SIGABRT, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    started = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.PIPE if what == "output" else None)
    tree = Tree(child.pid)
    if child.stdout:
        arguments = child.stdout.fileno(), f"{folder}/output", int(limit)
        helper = threading.Thread(target=copy_output, args=arguments, daemon=True)
    else:
        helper = threading.Thread(target=tree.follow, daemon=True)
    helper.start()
    if sys.platform == "linux":
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        tree.queued = max(tree.queued, _number(child.pid, "schedstat", 1) / 1e9)
    _, status, usage = os.wait4(child.pid, 0)
    elapsed = time.monotonic() - started
    if child.stdout:
        helper.join(2)  # A daemon may keep the pipe open.

    # Waiting for a core says how busy the host is, unless the command's own work filled all the cores.
    busy = (usage.ru_utime + usage.ru_stime) / (os.cpu_count() or 1)
    peak = max(tree.peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    with open(f"{folder}/usage", "w") as file:
        file.write(f"{max(elapsed - tree.queued, min(busy, elapsed))} {peak}")
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


if __name__ == "__main__":
    main(*sys.argv[1:])
