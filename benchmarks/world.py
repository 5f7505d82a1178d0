"""A made-up world of packages and tests, in which the real questions, oracle and driver run without any process.

`World` is the lab, and the runner behind the driver: it resolves by a table, and works out what each test does.
"""

import random
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog.axis import Axis
from orchestrator.catalog.git import Commit
from orchestrator.catalog.release import File, Release
from orchestrator.model.case import Case, Span
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Checks, Scope
from orchestrator.model.events import Note
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import HostKind, Machine
from orchestrator.model.normalise import normalise
from orchestrator.model.observation import FailedBuild, Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe, Result
from orchestrator.model.quantity import Measurement, Quantity
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.signature import Frame, Signature, Statement, of_tests
from orchestrator.model.trial import Phase, Planning, Resolved, Trial, TrialResult
from orchestrator.model.upgrade import Upgrade
from orchestrator.questions.bisect import bisect_question
from orchestrator.questions.blame import blame_question
from orchestrator.questions.bounds import start_for, which_bounds
from orchestrator.questions.core.cells import frozen
from orchestrator.questions.core.context import Context, WorldChanged, until_still
from orchestrator.questions.core.finding import finding_of, publishing
from orchestrator.questions.core.investigation import Investigation
from orchestrator.questions.locate.releases import Search
from orchestrator.questions.night import NewFailure, questions_about
from orchestrator.questions.pairs import pairs_question
from orchestrator.questions.revisions import CodeOrPackages
from orchestrator.questions.sides.companions import Companions
from orchestrator.questions.sides.rebuild import Rebuilt
from orchestrator.questions.upgrade import newest_passing
from orchestrator.runner.driver import drive
from orchestrator.runner.placing import Plan
from orchestrator.search.plan import Guess

MACHINE = Machine("here", HostKind("linux"), ("any",), cores=1, memory=0)
NOW = datetime(2026, 1, 1, tzinfo=UTC)
PYTHON = "3.11.0"
CODE = "own"
"""A package of this name stands for the user's project, and its releases for commits."""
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
    skips: bool = False
    """It skips the test, and does not fail it."""
    builds: bool = False
    """It fails the package's build."""
    clock: bool = False
    """Its message ends with the time of the run."""
    line: int = 1
    function: str = "work"
    """The user's own line calls this function of the package, which raises the error if `on_stack`."""
    is_given_a_result: bool = False
    """That line passes on what an earlier one made."""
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

    def error(self, releases: dict[str, int], now: datetime) -> Signature:
        function, message = self.as_in(releases)
        message += f" at {now:%Y-%m-%d %H:%M:%S}" * self.clock
        # A library's lines move with every release.
        inside = Frame(f"{self.package}.py", releases.get(self.package or "", 0), function, self.package)
        # So do the user's own, with every commit.
        added = releases.get(CODE, 0)
        statement = (
            Statement(" ".join(map(str, range(-added, _OWN_LINES))), added + self.line)
            if CODE in releases
            else None
        )
        frames = (Frame("own.py", added + self.line + 1, "test", statement=statement), inside)
        return Signature("exception", normalise(message), message, frames[: 1 + self.on_stack])


@dataclass(frozen=True)
class Outage:
    """A bug that is there in every environment, for the runs with these numbers."""

    bug: Bug
    runs: range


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
    outage: Outage | None = None
    probes: dict[str, tuple[Probe, Observation]] = field(default_factory=dict)
    """Every run so far. Each takes a second."""
    store: dict[object, Probe] = field(default_factory=dict)
    """The newest run for each key and repeat."""
    asked_at: int = 0
    """How many of the runs an earlier search made."""
    compare: Quantity | None = None
    shows: Callable[[dict[str, int], int], str] | None = None
    """What a passing run measures, from each package's release and from how many runs came before."""
    ends: dict[Cell, None] = field(default_factory=dict)
    told: list[Note] = field(default_factory=list)
    settled: list[Finding] = field(default_factory=list)
    cancelled = False
    interruptible = nullcontext

    def __post_init__(self) -> None:
        self._dice = random.Random(repr((self.seed, "runs")))

    def blame(self, *, flaky: bool = False, expect: str | None = None) -> Finding:
        """Blame between the oldest and the newest release of everything."""
        case, context = self._case(expect), self._context(flaky)
        good = Cell(case, {"env": "good"}, frozen=self._oldest())
        return self._finding(
            context,
            blame_question(context, Rebuilt.of(good), Rebuilt.of(Cell(case, {"env": "bad"}))).search,
        )

    def bisect(self, package: str, good: int | None = 0, bad: int | None = None, **options: Any) -> Finding:
        """Bisect one package, with the others at their oldest release unless they follow it."""
        case, search = self._case(options.pop("expect", None)), Search(**options)
        base = Cell(case, {}, frozen=self._oldest(self.follows))
        ends = (None if end is None else f"1.{end}" for end in (good, bad))
        context = self._context(search.flaky)
        return self._finding(context, bisect_question(context, base, Span(package, *ends), search).search)

    def upgrade(self) -> Upgrade:
        """Upgrade from the oldest release of everything."""
        locked = Cell(self._case(None), {"env": "locked"}, extra=self._oldest())
        context = self._context()
        upgrade, blame = drive(self, newest_passing(context, locked, _LockFile(locked.case), ()))
        self.settled += [finding_of(blame, context.steps, "world")] if blame else []
        return upgrade

    def pairs(self, first: str, second: str, **options: Any) -> Finding:
        """Map two packages, with the others at their oldest release."""
        base, search = Cell(self._case(None), {}, frozen=self._oldest()), Search(**options)
        context = self._context(search.flaky)
        return self._finding(
            context, pairs_question(context, base, [Requirement(first), Requirement(second)], search).search
        )

    def bounds(self, *ranges: str, scan: bool = False) -> Finding:
        """Test the ranges that a project declares. Its lock has the oldest release of everything."""
        base, needs, context = Cell(self._case(None), {}), list(map(Requirement, ranges)), self._context()

        def question() -> Planning[Investigation]:
            (newest,) = yield from context.run([Trial(base)], Phase.ENDS)
            start = yield from start_for(context, base, newest, dict.fromkeys(self.packages, "1.0"), needs)
            return (
                yield from which_bounds(Companions(context, base, (), start.lock), start, needs, scan=scan)
            )

        return self._finding(context, question)

    def blame_revisions(self) -> Finding:
        """Blame between the first commit, locked to the oldest releases, and the last, locked to the newest."""
        context, history = self._context(), _History(self)
        commits = history.ids[0], history.ids[-1]
        sides = history.side(commits[0], "good"), history.side(commits[1], "bad")
        return self._finding(
            context, blame_question(context, *sides, CodeOrPackages(history, commits, commits)).search
        )

    def night(self, axis: str | None = None) -> list[Finding]:
        """Explain a cell that had the oldest releases last night, and has the newest now: of one package, or of all."""
        case, last = self._case(None), f"1.{self.packages[axis or next(iter(self.packages))] - 1}"
        then, now = Cell(case, {}, extra=self._oldest()), Cell(case, {})
        if axis:
            then = Cell(case, {axis: "1.0"}, extra=self._oldest([axis, *self.follows]))
            now = then.at(axis, last)
        passed, failed = drive(self, self._context().run([Trial(then), Trial(now)], Phase.STORED))
        questions = questions_about(NewFailure(passed, failed)) if failed.probe.failure else ()
        asked = (
            self._finding(context := self._context(), partial(question, context)) for question in questions
        )
        return list(filter(None, asked))

    def failing(self, releases: dict[str, int]) -> set[str]:
        """Return the checks that have a bug in these releases, other than a flake, even if no run gets to them."""
        return {bug.check for bug in self.bugs if bug.is_in(releases) and (bug.package or bug.rate == 1)}

    def _oldest(self, but: Collection[str] = ()) -> tuple[str, ...]:
        return tuple(f"{name}==1.0" for name in self.packages if name not in but and name != CODE)

    def _context(self, flaky: bool = False) -> Context:
        context = Context(self, self.told.append, flaky=flaky, guess=self.guess)
        return publishing(context, self.settled.append, "so far")

    def _case(self, expect: str | None) -> Case:
        names = tuple(name for name in self.packages if name != CODE)
        return Case("world", Path(__file__).parent, requirements=names, expect=expect, compare=self.compare)

    def _finding(
        self, context: Context, question: Callable[[], Planning[Investigation | None]]
    ) -> Finding | None:
        try:
            found = drive(self, until_still(context, question))
        except WorldChanged as change:
            found = change.found
        return found and finding_of(found, context.steps, "world")

    # The lab, as questions see it

    platforms = MACHINE.platforms

    def now(self) -> datetime:
        return NOW + timedelta(seconds=len(self.probes))

    def pythons(self) -> list[str]:
        return [PYTHON]

    def find_python(self, wanted: str) -> str:
        return PYTHON

    def choose_python(self, case: Case, needed: object, wished: object = ()) -> str:
        return PYTHON

    def releases(self, name: str) -> list[Release]:
        return _RELEASES[: self.packages[name]]

    def package_axis(self, name: str, builds: object = (), *, pre: bool = False, keep: object = ()) -> Axis:
        releases = {str(release.version): release for release in self.releases(name)}
        return Axis(name, tuple(releases), releases)

    def axis(self, base: Cell, name: str, ends: object, *, pre: bool = False) -> Axis:
        return self.package_axis(name)

    def pinned_releases(self, base: Cell, varied: object) -> list[Release]:
        return []

    def resolve(self, cell: Cell) -> Resolved:
        plan = self.plan(cell)
        return Resolved(plan.key, plan.lock, plan.refusal)

    def missing(self, lock: Lock) -> dict[str, int]:
        return {}

    def size_of(self, file: File) -> int:
        return file.size

    def launch(self, cell: Cell) -> Launch:
        return self.plan(cell).launch

    def build_requirements(self, name: str, version: str) -> tuple[str, ...]:
        return ()

    def earlier(self, cell: Cell) -> list[Probe]:
        return [
            probe for probe in self.store.values() if probe.launch.scope == cell.scope and not self.compare
        ]

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(map(work, items))

    def own_source(self, probe: Probe, path: str) -> str:
        """Return the user's script, in which the line of each bug calls its package."""
        lines = ["pass"] * _OWN_LINES
        for bug in (bug for bug in self.bugs if bug.package):
            lines[bug.line] = f"{bug.package}.{bug.function}({'result' * bug.is_given_a_result})"
        added = ["pass"] * _numbers(probe.lock.versions).get(CODE, 0)
        return "\n".join([*added, *lines, f"import {', '.join(self.packages)}"])

    def read(self, lock: Lock, patterns: object) -> dict[str, str]:
        """Return each package's source. Its functions are there whether or not they have their bugs yet."""
        if patterns == ["*.dist-info/METADATA"]:
            return {}
        files = {f"{name}.py": "" for name in self.packages}
        for bug in (bug for bug in self.bugs if bug.package):
            function, message = bug.as_in(_numbers(lock.versions))
            files[f"{bug.package}.py"] += (
                f"def {function}():\n    raise Error({message.partition(': ')[2]!r})\n"
            )
        return files

    # The runner, as the driver sees it

    def plan(self, cell: Cell, cancelled: object = None) -> Plan:
        pins = dict(line.split("==") for line in (*(cell.frozen or ()), *cell.extra) if "==" in line)
        newest = {name: f"1.{count - 1}" for name, count in self.packages.items()}
        pulled = {
            name: cell.packages[leader] for name, leader in self.follows.items() if leader in cell.packages
        }
        versions = (
            newest
            | pulled
            | cell.prefer
            | pins
            | cell.packages
            | ({CODE: cell.case.env[CODE]} if CODE in cell.case.env else {})
        )
        launch, key = Launch("world", "", scope=cell.scope), (tuple(versions.values()), cell.scope)
        if cell.case.compare:
            key = key[0], cell.case.compare.batch
        if self.uninstallable & set(_numbers(versions).items()):
            return Plan(cell, launch, MACHINE, key, refusal=Result(Outcome.UNINSTALLABLE, reason="No wheel."))
        return Plan(cell, launch, MACHINE, key, _lock_of(tuple(versions.items())))

    def stored(self, plan: Plan, repeat: int = 0, since: datetime | None = None) -> Probe | None:
        probe = self.store.get((plan.key, repeat))
        return probe if probe and probe.started >= (since or NOW) else None

    def run(
        self, plan: Plan, repeat: int = 0, cancelled: object = None, since: datetime | None = None
    ) -> Probe:
        if stored := self.stored(plan, repeat, since):
            return stored
        seen, number = Observation(Outcome.UNINSTALLABLE, reason="No wheel."), len(self.probes)
        if plan.lock:
            releases = _numbers(plan.lock.versions)
            seen = self._observe(releases, plan.cell.scope, self._dice)
            if self.shows and seen.outcome is Outcome.PASS:
                seen = replace(seen, measurements=(Measurement(self.shows(releases, number)),))
        made = {"lock": plan.lock, "launch": plan.launch, "key": plan.key, "repeat": repeat}
        probe = Probe(
            f"{number:08}", "world", plan.cell.values, seen.outcome, self.now(), seen.signature, **made
        )
        self.probes[probe.id], self.store[plan.key, repeat] = (probe, seen), probe
        return probe

    def probe(
        self, cell: Cell, repeat: int = 0, cancelled: object = None, since: datetime | None = None
    ) -> Probe:
        return self.run(self.plan(cell), repeat, since=since)

    def observe(self, probe: Probe) -> Observation:
        return self.probes[probe.id][1]

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(work())
        return future

    def emit(self, event: object) -> None:
        """Nobody watches."""

    def fetch_ahead(self, plan: Plan, cancelled: object) -> None:
        """Nothing is downloaded."""

    def _observe(self, releases: dict[str, int], scope: Scope, dice: random.Random) -> Observation:
        bugs = [bug for bug in self.bugs if bug.is_in(releases)]
        if self.outage and len(self.probes) in self.outage.runs:
            bugs.insert(0, self.outage.bug)

        def error(check: str, before: Iterable[str] = ()) -> Signature | None:
            for bug in bugs:
                reached = bug.check == check and bug.after in (None, *before)
                if reached and not (bug.skips or bug.builds) and dice.random() < bug.rate:
                    return bug.error(releases, self.now())
            return None

        for bug in (bug for bug in bugs if bug.builds):
            build = FailedBuild(bug.package, f"1.{releases[bug.package]}", bug.error(releases, self.now()))
            return Observation(Outcome.UNINSTALLABLE, failed_build=build)
        skipped = {bug.check for bug in bugs if bug.skips}
        if SCRIPT in skipped:
            return Observation(Outcome.SKIP)
        if self.tests == [SCRIPT]:
            found = error(SCRIPT)
            return Observation(Outcome.FAIL if found else Outcome.PASS, found)
        tests = [one for one in self.tests if not scope.only or {one, _file(one)} & set(scope.only)]
        files = dict.fromkeys(map(_file, tests))
        failed = {file: found for file in files if (found := error(file))}
        passed, ran = {file for file in files if file not in failed}, []
        waiting = [test for test in tests if _file(test) in passed and test not in skipped]
        while waiting and (scope.keep_going or not (failed.keys() & files or (failed and self.exit_first))):
            ran.append(waiting.pop(0))
            if found := error(ran[-1], ran):
                failed[ran[-1]] = found
            else:
                passed.add(ran[-1])
        checks = Checks(
            frozenset(passed),
            frozenset(skipped.intersection(tests)),
            failed,
            groups=frozenset(files),
            stopped_early=bool(waiting),
        )
        if failed:
            return Observation(Outcome.FAIL, of_tests(failed), checks=checks)
        return Observation(Outcome.PASS, checks=checks)


@dataclass
class _LockFile:
    case: Case
    unbuilt: tuple = ()

    def newest(self, lock: Lock) -> Cell:
        return Cell(self.case, {"env": "newest"})

    def as_written(self, best: TrialResult) -> Cell:
        return best.cell

    def fits(self, lock: Lock) -> bool:
        return True

    def held_back(self, newest: Lock) -> list:
        return []

    def refusals(self, name: str) -> dict:
        return {}

    def kept_out(self, final: Lock) -> list:
        return []

    def notes(self, final: Lock) -> list:
        return []


class _History:
    """The project's revisions, and its repository: one straight line, with a commit for each release of `CODE`."""

    is_shallow, public = False, "repository"

    def __init__(self, world: World) -> None:
        self._world, self.history, self.base = world, self, Cell(world._case(None), {})
        self.ids = [f"{number:010}" + "c" * 30 for number in range(world.packages[CODE])]

    def code(self, commit: str, label: str) -> Cell:
        return Cell(replace(self.base.case, env={CODE: f"1.{self.ids.index(commit)}"}), {"env": label})

    def side(self, commit: str, label: str) -> Rebuilt:
        pins = () if commit == self.ids[-1] else self._world._oldest()
        return Rebuilt.of(replace(self.code(commit, label), extra=pins))

    def mixed(self, code: Cell, packages: Iterable[Distribution], label: str) -> Cell:
        return frozen(code, packages).at("env", label)

    def resolve(self, reference: str) -> str:
        return next(commit for commit in self.ids if commit.startswith(reference))

    def fork(self, first: str, second: str) -> str:
        return min(first, second)

    def count(self, old: str, new: str) -> int:
        return self.ids.index(new) - self.ids.index(old)

    def title(self, commit: str) -> str:
        return f"Change {self.ids.index(commit)}"

    def line(self, ancestor: str, tip: str) -> list[Commit]:
        places = range(self.ids.index(ancestor), self.ids.index(tip) + 1)
        return [
            Commit(id=self.ids[at], parents=tuple(self.ids[max(at - 1, 0) : at]), made=NOW) for at in places
        ]


_OWN_LINES = 32
_FILE = File("any-1-py3-none-any.whl", "", size=1)
_RELEASES = [Release(Version(f"1.{minor}"), (_FILE,)) for minor in range(256)]


@lru_cache(maxsize=4096)
def _lock_of(versions: tuple[tuple[str, str], ...]) -> Lock:
    files = (
        Distribution(
            name, version, "project" if name == CODE else "wheel", SNAPSHOT * (name == CODE), version
        )
        for name, version in versions
    )
    return Lock(PYTHON, "linux", tuple(files))


def _file(test: str) -> str:
    return test.partition("::")[0]


def _numbers(versions: dict[str, str]) -> dict[str, int]:
    return {name: int(version.partition(".")[2]) for name, version in versions.items()}
