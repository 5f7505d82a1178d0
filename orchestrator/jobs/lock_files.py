"""Say, for each kind of lock that a project may have, what upgrading it means and what would be written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import Specifier
from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import Release, nightly_date
from orchestrator.catalog.torch_index import without_build
from orchestrator.investigate.context import Context
from orchestrator.investigate.locked import as_locked, at_most, freeze_of, locked, releases_in
from orchestrator.investigate.trials import TrialResult
from orchestrator.jobs.writing import hashes_of, installs_for, uv_lock_for
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.lock import Lock
from orchestrator.model.observation import FailedBuild
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few, listed
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import admits, specifier
from orchestrator.model.upgrade import HeldBack
from orchestrator.model.versions import as_version, minor_of
from orchestrator.probe.logs.builds import failed_build
from orchestrator.resolve.uv_lock import versions_in
from orchestrator.runner.settings import Settings
from orchestrator.spec.freezes import Freeze, parse_freeze
from orchestrator.spec.includes import dependents, included
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.pins import Hashes, RequirementsText, with_pins
from orchestrator.spec.pythons import oldest_python
from orchestrator.system.user_files import why_not_writable


class ForeignLock:
    """Another tool owns this lock, so it is only read."""

    def __init__(
        self, context: Context, base: Cell, project: OwnProject, files: Mapping[Path, bytes]
    ) -> None:
        """`files` are those of the lock that may change."""
        self._context, self._runner, self._project, self._files = context, context.runner, project, files
        self._base, self._python = base, base.case.python or ""
        self.drafts: dict[Path, bytes] = {}
        """What would be written."""
        self.obstacle = ""
        """Why the drafts must not be written, if they must not."""
        self.unbuilt: list[FailedBuild] = []
        """These releases had to be ruled out, as not even their requirements can be read without a build."""
        self._had: dict[str, str] = {}
        self._limits: dict[str, str] = {}
        self._reasons: dict[str, str] = {}
        self._unlimited: dict[str, str] = {}

    def before(self) -> Cell:
        """Return the project with its lock as it is."""
        freeze, base = self._freeze(), self._base.at("env", "locked")
        cell = as_locked(self._runner, _constrained(base, self._exact(freeze)), self._project)
        self._had = {**freeze.pins, **freeze.local}
        # A package from a repository stays at its commit.
        addresses = tuple(line for line in cell.extra if "://" in line)
        self._base = replace(base, values={**cell.values, "env": "newest"}, extra=addresses)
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

    def notes(self, final: Lock) -> list[str]:
        return []

    def _freeze(self) -> Freeze:
        return freeze_of(self._project.locks, self._python)

    def _exact(self, freeze: Freeze) -> list[str]:
        # An image has local builds of its own, which stand for the lock's versions.
        return [] if self._base.image else _exact_versions(freeze)

    def _resolved(self) -> tuple[Cell, Lock]:
        while True:
            try:
                cell = self._newest()
                plan = self._runner.plan(cell)
                if plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE:
                    raise Uninstallable(plan.refusal.reason, plan.refusal.log)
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
        return _constrained(base, [*(name + terms for name, terms in self._limits.items()), *unbuilt])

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
        newer = [release for release in self._releases(name) if release.version > had]
        same = [release for release in self._releases(name) if release.version == had]
        unwanted = set()
        if finals := [
            release.version for release in newer if not (release.version.is_prerelease or release.yanked)
        ]:
            unwanted |= {
                release.version for release in newer if had.is_prerelease and release.version > finals[-1]
            }
        if python and any(release.supports(python) for release in same):
            unwanted |= (lost := {release.version for release in newer if not release.supports(python)})
            self._reasons |= {name: f"The newest does not support Python {minor_of(python)}."} if lost else {}
        if build and self._base.cuda != build:
            kept = {Version(release.version.public) for release in newer if release.version.local == build}
            kept.add(Version(had.public))
            unwanted |= {release.version for release in newer if release.version.local != build} - kept
            self._reasons[name] = f"The newest has no +{build} build."
        return specifier([version], list(map(str, unwanted)), floor=True)


class PinnedRequirements(ForeignLock):
    def open(self, scratch: Path) -> "PinnedRequirements":
        self._scratch = scratch
        self._fitting: dict[str, bool] = {}
        self._complete: dict[Path, bool] = {}
        return self

    def before(self) -> Cell:
        self._read_pins()
        for name, version in self._pins.items():
            # The default index's torch may be for the same CUDA, but it is another file, with other releases.
            if without_build(name, version) != version and not self._is_listed(name, version):
                self._base = replace(
                    self._base, values={"cuda": version.partition("+")[2], **self._base.values}
                )
        return super().before()

    def newest(self, lock: Lock) -> Cell:
        self._python, top = lock.python, self._project.project.workspace.root
        self._read_pins()
        self._installs = installs = installs_for(
            self._runner, self._base, self._project.project, lock.python, self._scratch
        )
        labelled = [pin for pin in map(Version, self._pins.values()) if pin.local == self._base.cuda]
        if labelled:
            installs.use_torch(self._base.cuda, nightly=any(map(nightly_date, labelled)))
        own = {line.file for file in self._project.locks for line in included(file, {})}
        self._dependents = dependents(top, self._files, installs.copy.without)
        installs.add([*self._files, *self._dependents], own)
        cell = super().newest(lock)
        while self._make_room(self._runner.plan(cell).lock or lock):
            cell = self._resolved()[0]
        return cell

    def fits(self, lock: Lock) -> bool:
        if lock.digest not in self._fitting:
            self._fitting[lock.digest] = super().fits(lock) and not self._installs.obstacle(
                self._drafted(lock)
            )
        return self._fitting[lock.digest]

    def as_written(self, best: TrialResult) -> Cell:
        assert best.probe.lock
        wanted, also = releases_in(best.probe.lock), list[str]()
        while True:
            self.drafts = self._drafted(best.probe.lock, also, with_hashes=True)
            cell = self._installing(self.drafts)
            got = releases_in(lock) if (lock := self._runner.plan(cell).lock) else wanted
            # What the files leave open would be installed at its newest, so it is pinned if another version ran.
            if not (
                loose := [
                    name
                    for name in wanted
                    if got.get(name, wanted[name]) != wanted[name] and name not in also
                ]
            ):
                break
            also += [name for name in loose if name in best.cell.packages] or loose
        if self.drafts != self._files:
            installs, others = (
                self._installs,
                [file for file in self._dependents if file not in self._project.locks],
            )
            self.obstacle = installs.obstacle(self.drafts) or installs.unchecked(self.drafts, others)
        return cell

    def _read_pins(self) -> None:
        self._terms = {
            file: RequirementsText(self._files.get(file) or file.read_bytes()).pins(self._python)
            for file in self._project.locks
        }
        self._pins = {name: term.version for terms in self._terms.values() for name, term in terms.items()}

    def _is_listed(self, name: str, version: str) -> bool:
        return any(release.version == Version(version) for release in self._releases(name))

    def _exact(self, freeze: Freeze) -> list[str]:
        return [line for terms in self._terms.values() for line in self._exact_lines(terms)]

    def _exact_lines(self, terms: Mapping[str, Specifier]) -> Iterator[str]:
        for name, term in terms.items():
            if term.operator == "===" or (
                "+" in term.version
                and (without_build(name, term.version) == term.version or self._is_listed(name, term.version))
            ):
                yield f"{name}{term}"

    def _oldest_python(self) -> None:
        return None

    def _build(self, name: str) -> str | None:
        # A pin without a label leaves the build to the index.
        return super()._build(name) if "+" in self._pins.get(name, "") else None

    def _limit(self, name: str, version: str) -> str:
        pinned = Version(self._pins.get(name, version))
        fixed = [file for file, terms in self._terms.items() if name in terms and file not in self._files]
        if fixed:
            self._hold(
                name,
                f"{fixed[0].name} pins it, and {why_not_writable(fixed[0], self._project.project.workspace.root)}.",
            )
        elif name in self._lock.versions and pinned.local and pinned.local != self._build(name):
            self._hold(name, f"It is pinned to the +{pinned.local} build, which is not the one that ran.")
        else:
            return super()._limit(name, version)
        return self._limits[name]

    def _make_room(self, lock: Lock) -> bool:
        """Lower the limits to what the project's other files and Pythons allow. Return whether any changed."""
        versions, before = releases_in(lock), dict(self._limits)
        moved = self._moved(lock, self._added(lock))
        ranges = {
            name: specifier(
                [versions[name]], cap=True, keep=filter(None, self._limits.get(name, "").split(","))
            )
            for name in moved
        }
        for install in self._installs.found if moved else ():
            reason = f"{self._installs.describe(install)} cannot have a newer one."
            try:
                found = self._installs.resolve(install, self._with(ranges, self._added(lock), lambda _: ()))
            except Uninstallable as refusal:
                named = set(re.findall(r"[\w.-]*\w", refusal.log))
                old = [name for name in moved if name in self._had]
                for name in named.intersection(old) or old:
                    self._hold(name, reason)
            else:
                for name in moved.keys() & found.keys():
                    fitting = [
                        without_build(name, str(other))
                        for other in found[name]
                        if admits(ranges[name], str(other))
                    ]
                    if fitting and Version(lowest := min(fitting, key=Version)) < Version(versions[name]):
                        keep = filter(None, self._limits.get(name, "").split(","))
                        self._limits[name] = specifier([lowest], [versions[name]], cap=True, keep=keep)
                        self._reasons[name] = reason
            if self._limits != before:
                return True
        return False

    def _moved(self, lock: Lock, added: Mapping[Path, Sequence[str]]) -> dict[str, str]:
        """Return the version to write for each package whose pin changes or is new."""
        moved, new = dict[str, str](), {name for names in added.values() for name in names}
        for name, version in releases_in(lock).items():
            if name in self._pins and version == self._had.get(name):
                moved |= {name: self._pins[name]} if name in new else {}
            elif name in self._pins or name in new:
                has_label = "+" in self._pins.get(name, "") or (
                    name not in self._pins
                    and self._base.cuda in {pin.partition("+")[2] for pin in self._pins.values()}
                )
                moved[name] = lock.versions[name] if has_label else version
        return moved

    def _drafted(
        self, lock: Lock, also: Sequence[str] = (), *, with_hashes: bool = False
    ) -> dict[Path, bytes]:
        added = self._added(lock, also)
        moved, terms = self._moved(lock, added), {}
        for name, version in moved.items():
            # `==1.1` would install 1.1+corp, if there is one.
            shadows = (release.version for release in self._releases(name) if release.version.local)
            is_shadowed = version == lock.versions[name] and any(
                Version(other.public) == Version(version) for other in shadows
            )
            terms[name] = ("===" if is_shadowed else "==") + version
        catalog = self._runner.catalog
        return self._with(
            terms, added, lambda name: hashes_of(catalog, name, moved[name]) if with_hashes else ()
        )

    def _with(
        self, terms: Mapping[str, str], added: Mapping[Path, Sequence[str]], hashes: Hashes
    ) -> dict[Path, bytes]:
        drafts = {}
        for file, data in self._files.items():
            staying = {
                name
                for name, term in self._terms[file].items()
                if terms.get(name, "").lstrip("=") == term.version
            }
            changing = {name: term for name, term in terms.items() if name not in staying}
            drafts[file] = with_pins(
                data, changing, [name for name in added[file] if name in changing], self._python, hashes
            )
        return drafts

    def _added(self, lock: Lock, also: Sequence[str] = ()) -> dict[Path, list[str]]:
        """Return the packages that each file needs a new line for."""
        lines = {file: included(file, self._files) for file in self._files}
        added: dict[Path, list[str]] = {}
        for file in sorted(lines, key=lambda file: len(lines[file])):
            names = {name for line in lines[file] if (name := line.entry.name_on(self._python))}
            inherited = {name for line in lines[file] for name in added.get(line.file, ())}
            if file not in self._complete:
                self._complete[file] = self._needed(names, releases_in(self._lock)) <= names
            # A file that listed all that its packages need goes on doing so.
            needed = self._needed(names, releases_in(lock)) if self._complete[file] else set()
            added[file] = sorted(needed - names - inherited)
        known = {*self._pins, *(name for names in added.values() for name in names)}
        added[next(iter(self._files))] += [name for name in also if name not in known]
        return added

    def _needed(self, names: set[str], versions: Mapping[str, str]) -> set[str]:
        case = self._base.case
        lines = tuple(line for line in case.requirements if name_of(line) in names)
        base = replace(self._base, case=replace(case, requirements=lines), extra=())
        exact = [f"{name}=={version}" for name, version in versions.items()]
        lock = self._runner.plan(
            replace(
                _constrained(base, exact),
                extra=tuple(line for line in exact if name_of(line) in set(map(name_of, lines))),
            )
        ).lock
        return releases_in(lock).keys() & versions.keys() if lock else set()

    def _installing(self, drafts: Mapping[Path, bytes]) -> Cell:
        """Return the project as an installer would have it from these drafts."""
        terms = {name: term for terms in self._terms.values() for name, term in terms.items()}
        for data in drafts.values():
            terms |= RequirementsText(data).pins(self._python)
        pins = {name: Version(term.version).public for name, term in terms.items()}
        base = _constrained(self._base.at("env", "upgraded"), list(self._exact_lines(terms)))
        written = locked(self._runner, base, Freeze("", pins, loose=self._base.extra))
        if written.conflict:
            raise Trouble(f"The versions that passed cannot be installed from the files: {written.conflict}")
        return written.cell


class UvLockFile(ForeignLock):
    def open(self, scratch: Path, settings: Settings) -> "UvLockFile":
        (self._path,) = self._project.locks
        self._uv = uv_lock_for(self._runner, self._context.machine, self._base, self._path, scratch, settings)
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
            self._context, self._base.at("env", "upgraded"), self._path, self.drafts[self._path]
        )

    def notes(self, final: Lock) -> list[str]:
        old, new = self._uv.versions, versions_in(self.drafts[self._path])
        others = sorted(new.keys() - releases_in(final).keys())
        notes = []
        if idle := [name for name in others if old[name]]:
            notes.append(
                f"This command does not install {first_few(idle, 3)}, which stay as they were. "
                "--group and --extra take in more."
            )
        if added := [name for name in others if not old[name]]:
            notes.append(f"uv also had to add {first_few(added)}, for other groups or platforms.")
        return notes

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
                freeze = parse_freeze(self._uv.upgraded(terms).decode(), self._path.parent, self._python)
            cell = at_most(super()._newest(), {**freeze.pins, **freeze.local})
            # A new release may bring in a package that the lock had only for another group.
            found = self._runner.plan(cell).lock
            if not (more := {name for name in releases_in(found) if had[name]} - names if found else set()):
                return cell
            names |= more

    def _terms(self, name: str) -> str:
        """Return a package's limit as it holds in the whole lock, where another Python may have an older release."""
        terms, had = list(filter(None, self._limits.get(name, "").split(","))), self._uv.versions[name]
        if terms and len(had) > 1:
            is_held = terms[0].startswith("==")
            terms = (
                self._uv.only(name, had) if is_held else specifier(had, floor=True, keep=terms[1:])
            ).split(",")
        return ",".join([*terms, *(f"!={build.version}" for build in self.unbuilt if build.name == name)])


def cell_of_uv_lock(context: Context, base: Cell, path: Path, draft: bytes) -> Cell:
    """Return the project with exactly the versions of a uv.lock that is not yet written."""
    freeze = parse_freeze(draft.decode(), path.parent, base.case.python)
    written = locked(
        context.runner, _constrained(base, [] if base.image else _exact_versions(freeze)), freeze
    )
    if written.conflict:
        raise Trouble(f"What uv made of the versions that passed cannot be installed: {written.conflict}")
    return written.cell


def _exact_versions(freeze: Freeze) -> list[str]:
    """Return constraints for what `==` and a public version cannot say: that a build is local, or that it is not."""
    plain = (name for name in freeze.pins if not torch_index.HAS_BUILDS.fullmatch(name))
    return [
        *(f"{name}==={freeze.pins[name]}" for name in plain),
        *(f"{name}=={version}" for name, version in freeze.local.items()),
    ]


def _constrained(cell: Cell, lines: Sequence[str]) -> Cell:
    return replace(cell, case=replace(cell.case, constraints=(*cell.case.constraints, *lines)))
