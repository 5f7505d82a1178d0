"""Record the place from which a process exits with a failing code, as that leaves no traceback."""

from __future__ import annotations

import atexit
import os
import sys

from . import journal, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_held: list[FrameType] = []
"""The frames of the script and of the function that it ends by calling. One that has ended keeps its last line."""


class _Exit:
    """A stand-in for `sys.exit` or its like. Unlike a function, it does not become a method in a class."""

    def __init__(self, module: Any, name: str) -> None:
        self.__wrapped__: Callable[..., Any] = getattr(module, name)
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        journal.attempt(_exiting, next(iter((*arguments, *options.values())), None), sys._getframe().f_back)
        return self.__wrapped__(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def watch() -> None:
    builtins = sys.modules["builtins"]
    for module, name in ((sys, "exit"), (os, "_exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name):
            setattr(module, name, _Exit(module, name))
    script = getattr(sys, "argv", [""])[0]
    if script.endswith(".py") and os.path.isfile(script):
        with open(script, "rb") as file:
            _hold_frames(file.read())


def _exiting(status: object, frame: FrameType | None) -> None:
    stack: list[FrameType] = []
    while frame is not None:
        stack.insert(0, frame)
        frame = frame.f_back
    whole = list(_held) if stack == _held[:1] else stack
    del _held[:]
    code = status % 256 if isinstance(status, int) else int(status is not None)
    if code:
        _record(code, whole)
        processes.exiting(status, stack)
    if code and stack and stack[-1].f_code.co_name == "<module>":
        atexit.register(journal.attempt, _ended, code, stack[-1], stack[-1].f_lineno, journal.pid())


def _ended(code: int, frame: FrameType, line: int, pid: int) -> None:
    """Record the process as failed, unless it caught its own exit and went on."""
    if frame.f_lineno == line and frame.f_globals.get("__name__") == "__main__" and journal.pid() == pid:
        from .piping import record_failure

        record_failure(code)


def _record(code: object, stack: list[FrameType]) -> None:
    calls = (f"{frame.f_code.co_filename}\t{frame.f_lineno}\t{frame.f_code.co_name}" for frame in stack)
    journal.write("exiting", code, os.environ.get("RANK", ""), *calls)


def _hold_frames(source: bytes) -> None:
    """Find the frames that tell where `raise SystemExit` ran, or which `return` gave `exit(main())` its code.

    No hook sees either. Tracing is slow, so it is only for a script that has one, and ends when `main` starts.
    """
    lines = source.splitlines()
    starts = [at for at, line in enumerate(lines) if line[:1].isalpha()] or [0]
    last = b"\n".join(lines[starts[-1] :])
    functions = [line[4:].partition(b"(")[0] for line in lines if line.startswith(b"def ")]
    called = [name for name in functions if name + b"(" in last and not last.startswith(b"def ")]
    if sys.gettrace() or not (b"SystemExit" in source or (called and b"exit(" in last)):
        return

    def trace(frame: FrameType, *_: object) -> None:
        if _held:
            is_wanted = frame.f_back is _held[0] and _held[0].f_lineno > starts[-1]
            is_wanted = is_wanted and frame.f_code.co_name.encode() in called
        else:
            is_wanted = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__"
        if is_wanted:
            _held.append(frame)
            if len(_held) > bool(called):
                sys.settrace(None)

    pid = journal.pid()

    def record_held() -> None:
        if _held:
            _record("", _held)
            code = lines[_held[0].f_lineno - 1].strip().replace(b"raise SystemExit(", b"").rstrip(b")")
            if code.isdigit() and int(code):
                _ended(int(code), _held[0], _held[0].f_lineno, pid)
        del _held[:]

    atexit.register(journal.attempt, record_held)
    sys.settrace(trace)
