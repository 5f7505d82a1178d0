"""Find or fetch a Python on an ssh host, and install the worker for it.

It arrives on the host's standard input, and must run on any Python from 3.6 on. The client and the script then take
turns to send one line each.
"""

import fcntl
import gzip
import json
import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

PREFIX = "firstbad says: "
MAX_UNUSED_SECONDS = 30 * 86400
COMPLETE = "complete"
"""The last file of a bundle."""
WORKER = "lib/python3.*/site-packages/orchestrator/hosts/cluster/worker.py"
PYTHON_GLOBS = (
    "~/.local/bin/python3.*",
    "~/.pyenv/versions/*/bin/python3",
    "~/mini*3/bin/python3",
    "~/mini*3/envs/*/bin/python3",
    "~/anaconda3/bin/python3",
    "~/anaconda3/envs/*/bin/python3",
    "~/.conda/envs/*/bin/python3",
    "/opt/conda/bin/python3",
)
DESCRIBE = (
    "import json, ssl, sys, sysconfig, venv; assert sys.implementation.name == 'cpython';"
    "assert not sysconfig.get_config_var('Py_GIL_DISABLED');"
    "print(json.dumps([sys.version_info[:3], getattr(sys, '_base_executable', sys.executable)]))"
)


def say(**fields: object) -> None:
    sys.stdout.write("\n" + PREFIX + json.dumps(fields) + "\n")
    sys.stdout.flush()


def describe(program: str) -> "tuple[list[int], str] | None":
    try:
        printed = subprocess.check_output(
            [program, "-I", "-c", DESCRIBE], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        version, path = json.loads(printed.decode().splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError):
        return None
    return (version, os.path.realpath(path)) if version >= [3, 11] else None


def find(named: "str | None", client_minor: int) -> "tuple[list[int], str] | None":
    """Find a Python for the worker. Try the client's minor version first, which needs no downloads."""
    programs = [f"python3.{client_minor}", sys.executable] + [f"python3.{minor}" for minor in range(11, 20)]
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    fetched = (os.environ.get("UV_PYTHON_INSTALL_DIR") or data + "/uv/python") + "/*/bin/python3"
    for place in (Path(pattern).expanduser().absolute() for pattern in (fetched, *PYTHON_GLOBS)):
        programs += sorted(map(str, Path("/").glob(str(place.relative_to("/")))))
    for program in [str(Path(named).expanduser())] if named else programs:
        found = describe(program)
        if found:
            return found
    if named:
        sys.exit(
            f"The worker needs Python 3.11 or newer, and {named} is not one. "
            "Name another with `python`, or leave that out and firstbad brings one."
        )
    return None


def fetch(minor: int, workers: Path) -> "tuple[list[int], str]":
    """Receive uv from the client, and have it download a Python under this host's settings for uv."""
    with tempfile.TemporaryDirectory(prefix=".uv-", dir=str(workers)) as scratch:
        uv = Path(scratch, "uv")
        uv.write_bytes(gzip.decompress(sys.stdin.buffer.read(int(sys.stdin.buffer.readline()))))
        uv.chmod(0o755)
        # As in `interpreters.fetch`: `uv python install` would ignore python-downloads = "manual".
        arguments = ["venv", "--quiet", "--no-project", "--no-cache", f"--python=cpython@3.{minor}"]
        done = subprocess.run(
            [str(uv), *arguments, scratch + "/venv"],
            env={**os.environ, "UV_PYTHON_SEARCH_PATH": scratch, "UV_NO_WRAP": "1", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        found = describe(os.path.realpath(scratch + "/venv/bin/python"))
    if not found:
        say(problem=done.stdout.decode(errors="replace"), has=platform.python_version())
        sys.exit(1)
    return found


def cache(given: "str | None") -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.path.expandvars(given or os.environ.get("FIRSTBAD_CACHE") or usual + "/firstbad")
    if "$" in folder:
        sys.exit(f"The cache is {folder}, but that variable is not set there.")
    return Path(folder).expanduser().absolute()


def install(python: str, folder: Path) -> None:
    """Unpack the worker's bundle into a new venv. The folder appears whole, even if two clients race."""
    staging = tempfile.mkdtemp(prefix=".new-", dir=str(folder.parent))
    try:
        subprocess.check_call(
            [python, "-I", "-m", "venv", "--without-pip", staging], stdin=subprocess.DEVNULL
        )
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|gz") as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(staging)
        if not Path(staging, COMPLETE).exists():
            sys.exit("The worker's files were cut short.")
        Path(staging).rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def remove_unused(workers: Path) -> None:
    """Remove our own workers that have not been started for long. One that still runs holds a lock."""
    for folder in workers.iterdir():
        with suppress(OSError):
            is_named = re.fullmatch("[0-9a-f]{16}", folder.name) and not folder.is_symlink()
            is_ours = is_named and any(folder.glob(WORKER))
            if is_ours and folder.stat().st_mtime < time.time() - MAX_UNUSED_SECONDS:
                with (folder / COMPLETE).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)


def release() -> str:
    """Return the version of macOS or of glibc.

    `platform.libc_ver` will not do: on an old Python it gives the glibc that Python was built against.
    """
    try:
        return platform.mac_ver()[0] or (os.confstr("CS_GNU_LIBC_VERSION") or "").replace("glibc ", "")
    except (OSError, ValueError):
        return ""


def free_ports() -> "list[int]":
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in (first, second)]


def main() -> None:
    asked = json.loads(sys.stdin.buffer.readline().decode())
    for name, value in asked["defaults"].items():
        os.environ.setdefault(name, value)
    workers = cache(asked["cache"]) / "workers"
    workers.mkdir(parents=True, exist_ok=True)
    system = {"system": sys.platform, "release": release(), "machine": platform.machine()}
    found = find(asked["python"], asked["minor"])
    if not found:
        say(python="", version=[3, asked["minor"], 0], **system)
        found = fetch(asked["minor"], workers)
    version, python = found
    say(python=python, version=version, **system)
    folder = workers / sys.stdin.buffer.readline().decode().strip()
    say(installed=folder.is_dir())
    if sys.stdin.buffer.readline().strip() == b"install":
        install(python, folder)
    os.utime(folder)
    remove_unused(workers)
    say(python=str(folder / "bin" / "python"), ports=free_ports())


if __name__ == "__main__":
    try:
        main()
    except (OSError, tarfile.TarError, subprocess.CalledProcessError) as error:
        sys.exit(f"The worker could not be installed: {error}")
