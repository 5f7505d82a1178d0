"""A reproducer's output is watched in bounded memory."""

import codecs
import re
from collections.abc import Iterable

from orchestrator.probe.logs import echoes

HEAD, TAIL = 256_000, 1_000_000
LONGEST_LINE = 16_000
HIDDEN = "[secret]"
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Secrets:
    """This class hides the values of secrets in a text."""

    def __init__(self, values: Iterable[str]) -> None:
        # A launcher puts its prefix before each line of a secret that has several.
        parts = {
            part
            for value in values
            for part in (value, *(line for line in value.splitlines() if len(line) > 8))
        }
        self._parts = sorted(filter(None, parts), key=len, reverse=True)
        self._longest = len(self._parts[0]) if self._parts else 0

    def hide(self, text: str) -> str:
        for part in self._parts:
            text = text.replace(part, HIDDEN)
        return text

    def without_cut_end(self, text: str) -> str:
        """Drop the end of a text that was cut there, since the cut may have gone through a secret."""
        return text[: max(len(text) - self._longest, 0)]

    def without_cut_start(self, text: str) -> str:
        return text[self._longest :]


class Output:
    """This keeps the head and the tail of the output, and notes the first line that matches each pattern."""

    def __init__(self, pass_on: str | None, fail_on_text: str | None, secrets: Iterable[str]) -> None:
        self._patterns = {"pass": pass_on, "fail": fail_on_text}
        self._matched: dict[str, str] = {}
        self.secrets = Secrets(secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0
        self._above = self._line = ""

    @property
    def passed(self) -> bool:
        return "pass" in self._matched

    @property
    def failing_line(self) -> str | None:
        return self.secrets.hide(self._matched["fail"]) if "fail" in self._matched else None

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
        if not self._dropped:
            return self.secrets.hide((self._head + self._tail).decode(errors="replace"))
        head, tail = (self.secrets.hide(part.decode(errors="replace")) for part in (self._head, self._tail))
        head, tail = self.secrets.without_cut_end(head), self.secrets.without_cut_start(tail)
        return f"{head}\n[{self._dropped} bytes left out]\n{tail}"

    def _search(self, text: str) -> None:
        self._line = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :][-LONGEST_LINE:]
        text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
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
            if not echoes.quotes_a_print(before) and not (passing and echoes.is_in_report(before)):
                return found
        return None
