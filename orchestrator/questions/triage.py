"""`triage`: from the versions in a bug report to the two sides of a blame, and whether the newest have the bug."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from packaging.version import Version

from orchestrator.catalog.axis import ERA
from orchestrator.catalog.release import Release
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import build_symptom, expected_symptoms, judge
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import name_of
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import minor_of, satisfies
from orchestrator.questions.blame import LACKS_SETUPTOOLS, between_environments, did_not_fail
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.investigation import Cause, Investigation
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.lacks import is_incomplete, lacks_of
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.pipeline import Question
from orchestrator.questions.sides.rebuild import Reading, Rebuilt, installed_python, rebuild, releases_of
from orchestrator.questions.sides.side import Side
from orchestrator.spec.freezes.freeze import Freeze
from orchestrator.spec.issues.report import Report
from orchestrator.spec.scaffold import package_of
from orchestrator.spec.well_known import WELL_KNOWN

AGES = tuple(timedelta(days) for days in (2, 30, 90, 180, 365, 730, 1460))
"""A good side is sought this long before the versions that failed."""
QUICK_BUILD = 1_000_000
"""A larger source distribution is not built on a mere guess at a date."""


def triage_question(context: Context, base: Cell, report: Report) -> Question[Investigation]:
    triages = [Triage(context, base, reading) for reading in report.readings()]
    if (name := report.guessed) and not (triages := [found for found in triages if found.has_release(name)]):
        raise BadInput(
            f"No index has {name} {report.failed[name]}, so that import may be the reporter's own module. "
            "If you know which package it is from, name that with --with."
        )
    triages.sort(key=lambda triage: not all(map(triage.has_release, triage.stated)))
    # With no error to go by, another failure could pass for the reported one. So only one reading is tried.
    search = partial(_search, triages if base.case.expect else triages[:1])
    return Question([next(triages[0].bad_sides()).cell], search)


def _search(triages: Sequence["Triage"]) -> Planning[Investigation]:
    """Explain the first reading of the report that gives its error, or else say what the likeliest one did."""
    likeliest = None
    for triage in triages:
        bad, result = yield from triage.reproduce()
        if _settles(result):
            return (yield from triage.explain(bad, result))
        likeliest = likeliest or (bad, result)
    assert likeliest
    return (yield from triages[0].explain(*likeliest))


def _reported(result: TrialResult) -> list[Symptom]:
    """Return a run's failures that the report may mean.

    A failed build or a missing package may be our own doing, so it counts only if it has the report's error.
    """
    expect, seen = result.cell.case.expect, result.observation
    if (build := build_symptom(seen, expect)) and build.expect:
        return [build]
    return [] if not expect and is_incomplete(seen.failures.values()) else expected_symptoms(seen, expect)


def _settles(result: TrialResult) -> bool:
    return result.probe.outcome is Outcome.ERROR or bool(_reported(result))


@dataclass(frozen=True)
class Triage:
    context: Context
    base: Cell
    report: Report

    @property
    def lab(self) -> Lab:
        return self.context.lab

    @property
    def may_choose_python(self) -> bool:
        return not self.base.case.python and self.base.image is None

    @property
    def stated(self) -> dict[str, str]:
        """Return the failing version of each package that the case needs, where the report has one."""
        return {name: self.report.failed[name] for name in _names(self.base) if name in self.report.failed}

    def has_release(self, name: str) -> bool:
        return name in self._releases(self.stated)

    def explain(self, bad: Rebuilt, failing: TrialResult) -> Planning[Investigation]:
        """Find a side that passes, blame, and try the newest releases."""
        case = failing.cell.case
        symptoms = _reported(failing)
        self.context.record(
            "bad", failing, symptoms[0] if symptoms else Symptom(expect=case.expect), Phase.ENDS
        )
        if not symptoms:
            stopped = replace(did_not_fail(failing, "reported environment"), bad=failing)
            # Any other name may be the reporter's own module, whose namesake would be a stranger's.
            lacking = (package_of(lack.name) for lack in lacks_of(failing.observation.failures.values()))
            hints = [Message.ADD_PACKAGE(name=name) for name in lacking if name in WELL_KNOWN]
            return Investigation(case.name, overall=stopped.noted(*hints, *bad.assumptions(failing.cell)))
        good = yield from self._good_side(bad, failing, symptoms[0])
        if isinstance(good, Cause):
            found = Investigation(case.name, overall=good.noted(*bad.assumptions(failing.cell)))
        else:
            found = yield from between_environments(self.context, good, bad)
        if not case.expect:
            found = found.noted(Message.NO_ERROR_REPORTED())
        return found.noted(*(yield from self._try_newest(found, failing, symptoms[0])))

    def reproduce(self) -> Planning[tuple[Rebuilt, TrialResult]]:
        """Return the first environment that gives the error, or else the first that could be run."""
        tried: list[tuple[Rebuilt, TrialResult]] = []
        for bad in self.bad_sides():
            case = bad.cell.case
            # With no error to go by, a failure that only a guess brings would pass for the reported one.
            if not case.expect and any(
                result.probe.outcome.measured and _names(result.cell) == _names(bad.cell)
                for _, result in tried
            ):
                continue
            (result,) = yield from self.context.run([Trial(bad.cell)], Phase.ENDS)
            if _settles(result):
                return bad, result
            # Before Python 3.12, every venv had it.
            if expected_symptoms(result.observation, LACKS_SETUPTOOLS) and "setuptools" not in _names(
                bad.cell
            ):
                wider = replace(self.base, case=self.base.case.needing(["setuptools"]))
                return (yield from replace(self, base=wider).reproduce())
            tried.append((bad, result))
        return max(
            tried, key=lambda found: (found[1].probe.outcome is Outcome.PASS, found[1].probe.outcome.measured)
        )

    def bad_sides(self) -> Iterator[Rebuilt]:
        """Yield the environments that the reporter may have had, likeliest first."""
        wider = replace(self.base, case=self.base.case.needing(self.report.spare))
        uploads = [release.uploaded for release in self._releases(self.stated).values() if release.uploaded]
        # If it names no Python, that of its time comes before today's.
        times = [(None, time) for time in dict.fromkeys([max(uploads, default=None), None])]
        for python, time in [*((python, None) for python in self._nearest_python()), *times]:
            for base in (self.base, wider) if self.report.spare else (self.base,):
                bad = self._bad_side(
                    replace(base, case=replace(base.case, python=python or base.case.python)), time
                )
                usual = [reading for reading in bad.readings if not reading.has_yanked]
                readings = list(bad.readings if base.case.expect else reversed(usual))
                # A dependency may have broken it after it came out, and been mended since.
                if len(readings) > 1 and (day := self._last_day()):
                    readings.append(Reading(replace(bad.cell, as_of=day), Message.BAD_BY_DATE(day=day)))
                yield from (replace(bad, readings=[reading]) for reading in readings)

    def _nearest_python(self) -> list[str]:
        """Return the Python that is nearest to the reporter's, if theirs cannot be had and it has the wheels."""
        stated = self.report.failed.get("python")
        if not (stated and self.may_choose_python) or installed_python(self.lab, stated):
            return []
        releases, minor = self._releases(self.stated).values(), Version(minor_of(stated)).minor
        pythons = sorted(
            map(minor_of, self.lab.pythons()), key=lambda python: abs(Version(python).minor - minor)
        )
        return [python for python in pythons[:1] if all(self._fits(release, python) for release in releases)]

    def _bad_side(self, base: Cell, time: datetime | None) -> Rebuilt:
        """Pin what the case needs. The other versions hold only for packages that those bring in."""
        stated = dict(self.report.failed)
        python = stated.pop("python", None) if self.may_choose_python else None
        needed = {name: stated[name] for name in _names(base) if name in stated}
        pins = needed | {name: str(release.version) for name, release in self._releases(needed).items()}
        others = {name: stated[name] for name in stated.keys() - {*pins, "python"} if "*" not in stated[name]}
        side = Side("the report", Freeze("a report", pins, python=python, doubtful=others))
        return rebuild(self.context, base, Side("its time", time) if time else side, side)[1]

    def _last_day(self) -> datetime | None:
        """Return when the last of the failing versions stopped being the newest, if they all have."""
        days = []
        for name, failed in self._releases(self.stated).items():
            later = [release for release in self._usable(name) if release.version > failed.version]
            days.append(min(filter(None, (release.uploaded for release in later)), default=None))
        return max(filter(None, days)) if days and all(days) else None

    def _good_side(self, bad: Rebuilt, failing: TrialResult, symptom: Symptom) -> Planning[Rebuilt | Cause]:
        """Return the first candidate that passes, or else why there is none."""
        seen, last = {self.lab.resolve(failing.cell).key}, None
        notes: list[Note] = []
        for reading in self._candidates(bad):
            plan = self.lab.resolve(reading.cell)
            if plan.key in seen or not plan.lock or (reading.assumption and self._long_builds(reading.cell)):
                continue
            seen.add(plan.key)
            (last,) = yield from self.context.run([Trial(reading.cell)], Phase.GALLOP)
            if judge(symptom, last.observation).mark is Mark.GOOD:
                return Rebuilt([reading], era=reading.cell.as_of)
            self.context.record("earlier", last, symptom, Phase.GALLOP)
            notes = [Message.OLDEST_TRIED(versions=_versions(last), seen=(symptom, last.observation))]
            if last.probe.outcome is Outcome.ERROR:
                return Cause((), Verdict.INCONCLUSIVE, Message.ERROR(), bad=failing, incomplete=True)
        reason = Message.NOTHING_EARLIER_PASSES()
        return Cause((symptom,), Verdict.NO_GOOD_VERSION, reason, bad=failing, notes=tuple(notes))

    def _candidates(self, bad: Rebuilt) -> Iterator[Reading]:
        """Yield what the report says worked, then its failing versions in their own time, then earlier times."""
        cell, stated = bad.cell.at("env", "good"), dict(self.report.worked)
        cell = replace(cell, extra=(), frozen=None)
        python = stated.pop("python", None)
        if python and self.may_choose_python and minor_of(python) in map(minor_of, self.lab.pythons()):
            yield Reading(bad.cell.at("env", "good").at("python", minor_of(python)))
        names = _names(cell)
        failed = self._releases(
            {name: self.report.failed[name] for name in names if name in self.report.failed}
        )
        if worked := self._releases({name: stated[name] for name in names if name in stated}):
            yield Reading(self._pinned(cell, failed | worked, bad.cell.as_of))
            days = [release.uploaded + ERA for release in worked.values() if release.uploaded]
            yield Reading(self._pinned(replace(cell, prefer={}), worked, max(days, default=None)))
        cell, era = replace(cell, prefer={}), bad.era or self.lab.now()
        yield Reading(self._pinned(cell, failed, era), Message.GOOD_BY_DATE(day=era))
        firsts = [
            min(days) + ERA
            for name in names
            if (days := [release.uploaded for release in self._usable(name) if release.uploaded])
        ]
        for day in (max([era - age, *firsts]) for age in AGES):
            yield Reading(self._pinned(cell, {}, day), Message.GOOD_BY_DATE(day=day))

    def _try_newest(
        self, found: Investigation, failing: TrialResult, symptom: Symptom
    ) -> Planning[list[Note]]:
        culprits = [traced.culprit.name for cause in found.causes for traced in cause.named]
        case = failing.cell.case.needing(
            name
            for name in culprits
            if failing.probe.lock and failing.lock.get(name) and name not in _names(failing.cell)
        )
        cell = replace(failing.cell.at("env", "newest"), case=case, frozen=None, prefer={})
        (newest,) = yield from self.context.run([Trial(self._pinned(cell, {}, None))], Phase.FIX)
        mark = self.context.record("newest", newest, symptom, Phase.FIX)
        message = {Mark.GOOD: Message.NEWEST_PASSES, Mark.BAD: Message.NEWEST_FAILS}.get(mark)
        return [
            (message or Message.NEWEST_UNJUDGED)(
                versions=_versions(newest), seen=(symptom, newest.observation)
            )
        ]

    def _pinned(self, cell: Cell, pins: Mapping[str, Release], day: datetime | None) -> Cell:
        """Return the cell with these releases and the rest as of a day, on a Python that they have wheels for."""
        lines = tuple(f"{name}=={release.version}" for name, release in pins.items())
        cell, releases = replace(cell, extra=lines, as_of=day), list(pins.values())
        for name in set(_names(cell)).difference(pins):
            then = [release for release in self._usable(name) if not day or (release.uploaded or day) <= day]
            releases += sorted(then, key=lambda release: release.version)[-1:]
        # The named packages come first, as resolving may already build them.
        cell = self._on_python_for(cell, releases)
        return self._on_python_for(cell, [*releases, *self._long_builds(cell)])

    def _on_python_for(self, cell: Cell, releases: Sequence[Release]) -> Cell:
        python = cell.values.get("python") or cell.case.python
        if not (python and self.may_choose_python) or all(
            self._fits(release, python) for release in releases
        ):
            return cell
        return cell.at("python", self.lab.choose_python(replace(cell.case, python=None), releases))

    def _long_builds(self, cell: Cell) -> list[Release]:
        """Return the large releases that the cell would build, though they have wheels for other Pythons."""
        lock = self.lab.resolve(cell).lock
        built = [
            (dist.name, dist.version) for dist in (lock.distributions if lock else ()) if dist.kind == "sdist"
        ]
        return [
            release
            for release in releases_of(self.lab, built)
            if any(file.is_wheel for file in release.files)
            and any(self.lab.size_of(file) > QUICK_BUILD for file in release.files if not file.is_wheel)
        ]

    def _fits(self, release: Release, python: str) -> bool:
        has_wheels = any(file.is_wheel for file in release.files)
        return bool(release.wheels(python, self.lab.platforms)) if has_wheels else release.supports(python)

    def _usable(self, name: str) -> list[Release]:
        return [
            release
            for release in self.lab.releases(name)
            if not (release.yanked or release.version.is_prerelease)
        ]

    def _releases(self, stated: Mapping[str, str]) -> dict[str, Release]:
        """Return the release that each version stands for: that very one, or else the newest of its series."""
        found = {}
        for name, version in stated.items():
            for wanted in (f"{version.removesuffix('.*')}.*", version):
                releases = self._usable(name) if wanted.endswith("*") else self.lab.releases(name)
                if fitting := [release for release in releases if satisfies(str(release.version), wanted)]:
                    found[name] = max(fitting, key=lambda release: release.version)
        return found


def _names(cell: Cell) -> list[str]:
    return list(filter(None, map(name_of, cell.case.requirements)))


def _versions(result: TrialResult) -> Sequence[str]:
    if not (lock := result.probe.lock):
        return _names(result.cell)
    names = (name for name in _names(result.cell) if name in lock.versions)
    return [*(f"{name} {lock.versions[name]}" for name in names), f"Python {lock.python}"]
