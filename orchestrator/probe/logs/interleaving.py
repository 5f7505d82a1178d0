"""The error line of ranks that wrote to one stream at once.

Before Python 3.13 the name, the colon, the message and the newline are separate writes, so two ranks can
give `KeyErrorKeyError: : 'x''x'`, with pieces of a slower rank's stack anywhere between.
"""

import re
from collections.abc import Iterable

from orchestrator.probe.logs.raised import Raised

_FILLER = " :^~"
_NAME = re.compile(r"[A-Z]\w{0,80}?(?:Error|Exception)(?![a-z]{2,}\()|Exception")
_STACK = re.compile(r' *File "[^"]*", line \d+.*|Traceback \(most recent call last\):')
_DOUBLED = re.compile(r"(?:[\w.]{0,200}\.)?([A-Z]\w{0,80}?Error)(?:: )?\1")


def is_doubled(text: str) -> bool:
    found = _DOUBLED.match(text)
    return found is not None and (": : " in text or f"{found[1]}{found[1]}" in text)


def untangle(texts: Iterable[str], sources: set[str], writers: int) -> Raised | None:
    """The exception whose name is in the first of these lines, if there is one.

    `sources` are the source lines seen so far, which the slower ranks have yet to print.
    """
    known = sorted(sources, key=len, reverse=True)
    lines = (_without_stack(text, known) for text in texts)
    first = next(lines)
    found = _NAME.search(first)
    if found is None or not re.fullmatch(r"[\w.]*", first[: found.start()].strip(_FILLER)):
        return None
    name = found[0]
    module = re.escape(first[: found.start()].strip(_FILLER).partition(".")[0])
    names = re.compile(rf"{module}[\w.]{{0,200}}?(?:{name}|$)|{name}" if module else name)
    rest = first[found.end() :]
    has_message = False
    for line in (rest, *lines):
        for piece in names.split(line):
            has_message = has_message or piece.lstrip(" ^~").startswith(":")
            if has_message and piece.strip(_FILLER + "."):
                return Raised(name, [_once(piece.strip(_FILLER), writers)])
    return Raised(name, [])


def _without_stack(text: str, sources: list[str]) -> str:
    text = _STACK.sub("", text)
    for _ in range(2):
        text = text.rstrip(" ^~")
        source = next((source for source in sources if text.endswith(source)), "")
        text = text.removesuffix(source)
    return text


def _once(text: str, writers: int) -> str:
    repeated = re.fullmatch(rf"(.{{3,}}?)(?:[{_FILLER}]{{0,200}}\1){{1,{writers - 1}}}", text)
    return repeated[1] if repeated else text
