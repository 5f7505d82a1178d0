"""Split an issue into its fenced blocks and the text between them, and set tracebacks apart."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

# What a terminal would hide or reorder, so that the script that is shown is the script that runs.
_UNSEEN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]"
)
_TEMPLATE_HINT = re.compile(r"^ {0,3}<!--.*?(?:-->|\Z)", re.MULTILINE | re.DOTALL)
_PRE = re.compile(r"^ *<pre>(?:<code[^<>]*>)?(.*?)(?:(?:</code>)?</pre>|\Z)", re.MULTILINE | re.DOTALL)
_FOLD = re.compile(r"</?(?:details|summary)(?: open)?>|<br ?/?>")
_LATE_FENCE = re.compile(r"^([ >]*+[^`\n](?>[^`\n]|`(?!``))*+)(```\w*) *$", re.MULTILINE)
_QUOTE = re.compile(r"^(?: {0,3}>(?!>>) ?)+", re.MULTILINE)
_TRACEBACK = re.compile(
    r'Traceback \(most recent call last\)|File "[^"]+", line \d|\.py", line \d+, in |^Cell In ?\[\d+\], line'
)
_TEST_REPORT = re.compile(r"=+ (?:FAILURES|ERRORS) =+$|_{3,} (?:ERROR |[Tt]est).* _{3,}$")
_RAISED = re.compile(r"\s*(?:\[rank\d+\]: *|E +)?(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Warning)(?::|$)")
_ANY_RAISED = re.compile(r"(?:\w+\.)*[A-Z]\w*[a-z](?:: \S|$)")
PROMPT = re.compile(r"\s*(?:>>>|In \[\d*\]:)(?: |$)")


@dataclass(frozen=True)
class Passage:
    text: str
    language: str | None = None
    """None outside a fence, and empty for a fence that names none."""
    heading: str = ""
    lead: str = ""
    """The line of text that comes just before a fence."""

    @property
    def lines(self) -> list[str]:
        """Return its lines, with each one that belongs to a traceback or an error left empty."""
        lines, is_inside, is_quoting = [], False, False
        for line in self.text.split("\n"):
            # pytest quotes the source of each call, up to the line that fails.
            is_quoting = (is_quoting or bool(_TEST_REPORT.match(line))) and not line.startswith("E  ")
            is_inside = (is_inside and not PROMPT.match(line)) or bool(_TRACEBACK.search(line))
            is_error = _RAISED.match(line) or (is_inside and _ANY_RAISED.match(line))
            lines.append("" if is_inside or is_error or is_quoting or line.startswith("E  ") else line)
            is_inside = is_inside and not is_error
        return lines

    @property
    def shows_error(self) -> bool:
        return "\n".join(self.lines) != self.text


def passages_of(text: str) -> Iterator[Passage]:
    """Yield the passages in order. Text outside fences is kept as typed, since it may be code or a log."""
    text = _UNSEEN.sub("", re.sub(r"\r\n?", "\n", text)).replace("\N{NO-BREAK SPACE}", " ")
    text = _PRE.sub(lambda found: f"```\n{html.unescape(found[1])}\n```", _TEMPLATE_HINT.sub("", text))
    text = _LATE_FENCE.sub(r"\1\n\2", _FOLD.sub("\n", text))
    lines, start, heading = text.split("\n"), 0, ""

    def between(end: int) -> Passage:
        return Passage(_QUOTE.sub("", "\n".join(lines[start:end])), heading=heading)

    # As HTML, a tag would swallow a fence that follows it with no empty line between.
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text):
        first, end = token.map or (0, 0)
        if token.type == "fence":
            yield (before := between(first))
            info, code = token.info.strip(), token.content
            if not re.fullmatch(r"[\w+-]*(?: \w+=.*)?", info):
                info, code = "", f"{info}\n{code}"
            if re.match(r"> (?:import|from) ", code):
                code = re.sub(r"(?m)^> ", ">>> ", code)
            lead = before.text.rstrip().rpartition("\n")[2]
            yield Passage(code, info.partition(" ")[0].lower(), heading, lead)
            start = end
        # A single # is as often a comment in code that has no fence.
        elif token.type == "heading_open" and token.markup.startswith("##"):
            yield between(first)
            start, heading = first, lines[first]
    yield between(len(lines))
