"""Turn a cell into a plan: choose its machine, and resolve its requirements for that machine."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from orchestrator.catalog import gpus
from orchestrator.catalog.release import allows
from orchestrator.hosts.fleet import Fleet, MultiHostFleet, among
from orchestrator.hosts.slots import gpus_wanted
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Trouble, Uninstallable, Unmet
from orchestrator.model.lock import Lock, unseen
from orchestrator.model.machine import HostKind, Machine, Target, architectures
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import counted
from orchestrator.model.plain import digest, to_json
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch, Recipe
from orchestrator.model.requirement import name_of
from orchestrator.probe.logs.builds import failed_build
from orchestrator.resolve.torch_build import wants_nightly
from orchestrator.runner.commit_wheels import CommitSources, with_commits_named
from orchestrator.runner.delisted import Delisted
from orchestrator.runner.recipes import Recipes
from orchestrator.runner.threads import Threads
from orchestrator.store.store import new_id
from orchestrator.system.watch import Watch

REFUSALS = (Uninstallable, Unmet, Trouble, OSError)


@dataclass(frozen=True)
class Plan:
    """A cell that is ready to run, or that has a `refusal` to say why it cannot."""

    cell: Cell
    launch: Launch
    machine: Machine
    key: str
    lock: Lock | None = None
    refusal: Result | None = None

    def key_on(self, machine: Machine) -> str:
        """Return the key that the result gets if this machine runs it. Its compiler or variables may differ."""
        return _key(self.launch, self.lock, machine) if self.lock and not self.refusal else self.key


class Placer:
    def __init__(
        self,
        fleet: Fleet,
        recipes: Recipes,
        threads: Threads,
        commits: CommitSources,
        delisted: Delisted,
        backend: str | None,
    ) -> None:
        """`backend` is the build of torch that uv is set to install."""
        self.fleet = fleet
        """During a search, this has only the hosts of the search's kind."""
        self.pinned: Machine | None = None
        """During a search, every cell is resolved for this machine."""
        self._recipes, self._threads, self._commits, self._delisted = recipes, threads, commits, delisted
        self._backend = backend
        self._locks: dict[str, Lock | Uninstallable] = {}
        self._busy: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def machines(self) -> list[Machine]:
        return (
            [self.pinned] if self.pinned else sorted(self.fleet.machines(), key=lambda machine: machine.name)
        )

    @contextmanager
    def on_one_kind(self, case: Case, kind: HostKind | None, *, images: bool) -> Iterator[Machine]:
        before, machines = (self.fleet, self.pinned), self.machines()
        fitness = {
            machine.name: self._fitness(machine, case, images=images) if len(machines) > 1 else 0
            for machine in machines
        }
        fitting = [machine for machine in machines if fitness[machine.name] == max(fitness.values())]
        # What is resolved for the oldest system, which has the fewest tags, installs on the others too.
        chosen = min(
            fitting,
            key=lambda machine: (
                machine.kind != kind,
                -self._slots(machine.kind),
                len(machine.platforms),
                machine.name,
            ),
        )
        if len({machine.kind for machine in machines}) > 1:
            self._threads.note(f"The search stays on one kind of host: {chosen.kind}.")
        self.fleet, self.pinned = among(self.fleet, lambda machine: machine.kind == chosen.kind), chosen
        try:
            yield chosen
        finally:
            self.fleet, self.pinned = before

    def plan(self, cell: Cell, cancelled: threading.Event | None = None, *, pull: bool = False) -> Plan:
        launch, recipe = self._recipes.launch(cell), self._recipes.recipe(cell)
        plans = []
        with self._threads.watching(task_of(cell), cancelled) as watch:
            for machine in self._in_order_of_preference(cell):
                plans.append(self._plan_on(machine, cell, launch, recipe, watch, pull=pull))
                if not plans[-1].refusal or plans[-1].refusal.outcome is Outcome.UNINSTALLABLE:
                    return plans[-1]
        # A host that failed us may have had what the others lack.
        return min(plans, key=lambda plan: not (plan.refusal and plan.refusal.outcome is Outcome.ERROR))

    def default_build(self, cell: Cell) -> str:
        newest = self.plan(
            Cell(replace(cell.case, requirements=("torch",), constraints=(), builds={}, gpus=0), {})
        )
        if newest.refusal and newest.refusal.outcome is Outcome.ERROR:
            raise Trouble(newest.refusal.reason)
        return (newest.lock and newest.lock.cuda) or "cpu"

    def _in_order_of_preference(self, cell: Cell) -> list[Machine]:
        """Order the machines so that a cell gets the same kind of host each night, and its results stay comparable.

        This is rendezvous hashing with one entry for each slot. A kind gets cells in proportion to its size, and
        when a host is away, few cells of other hosts move.
        """
        if len(machines := self.machines()) == 1:
            return machines
        place = cell.case.name, cell.values
        ranks = {
            kind: min(digest(place, str(kind), slot) for slot in range(self._slots(kind)))
            for kind in {machine.kind for machine in machines}
        }
        return sorted(machines, key=lambda machine: (ranks[machine.kind], digest(place, machine.name)))

    def _slots(self, kind: HostKind) -> int:
        return among(self.fleet, lambda machine: machine.kind == kind).slots

    def _fitness(self, machine: Machine, case: Case, *, images: bool) -> int:
        """Score a machine: 1 if it has the case's GPUs and data, and 2 if it also has the Python or an engine."""
        fitness = 0
        with self._threads.watching(case.name) as watch, suppress(*REFUSALS):
            self._check(machine, self._recipes.launch(Cell(case, {})), watch)
            fitness += 1
            if images and isinstance(self.fleet, MultiHostFleet):
                return fitness + self.fleet.has_engine(machine)
            self.fleet.target(machine, case.python, None, watch)
            fitness += 1
        return fitness

    def _check(self, machine: Machine, launch: Launch, watch: Watch) -> None:
        if len(machine.gpus) < (launch.gpus or 0):
            needed = counted(launch.gpus or 0, f"{machine.gpu_vendor or 'NVIDIA'} GPU")
            raise Unmet(f"It needs {needed}, and the host has {len(machine.gpus) or 'none'}.")
        if isinstance(self.fleet, MultiHostFleet) and (lack := self.fleet.lacks(machine, launch, watch)):
            raise Unmet(lack)

    def _plan_on(
        self, machine: Machine, cell: Cell, launch: Launch, recipe: Recipe, watch: Watch, *, pull: bool
    ) -> Plan:
        lock = None
        try:
            self._check(machine, launch, watch)
            image = cell.image
            # An image has its own Python, which only an axis may insist on.
            python = cell.values.get("python") or (cell.case.python if image is None else None)
            if image is not None and not pull and self.fleet.missing(machine, unseen(image)):
                return Plan(cell, launch, machine, new_id(), unseen(image))
            target = self.fleet.target(machine, python, image, watch)
            if not allows(cell.case.requires_python, target.interpreter.version):
                raise Unmet(f"It needs Python {cell.case.requires_python}, not {target.interpreter.minor}.")
            if recipe.cuda == "default" and wants_nightly(recipe):
                recipe = replace(recipe, cuda=self.default_build(cell))
            if wants_nightly(recipe):
                recipe = replace(recipe, delisted=self._delisted.files_for(recipe))
            wanted = replace(recipe, architectures=architectures(machine.gpus))
            wanted = self._commits.with_wheels(wanted, cell, target, watch)
            lock = with_commits_named(self._on_backend(machine, wanted, target, watch), wanted)
            if gpus_wanted(launch, machine) and (unfit := gpus.unmet(lock, machine, launch)):
                hint = " If the case needs no GPU, say so with --gpus 0." if launch.gpus is None else ""
                raise Unmet(unfit + hint)
        except REFUSALS as error:
            refusal = refusal_of(error)
            key = digest(launch.digest, to_json(recipe), cell.values, str(machine.kind), refusal.reason)
            return Plan(cell, launch, machine, key, lock, refusal)
        return Plan(cell, launch, machine, _key(launch, lock, machine), lock)

    def _on_backend(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock:
        """Resolve with the build of torch that uv is set to install, unless something else says which torch."""
        if not self._backend or _chooses_torch(recipe, target):
            return self._resolve(machine, recipe, target, watch)
        if "torch" not in map(name_of, recipe.requirements):
            # A search without torch must not depend on the PyTorch index.
            usual = self._resolve(machine, recipe, target, watch)
            if not (torch := usual.get("torch")) or torch.kind != "wheel":
                return usual
        refusals = []
        for build in gpus.automatic_builds(machine) if self._backend == "auto" else [self._backend]:
            try:
                lock = self._resolve(machine, replace(recipe, cuda=build), target, watch)
            except Uninstallable as refusal:
                refusals.append(refusal)
                continue
            if build != "default":
                self._threads.note(
                    f"uv's torch backend is {self._backend}, so torch comes from its {build} build."
                )
            return lock
        raise refusals[-1]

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


def _chooses_torch(recipe: Recipe, target: Target) -> bool:
    """Return whether a build, an image, a source, an address or a lock says which torch is meant."""
    is_placed = "torch" in {*recipe.builds, *recipe.wheels, *(source.name for source in recipe.sources)}
    has_address = any(name_of(line) == "torch" and "@" in line for line in recipe.requirements)
    is_locked = any(pin.startswith("torch==") for pin in recipe.hashes)
    in_image = bool(target.image and target.image.torch_family)
    return recipe.cuda != "default" or is_placed or has_address or is_locked or in_image


def task_of(cell: Cell) -> str:
    return f"{cell.case.name}: {cell.phrase}" if cell.values else cell.case.name


def refusal_of(error: Exception) -> Result:
    if isinstance(error, Uninstallable):
        reason = str(error)
        if build := failed_build(error.log):
            package = "==".join(filter(None, [build.name, build.version]))
            reason = f"Failed to build `{package}`: {build.error.text}."
        return Result(Outcome.UNINSTALLABLE, reason=reason, log=error.log)
    if isinstance(error, Unmet):
        return Result(Outcome.SKIP, reason=str(error))
    return Result(Outcome.ERROR, reason=str(error), log=error.log if isinstance(error, Trouble) else "")


def _key(launch: Launch, lock: Lock, machine: Machine) -> str:
    """Hash all that a result depends on. Stored results are found by this value, so it must not change."""
    # A container brings its own compiler and toolkit.
    tools = None if lock.image else (machine.compiler, machine.toolkit)
    return digest(launch.digest, lock.digest, vars(machine.kind), machine.settings, tools)
