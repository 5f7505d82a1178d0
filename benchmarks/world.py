"""A made-up world of packages and tests, in which the real planners, oracle and driver run without any process.

`World` stands in for the runner alone: it resolves a cell by a table, and works out what each test would do.
"""

import random
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packaging.version import Version

from orchestrator.catalog.release import File, Release
from orchestrator.investigate.along_axis import along_axis
from orchestrator.investigate.between_environments import between_environments
from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.driver import drive
from orchestrator.investigate.newest_passing import newest_passing
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.sides import Side
from orchestrator.investigate.which_pairs import Pairs, which_pairs
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Checks, Scope
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import HostKind, Machine
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe, Result
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame, Signature, of_tests
from orchestrator.model.upgrade import Upgrade
from orchestrator.report.findings.bisection import bisection_finding
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.pairs import pairs_finding
from orchestrator.report.findings.prose import sentence
from orchestrator.report.findings.upgrade import upgrade_of
from orchestrator.runner.axes import axis_for
from orchestrator.runner.placing import Plan
from orchestrator.search.plan import Guess

MACHINE = Machine("here", HostKind("linux"), ("any",), cores=1, memory=0)
NOW = datetime(2026, 1, 1, tzinfo=UTC)
SCRIPT = ""
"""A world whose only test has this name runs a script."""


@dataclass(frozen=True)
class Bug:
    """A bug fails a test, or the collection of a file, in some releases of one package."""

    check: str
    package: str | None
    """With None it is there in every environment."""
    first: int = 0
    fixed: int | None = None
    message: str = "ValueError: the bug"
    rate: float = 1.0
    on_stack: bool = False
    after: str | None = None
    """It shows only if this other test has run before."""

    backported: frozenset[int] = frozenset()
    """These earlier releases have it too."""
    together: tuple[str, int] | None = None
    """It shows only if this other package has reached this release."""
    line: int = 1
    function: str = "work"
    """The user's own line calls this function of the package, which raises the error if `on_stack`."""
    renamed: tuple[int, str] | None = None
    reworded: tuple[int, str] | None = None
    """From this release on, the function has this name, or the error this message."""

    def is_in(self, releases: dict[str, int]) -> bool:
        release = releases[self.package] if self.package else self.first
        if self.together and releases[self.together[0]] < self.together[1]:
            return False
        return release in self.backported or self.first <= release < (self.fixed or release + 1)

    def as_in(self, releases: dict[str, int]) -> tuple[str, str]:
        """Return its function's name and its message in these releases."""
        release = releases.get(self.package or "", 0)
        return tuple(
            change[1] if change and release >= change[0] else before
            for change, before in ((self.renamed, self.function), (self.reworded, self.message))
        )

    def error(self, releases: dict[str, int]) -> Signature:
        function, message = self.as_in(releases)
        # A library's lines move with every release.
        inside = Frame(f"{self.package}.py", releases.get(self.package or "", 0), function, self.package)
        frames = (Frame("own.py", self.line, "test"), inside)
        return Signature("exception", message, message, frames[: 1 + self.on_stack])


@dataclass
class World:
    packages: dict[str, int]
    """Each has this many releases, from 1.0 on."""
    tests: list[str]
    bugs: list[Bug]
    """Where several fail one check, the first shows."""
    uninstallable: set[tuple[str, int]] = field(default_factory=set)
    follows: dict[str, str] = field(default_factory=dict)
    """In a bisection, each of these packages has the same release as another, which pulls it in."""
    exit_first: bool = False
    slots: int = 1
    seed: object = 0
    guess: Guess = lambda indices, error, starts_with_a_pass: None
    probes: dict[object, tuple[Probe, Observation]] = field(default_factory=dict)
    cancelled = False
    interruptible = nullcontext

    def blame(self, *, flaky: bool = False, expect: str | None = None) -> Finding:
        """Blame between the oldest and the newest release of everything."""
        context, case = self._context(flaky), self._case(expect)
        good = Cell(case, {"env": "good"}, frozen=tuple(f"{name}==1.0" for name in self.packages))
        sides = (Side([Reading(cell)]) for cell in (good, Cell(case, {"env": "bad"})))
        return blame_finding(drive(self, between_environments(context, *sides)), context.steps)

    def bisect(self, package: str, good: int | None = 0, bad: int | None = None, **options: Any) -> Finding:
        """Bisect one package, with the others at their oldest release unless they follow it."""
        case, search = self._case(options.pop("expect", None)), Search(**options)
        base = Cell(
            case, {}, frozen=tuple(f"{name}==1.0" for name in self.packages if name not in self.follows)
        )
        last = self.packages[package] - 1
        bisection = Bisection(base, axis_for(self, base, package, []), good, last if bad is None else bad)
        context = self._context(search.flaky)
        return bisection_finding(drive(self, along_axis(context, bisection, search)), context.steps)

    def upgrade(self) -> Upgrade:
        """Upgrade from the oldest release of everything."""
        case = self._case(None)
        locked = Cell(case, {"env": "locked"}, extra=tuple(f"{name}==1.0" for name in self.packages))
        newest = Cell(case, {"env": "newest"})
        planner = newest_passing(self._context(False), locked, lambda _: newest, lambda best: best.cell)
        return upgrade_of(drive(self, planner), (), None)

    def pairs(self, first: str, second: str) -> Finding:
        """Map two packages, with the others at their oldest release."""
        base = Cell(self._case(None), {}, frozen=tuple(f"{name}==1.0" for name in self.packages))
        pairs = Pairs(base, *(axis_for(self, base, name, []) for name in (first, second)))
        return pairs_finding(drive(self, which_pairs(self._context(flaky=False), pairs)))

    def failing(self, releases: dict[str, int]) -> set[str]:
        """Return the checks that have a bug in these releases, whether or not a run would get to them."""
        return {bug.check for bug in self.bugs if bug.is_in(releases)}

    def _context(self, flaky: bool) -> Context:
        return Context(self, MACHINE, sentence, flaky, self.guess)

    def _case(self, expect: str | None) -> Case:
        return Case("world", Path(__file__).parent, requirements=tuple(self.packages), expect=expect)

    # What follows is the part of `Runner` that planners and the driver use.

    @property
    def fleet(self) -> Any:
        return self

    @property
    def catalog(self) -> Any:
        return self

    def name(self, name: str, version: str) -> None:
        """Do nothing, as a world has no cut-off to let a version past."""

    def releases(self, name: str) -> list[Release]:
        return [Release(Version(f"1.{minor}"), (_FILE,)) for minor in range(self.packages[name])]

    def plan(self, cell: Cell, cancelled: object = None) -> Plan:
        pins = dict(line.split("==") for line in (*(cell.frozen or ()), *cell.extra) if "==" in line)
        newest = {name: f"1.{count - 1}" for name, count in self.packages.items()}
        pulled = {
            name: cell.packages[leader] for name, leader in self.follows.items() if leader in cell.packages
        }
        versions = newest | pulled | cell.prefer | pins | cell.packages
        files = tuple(Distribution(name, one, "wheel", "", one) for name, one in versions.items())
        launch, key = Launch("world", "", scope=cell.scope), (tuple(versions.values()), cell.scope)
        if self.uninstallable & set(_numbers(versions).items()):
            return Plan(cell, launch, MACHINE, key, refusal=Result(Outcome.UNINSTALLABLE, reason="No wheel."))
        return Plan(cell, launch, MACHINE, key, Lock("3.11.0", "linux", files))

    def stored(self, plan: Plan, repeat: int = 0) -> Probe | None:
        return self.probes.get((plan.key, repeat), (None,))[0]

    def run(self, plan: Plan, repeat: int = 0, cancelled: object = None) -> Probe:
        if not self.stored(plan, repeat):
            seen = Observation(Outcome.UNINSTALLABLE, reason="No wheel.")
            if plan.lock:
                dice = random.Random(repr((self.seed, plan.key, repeat)))
                seen = self._observe(_numbers(plan.lock.versions), plan.cell.scope, dice)
            probe = Probe(
                f"{len(self.probes):08}", "world", plan.cell.values, seen.outcome, NOW, seen.signature
            )
            probe = replace(probe, lock=plan.lock, launch=plan.launch, key=plan.key, repeat=repeat)
            self.probes[plan.key, repeat] = probe, seen
        return self.probes[plan.key, repeat][0]

    def probe(self, cell: Cell, repeat: int = 0, cancelled: object = None) -> Probe:
        return self.run(self.plan(cell), repeat)

    def observe(self, probe: Probe) -> Observation:
        return self.probes[probe.key, probe.repeat][1]

    def earlier(self, cell: Cell) -> list[Probe]:
        return [probe for probe, _ in self.probes.values() if probe.launch.scope == cell.scope]

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(map(work, items))

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(work())
        return future

    def read(self, probe: Probe, patterns: object) -> dict[str, str]:
        """Return each package's source. Its functions are there whether or not they have their bugs yet."""
        if not probe.lock or patterns == ["*.dist-info/METADATA"]:
            return {}
        files = {f"{name}.py": "" for name in self.packages}
        for bug in (bug for bug in self.bugs if bug.package):
            function, message = bug.as_in(_numbers(probe.lock.versions))
            files[f"{bug.package}.py"] += (
                f"def {function}():\n    raise Error({message.partition(': ')[2]!r})\n"
            )
        return files

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        return {}

    def emit(self, event: object) -> None:
        """Nobody watches."""

    def fetch_ahead(self, plan: Plan, cancelled: object) -> None:
        """Nothing is downloaded."""

    def _observe(self, releases: dict[str, int], scope: Scope, dice: random.Random) -> Observation:
        def error(check: str, before: Iterable[str] = ()) -> Signature | None:
            for bug in self.bugs:
                reached = bug.check == check and bug.is_in(releases) and bug.after in (None, *before)
                if reached and dice.random() < bug.rate:
                    return bug.error(releases)
            return None

        if self.tests == [SCRIPT]:
            found = error(SCRIPT)
            return Observation(Outcome.FAIL if found else Outcome.PASS, found)
        tests = [one for one in self.tests if not scope.only or {one, _file(one)} & set(scope.only)]
        files = dict.fromkeys(map(_file, tests))
        failed = {file: found for file in files if (found := error(file))}
        passed, ran = {file for file in files if file not in failed}, []
        waiting = [test for test in tests if _file(test) in passed]
        while waiting and (scope.keep_going or not (failed.keys() & files or (failed and self.exit_first))):
            ran.append(waiting.pop(0))
            if found := error(ran[-1], ran):
                failed[ran[-1]] = found
            else:
                passed.add(ran[-1])
        checks = Checks(
            frozenset(passed), failed=failed, groups=frozenset(files), stopped_early=bool(waiting)
        )
        if failed:
            return Observation(Outcome.FAIL, of_tests(failed), checks=checks)
        return Observation(Outcome.PASS, checks=checks)


_FILE = File("any.whl", "", size=1)


def _file(test: str) -> str:
    return test.partition("::")[0]


def _numbers(versions: dict[str, str]) -> dict[str, int]:
    return {name: int(version.partition(".")[2]) for name, version in versions.items()}
