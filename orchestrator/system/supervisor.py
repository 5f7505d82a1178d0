"""Run one command and end every process that it started, even if firstbad is killed.

This is a separate script that imports little, because it starts once for every probe. Standard input brings
the command, then a signal's number if firstbad wants it stopped, and closes if firstbad dies. Standard output
belongs to the command. Standard error carries the command's pid, then its wait status.
"""

import marshal
import os
import resource
import select
import signal
import sys
import time

GRACE = 2.0
FOR_STACKS = 0.25
PR_SET_CHILD_SUBREAPER = 36
OWNER = ".owner"
"""`folders.scratch` keeps a file with this suffix beside the folder."""


def adopt_orphans() -> None:
    """Become the parent of daemons that leave the process group, so that we can still find them."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else []:
        try:
            with open(f"/proc/{int(name)}/stat", "rb") as stat:
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, ValueError, IndexError):
            continue
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        pass


def reap(statuses: dict[int, int]) -> bool:
    """Collect the children that have ended, and return whether any are left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    except ChildProcessError:
        return False
    return True


def tell(number: int) -> None:
    try:
        os.write(2, b"%d\n" % number)
    except OSError:
        pass


def supervise(argv: list[str], variables: dict[str, str]) -> bool:
    """Run the command. Return True if standard input closed before it ended, as when firstbad dies."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    pid = os.posix_spawn(
        argv[0],
        argv,
        variables,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 1, 2)],
        setpgroup=0,
        setsigdef=[signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ],
    )
    tell(pid)
    statuses: dict[int, int] = {}
    word, shut_down = None, False
    while reap(statuses) and pid not in statuses and word is None and not shut_down:
        ready = select.select([0, woken], [], [])[0]
        shut_down = woken in ready and set(os.read(woken, 4096)) != {signal.SIGCHLD}
        if 0 in ready:
            word = os.read(0, 1)
    if pid not in statuses:
        if word and word[0] == signal.SIGABRT:
            # The agent in each Python answers with its stack. Other programs ignore this signal.
            for child in descendants():
                send(child, signal.SIGURG)
            time.sleep(FOR_STACKS)
        send(-pid, word[0] if word else signal.SIGTERM)
        deadline = time.monotonic() + GRACE
        while reap(statuses) and pid not in statuses and time.monotonic() < deadline:
            # If firstbad exits while it waits for us, it was told to stop, and nothing should outlive it.
            if select.select([0] if word else [], [], [], 0.01)[0]:
                word = b""
                break
    send(-pid, signal.SIGKILL)
    while reap(statuses):
        for child in descendants():
            send(child, signal.SIGKILL)
        time.sleep(0.005)
    # No status after a signal to us, such as a queue's pre-emption: that is no verdict on the command.
    if not shut_down:
        tell(statuses[pid])
    return word == b""


def main() -> None:
    with open(0, "rb", buffering=0, closefd=False) as lifeline:
        argv, variables, scratch = marshal.load(lifeline)
    adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if supervise(argv, variables) and scratch:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
        if not os.path.exists(scratch) and os.path.exists(scratch + OWNER):
            os.unlink(scratch + OWNER)


if __name__ == "__main__":
    main()
