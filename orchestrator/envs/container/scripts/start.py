"""Run one command inside a container, and record how it ended.

It runs on the image's Python, which may be 3.7. Its folder is shared with firstbad, which puts `order.json`
there, writes a signal's number to `stop` when the command should end, and holds a lock on `alive`.
"""

import fcntl
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

HERE = os.path.dirname(os.path.abspath(__file__))
GRACE = 2.0
FOR_STACKS = 0.25
DRIVER = "/.singularity.d/libs"
"""Apptainer mounts the host's GPU driver here."""


def at(name):
    return os.path.join(HERE, name)


def is_held(lock):
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def ask_for_stacks():
    """Have the agent in each of the command's Pythons write its stack. Other programs ignore the signal."""
    children = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open("/proc/{}/stat".format(name), "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
        with suppress(OSError):
            os.kill(pid, signal.SIGURG)
    time.sleep(FOR_STACKS)


def watch(child, lock):
    # Where locks do not reach across the mount, it would seem from the start that firstbad has died.
    lifeline = is_held(lock)
    while not os.path.exists(at("stop")):
        if lifeline and not is_held(lock):
            os._exit(1)
        time.sleep(0.05)
    with open(at("stop")) as file:
        first = int(file.read())
    if first == signal.SIGABRT:
        ask_for_stacks()
    for number in (first, signal.SIGKILL):
        try:
            os.killpg(child.pid, number)
        except OSError:
            child.send_signal(number)
        time.sleep(GRACE)


def search_path(given):
    """Return a PATH on which `python` is this interpreter, even if the image only has `python3`."""
    path = given or os.environ.get("PATH", os.defpath)
    found = shutil.which("python", path=path)
    if (
        found
        and os.path.dirname(found) == os.path.dirname(sys.executable)
        and os.path.samefile(found, sys.executable)
    ):
        return path
    os.mkdir(at("bin"))
    with open(at("bin/python"), "w") as file:
        file.write('#!/bin/sh\nexec "{}" "$@"\n'.format(sys.executable))
    os.chmod(at("bin/python"), 0o755)
    return at("bin") + os.pathsep + path


def library_path(given):
    """Return LD_LIBRARY_PATH. A case's own replaces the image's, except for the folders with the GPU's driver."""
    own = os.environ["LD_LIBRARY_PATH"].split(os.pathsep)
    if os.environ.get("_CUDA_COMPAT_STATUS") == "CUDA Driver OK":
        # An older NGC image switches its newer driver on with a link, which it cannot make if it is read-only.
        own = [
            folder + ".real" if folder.endswith("/compat/lib") and not os.path.exists(folder) else folder
            for folder in own
        ]
    if given is None:
        return os.pathsep.join(own)
    drivers = [folder for folder in own if folder == DRIVER or os.path.exists(folder + "/libcuda.so.1")]
    return os.pathsep.join(dict.fromkeys(filter(None, given.split(os.pathsep) + drivers)))


def memory_kills():
    """Count the cgroup's out-of-memory kills. The engine can miss one just before the container ends."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        if os.access(path, os.R_OK):
            with open(path) as file:
                return sum(map(int, re.findall(r"^oom_kill (\d+)", file.read(), re.MULTILINE)))
    return 0


def set_limits(wanted):
    """Raise the soft limits as far as the hard ones allow, for an engine that has not set them."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name, value in wanted.items():
        kind = getattr(resource, "RLIMIT_" + name.upper())
        hard = resource.getrlimit(kind)[1]
        fits = hard == resource.RLIM_INFINITY or 0 <= value <= hard
        resource.setrlimit(kind, (value if fits else hard, hard))


def run(order):
    path = search_path(order["variables"].get("PATH"))
    path = os.pathsep.join(
        [folder for folder in order["programs"] if folder not in path.split(os.pathsep)] + [path]
    )
    variables = {**os.environ, **order["variables"], "PATH": path, "FIRSTBAD_PYTHON": sys.executable}
    variables.pop("PROMPT_COMMAND", None)  # Apptainer's would replace the prompt of `firstbad shell`
    if "FIRSTBAD_AGENT" in variables:
        folders = filter(None, (variables["FIRSTBAD_AGENT"], variables.get("PYTHONPATH")))
        variables["PYTHONPATH"] = os.pathsep.join(folders)
    if "LD_LIBRARY_PATH" in os.environ:
        variables["LD_LIBRARY_PATH"] = library_path(order["variables"].get("LD_LIBRARY_PATH"))
    program, *arguments = order["argv"]
    os.chdir(order["folder"])
    program = sys.executable if program == "python" else shutil.which(program, path=variables["PATH"])
    if not program:
        return {"missing": True}
    set_limits(order["limits"])
    signal.signal(signal.SIGINT, lambda *_: None)
    apart = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "start_new_session": True}
    lock, kills = os.open(at("alive"), os.O_RDONLY), memory_kills()
    try:
        child = subprocess.Popen(
            [program, *arguments], env=variables, **({} if order["interactive"] else apart)
        )
    except OSError:
        return {"missing": True}
    threading.Thread(target=watch, args=(child, lock), daemon=True).start()
    return {"status": child.wait(), "out_of_memory": memory_kills() > kills}


def main():
    with open(at("order.json")) as file:
        order = json.load(file)
    os.remove(at("order.json"))  # it holds the secrets
    for stream in (1,) if os.path.sameopenfile(1, 2) else (1, 2):
        os.write(stream, order["marker"].encode())
    ending = run(order)
    with open(at("ending.json"), "w") as file:
        json.dump(ending, file)


if __name__ == "__main__":
    main()
