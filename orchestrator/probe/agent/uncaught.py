"""Record the exception that ends a process, as the process exits.

`sys.excepthook` is left alone: rich and torch replace it, and trio warns if it finds it replaced.
"""

from __future__ import annotations

import os
import sys

from . import journal


def record_exit() -> None:
    text = _traceback()
    if text:
        from .piping import record_failure

        record_failure()
        record_captured("", sys.last_value)
    journal.write("exit", journal.STARTED, os.environ.get("RANK", ""), text)


def record_captured(check: str, error: BaseException | None, stderr: str = "") -> None:
    """Record what a failed child said, if `subprocess` or the test runner has kept that from the log."""
    if type(error).__name__ == "CalledProcessError":
        said = vars(error).get("stderr") or vars(error).get("output") or stderr
        stderr = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
    if stderr:
        journal.write("captured", check, stderr[-4000:])


def _traceback() -> str:
    error, stack = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if error is None:
        return ""
    if stack is None and not isinstance(error, SyntaxError):
        return ""
    # pytest and debuggers set `last_value` too, to exceptions that were caught further in.
    if stack is not None and stack.tb_frame.f_code.co_name not in ("<module>", "_run_module_as_main"):
        return ""
    import traceback

    from .excerpt import excerpt

    return excerpt("".join(traceback.format_exception(type(error), error, stack)))
