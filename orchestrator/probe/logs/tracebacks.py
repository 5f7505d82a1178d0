"""Read Python's tracebacks from one process's lines, with or without their indentation."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.probe.logs.cleaning import HEADER, LogLine, is_logged, is_noise
from orchestrator.probe.logs.exceptions import (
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

_WHOLE_FRAME = re.compile(r'(File "[^"]+", line \d+, in \S+)')
_NAME = re.compile(
    r"raise [\w.]*?(?:Error|Exception|Failed)"
    r"|((?:[A-Z](?![A-Z]{8})[A-Za-z0-9]{0,60}?(?:Error|Exception|CompilerFailed)|Exception|Unsupported)(?![(_]))"
)
_GAP = re.compile(r" {4,}|[ ^~]*\^\^[ ^~]*")
_WORD = re.compile(r"[\w.]+")
_MODULE = re.compile(r"(?<![\w.])[a-z_][\w.]*\.$")
_FILLER = " :.^~"
# Bounds on the lines of one tangle, and on the source lines that a slower rank may still owe.
_LONGEST = 5000
_OWED = 30


@dataclass
class Traceback:
    """The exceptions that were printed together, in the order of the log."""

    intro: str
    """The line before, which may say that a logger or a thread printed it."""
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
        """The stack being read, until its error line comes."""
        self.start = 0
        self.last_of_stack = 0
        self.headed = False
        self.link = Relation.NONE
        self.speaking: Raised | None = None
        """The exception whose message the next line may continue."""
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


def untangled(lines: list[LogLine]) -> list[LogLine]:
    """Return the same lines, with each run of interleaved tracebacks replaced by one.

    Before Python 3.13 an indent, a source line, the exception's name, the colon and the message are separate
    writes, so two ranks can give `KeyErrorKeyError: : 'x''x'` with pieces of a slower rank's stack in between.
    The way in is that the fastest rank prints every source line before any rank prints the exception's name.
    """
    clean: list[LogLine] = []
    at = 0
    while at < len(lines):
        if lines[at].text == HEADER and _is_joined(lines, at):
            tangle = _Tangle()
            end = tangle.read(lines, at)
            if tangle.stages[0].name:
                texts = [text for stage in tangle.stages for text in stage.rewritten()]
                clean.append(lines[at])
                clean += [lines[end - 1]._replace(text=text) for text in texts[1:]]
            else:
                clean += lines[at:end]
            at = end
        else:
            clean.append(lines[at])
            at += 1
    return clean


def _is_joined(lines: list[LogLine], start: int) -> bool:
    """Return whether a second traceback begins before this one has reached its error line."""
    for at in range(start + 1, len(lines)):
        text = lines[at].text
        if text.strip() == HEADER:
            return True
        is_source = _WHOLE_FRAME.search(lines[at - 1].text) and not read_headline(text)
        if not (text.startswith((" ", "^")) or _WHOLE_FRAME.match(text) or is_source):
            break
    return False


class _ChainPart:
    """One exception of the chain that every rank prints."""

    def __init__(self, marker: str = "") -> None:
        self.marker = marker
        self.name = ""
        self.named = 0
        """How many ranks have printed the name."""
        self.stack: dict[str, str] = {}
        """Each frame's line, with its source."""
        self.pieces: deque[str] = deque(maxlen=_OWED)
        """What came before the name: source lines, and the exception's module."""
        self.after: list[str] = []

    def add(self, text: str) -> None:
        if self.name:
            self.after.append(text)
            return
        for piece in self._novel(text, " ^~"):
            self.pieces.append(piece)
            if self.stack and not self.stack[last := next(reversed(self.stack))]:
                self.stack[last] = piece

    def rewritten(self) -> Iterator[str]:
        if not self.name:
            return
        if self.marker:
            yield self.marker
        yield HEADER
        for frame, source in self.stack.items():
            yield f"  {frame}"
            if source:
                yield f"    {source}"
        message = self._message()
        yield f"{self.name}: {message[0]}" if message else self.name
        yield from message[1:]

    def _message(self) -> list[str]:
        if not any(":" in text for text in self.after):
            return []
        lines = list(
            dict.fromkeys(piece for text in self.after[: _OWED * 10] for piece in self._novel(text, _FILLER))
        )
        if lines:
            # Another rank's copy shows where the message ends, if something unknown was glued to this one.
            copies = [text for text in lines[1:] if len(text) > 3 and text in lines[0]]
            lines[0] = min([lines[0], *copies], key=len)
            if lines[1:] and f"{lines[0]}:" in (text[-len(lines[0]) - 1 :] for text in self.after):
                lines[0] += ":"
        return lines

    def _novel(self, text: str, filler: str) -> list[str]:
        """Return the pieces of this text that no faster rank has printed, each said once."""
        for known in sorted(self.pieces, key=len, reverse=True):
            # A lone word may be a message's too.
            if len(known) > 4 and not _WORD.fullmatch(known):
                text = text.replace(known, "    ")
        words = [known.strip(filler) for known in self.pieces]
        for module in (word for word in words if "." in word and _WORD.fullmatch(word)):
            text = re.sub(rf"(?<![\w,] )(?<!['`(]){re.escape(module)}(?!\.?[a-z_]+[.(])", "    ", text)
        pieces = (_once(part.strip(filler), filler) for part in _GAP.split(text))
        return [piece for piece in dict.fromkeys(pieces) if piece and piece not in words]


class _Tangle:
    def __init__(self) -> None:
        self.stages = [_ChainPart()]
        self.ranks = 0
        self.markers: Counter[str] = Counter()

    def read(self, lines: list[LogLine], start: int) -> int:
        """Take lines from `start` for as long as they are the tangle's, and return the next index."""
        end = min(len(lines), start + _LONGEST)
        for at in range(start, end):
            text, stage = lines[at].text, self.stages[-1]
            if text.strip() == HEADER:
                if stage.name and stage.named >= self.ranks:
                    return at
                self.ranks += len(self.stages) == 1
            elif marker := next((marker for marker in MARKERS if text.endswith(marker)), None):
                self._take(text.removesuffix(marker))
                self._mark(marker)
            elif is_noise(text) or is_logged(text):
                if stage.name:
                    return at
            else:
                self._take(text)
        return end

    def _mark(self, marker: str) -> None:
        """Each rank prints each marker, and only the first to do so starts a stage."""
        begun = sum(stage.marker == marker for stage in self.stages)
        self.markers[marker] += 1
        if self.stages[-1].name and self.markers[marker] > begun * self.ranks:
            self.stages.append(_ChainPart(marker))

    def _take(self, text: str) -> None:
        for index, part in enumerate(_WHOLE_FRAME.split(text)):
            stage = self.stages[-1]
            if index % 2 == 0:
                self._take_words(part)
            elif not stage.name:
                stage.stack.setdefault(part, "")

    def _take_words(self, text: str) -> None:
        stage = self.stages[-1]
        start = 0
        for found in _NAME.finditer(text):
            name = found[1]
            owing = (old for old in self.stages if old.name == name and old.named < self.ranks)
            named = next(owing, None if stage.name else stage)
            if name and named:
                before = text[start : found.start()]
                stage.add(_MODULE.sub("", before) if stage.name else before)
                named.name, named.named, start = name, named.named + 1, found.end()
        stage.add(text[start:])


def _once(text: str, filler: str) -> str:
    again = text.find(text[:3], 3)
    for _ in range(_OWED):
        if again < 0:
            break
        unit = text[:again].rstrip(filler)
        if not text.replace(unit, "").strip(filler):
            return unit
        again = text.find(text[:3], again + 1)
    return text
