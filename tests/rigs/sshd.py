"""Two real ssh servers on loopback, each with its own home, and an `ssh` on PATH that knows only them.

`gpu2` is reached through `gpu1`. `stranger` is `gpu1` under a name that has no known key.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.rigs import gpus
from tests.rigs.command import until
from tests.rigs.needs import need, unavailable


@dataclass
class Server:
    name: str
    folder: Path
    port: int
    pid: int = 0

    @property
    def cache(self):
        return self.folder / "home" / ".cache" / "firstbad"

    def give_gpus(self, count, **traits):
        gpus.stand_in(self.folder / "bin", count, **traits)

    @property
    def workers(self):
        """Only below this server, so never anyone else's."""
        found = []
        for process in psutil.Process(self.pid).children(recursive=True):
            try:
                found += [process] * ("orchestrator.hosts.cluster.worker" in process.cmdline())
            except psutil.Error:
                continue
        return found


@contextmanager
def servers(folder):
    """Gives both, and leaves the client's program in `folder/bin`."""
    (folder / "bin").mkdir()
    for key in ("host", "id"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with ExitStack() as stack:
        first, second = (stack.enter_context(_serving(name, folder)) for name in ("gpu1", "gpu2"))
        (folder / "known_hosts").write_text(f"rig {(folder / 'host.pub').read_text()}")
        # Any other name leads to the discard port, never to a name server or to port 22.
        (folder / "config").write_text(f"""
            Host gpu1 stranger
              Port {first.port}
            Host gpu2
              Port {second.port}
              ProxyJump gpu1
            Host gpu1 gpu2
              HostKeyAlias rig
            Host *
              HostName 127.0.0.1
              Port 9
              User root
              IdentityFile {folder}/id
              IdentitiesOnly yes
              IdentityAgent none
              StrictHostKeyChecking no
              UserKnownHostsFile {folder}/known_hosts
              GlobalKnownHostsFile /dev/null
        """)
        (folder / "bin" / "ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n'
        )
        (folder / "bin" / "ssh").chmod(0o755)
        yield first, second


@pytest.fixture(scope="session")
def sshd():
    need("sshd", "ssh", "ssh-keygen", "unshare", root=True)
    with tempfile.TemporaryDirectory(prefix="fb-sshd-", dir="/tmp") as folder, servers(Path(folder)) as both:
        yield both


@pytest.fixture
def boxes(firstbad, sshd, monkeypatch):
    """Both, with no GPUs and no downloads, and named in `hosts.toml`. Their installed workers stay."""
    monkeypatch.setenv("PATH", str(sshd[0].folder.parent / "bin"), prepend=os.pathsep)
    for server in sshd:
        server.give_gpus(0)
        for kept in set(server.cache.glob("*")) - {server.cache / "workers"}:
            shutil.rmtree(kept)
    firstbad.write("hosts.toml", "".join(f'[[ssh]]\nhost = "{server.name}"\nslots = 1\n' for server in sshd))
    return sshd


@contextmanager
def _serving(name, shared):
    folder = shared / name
    for part in ("home", "bin"):
        (folder / part).mkdir(parents=True)
    (folder / "bin" / "python3").symlink_to(Path(sys._base_executable).resolve())
    (folder / "bin" / f"python3.{sys.version_info.minor}").symlink_to("python3")
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        server = Server(name, folder, trial.getsockname()[1])
    server.give_gpus(0)
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{server.port}
        HostKey {shared}/host
        AuthorizedKeysFile {shared}/id.pub
        PidFile none
        StrictModes no
        UsePAM no
        PasswordAuthentication no
        KbdInteractiveAuthentication no
        SetEnv UV_PYTHON_DOWNLOADS=never PATH={folder}/bin:/usr/bin:/bin LD_LIBRARY_PATH={folder}/bin/lib64 DOCKER_HOST=unix://{folder}/no-engine.sock
    """)
    (folder / "passwd").write_text(
        f"root:*:0:0::{folder}/home:/bin/bash\nsshd:*:999:65534::/run/sshd:/bin/false\n"
    )
    (folder / "home" / ".bashrc").write_text("echo Welcome\n")
    # Mounts of its own give it this home for root, and a folder for privilege separation.
    script = f"""
        mount --bind {folder}/passwd /etc/passwd && mount -t tmpfs -o mode=755 rig /run && mkdir /run/sshd &&
        exec {shutil.which("sshd", path="/usr/sbin:/sbin:" + os.environ["PATH"])} -D -e -f {folder}/sshd_config
    """
    log = folder / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script], stdin=subprocess.DEVNULL, stderr=file
        )
    try:
        until(lambda: process.poll() is not None or "Server listening" in log.read_text())
        if process.poll() is not None:
            unavailable(f"sshd cannot run here: {log.read_text()[-300:]}")
        server.pid = process.pid
        yield server
    finally:
        process.terminate()
        process.wait()
