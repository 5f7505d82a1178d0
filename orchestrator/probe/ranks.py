"""Find the first failure among a job's processes, and the place at which a job hangs.

When one rank fails or stalls, the others fail too, in words that are the same whatever the cause. The launcher then
ends them all, and which of them it reports is a race.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from orchestrator.model.signature import Frame, Signature
from orchestrator.probe.logs.cleaning import LogLine, clean
from orchestrator.probe.logs.endings import child_status, exit_signature, is_complaint, remarks
from orchestrator.probe.logs.exceptions import (
    AGENT,
    ECHO,
    PEER_LATE,
    Raised,
    Relation,
    frames_of,
    signature_of,
)
from orchestrator.probe.logs.root import own_lines
from orchestrator.probe.logs.tracebacks import read_tracebacks
from orchestrator.probe.recorded import uncaught
from orchestrator.probe.records import ExitRecord, Records, Worker

_WAITS_FOR_RANKS = ("torch/distributed/", "torch/nn/parallel/", "torch/autograd/", "deepspeed/comm/")
_WAITS_FOR_PROCESSES = re.compile(r"/python[\d.]+t?/(?:subprocess\.py|multiprocessing/|concurrent/futures/)")
_OUT_OF_STEP = "gloo::EnforceNotMet"
"""gloo aborts with this if one rank is in another collective, as when it has gone on to clean up."""


class Ranks:
    def __init__(self, records: Records) -> None:
        self._ranks = _ranks_in(records)

    def status(self, reported: int | None) -> int | None:
        """Return the exit code of the rank that asked to exit, where the launcher has reported an echo's."""
        if reported != 1 or not any(map(_has_echo, self._ranks)) or self._exception():
            return reported
        calls = (rank.exit_call for rank in self._ranks if not _has_echo(rank))
        return next((call.code for call in calls if call and call.code), reported)

    def first_failure(self, seen: Signature, status: int | None, lines: list[LogLine]) -> Signature:
        """Return the failure of the rank that began it, if what the run showed may have only followed from that."""
        is_echo = seen.kind in ("exception", "signal", "exit") and bool(ECHO.search(seen.printed))
        if seen.kind == "timeout":
            may_follow = any(rank.stack for rank in self._ranks)
        else:
            is_exit = seen.kind == "exit" and child_status(lines) is not None
            may_follow = is_echo or is_exit or _OUT_OF_STEP in seen.text
        if not (self._ranks and may_follow):
            return seen
        echoing = {line.writer for line in lines if line.writer and ECHO.search(line.text)}
        said = remarks(
            [line for line in own_lines(lines) if line.writer not in echoing and not ECHO.search(line.text)]
        )
        if own := self._exception() or self._exit(said) or self._interrupted_exception():
            return own
        if not is_echo:
            return seen
        if late := next((line.text for line in lines if PEER_LATE.search(line.text)), None):
            return hang(late, _straggler(self._ranks))
        if not any(rank.left and not _has_echo(rank) for rank in self._ranks):
            return seen
        # `raise SystemExit` cannot be told from a script's end, except by what it prints.
        ended = exit_signature(status or 1, said)
        if not any(map(is_complaint, said[-1:])):
            last = ended.text.partition(": ")[2]
            text = "a rank ended while another waited for it" + (f" (after {last})" if last else "")
            ended = replace(ended, text=text, frames=seen.frames)
        return ended

    def _exception(self) -> Signature | None:
        return next(filter(None, (_own_error(rank.traceback) for rank in self._ranks)), None)

    def _exit(self, said: list[str]) -> Signature | None:
        """Return why the lowest rank that asked to exit did so, or was about to fail when it was ended."""
        for rank in self._ranks:
            if error := _own_error(rank.handled):
                return replace(error, printed=f"{error.printed}\n{rank.says}".rstrip())
            if rank.exit_call and rank.exit_call.code and not (rank.traceback or _has_echo(rank)):
                ended = exit_signature(rank.exit_call.code, rank.says.splitlines() or said)
                return replace(ended, frames=rank.exit_call.frames)
        return None

    def _interrupted_exception(self) -> Signature | None:
        """Return an exception whose `finally` met an echo, as the other ranks did not join its collective."""
        for chain in (_chain(rank.traceback) for rank in self._ranks):
            own = list(takewhile(lambda raised: not ECHO.search(raised.headline), chain))
            if 0 < len(own) < len(chain) and chain[len(own)].link is Relation.DURING:
                return signature_of(own)
        return None


def hang(words: str, frames: tuple[Frame, ...]) -> Signature:
    return Signature("timeout", "TIMEOUT: timed out", f"time-out: {words}", frames)


def place_of_hang(records: Records) -> tuple[Frame, ...]:
    """Return the stack of the rank that the others wait for; or a parent's, and then that of its busy child."""
    ranks = _ranks_in(records)
    if any(rank.stack for rank in ranks):
        return _straggler(ranks)
    alive = [worker for worker in records.workers if worker.stack]
    pids = {worker.pid for worker in alive}
    # One that was started earlier runs in the background, or waits for the shell that started this one.
    tops = [worker for worker in alive if worker.parent not in pids]
    return _with_busy_child(tops[-1], alive) if tops else ()


def all_stacks(records: Records) -> str:
    """Return the place of each rank, or of each process, for the end of the log."""
    ranks = _ranks_in(records)
    names: defaultdict[tuple[Frame, ...], list[str]] = defaultdict(list)
    for worker in ranks if any(rank.stack for rank in ranks) else records.workers:
        if (worker.stack or worker.rank is not None) and (stack := _last_place(worker)):
            names[stack].append(f"process {worker.pid}" if worker.rank is None else f"rank {worker.rank}")
    if not ranks and len(names) < 2:
        return ""  # Python has printed it.
    return "".join(
        f"\nThe stack of {', '.join(workers)}:\n"
        + "".join(f"  {frame.path}:{frame.line} in {frame.function}\n" for frame in stack)
        for stack, workers in names.items()
    )


def _ranks_in(records: Records) -> list[Worker]:
    """Return the latest process of each rank, in order."""
    numbered = {worker.pid: worker for worker in records.workers if worker.rank is not None}
    own = [worker for worker in numbered.values() if worker.joined or worker.parent not in numbered]
    latest = {worker.rank or 0: worker for worker in own}
    return [latest[rank] for rank in sorted(latest)]


def _straggler(ranks: Sequence[Worker]) -> tuple[Frame, ...]:
    stacks = list(map(_last_place, ranks))
    counts = Counter(stacks)

    def seems_to_wait(stack: tuple[Frame, ...]) -> tuple[bool, int, bool]:
        # NCCL's collectives return at once, so those ranks wait wherever the user's code next reads a value.
        is_shallow = stack[-1].path == stack[0].path
        return stack[-1].path.startswith(_WAITS_FOR_RANKS), counts[stack], is_shallow

    return min(filter(None, stacks), key=seems_to_wait, default=())


def _with_busy_child(parent: Worker, alive: Sequence[Worker]) -> tuple[Frame, ...]:
    children = [worker for worker in alive if worker.parent == parent.pid and worker.started > parent.started]
    for child in children if _waits_for_process(parent.stack) else ():
        if not _waits_for_process(stack := _with_busy_child(child, alive)):
            # A forked child's stack begins with its parent's, as that was at the time.
            forked = [at for at, frame in enumerate(stack) if frame.function == "_bootstrap"]
            return parent.stack + stack[forked[0] if forked else 0 :]
    return parent.stack


def _waits_for_process(stack: Sequence[Frame]) -> bool:
    standard = takewhile(lambda frame: frame.path.startswith("/"), reversed(stack))
    return any(_WAITS_FOR_PROCESSES.search(frame.path) for frame in standard)


def _chain(traceback: str) -> list[Raised]:
    return next((found.chain for found in read_tracebacks(clean(traceback))), [])


def _has_echo(rank: Worker) -> bool:
    texts = (rank.traceback, rank.handled)
    return any(ECHO.search(raised.headline) for text in texts for raised in _chain(text))


def _own_error(traceback: str) -> Signature | None:
    return uncaught([ExitRecord(1, 1, "", traceback)])


def _last_place(worker: Worker) -> tuple[Frame, ...]:
    """Return where a process gave up waiting, or else where it was ended."""
    chain = _chain(worker.traceback or worker.handled)
    stack = next((frames_of(raised.calls) for raised in chain if ECHO.search(raised.headline)), worker.stack)
    return tuple(frame for frame in stack if AGENT not in frame.path)
