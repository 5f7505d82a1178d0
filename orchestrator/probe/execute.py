"""Run a reproducer in a ready environment, and classify its ending."""

import shutil
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from orchestrator.catalog import nvidia
from orchestrator.envs.environment import Environment
from orchestrator.model.checks import Scope
from orchestrator.model.events import Stage
from orchestrator.model.machine import Gpu
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch
from orchestrator.model.size import MB
from orchestrator.probe import stand_ins
from orchestrator.probe.classify import Ending, classify
from orchestrator.probe.cuda_errors import SYNCHRONOUS, settled
from orchestrator.probe.gpu_proof import GpuProof
from orchestrator.probe.hiding import for_agent, hidden_in, secrets_of
from orchestrator.probe.inputs import inputs_of, services_of, sources_of_tests
from orchestrator.probe.launchers import shell_code
from orchestrator.probe.measuring import Meter
from orchestrator.probe.output import Output
from orchestrator.probe.ranks import all_stacks
from orchestrator.probe.records import install_agent, read_records
from orchestrator.probe.shell_exits import with_shell_place
from orchestrator.probe.statements import with_statements
from orchestrator.probe.validity import standing_of, watched_modules
from orchestrator.probe.workspace import Order, Share, jit_folder, prepared
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

GRACE = 2.0
"""A run gets this many seconds after `fail_on_text` matches, to finish printing its traceback."""

PAUSE = 4.0
"""A gap of this many seconds between two readings means that firstbad or the machine was suspended."""


def execute(
    order: Order,
    environment: Environment,
    share: Share,
    snapshots: Snapshots,
    watch: Watch,
    proof: GpuProof | None = None,
    placed: dict[object, Result] | None = None,
) -> Result:
    """`placed` remembers the runs that only find a place, so that each failure of an environment needs only one."""
    launch, known = order.launch, {} if placed is None else placed

    def run(scope: Scope, variables: Mapping[str, str], launch: Launch = launch) -> Result:
        scoped = replace(order, launch=replace(launch, scope=scope))
        return _run_once(scoped, environment, share, snapshots, watch, proof, variables)

    def placing(launch: Launch, variables: Mapping[str, str]) -> Result:
        key = order.lock.digest, launch.digest, first.signature and first.signature.mark, first.checks.passed
        if key not in known or not known[key].outcome.measured:
            known[key] = run(launch.scope, variables, launch)
        return known[key]

    first = run(launch.scope, {})
    result = settled(first, launch.scope, run, lambda: placing(launch, SYNCHRONOUS))
    code = shell_code(launch, snapshots.folder / launch.snapshot / launch.folder)
    return with_shell_place(result, launch, code, lambda traced: placing(traced, {}))


def _run_once(
    order: Order,
    environment: Environment,
    share: Share,
    snapshots: Snapshots,
    watch: Watch,
    proof: GpuProof | None,
    further: Mapping[str, str],
) -> Result:
    launch = order.launch
    secrets = secrets_of(order)
    output = Output(launch.pass_on, launch.fail_on_text, secrets.distinct)
    jit = jit_folder(environment.folder, launch)
    # A compiler that was killed leaves a lock file, on which the next run would wait for ever.
    unfinished = jit / "unfinished"
    if unfinished.exists():
        folders.remove(jit)
    jit.mkdir(parents=True, exist_ok=True)
    unfinished.touch()
    files = snapshots.folder / launch.snapshot
    timed_out = False
    clock = Clock()
    failed_at: float | None = None

    def stop() -> signal.Signals | None:
        nonlocal timed_out, failed_at
        # First asked once the command is under way, so that an engine's slow start is not held against it.
        now = clock.read()
        if output.failing_line is not None:
            failed_at = now if failed_at is None else failed_at
            if now > failed_at + GRACE:
                return signal.SIGTERM
        elif output.passed:
            return signal.SIGTERM
        elif now > launch.timeout:
            timed_out = True
            return signal.SIGABRT  # makes Python print where it hung
        return signal.SIGTERM if watch.cancelled.is_set() else None

    with prepared(order, share, snapshots, jit, environment.projects) as invocation:
        if proof:
            invocation = proof.before(environment, invocation)
        invocation = stand_ins.with_stand_ins(invocation, environment, order)
        owners = watched_modules(order, environment.modules())
        scope = for_agent(launch.scope, secrets)
        # A container sees none of the host's other files.
        cache = None if order.lock.image else snapshots.folder.parent
        variables = install_agent(invocation.scratch, scope, invocation.variables, owners, cache)
        started = replace(invocation, variables={**variables, **further})
        meter = Meter(launch.measure, invocation) if launch.measure else None

        def feed(chunk: bytes) -> None:
            output.feed(chunk)
            if meter:
                meter.feed(chunk)

        watch.say("running", Stage.RUNNING)
        began = time.time()
        with meter.watching(invocation.gpus) if meter else nullcontext():
            ended = environment.run(meter.prepare(started) if meter else started, feed, stop)
        # Ending the command can take long, and is no sign of a suspension.
        suspended, seconds = clock.paused, clock.read()
        full = _full_disk([invocation.scratch, jit])
        log = output.text()
        measurement = meter.read(secrets, environment.folder, order.lock.versions) if meter else None
        records = read_records(invocation.scratch, secrets.distinct)
        standing = standing_of(order, environment, invocation, owners, records)
        inputs = inputs_of(launch, invocation, records, files, cache, began) if cache else {}
        if proof:
            proof.after(environment, invocation, records)
    if ended.stopped:
        watch.check()
    elif ended.signal is None:
        unfinished.unlink(missing_ok=True)
    ending = Ending(
        code=None if ended.stopped else ended.code,
        signal=None if ended.stopped else ended.signal,
        timed_out=timed_out,
        passed_on=output.passed and not timed_out,
        failing_line=output.failing_line,
        out_of_memory=ended.out_of_memory,
        suspended=suspended,
        full_disk=full,
        gpu_taken=None if ended.code == 0 else _share_in_use(invocation.gpus),
        shell=shell_code(launch, files / launch.folder),
    )
    result = standing.applied_to(classify(ending, log, launch, environment.owner, records))
    stacks = all_stacks(records) if result.signature and result.signature.kind == "timeout" else ""
    result = replace(result, seconds=round(seconds, 3), log=log + stacks, measurement=measurement)
    result = with_statements(result, [files, files / launch.folder], order.lock, environment, records)
    if result.checks.passed and not launch.scope.only:
        result = replace(
            result, checks=replace(result.checks, sources=sources_of_tests(files, launch.script))
        )
    result = replace(proof.weigh(result) if proof else result, inputs=inputs | services_of(records))
    return hidden_in(result, secrets.common)


def _share_in_use(gpus: Sequence[Gpu]) -> float | None:
    """Return how much of the fullest of these cards is in use, if that can be told of each."""
    shares = []
    for gpu in gpus:
        if gpu.vendor != "NVIDIA" or not gpu.memory or (used := nvidia.used_memory([gpu])) is None:
            return None
        shares.append(used * 2**20 / gpu.memory)
    return max(shares, default=None)


def _full_disk(places: Iterable[Path]) -> Path | None:
    """Return the parent of one of these folders that has no room left."""
    return next(
        (place.parent for place in places if place.exists() and shutil.disk_usage(place).free < MB), None
    )


class Clock:
    """The clock starts at its first reading, and has to be read many times a second from then on."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.paused = False
        self._last: tuple[float, float] | None = None

    def read(self) -> float:
        now = time.monotonic(), time.time()
        if self._last:
            # The monotonic clock stands still while a laptop sleeps, and runs on after Ctrl-Z.
            steady, wall = now[0] - self._last[0], now[1] - self._last[1]
            self.paused |= max(steady, wall) > PAUSE
            self.seconds += steady if steady <= PAUSE else 0
        self._last = now
        return self.seconds
