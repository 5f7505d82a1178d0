"""Failures that leave no traceback: a death by signal, a launcher's word on its child, or only an exit code."""

import re
import signal
from dataclasses import dataclass, replace

from orchestrator.model.normalise import frame_path, is_in_work, normalise, restored, shorten
from orchestrator.model.signature import Frame, Signature
from orchestrator.probe.logs.cleaning import LogLine, is_noise
from orchestrator.probe.logs.exceptions import StackEntry, frames_of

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
_NATIVE_COMPLAINT = re.compile(
    r"Assertion [`'].+' failed|Check failed: .+|LLVM ERROR: .+|OMP: Error .+|terminate called without .+"
)
# How many lines before the dump may hold the reason. A C++ stack trace can come between the two.
_CRASH_REACH = 100

_CHILD_ENDED = re.compile(
    r"failed \(exitcode: (-?\d{1,3})\) local_rank"  # torchrun
    r"|^\s*exitcode\s*: (-?\d{1,3}) \(pid: "  # its summary, which ends with the first failure
    r"|exits with return code = (-?\d{1,3})$"  # deepspeed
    r"|ProcessExitedException: process \d+ terminated with (?:exit code (\d{1,3})|signal (SIG\w+))"
)
_SIGNALS = {member.name: member.value for member in signal.Signals}

_COMPLAINT = re.compile(
    r"(?i)error|fail|fatal|cannot|can't|could not|unable|not found|no such|invalid|expected|mismatch|wrong"
)
# "Training failed", "Cleaning up...": a sign-off is the same whatever went wrong.
_SIGN_OFF = re.compile(r"(?i)(?<![a-z])(?:fail|abort|exit|clean|shut|done|finish|bye)")
_DETAIL = re.compile(r"[\d'\"=]|: \S")
_TAIL_REACH = 10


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
    reason = _reason([line.text for line in lines[max(at - _CRASH_REACH, 0) : at]])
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
    said = (found[1] for line in lines[-_CRASH_REACH:] if (found := _SHELL.search(line.text)))
    return _signal_named(next(said, ""))


def _reason(texts: list[str]) -> str:
    for at in range(len(texts) - 1, -1, -1):
        if thrown := _THROWN.search(texts[at]):
            following = (text.partition("what():")[2].strip() for text in texts[at : at + 5])
            what = next(filter(None, following), "")
            return f"{thrown[1]}: {what}" if what else thrown[1]
        if thrown := _LIBCXX.search(texts[at]):
            return thrown[1]
        if complaint := _NATIVE_COMPLAINT.search(texts[at]):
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


def main_stack(dump: str) -> tuple[Frame, ...]:
    """Return the stack of the main thread, which comes last in one process's dump."""
    found = _FRAME.findall(dump.rpartition("(most recent call first):")[2])
    return frames_of([StackEntry(path, int(line), function) for path, line, function in reversed(found)])


def child_status(lines: list[LogLine]) -> int | None:
    """Return the exit code of the worker that failed first, or minus the signal that killed it."""
    for line in reversed(lines):
        if found := _CHILD_ENDED.search(line.text):
            status = found[found.lastindex or 0]
            if status in _SIGNALS:
                return -_SIGNALS[status]
            if not status.startswith("SIG"):
                return through_shell(int(status))
    return None


def through_shell(code: int) -> int:
    """A shell, like a container's init, reports signal n as 128 + n."""
    return 128 - code if 128 < code < 160 else code


def before_launcher(lines: list[LogLine]) -> list[LogLine]:
    """Return the lines up to the launcher's report of a failure."""
    end = next((at for at, line in enumerate(lines) if _CHILD_ENDED.search(line.text)), len(lines))
    return lines[:end]


def remarks(lines: list[LogLine]) -> list[str]:
    """Return the last few lines that the program itself wrote."""
    texts = []
    for line in reversed(lines):
        if not is_noise(line.text) and any(letter.isalnum() for letter in line.text):
            texts.append(line.text.strip())
            if len(texts) == _TAIL_REACH:
                break
    return texts[::-1]


def is_complaint(text: str) -> bool:
    return bool(_COMPLAINT.search(text))


def is_sign_off(text: str) -> bool:
    return bool(_SIGN_OFF.search(text)) and not _DETAIL.search(text)


def exit_signature(code: int, said: list[str], survived: Signature | None = None) -> Signature:
    """`survived` is an exception that was printed earlier.

    Nothing tells whether it or an earlier complaint led to the exit, so it is named too: that keeps
    different failures apart either way.
    """
    said = [text for text in said if not is_sign_off(text)] or said[-1:]
    if not said:
        return Signature("exit", f"exit {code}")
    last = said[-1]
    text = f"exit {code}: {_without_readings(last)}"
    complaints = list(filter(is_complaint, said))
    earlier = ""
    if survived:
        text, earlier = f"{text} (after {survived.text})", survived.printed
    elif complaints and complaints[-1] != last:
        text, earlier = f"{text} (after {_without_readings(complaints[-1])})", complaints[-1]
    signature = Signature("exit", shorten(text), last, survived.frames if survived else ())
    quote = restored(text, f"{last} (after {earlier})")
    return replace(signature, quotes=(quote,)) if earlier and quote != text else signature


def _without_readings(line: str) -> str:
    """A line that is no complaint is often a measurement or a version, printed on every run."""
    number = r"\d+\.\d+" if _COMPLAINT.search(line) else r"\d+(?:\.\d+)?"
    return re.sub(rf"(?<![\w.]){number}\b", "<n>", normalise(line))
