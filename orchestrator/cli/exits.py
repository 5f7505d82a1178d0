"""Define the exit codes, and the version of the JSON that commands print."""

import threading
from enum import IntEnum

SCHEMA = 1

interrupted = threading.Event()
"""This is set on Ctrl-C, so that other threads can see it. Only the main thread gets the signal."""


class Exit(IntEnum):
    OK = 0
    FAILING = 1
    BAD_INPUT = 2
    NO_ANSWER = 3
    INCOMPLETE = 4
    INTERRUPTED = 130
