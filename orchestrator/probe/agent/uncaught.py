"""The exception that ends a process is recorded as the process exits.

`sys.excepthook` is left alone: rich and torch replace it, and trio warns if it finds it replaced.
"""

from __future__ import annotations

import os
import sys

from . import journal


def record_exit() -> None:
    journal.write("exit", journal.STARTED, os.environ.get("RANK", ""), _traceback())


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
