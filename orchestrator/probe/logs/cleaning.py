"""Clean a terminal's output into plain lines, each with the process that wrote it, and tell which are noise."""

import re
from collections.abc import Iterator
from typing import NamedTuple

HEADER = "Traceback (most recent call last):"

# Every later pattern sees lines no longer than this, which keeps the whole reading linear.
_LONGEST = 2000

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][A-Z0-9])|[\x00\x08]")
_RANK = r"\[(?:rank|default) ?\d{1,6}\]:"
_GLUED = re.compile(
    rf"(?:{_RANK} ?){{0,2}}(?:(?:Original |\+ Exception Group )?{re.escape(HEADER)}"
    r"|Fatal Python error: |terminate called )"
)
_CI_STAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ")
_LABEL = re.compile(
    rf"(?:{_RANK} ?"
    r"|\[\d+,\d+\]<std(?:out|err)>: ?"  # mpirun --tag-output
    r"|\([\w .]{0,60}pid=\d+[^()]{0,60}\) ?"  # Ray, vLLM
    r"|INTERNALERROR> ?)+"  # pytest
)
# `srun --label` and pdsh write "3: " or "node7: ", which only a traceback behind it tells from ordinary text.
_PLAIN_LABEL = rf"(?m)^ {{0,4}}([\w.-]{{1,60}}): +(?:{_RANK} +)?"
_LABELLED_HEADER = re.compile(_PLAIN_LABEL + re.escape(HEADER))
_LABELLED_FRAME = re.compile(_PLAIN_LABEL + 'File "')

COLUMNS = 200
"""A probe is told that its terminal has this width."""

_WIDEST_BOX = 100
_PLACE = re.compile(r"(.+):(\d+) ?in ?(\S+)")
_SOURCE = re.compile(r"❱ +\d+ (.*)")
_NOT_A_PLACE = (" ", "❱", "╭", "│", "╰")
_MOST_ROWS = 10

_NOISE = re.compile(
    r"""
    \w*Warning:\  | ^\s*(?:warnings\.)?warn\( | ^(?i:warning)\b
    | \d%\| | \d(?:it/s|s/it)\b | \?it/s                                   # progress bars
    | ^\[?[IW]\d{3,4}\ \d\d:\d\d | \[(?:INFO|DEBUG|WARNING)\] | ^(?:INFO|DEBUG)\b
    | torch[./]distributed[./](?:elastic|run) | \[launch\.py:\d+ | ^\*{20} | ^Setting\ OMP_NUM_THREADS
    | \[Gloo\]\ Rank | connected\ peer\ ranks
    | ^make(?:\[\d+\])?:\  | ^nox\ >\  | ^srun:\  | ^Extension\ modules:
    | ^Exception\ (?:ignored|in\ thread) | ^Error\ in\ atexit | ^Process\ [\w:-]+:$
    """,
    re.VERBOSE,
)
_LOGGED = re.compile(
    r"^\[?(?:\d{4}[-/]\d\d[-/]\d\d[ T_]|\d\d/\d\d/\d{4} |[EF]\d{3,4} )\d\d:\d\d|^\[?(?:ERROR|CRITICAL)[:\] ]"
)


class LogLine(NamedTuple):
    number: int
    writer: str
    """The prefix that a launcher gave the line, such as `[rank1]:`, if it has one."""
    text: str


def clean(log: str) -> list[LogLine]:
    """Return the lines that say something, without colours, rank prefixes or rich's boxes."""
    log = _ESCAPE.sub("", log).replace("\r\n", "\n").replace("\r", "\n")
    labels = set(_LABELLED_HEADER.findall(log)) & set(_LABELLED_FRAME.findall(log))
    lines: list[LogLine] = []
    boxes: dict[str, Box] = {}
    last: dict[str, int] = {}
    for raw in log.split("\n"):
        writer, rest = _unlabel(raw, labels)
        for piece in _unglue(rest):
            own, text = _unlabel(piece[:_LONGEST], set())
            own = own or writer
            box = boxes.get(own)
            if text.startswith("╭─") and HEADER[:-1] in text:
                boxes[own], text = Box(len(text.rstrip())), HEADER
            elif box and not box.closed:
                text = box.inside(text)
            elif box and (more := box.continued(text)):
                begun = lines[last[own]]
                lines[begun.number], text = begun._replace(text=(begun.text + more)[:_LONGEST]), ""
            elif box and box.ended:
                del boxes[own]
            if text := text.rstrip():
                last[own] = len(lines)
                lines.append(LogLine(len(lines), own, text))
    return lines


def by_writer(lines: list[LogLine]) -> list[list[LogLine]]:
    """Return each process's own lines: the ranks in order, then whatever has no prefix."""
    streams: dict[str, list[LogLine]] = {}
    for line in lines:
        streams.setdefault(line.writer, []).append(line)
    return [streams[writer] for writer in sorted(streams, key=lambda name: (not name, len(name), name))]


def _unlabel(text: str, labels: set[str]) -> tuple[str, str]:
    if stamp := _CI_STAMP.match(text):
        text = text[stamp.end() :]
    writer = ""
    if labels:
        label, colon, rest = text.partition(":")
        if colon and label.strip() in labels:
            writer, text = label.strip(), rest.removeprefix(" ")
    if found := _LABEL.match(text, 0, _LONGEST):
        writer, text = writer + found[0].strip(), text[found.end() :]
    return writer, text


def _unglue(text: str) -> Iterator[str]:
    """A progress bar leaves no newline, so a traceback or a crash may start in the middle of a line."""
    start = 0
    for found in _GLUED.finditer(text):
        if text[start : found.start()].strip(" |"):
            yield text[start : found.start()]
            start = found.start()
    yield text[start:]


class Box:
    """One of rich's boxed tracebacks, read by rows from under its top edge to the end of the message's first line.

    rich wraps a long path within the box, and a long message below it.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.closed = False
        """Whether its bottom edge has come."""
        self.ended = False
        self._rows: list[str] = []

    def inside(self, text: str) -> str:
        """Return the plain line that this row completes, or nothing."""
        if not text.startswith("│"):
            self.closed = text.startswith("╰─")
            if self.closed:
                self._rows = []
            return "" if self.closed else text
        row = text[2:].rstrip().removesuffix("│").rstrip()
        broken_at_a_space = bool(self._rows) and row.startswith(" in")
        if (
            not row
            or (row.startswith(_NOT_A_PLACE) and not broken_at_a_space)
            or len(self._rows) > _MOST_ROWS
        ):
            self._rows = []
            source = _SOURCE.fullmatch(row)
            return "    " + source[1].strip("│ ") if source else ""
        self._rows.append(row if len(row) >= self.width - 4 else row + " ")
        place = _PLACE.fullmatch("".join(self._rows).rstrip())
        if not place:
            return ""
        self._rows = []
        return f'  File "{place[1]}", line {place[2]}, in {place[3]}'

    def continued(self, text: str) -> str:
        """Return what this row adds to the message's first line, if it was wrapped from it."""
        self._rows.append(text)
        if len(self._rows) == 1 and text.strip():
            return ""
        previous = self._rows[-2] if text.strip() and len(self._rows) <= _MOST_ROWS else ""
        # A row keeps the space at which it was wrapped, unless it is full.
        if previous.endswith(" ") and len(previous) + len(text.split()[0]) > self.width:
            return " " + text.rstrip()
        if len(previous) == (COLUMNS if self.width == _WIDEST_BOX else self.width):
            return (" " if " " in previous else "") + text.rstrip()
        self.ended = True
        return ""


def is_noise(text: str) -> bool:
    """Return whether this is a warning, a progress bar, or a launcher's or the interpreter's own remark."""
    return bool(_NOISE.search(text))


def is_logged(text: str) -> bool:
    """Return whether this starts a logger's record."""
    return bool(_LOGGED.match(text))
