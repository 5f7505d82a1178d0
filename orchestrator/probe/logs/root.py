"""Find the one failure that a log is about, among all that it shows."""

import re
import signal
from dataclasses import replace
from enum import Enum, auto

from orchestrator.model.normalise import normalise, shorten
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.cleaning import LogLine, by_writer, clean
from orchestrator.probe.logs.endings import (
    before_launcher,
    child_status,
    crash_signature,
    exit_signature,
    is_sign_off,
    read_crash,
    remarks,
)
from orchestrator.probe.logs.exceptions import ECHO, ERROR_NAME, read_headline, roots_of, signature_of
from orchestrator.probe.logs.pytest_report import read_pytest
from orchestrator.probe.logs.suites import Suite, suite_signature
from orchestrator.probe.logs.tracebacks import Traceback, read_tracebacks
from orchestrator.probe.logs.unittest_report import read_unittest

_IGNORED = re.compile(r"Exception ignored|Error in atexit|--- Logging error ---")
_LOGGER = re.compile(r"\b(?:ERROR|CRITICAL)\b")
_WORKER = re.compile(r"Process [\w:-]+:$")
_LAUNCHER = re.compile(r"[\w.]*(?:ChildFailedError|SignalException|ProcessExitedException)\b")
_AFTERMATH = re.compile(
    r"^[\w.]*(?:CalledProcessError|BrokenProcessPool|BrokenPipeError|EOFError|KeyboardInterrupt)\b"
    r"|Connection (?:reset|closed) by (?:remote )?peer|Socket closed|Broken pipe"
    r"|DataLoader worker \(pid.{1,80}\) (?:exited unexpectedly|is killed)"
)
_ERROR_LINE = re.compile(rf"{ERROR_NAME}: \S")


class _Role(Enum):
    FATAL = auto()
    AFTERMATH = auto()
    """It was fatal, but it may only tell that another process died."""
    SURVIVED = auto()
    """It was caught and printed, or raised in a thread."""
    IGNORED = auto()
    LAUNCHER = auto()


def root_failure(log: str) -> Signature | None:
    """Return the failure in a log whose exit status is not known, such as one pasted into a report."""
    lines = clean(log)
    if (suite := read_suite(lines)).failures:
        return suite_signature(suite)
    status = child_status(lines)
    if status is not None and status < 0:
        return failure_of(lines, status)
    tracebacks = _tracebacks(lines)
    if fatal := tracebacks.get(_Role.FATAL):
        return signature_of(fatal.chain)
    if crash := read_crash(lines):
        return crash_signature(crash)
    if other := tracebacks.get(_Role.AFTERMATH) or tracebacks.get(_Role.SURVIVED):
        return signature_of(other.chain)
    if status is not None:
        return failure_of(lines, status)
    if tracebacks:
        return None
    quoted = (line.text.strip() for line in reversed(lines) if _ERROR_LINE.match(line.text.strip()))
    raised = read_headline(next(quoted, ""))
    return signature_of([raised]) if raised else None


def failure_of(lines: list[LogLine], status: int) -> Signature:
    """Return why a run ended with this exit code, or with minus this signal."""
    tracebacks = _tracebacks(lines)
    fatal = tracebacks.get(_Role.FATAL)
    ranks = child_status(lines) is not None
    if status < 0 and (crash := read_crash(lines, -status)):
        # Libraries often crash while the interpreter shuts down after an exception, as do the other ranks.
        secondary = crash.signal in (signal.SIGSEGV, signal.SIGABRT) and (ranks or not crash.calls)
        if fatal and secondary:
            return signature_of(fatal.chain)
        # The dumps of several ranks run into one another, so their places cannot be trusted.
        return crash_signature(crash, placed=not ranks)
    # A `try` at the top of a script prints the same stack as an uncaught exception does.
    if fatal and (status != 1 or _LOGGER.search(fatal.intro)):
        return _after_surviving(fatal, lines, status)
    if fatal:
        return signature_of(fatal.chain)
    if (aftermath := tracebacks.get(_Role.AFTERMATH)) and (status == 1 or not ranks):
        crash = read_crash(lines)
        return crash_signature(crash, placed=False) if crash else signature_of(aftermath.chain)
    if survived := tracebacks.get(_Role.SURVIVED):
        return _after_surviving(survived, lines, status)
    return exit_signature(status, remarks(own_lines(lines)))


def printed_errors(log: str) -> list[Signature]:
    """Return the error of every traceback in a log, whatever came of it."""
    streams = by_writer(clean(log)) if "Traceback" in log else ()
    return [signature_of(found.chain) for stream in streams for found in read_tracebacks(stream)]


def fatal_traceback(lines: list[LogLine]) -> Traceback | None:
    """Return the uncaught exception in these lines, unless it only tells that another process died."""
    return _tracebacks(lines).get(_Role.FATAL)


def failure_at(lines: list[LogLine], failing_line: str) -> Signature:
    """Return the failure that this line of the output belongs to."""
    texts = [line.text.strip() for line in clean(failing_line)] or [""]
    at = next((line for line in lines if line.text.strip() == texts[-1]), None)
    if at is not None:
        stream = [line for line in lines if line.writer == at.writer]
        for traceback in read_tracebacks(stream):
            if traceback.first <= at.number <= traceback.last and _role(traceback) is not _Role.LAUNCHER:
                signature = signature_of(traceback.chain)
                if texts[-1] in signature.printed:
                    return signature
                return replace(signature, printed=f"{signature.printed}\n{texts[-1]}")
    line = " ".join(texts)
    return Signature("text", shorten(normalise(line)), line)


def read_suite(lines: list[LogLine]) -> Suite:
    """Return what pytest or unittest reported. Under a launcher, the first rank that has failures speaks."""
    suites = [read(stream) for stream in by_writer(lines) for read in (read_pytest, read_unittest)]
    failing = (suite for suite in suites if suite.failures)
    telling = (suite for suite in suites if suite.idle or suite.misuse or suite.left_out)
    return next(failing, None) or next(telling, Suite())


def own_lines(lines: list[LogLine], after: int = -1) -> list[LogLine]:
    """Return what the program printed, without tracebacks and the launcher's report."""
    lines = before_launcher(lines)
    hidden = {
        (stream[0].writer, number)
        for stream in by_writer(lines)
        for traceback in read_tracebacks(stream)
        for number in range(traceback.first + (1 if traceback.intro else 0), traceback.error_line + 1)
    }
    return [line for line in lines if line.number > after and (line.writer, line.number) not in hidden]


def _tracebacks(lines: list[LogLine]) -> dict[_Role, Traceback]:
    """Return the lowest rank's last traceback for each role, since which rank is first to fail is a race."""
    chosen: dict[_Role, Traceback] = {}
    for stream in reversed(by_writer(lines)):
        for traceback in read_tracebacks(stream):
            chosen[_role(traceback)] = traceback
    return chosen


def _role(traceback: Traceback) -> _Role:
    if _IGNORED.match(traceback.intro):
        return _Role.IGNORED
    root = roots_of(traceback.chain)[0].headline
    if _LAUNCHER.match(root):
        return _Role.LAUNCHER
    # A stack is printed from where the exception was caught, so only an uncaught one starts at the top.
    outermost = {raised.calls[0].function for raised in traceback.chain if raised.calls}
    uncaught = outermost & {"<module>", "_run_module_as_main", ""} or _WORKER.match(traceback.intro)
    if not uncaught:
        return _Role.SURVIVED
    # Whatever goes wrong while a rank deals with an echo is a part of it.
    is_echo = any(ECHO.search(raised.headline) for raised in traceback.chain)
    return _Role.AFTERMATH if is_echo or _AFTERMATH.search(root) else _Role.FATAL


def _after_surviving(traceback: Traceback, lines: list[LogLine], code: int) -> Signature:
    """Return the exception itself, if the program had nothing more to say before it exited."""
    signature = signature_of(traceback.chain)
    message = traceback.chain[-1].message
    has_body = len(message) > 1 and (message[0][-1:] in ("", ":") or message[-1].startswith(" "))
    said = remarks(own_lines(lines, after=traceback.last if has_body else traceback.error_line))
    if all(is_sign_off(text) for text in said[-1:]):
        return signature
    return exit_signature(code, said, signature)
