"""Exceptions, for the failures that are not outcomes."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FirstbadError(Exception):
    """Every exception that firstbad raises on purpose derives from this one."""


class BadInput(FirstbadError):
    """The user asked for something that cannot be. The message says what to change."""


class Trouble(FirstbadError):
    """Something failed on our side: network, disk, engine or host. It is never evidence."""

    def __init__(self, reason: str = "", log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class Uninstallable(FirstbadError):
    """A cell cannot be installed: a conflict, no wheel, or a failed build."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class Unmet(FirstbadError):
    """No host has what a cell needs, such as a GPU, a driver or an interpreter."""


class Cancelled(FirstbadError):
    """The work was stopped because its result is no longer wanted."""


class Declined(FirstbadError):
    """The user said no to a large download."""


@contextmanager
def at(*places: object) -> Iterator[None]:
    """Put a place, such as an option, or a file and a key, in front of the message of any BadInput."""
    try:
        yield
    except BadInput as error:
        raise BadInput(": ".join(map(str, (*places, error)))) from None


def nearest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, with a leading space, or else nothing."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""


def root_cause(error: BaseException) -> str:
    """Return the first line of the innermost error, which says what went wrong with a connection."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error).partition("\n")[0].partition(" for url")[0] or type(error).__name__
