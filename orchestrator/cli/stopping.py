"""End the command within two seconds of Ctrl-C or SIGTERM.

The signal becomes a KeyboardInterrupt in the main thread, so a job can stop its work and keep what it found.
If that takes too long, the process exits where it stands. That is as safe as `kill -9`: supervisors end the
children, and the next command sweeps up the folders.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from orchestrator.cli.exits import Exit, interrupted, say_error

SIGNALS = (signal.SIGINT, signal.SIGTERM)
DEADLINE = 1.7
MESSAGE = "Interrupted. The same command resumes."
_SHOW_CURSOR = "\x1b[?25h"

_over = threading.Event()
"""Set once the command has returned, and has nothing more to print."""


def interruptible(command: Callable[[], int]) -> int:
    """Run a command and return its exit code, which is 130 if a signal cut it short."""
    _over.clear()
    try:
        try:
            signal.set_wakeup_fd(_watchdog(), warn_on_full_buffer=False)
            _handle_signals(_interrupt)
            return command()
        finally:
            _handle_signals(_note)
            _over.set()
    except BaseException as error:
        # Python and libraries wrap an interruption in other errors, as when an import is making a class.
        if not interrupted.is_set() and not isinstance(error, KeyboardInterrupt):
            raise
        say_error(MESSAGE)
        return Exit.INTERRUPTED


def _handle_signals(handler: Callable[..., None]) -> None:
    for number in SIGNALS:
        signal.signal(number, handler)


def _interrupt(*_: object) -> None:
    # A second signal must not break into the cleaning up. `timeout` always sends two.
    _handle_signals(_note)
    interrupted.set()
    # If this lands in a finaliser, Python prints it and carries on. The deadline still holds.
    sys.unraisablehook = lambda _: None
    raise KeyboardInterrupt


def _note(*_: object) -> None:
    if not interrupted.is_set():
        interrupted.set()


@cache
def _watchdog() -> int:
    """Start the thread that enforces the deadline, and return the pipe on which it hears of signals.

    Python writes there at once, even while the main thread is in a call that runs no handler.
    """
    heard, told = os.pipe()
    os.set_blocking(told, False)

    def watch() -> None:
        while True:
            if os.read(heard, 1)[0] in SIGNALS:
                time.sleep(DEADLINE)
                if interrupted.is_set() or not _over.is_set():
                    _exit_now()

    threading.Thread(target=watch, daemon=True).start()
    return told


def _exit_now() -> None:
    def explain() -> None:
        with suppress(OSError):
            say_error(MESSAGE)
            if sys.stderr.isatty():
                os.write(2, _SHOW_CURSOR.encode())

    if not _over.is_set():
        # Writing blocks if nothing reads the output, as under a pager.
        (writer := threading.Thread(target=explain, daemon=True)).start()
        writer.join(0.1)
    os._exit(Exit.INTERRUPTED)
