"""A failure in the words that pytest prints by default, whatever style was asked for.

The same reader then makes the same signature from a record as from a log.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import Any

_COLUMNS = 200


def keep_stack(config: Any, report: Any, error: Any, render: Callable[[Any], Any]) -> None:
    """Give a report the text that its style of tracebacks leaves out. xdist carries it to the controller."""
    style = getattr(config.option, "tbstyle", "auto")
    if error is not None and style in ("no", "line"):
        config.option.tbstyle = "auto"
        try:
            report.firstbad_text = _indented(str(render(error)))
        finally:
            config.option.tbstyle = style


def text_of(report: Any) -> str:
    return getattr(report, "firstbad_text", None) or _indented(report.longreprtext)


def _indented(text: str) -> str:
    """Put back the first line's margin, which pytest strips from a text and not from its output."""
    return f"    {text}" if text.startswith(("def ", "async def ")) else text


def conftest_text(failure: Any) -> str:
    """Word the error of a conftest that is loaded before the session, for which pytest makes no report."""
    from _pytest._code import ExceptionInfo, filter_traceback

    cause = getattr(failure, "cause", None) or failure.excinfo[1]
    make: Any = getattr(ExceptionInfo, "from_exc_info", ExceptionInfo)
    error = make((type(cause), cause, cause.__traceback__))
    error.traceback = error.traceback.filter(
        lambda entry: filter_traceback(entry) and "importlib" not in str(entry.path).split("/")
    )
    return str(error.getrepr(style="short", chain=False)) if error.traceback else str(error.exconly())


def summary(config: Any, report: Any, name: str) -> str:
    """Return the failure's line in the short test summary."""
    try:
        from _pytest import terminal

        compose: Any = terminal._get_line_with_reprcrash_message
        if "termwidth" in compose.__code__.co_varnames:
            return str(compose(config, report, _COLUMNS))
        writer = terminal.TerminalWriter(io.StringIO())  # type: ignore[attr-defined]
        writer.hasmarkup, writer.fullwidth = False, _COLUMNS
        return str(compose(config, report, writer, {}))
    except Exception:
        # The terminal plugin is off, or this pytest words the line elsewhere.
        message = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longrepr)
        word = "FAILED" if report.when == "call" else "ERROR"
        if not isinstance(message, str):
            return f"{word} {name}"
        start = f"{word} {name} - "
        message, room = message.partition("\n")[0], max(_COLUMNS - len(start), 3)
        return start + (message if len(message) <= room else message[: room - 3] + "...")


def subtest(report: Any) -> str:
    """Return what tells a subtest from its test, such as `(i=1)`. Empty for any other report."""
    if not hasattr(getattr(report, "context", None), "kwargs"):
        return ""
    return str(report.head_line[len(report.location[2]) :].strip())


def counts_subtests(report: Any) -> bool:
    """Return whether a test is reported as failed only because its subtests are."""
    return isinstance(report.longrepr, str) and bool(re.match(r"contains \d+ failed sub", report.longrepr))
