"""Say, for each kind of lock that a project may have, what upgrading it means and what would be written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.hosts.local import LocalHost
from orchestrator.investigate.context import Context
from orchestrator.investigate.locked import at_most, locked, releases_in
from orchestrator.investigate.newest_passing import NewestPassing
from orchestrator.investigate.trials import TrialResult
from orchestrator.model.addresses import without_credentials
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.lock import Lock
from orchestrator.model.observation import FailedBuild
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import first_few
from orchestrator.model.requirement import name_of
from orchestrator.probe.logs.builds import failed_build
from orchestrator.resolve.uv_lock import UvLock, versions_in
from orchestrator.runner.axes import package_axis
from orchestrator.runner.settings import Settings
from orchestrator.spec.freezes import Freeze, parse_freeze
from orchestrator.spec.pins import with_pins
from orchestrator.spec.requirements import read_requirements


@dataclass
class ForeignLock:
    """Another tool owns this lock, so it is only read."""

    context: Context
    base: Cell
    files: dict[Path, bytes]
    unbuilt: list[FailedBuild] = field(default_factory=list)
    """These releases had to be ruled out, as not even their requirements can be read without a build."""

    def newest(self, lock: Lock) -> Cell:
        while True:
            try:
                cell = self._newest(lock, [f"{one.name}!={one.version}" for one in self.unbuilt])
                plan = self.context.runner.plan(cell)
                if plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE:
                    raise Uninstallable(plan.refusal.reason, plan.refusal.log)
                return cell
            except Uninstallable as refusal:
                build = failed_build(refusal.log)
                if not (build and build.version) or build in self.unbuilt:
                    raise Trouble(f"The newest versions cannot be resolved: {refusal}") from None
                self.unbuilt.append(build)

    def as_written(self, best: TrialResult) -> Cell:
        return best.cell

    def contents(self, found: NewestPassing) -> dict[Path, bytes]:
        return {}

    def notes(self, found: NewestPassing) -> list[str]:
        return []

    def _newest(self, lock: Lock, without: Sequence[str]) -> Cell:
        case = self.base.case
        return replace(self.base, case=replace(case, constraints=(*case.constraints, *without)))


class PinnedRequirements(ForeignLock):
    def contents(self, found: NewestPassing) -> dict[Path, bytes]:
        assert found.before.probe.lock and found.final and found.final.probe.lock
        before, final = releases_in(found.before.probe.lock), releases_in(found.final.probe.lock)
        listed = {file: read_requirements(file) for file in self.files}
        added: dict[Path, list[str]] = {}
        for file in sorted(listed, key=lambda file: len(listed[file].files)):
            lines = (*listed[file].requirements, *listed[file].constraints)
            names = {name for line in lines if (name := name_of(line))}
            inherited = {name for other in listed[file].files for name in added.get(other, ())}
            # A file that listed all that its packages need goes on doing so.
            is_complete = self._needed(names, before) <= names
            added[file] = sorted(self._needed(names, final) - names - inherited) if is_complete else []
        known = {name_of(line) for one in listed.values() for line in (*one.requirements, *one.constraints)}
        known.update(*added.values())
        added[next(iter(self.files))] += [pin.name for pin in found.pins if pin.name not in known]
        python = found.final.probe.lock.python
        return {
            file: with_pins(data, final, added[file], python, self._hashes)
            for file, data in self.files.items()
        }

    def _needed(self, names: set[str], versions: dict[str, str]) -> set[str]:
        lines = [line for line in self.base.case.requirements if name_of(line) in names]
        base = replace(self.base, case=replace(self.base.case, requirements=tuple(lines)), extra=())
        lock = self.context.runner.plan(at_most(base, versions)).lock
        return releases_in(lock).keys() & versions.keys() if lock else set()

    def _hashes(self, name: str, version: str) -> list[str]:
        axis = package_axis(self.context.runner, name, [self.base.cuda], keep=[version])
        files = axis.releases[axis.values[axis.index(version)]].files
        if not all(file.sha256 for file in files):
            raise Trouble(f"The index gives no SHA-256 for {name} {version}, so nothing was written.")
        return [file.sha256 for file in files]


class UvLockFile(ForeignLock):
    def open(self, scratch: Path, settings: Settings) -> "UvLockFile":
        runner, (self._path,) = self.context.runner, self.files
        variables = {"UV_CACHE_DIR": str(runner.cache.resolver)}
        if settings.index:
            # To uv, a closing slash makes another index.
            text = self.files[self._path].decode()
            urls = (
                f"{url}/" if f'"{without_credentials(url)}/"' in text else url
                for url in runner.catalog.indexes.urls
            )
            *extra, variables["UV_DEFAULT_INDEX"] = urls
            variables |= {"UV_INDEX": " ".join(extra)} if extra else {}
        if isinstance(runner.fleet, LocalHost):
            target = runner.fleet.target(self.context.machine, self.base.case.python, None, runner.watch)
            variables["UV_PYTHON"] = target.interpreter.path
        without = [
            runner.store.folder.resolve(),
            runner.cache.folder,
            *map(Path, self.base.case.data.values()),
        ]
        self._uv = UvLock(self._path, scratch, variables, without, runner.watch)
        self._draft = self.files[self._path]
        self._uv.check()
        return self

    def _newest(self, lock: Lock, without: Sequence[str]) -> Cell:
        runner, names = self.context.runner, set(releases_in(lock))
        while True:
            with runner.watching(self._path.name) as watch:
                watch.say("asking uv for the newest versions")
                cell = at_most(self.base, self._freeze(self._uv.upgraded([*sorted(names), *without])).pins)
            # A new release may bring in a package that the lock had only for another group.
            found, had = runner.plan(cell).lock, versions_in(self.files[self._path])
            if not (more := {name for name in releases_in(found) if had[name]} - names if found else set()):
                return cell
            names |= more

    def as_written(self, best: TrialResult) -> Cell:
        assert best.probe.lock
        try:
            self._draft = self._uv.holding(releases_in(best.probe.lock), self.context.runner.catalog)
        except Uninstallable as refusal:
            raise Trouble(
                f"The versions that passed do not fit the rest of {self._path.name}: {refusal}"
            ) from None
        base = replace(self.base, values={**self.base.values, "env": "upgraded"})
        written = locked(self.context.runner, base, self._freeze(self._draft))
        if written.conflict:
            raise Trouble(f"What uv made of the versions that passed cannot be installed: {written.conflict}")
        return written.cell

    def contents(self, found: NewestPassing) -> dict[Path, bytes]:
        return {self._path: self._draft}

    def notes(self, found: NewestPassing) -> list[str]:
        assert found.final and found.final.probe.lock
        ran = releases_in(found.final.probe.lock)
        old, new = versions_in(self.files[self._path]), versions_in(self._draft)
        moved = sorted(name for name in new if new[name] - old[name] - {ran.get(name)})
        idle = sorted(new.keys() - ran.keys() - set(moved))
        notes = []
        if idle:
            notes.append(
                f"This command does not install {first_few(idle, 3)}, which stay as they were. "
                "--group and --extra take in more."
            )
        if moved:
            notes.append(f"uv also had to add or move {first_few(moved)}, for other groups or platforms.")
        return notes

    def _freeze(self, lock: bytes) -> Freeze:
        return parse_freeze(lock.decode(), self._path.parent, self.base.case.python)
