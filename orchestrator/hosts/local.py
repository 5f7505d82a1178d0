"""`LocalHost`, the fleet that has only this machine. A Dask worker runs the same code."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from orchestrator.catalog import interpreters, nvidia
from orchestrator.catalog import machine as this_machine
from orchestrator.catalog.releases import Catalog
from orchestrator.envs import venv
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import limits
from orchestrator.envs.container.environments import Containers
from orchestrator.envs.environment import Environment, Invocation
from orchestrator.envs.pool import Pool
from orchestrator.envs.prefix import Existing
from orchestrator.hosts import sharing
from orchestrator.hosts.sharing import Usage, case_key
from orchestrator.hosts.slots import GpuClaim, Seating, Slots, default_slots, gpus_wanted, slots_for
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Recipe
from orchestrator.probe.gpu_choice import GpuChoice, LeftItsGpus, written_choice
from orchestrator.probe.stand_ins import with_stand_ins
from orchestrator.probe.workspace import Order, jit_folder, prepared
from orchestrator.resolve.resolver import Resolver
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


class LocalHost:
    def __init__(
        self,
        catalog: Catalog,
        cache: Cache,
        slots: int | None = None,
        name: str | None = None,
        engine: str | None = None,
        most_slots: int | None = None,
    ) -> None:
        self.machine = this_machine.describe(name)
        if memory := limits.memory():
            self.machine = replace(self.machine, settings=digest(self.machine.settings, memory))
        self.slots = slots or default_slots(self.machine)
        self.most_slots = (
            most_slots or slots or max(self.slots, slots_for(self.machine.cores, self.machine.memory))
        )
        """The number of slots for probes that share a GPU, or use none."""
        self._catalog = catalog
        self._cache = cache
        self._pool = Pool(cache, catalog)
        self.containers = Containers(cache, catalog, engine, gpus=self.machine.gpu_vendor == "NVIDIA")
        self._resolver = Resolver(catalog, cache.folder)
        self._slot_pool = Slots(self.machine, self.most_slots, cache.folder / "locks")
        self._snapshots = Snapshots(cache.folder)
        self._found: dict[str | None, Interpreter] = {}
        self._lacking: dict[str | None, str] = {}
        self._finding: defaultdict[str | None, threading.Lock] = defaultdict(threading.Lock)
        self._edit_installed_files: set[str] = set()
        self._gpu_choices: dict[str, GpuChoice] = {}
        self._proven_on_gpu: set[str] = set()
        self._placed: dict[object, Result] = {}
        self._usages: defaultdict[object, Usage] = defaultdict(Usage)
        self._load = sharing.WHOLE

    @property
    def at_once(self) -> int:
        return sharing.at_once(self.slots, self.most_slots, len(self.machine.gpus), self._load)

    def learnt(self, order: Order) -> float | None:
        """Return the portion of a card that a probe's case is known to need here."""
        return self._usages[case_key(order)].learnt

    def machines(self) -> Sequence[Machine]:
        return [self.machine]

    def interpreters(self, machine: Machine) -> Sequence[Interpreter]:
        return interpreters.installed(self._cache.resolver)

    def target(self, machine: Machine, python: str | None, image: str | None, watch: Watch) -> Target:
        if image:
            target = self.containers.target(image, watch)
            if python and not interpreters.is_version(target.interpreter, python):
                raise Unmet(f"The image {image} has Python {target.interpreter.version}, not {python}.")
            return target
        return Target(self._python(python, watch), self.machine.platforms)

    def resolve(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock:
        return self._resolver.resolve(recipe, target, watch)

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        return (self.containers if lock.image else self._pool).missing(lock)

    def fetch(self, machine: Machine, lock: Lock, watch: Watch) -> None:
        self._pool.wait_until_idle(watch)
        if lock.image:
            self.containers.fetch(lock, watch)
            return
        with self._cache.lease(self._pool.reservation(lock), watch) as lease:
            self._pool.fill(lock, self._interpreter(lock), lease.scratch, watch)

    def probe(self, machine: Machine, order: Order, watch: Watch) -> Result:
        launch = order.launch
        count, _ = self._claim(order).needs()  # A refusal should come before the environment is built.
        self._expect_more(order, count)
        while True:
            private = launch.digest in self._edit_installed_files
            with self._open(order.lock, watch, private=private) as environment:
                result, intact = self._run(order, environment, watch)
            if intact:
                break
            # Whether this probe made the edit or only saw it, copies give it a result that stands.
            self._edit_installed_files.add(launch.digest)
        edits = (
            ["A reproducer edited installed files, so this probe ran in a private copy."] if private else []
        )
        return replace(result, host=self.machine.name, warnings=(*result.warnings, *edits))

    def probe_existing(self, python: Path, order: Order, watch: Watch) -> Result:
        """Run a probe in one of the user's own environments, and ignore the order's lock."""
        with folders.scratch() as folder:
            return self._run(order, Existing(python, folder), watch)[0]

    def read(self, machine: Machine, lock: Lock, patterns: Sequence[str], watch: Watch) -> dict[str, str]:
        if lock.image and not self.containers.is_at_hand(lock):
            return {}  # The files only add detail, which is not worth 20 GB.
        with self._open(lock, watch, to_read=True) as environment:
            return environment.read(patterns)

    def stamps(self, machine: Machine, inputs: Sequence[str], watch: Watch) -> dict[str, str]:
        from orchestrator.probe.inputs import stamp

        return watch.wait_for(lambda: {name: stamp(name) for name in inputs})

    def enter(
        self,
        order: Order,
        argv: Sequence[str],
        variables: dict[str, str],
        watch: Watch,
        place: Callable[[Invocation, Environment], AbstractContextManager[Invocation]],
    ) -> int:
        """Run a command on the user's terminal, set up just as the probe was. `place` says in which files."""
        share = self._claim(order).share(self.machine.gpus[: gpus_wanted(order.launch, self.machine)])
        with self._open(order.lock, watch) as environment:
            jit = jit_folder(environment.folder, order.launch)
            with prepared(order, share, self._snapshots, jit, environment.projects) as invocation:
                invocation = with_stand_ins(invocation, environment, order, interactive=True)
                invocation = replace(invocation, argv=argv, variables={**invocation.variables, **variables})
                with place(invocation, environment) as placed:
                    code = environment.enter(placed)
            environment.settle()
        return code

    def close(self) -> None:
        # Measuring the cache can take seconds, which a job that was interrupted does not have.
        if self._cache.used and not isinstance(sys.exception(), KeyboardInterrupt):
            self._cache.trim()
        self.containers.close()

    def _run(self, order: Order, environment: Environment, watch: Watch) -> tuple[Result, bool]:
        """Run a probe in a slot and on its GPUs. Return the result, and whether the environment is intact."""
        from orchestrator.probe.execute import execute
        from orchestrator.probe.gpu_proof import GpuProof

        launch, usage = order.launch, self._usages[case_key(order)]
        warm = jit_folder(environment.folder, launch) / "warm"
        doubted: Result | None = None

        def portion() -> float:
            return sharing.ALONE if doubted else sharing.portion(order, usage.learnt)

        while True:
            claim = self._claim(order)
            seating = Seating(*claim.needs(), portion, launch.is_timed)
            proof, trouble = GpuProof(order, self.machine, self._proven_on_gpu, watch), None
            placed = dict(self._placed)
            with self._slot_pool.take(seating, watch):
                share = claim.share(held := seating.gpus)
                try:
                    with nvidia.sampling(held if self._is_measured(order, seating) else ()) as used:
                        result = execute(order, environment, share, self._snapshots, watch, proof, placed)
                except LeftItsGpus as left:
                    # It runs again while it holds the GPUs that it turned to, and so do its later probes.
                    self._gpu_choices[launch.digest] = claim.choice.joined(left.choice)
                    continue
                except Trouble as error:
                    result, trouble = Result(Outcome.ERROR), error
                # Before the seat is free, so that the next probe knows what this one has shown.
                usage.uses_card = proof.loaded_driver or usage.uses_card
                usage.measure(result, held, used)
                self._expect_more(order, seating.count)
                # It also finds the bytecode that this one compiled.
                intact = environment.settle()
            if not seating.had_company:
                self._placed.update(placed)  # A synchronous run in company must not answer for one alone.
            elif intact and not usage.stands(order, result, seating.portion, proof.loaded_driver):
                doubted = result
                continue
            if trouble:
                raise trouble
            if launch.is_timed and intact and result.outcome is Outcome.PASS and not warm.exists():
                warm.touch()  # That run compiled bytecode and filled caches, so it is left out.
                continue
            warnings = [*result.warnings, *claim.warnings(held)]
            if doubted and sharing.differ(doubted, result):
                usage.takes_turns = True
                warnings.append(
                    f"{launch.case} ended differently when it shared a GPU, so it ran again alone."
                )
            return replace(result, warnings=tuple(warnings)), intact

    def _expect_more(self, order: Order, cards: int) -> None:
        """Have `at_once` suit more probes like this one."""
        if not order.is_repeat:
            self._load = sharing.load(order, self.learnt(order), cards)

    def _is_measured(self, order: Order, seating: Seating) -> bool:
        """Return whether a run can tell how many like it fit on a card, and there are slots for more than one."""
        has_slots = self.most_slots > len(self.machine.gpus)
        is_whole = len(seating.gpus) == 1 and seating.portion >= sharing.WHOLE
        return has_slots and is_whole and not order.launch.measure and nvidia.can_be_shared(seating.gpus[0])

    def _claim(self, order: Order) -> GpuClaim:
        choice = self._gpu_choices.get(order.launch.digest) or written_choice(order.launch)
        image, vendor = order.lock.image, self.machine.gpu_vendor
        fenced = vendor == "AMD" or bool(vendor and image and self.containers.fences_gpus(image))
        return GpuClaim(self.machine, order, choice, fenced)

    @contextmanager
    def _open(
        self, lock: Lock, watch: Watch, *, private: bool = False, to_read: bool = False
    ) -> Iterator[Environment]:
        if lock.image:
            with self.containers.opened(lock, watch) as container:
                yield container
            return
        indexes = self._catalog.indexes
        with venv.opened(
            lock, self._interpreter(lock), self._pool, indexes, watch, private=private, to_read=to_read
        ) as opened:
            yield opened

    def _python(self, wanted: str | None, watch: Watch) -> Interpreter:
        """Find or fetch a Python. A download that fails is tried only once in a job."""
        with self._finding[wanted]:
            if wanted not in self._found and wanted not in self._lacking:
                try:
                    self._found[wanted] = interpreters.find_or_fetch(wanted, self._cache.resolver, watch)
                except Unmet as error:
                    self._lacking[wanted] = str(error)
        if wanted in self._lacking:
            raise Unmet(self._lacking[wanted])
        return self._found[wanted]

    def _interpreter(self, lock: Lock) -> Interpreter:
        for known in ([interpreters.own(), *self._found.values()], None):
            for interpreter in known or self.interpreters(self.machine):
                if interpreter.build == lock.python_build:
                    return interpreter
        raise Trouble(
            f"{self.machine.name} does not have the build of Python {lock.python} that the lock names."
        )
