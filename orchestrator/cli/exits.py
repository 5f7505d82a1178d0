"""Define the exit codes, the version of the JSON that commands print, and how a command says why it stopped."""

import json
import sys
import threading
from collections.abc import Callable
from enum import IntEnum

SCHEMA = 1

interrupted = threading.Event()
"""Set on Ctrl-C, so that other threads can see it. Only the main thread gets the signal."""
answer_so_far: list[Callable[[str], None]] = []
"""A command that has an answer before it ends puts here the function that prints it, with why it stopped."""


class Exit(IntEnum):
    OK = 0
    FAILING = 1
    BAD_INPUT = 2
    NO_ANSWER = 3
    INCOMPLETE = 4
    INTERRUPTED = 130


def say_error(message: str, *, shown: bool = False) -> None:
    """Print why a command stopped early, and with `--json` its JSON. This needs no library to have loaded."""
    if not shown:
        print(message, file=sys.stderr, flush=True)  # noqa: T201
    options = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    if answer_so_far:
        answer_so_far.pop()(message.removeprefix("error: "))
    elif "--json" in options:
        fields = {
            "schema": SCHEMA,
            "error": message.removeprefix("error: "),
            "unfinished": interrupted.is_set(),
            "probes": [],
        }
        print(json.dumps(fields), flush=True)  # noqa: T201
