"""Put the agent into a probe's scratch folder, and read its records from there afterwards."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, repeat
from pathlib import Path

from orchestrator.model.checks import Scope
from orchestrator.model.normalise import frame_path
from orchestrator.model.plain import digest
from orchestrator.model.secrets import Secrets
from orchestrator.model.signature import Frame
from orchestrator.probe.agent.journal import CUT, END, FIELD, VARIABLE
from orchestrator.probe.logs.endings import main_stack
from orchestrator.system import folders
from orchestrator.system.snapshots import file_hash

_SOURCE = Path(__file__).with_name("agent")
_FIELDS = {
    "result": ("word", "word", "name", "name"),
    "enter": ("word", "name"),
    "leave": ("name",),
    "again": ("name",),
    "exit": ("word", "word"),
    "captured": ("name",),
    "handles": (),
    "says": (),
}
"""The first fields of each event that holds the reproducer's text: a word of the agent's, or a check's name."""


@dataclass(frozen=True)
class Recorded:
    """The result of one check, in one run."""

    time: float
    outcome: str
    """`passed`, `skipped`, `xfailed` or `failed`."""
    kind: str
    """`test`, `subtest` or `group`; `crash` for a test whose worker died; or `echo` for a failure that
    repeats another, as that of a test whose subtests failed does."""
    name: str
    parent: str = ""
    title: str = ""
    summary: str = ""
    text: str = ""


@dataclass
class RunnerRecord:
    """One run of pytest or unittest, in one process."""

    runner: str
    rank: str
    last_event: float
    results: list[Recorded] = field(default_factory=list)
    under_way: dict[str, str] = field(default_factory=dict)
    """The checks that were entered and never left, outermost first. Each has its kind."""
    planned: int = 0
    started: int = 0
    is_worker: bool = False
    reported: bool = False
    gave_up: bool = False
    left_unseen: bool = False
    """Whether it gave up before it had found all the tests or subtests that there are."""
    names_passes: bool = True


@dataclass(frozen=True)
class ExitRecord:
    """The end of one Python process that was not killed."""

    ended: float
    started: float
    rank: str
    traceback: str
    """Empty unless an exception ended it."""


@dataclass(frozen=True)
class ExitCall:
    """The last place from which one process asked to exit with a failing code."""

    time: float
    code: int | None
    """None if no call was seen, and the frames only tell where the script ended."""
    rank: str
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class GpuRecord:
    """The last that is known of which GPUs one process was told to use."""

    exited: bool
    visible: str
    driver: str
    """The path of the GPU driver's library, if the process had loaded one when it exited."""


@dataclass
class ProcessRecord:
    """What one Python process, with any copies that it forked, witnessed of itself."""

    executable: str = ""
    is_foreign: bool = False
    """Whether it is not the environment's own Python."""
    main: str = ""
    imports: dict[str, str] = field(default_factory=dict)
    """The lock's modules that it looked for. One that was found outside what is installed has its file."""
    ran_tests: bool = False
    status: int = 0
    """Its failing exit code, if that is known. It is 1 after an exception, or if it reported failing tests."""
    reader: str = ""
    """If it failed with its output in a pipe, this program was reading that."""
    exited: bool = False
    """Whether it came to its end, and was not killed."""
    lost_its_reader: bool = False
    """Whether it ended because a program such as `head` had read enough."""
    started: float = 0.0
    last_event: float = 0.0


@dataclass
class Worker:
    """One process, forked or not, as a part of a job that may have several."""

    pid: int
    parent: int
    started: float
    rank: int | None = None
    joined: bool = False
    """Whether it was seen to join a process group. A rank's children inherit its variables, and do not."""
    left: bool = False
    """Whether it left its group, or came to its end."""
    stack: tuple[Frame, ...] = ()
    """Where its main thread was at the time limit, or when its launcher ended it."""
    traceback: str = ""
    """The exception that ended it."""
    handled: str = ""
    """The exception that was on its way up when it exited, or began to clean up."""
    exit_call: ExitCall | None = None
    says: str = ""
    """The message that it gave to `sys.exit`."""


@dataclass(frozen=True)
class Records:
    runs: tuple[RunnerRecord, ...] = ()
    exits: tuple[ExitRecord, ...] = ()
    captured: dict[str, str] = field(default_factory=dict)
    """For each failed check, this is the end of the error output that was kept from the log."""
    gpus: tuple[GpuRecord, ...] = ()
    processes: tuple[ProcessRecord, ...] = ()
    """In the order in which they ended."""
    exit_calls: tuple[ExitCall, ...] = ()
    workers: tuple[Worker, ...] = ()
    """In the order in which they started."""
    uses: tuple[tuple[str, str], ...] = ()
    """In order, each path that a process `reads`, `writes` or `lists`, and each word of a command that it `runs`."""


def install_agent(
    scratch: Path,
    scope: Scope,
    variables: Mapping[str, str],
    modules: Iterable[str],
    cache: Path | None = None,
) -> dict[str, str]:
    """Put the agent into the scratch folder, and return the probe's variables with the one that names it.

    It records where these top-level modules are imported from. A probe that can see the `cache` gets a link to a
    copy there, so that each Python compiles the agent only once.
    """
    (folder := scratch / "agent").mkdir()
    if cache:
        shared = folders.resolver_folder(cache) / "projects" / f"agent-{_source_hash()}"
        (folder / "_firstbad_agent").symlink_to(folders.made_once(shared, _copy_agent))
    else:
        _copy_agent(folder / "_firstbad_agent")
    shutil.copy(_SOURCE / "sitecustomize.py", folder)
    (folder / "records").mkdir()
    (folder / "stacks").mkdir()
    (folder / "modules").write_text(" ".join(modules), encoding="utf-8")
    parts = (["keep_going"] if scope.keep_going else [], scope.only, scope.without)
    (folder / "scope").write_bytes(END.join(map(FIELD.join, parts)).encode())
    return {**variables, VARIABLE: str(folder)}


def _copy_agent(to: Path) -> None:
    shutil.copytree(_SOURCE, to, ignore=shutil.ignore_patterns("__pycache__", "sitecustomize.py"))


@cache
def _source_hash() -> str:
    return digest({file.name: file_hash(file) for file in _SOURCE.glob("*.py")})[:16]


def read_records(scratch: Path, secrets: Secrets) -> Records:
    """Return what the agent recorded, with secrets hidden. There is nothing if it failed in any process."""
    hide: dict[str, Callable[[str], str]] = {
        "word": str,
        "name": cache(secrets.hide_by_name),
        "text": cache(lambda text: secrets.hide(text).replace(CUT, "")),
    }
    runs: list[RunnerRecord] = []
    exits: list[ExitRecord] = []
    captured: dict[str, str] = {}
    processes: dict[str, ProcessRecord] = {}
    gpus: dict[Path, GpuRecord] = {}
    exit_calls: dict[Path, ExitCall] = {}
    workers: dict[Path, Worker] = {}
    uses: list[tuple[float, str, str]] = []
    try:
        for file in sorted((scratch / "agent" / "records").iterdir()):
            process = processes.setdefault(file.name.partition("-")[0], ProcessRecord())
            for time, kind, fields in _events(file, hide):
                if kind == "uses":
                    uses.append((time, fields[0], fields[1]))
                    continue
                if kind == "process":
                    dump = hide["text"](
                        (scratch / "agent" / "stacks" / file.name).read_text(errors="replace")
                    )
                    pid = int(file.name.partition("-")[2])
                    workers[file] = Worker(pid, int(fields[0]), time, stack=main_stack(dump))
                    continue
                if file in workers and _worked(workers[file], time, kind, fields):
                    continue
                if _witnessed(process, time, kind, fields):
                    continue
                if kind == "broken":
                    return Records()
                if kind == "exit":
                    exits.append(ExitRecord(time, float(fields[0]), fields[1], fields[2]))
                elif kind == "exiting":
                    exit_calls[file] = _exit_call(time, *fields)
                elif kind == "captured":
                    captured[fields[0]] = fields[1]
                elif kind == "gpus":
                    gpus[file] = GpuRecord(fields[0] == "1", fields[1], fields[2])
                elif kind == "run":
                    runs.append(RunnerRecord(fields[0], fields[1], time))
                else:
                    _apply(runs[-1], time, kind, fields)
    except (OSError, ValueError, IndexError, TypeError):
        return Records()  # The reproducer has cleared or damaged them.
    in_order = tuple(sorted(processes.values(), key=lambda record: record.last_event))
    return Records(
        tuple(runs),
        tuple(sorted(exits, key=lambda record: record.ended)),
        captured,
        tuple(gpus.values()),
        processes=in_order,
        exit_calls=tuple(sorted(exit_calls.values(), key=lambda call: call.time)),
        workers=tuple(sorted(workers.values(), key=lambda worker: worker.started)),
        uses=tuple((use, text) for _, use, text in sorted(uses)),
    )


def _exit_call(time: float, code: str, rank: str, *calls: str) -> ExitCall:
    places = (call.rsplit("\t", 2) for call in calls)
    frames = (
        Frame(frame_path(path), int(line) if line.isdigit() else 0, name) for path, line, name in places
    )
    return ExitCall(time, int(code) if code else None, rank, tuple(frames))


def _events(file: Path, hide: Mapping[str, Callable[[str], str]]) -> Iterator[tuple[float, str, list[str]]]:
    # What follows the last separator is an event that was being written when the process died.
    for event in file.read_bytes().split(END.encode())[:-1]:
        time, kind, *fields = event.decode(errors="replace").split(FIELD)
        if kind in _FIELDS:
            roles = chain(_FIELDS[kind], repeat("text"))
            fields = [hide[role](text) for role, text in zip(roles, fields, strict=False)]
        yield float(time), kind, fields


def _worked(worker: Worker, time: float, kind: str, fields: list[str]) -> bool:
    """Apply an event to its worker, and return whether it concerns nothing else."""
    match kind, fields:
        case "rank", [rank, joined]:
            worker.rank, worker.joined, worker.left, worker.handled = int(rank), joined == "1", False, ""
        case "obeys", []:
            worker.exit_call = None
        case "leaves", []:
            worker.left = True
        case "handles", [traceback]:
            worker.handled = traceback
        case "says", [message]:
            worker.says = message
        case "exit", [_, _, traceback]:
            worker.left, worker.traceback = True, traceback
            return False
        case "exiting", _:
            # multiprocessing catches an exit, and makes another with the same code.
            call = _exit_call(time, *fields)
            if not worker.exit_call or call.code not in (None, worker.exit_call.code):
                worker.exit_call = call
            return False
        case _:
            return False
    return True


def _witnessed(process: ProcessRecord, time: float, kind: str, fields: list[str]) -> bool:
    """Apply an event to its process, and return whether it concerns nothing else."""
    process.last_event = max(process.last_event, time)
    match kind, fields:
        case "python", [foreign, executable]:
            process.is_foreign, process.executable, process.started = foreign == "1", executable, time
        case "main", [path]:
            process.main = path
        case "import", [module, file]:
            process.imports[module] = file
        case "failed", [status, reader]:
            process.status, process.reader = int(status), reader
        case "exit", [_, _, traceback]:
            process.exited, process.lost_its_reader = True, "\nBrokenPipeError" in traceback
            return False
        case _:
            process.ran_tests |= kind == "run"
            return False
    return True


def _apply(run: RunnerRecord, time: float, kind: str, fields: list[str]) -> None:
    run.last_event = time
    match kind, fields:
        case "result", _:
            run.results.append(Recorded(time, *fields))
        case "enter", [check, name]:
            run.under_way[name] = check
            run.started += check == "test"
        case "leave", [name]:
            run.under_way.pop(name, None)
        case "again", [name]:
            while run.results and name in (run.results[-1].name, run.results[-1].parent):
                run.results.pop()
        case "planned", [count]:
            run.planned += int(count)
        case "gave up", [unseen]:
            run.gave_up, run.left_unseen = True, unseen == "1"
        case "worker", []:
            run.is_worker = True
        case "reported", []:
            run.reported = True
        case "unnamed", []:
            run.names_passes = False
