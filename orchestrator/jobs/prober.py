"""The one path from a cell to a probe: place it, resolve it, ask the store, run it, store it."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from orchestrator.catalog import gpus, indexes
from orchestrator.catalog.release import allows
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.fleet import Fleet
from orchestrator.hosts.local import LocalHost
from orchestrator.jobs.downloads import LARGE, Downloads
from orchestrator.jobs.recipes import Recipes
from orchestrator.jobs.settings import Settings
from orchestrator.model.case import Case
from orchestrator.model.cell import ABSENT, Cell
from orchestrator.model.errors import BadInput, Trouble, Uninstallable, Unmet
from orchestrator.model.events import Activity, Note, Probed
from orchestrator.model.lock import Lock
from orchestrator.model.machine import HostKind, Machine, Target
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest, to_json
from orchestrator.model.probe import Probe, Result
from orchestrator.model.recipe import Launch, Recipe
from orchestrator.probe.logs.trouble import trouble
from orchestrator.probe.workspace import Order
from orchestrator.report.wording import counted
from orchestrator.resolve.torch_build import wants_nightly
from orchestrator.store.store import Store, new_id
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

T = TypeVar("T")
R = TypeVar("R")
REFUSALS = (Uninstallable, Unmet, Trouble, OSError)
RESOLVERS = 8


@dataclass(frozen=True)
class Plan:
    """A cell that is ready to run, or has a `refusal` that says why it cannot."""

    cell: Cell
    launch: Launch
    machine: Machine
    key: str
    lock: Lock | None = None
    refusal: Result | None = None


@contextmanager
def open_prober(settings: Settings, cases: Iterable[Case]) -> Iterator["Prober"]:
    cases = list(cases)
    for name in {name for case in cases for name in case.secrets} - os.environ.keys():
        raise BadInput(f"The secret {name} is not set. Export it before you run firstbad.")
    # Commands may use fixed ports and paths, which we cannot see.
    jobs = settings.jobs or (None if settings.hosts or all(case.script for case in cases) else 1)
    catalog = Catalog(indexes.configured(settings.index, settings.torch_index))
    cache = Cache(settings.cache.resolve() if settings.cache else None)
    with ExitStack() as stack:
        store = stack.enter_context(Store(settings.store))
        fleet: Fleet = LocalHost(catalog, cache, jobs)
        stack.callback(fleet.close)
        prober = Prober(settings, store, catalog, fleet, cache)
        stack.callback(prober.close)
        yield prober


class Prober:
    def __init__(
        self, settings: Settings, store: Store, catalog: Catalog, fleet: Fleet, cache: Cache
    ) -> None:
        self.store, self.catalog, self.fleet, self.cache = store, catalog, fleet, cache
        self.recipes = Recipes(Snapshots(cache.folder), [store.folder, cache.folder])
        self.emit = settings.listener
        self.downloads = Downloads(settings)
        age = 0.0 if settings.rerun else settings.max_age
        self.since = None if age is None else datetime.now(UTC) - timedelta(seconds=age)
        self._probes: dict[object, Probe] = {}
        self._locks: dict[str, Lock | Uninstallable] = {}
        self._busy: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
        self._notes: set[str] = set()
        self._only: Machine | None = None
        self._watches: dict[int, Watch] = {}
        self.cancelled = False
        self._threads = ThreadPoolExecutor(3 * fleet.slots + 2 * RESOLVERS)

    @property
    def probes(self) -> tuple[Probe, ...]:
        """All that this job has run or reused."""
        return tuple(self._probes.values())

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.emit(Note(text))

    def probe(self, cell: Cell, repeat: int = 0, cancelled: threading.Event | None = None) -> Probe:
        return self.run(self.plan(cell, cancelled), repeat, cancelled)

    def submit(self, work: Callable[[], R]) -> Future[R]:
        return self._threads.submit(work)

    def each(self, work: Callable[[T], R], items: Iterable[T], at_once: int = RESOLVERS) -> list[R]:
        """In parallel, with the results in order."""
        numbered = list(enumerate(items))[::-1]
        results: dict[int, R] = {}

        def drain() -> None:
            while True:
                try:
                    position, item = numbered.pop()
                except IndexError:
                    return
                try:
                    results[position] = work(item)
                except BaseException:
                    numbered.clear()
                    raise

        try:
            for future in [self.submit(drain) for _ in range(min(at_once, len(numbered)))]:
                future.result()
        finally:
            numbered.clear()
        return [results[position] for position in range(len(results))]

    @contextmanager
    def watching(self, task: str, cancelled: threading.Event | None = None) -> Iterator[Watch]:
        watch = Watch(lambda doing: self.emit(Activity(task, doing)), cancelled or threading.Event())
        self._watches[id(watch)] = watch
        try:
            if self.cancelled:
                watch.cancelled.set()
            watch.check()
            yield watch
        finally:
            del self._watches[id(watch)]
            self.emit(Activity(task, None))

    @contextmanager
    def on_one_kind(self, case: Case, kind: HostKind | None = None) -> Iterator[Machine]:
        """A search stays on one kind of host, so that hardware is never mistaken for a version."""
        before = self._only
        fitting = [one for one in self._machines() if len(one.gpus) >= (case.gpus or 0)] or self._machines()
        kinds = [one.kind for one in fitting]
        self._only = min(fitting, key=lambda one: (one.kind != kind, -kinds.count(one.kind), one.name))
        try:
            yield self._only
        finally:
            self._only = before

    def plan(self, cell: Cell, cancelled: threading.Event | None = None) -> Plan:
        launch, recipe = self.recipes.launch(cell), self.recipes.recipe(cell)
        machines = self._machines()
        # A cell keeps to its host from night to night, so that its results can be reused and compared.
        first = int(digest(cell.case.name, cell.values)[:8], 16) % len(machines)
        plans = []
        with self.watching(_task(cell), cancelled) as watch:
            for machine in machines[first:] + machines[:first]:
                plans.append(self._plan_on(machine, cell, launch, recipe, watch))
                if not plans[-1].refusal or plans[-1].refusal.outcome is Outcome.UNINSTALLABLE:
                    return plans[-1]
        return plans[0]

    def stored(self, plan: Plan, repeat: int = 0) -> Probe | None:
        found = self.store.reusable(plan.key, repeat, self.since)
        if found is None or (found.signature and trouble(found.signature, plan.launch.expect)):
            return None
        return replace(found, cell=plan.cell.values, lock=plan.lock, reused=True)

    def run(self, plan: Plan, repeat: int = 0, cancelled: threading.Event | None = None) -> Probe:
        with self._busy[plan.key, repeat]:
            probe = self.stored(plan, repeat) or self._run(plan, repeat, cancelled)
        return self._seen(probe)

    def probe_existing(self, cell: Cell, python: Path) -> Probe:
        """In one of the user's environments on this machine. Nothing says what is in it, so it is never reused."""
        host = LocalHost(self.catalog, self.cache)
        plan = Plan(cell, self.recipes.launch(cell), host.machine, key=new_id())
        with self.watching(_task(cell)) as watch:
            started = datetime.now(UTC)
            result = host.probe_existing(python, _order(Lock("", "", ()), plan.launch), watch)
        return self._seen(self._keep(plan, 0, started, result))

    def _seen(self, probe: Probe) -> Probe:
        if (seen := (probe.id, *probe.cell.values())) not in self._probes:
            self._probes[seen] = probe
            self.emit(Probed(probe))
        for warning in probe.warnings:
            self.note(warning)
        return self._probes[seen]

    def fetch_ahead(self, plan: Plan, cancelled: threading.Event) -> None:
        """Download what may be needed soon, unless it is large enough for the user to care."""
        if plan.lock and not plan.refusal and not self.stored(plan):
            missing = self.fleet.missing(plan.machine, plan.lock)
            if (
                missing
                and sum(missing.values()) < LARGE
                and all(one.kind == "wheel" for one in plan.lock.distributions)
            ):
                with self.watching(f"{_task(plan.cell)} (ahead)", cancelled) as watch:
                    self.fleet.fetch(plan.machine, plan.lock, watch)

    def read(self, probe: Probe, patterns: Sequence[str]) -> dict[str, str]:
        """Files from a probe's site-packages. They only add detail, so what cannot be had is left out."""
        machine = min(self._machines(), key=lambda one: (one.kind != probe.kind, one.name != probe.host))
        with self.watching(f"{probe.case}: reading files") as watch, suppress(*REFUSALS):
            return self.fleet.read(machine, probe.lock, patterns, watch) if probe.lock else {}
        return {}

    def default_build(self, cell: Cell) -> str:
        """Nightlies have no default build, so they take that of the newest release."""
        newest = self.plan(
            Cell(replace(cell.case, requirements=("torch",), constraints=(), builds={}, gpus=0), {})
        )
        if newest.refusal and newest.refusal.outcome is Outcome.ERROR:
            raise Trouble(newest.refusal.reason)
        return (newest.lock and newest.lock.cuda) or "cpu"

    def cancel(self) -> None:
        """Stop all work. Whatever is asked for from now on raises Cancelled."""
        self.cancelled = True
        for watch in list(self._watches.values()):
            watch.cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._threads.shutdown(cancel_futures=True)

    def _machines(self) -> list[Machine]:
        machines = sorted(self.fleet.machines(), key=lambda one: one.name)
        return [self._only] if self._only else machines

    def _plan_on(self, machine: Machine, cell: Cell, launch: Launch, recipe: Recipe, watch: Watch) -> Plan:
        lock = None
        try:
            if len(machine.gpus) < (launch.gpus or 0):
                needed = counted(launch.gpus or 0, "NVIDIA GPU")
                raise Unmet(f"It needs {needed}, and the host has {len(machine.gpus) or 'none'}.")
            image = cell.values.get("image", ABSENT)
            python = cell.values.get("python") or cell.case.python
            target = self.fleet.target(machine, python, None if image == ABSENT else image, watch)
            if not allows(cell.case.requires_python, target.interpreter.version):
                raise Unmet(f"It needs Python {cell.case.requires_python}, not {target.interpreter.minor}.")
            if recipe.cuda == "default" and wants_nightly(recipe):
                recipe = replace(recipe, cuda=self.default_build(cell))
            lock = self._resolve(machine, recipe, target, watch)
            if launch.gpus != 0 and (unfit := gpus.unmet(lock, machine)):
                raise Unmet(
                    unfit + " If the case needs no GPU, say so with --gpus 0." * (launch.gpus is None)
                )
        except REFUSALS as error:
            refusal = _refusal(error)
            key = digest(launch.digest, to_json(recipe), cell.values, str(machine.kind), refusal.reason)
            return Plan(cell, launch, machine, key, lock, refusal)
        # A container brings its own compiler and toolkit.
        tools = None if lock.image else (machine.compiler, machine.toolkit)
        key = digest(launch.digest, lock.digest, vars(machine.kind), machine.settings, tools)
        return Plan(cell, launch, machine, key, lock)

    def _resolve(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock:
        image = target.image and (target.image.reference, target.image.digest)
        key = digest(
            to_json(recipe),
            target.interpreter.build,
            target.platforms[0],
            image,
            machine.compiler,
            machine.toolkit,
        )
        with self._busy[key]:
            if key not in self._locks:
                try:
                    self._locks[key] = self.fleet.resolve(machine, recipe, target, watch)
                except Uninstallable as refusal:
                    self._locks[key] = refusal
        found = self._locks[key]
        if isinstance(found, Uninstallable):
            raise Uninstallable(str(found), found.log)
        return found

    def _run(self, plan: Plan, repeat: int, cancelled: threading.Event | None) -> Probe:
        started = datetime.now(UTC)
        result = plan.refusal or self._attempt(plan, repeat, cancelled)
        if result.outcome is Outcome.ERROR and not plan.refusal:
            result = self._attempt(plan, repeat, cancelled)
        return self._keep(plan, repeat, started, result)

    def _keep(self, plan: Plan, repeat: int, started: datetime, result: Result) -> Probe:
        probe = Probe(
            id=new_id(),
            case=plan.cell.case.name,
            cell=plan.cell.values,
            outcome=result.outcome,
            started=started,
            signature=result.signature,
            reason=result.reason,
            seconds=result.seconds,
            lock=plan.lock,
            launch=plan.launch,
            host=result.host or plan.machine.name,
            kind=plan.machine.kind,
            toolkit=plan.lock.image.cuda if plan.lock and plan.lock.image else plan.machine.toolkit,
            warnings=result.warnings,
            key=plan.key,
            repeat=repeat,
        )
        self.store.add_probe(probe, result.log)
        return probe

    def _attempt(self, plan: Plan, repeat: int, cancelled: threading.Event | None) -> Result:
        assert plan.lock
        order = _order(plan.lock, plan.launch)
        with self.watching(_task(plan.cell) + f" (run {repeat + 1})" * (repeat > 0), cancelled) as watch:
            try:
                self.downloads.announce(self.fleet.missing(plan.machine, plan.lock), plan.cell.label)
                return self.fleet.probe(plan.machine, order, watch)
            except REFUSALS as error:
                watch.check()
                return _refusal(error)


def _order(lock: Lock, launch: Launch) -> Order:
    return Order(lock, launch, {name: os.environ[name] for name in launch.secrets})


def _task(cell: Cell) -> str:
    return f"{cell.case.name}: {cell.label}" if cell.values else cell.case.name


def _refusal(error: Exception) -> Result:
    if isinstance(error, Uninstallable):
        return Result(Outcome.UNINSTALLABLE, reason=str(error), log=error.log)
    return Result(Outcome.SKIP if isinstance(error, Unmet) else Outcome.ERROR, reason=str(error))
