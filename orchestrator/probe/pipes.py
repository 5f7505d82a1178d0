"""A shell gives a pipe the exit code of its last program, so `train | tee log` would always pass."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

FILTERS = frozenset({"tee", "cat", "tail", "sed", "awk", "ts", "tr", "cut", "sort", "uniq", "nl", "gzip"})
"""These read all their input, and their exit code is not meant as a verdict on it."""
_MAY_STOP_EARLY = frozenset({"head", "grep", "egrep", "rg", "less", "more"})
"""These may close the pipe, which fails the program before them, or may be meant to judge its output."""
# Debian's sh has no pipefail.
_WITH_PIPEFAIL = 'command -v bash >/dev/null && exec bash -o pipefail -c "$0"; exec sh -o pipefail -c "$0"'


def with_pipefail(argv: Sequence[str]) -> list[str]:
    """Return a shell command that fails if any program of a pipe does, where its pipes only pass output on."""
    if not needs_pipefail(argv):
        return list(argv)
    if argv[0] == "sh" and len(argv) == 3:
        return ["sh", "-c", _WITH_PIPEFAIL, argv[2]]
    return ["bash", "-o", "pipefail", *argv[1:]]


def needs_pipefail(argv: Sequence[str]) -> bool:
    readers = _readers(argv)
    return bool(readers) and readers <= FILTERS


def hiding_program(argv: Sequence[str]) -> str | None:
    """Return a program that hides the exit code of the one before it, in a command that we leave as it is."""
    hiding = _readers(argv) & (FILTERS | _MAY_STOP_EARLY)
    return min(hiding) if hiding and not needs_pipefail(argv) else None


def _readers(argv: Sequence[str]) -> set[str]:
    """Return the programs that a shell command pipes into. There are none if it sees to pipefail itself."""
    is_shell = len(argv) > 2 and PurePosixPath(argv[0]).name in ("sh", "bash")
    if not is_shell or not re.fullmatch(r"-\w*c", argv[1]) or "pipefail" in argv[2]:
        return set()
    lexer = shlex.shlex(argv[2], punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = [*lexer, ""]
    except ValueError:
        return set()
    found = set()
    for word, program, option in zip(words, words[1:], words[2:], strict=False):
        if word in ("|", "|&"):
            name = PurePosixPath(program).name
            drops_lines = name == "grep" and re.fullmatch(r"-[Ei]*v[Ei]*", option)
            found.add("sed" if drops_lines else name)
    return found
