"""Record what tells the first failure among several processes from its echoes.

Each process writes its stack when it is asked to, and a rank also when its launcher ends it. A rank that fails may
never get to print its exception, so that is recorded as soon as the rank exits or cleans up.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys

from . import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, TracebackType
    from typing import Any

_FAR = range(200, 250)
"""The descriptors for the stacks. A program that closes all of its own would soon reuse a low one for a file."""
# pyfakefs replaces such functions wherever a module has a name for them.
_REAL = (os.fstat, os.dup2, os.close)
_stack_file = -1
_is_rank = _watches_termination = False


def watch() -> None:
    _begin()
    os.register_at_fork(after_in_child=lambda: journal.attempt(_begin))
    if os.environ.get("RANK", "").isdigit():
        _become_rank(os.environ["RANK"], joined=False)


def _begin() -> None:
    global _stack_file, _is_rank
    _stack_file, _is_rank = _moved_far(journal.open_own("stacks")), False
    journal.write("process", os.getppid())
    faulthandler.register(_signal.SIGURG, _stack_file, chain=True)
    if _watches_termination:
        faulthandler.register(_signal.SIGTERM, _stack_file, chain=True)


def _moved_far(file: int) -> int:
    stat, duplicate, close = _REAL
    for far in _FAR:
        try:
            stat(far)
        except OSError:
            try:
                duplicate(file, far, inheritable=False)
            except OSError:
                break  # The process may not have that many.
            close(file)
            return far
    return file


def _become_rank(rank: object, *, joined: bool) -> None:
    global _is_rank, _watches_termination
    _is_rank = _watches_termination = True
    journal.write("rank", rank, int(joined))
    faulthandler.register(_signal.SIGTERM, _stack_file, chain=True)


def exiting(status: object, stack: list[FrameType]) -> None:
    """Record why a rank asks to exit with a failing code. It may only obey a launcher that is ending it."""
    handler = getattr(_signal.getsignal(_signal.SIGTERM), "__code__", None) if _is_rank else None
    if any(frame.f_code is handler for frame in stack):
        journal.write("obeys")
    elif _is_rank:
        _record_handled()
        if not isinstance(status, int):
            journal.write("says", status)


def attach(module: Any) -> None:
    """Listen to the functions of `torch.distributed` with which a rank begins and ends."""
    import functools

    def listen(name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        original = getattr(module, name, None)
        if original is None or hasattr(original, "firstbad"):
            return

        @functools.wraps(original)
        def function(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            journal.attempt(before)
            result = original(*arguments, **options)
            journal.attempt(after)
            return result

        vars(function)["firstbad"] = True
        setattr(module, name, function)

    def joined() -> None:
        if hasattr(module, "get_rank") and module.get_world_size() > 1:
            _become_rank(module.get_rank(), joined=True)

    def leaving() -> None:
        journal.write("leaves")
        _record_handled()

    def waiting() -> None:
        stack = sys.exc_info()[2]
        if stack and not _is_in_except(stack):
            _record_handled()

    def gone_on() -> None:
        if sys.exc_info()[1]:
            journal.write("handles", "")

    listen("init_process_group", lambda: None, joined)
    listen("destroy_process_group", leaving, lambda: None)
    listen("barrier", waiting, gone_on)


def _record_handled() -> None:
    """Record the exception that is on its way up, with the stack that it would have if nothing caught it."""
    _, error, stack = sys.exc_info()
    if not isinstance(error, Exception) or stack is None:
        return
    import traceback

    from .excerpt import excerpt

    frame = stack.tb_frame.f_back
    while frame:
        stack, frame = type(stack)(stack, frame, frame.f_lasti, frame.f_lineno), frame.f_back
    journal.write("handles", excerpt("".join(traceback.format_exception(type(error), error, stack))))


def _is_in_except(stack: TracebackType) -> bool:
    """Return whether an exception is being dealt with, and is not only passing through a `finally` or a `with`."""
    import linecache

    frame, depth = stack.tb_frame, sys.maxsize
    for number in range(frame.f_lineno, frame.f_code.co_firstlineno - 1, -1):
        line = linecache.getline(frame.f_code.co_filename, number)
        code = line.lstrip()
        if code[:1].isalpha() and len(line) - len(code) < depth:
            depth = len(line) - len(code)
            if code.startswith(("except ", "except:", "finally:")):
                return code.startswith("except")
    return False
