"""Run a worker on an ssh host. Both sides listen only on loopback, and ssh tunnels connect them."""

import json
import os
import queue
import secrets
import selectors
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.catalog import interpreters
from orchestrator.hosts.cluster import bootstrap, connection
from orchestrator.hosts.cluster.bundle import Bundles, Platform
from orchestrator.hosts.cluster.connection import LOOPBACK, PrivateScheduler
from orchestrator.hosts.cluster.messages import WorkerSettings
from orchestrator.hosts.cluster.provider import Worker
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Stage
from orchestrator.spec.hosts import SshTable
from orchestrator.system import inherit, process
from orchestrator.system.watch import Watch

TIMEOUT = 180
"""A host gets this many seconds to answer. Its first start compiles Dask, perhaps on a network file system."""
DOWNLOAD_TIMEOUT = 900
OPTIONS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "6",
    # These undo what a config may have for interactive use.
    "ControlMaster": "no",  # one that is open is still used
    "RemoteCommand": "none",
    "RequestTTY": "no",
    "ClearAllForwardings": "no",
    "ExitOnForwardFailure": "no",
}
_READ_SCRIPT = "import json, sys; exec(json.loads(sys.stdin.buffer.readline().decode()))"


class SshHost:
    queued = False
    max_workers = 1

    def __init__(self, table: SshTable, scheduler: PrivateScheduler, bundles: Bundles) -> None:
        self.table, self.name = table, table.host
        self._scheduler, self._bundles = scheduler, bundles

    def settings(self, defaults: WorkerSettings) -> WorkerSettings:
        return replace(defaults, name=self.name, code=None)

    def start(self, watch: Watch) -> Worker:
        python, (tunnel_port, port) = self._install(watch)
        name, local_port = secrets.token_hex(8), _free_port()
        tunnels = ["-R", f"{LOOPBACK}:{tunnel_port}:{LOOPBACK}:{self._scheduler.port}"]
        tunnels += ["-L", f"{LOOPBACK}:{local_port}:{LOOPBACK}:{port}"]
        words = [python, "-I", "-m", "orchestrator.hosts.cluster.worker", f"tls://{LOOPBACK}:{tunnel_port}"]
        words += [f"--name={name}", "--key=-", f"--port={port}", f"--contact=tls://{LOOPBACK}:{local_port}"]
        watch.say("starting the worker")
        ssh = SshProcess(self.table, shlex.join(words), tunnels)
        try:
            ssh.write(connection.key_to_line(self._scheduler.key).encode(), watch)
            deadline = time.monotonic() + TIMEOUT
            while not (address := self._scheduler.address_of(name)):
                if why := ssh.ended() or _refused_tunnel(ssh, tunnel_port):
                    raise Trouble(why)
                if time.monotonic() > deadline:
                    raise Trouble(f"Its worker did not start in {TIMEOUT} seconds.")
                watch.sleep(0.02)
        except BaseException:
            ssh.close()
            raise

        def gone() -> str | None:
            return (
                None
                if self._scheduler.address_of(name)
                else ssh.ended(wait=0.5) or "Its worker stopped answering."
            )

        return Worker(self._scheduler.connection, address, gone, partial(ssh.close, grace=12))

    def close(self) -> None:
        pass

    def _install(self, watch: Watch) -> tuple[str, list[int]]:
        """Install the worker if need be. Return the path of its Python, and two ports that are free on the host."""
        watch.say("connecting")
        table, home = self.table, "~/"
        first = table.python or "python3"
        program = home + shlex.quote(first[2:]) if first.startswith(home) else shlex.quote(first)
        ssh = SshProcess(table, f"{program} -I -c {shlex.quote(_READ_SCRIPT)}")
        try:
            asked = {"python": table.python, "minor": sys.version_info.minor, "cache": table.cache}
            defaults = inherit.inherited(*interpreters.DOWNLOAD_SETTINGS)
            for message in (Path(bootstrap.__file__).read_text(), {**asked, "defaults": defaults}):
                ssh.write(f"{json.dumps(message)}\n".encode(), watch)
            platform = _platform(ssh.read(watch))
            if not platform.python:
                platform = self._fetch_python(ssh, platform, watch)
            ssh.write(f"{self._bundles.name(platform)}\n".encode(), watch)
            if ssh.read(watch)["installed"]:
                ssh.write(b"go on\n", watch)
            else:
                watch.say("installing the worker")
                ssh.write(b"install\n" + self._bundles.packed(platform, watch).read_bytes(), watch)
            ssh.end_input()
            ready = ssh.read(watch)
            return ready["python"], ready["ports"]
        finally:
            ssh.close()

    def _fetch_python(self, ssh: "SshProcess", platform: Platform, watch: Watch) -> Platform:
        watch.say(f"downloading Python {platform.minor} for the worker", Stage.DOWNLOADING)
        program = self._bundles.uv_for(platform, watch)
        ssh.write(b"%d\n" % len(program) + program, watch)
        answer = ssh.read(watch, DOWNLOAD_TIMEOUT)
        if "problem" in answer:
            raise Trouble(
                f"The worker needs Python 3.11 or newer, and the host has {answer['has']}. "
                f"{interpreters.why_not_fetched(answer['problem'])} "
                "Set those with `setup`, or load a newer Python there, or name one with `python`."
            )
        return _platform(answer)


class SshProcess:
    """One ssh process. Its remote command ends when its standard input closes, even if we are killed."""

    def __init__(self, table: SshTable, command: str, tunnels: Sequence[str] = ()) -> None:
        options = [word for name, value in OPTIONS.items() for word in ("-o", f"{name}={value}")]
        script = "\n".join([*(f"{line} || exit" for line in table.setup), f"exec {command}"])
        pipe = subprocess.PIPE
        self._untunnel = ["ssh", "-O", "cancel", *tunnels, "--", table.host] if tunnels else None
        try:
            # A session of its own, so that Ctrl-C leaves us the time to stop the probes.
            self._process = subprocess.Popen(
                ["ssh", *options, *tunnels, "--", table.host, script],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise Trouble("There is no ssh on this machine's PATH.") from None
        self.stderr_lines: deque[str] = deque(maxlen=20)
        self._answers: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._read_stderr, daemon=True)
        self._listener.start()
        threading.Thread(target=self._read_stdout, daemon=True).start()

    def write(self, data: bytes, watch: Watch) -> None:
        """Write to the remote command. A broken pipe is ignored, because the next read says why ssh ended."""
        assert self._process.stdin
        pipe, left, deadline = self._process.stdin.fileno(), memoryview(data), time.monotonic() + TIMEOUT
        os.set_blocking(pipe, False)
        with suppress(BrokenPipeError), selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_WRITE)
            while left:
                watch.check()
                if selector.select(0.1):
                    left, deadline = left[os.write(pipe, left) :], time.monotonic() + TIMEOUT
                elif time.monotonic() > deadline:
                    raise Trouble(f"It took no data for {TIMEOUT} seconds.")

    def end_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def read(self, watch: Watch, timeout: int = TIMEOUT) -> dict[str, Any]:
        for _ in range(10 * timeout):
            watch.check()
            with suppress(queue.Empty):
                if answer := self._answers.get(timeout=0.1):
                    return answer
                raise Trouble(self.ended(wait=5) or "ssh closed the connection.")
        raise Trouble(f"It did not answer in {timeout} seconds.")

    def ended(self, wait: float = 0) -> str | None:
        """Return the reason why ssh has ended, or None if it is still running."""
        try:
            code = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None
        self._listener.join(0.5)
        last = self.stderr_lines[-1].rstrip(".") + "." if self.stderr_lines else ""
        if "Host key verification failed" in last:
            return "Its host key is unknown or has changed. Log in once with ssh, and check the key."
        if "Permission denied (" in last:
            return f"{last} firstbad cannot type a password: use an agent, or keep a ControlMaster open."
        return last or ("Its worker was killed, or the connection was lost." if code else "Its worker ended.")

    def close(self, grace: float = 0.5) -> None:
        self.end_input()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._untunnel:
            # The user's ControlMaster, if there is one, would keep them open.
            process.ask(*self._untunnel)

    def _read_stdout(self) -> None:
        """Collect the bootstrap script's answers, and skip other output such as a login shell's greeting."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(bootstrap.PREFIX.encode()):
                    self._answers.put(json.loads(line[len(bootstrap.PREFIX) :]))
        self._answers.put(None)

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            self.stderr_lines.extend(
                line.decode(errors="replace").strip()[:300] for line in lines if line.strip()
            )


def _platform(answer: dict[str, Any]) -> Platform:
    return Platform(version=tuple(answer.pop("version")), **answer)


def _refused_tunnel(ssh: SshProcess, port: int) -> str | None:
    refused = any(f"forwarding failed for listen port {port}" in line for line in list(ssh.stderr_lines))
    return "Its sshd refused a tunnel. It needs `AllowTcpForwarding yes`." if refused else None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
