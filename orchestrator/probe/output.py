"""A reproducer's output is watched in bounded memory."""

import codecs
import re

from orchestrator.model.secrets import Secrets

HEAD, TAIL = 256_000, 1_000_000
LONGEST_LINE = 16_000
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_LABEL = re.compile(r"^(?:\[(?:rank|default) ?\d+\]: ?)*(?: *\| )?")
_PRINTING = re.compile(r"\b(?:print|write|debug|info|warning|warn|error|log)\(.*['\"]|\b(?:echo|printf) ")
_QUOTING = re.compile(r'\s*File ".*", line \d+|.*:\d+: (?:\w*Warning: |in \S+$)')
"""Python puts a line of source below each of these."""
_MARKED = re.compile(r"[>E] {3}|(?:FAILED|ERROR) \S+ - |-+> \d+ |\s*│ +(?:❱ *)?\d+ ")
"""pytest, IPython and rich start the lines of a failure so."""
_PYTEST_REPORT = re.compile(r"^=+ (?:FAILURES|ERRORS) =+$", re.MULTILINE)


class Output:
    """The head and the tail of the output, and the first line that matches each pattern."""

    def __init__(self, pass_on: str | None, fail_on_text: str | None, secrets: Secrets | None = None) -> None:
        self._patterns = {"pass": pass_on, "fail": fail_on_text}
        self._matched: dict[str, str] = {}
        self._secrets = secrets or Secrets()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0
        self._above = self._line = ""

    @property
    def passed(self) -> bool:
        return "pass" in self._matched

    @property
    def failing_line(self) -> str | None:
        return self._secrets.hide(self._matched["fail"]) if "fail" in self._matched else None

    def feed(self, chunk: bytes) -> None:
        room = HEAD - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - TAIL) > 0:
            del self._tail[:excess]
            self._dropped += excess
        if any(self._patterns.values()):
            self._search(self._line + self._decoder.decode(chunk))

    def text(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return self._secrets.hide((self._head + gap + self._tail).decode(errors="replace"))

    def _search(self, text: str) -> None:
        self._line = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :][-LONGEST_LINE:]
        text = COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
        for name, pattern in self._patterns.items():
            # The failing line is taken again once it is whole.
            if pattern and (found := self._printed(pattern, text, passing=name == "pass")):
                start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end())
                self._matched[name] = text[start : end if end >= 0 else None].strip()
                if end >= 0 or name == "pass":
                    self._patterns[name] = None
        self._above = (self._above + text[: text.rfind("\n") + 1])[-LONGEST_LINE:]

    def _printed(self, pattern: str, text: str, *, passing: bool) -> re.Match[str] | None:
        """Return the first match that the program meant to print. A traceback can fail a run, but not pass it."""
        for found in re.finditer(pattern, text, re.MULTILINE):
            # A pattern may take in the indentation, as `.*loss` does.
            start = found.end() - len(found[0].lstrip(" "))
            before = (self._above + text[:start])[-LONGEST_LINE:]
            if not quotes_a_print(before) and not (passing and is_in_report(before)):
                return found
        return None


def quotes_a_print(before: str) -> bool:
    """Return whether a match that follows this text is in the statement that would print it."""
    return bool(_PRINTING.search(before.rpartition("\n")[2]))


def is_in_report(before: str) -> bool:
    """Return whether a match that follows this text is in the source or the message of a traceback or a warning.

    A match that starts in an exception's name is not, as the user must have meant that exception.
    """
    *above, line = (_LABEL.sub("", line) for line in before.rsplit("\n", 50))
    if _MARKED.match(line):
        return not re.fullmatch(r"E +[\w.]*", line)
    if line.startswith("    ") and _PYTEST_REPORT.search(before):
        return True
    is_message = re.match(r"[\w.]+: ", line) is not None
    if not line.startswith(" ") and not is_message:
        return False
    for text in reversed(above):
        if _QUOTING.match(text):
            return not is_message or text.startswith(" ")
        if not text.startswith(" "):
            break
    return False
