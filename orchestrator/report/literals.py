"""Hide parts of a file that is shown for pasting, so that it stays valid and only its literals change."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from orchestrator.model.secrets import Replacement, replaced

HIDDEN = "***"

_BODY = r"""(?P<quote>\"\"\"|'''|"|')(?P<body>(?>\\.|(?!(?P=quote))[^\\])*+)(?P=quote)"""
_PYTHON = re.compile(
    rf"#(?P<comment>[^\n]*)|(?P<prefix>\b[rRbBuUfFtT]{{1,2}})?{_BODY}|(?<![\w.])(?P<number>\d+)(?![\w.])",
    re.DOTALL,
)
_TOML = re.compile(
    r"""#([^\n]*)|'''(.*?)'''|'([^'\n]*)'|\"\"\"((?:\\.|[^\\])*?)\"\"\"|"((?:\\.|[^"\\\n])*)\"""", re.DOTALL
)
_ESCAPE = re.compile(r"\\(?:x\w\w|u\w{4}|U\w{8}|N\{[^}\n]*\}|[0-7]{1,3}|.)|\{\{|\}\}", re.DOTALL)
_EXPANSION = r"\$+\{\w*\}?|\$+\(\w+\)|\$+\w+|\$+|`"
_SHELL = re.compile(
    rf"""(?<!\S)#(?P<comment>[^\n]*)|'(?P<single>[^']*)'|"(?P<double>(?>\\.|{_EXPANSION}|[^"\\])*+)"|{_EXPANSION}"""
    r"""|(?P<bare>(?:\\[^\n]|[^\s'"\\$`;&|<>()])+)""",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(rf"(?P<text>(?:\\.|[^\\$`])+)|{_EXPANSION}", re.DOTALL)


class Literal(NamedTuple):
    """A stretch of a file in which any text may stand."""

    start: int
    end: int
    kind: str
    """One of `string`, `comment`, `number`, and `word` for what a shell reads without quotes."""


def literals(text: str, language: str) -> list[Literal]:
    if language == "python":
        return list(_in_python(text))
    if language == "toml":
        return [
            Literal(*found.span(found.lastindex or 0), "comment" if found.lastindex == 1 else "string")
            for found in _TOML.finditer(text)
        ]
    if language == "sh":
        return list(_in_shell(text))
    return [
        Literal(*found.span("text"), "string") for found in _IN_DOUBLE_QUOTES.finditer(text) if found["text"]
    ]


def hidden_within(text: str, places: list[Literal], spans: Iterable[Replacement]) -> str:
    """Replace what these spans cover of the literals, and nothing else."""
    ends = [place.end for place in places]
    around = {
        inside: found.span()
        for found in _ESCAPE.finditer(text)
        for inside in range(found.start() + 1, found.end())
    }
    edits = []
    for span in spans:
        number = bisect_right(ends, span.start)
        while number < len(places) and (place := places[number]).start < span.end:
            start = max(around.get(span.start, span)[0], place.start)
            end = min(around.get(span.end, span)[1], place.end)
            is_whole = start <= span.start and span.end <= end
            new = span.text if is_whole else HIDDEN
            if place.kind == "number":
                edits += [Replacement(place.start, place.end, "0")] if is_whole else []
            elif start < end:
                # A shell would take the stars for a pattern.
                edits.append(
                    Replacement(start, end, f"'{new}'" if place.kind == "word" and "*" in new else new)
                )
            number += 1
    return replaced(text, edits)


def _in_python(text: str) -> Iterator[Literal]:
    for found in _PYTHON.finditer(text):
        if found["body"] is None:
            yield Literal(*found.span(found.lastgroup or 0), found.lastgroup or "")
        elif set(found["prefix"] or "") & set("fFtT"):
            yield from _between_fields(text, *found.span("body"))
        else:
            yield Literal(*found.span("body"), "string")


def _between_fields(text: str, start: int, end: int) -> Iterator[Literal]:
    depth, place = 0, start
    while place < end:
        if not depth and text[place : place + 2] in ("{{", "}}"):
            place += 1
        elif text[place] == "{":
            if not depth:
                yield Literal(start, place - text.endswith("\\N", start, place) * 2, "string")
            depth += 1
        elif text[place] == "}":
            depth, start = max(depth - 1, 0), place + 1
        place += 1
    if not depth:
        yield Literal(start, end, "string")


def _in_shell(text: str) -> Iterator[Literal]:
    kinds = {"comment": "comment", "single": "string", "bare": "word"}
    for found in _SHELL.finditer(text):
        if found.lastgroup == "double":
            parts = _IN_DOUBLE_QUOTES.finditer(text, *found.span("double"))
            yield from (Literal(*part.span(), "string") for part in parts if part["text"])
        elif found.lastgroup:
            yield Literal(*found.span(found.lastgroup), kinds[found.lastgroup])
