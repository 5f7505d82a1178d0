"""A death by signal is read from faulthandler's dump, and from what native code said before it aborted."""

import re
import signal
from dataclasses import dataclass

from orchestrator.model.normalise import normalise, shorten
from orchestrator.model.paths import frame_path, is_in_work
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.chains import frames_of
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.raised import StackEntry

_WORDS: dict[int, str] = {
    signal.SIGSEGV: "Segmentation fault",
    signal.SIGABRT: "Aborted",
    signal.SIGBUS: "Bus error",
    signal.SIGILL: "Illegal instruction",
    signal.SIGFPE: "Floating point exception",
}
_NAMES = {member.value: member.name for member in signal.Signals}
_FATAL = "Fatal Python error: "
_SHELL = re.compile(rf"(?:^|: +\d+ )({'|'.join(_WORDS.values())})(?: +\(core dumped\)|$|  )")
_FRAME = re.compile(r'\s*File "([^"]+)", line (\d{1,9}) in (\S+)')
_THROWN = re.compile(r"terminate called after throwing an instance of '(.+)'")
_LIBCXX = re.compile(r"terminating (?:due to|with) uncaught exception of type (.+)")
_COMPLAINT = re.compile(
    r"Assertion [`'].+' failed|Check failed: .+|LLVM ERROR: .+|OMP: Error .+|terminate called without .+"
)
# How many lines before the dump may hold the reason. A C++ stack trace can come between the two.
_REACH = 100


@dataclass(frozen=True)
class Crash:
    signal: int
    reason: str = ""
    calls: tuple[StackEntry, ...] = ()
    """The outermost comes first. There are none if no Python code was running, as during shutdown."""


def read_crash(lines: list[LogLine], number: int | None = None) -> Crash | None:
    """Return the crash that the log shows. Given a signal's number, return what the log adds to that."""
    dumps = [at for at, line in enumerate(lines) if line.text.startswith(_FATAL)]
    at = dumps[-1] if dumps else len(lines)
    fatal = lines[at].text.removeprefix(_FATAL) if dumps else ""
    dumped = _signal_named(fatal) or (signal.SIGABRT if dumps else None)
    reason = _reason([line.text for line in lines[max(at - _REACH, 0) : at]])
    if dumps and not _signal_named(fatal):
        reason = fatal
    number = number or dumped or _from_shell(lines) or (signal.SIGABRT if reason else None)
    if number is None:
        return None
    calls = _crashed_stack(lines[at + 1 :]) if dumped == number else ()
    return Crash(number, reason if number == signal.SIGABRT else "", calls)


def crash_signature(crash: Crash, placed: bool = True) -> Signature:
    """`placed` names the reproducer's own line, the one place that stays put from release to release."""
    text = "killed by " + _NAMES.get(crash.signal, f"signal {crash.signal}")
    words = _WORDS.get(crash.signal, "")
    own = [call for call in crash.calls if is_in_work(call.path)]
    if crash.reason:
        text += f": {normalise(crash.reason)}"
    elif words:
        text += f" ({words.lower()})"
        if placed and own:
            text += f" at {frame_path(own[-1].path)}:{own[-1].line}"
    printed = "\n".join(filter(None, (crash.reason, words)))
    return Signature("signal", shorten(text), printed, frames_of(list(crash.calls)))


def _signal_named(text: str) -> int | None:
    text = text.replace("Floating-point", "Floating point")  # Python 3.13
    return next((number for number, words in _WORDS.items() if text.startswith(words)), None)


def _from_shell(lines: list[LogLine]) -> int | None:
    said = (found[1] for line in lines[-_REACH:] if (found := _SHELL.search(line.text)))
    return _signal_named(next(said, ""))


def _reason(texts: list[str]) -> str:
    for at in range(len(texts) - 1, -1, -1):
        if thrown := _THROWN.search(texts[at]):
            following = (text.partition("what():")[2].strip() for text in texts[at : at + 5])
            what = next(filter(None, following), "")
            return f"{thrown[1]}: {what}" if what else thrown[1]
        if thrown := _LIBCXX.search(texts[at]):
            return thrown[1]
        if complaint := _COMPLAINT.search(texts[at]):
            return complaint[0]
    return ""


def _crashed_stack(dump: list[LogLine]) -> tuple[StackEntry, ...]:
    starts = (
        at for at, line in enumerate(dump) if line.text.startswith(("Current thread 0x", "Stack (most"))
    )
    calls = []
    for line in dump[next(starts, len(dump)) + 1 :]:
        if frame := _FRAME.match(line.text):
            calls.append(StackEntry(frame[1], int(frame[2]), frame[3]))
        elif line.text.strip() != "Garbage-collecting":
            break
    return tuple(reversed(calls))
