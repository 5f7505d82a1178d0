"""This module recognises a fault of the host that a program started by the reproducer has met.

The reproducer then fails with only an exit code to show, and the cause is in the other program's own words.
"""

import re
from collections.abc import Sequence

from orchestrator.model.signature import Signature
from orchestrator.probe.logs.trouble import trouble

_REACH = 20
"""Only this many last lines are read."""
_OF_A_CHILD = re.compile(r"CalledProcessError|returncode|(?i:exit (?:code|status))|\*\*\* .*Error \d")
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_AFTER_A_LOST_WRITE = re.compile(r"(?:Assertion|FileNotFound|EOF|OS)Error")
_NOT_FOUND = re.compile(
    r"^\S*sh: (?:line )?(?:\d+: )?([\w./+-]+): (?:command )?not found"
    r"|^(?:g?make(?:\[\d+\])?|\S*env): ['‘]?([\w./+-]+)['’]?: (?:No such file or directory|Command not found)"
)
_NOT_STARTED = re.compile(
    r"FileNotFoundError: .*No such file or directory: '((?:/(?:usr|opt|bin)/(?!.*-packages/)\S*?)?[\w.+-]+)'"
)


def child_trouble(signature: Signature, said: Sequence[str], expect: str | None) -> str | None:
    """Return a sentence, if the lines before this failure show that it is the host's. `expect` overrides that."""
    if signature.kind == "timeout" or (expect and signature.matches(expect)):
        return None
    starting = any(frame.function == "_execute_child" for frame in signature.frames[-1:])
    if starting and (found := _NOT_STARTED.search(signature.printed)):
        return _missing(found[1])
    said = said[-_REACH:]
    if expect and any(re.search(expect, line) for line in said):
        return None
    # A program that went on for long has survived its complaint, unless that left a file missing or short.
    of_a_child = _OF_A_CHILD.search("\n".join([signature.printed or signature.text, *said[-1:]]))
    last = said[-3:] if of_a_child else said[-1:] if signature.kind == "exit" else []
    earlier = said if last or _AFTER_A_LOST_WRITE.match(signature.text) else []
    for line in (*reversed(last), *filter(_FULL_DISK.search, earlier)):
        if found := _NOT_FOUND.match(line):
            return _missing(found[1] or found[2])
        if sentence := trouble(Signature("exit", line, line), None):
            return sentence
    return None


def _missing(program: str) -> str:
    if in_venv := re.fullmatch(r"[\w./-]*venv/bin/(.+)", program):
        return f"{program} was not found, as a probe has a venv of its own. Write just `{in_venv[1]}`."
    return (
        f"The program {program} was not found. Install it, or add the package that provides it with --with. "
        f"If a version is to blame for that, search with --expect {program}."
    )
