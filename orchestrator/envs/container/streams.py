"""Read a container's output without the entrypoint's banner, and forward the user's input to it."""

import os
import shutil
import socket
import struct
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.system.process import POLL

_HEADER = struct.Struct(">BxxxL")


class Streams:
    """Pass on the output that follows the marker, which `start.py` prints on each stream."""

    def __init__(
        self, connection: socket.socket, marker: bytes, output: Callable[[int, bytes], None], *, framed: bool
    ) -> None:
        self._connection, self._marker, self._output, self._framed = connection, marker, output, framed
        self._unread = b""
        self._before = {1: b"", 2: b""}
        self._begun: set[int] = set()
        connection.settimeout(POLL)

    @property
    def begun(self) -> bool:
        return bool(self._begun)

    @property
    def banner(self) -> str:
        return b"".join(self._before.values()).decode(errors="replace")

    def read(self) -> bool:
        """Read what has arrived, waiting briefly at most. Return False once the output has ended."""
        try:
            chunk = self._connection.recv(1 << 16)
        except TimeoutError:
            return True
        except ConnectionError:
            return False
        if not self._framed:
            self._take(1, chunk)
            return bool(chunk)
        self._unread += chunk
        while len(self._unread) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := _HEADER.size + size):
                break
            self._take(min(stream, 2), self._unread[_HEADER.size : end])
            self._unread = self._unread[end:]
        return bool(chunk)

    def _take(self, stream: int, data: bytes) -> None:
        if stream not in self._begun:
            self._before[stream], found, data = (self._before[stream][-100_000:] + data).partition(
                self._marker
            )
            if found:
                self._begun.add(stream)
        if data:
            self._output(stream, data)


def is_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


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
