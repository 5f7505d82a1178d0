"""A terminal's output is cleaned into plain lines, each with the process that wrote it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.probe.logs.boxes import Box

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


class LogLine(NamedTuple):
    number: int
    writer: str
    """This is the prefix that a launcher gave the line, such as `[rank1]:`, if it has one."""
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
