"""Exit codes, and the version of the JSON that commands print."""

import threading
from enum import IntEnum

SCHEMA = 1

interrupted = threading.Event()
"""Set on Ctrl-C, which only the main thread hears of."""


class Exit(IntEnum):
    OK = 0
    FAILING = 1
    BAD_INPUT = 2
    NO_ANSWER = 3
    INCOMPLETE = 4
    INTERRUPTED = 130
