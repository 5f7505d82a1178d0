"""A failure that left no traceback is named by its exit code and the log's tail."""

import re

from orchestrator.model.normalise import normalise, shorten
from orchestrator.model.signature import Signature
from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.noise import is_noise

_COMPLAINT = re.compile(
    r"(?i)error|fail|fatal|cannot|can't|could not|unable|not found|no such|invalid|expected|mismatch|wrong"
)
# "Training failed", "Cleaning up...": a sign-off is the same whatever went wrong.
_SIGN_OFF = re.compile(r"(?i)(?<![a-z])(?:fail|abort|exit|clean|shut|done|finish|bye)")
_DETAIL = re.compile(r"[\d'\"=]|: \S")
_REACH = 10


def remarks(lines: list[LogLine]) -> list[str]:
    """Return the last few lines that the program itself wrote."""
    texts = []
    for line in reversed(lines):
        if not is_noise(line.text) and any(letter.isalnum() for letter in line.text):
            texts.append(line.text.strip())
            if len(texts) == _REACH:
                break
    return texts[::-1]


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
    complaints = [line for line in said if _COMPLAINT.search(line)]
    if survived:
        text += f" (after {survived.text})"
    elif complaints and complaints[-1] != last:
        text += f" (after {_without_readings(complaints[-1])})"
    return Signature("exit", shorten(text), last, survived.frames if survived else ())


def _without_readings(line: str) -> str:
    """A line that is no complaint is often a measurement or a version, printed on every run."""
    number = r"\d+\.\d+" if _COMPLAINT.search(line) else r"\d+(?:\.\d+)?"
    return re.sub(rf"(?<![\w.]){number}\b", "<n>", normalise(line))
