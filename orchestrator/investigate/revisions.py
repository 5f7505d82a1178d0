"""A revision of the user's project is an environment: its code, with the packages of its lock or else of its date."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.catalog.clone import Commit
from orchestrator.catalog.work_tree import WorkTree
from orchestrator.investigate.context import Context
from orchestrator.investigate.locked import as_locked, freeze_of, locked
from orchestrator.investigate.pinning import frozen
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import PackageRepository
from orchestrator.investigate.sides import Side
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import PROJECT
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.runner.axes import Axis
from orchestrator.spec import files
from orchestrator.spec.own_project import LOCKS, OwnProject


@dataclass
class Revisions:
    context: Context
    base: Cell
    today: OwnProject
    tree: WorkTree
    scratch: Path
    _projects: dict[str, OwnProject] = field(default_factory=dict)

    def code(self, commit: str | None, label: str) -> Cell:
        """Return a commit's code, or the work tree's, with its requirements and no lock."""
        case = replace(self._project(commit).unpinned, python=self.base.case.python)
        return replace(self.base, case=case).at("env", label)

    def side(self, commit: str | None, label: str) -> Side:
        project, cell, runner = self._project(commit), self.code(commit, label), self.context.runner
        names = [file.name for file in project.locks]
        if not commit:
            cell = as_locked(runner, cell, project) if names else cell
            remark = Remark(Topic.TREE_LOCKED if names else Topic.TREE_UNLOCKED, side=label, files=names)
            return Side([Reading(cell)], remarks=(remark,))
        day = self.tree.history.line(commit, commit)[0].made
        if not names:
            remark = Remark(Topic.REVISION_DATED, side=label, commit=commit, day=day)
            return Side([Reading(replace(cell, as_of=day))], remarks=(remark,), era=day)
        found = locked(runner, cell, freeze_of(project.locks, cell.case.python), day)
        remarks = [Remark(Topic.REVISION_LOCKED, side=label, commit=commit, files=names)]
        if found.conflict:
            remarks.append(Remark(Topic.LOCK_WAS_STALE, conflict=found.conflict))
        elif found.unpinned:
            remarks.append(Remark(Topic.NOT_PINNED, side=label, names=found.unpinned, when=f"{day:%Y-%m-%d}"))
        return Side([Reading(found.cell)], remarks=tuple(remarks), era=day)

    def mixed(self, code: Cell, packages: Iterable[Distribution], label: str) -> Cell:
        """Return one cell's code with exactly these packages, whatever its own requirements say."""
        cell, case = frozen(code, packages).at("env", label), code.case
        sources = self.context.runner.recipes.uv_settings(Cell(case, {})).sources
        own = [line for line in case.requirements if Path(line).is_absolute()]
        own += [source.name for source in sources if source.kind == "path" and source.holds()]
        return replace(cell, frozen=(*(cell.frozen or ()), *dict.fromkeys(own)))

    def unreadable(self, commit: str, label: str) -> Cell:
        """Return a commit whose project cannot be read. It runs with no packages, and the search steps round it."""
        case = replace(self.base.case, root=self._root_at(commit), requirements=(), project=None)
        return replace(self.base, case=case).at("env", label)

    def with_packages(self, packages: Sequence[Distribution] | None) -> "OwnHistory":
        """Return the history with these packages at every commit, or else with each commit's own."""
        return OwnHistory(PROJECT, self.tree.history, None, "", self, packages)

    def _project(self, commit: str | None) -> OwnProject:
        if commit and commit not in self._projects:
            top = self.tree.top
            copy = self.scratch / commit / top.name
            self.tree.check_out(commit, copy, self._kept())
            # A path such as ../common leads to the same folder as it does from the work tree.
            for neighbour in (one for one in top.parent.iterdir() if one != top and one.is_dir()):
                (copy.parent / neighbour.name).symlink_to(neighbour)
            self._root_at(commit).mkdir(parents=True, exist_ok=True)
            self._projects[commit] = self.today.copied(top, copy)
        return self._projects[commit] if commit else self.today

    def _root_at(self, commit: str) -> Path:
        """Return the case's folder in a checkout. A script from outside the repository stays where it is."""
        root, top = self.base.case.root, self.tree.top
        return self.scratch / commit / top.name / root.relative_to(top) if root.is_relative_to(top) else root

    def _kept(self) -> list[Path]:
        """Return the files that every revision gets: the untracked ones, as in `git bisect`, and the reproducer."""
        case, runner = self.today.given, self.context.runner
        copied, _ = files.case_files(case, [runner.store.folder.resolve(), runner.cache.folder])
        words = {word.partition("::")[0] for word in (case.script or "", *" ".join(case.command).split())}
        untracked = set(self.tree.untracked()).difference(self.today.locks)
        return [
            case.root / name
            for name in (copied if case.root.is_relative_to(self.tree.top) else ())
            if (name in words or case.root / name in untracked) and name not in LOCKS
        ]


@dataclass(frozen=True)
class OwnHistory(PackageRepository):
    revisions: Revisions
    packages: Sequence[Distribution] | None

    def axis(self, line: Sequence[Commit]) -> Axis:
        return _Commits(self.name, tuple(commit.id for commit in line), history=self)

    def at(self, commit: str) -> Cell:
        revisions, label = self.revisions, commit[:10]
        try:
            if self.packages is None:
                return revisions.side(commit, label).cell
            return revisions.mixed(revisions.code(commit, label), self.packages, label)
        except BadInput:
            return revisions.unreadable(commit, label)


@dataclass(frozen=True)
class _Commits(Axis):
    history: OwnHistory = field(kw_only=True)

    def cell(self, base: Cell, index: int, *, era: bool = False) -> Cell:
        return self.history.at(self.values[index])


def packages_of(lock: Lock) -> list[Distribution]:
    """Return a lock's packages, without the user's own."""
    return [dist for dist in lock.distributions if not dist.url.startswith(SNAPSHOT)]
