"""The tracebacks of ranks that wrote to one stream at once are untangled into one.

Before Python 3.13 an indent, a source line, the exception's name, the colon and the message are separate
writes, so two ranks can give `KeyErrorKeyError: : 'x''x'` with pieces of a slower rank's stack in between.
The way in is that the fastest rank prints every source line before any rank prints the exception's name.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator

from orchestrator.probe.logs.cleaning import HEADER, LogLine
from orchestrator.probe.logs.noise import is_logged, is_noise
from orchestrator.probe.logs.raised import MARKERS, read_headline

_FRAME = re.compile(r'(File "[^"]+", line \d+, in \S+)')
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


def untangled(lines: list[LogLine]) -> list[LogLine]:
    """Return the same lines, with each run of interleaved tracebacks replaced by one."""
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
        is_source = _FRAME.search(lines[at - 1].text) and not read_headline(text)
        if not (text.startswith((" ", "^")) or _FRAME.match(text) or is_source):
            break
    return False


class _ChainPart:
    """A stage is one exception of the chain that every rank prints."""

    def __init__(self, marker: str = "") -> None:
        self.marker = marker
        self.name = ""
        self.named = 0
        """This many ranks have printed the name."""
        self.stack: dict[str, str] = {}
        """This holds each frame's line, with its source."""
        self.pieces: deque[str] = deque(maxlen=_OWED)
        """These came before the name: source lines, and the exception's module."""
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
        for index, part in enumerate(_FRAME.split(text)):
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
