"""Read a container's output, and forward the user's input to it."""

import os
import shutil
import socket
import struct
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.envs.container.engine import Output
from orchestrator.envs.container.running import is_terminal
from orchestrator.system.process import POLL

_HEADER = struct.Struct(">BxxxL")


class Streams:
    """Split a container's output into its streams. On a terminal there is only one, and it has no frames."""

    def __init__(self, connection: socket.socket, output: Output, *, framed: bool) -> None:
        self._connection, self._output, self._framed = connection, output, framed
        self._unread = b""
        connection.settimeout(POLL)

    def read(self) -> bool:
        """Read what has arrived, waiting briefly at most. Return False once the output has ended."""
        try:
            chunk = self._connection.recv(1 << 16)
        except TimeoutError:
            return True
        except ConnectionError:
            return False
        if not self._framed:
            self._output(1, chunk)
            return bool(chunk)
        self._unread += chunk
        while len(self._unread) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := _HEADER.size + size):
                break
            self._output(min(stream, 2), self._unread[_HEADER.size : end])
            self._unread = self._unread[end:]
        return bool(chunk)


@contextmanager
def forwarding_stdin(
    connection: socket.socket, resize: Callable[[int, int], None]
) -> Iterator[Callable[[], None]]:
    """Send our standard input to the container. Yield a function that updates its terminal size."""
    size = os.terminal_size((0, 0))

    def send() -> None:
        with suppress(OSError):
            while chunk := os.read(0, 4096):
                while chunk:
                    with suppress(TimeoutError):
                        chunk = chunk[connection.send(chunk) :]
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    def keep_size() -> None:
        nonlocal size
        if saved and size != (size := shutil.get_terminal_size()):
            resize(size.lines, size.columns)

    saved = termios.tcgetattr(0) if is_terminal() else None
    try:
        if saved:
            tty.setraw(0, termios.TCSANOW)
        threading.Thread(target=send, daemon=True).start()
        yield keep_size
    finally:
        if saved:
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
