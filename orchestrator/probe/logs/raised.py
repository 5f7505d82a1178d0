"""These types hold exceptions as a log shows them."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

NAME = r"[A-Za-z_][\w.<>]{0,200}"
ERROR_NAME = r"(?:[A-Za-z_][\w.<>]{0,200}?)?(?:Error|Exception|ExceptionGroup|Interrupt|Exit)"
"""This matches a name that can hardly be anything but an exception's."""

_HEADLINE = re.compile(rf"({NAME})(?::(?: (.*))?)?")
_MESSAGE_LINES = 60


class Relation(Enum):
    """A relation says how an exception is tied to the one printed before it."""

    NONE = auto()
    CAUSED = auto()
    """It was raised `from` that one."""
    DURING = auto()
    """It was raised while that one was being handled."""
    QUOTED = auto()
    """It was printed in that one's message, as when a worker's error is raised again in the parent."""
    MEMBER = auto()
    """It is the next member of a group."""


MARKERS = {
    "The above exception was the direct cause of the following exception:": Relation.CAUSED,
    "During handling of the above exception, another exception occurred:": Relation.DURING,
}


@dataclass
class StackEntry:
    path: str
    line: int
    function: str
    source: str = ""


@dataclass
class Raised:
    name: str
    message: list[str]
    """Nothing marks where a message ends, so lines after the first may be other output."""
    calls: list[StackEntry] = field(default_factory=list)
    link: Relation = Relation.NONE
    in_group: bool = False

    @property
    def printed(self) -> str:
        return f"{self.name}: " + "\n".join(self.message) if self.message else self.name

    @property
    def headline(self) -> str:
        return self.printed.partition("\n")[0]

    def continue_with(self, text: str) -> None:
        if self.message and len(self.message) < _MESSAGE_LINES:
            self.message.append(text)


def read_headline(text: str) -> Raised | None:
    """Return the exception in a line such as `KeyError: 'x'`."""
    if found := _HEADLINE.fullmatch(text):
        return Raised(found[1], [] if text == found[1] else [found[2] or ""])
    return None
