"""A worker on an ssh host. Both sides listen on loopback alone, and ssh carries what they say."""

import json
import queue
import secrets
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.hosts.cluster import bootstrap, tls
from orchestrator.hosts.cluster.calls import Terms
from orchestrator.hosts.cluster.kit import Kits, Platform
from orchestrator.hosts.cluster.link import LOOPBACK, Hub
from orchestrator.hosts.cluster.source import Worker
from orchestrator.model.errors import Trouble
from orchestrator.spec.hosts import SshTable
from orchestrator.system import process
from orchestrator.system.watch import Watch

PATIENCE = 180
"""Seconds for a host to answer. A first start compiles Dask, perhaps on a network file system."""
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
    most = 1

    def __init__(self, table: SshTable, hub: Hub, kits: Kits) -> None:
        self.table, self.name = table, table.host
        self._hub, self._kits = hub, kits

    def terms(self, usual: Terms) -> Terms:
        return replace(usual, name=self.name, code=None)

    def start(self, watch: Watch) -> Worker:
        python, (scheduler, port) = self._install(watch)
        name, near = secrets.token_hex(8), _free_port()
        tunnels = ["-R", f"{LOOPBACK}:{scheduler}:{LOOPBACK}:{self._hub.port}"]
        tunnels += ["-L", f"{LOOPBACK}:{near}:{LOOPBACK}:{port}"]
        words = [python, "-I", "-m", "orchestrator.hosts.cluster.worker", f"tls://{LOOPBACK}:{scheduler}"]
        words += [f"--name={name}", "--key=-", f"--port={port}", f"--contact=tls://{LOOPBACK}:{near}"]
        watch.say("starting the worker")
        login = Login(self.table, shlex.join(words), tunnels)
        try:
            login.write([tls.to_line(self._hub.key).encode()])
            deadline = time.monotonic() + PATIENCE
            while not (address := self._hub.address_of(name)):
                if why := login.ended() or _refused_tunnel(login, scheduler):
                    raise Trouble(why)
                if time.monotonic() > deadline:
                    raise Trouble(f"Its worker did not start in {PATIENCE} seconds.")
                watch.sleep(0.02)
        except BaseException:
            login.close()
            raise

        def gone() -> str | None:
            return (
                None
                if self._hub.address_of(name)
                else login.ended(wait=0.5) or "Its worker stopped answering."
            )

        return Worker(self._hub.link, address, gone, partial(login.close, grace=12))

    def close(self) -> None:
        pass

    def _install(self, watch: Watch) -> tuple[str, list[int]]:
        """Gives the worker's Python, and two ports that are free on the host."""
        watch.say("connecting")
        table, home = self.table, "~/"
        first = table.python or "python3"
        program = home + shlex.quote(first[2:]) if first.startswith(home) else shlex.quote(first)
        login = Login(table, f"{program} -I -c {shlex.quote(_READ_SCRIPT)}")
        try:
            asked = {"python": table.python, "minor": sys.version_info.minor, "cache": table.cache}
            login.write(
                f"{json.dumps(one)}\n".encode() for one in (Path(bootstrap.__file__).read_text(), asked)
            )
            found = login.read(watch)
            platform = Platform(version=tuple(found.pop("version")), **found)
            login.write([f"{self._kits.name(platform)}\n".encode()])
            if login.read(watch)["installed"]:
                login.write([b"go on\n"], last=True)
            else:
                watch.say("installing the worker")
                with self._kits.packed(platform, watch).open("rb") as kit:
                    login.write([b"install\n"])
                    for piece in iter(partial(kit.read, 1 << 18), b""):
                        watch.check()
                        login.write([piece])
                    login.write([], last=True)
            ready = login.read(watch)
            return ready["python"], ready["ports"]
        finally:
            login.close()


class Login:
    """One run of ssh. What it started on the host ends when its standard input does, even if we are killed."""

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
        self.complaints: deque[str] = deque(maxlen=20)
        self._answers: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._hear_complaints, daemon=True)
        self._listener.start()
        threading.Thread(target=self._hear_answers, daemon=True).start()

    def write(self, pieces: Iterable[bytes], *, last: bool = False) -> None:
        """If ssh has ended, the next read says why."""
        stream = self._process.stdin
        if stream and not stream.closed:
            with suppress(BrokenPipeError):
                stream.writelines(pieces)
                stream.close() if last else stream.flush()

    def read(self, watch: Watch) -> dict[str, Any]:
        for _ in range(10 * PATIENCE):
            watch.check()
            with suppress(queue.Empty):
                if answer := self._answers.get(timeout=0.1):
                    return answer
                raise Trouble(self.ended(wait=5) or "ssh closed the connection.")
        raise Trouble(f"It did not answer in {PATIENCE} seconds.")

    def ended(self, wait: float = 0) -> str | None:
        try:
            code = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return None
        self._listener.join(0.5)
        last = self.complaints[-1].rstrip(".") + "." if self.complaints else ""
        if "Host key verification failed" in last:
            return "Its host key is unknown or has changed. Log in once with ssh, and check the key."
        if "Permission denied (" in last:
            return f"{last} firstbad cannot type a password: use an agent, or keep a ControlMaster open."
        return last or ("Its worker was killed, or the connection was lost." if code else "Its worker ended.")

    def close(self, grace: float = 0.5) -> None:
        self.write([], last=True)
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._untunnel:
            # The user's ControlMaster, if there is one, would keep them open.
            process.ask(*self._untunnel)

    def _hear_answers(self) -> None:
        """A login shell may print a greeting first."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(bootstrap.MARK.encode()):
                    self._answers.put(json.loads(line[len(bootstrap.MARK) :]))
        self._answers.put(None)

    def _hear_complaints(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            self.complaints.extend(
                line.decode(errors="replace").strip()[:300] for line in lines if line.strip()
            )


def _refused_tunnel(login: Login, port: int) -> str | None:
    refused = any(f"forwarding failed for listen port {port}" in line for line in list(login.complaints))
    return "Its sshd refused a tunnel. It needs `AllowTcpForwarding yes`." if refused else None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
