"""Turn a cell into a probe: plan it, and reuse a stored result or run it and store that."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from orchestrator.catalog import indexes, interpreters
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.fleet import Fleet, MultiHostFleet, among
from orchestrator.hosts.local import LocalHost
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Probed, Settled
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Lock
from orchestrator.model.machine import HostKind, Machine
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe, Result
from orchestrator.model.recipe import Launch
from orchestrator.model.secrets import Secrets
from orchestrator.probe.hiding import hidden_in, known_secrets
from orchestrator.probe.workspace import Order
from orchestrator.runner.commit_wheels import CommitSources
from orchestrator.runner.delisted import Delisted
from orchestrator.runner.downloads import LARGE, Downloads
from orchestrator.runner.fleets import open_fleet
from orchestrator.runner.observing import observation_of
from orchestrator.runner.origins import Origins
from orchestrator.runner.placing import REFUSALS, Placer, Plan, refusal_of, task_of
from orchestrator.runner.programs import Providers, with_removed_programs
from orchestrator.runner.recipes import Recipes
from orchestrator.runner.reuse import RULES, Reuse, hidden_subject, secret_stamps
from orchestrator.runner.settings import Settings
from orchestrator.runner.threads import Threads
from orchestrator.spec.uv_settings import read_uv_settings
from orchestrator.store.store import Store, new_id
from orchestrator.system.snapshots import Snapshots

UNDATED = "An index gives no upload times, so the date could not be applied to its packages."


@contextmanager
def open_runner(settings: Settings, cases: Iterable[Case]) -> Iterator["Runner"]:
    cases = list(cases)
    for name in {name for case in cases for name in case.secrets} - os.environ.keys():
        raise BadInput(f"The secret {name} is not set. Export it before you run firstbad.")
    cache = Cache(settings.cache.resolve() if settings.cache else None)
    projects = [read_uv_settings(case.requirements, case) for case in cases]
    catalog = Catalog(
        indexes.configured(settings.index, settings.torch_index, cache.folder, projects), cache.folder
    )
    secrets = known_secrets({name for case in cases for name in case.secrets}, catalog.indexes)
    with ExitStack() as stack:
        store = stack.enter_context(Store(settings.store, hidden=secrets))
        fleet = stack.enter_context(open_fleet(settings, cases, catalog, cache))
        # It ends first, so that the fleet can trim the cache as it closes.
        stack.enter_context(cache.in_use())
        runner = Runner(settings, store, catalog, fleet, cache)
        stack.callback(runner.close)
        stack.enter_context(runner.interruptible())
        for project in projects:
            runner.origins.learn_project(project)
        if moment := catalog.indexes.cut_off.moment:
            runner.note(f"`exclude-newer` keeps out the releases from after {moment:%Y-%m-%d %H:%M} UTC.")
        yield runner


class Runner(Threads):
    def __init__(
        self, settings: Settings, store: Store, catalog: Catalog, fleet: Fleet, cache: Cache
    ) -> None:
        super().__init__(settings.listener, catalog.pages.watch)
        self.store, self.catalog, self.cache = store, catalog, cache
        self._settings, self._indexes = settings, catalog.indexes
        self.origins = Origins(catalog, self, indexes_given=bool(settings.index))
        self.recipes = Recipes(
            Snapshots(cache.folder), [store.folder, cache.folder], self.watch, self.note, self.origins
        )
        self.downloads = Downloads(settings, lambda: any(machine.gpus for machine in fleet.machines()))
        age = 0.0 if settings.rerun else settings.max_age
        self.began = datetime.now(UTC)
        self.since = None if age is None else self.began - timedelta(seconds=age)
        self.delisted = Delisted(store, catalog, self)
        commits = CommitSources(catalog, cache, is_local=isinstance(fleet, LocalHost))
        self._placer = Placer(
            fleet, self.recipes, self, commits, self.delisted, catalog.indexes.torch_backend
        )
        self._reuse = Reuse(store, Snapshots(cache.folder), self.watch)
        self._logins = Secrets(catalog.indexes.passwords).distinct
        self._probes: dict[object, Probe] = {}
        self.settled: dict[str, Finding] = {}
        """The newest state of each finding that has been announced."""
        self.ready_made: dict[str | None, Plan] = {}
        """Plans that a cell asks for by its `env` value, in place of being resolved."""
        self._providers = Providers(catalog, self._records)
        self.ends = self._providers.ends
        self._tables: dict[object, dict[str, Any] | None] = {}
        self._reused: dict[str, bool] = {}
        self._busy: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    @property
    def fleet(self) -> Fleet:
        return self._placer.fleet

    @property
    def slots(self) -> int:
        return self.fleet.at_once

    @property
    def probes(self) -> tuple[Probe, ...]:
        """Return every probe that this job has run or reused."""
        return tuple(self._probes.values())

    @property
    def set_aside(self) -> dict[str, str]:
        return self.fleet.set_aside() if isinstance(self.fleet, MultiHostFleet) else {}

    def probe(
        self,
        cell: Cell,
        repeat: int = 0,
        cancelled: threading.Event | None = None,
        since: datetime | None = None,
    ) -> Probe:
        return self.run(self.plan(cell, cancelled), repeat, cancelled, since)

    def on_one_kind(
        self, case: Case, kind: HostKind | None = None, *, images: bool = False
    ) -> AbstractContextManager[Machine]:
        """A search stays on one kind of host, so that hardware is never mistaken for a version."""
        return self._placer.on_one_kind(case, kind, images=images)

    def plan(self, cell: Cell, cancelled: threading.Event | None = None, *, pull: bool = False) -> Plan:
        """Choose a machine for a cell and resolve it.

        Unless `pull` is set, a missing image is left for `run` to fetch.
        """
        if plan := self.ready_made.get(cell.values.get("env")):
            plan = replace(plan, launch=replace(plan.launch, measure=cell.case.compare))
            return replace(plan, key=plan.key_on(plan.machine))
        plan = self._placer.plan(cell, cancelled, pull=pull)
        if plan.lock and cell.frozen is None:
            self.origins.learn_plan(cell, self.recipes.recipe(cell), plan.lock)
        return plan

    def project_table(self, root: Path, cell: Cell) -> dict[str, Any] | None:
        """Ask a project's build backend what it declares, on this machine, with the cell's Python and date."""
        from orchestrator.resolve.metadata import project_table

        local, settings = self.recipes.local(str(root), cell.case), self.recipes.uv_settings(cell)
        wanted = cell.values.get("python") or cell.case.python
        with self.watching("your project") as watch:
            key = local, interpreters.find_or_fetch(wanted, self.cache.resolver, watch).path, cell.as_of
            if key not in self._tables:
                self._tables[key] = project_table(
                    *key, settings, self.catalog.for_uv(), self.cache.folder, watch
                )
        return self._tables[key]

    def adopt(self, case: Case) -> bool:
        """Take on a case with more of its project. Return False if it names indexes that this runner lacks."""
        project, given = read_uv_settings(case.requirements, case), self._settings
        wanted = indexes.configured(given.index, given.torch_index, self.cache.folder, [project])
        if suits := wanted == self._indexes:
            self.origins.learn_project(project)
        return suits

    def default_build(self, cell: Cell) -> str:
        """Return the CUDA build of the newest torch release. Nightlies use it, as they have no default of their own."""
        return self._placer.default_build(cell)

    def stored(self, plan: Plan, repeat: int = 0, since: datetime | None = None) -> Probe | None:
        since = max(filter(None, [since, self.since]), default=None)
        peers = [
            machine
            for machine in self._fleet_for(plan, repeat).machines()
            if machine.kind == plan.machine.kind
        ]
        for key in dict.fromkeys([plan.key, *map(plan.key_on, peers)]):
            found = self.store.reusable(key, repeat, since)
            if found and (found.started >= self.began or self._reuse.holds(found, plan, self.fleet)):
                return replace(found, cell=plan.cell.values, lock=plan.lock, reused=True)
        return None

    def observe(self, probe: Probe) -> Observation:
        return observation_of(self.store, probe, just_ran=not probe.reused)

    def run(
        self,
        plan: Plan,
        repeat: int = 0,
        cancelled: threading.Event | None = None,
        since: datetime | None = None,
        *,
        for_each_cell: bool = False,
    ) -> Probe:
        """Reuse or run a probe. `probes` lists it once, or with `for_each_cell` for each cell that it serves."""
        if plan.lock and plan.lock.is_unseen:
            with suppress(*REFUSALS):
                self.downloads.announce(self.fleet.missing(plan.machine, plan.lock), plan.cell.phrase)
            plan = self.plan(plan.cell, cancelled, pull=True)
        with self._busy[plan.key, repeat]:
            probe = self.stored(plan, repeat, since) or self._run(plan, repeat, cancelled)
            if probe.id in self._reused and not for_each_cell:
                return replace(probe, reused=self._reused[probe.id])
            return self.record(probe)

    def replay(self, cell: Cell, earlier: Probe) -> Probe:
        """Run an earlier probe's files and packages afresh, on the host and the Python that the cell gets."""
        today = self.plan(cell)
        assert today.lock and earlier.lock and earlier.launch
        plan = replace(
            today,
            launch=replace(earlier.launch, secrets=today.launch.secrets, scope=cell.scope),
            lock=replace(today.lock, distributions=earlier.lock.distributions),
        )
        plan = replace(plan, key=plan.key_on(plan.machine))
        # Only a run of today says anything about today's data and services.
        return self.run(plan, next(repeat for repeat in count() if not self.stored(plan, repeat)))

    def probe_existing(self, cell: Cell, python: Path) -> Probe:
        """Run a cell in one of the user's own environments. Its contents are unknown, so the result is never reused."""
        host = LocalHost(self.catalog, self.cache)
        plan = Plan(cell, self.recipes.launch(cell), host.machine, key=new_id())
        with self.watching(task_of(cell)) as watch:
            started = datetime.now(UTC)
            result = host.probe_existing(python, _order(Lock("", "", ()), plan.launch), watch)
        return self.record(self._keep(plan, 0, started, result))

    def fetch_ahead(self, plan: Plan, cancelled: threading.Event) -> None:
        """Download what may be needed soon, unless it is large enough for the user to care."""
        if not plan.lock or plan.refusal or self.stored(plan):
            return
        # Nothing is built ahead, and an image's layer needs all of its lock.
        wheels = replace(
            plan.lock, distributions=tuple(dist for dist in plan.lock.distributions if dist.kind == "wheel")
        )
        if plan.lock.image and wheels != plan.lock:
            return
        if (missing := self.fleet.missing(plan.machine, wheels)) and sum(missing.values()) < LARGE:
            with self.watching(f"{task_of(plan.cell)} (ahead)", cancelled, ahead=True) as watch:
                self.fleet.fetch(plan.machine, wheels, watch)

    def settle(self, finding: Finding) -> None:
        """Store and announce what a search has proved so far, so that it outlasts an interruption."""
        self.settled[finding.id] = finding
        self.store.add_finding(finding)
        self.emit(Settled(finding))

    def record(self, probe: Probe) -> Probe:
        """List a probe among this job's, and announce it."""
        if (seen := (probe.id, *probe.cell.values())) not in self._probes:
            self._probes[seen] = probe
            self._reused.setdefault(probe.id, probe.reused)
            self.emit(Probed(probe))
        if probe.lock and probe.lock.undated:
            self.note(UNDATED)
        for warning in probe.warnings:
            self.note(warning)
        return self._probes[seen]

    def _fleet_for(self, plan: Plan, repeat: int) -> Fleet:
        """Keep repeats on hosts with the same compiler, toolkit and settings, because repeats confirm a boundary.

        Timed runs keep to one host, as two of a kind can differ in speed.
        """
        timed = plan.launch.is_timed

        def alike(machine: Machine) -> bool:
            return machine.name == plan.machine.name if timed else plan.key_on(machine) == plan.key

        return (
            among(self.fleet, alike)
            if (repeat or timed) and any(map(alike, self.fleet.machines()))
            else self.fleet
        )

    def _run(self, plan: Plan, repeat: int, cancelled: threading.Event | None) -> Probe:
        started = datetime.now(UTC)
        result = plan.refusal or self._attempt(plan, repeat, cancelled)
        if result.outcome is Outcome.ERROR and not plan.refusal:
            if all(machine.name != plan.machine.name for machine in self._placer.machines()):
                moved = self.plan(plan.cell, cancelled, pull=True)
                plan = plan if moved.refusal else moved
            result = self._attempt(plan, repeat, cancelled)
        ran = [
            machine for machine in self.fleet.machines() if machine.name == result.host != plan.machine.name
        ]
        if ran:
            plan = replace(plan, machine=ran[0], key=plan.key_on(ran[0]))
        return self._keep(plan, repeat, started, result)

    def _keep(self, plan: Plan, repeat: int, started: datetime, result: Result) -> Probe:
        result = hidden_in(result, self._logins)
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
            idle=result.idle,
            shadowed=result.shadowed,
            overlaps=result.overlaps,
            unimported=result.unimported,
            rules=RULES,
            inputs=result.inputs | secret_stamps(plan.launch),
        )
        self.store.add_probe(probe, result.log, result.checks, result.measurement)
        return probe

    def _attempt(self, plan: Plan, repeat: int, cancelled: threading.Event | None) -> Result:
        assert plan.lock
        order = replace(_order(plan.lock, plan.launch), subjects=plan.cell.subjects, is_repeat=repeat > 0)
        order = replace(order, is_mix=plan.cell.frozen is not None or bool(plan.cell.under_test))
        task = f"{task_of(plan.cell)} (run {repeat + 1})" if repeat else task_of(plan.cell)
        with self.watching(task, cancelled) as watch:
            try:
                self.downloads.announce(self.fleet.missing(plan.machine, plan.lock), plan.cell.phrase)
                result = self._fleet_for(plan, repeat).probe(plan.machine, order, watch)
            except REFUSALS as error:
                watch.check()
                result = refusal_of(error)
        if result.outcome is Outcome.ERROR:
            return with_removed_programs(result, partial(self._providers.of, plan))
        if result.outcome is Outcome.PASS and (hidden := hidden_subject(plan.cell, result.overlaps)):
            reason = f"{hidden} So {hidden.hidden} was not tested. Leave out what brings {hidden.winner}, or test that."
            return replace(result, outcome=Outcome.SKIP, reason=reason, idle=True)
        return result

    def _records(self, cell: Cell) -> dict[str, str]:
        plan = self.plan(cell)
        if not plan.lock or plan.refusal or plan.lock.is_unseen:
            return {}
        with self.watching("reading files") as watch:
            return self.fleet.read(plan.machine, plan.lock, ["*.dist-info/RECORD"], watch)


def _order(lock: Lock, launch: Launch) -> Order:
    return Order(lock, launch, {name: os.environ[name] for name in launch.secrets})
