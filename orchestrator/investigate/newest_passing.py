"""What is the newest set of packages with which everything passes?

A bisection finds one boundary, and a later release may work again. So after the culprits have been pinned, the
releases above each pin are tried, newest first. One run tries a release of each, where their tests tell them apart.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.investigate.between_environments import BlameAnswer, Stopped
from orchestrator.investigate.context import Context
from orchestrator.investigate.inquiry import whole_trial
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.undoing import Pinning, passes, undo
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock
from orchestrator.model.observation import WHOLE_RUN, Symptom
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import name_of
from orchestrator.runner.axes import package_axis
from orchestrator.search.oracle import build_symptom, judge, judge_all, symptoms_of

MOST_ABOVE = 12
"""This many releases above a pin are tried. Of more, the last of each series goes first."""


@dataclass(frozen=True)
class Pin:
    """A package is held below its newest release."""

    name: str
    version: str
    failing: dict[str, Sequence[Symptom]] = field(default_factory=dict)
    """These newer releases were seen to fail, oldest first."""
    together: tuple[str, ...] = ()
    """The failure also needs these packages to be as new as they are."""
    not_run: tuple[str, ...] = ()


@dataclass(frozen=True)
class NewestPassing:
    before: TrialResult
    """This is the run of the lock as it was. Nothing else is run unless it passes."""
    newest: TrialResult | None = None
    final: TrialResult | None = None
    """This is the whole suite's run with the set that would be written."""
    pins: tuple[Pin, ...] = ()
    blame: BlameAnswer | None = None


def newest_passing(
    context: Context,
    locked: Cell,
    newest: Callable[[Lock], Cell],
    as_written: Callable[[TrialResult], Cell],
    fits: Callable[[Lock], bool] = lambda lock: True,
) -> Planning[NewestPassing]:
    """`newest` upgrades the packages of a lock, and `as_written` says what a lock file would make of a set."""
    before = yield from _passing_if_it_can(context, locked, Scope())
    if not passes(before) or not before.probe.lock:
        return NewestPassing(before)
    (after,) = yield from context.run([Trial(newest(before.probe.lock))], "ends")
    whole = Scope(keep_going=before.observation.ran_tests)
    best, pins, blame = after, tuple[Pin, ...](), None
    if after.probe.outcome in (Outcome.ERROR, Outcome.SKIP):
        return NewestPassing(before, after)
    if not passes(after):
        pinning = Pinning(context, after.cell, whole, fits)
        undone = yield from undo(before, pinning)
        if not undone.passing:
            return NewestPassing(before, after, blame=undone.blame)
        climb = _Climb(pinning, undone.blame, undone.pins, undone.passing)
        yield from climb.run()
        best, pins, blame = climb.best, tuple(climb.described()), undone.blame
    final = yield from _passing_if_it_can(context, as_written(best), whole)
    return NewestPassing(before, after, final, pins, blame)


def _passing_if_it_can(context: Context, cell: Cell, whole: Scope) -> Planning[TrialResult]:
    """Run a cell, and once more if it fails, since one flake should not stop an upgrade."""
    for repeat in (0, 1):
        (result,) = yield from context.run([whole_trial(cell, whole, repeat)], "ends")
        if judge_all(result.observation) is not Mark.BAD:
            break
    return result


@dataclass(frozen=True)
class _Cause:
    symptoms: Sequence[Symptom]
    culprits: tuple[str, ...]


class _Climb:
    def __init__(
        self, pinning: Pinning, blame: BlameAnswer, pins: Mapping[str, str], best: TrialResult
    ) -> None:
        self._pinning, self._pins, self.best = pinning, dict(pins), best
        self._newest = pinning.unpinned
        found = () if isinstance(blame.found, Stopped) else (*blame.found.failures, *blame.found.obstacles)
        self._causes = [
            _Cause(one.symptoms, tuple(traced.culprit.name for traced in one.answer.traced))
            for one in found
            if one.answer and one.answered
        ]
        self._tried: dict[tuple[str, str], Sequence[Symptom]] = {}
        """Each of these releases was tried as the only change. It has no symptoms if it could not be installed."""
        self._allowed = {name: _likeliest(self._above(name)) for name in pins}

    def run(self) -> Planning[None]:
        alone = False
        while waiting := {name: left[0] for name in self._pins if (left := self._left(name))}:
            apart = {name: version for name, version in waiting.items() if self._has_own_tests(name)}
            step = apart if len(apart) > 1 and not alone else dict([next(iter(waiting.items()))])
            self._pinning.context.tell(
                Remark(Topic.TRYING_NEWER, releases=[f"{name} {version}" for name, version in step.items()])
            )
            yield from self._try(step)
            alone = len(step) > 1 and all(self._left(name)[:1] == [step[name]] for name in step)

    def described(self) -> Iterator[Pin]:
        for name, version in self._pins.items():
            if above := self._above(name):
                failing = {one: found for one in above if (found := self._symptoms(name, one))}
                others = {
                    other for cause in self._causes if name in cause.culprits for other in cause.culprits
                }
                not_run = (one for one in above if one not in failing and (name, one) not in self._tried)
                yield Pin(name, version, failing, tuple(sorted(others - {name})), tuple(not_run))

    def _try(self, step: Mapping[str, str]) -> Planning[None]:
        pins, symptoms = {**self._pins, **step}, list[Symptom]()
        if self._pinning.versions(pins) is not None:
            result = yield from self._pinning.run(pins, "newer")
            is_new = len(step) == 1 and not any(self._symptoms(*one) for one in step.items())
            if is_new and judge_all(result.observation) is Mark.BAD:
                result = yield from self._pinning.run(pins, "confirm", 1)
            if passes(result):
                self._pins, self.best = pins, result
                return
            build = build_symptom(result.observation, None)
            symptoms = [build] if build else symptoms_of(result.observation)
        if len(step) == 1:
            self._tried[next(iter(step.items()))] = symptoms

    def _above(self, name: str) -> list[str]:
        """Return the releases that are newer than a pin, and that the project allows, oldest first."""
        axis, case = package_axis(self._pinning.context.runner, name), self._pinning.base.case
        lines = (line for line in (*case.requirements, *case.constraints) if name_of(line) == name)
        bounds = [one.specifier for one in map(Requirement, lines) if not one.marker]
        low, high = Version(self._pins[name]), Version(self._newest.get(name, self._pins[name]))
        return [
            value
            for value in dict.fromkeys([*axis.values, str(high)])
            if low < Version(value) <= high
            and value not in axis.yanked
            and all(one.contains(value, prereleases=True) for one in bounds)
        ]

    def _left(self, name: str) -> list[str]:
        """Return the releases that may still pass, newest first."""
        return [
            version
            for version in reversed(self._above(name))
            if version in self._allowed[name]
            and (name, version) not in self._tried
            and not self._symptoms(name, version)
        ]

    def _symptoms(self, name: str, version: str) -> Sequence[Symptom]:
        """Return the failures that a release has been seen to cause, in any run so far."""
        found = {
            symptom.check: symptom
            for run in self._pinning.context.results
            if run.probe.lock and releases_in(run.probe.lock).get(name) == version
            for symptom in self._caused_by(name, run)
        }
        return list(found.values()) or self._tried.get((name, version), ())

    def _caused_by(self, name: str, run: TrialResult) -> list[Symptom]:
        """Return a run's known failures that only this package, of all the culprits, can have brought."""
        assert run.probe.lock and self.best.probe.lock
        versions, best = run.probe.lock.versions, self.best.probe.lock.versions
        own, doubtful = [], set()
        for cause in self._causes:
            shown = [one for one in cause.symptoms if judge(one, run.observation).mark is Mark.BAD]
            if any(versions.get(other) != best.get(other) for other in cause.culprits if other != name):
                doubtful |= {one.check for one in shown}
            elif name in cause.culprits:
                own += shown
        return [symptom for symptom in own if symptom.check not in doubtful]

    def _has_own_tests(self, name: str) -> bool:
        own, others = (
            {
                one.check
                for cause in self._causes
                if (name in cause.culprits) == mine
                for one in cause.symptoms
            }
            for mine in (True, False)
        )
        return bool(own - others - {WHOLE_RUN})


def _likeliest(releases: Sequence[str]) -> set[str]:
    last = {Version(version).release[:2]: version for version in releases}
    return set(sorted(releases, key=lambda version: version in last.values())[-MOST_ABOVE:])
