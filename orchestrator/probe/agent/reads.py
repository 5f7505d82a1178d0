"""Record the files and folders that a process opens, apart from those of its Python, and the servers that it calls."""

from __future__ import annotations

import os
import sys
from _weakref import ref

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NETWORK = frozenset({"socket.bind", "socket.getaddrinfo", "socket.connect"})
_EVENTS = _NETWORK.union(
    {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen", "subprocess.Popen", "os.system"}
)
_STREAM = 1  # socket.SOCK_STREAM
_LISTENING = "0A"
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
# pyfakefs replaces such functions wherever a module has a name for them.
_REAL = (os.getcwd, os.fsdecode, os.access, open)


class _Sockets:
    """The streams that a process opens, each as a host and a port or a path, and those that it serves."""

    def __init__(self) -> None:
        self._host = ""
        self._servers: list[ref[Any]] = []
        self._answering: set[str] = set()

    def uses(self, event: str, arguments: tuple[Any, ...]) -> list[tuple[str, str]]:
        if event == "socket.getaddrinfo":
            self._host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
            return []
        socket, address = arguments
        if socket.type != _STREAM:
            return []
        if event == "socket.bind":
            self._servers.append(ref(socket))
            return [("serves", _port_of(address))]
        # A server that asked for any free port did not know it when it was bound.
        servers, self._servers = [server() for server in self._servers], []
        own = [server.getsockname() for server in servers if server and server.fileno() >= 0]
        called = f"{self._host} {_port_of(address)}"
        if called in self._answering or not _is_closed(address):
            self._answering.add(called)
        use = "calls" if called in self._answering else "misses"
        return [*(("serves", _port_of(name)) for name in own), (use, called)]


def _is_closed(address: Any) -> bool:
    """Return whether this is a port of this machine on which nothing listens."""
    if not isinstance(address, tuple) or address[0] not in ("localhost", "127.0.0.1", "::1"):
        return False
    *_, access, read = _REAL
    tables = [table for table in ("/proc/net/tcp", "/proc/net/tcp6") if access(table, os.R_OK)]
    for table in tables:
        with read(table) as lines:
            rows = (line.split() for line in lines)
            if any(row[1].endswith(f":{address[1]:04X}") and row[3] == _LISTENING for row in rows):
                return False
    return bool(tables)


def _port_of(address: Any) -> str:
    return str(address[1] if isinstance(address, tuple) else address)


def watch() -> None:
    scratch = os.path.dirname(journal.FOLDER)
    ours = (sys.prefix, os.path.dirname(os.__file__), journal.FOLDER, f"{scratch}/tmp", f"{scratch}/home")
    ignored = tuple(f"{folder}/" for folder in ours if folder not in ("/usr", "/usr/local"))
    seen: set[tuple[str, str]] = set()
    sockets = _Sockets()

    def record(use: str, name: Any) -> None:
        folder, decode, *_ = _REAL
        text = decode(name)
        is_path = use in ("reads", "writes", "lists")
        if is_path and not text.startswith("/"):
            text = f"{folder()}/{text}"
        if (use, text) not in seen and not (is_path and f"{text}/".startswith(ignored)):
            seen.add((use, text))
            journal.write("uses", use, text)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event not in _EVENTS:
                return
            if event == "open":
                record("writes" if arguments[2] & _WRITES else "reads", arguments[0])
            elif event in _NETWORK:
                for use, text in sockets.uses(event, arguments):
                    record(use, text)
            elif event == "subprocess.Popen":
                for word in arguments[1]:
                    record("runs", word)
            else:
                use = "runs" if event == "os.system" else "lists" if event.startswith("os.") else "reads"
                record(use, arguments[0])
        except Exception:
            pass  # A descriptor has no name, and an error here would fail the program's own call.

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)
