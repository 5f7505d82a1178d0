"""Find the line at which shell code gave up, so that two silent exits are not taken for one failure.

Debian's sh cannot tell its line, so the code runs again in bash. That run gives only the place, and no verdict.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from orchestrator.model.plain import digest
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import SHELL, Frame, Statement
from orchestrator.probe.launchers import needs_pipefail, shell_words
from orchestrator.probe.logs.endings import is_complaint

_SAY = (
    '((BASH_SUBSHELL)) || printf "\\036%s\\037%s\\037%s\\037%s\\036\\n" '
    '"${BASH_SOURCE-}" "$LINENO ${BASH_LINENO[*]-}" "${FUNCNAME[*]-}" "$BASH_COMMAND" >&19'
)
_TRACE = f"exec 19>&2; set -T; trap {shlex.quote(_SAY)} DEBUG; "
_SOURCE = '. "$0" "$@"'
_STEP = re.compile("\036([^\036\037]*)\037([\\d ]+)\037([^\036\037]*)\037([^\036\037]*)\036")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


def with_shell_place(first: Result, launch: Launch, code: str, run: Callable[[Launch], Result]) -> Result:
    """Add the shell's stack to an exit that nothing else tells from another. `code` is the case's shell code."""
    error, steps = first.signature, _COMMENT.sub("", code).strip()
    if not error or error.kind != "exit" or error.frames or not re.search(r"[;\n]|&&|\|\|", steps):
        return first
    if is_complaint(error.printed) and len(re.findall(r"\bexit\b", steps)) < 2:
        return first
    words = shell_words(launch)
    script = "" if words[0] == "-c" else words[0]
    if script:
        start = "set -e; " * bool(re.match(r"#!\S+ -\w*e", code)) + _TRACE + _SOURCE
    else:
        start, words = "set -o pipefail; " * needs_pipefail(launch.command) + _TRACE + code, words[2:]
    command = ("bash", "-c", start, *words)
    again = run(replace(launch, command=command, pass_on=None, fail_on_text=None, measure=None))
    if not again.signature or again.signature.text.partition(":")[0] != error.text.partition(":")[0]:
        return first
    return replace(first, signature=replace(error, frames=_stack(again.log, script, code)))


def _stack(log: str, script: str, code: str) -> tuple[Frame, ...]:
    found = _STEP.findall(log)
    steps = [step for source, *step in found if not script or (source == script and step[2] != _SOURCE)]
    # While a trap cleans up, bash goes on naming the last command of its own code.
    firsts = [next(alike) for _, alike in groupby(steps, key=lambda step: step[2])]
    if not firsts:
        return ()
    lines, (numbers, functions, _) = code.split("\n"), firsts[-1]
    marks = " ".join(digest(line.strip())[:6] for line in lines)
    names = [*(name for name in functions.split() if name != "source"), "<module>"]
    frames = []
    for number, name in zip(numbers.split(), names, strict=False):
        # A line may hold several commands, so it also counts how many of those have run.
        along = len({command for stack, _, command in firsts if stack.split()[0] == number})
        if 0 < int(number) <= len(lines):
            statement = Statement(marks, int(number) - 1, along)
            frames.append(Frame(script.removeprefix("./") or SHELL, int(number), name, statement=statement))
    return tuple(reversed(frames))
