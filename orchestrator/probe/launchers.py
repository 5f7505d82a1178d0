"""The command line that starts a case, and the failures that its shell would hide."""

import base64
import json
import re
import shlex
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator.model.machine import Gpu
from orchestrator.model.recipe import Launch
from orchestrator.probe.records import Records

LOOPBACK = "127.0.0.1"
LOOPBACK_DEVICE = "lo" if sys.platform == "linux" else "lo0"

_given: set[int] = set()
_mutex = threading.Lock()

FILTERS = frozenset({"tee", "cat", "tail", "sed", "awk", "ts", "tr", "cut", "sort", "uniq", "nl", "gzip"})
"""Programs that read all their input, and whose exit code is not meant as a verdict on it."""
_SHELLS = ("sh", "bash")
_MAY_STOP_EARLY = frozenset({"head", "grep", "egrep", "rg", "less", "more"})
"""Programs that may close the pipe, which fails the one before them, or may be meant to judge its output."""
_PYTHON_INTO_FILTER = re.compile(
    r"\b(?:python|pytest|torchrun|accelerate|deepspeed)[^|\n]*\|&? *(tee|tail|cat)\b"
)
_MAY_HANDLE = re.compile(
    r"[|!`]|\$[?(]|(?<![&>])&(?![&>])|\b(?:if|while|until|make|xargs|(?:ba)?sh|source|trap)\b|\bset \+e"
)
"""Signs that shell code may look at an exit code, or may run other code that does."""
_COMMENT_OR_FILTER = re.compile(rf"^\s*#.*|(?<!\|)\|&? *(?:{'|'.join(FILTERS)}|head)\b", re.MULTILINE)
_HIDDEN = (
    "{case} exits with 0 after its Python has failed. That counts as a failure. "
    "Start the shell code with `set -e` and `set -o pipefail`, or put `|| true` after a step that may fail."
)
# Debian's sh has no pipefail.
_WITH_PIPEFAIL = 'command -v bash >/dev/null && exec bash -o pipefail -c "$0"; exec sh -o pipefail -c "$0"'


@contextmanager
def free_port() -> Iterator[int]:
    """Lend a port that is free now, and that no other probe of this process has been given."""
    with _mutex:
        port = None
        while port is None or port in _given:
            with socket.socket() as trial:
                trial.bind((LOOPBACK, 0))
                port = trial.getsockname()[1]
        _given.add(port)
    try:
        yield port
    finally:
        _given.discard(port)


def command_line(launch: Launch, port: int, gpus: Sequence[Gpu] | None) -> list[str]:
    """Return the words that start the case. `gpus` is None on a host whose GPUs firstbad does not assign."""
    words = [word.replace("{port}", str(port)) for word in launch.command]
    if launch.script is None:
        return with_pipefail(words)
    script = [f"./{launch.script}" if launch.script.startswith("-") else launch.script, *words]
    meeting = [f"--master_addr={LOOPBACK}", f"--master_port={port}"]
    match launch.launcher:
        case "python":
            return ["python", *script]
        case "pytest" | "unittest":
            return ["python", "-m", launch.launcher, *script]
        case "torchrun":
            nodes = ["--nnodes=1", f"--nproc_per_node={launch.nproc}"]
            return ["python", "-m", "torch.distributed.run", *nodes, *meeting, *script]
        case "deepspeed":
            # The node launcher, as `deepspeed --num_gpus` ignores CUDA_VISIBLE_DEVICES and reads /job/hostfile.
            slots = _deepspeed_slots(launch.nproc, gpus)
            world = base64.urlsafe_b64encode(json.dumps({"localhost": slots}).encode()).decode()
            return ["python", "-m", "deepspeed.launcher.launch", f"--world_info={world}", *meeting, *script]


def _deepspeed_slots(processes: int, gpus: Sequence[Gpu] | None) -> list[str]:
    """Return a GPU for each process. deepspeed joins them into a new CUDA_VISIBLE_DEVICES."""
    if gpus is None:
        return list(map(str, range(processes)))
    # CUDA reads the list as far as the first -1, whereas a repeated GPU makes it see none.
    return [gpus[rank].id if rank < len(gpus) else "-1" for rank in range(processes)]


def is_pytest(launch: Launch) -> bool:
    words = launch.command[:4] if launch.script is None else ()
    return launch.launcher == "pytest" or any(
        PurePosixPath(word).name == "pytest" and (n == 0 or words[n - 1] in ("-m", "run"))
        for n, word in enumerate(words)
    )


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


def shell_words(launch: Launch) -> list[str]:
    """Return what a shell is given, if a case is shell code: `-c` and the code, or a script; then the arguments."""
    words = list(launch.command) if launch.script is None else []
    if len(words) > 2 and PurePosixPath(words[0]).name in _SHELLS and words[1] == "-c":
        if not re.fullmatch(r"(?:(?:ba)?sh )?[\w./-]+\.sh", words[2]):
            return words[1:]
        words = words[2].split()
    if len(words) > 1 and PurePosixPath(words[0]).name in _SHELLS:
        return words[1:]
    return words if words and words[0].endswith(".sh") else []


def shell_code(launch: Launch, work: Path) -> str:
    """Return the text of the shell command or the shell script that a case is, if it is one."""
    match shell_words(launch):
        case ["-c", code, *_]:
            return code
        case [script, *_]:
            with suppress(OSError):
                return (work / script).read_text(errors="replace")
    return ""


@dataclass(frozen=True)
class HiddenFailure:
    status: int
    warning: str


def hidden_failure(launch: Launch, shell: str, records: Records, crash: int | None) -> HiddenFailure | None:
    """Return the failure of a Python whose exit code was dropped by a pipe, or by a shell that went on.

    `crash` is the signal of a Python that died, if the log shows one.
    """
    if launch.fail_on_text or not records.processes:
        return None
    last = records.processes[-1]
    if last.status and last.reader in FILTERS and not _readers(launch.command):
        return HiddenFailure(last.status, _HIDDEN.format(case=launch.case))
    if not shell or _MAY_HANDLE.search(_COMMENT_OR_FILTER.sub("", shell)):
        return None
    for process in records.processes:
        # A Python that outlives another may have started it, and expected the failure.
        is_child = any(
            other.started < process.started and other.last_event > process.last_event
            for other in records.processes
        )
        status = process.status or (-crash if crash and not process.exited else 0)
        if status and not is_child and not process.lost_its_reader:
            return HiddenFailure(status, _HIDDEN.format(case=launch.case))
    return None


def pipe_warning(launch: Launch, records: Records) -> str | None:
    """Return a warning if a command's exit code of 0 may not be that of its Python."""
    hiding = _readers(launch.command) & (FILTERS | _MAY_STOP_EARLY)
    if hiding and not needs_pipefail(launch.command):
        return (
            f"{launch.case} pipes into {min(hiding)}, which hides the exit code of the program before it. "
            "If that code matters, write to a file and read it afterwards."
        )
    if not launch.script and not launch.fail_on_text and records.processes and records.processes[-1].status:
        return (
            f"{launch.case} passes though its last Python has failed. "
            "Check that no `|| true` or the like hides the exit code."
        )
    return None


def pipe_warning_in_scripts(launch: Launch, work: Path) -> str | None:
    """Return a warning if a script or Makefile that the command runs has a pipe that hides Python's exit code."""
    words = re.findall(r"[\w./-]{1,200}", " ".join(launch.command))
    names = [word for word in words if word.endswith(".sh")] + ["Makefile"] * ("make" in words)
    for name in (name for name in names if (work / name).is_file()):
        text = (work / name).read_text(errors="replace").replace("\\\n", " ")
        if "pipefail" not in text and (found := _PYTHON_INTO_FILTER.search(text)):
            return f"{name} pipes into {found[1]}, which can hide an exit code. Put `set -o pipefail` before that."
    return None


def _readers(argv: Sequence[str]) -> set[str]:
    """Return the programs that a shell command pipes into. There are none if it sees to pipefail itself."""
    is_shell = len(argv) > 2 and PurePosixPath(argv[0]).name in _SHELLS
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
