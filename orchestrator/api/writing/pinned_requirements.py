"""Upgrade the pins of requirements files, within what the project's other files and Pythons allow."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import Specifier
from packaging.version import Version

from orchestrator.api.writing.lock_files import ForeignLock, constrained
from orchestrator.api.writing.tools import hashes_of, installs_for
from orchestrator.catalog.release import nightly_date
from orchestrator.catalog.torch_index import without_build
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.lock import Lock
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import admits, specifier
from orchestrator.model.trial import TrialResult
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.sides.locks import freeze_of, locked
from orchestrator.spec.freezes.freeze import Freeze
from orchestrator.spec.includes import dependents, included
from orchestrator.spec.pins import Hashes, RequirementsText, with_pins
from orchestrator.spec.text import read_text
from orchestrator.system.user_files import why_not_writable

Added = Mapping[Path, Sequence[str]]
"""The packages that each file needs a new line for."""


class PinnedRequirements(ForeignLock):
    def open(self, scratch: Path) -> "PinnedRequirements":
        self._scratch, self._top = scratch, self._project.project.workspace.root
        self._fitting: dict[str, bool] = {}
        self._refusals: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._complete: dict[Path, bool] = {}
        return self

    def before(self) -> Cell:
        self._read_pins()
        for name, version in self._pins.items():
            # The default index's torch may be for the same CUDA, but it is another file, with other releases.
            if self._is_torch_build(name, version) and "cuda" not in self._base.values:
                self._base = self._base.at("cuda", version.partition("+")[2])
        self._base = self._with_open_build(self._base)
        return super().before()

    def newest(self, lock: Lock) -> Cell:
        self._python = lock.python
        self._read_pins()
        self._find_installs()
        cell = super().newest(lock)
        while self._make_room(self._runner.plan(cell).lock or lock):
            cell = self._resolved()[0]
        return cell

    def fits(self, lock: Lock) -> bool:
        if lock.digest not in self._fitting:
            is_allowed = super().fits(lock)
            broken = self._installs.broken_by(self._drafted(lock)) if is_allowed else None
            self._fitting[lock.digest] = is_allowed and not broken
            if broken:
                for name in releases_in(lock).keys() & re.findall(r"[\w.-]*\w", broken[1]):
                    self._refusals[name][lock.versions[name]] = broken[0]
        return self._fitting[lock.digest]

    def refusals(self, name: str) -> Mapping[str, str]:
        return self._refusals[name]

    def as_written(self, best: TrialResult) -> Cell:
        assert best.probe.lock
        wanted, also = releases_in(best.probe.lock), list[str]()
        while True:
            self.drafts = self._drafted(best.probe.lock, also, with_hashes=True)
            cell = self._installing(self.drafts)
            got = releases_in(lock) if (lock := self._runner.plan(cell).lock) else {}
            # What the files leave open would be installed at its newest, so it is pinned if another version ran.
            loose = [name for name in got if wanted.get(name, got[name]) != got[name] and name not in also]
            if not loose:
                break
            also += [name for name in loose if name in best.cell.packages] or loose
        if self.drafts != self._files:
            self.obstacle = self._installs.obstacle(self.drafts)
            self.obstacle = self.obstacle or self._installs.unchecked(self.drafts, self._not_run)
        return cell

    def _with_open_build(self, base: Cell) -> Cell:
        """Show the project's build floors in place of the pins, as it may take its dependencies from those files."""
        project, taken = self._project.project, base.case.project
        if not taken or all(map(project.is_static, ("dependencies", "optional-dependencies"))):
            return base
        floors = {name: f">={Version(version).public}" for name, version in self._pins.items()}
        replaced = tuple(
            (file, with_pins(read_text(file).encode(), floors, (), self._python, lambda _: ()).decode())
            for file in self._files
        )
        return replace(base, case=replace(base.case, project=replace(taken, replaced=replaced)))

    def _read_pins(self) -> None:
        self._terms = {
            file: RequirementsText(self._files.get(file) or file.read_bytes()).pins(self._python)
            for file in self._project.locks
        }
        self._pins = {name: term.version for terms in self._terms.values() for name, term in terms.items()}

    def _find_installs(self) -> None:
        project, build = self._project.project, self._base.cuda
        self._installs = installs_for(self._runner, self._base, project, self._python, self._scratch)
        if labelled := [pin for pin in map(Version, self._pins.values()) if pin.local == build]:
            self._installs.use_torch(build, nightly=any(map(nightly_date, labelled)))
        others = dependents(self._top, self._files, self._installs.copy.without)
        assert self._base.case.project
        taken = [file.resolve() for file in self._base.case.project.files]
        run = {line.file for file in (*taken, *self._project.locks) for line in included(file, {})}
        self._not_run = [file for file in others if file.resolve() not in run]
        lines = (line for file in (*self._files, *others) for line in included(file, {}))
        # Nobody installs all that a constraints file lists.
        constraining = {line.file for line in lines if line.is_constraint}.difference(taken)
        self._installs.add([*(file for file in self._files if file not in constraining), *others], run)

    def _is_torch_build(self, name: str, version: str) -> bool:
        """Return whether a pin is for a build that only the PyTorch index has."""
        offered = (release.version for release in self._releases(name)) if "+" in version else ()
        return without_build(name, version) != version and Version(version) not in offered

    def _exact(self, freeze: Freeze) -> list[str]:
        return [line for terms in self._terms.values() for line in self._exact_lines(terms)]

    def _exact_lines(self, terms: Mapping[str, Specifier]) -> Iterator[str]:
        for name, term in terms.items():
            if (term.operator == "===" or "+" in term.version) and not self._is_torch_build(
                name, term.version
            ):
                yield f"{name}{term}"

    def _oldest_python(self) -> None:
        return None

    def _build(self, name: str) -> str | None:
        # A pin without a label leaves the build to the index.
        return super()._build(name) if "+" in self._pins.get(name, "") else None

    def _limit(self, name: str, version: str) -> str:
        label = Version(self._pins[name]).local if name in self._pins else None
        if fixed := [
            file for file, terms in self._terms.items() if name in terms and file not in self._files
        ]:
            self._hold(name, f"{fixed[0].name} pins it, and {why_not_writable(fixed[0], self._top)}.")
        elif name in self._lock.versions and label and label != self._build(name):
            self._hold(name, f"It is pinned to the +{label} build, which is not the one that ran.")
        else:
            return super()._limit(name, version)
        return self._limits[name]

    def _make_room(self, lock: Lock) -> bool:
        """Lower the limits to what the project's other files and Pythons allow. Return whether any changed."""
        versions, added, before = releases_in(lock), self._added(lock), dict(self._limits)
        ranges = {
            name: specifier([versions[name]], cap=True, keep=self._limit_terms(name))
            for name in self._moved(lock, added)
        }
        drafts = self._with(ranges, added, lambda _: ())
        for install in self._installs.found if ranges else ():
            reason = f"{self._installs.describe(install)} cannot have a newer one."
            try:
                found = self._installs.resolve(install, drafts)
            except Uninstallable as refusal:
                found, old = {}, ranges.keys() & self._had.keys()
                for name in old.intersection(re.findall(r"[\w.-]*\w", refusal.log)) or old:
                    self._hold(name, reason)
            for name in ranges.keys() & found.keys():
                fitting = [version for version in found[name] if admits(ranges[name], str(version))]
                lowest = without_build(name, str(min(fitting, default=versions[name])))
                if Version(lowest) < Version(versions[name]):
                    self._limits[name] = specifier(
                        [lowest], [versions[name]], cap=True, keep=self._limit_terms(name)
                    )
                    self._reasons[name] = reason
            if self._limits != before:
                return True
        return False

    def _moved(self, lock: Lock, added: Added) -> dict[str, str]:
        """Return the version to write for each package whose pin changes or is new."""
        moved, new = dict[str, str](), {name for names in added.values() for name in names}
        names_build = any(pin.endswith(f"+{self._base.cuda}") for pin in self._pins.values())
        for name, version in releases_in(lock).items():
            if name in self._pins and version == self._had.get(name):
                moved |= {name: self._pins[name]} if name in new else {}
            elif name in self._pins or name in new:
                has_label = "+" in self._pins[name] if name in self._pins else names_build
                moved[name] = lock.versions[name] if has_label else version
        return moved

    def _drafted(
        self, lock: Lock, also: Sequence[str] = (), *, with_hashes: bool = False
    ) -> dict[Path, bytes]:
        added = self._added(lock, also)
        moved, terms = self._moved(lock, added), {}
        for name, version in moved.items():
            # `==1.1` would install 1.1+corp, if there is one.
            twins = {Version(other.version.public) for other in self._releases(name) if other.version.local}
            is_shadowed = version == lock.versions[name] and Version(version) in twins
            terms[name] = ("===" if is_shadowed else "==") + version

        def hashes(name: str) -> Sequence[str]:
            return hashes_of(self._runner.catalog, name, moved[name]) if with_hashes else ()

        return self._with(terms, added, hashes)

    def _with(self, terms: Mapping[str, str], added: Added, hashes: Hashes) -> dict[Path, bytes]:
        drafts = {}
        for file, data in self._files.items():
            old = {name: term.version for name, term in self._terms[file].items()}
            changing = {name: term for name, term in terms.items() if term.lstrip("=") != old.get(name)}
            drafts[file] = with_pins(data, changing, added[file], self._python, hashes)
        return drafts

    def _added(self, lock: Lock, also: Sequence[str] = ()) -> Added:
        lines = {file: included(file, self._files) for file in self._files}
        added: dict[Path, list[str]] = {}
        for file in sorted(lines, key=lambda file: len(lines[file])):
            names = {name for line in lines[file] if (name := line.entry.name_on(self._python))}
            inherited = {name for line in lines[file] for name in added.get(line.file, ())}
            if file not in self._complete:
                self._complete[file] = self._needed(names, self._lock) <= names
            # A file that listed all that its packages need goes on doing so.
            added[file] = (
                sorted(self._needed(names, lock) - names - inherited) if self._complete[file] else []
            )
        known = {*self._pins, *(name for names in added.values() for name in names)}
        added[next(iter(self._files))] += [name for name in also if name not in known]
        return added

    def _needed(self, names: set[str], lock: Lock) -> set[str]:
        """Return the packages of a lock that these bring in."""
        case, versions = self._base.case, releases_in(lock)
        lines = tuple(line for line in case.requirements if name_of(line) in names)
        base = replace(self._base, case=replace(case, requirements=lines), extra=())
        # `==` would let in a local build, which may need other packages.
        exact = [f"{name}==={lock.versions[name]}" for name in versions]
        found = self._runner.plan(constrained(base, exact)).lock
        return releases_in(found).keys() & versions.keys() if found else set()

    def _installing(self, drafts: Mapping[Path, bytes]) -> Cell:
        """Return the project as an installer would have it from these drafts."""
        terms = {name: term for terms in self._terms.values() for name, term in terms.items()}
        for data in drafts.values():
            terms |= RequirementsText(data).pins(self._python)
        pins = {name: Version(term.version).public for name, term in terms.items()}
        base = constrained(self._base.at("env", "upgraded"), list(self._exact_lines(terms)))
        freeze = replace(
            freeze_of(self._project.locks, self._base.case, self._python), pins=pins, local={}, origins={}
        )
        written = locked(self._job.context.lab, base, freeze)
        if written.conflict:
            raise Trouble(f"The versions that passed cannot be installed from the files: {written.conflict}")
        return written.cell
