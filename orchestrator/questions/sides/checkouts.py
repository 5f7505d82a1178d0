"""A revision of the user's project as a side: its code, with the packages of its lock or else of its date."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.catalog.git import Clone
from orchestrator.catalog.work_tree import WorkTree
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.lock import Distribution
from orchestrator.questions.core.cells import frozen
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.messages import Message
from orchestrator.questions.sides.locks import as_locked, freeze_of, locked
from orchestrator.questions.sides.rebuild import Rebuilt, rebuild
from orchestrator.questions.sides.side import Side
from orchestrator.spec.files import case_files
from orchestrator.spec.own_project import OwnProject, is_lock
from orchestrator.spec.uv_settings import read_uv_settings


@dataclass
class Checkouts:
    """The project at any commit of its repository. None stands for the work tree."""

    context: Context
    base: Cell
    today: OwnProject
    tree: WorkTree
    scratch: Path
    ours: Sequence[Path]
    """The store and the cache, which may lie in the work tree and are no part of the project."""
    _projects: dict[str, OwnProject] = field(default_factory=dict)

    @property
    def history(self) -> Clone:
        return self.tree.history

    @property
    def is_shallow(self) -> bool:
        return self.tree.is_shallow

    def sides(self, good: Side, bad: Side) -> tuple[Rebuilt, Rebuilt]:
        """Rebuild two sides, of which at least one is a revision. `today` is the work tree with its lock."""

        def rebuilt(side: Side, label: str) -> Rebuilt:
            if not (side.commit or side.is_today):
                # Any other side only lists packages, so it gets the code of the bad side.
                return rebuild(self.context, self.code(bad.commit, label), side, side)[label == "bad"]
            try:
                return self.side(side.commit, label)
            except BadInput as error:
                copy = f"{self.scratch}/{side.commit}/{self.tree.top.name}/"
                raise BadInput(str(error).replace(copy, f"{side.text}:")) from None

        return rebuilt(good, "good"), rebuilt(bad, "bad")

    def code(self, commit: str | None, label: str) -> Cell:
        """Return a commit's code, or the work tree's, with its requirements and no lock."""
        case = replace(self._project(commit).unpinned, python=self.base.case.python)
        return replace(self.base, case=case).at("env", label)

    def side(self, commit: str | None, label: str) -> Rebuilt:
        project, cell, lab = self._project(commit), self.code(commit, label), self.context.lab
        names = [file.name for file in project.locks]
        if not commit:
            if names:
                return Rebuilt.of(as_locked(lab, cell, project), Message.TREE_LOCKED(side=label, files=names))
            return Rebuilt.of(cell, Message.TREE_UNLOCKED(side=label))
        day = self.history.line(commit, commit)[0].made
        if not names:
            return Rebuilt.of(
                replace(cell, as_of=day), Message.REVISION_DATED(side=label, commit=commit, day=day), era=day
            )
        found = locked(lab, cell, freeze_of(project.locks, cell.case), day)
        notes = [Message.REVISION_LOCKED(side=label, commit=commit, files=names)]
        if found.conflict:
            notes.append(Message.LOCK_WAS_STALE(conflict=found.conflict))
        elif found.unpinned:
            notes.append(Message.NOT_PINNED(side=label, names=found.unpinned, when=f"{day:%Y-%m-%d}"))
        return Rebuilt.of(found.cell, *notes, era=day)

    def mixed(self, code: Cell, packages: Iterable[Distribution], label: str) -> Cell:
        """Return one cell's code with exactly these packages, whatever its own requirements say."""
        cell, case = frozen(code, packages).at("env", label), code.case
        sources = read_uv_settings(case.requirements, case).sources
        own = [line for line in case.requirements if Path(line).is_absolute()]
        own += [source.name for source in sources if source.kind == "path" and source.holds()]
        return replace(cell, frozen=(*(cell.frozen or ()), *dict.fromkeys(own)))

    def unreadable(self, commit: str, label: str) -> Cell:
        """Return a commit whose project cannot be read. It runs with no packages, and the search steps round it."""
        case = replace(self.base.case, root=self._root_at(commit), requirements=(), project=None)
        return replace(self.base, case=case).at("env", label)

    def _project(self, commit: str | None) -> OwnProject:
        if commit and commit not in self._projects:
            top = self.tree.top
            copy = self.scratch / commit / top.name
            self.tree.check_out(commit, copy, self._kept())
            # A path such as ../common leads to the same folder as it does from the work tree.
            for neighbour in (path for path in top.parent.iterdir() if path != top and path.is_dir()):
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
        case = self.today.given
        copy = case_files(case, self.ours)
        words = {word.partition("::")[0] for word in (case.script or "", *" ".join(case.command).split())}
        untracked = set(self.tree.untracked())
        return [
            file
            for file in (copy.top / name for name in copy.contents if case.root.is_relative_to(self.tree.top))
            if file.is_relative_to(self.tree.top)
            and (os.path.relpath(file, case.root) in words or self._is_loose(file, untracked))
            and not is_lock(file.name)
        ]

    def _is_loose(self, file: Path, untracked: set[Path]) -> bool:
        return not untracked.isdisjoint((file, *file.parents)) and file not in self.today.locks
