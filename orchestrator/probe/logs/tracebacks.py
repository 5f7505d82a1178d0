"""This module reads Python's tracebacks from one process's lines, with or without their indentation."""

import re
from dataclasses import dataclass, field

from orchestrator.probe.logs.cleaning import LogLine
from orchestrator.probe.logs.interleaving import untangled
from orchestrator.probe.logs.noise import is_logged, is_noise
from orchestrator.probe.logs.raised import (
    ERROR_NAME,
    MARKERS,
    NAME,
    Raised,
    Relation,
    StackEntry,
    read_headline,
)

_HEADER = re.compile(
    r"(Original |Exception Group )?Traceback( of TorchScript[^(]*)? \(most recent call last\):"
)
_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9})(?:, in (\S+).*)?$')
_DECORATION = re.compile(r"[ ^~]+|\.\.\.<\d+ lines?>\.\.\.|\[Previous line repeated .*")
_GUTTER = re.compile(r" *[|+](?: |$)")
_GROUP_RULE = re.compile(r" *(?:\+-)?\+-{16}(?: (\d+|\.\.\.) -{16}|-{20})")
_ERROR_NAME = re.compile(ERROR_NAME)
_ERROR_LINE = re.compile(rf"{ERROR_NAME}: ")

# IPython's heading, as it stands in the message of a notebook's runner.
_CELL_HEADER = re.compile(rf"({NAME}) +Traceback \(most recent call last\)")
_CELL_FRAME = re.compile(
    r"(?:File (\S+):(\d{1,9})|Cell (In ?\[\d+\]), line (\d{1,9}))(?:, in ([\w.<>]+).*)?$"
)

# How many lines of other output may come between a stack and its error line.
_LAG = 40


@dataclass
class Traceback:
    """A traceback holds the exceptions that were printed together, in the order of the log."""

    intro: str
    """This is the line before, which may say that a logger or a thread printed it."""
    first: int
    last: int
    """It spans these lines, counting those that may be its message."""
    error_line: int = 0
    chain: list[Raised] = field(default_factory=list)


def read_tracebacks(lines: list[LogLine]) -> list[Traceback]:
    lines = untangled(lines)
    reader = _Reader(lines)
    for index in range(len(lines)):
        reader.read(index)
    return reader.found


class _Reader:
    def __init__(self, lines: list[LogLine]) -> None:
        self.lines = lines
        self.found: list[Traceback] = []
        self.calls: list[StackEntry] | None = None
        """This is the stack being read, until its error line comes."""
        self.start = 0
        self.last_of_stack = 0
        self.headed = False
        self.link = Relation.NONE
        self.speaking: Raised | None = None
        """This is the exception whose message the next line may continue."""
        self.gutter = False
        self.in_group = False
        self.awaited: Raised | None = None
        """IPython names an exception before its stack. This one's message is still to come."""

    def read(self, index: int) -> None:
        text = self.lines[index].text
        if rule := _GROUP_RULE.fullmatch(text):
            self._group_rule(index, opens=bool(rule[1]))
            return
        if (gutter := _GUTTER.match(text)) and (self.gutter or "Exception Group Traceback" in text):
            self.gutter = True
            text = text[gutter.end() :]
        else:
            self.gutter = False
        bare = text.strip()
        if not bare:
            return
        if self._within_cell(index, bare):
            return
        if link := MARKERS.get(bare):
            self._marker(index, link)
        elif header := _HEADER.fullmatch(bare):
            self._header(index, quoted=header[1] == "Original " or bool(header[2]))
        elif self.calls is not None and (raised := self._error(index, text)):
            self._add(index, raised)
        elif frame := _FRAME.match(bare):
            self._frame(index, StackEntry(frame[1], int(frame[2]), frame[3] or ""))
        elif self.calls is not None:
            self._within_stack(index, text)
        elif self.link in (Relation.CAUSED, Relation.DURING) and (raised := read_headline(bare)):
            self._open(index)
            self._add(index, raised)
        else:
            self._after_error(index, text)

    def _within_cell(self, index: int, text: str) -> bool:
        """Read a line of the traceback that a notebook's runner quotes, and return whether it was one."""
        if self.found and (header := _CELL_HEADER.fullmatch(text)):
            self.awaited = Raised(header[1], [])
            self.link = Relation.QUOTED if self.link is Relation.NONE else self.link
            return True
        if self.awaited is None or _HEADER.fullmatch(text):
            self.awaited = None
            return False
        if frame := _CELL_FRAME.match(text):
            # A cell is the user's own code, so it is given the name of a script.
            path, line = frame[1] or f"{frame[3]}.py", frame[2] or frame[4]
            self.awaited.calls.append(StackEntry(path, int(line), (frame[5] or "").rpartition(".")[2]))
        elif (raised := read_headline(text)) and raised.name == self.awaited.name:
            self.calls, self.awaited = self.awaited.calls, None
            self._add(index, raised)
        return True

    def _open(self, index: int) -> None:
        self.calls, self.start, self.last_of_stack = [], index, index
        self.headed, self.speaking = False, None

    def _marker(self, index: int, link: Relation) -> None:
        if self._is_new(index - 1) and (stackless := read_headline(self.lines[index - 1].text)):
            # A cause that was never raised has no stack, and so no header.
            self._open(index - 1)
            self._add(index - 1, stackless)
        self.link, self.speaking, self.calls = link, None, None

    def _is_new(self, index: int) -> bool:
        """Return whether this line is an error line that no traceback has claimed."""
        unclaimed = not self.found or self.found[-1].last < self.lines[index].number
        return index >= 0 and unclaimed and bool(_ERROR_LINE.match(self.lines[index].text))

    def _group_rule(self, index: int, opens: bool) -> None:
        self.in_group = self.gutter = opens
        self.calls = self.speaking = None
        if opens:
            self._open(index)
            self.link = Relation.MEMBER

    def _header(self, index: int, quoted: bool) -> None:
        if self.link is Relation.NONE and self.speaking and (quoted or _announces(self.speaking)):
            self.link = Relation.QUOTED
        self._open(index)
        self.headed = True

    def _frame(self, index: int, call: StackEntry) -> None:
        if self.calls is None:
            # No header: a syntax error in the script itself, or a log that was cut.
            self._open(index)
        assert self.calls is not None
        self.calls.append(call)
        self.last_of_stack = index

    def _within_stack(self, index: int, text: str) -> None:
        assert self.calls is not None
        follows = index == self.last_of_stack + 1
        if _DECORATION.fullmatch(text.strip()):
            self.last_of_stack = index
        elif self.calls and not self.calls[-1].source and follows:
            self.calls[-1].source = text.strip()
            self.last_of_stack = index
        elif follows and text.startswith(" "):
            self.last_of_stack = index
        elif not self.headed or index - self.last_of_stack > _LAG:
            self.calls, self.link = None, Relation.NONE

    def _error(self, index: int, text: str) -> Raised | None:
        assert self.calls is not None
        margin = _margin(self.lines[self.start].text) if self.headed and not self.gutter else 0
        raised = read_headline(text.lstrip()) if _margin(text) <= margin else None
        if raised is None or _ERROR_NAME.fullmatch(raised.name):
            return raised
        # Any word can name an exception, but only right after a stack, and not in place of its source line.
        if index != self.last_of_stack + 1 or not (self.headed or self.in_group) or raised.name.isupper():
            return None
        if self.calls and self.lines[index - 1].text.startswith(" "):
            return raised
        capital = raised.name.rpartition(".")[2][:1].isupper()
        return raised if capital or (self.calls and self.calls[-1].source) else None

    def _add(self, index: int, raised: Raised) -> None:
        raised.calls, raised.link, raised.in_group = self.calls or [], self.link, self.in_group
        self.calls = None
        number = self.lines[index].number
        if self.link is Relation.NONE or not self.found:
            intro = self.lines[self.start - 1] if self.start else None
            first = (intro or self.lines[self.start]).number
            self.found.append(Traceback(intro.text if intro else "", first, number))
        self.found[-1].chain.append(raised)
        self.found[-1].last = self.found[-1].error_line = number
        self.link, self.speaking = Relation.NONE, raised

    def _after_error(self, index: int, text: str) -> None:
        if self.speaking is None:
            return
        another = _ERROR_LINE.match(text) and not _announces(self.speaking)
        if another or is_noise(text) or is_logged(text):
            self.speaking = None
        else:
            self.speaking.continue_with(text)
            self.found[-1].last = self.lines[index].number


def _announces(raised: Raised) -> bool:
    """Return whether the message so far promises that something follows."""
    return 0 < len(raised.message) <= 3 and raised.message[-1][-1:] in ("", ":")


def _margin(text: str) -> int:
    return len(text) - len(text.lstrip())
