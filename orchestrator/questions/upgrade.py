"""`upgrade`: what is the newest set of packages with which everything passes that passes today?

A bisection finds one boundary, and a later release may work again. So after the culprits have been pinned, the
releases above each pin are tried, newest first. One run tries a release of each, where their tests tell them apart.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.lock import Lock, moves
from orchestrator.model.observation import WHOLE_RUN, FailedBuild, Symptom, any_failure
from orchestrator.model.oracle import build_symptom, judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few, listed
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import pin
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.upgrade import HeldBack, KeptOut, Upgrade
from orchestrator.model.versions import as_version
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.core.context import Context, Inquiry, WorldChanged, until_still
from orchestrator.questions.core.finding import about_overlaps
from orchestrator.questions.core.investigation import Cause, Investigation
from orchestrator.questions.core.messages import Message, shown
from orchestrator.questions.core.workaround import is_flaky
from orchestrator.questions.pinning import Pinning, fewest_pins, label_of, proved
from orchestrator.search.repeats import PROOF

if TYPE_CHECKING:
    from orchestrator.questions.core.comparer import Comparer

MOST_ABOVE = 12
"""The most releases to try above a pin. Where there are more, the last of each series goes first."""


class LockFile(Protocol):
    """A project's lock, and what upgrading it means."""

    unbuilt: list[FailedBuild]
    """Releases that had to be ruled out, as not even their requirements can be read without a build."""

    def newest(self, lock: Lock) -> Cell:
        """Return the project with the newest versions that it may be moved to, from those of this lock."""

    def held_back(self, newest: Lock) -> Iterable[HeldBack]:
        """Return the packages that are kept from their newest release before any test runs."""

    def fits(self, lock: Lock) -> bool:
        """Return whether a set could be written."""

    def refusals(self, name: str) -> Mapping[str, str]:
        """Return the releases of a package that did not fit, each with the project's file that could not have it."""

    def kept_out(self, final: Lock) -> Iterable[KeptOut]:
        """Return the newest releases that the project's own ranges rule out."""

    def as_written(self, best: TrialResult) -> Cell:
        """Return the project as it would be once this set was written."""

    def notes(self, final: Lock) -> list[Note]: ...


@dataclass(frozen=True)
class Pin:
    """A package that is held below its newest release."""

    name: str
    version: str
    failing: dict[str, Sequence[Symptom]] = field(default_factory=dict)
    """The newer releases that were seen to fail, oldest first."""
    together: tuple[str, ...] = ()
    """Packages that the failure also needs to be as new as they are."""
    not_run: tuple[str, ...] = ()
    skips: str = ""
    """If a newer release fails nothing, but skips tests, a sentence that says so."""


def newest_passing(
    context: Context, locked: Cell, lock_file: LockFile, files: Sequence[Path]
) -> Planning[tuple[Upgrade, Investigation | None]]:
    """Return the upgrade, and the blame of the newest versions if they fail."""
    case = locked.case
    command = shlex.join([*filter(None, [case.script]), *case.command])
    upgrade = Upgrade(case.name, command, case.python or "", tuple(files))
    try:
        return (yield from until_still(context, lambda: _newest_passing(context, locked, lock_file, upgrade)))
    except WorldChanged as change:
        return replace(upgrade, reason=str(change.found.lead.reason), incomplete=True), change.found


def _newest_passing(
    context: Context, locked: Cell, lock_file: LockFile, upgrade: Upgrade
) -> Planning[tuple[Upgrade, Investigation | None]]:
    case = locked.case
    comparer = None
    if case.compare:
        from orchestrator.questions.core.comparer import comparer_for  # It imports numpy.

        comparer = comparer_for(context, locked)
    as_it_is = Inquiry(context, any_failure())
    before = yield from as_it_is.try_for(Mark.GOOD, "locked", locked, Phase.ENDS)
    if before.probe.outcome in (Outcome.FAIL, Outcome.UNINSTALLABLE):
        raise BadInput(_failing_already(before, upgrade.files))
    upgrade = replace(upgrade, python=before.probe.lock.python if before.probe.lock else "")
    if not as_it_is.passes(before):
        return _without_a_set(upgrade, "The lock", as_it_is, before), None
    pinning = Pinning(context, lock_file.newest(before.lock), before, lock_file.fits)
    (newest,) = yield from context.run([Trial(pinning.base)], Phase.ENDS)
    if newest.probe.outcome in (Outcome.ERROR, Outcome.SKIP):
        return _without_a_set(upgrade, "The newest set", pinning.inquiry, newest), None
    best, pins, blame = yield from _highest(pinning, newest)
    if best and comparer:
        best, pins, blame = yield from _with_the_same_result(comparer, pinning, (best, pins, blame))
    if not best:
        reason = f"The newest versions fail, and holding some back did not help. {(blame and blame.lead.reason) or ''}"
        return replace(
            upgrade, reason=reason.strip(), incomplete=bool(blame and blame.lead.incomplete)
        ), blame
    # What is written has to pass today, and not only in the store.
    today = replace(pinning.inquiry, since=context.fresh)
    final = yield from today.try_for(Mark.GOOD, "final", lock_file.as_written(best), Phase.ENDS)
    yield from today.control(final)
    if not pinning.inquiry.passes(final):
        return _without_a_set(upgrade, "The final set", pinning.inquiry, final), blame
    is_other = final.lock.digest != best.lock.digest
    if comparer and is_other and (yield from comparer.differs(locked, final.cell, is_same=False)):
        return replace(upgrade, reason="The final set changes the result."), blame
    has_flaked = before.probe.repeat or final.probe.repeat or (blame and not pins)
    notes = [*([Message.A_TEST_IS_FLAKY()] if has_flaked else []), *lock_file.notes(final.lock)]
    notes += [*(_about_remedies(blame) if blame else ()), *about_overlaps([final])]
    old, new, checks = before.lock, final.lock, final.observation.checks
    failing = {held.name: held.failing for held in pins}
    held_back = _all_held_back(releases_in(new), newest.probe.lock, pins, lock_file)
    return replace(
        upgrade,
        upgraded=tuple(move for move in moves(old, new) if old.get(move.name) or new.get(move.name)),
        held_back=tuple(_with_values(package, blame) for package in held_back),
        constraints=tuple(
            pin(name, version, failing.get(name, ())) for name, version in releases_in(new).items()
        ),
        kept_out=tuple(lock_file.kept_out(new)),
        tests=len(checks.passed - checks.groups),
        notes=tuple(note.text for note in notes),
        note_codes=tuple(note.code for note in notes),
    ), blame


def _about_remedies(blame: Investigation) -> list[Note]:
    """Return what the project would have to change in order to take a release that is held back."""
    codes = {message.code for message in (Message.DROPPED, Message.NEEDS_NEWER, Message.MAY_NEED_NEWER)}
    notes = [*(note for cause in blame.causes for note in cause.notes), *blame.workaround.notes]
    return [note for note in dict.fromkeys(notes) if note.code in codes]


_Highest = tuple[TrialResult | None, list[Pin], Investigation | None]
"""The best run that passes, its pins, and the blame that led to them."""


def _highest(pinning: Pinning, newest: TrialResult) -> Planning[_Highest]:
    if pinning.inquiry.passes(newest):
        return newest, [], None
    pinned = yield from fewest_pins(pinning, newest)
    if not pinned.passing:
        return None, [], pinned.blame
    climb = _Climb(pinning, pinned.blame.answers if pinned.blame else [], pinned.pins, pinned.passing)
    yield from climb.run()
    return climb.best, list(climb.described()), pinned.blame


def _with_the_same_result(comparer: "Comparer", pinning: Pinning, passing: _Highest) -> Planning[_Highest]:
    """Ask again from a set that passes, with a moved value as the failure, and then with changed text."""
    from orchestrator.questions.core.comparer import Unmeasured
    from orchestrator.questions.shifts import joined_blames, with_shifts

    context, locked, steps = comparer.context, pinning.baseline.cell, list(comparer.context.steps)

    def again(newest: Cell, inner: Context) -> Planning[_Highest]:
        before, after = yield from inner.run([Trial(locked), Trial(newest)], Phase.ENDS)
        return (yield from _highest(Pinning(inner, newest, before, pinning.fits), after))

    def held_back(best: TrialResult, pins: list[Pin], blame: Investigation | None) -> Planning[_Highest]:
        contrast, found = yield from comparer.explain(locked, best.cell, partial(again, best.cell))
        if not (contrast and found):
            unplaced = Cause((), Verdict.INCONCLUSIVE, Message.NO_STEP_STANDS_OUT())
            return (
                (None, [], Investigation(locked.case.name, overall=unplaced))
                if contrast
                else (best, pins, blame)
            )
        same, more, shifts = found
        if shifts:
            context.earlier = blame.causes if blame else ()
            shifts = yield from with_shifts(comparer, contrast, shifts)
            comparer.list_steps(contrast, {})
            context.steps[:0] = steps
        return (
            same,
            _joined(pins, more),
            joined_blames(blame, shifts) if blame and shifts else blame or shifts,
        )

    def question() -> Planning[_Highest]:
        best, pins, blame = passing
        assert best
        if not (change := (yield from comparer.learn(locked, best.cell))) or change.difference.is_improvement:
            return passing
        best, pins, blame = yield from held_back(best, pins, blame)
        with comparer.without_the_noisy_number():
            if best and not comparer.noisy and comparer.seems_to_differ(locked, best.cell):
                return (yield from held_back(best, pins, blame))
        return best, pins, blame

    try:
        return (yield from comparer.until_settled(question))
    except Unmeasured as stop:
        end = stop.result
        raise BadInput(
            f"There is nothing to compare with {end.cell.label}. {end.observation.reason or end.probe.summary}"
        ) from None


def _joined(first: Sequence[Pin], second: Sequence[Pin]) -> list[Pin]:
    """Join the pins of two searches, of which the second went further back."""
    pins = {held.name: held for held in first}
    for held in second:
        pins[held.name] = replace(
            held, failing=held.failing | (pins[held.name].failing if held.name in pins else {})
        )
    return list(pins.values())


def _names(cause: Cause) -> list[str]:
    return [traced.culprit.name for traced in cause.culprits]


class _Climb:
    """The search above the pins, for a later release that works again."""

    def __init__(
        self, pinning: Pinning, causes: Sequence[Cause], pins: Mapping[str, str], best: TrialResult
    ) -> None:
        self._pinning, self._pins, self.best = pinning, dict(pins), best
        self._newest = pinning.unpinned
        self._causes = [cause for cause in causes if not cause.symptoms[0].build]
        self._tried: dict[tuple[str, str], Sequence[Symptom]] = {}
        """Releases that were tried as the only change. One that could not be installed or judged has no symptoms."""
        self._unproved: set[tuple[str, str]] = set()
        """Releases that failed, and did not do so clearly when they ran again."""
        self._releases: dict[object, dict[str, str]] = {}
        self._skips: dict[str, str] = {}
        self._allowed = {name: _likeliest(self._above(name)) for name in pins}

    def _try(self, step: Mapping[str, str], *, prove: bool = False) -> Planning[None]:
        pins, symptoms, inquiry = {**self._pins, **step}, list[Symptom](), self._pinning.inquiry
        if self._pinning.resolves(pins):
            label, cell = label_of(pins), self._pinning.cell(pins)
            result = yield from inquiry.run(label, cell, Phase.NEWER)
            is_new = len(step) == 1 and not any(self._symptoms(*release) for release in step.items())
            if prove and (inquiry.mark(result) is Mark.BAD or result.observation.failed_build):
                if not (again := (yield from proved(inquiry, label, result, self.best))):
                    self._unproved.update(step.items())
                    return
                result = again
            elif is_new and inquiry.mark(result) is Mark.BAD:
                result = yield from inquiry.try_for(Mark.GOOD, label, cell, Phase.NEWER)
            # A failure that comes and goes may have stayed away by chance.
            for cause in self._causes:
                lead = cause.symptoms[0]
                if (
                    inquiry.passes(result)
                    and is_flaky(inquiry.context, lead)
                    and step.keys() & set(_names(cause))
                ):
                    about = replace(inquiry, symptom=lead)
                    again = yield from about.try_for(
                        Mark.BAD, label, cell, Phase.NEWER, repeat=result.probe.repeat, flaky=True
                    )
                    if about.mark(again) is not Mark.BAD:
                        continue
                    result, claims = again, [(label, cell, Mark.BAD), ("control", self.best.cell, Mark.GOOD)]
                    if prove and not (yield from about.confirm(claims, PROOF)):
                        self._unproved.update(step.items())
                        return
            if inquiry.passes(result):
                self._pins, self.best = pins, result
                return
            build = build_symptom(result.observation, None)
            symptoms = [build] if build else symptoms_of(result.observation)
            if len(step) == 1 and result.observation.outcome is Outcome.PASS and inquiry.symptom:
                ((name, version),) = step.items()
                self._skips[name] = Message.RELEASES_SKIP(
                    name=name, versions=[version], seen=(inquiry.symptom, result.observation)
                ).text
        if len(step) == 1:
            self._tried[next(iter(step.items()))] = symptoms

    def run(self) -> Planning[None]:
        """Climb, and prove each release that is to be called the first bad one, unless the blame has."""
        # A noisy search names one culprit, though the failure may also need a release that another pin keeps out.
        whole = (cause for cause in self._causes if cause.confidence is None or len(self._pins) == 1)
        done = {(traced.culprit.name, traced.culprit.first_bad) for cause in whole for traced in cause.named}
        while True:
            yield from self._climb()
            firsts = ((held.name, next(iter(held.failing))) for held in self.described() if held.failing)
            if not (release := next((first for first in firsts if first not in done), None)):
                return
            done.add(release)
            yield from self._try(dict([release]), prove=True)

    def _climb(self) -> Planning[None]:
        alone = False
        while waiting := {name: left[0] for name in self._pins if (left := self._left(name))}:
            apart = {name: version for name, version in waiting.items() if self._has_own_tests(name)}
            step = apart if len(apart) > 1 and not alone else dict([next(iter(waiting.items()))])
            self._pinning.context.tell(
                Message.TRYING_NEWER(releases=[f"{name} {version}" for name, version in step.items()])
            )
            yield from self._try(step)
            alone = len(step) > 1 and all(self._left(name)[:1] == [step[name]] for name in step)

    def described(self) -> Iterator[Pin]:
        for name, version in self._pins.items():
            if above := self._above(name):
                failing = {newer: found for newer in above if (found := self._symptoms(name, newer))}
                others = {other for cause in self._causes if name in _names(cause) for other in _names(cause)}
                not_run = (
                    newer for newer in above if newer not in failing and (name, newer) not in self._tried
                )
                yield Pin(
                    name,
                    version,
                    failing,
                    tuple(sorted(others - {name})),
                    tuple(not_run),
                    self._skips.get(name, ""),
                )

    def _above(self, name: str) -> list[str]:
        """Return the releases that are newer than a pin, and that the project allows, oldest first."""
        axis, case = self._pinning.context.lab.package_axis(name), self._pinning.base.case
        lines = (line for line in (*case.requirements, *case.constraints) if name_of(line) == name)
        bounds = [need.specifier for need in map(Requirement, lines) if not need.marker]
        low, high = Version(self._pins[name]), Version(self._newest.get(name, self._pins[name]))
        return [
            value
            for value in dict.fromkeys([*axis.values, str(high)])
            if low < Version(value) <= high
            and value not in axis.yanked
            and all(bound.contains(value, prereleases=True) for bound in bounds)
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
        if (name, version) in self._unproved:
            return ()
        found = {
            symptom.check: symptom
            for run in self._pinning.context.results
            if run.probe.lock and self._releases_of(run).get(name) == version
            for symptom in self._caused_by(name, run)
        }
        return list(found.values()) or self._tried.get((name, version), ())

    def _releases_of(self, run: TrialResult) -> dict[str, str]:
        if run.environment not in self._releases:
            self._releases[run.environment] = releases_in(run.lock)
        return self._releases[run.environment]

    def _caused_by(self, name: str, run: TrialResult) -> list[Symptom]:
        """Return a run's known failures that only this package, of all the culprits, can have brought."""
        versions, best = run.lock.versions, self.best.lock.versions
        own, doubtful = [], set()
        for cause in self._causes:
            shown = [
                symptom for symptom in cause.symptoms if judge(symptom, run.observation).mark is Mark.BAD
            ]
            if any(versions.get(other) != best.get(other) for other in _names(cause) if other != name):
                doubtful |= {symptom.check for symptom in shown}
            elif name in _names(cause):
                own += shown
        return [symptom for symptom in own if symptom.check not in doubtful]

    def _has_own_tests(self, name: str) -> bool:
        own, others = (
            {
                symptom.check
                for cause in self._causes
                if (name in _names(cause)) == mine
                for symptom in cause.symptoms
            }
            for mine in (True, False)
        )
        return bool(own - others - {WHOLE_RUN})


def _likeliest(releases: Sequence[str]) -> set[str]:
    last = {Version(version).release[:2]: version for version in releases}
    return set(sorted(releases, key=lambda version: version in last.values())[-MOST_ABOVE:])


def _failing_already(before: TrialResult, files: Sequence[Path]) -> str:
    """Say why an upgrade cannot start, and what to do about that."""
    lock, probe = listed([file.name for file in files]), before.probe
    if probe.outcome is Outcome.UNINSTALLABLE:
        return f"{lock} cannot be installed as it is: {probe.summary} Try another --python, or mend the lock."
    tests = [name for name in before.observation.failures if name]
    cure = f"Mend {first_few(tests, 3)}, or leave that out of the command" if tests else "Mend that first"
    return (
        f"The command fails before any upgrade, with {lock} as it is: {probe.summary.rstrip('.')}. {cure}. "
        f"If it lacks a package, add that with --group, --extra or --with. `firstbad show {probe.id[:8]}` has the log."
    )


def _without_a_set(upgrade: Upgrade, what: str, inquiry: Inquiry, last: TrialResult) -> Upgrade:
    assert inquiry.symptom
    verb = "fails" if last.probe.outcome is Outcome.FAIL else "could not be tested"
    reason = f"{what} {verb}: {last.probe.summary or shown(inquiry.symptom, last.observation)}"
    return replace(upgrade, reason=reason, incomplete=not last.probe.outcome.measured)


def _all_held_back(
    final: Mapping[str, str], lock: Lock | None, pins: Sequence[Pin], lock_file: LockFile
) -> tuple[HeldBack, ...]:
    """Return the packages that stay below their newest release, which `lock` has, the culprits first."""
    newest, by_name = releases_in(lock) if lock else {}, {held.name: held for held in pins}
    behind = [name for name in final if name in newest and _is_older(final[name], newest[name])]
    held = [_held_back(name, final[name], newest[name], by_name, lock_file) for name in behind]
    for name in sorted({build.name for build in lock_file.unbuilt}.intersection(final).difference(behind)):
        newer = [
            build
            for build in lock_file.unbuilt
            if build.name == name and _is_older(final[name], build.version or "")
        ]
        held += [_unbuilt(final[name], newer)] if newer else []
    named = {package.name: package for package in held}
    for limit in (limit for limit in (lock_file.held_back(lock) if lock else ()) if limit.name in final):
        if limit.name in behind:
            reason = f"{named[limit.name].reason} Beyond {limit.to}: {limit.reason}"
            named[limit.name] = replace(named[limit.name], newest=limit.newest, reason=reason)
        named.setdefault(limit.name, limit)
    return tuple(sorted(named.values(), key=lambda package: package.first_bad is None))


def _held_back(name: str, version: str, newest: str, pins: dict[str, Pin], lock_file: LockFile) -> HeldBack:
    held, pinned = HeldBack(name, version, newest), pins.get(name)
    if not pinned:
        return replace(held, reason=f"It has to fit {listed(list(pins)) or 'the rest of the lock'}.")
    held = replace(held, not_run=pinned.not_run)
    refused = {newer: file for newer, file in lock_file.refusals(name).items() if _is_older(version, newer)}
    unfit = [
        f"{file} cannot have {listed(sorted((newer for newer in refused if refused[newer] == file), key=Version))}."
        for file in dict.fromkeys(refused.values())
    ]
    if not pinned.failing:
        reason = " ".join([pinned.skips, *unfit]).strip()
        return replace(
            held, reason=reason or "No newer release that was tried can be installed with the rest."
        )
    first_bad, (lead, *_) = next(iter(pinned.failing.items()))
    tests = tuple(
        dict.fromkeys(
            symptom.check for symptoms in pinned.failing.values() for symptom in symptoms if symptom.check
        )
    )
    harm = f"breaks {f'the build of {lead.build}' if lead.build else lead.check or 'the command'}"
    has_moved = lead.error is not None and lead.error.kind == "drift"
    harm = "changes the result" if has_moved else harm
    company = f" together with the new {listed(pinned.together)}" if pinned.together else ""
    more = f" The newer releases break {len(tests):,} tests in all." if len(tests) > 1 else ""
    reason = f"{first_bad} {'does not build' if lead.build == name else harm}{company}.{more}"
    return replace(
        held,
        first_bad=first_bad,
        tests=tests,
        error=lead.error.quote if lead.error and not has_moved else "",
        reason=" ".join([reason, *unfit]),
    )


def _with_values(held: HeldBack, blame: Investigation | None) -> HeldBack:
    """Give a release that changes the result the two values, in place of an error."""
    for shift in blame.compared.shifts if blame and blame.compared else ():
        if (shift.name, shift.first_bad) == (held.name, held.first_bad):
            before, after = (
                text.partition("\n")[0] for text in (shift.difference.before, shift.difference.after)
            )
            return replace(held, error=f"{before}  ->  {after}")
    return held


def _unbuilt(version: str, builds: Sequence[FailedBuild]) -> HeldBack:
    """The builds come newest first, as the resolver met them."""
    newest, first = builds[0], builds[-1]
    reason = f"{first.version} does not build."
    return HeldBack(
        first.name, version, newest.version or "", first.version, error=first.error.quote, reason=reason
    )


def _is_older(first: str, second: str) -> bool:
    old, new = as_version(first), as_version(second)
    return bool(old and new and old < new)
