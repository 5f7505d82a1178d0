"""Say how far a project's lock may be upgraded, and for a uv.lock what would be written."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.api.asking import Job
from orchestrator.api.writing.tools import uv_lock_for
from orchestrator.catalog import torch_index
from orchestrator.catalog.release import Release
from orchestrator.catalog.torch_index import without_build
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.events import Note
from orchestrator.model.lock import Lock
from orchestrator.model.observation import FailedBuild
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few, listed
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import admits, ordered, specifier
from orchestrator.model.trial import TrialResult
from orchestrator.model.upgrade import HeldBack, KeptOut
from orchestrator.model.versions import as_version, minor_of
from orchestrator.probe.logs.builds import failed_build
from orchestrator.questions.core.cells import at_most, releases_in
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.sides.locks import as_locked, freeze_of, locked
from orchestrator.resolve.uv_lock import ranges_in, versions_in
from orchestrator.runner.settings import Settings
from orchestrator.spec.freezes.freeze import Asked, Freeze
from orchestrator.spec.freezes.markers import Markers
from orchestrator.spec.freezes.reading import parse_freeze
from orchestrator.spec.includes import included
from orchestrator.spec.own_project import OwnProject, is_lock
from orchestrator.spec.pins import exact_term
from orchestrator.spec.pyproject import FILE
from orchestrator.spec.pythons import oldest_python


class ForeignLock:
    """Another tool owns this lock, so it is only read."""

    def __init__(self, job: Job, base: Cell, project: OwnProject, files: Mapping[Path, bytes]) -> None:
        """`files` are those of the lock that may change."""
        self._job, self._runner, self._project, self._files = job, job.runner, project, files
        self._base, self._python = base, base.case.python or ""
        self.drafts: dict[Path, bytes] = {}
        """What would be written."""
        self.obstacle = ""
        """Why the drafts must not be written, if they must not."""
        self.unbuilt: list[FailedBuild] = []
        """The releases that had to be ruled out, as not even their requirements can be read without a build."""
        self._had: dict[str, str] = {}
        self._limits: dict[str, str] = {}
        self._reasons: dict[str, str] = {}
        self._unlimited: dict[str, str] = {}

    def before(self) -> Cell:
        """Return the project with its lock as it is."""
        freeze, base = freeze_of(self._project.locks, self._base.case), self._base.at("env", "locked")
        cell = as_locked(self._job.context.lab, constrained(base, self._exact(freeze)), self._project)
        self._had = {**freeze.pins, **freeze.local}
        # A package from a repository stays at its commit.
        addresses = tuple(line for line in cell.extra if "://" in line)
        self._base = replace(cell.at("env", "newest"), case=base.case, extra=addresses, prefer={})
        return cell

    def newest(self, lock: Lock) -> Cell:
        """Return the project with the newest versions that it may be moved to, from those of this lock."""
        self._had |= releases_in(lock)
        self._lock, self._python = lock, lock.python
        with suppress(Trouble):
            self._unlimited = releases_in(self._resolved()[1])
        self._limits = {name: self._limit(name, version) for name, version in self._had.items()}
        return self._resolved()[0]

    def fits(self, lock: Lock) -> bool:
        """Return whether a set that the search would try could be written."""
        return all(
            admits(self._limits.get(name, ""), lock.versions[name])
            and self._build(name) in (None, Version(lock.versions[name]).local)
            for name in releases_in(lock)
        )

    def as_written(self, best: TrialResult) -> Cell:
        """Make the drafts for a set that passed, and return the project as it would be with them."""
        return best.cell

    def held_back(self, newest: Lock) -> Iterator[HeldBack]:
        """Yield the packages that are kept from their newest release before any test runs."""
        got, free = releases_in(newest), self._unlimited
        lower = [name for name in free if Version(free[name]) < Version(self._had.get(name, "0.dev0"))]
        # A resolver leaves a pre-release or a yanked release of its own accord.
        lower = [
            name for name in lower if self._is_offered(name) and not Version(self._had[name]).is_prerelease
        ]
        usual = f"It would take {listed(lower)} back." if lower else "It has to fit the packages that stay."
        for name, version in got.items():
            if Version(version) < Version(free.get(name, version)):
                yield HeldBack(name, version, free[name], reason=self._reasons.get(name, usual))

    def refusals(self, name: str) -> Mapping[str, str]:
        return {}

    def kept_out(self, final: Lock) -> Iterator[KeptOut]:
        got, markers, ranges = releases_in(final), Markers(final.python), dict[str, dict[str, str]]()
        for need, place in self._ranges(final):
            if need.specifier and markers.holds_for_some_extra(str(need.marker or "")):
                ranges.setdefault(canonicalize_name(need.name), {}).setdefault(
                    ordered(map(str, need.specifier)), place
                )
        for name in sorted(ranges.keys() & got.keys()):
            highest = max(got[name], self._unlimited.get(name, got[name]), key=Version)
            offered = [
                without_build(name, str(release.version))
                for release in self._releases(name)
                if release.supports(final.python) and not (release.yanked or release.version.is_prerelease)
            ]
            newest = max(highest, *offered, key=Version) if offered else highest
            for terms, place in ranges[name].items():
                # A range that rules out the release in use is for another extra, or has been overridden.
                if admits(terms, highest) and not admits(terms, newest):
                    yield KeptOut(name, got[name], newest, name + terms, place)

    def notes(self, final: Lock) -> list[Note]:
        return []

    def _ranges(self, final: Lock) -> Iterator[tuple[Requirement, str]]:
        """Yield the project's own requirements, each with the name of its place, the most exact places first."""
        project, case = self._project.project, self._base.case
        files = [*self._project.locks, *(case.project.files if case.project else ())]
        for file in (file for file in files if not is_lock(file.name)):
            for line in (*included(file.with_suffix(".in"), {}), *included(file, {})):
                if line.entry.need and not (line.file in self._project.locks and exact_term(line.entry.need)):
                    yield line.entry.need, self._name(line.file)
        yield from (
            (Requirement(line), "--with") for line in self._project.given.requirements if name_of(line)
        )
        own = [
            f"{dist.name.replace('-', '?')}-*.dist-info/METADATA"
            for dist in final.distributions
            if dist.kind == "project"
        ]
        for text in self._job.context.lab.read(final, own).values() if own else ():
            fields = HeaderParser().parsestr(text)
            is_in_file = canonicalize_name(fields["Name"]) == project.name and project.is_static(
                "dependencies"
            )
            place = self._name(project.root / FILE) if is_in_file else f"the metadata of {fields['Name']}"
            yield from ((Requirement(line), place) for line in fields.get_all("Requires-Dist", []))
        settings = self._runner.recipes.uv_settings(self._base)
        lines = (*case.requirements, *case.constraints, *settings.constraints, *settings.overrides)
        place = self._name(project.root / FILE) if (project.root / FILE).is_file() else "the project"
        yield from ((Requirement(line), place) for line in lines if name_of(line))

    def _name(self, file: Path) -> str:
        return os.path.relpath(file, self._project.project.root)

    def _exact(self, freeze: Freeze) -> list[str]:
        return _exact_versions(self._base, freeze)

    def _resolved(self) -> tuple[Cell, Lock]:
        while True:
            try:
                cell = self._newest()
                plan = self._runner.plan(cell)
                if plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE:
                    raise Uninstallable(plan.refusal.reason, plan.refusal.log)
                if not (plan.lock and self._rule_out_other_builds(plan.lock)):
                    return cell, plan.lock or self._lock
            except Uninstallable as refusal:
                build = failed_build(refusal.log)
                if build and build.version and build not in self.unbuilt:
                    self.unbuilt.append(build)
                elif build or not self._hold_one_of(refusal):
                    raise Trouble(f"The newest versions cannot be resolved: {refusal}") from None

    def _newest(self) -> Cell:
        held = (name for name in releases_in(self._lock) if self._limits.get(name, "").startswith("=="))
        # A yanked release, or one from after a cut-off, is found only if it is asked for by name.
        base = replace(self._base, extra=(*self._base.extra, *(name + self._limits[name] for name in held)))
        unbuilt = (f"{build.name}!={build.version}" for build in self.unbuilt)
        return constrained(base, [*(name + terms for name, terms in self._limits.items()), *unbuilt])

    def _rule_out_other_builds(self, lock: Lock) -> bool:
        """Rule out each plain 1.1 that uv took as 1.1+corp was yanked or did not fit. Return whether there was any."""
        before = dict(self._limits)
        for name, version in releases_in(lock).items():
            if name in before and self._build(name) not in (None, Version(lock.versions[name]).local):
                if Version(version) <= Version(self._had[name]):
                    self._hold(name)
                else:
                    self._limits[name] = specifier([self._had[name]], [version], keep=self._limit_terms(name))
        return self._limits != before

    def _hold_one_of(self, refusal: Uninstallable) -> bool:
        """Hold a package that a conflict names where it was. Return False if none is left to hold."""
        words = dict.fromkeys(re.findall(r"[\w.-]*\w", refusal.log or str(refusal)))
        named = [name for name in words if not self._limits.get(name, "==").startswith("==")]
        for name in sorted(named, key=self._is_offered)[:1]:
            self._hold(name)
        return bool(named)

    def _hold(self, name: str, reason: str = "") -> None:
        others = (str(release.version) for release in self._releases(name) if release.version.local)
        version = self._had[name]
        failed = [other for other in others if Version(without_build(name, other)) != Version(version)]
        self._limits[name] = specifier([version], failed, floor=True, cap=True)
        if reason:
            self._reasons[name] = reason

    def _is_offered(self, name: str) -> bool:
        had = Version(self._had[name])
        return any(release.version == had and not release.yanked for release in self._releases(name))

    def _releases(self, name: str) -> Sequence[Release]:
        return self._runner.catalog.releases(name)

    def _build(self, name: str) -> str | None:
        """Return the label of a package's local build, such as `corp1` or `cpu`, if it has to keep one."""
        version = as_version(self._lock.versions.get(name, ""))
        return version.local if version else None

    def _oldest_python(self) -> str | None:
        """Return a Python that every release must support, where nothing else sees to that."""
        return oldest_python(self._project.project)

    def _limit(self, name: str, version: str) -> str:
        """Return the range that a package may move in: forwards, within its build, and not on to pre-releases."""
        had, build, python = Version(version), self._build(name), self._oldest_python()
        if name not in self._lock.versions or not (had.is_prerelease or build or python):
            return specifier([version], floor=True)
        releases = {release.version: release for release in self._releases(name)}
        newer = [other for other in releases if other > had]
        finals = [other for other in newer if not (other.is_prerelease or releases[other].yanked)]
        unwanted = {other for other in newer if had.is_prerelease and finals and other > finals[-1]}
        if python and had in releases and releases[had].supports(python):
            lost = {other for other in newer if not releases[other].supports(python)}
            unwanted |= lost
            self._reasons |= {name: f"The newest does not support Python {minor_of(python)}."} if lost else {}
        if build and self._base.cuda != build:
            # Ruling out 1.1 would rule out 1.1+corp, which uv prefers anyway.
            twins = {Version(other.public) for other in (had, *newer) if other.local == build}
            unwanted |= {other for other in newer if other.local != build} - twins
            self._reasons[name] = f"The newest has no +{build} build."
        return specifier([version], list(map(str, unwanted)), floor=True)

    def _limit_terms(self, name: str) -> list[str]:
        return list(filter(None, self._limits.get(name, "").split(",")))


class UvLockFile(ForeignLock):
    def open(self, scratch: Path, settings: Settings) -> "UvLockFile":
        (self._path,) = self._project.locks
        self._uv = uv_lock_for(self._runner, self._job.machine, self._base, self._path, scratch, settings)
        self._uv.check()
        self._holding: dict[str, bytes] = {}
        return self

    def fits(self, lock: Lock) -> bool:
        try:
            return super().fits(lock) and bool(self._drafted(lock))
        except Uninstallable:
            return False

    def as_written(self, best: TrialResult) -> Cell:
        assert best.probe.lock
        try:
            self.drafts = {self._path: self._drafted(best.probe.lock)}
        except Uninstallable as refusal:
            raise Trouble(
                f"The versions that passed do not fit the rest of {self._path.name}: {refusal}"
            ) from None
        return cell_of_uv_lock(
            self._job.context.lab, self._base.at("env", "upgraded"), self._path, self.drafts[self._path]
        )

    def notes(self, final: Lock) -> list[Note]:
        old, new = self._uv.versions, versions_in(self.drafts[self._path])
        others = sorted(new.keys() - releases_in(final).keys())
        notes = []
        if idle := [name for name in others if old[name]]:
            notes.append(Message.NOT_INSTALLED(names=first_few(idle, 3)))
        if added := [name for name in others if not old[name]]:
            notes.append(Message.ADDED_TO_LOCK(names=added))
        return notes

    def _ranges(self, final: Lock) -> Iterator[tuple[Requirement, str]]:
        """The lock also holds the members, extras and groups that did not run, and records their ranges."""
        for need, folder in ranges_in(self._files[self._path]):
            yield need, self._name(self._path.parent / folder / FILE)
        yield from super()._ranges(final)

    def _oldest_python(self) -> None:
        return None

    def _drafted(self, lock: Lock) -> bytes:
        if lock.digest not in self._holding:
            self._holding[lock.digest] = self._uv.holding(releases_in(lock))
        return self._holding[lock.digest]

    def _newest(self) -> Cell:
        names, had = set(releases_in(self._lock)), self._uv.versions
        while True:
            with self._runner.watching(self._path.name) as watch:
                watch.say("asking uv for the newest versions")
                terms = {
                    name: self._terms(name) for name in sorted(names | {build.name for build in self.unbuilt})
                }
                draft, asked = self._uv.upgraded(terms).decode(), Asked.by(self._base.case)
                freeze = parse_freeze(draft, self._path.parent, self._python, asked=asked)
            cell = at_most(super()._newest(), {**freeze.pins, **freeze.local})
            # A new release may bring in a package that the lock had only for another group.
            found = self._runner.plan(cell).lock
            if not (more := {name for name in releases_in(found) if had[name]} - names if found else set()):
                return cell
            names |= more

    def _terms(self, name: str) -> str:
        """Return a package's limit as it holds in the whole lock, where another Python may have an older release."""
        terms, had = self._limit_terms(name), self._uv.versions[name]
        if terms and len(had) > 1:
            is_held = terms[0].startswith("==")
            terms = (
                self._uv.only(name, had) if is_held else specifier(had, floor=True, keep=terms[1:])
            ).split(",")
        return ",".join([*terms, *(f"!={build.version}" for build in self.unbuilt if build.name == name)])


def cell_of_uv_lock(lab: Lab, base: Cell, path: Path, draft: bytes) -> Cell:
    """Return the project with exactly the versions of a uv.lock that is not yet written."""
    freeze = parse_freeze(draft.decode(), path.parent, base.case.python, asked=Asked.by(base.case))
    written = locked(lab, constrained(base, _exact_versions(base, freeze)), freeze)
    if written.conflict:
        raise Trouble(f"What uv made of the versions that passed cannot be installed: {written.conflict}")
    return written.cell


def _exact_versions(base: Cell, freeze: Freeze) -> list[str]:
    """Return constraints for what `==` and a public version cannot say: that a build is local, or that it is not."""
    if base.image:
        return []  # An image's own local builds stand for the lock's versions.
    plain = (name for name in freeze.pins if not torch_index.HAS_BUILDS.fullmatch(name))
    return [
        *(f"{name}==={freeze.pins[name]}" for name in plain),
        *(f"{name}=={version}" for name, version in freeze.local.items()),
    ]


def constrained(cell: Cell, lines: Sequence[str]) -> Cell:
    return replace(cell, case=replace(cell.case, constraints=(*cell.case.constraints, *lines)))
