"""This opens a package's git repository, and turns its commits into values of the package's axis."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.catalog import git
from orchestrator.catalog.clone import Clone, Commit, locate
from orchestrator.catalog.repository import repository_in, tag_of
from orchestrator.hosts.local import LocalHost
from orchestrator.investigate.context import Context
from orchestrator.model.addresses import without_credentials
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.machine import Machine
from orchestrator.model.plain import digest
from orchestrator.model.versions import as_version
from orchestrator.runner.axes import ERA, Axis
from orchestrator.runner.runner import Runner


@dataclass(frozen=True)
class PackageRepository:
    name: str
    clone: Clone
    subdirectory: str | None
    """This is None if the user did not say."""
    installed_from: str

    def commit(self, end: str) -> str:
        """Return the commit of a release, or of anything that git can name."""
        tag = None
        if as_version(end):
            folder = self.subdirectory or self.clone.project_folder(self.name, "HEAD")
            tag = tag_of(self.name, end, self.clone.tags(), folder)
        if commit := self.clone.resolve(f"refs/tags/{tag}" if tag else end):
            return commit
        if as_version(end):
            raise BadInput(
                f"{self.clone.public} has no tag for {self.name} {end}. Give --good and --bad as commits."
            )
        raise BadInput(f"{self.clone.public} has no commit, tag or branch called {end}.")

    def cell(self, base: Cell, commit: str) -> Cell:
        return self.axis(self.clone.line(commit, commit)).cell(base, 0)

    def axis(self, line: Sequence[Commit]) -> Axis:
        def folder(commit: Commit) -> str:
            return self.subdirectory or self.clone.project_folder(self.name, commit.id)

        # A project seldom moves inside its repository, so the commits between are asked only if it has.
        first, last = folder(line[0]), folder(line[-1])
        folders = [first] * len(line) if first == last else map(folder, line)
        eras = {}
        for commit, inside in zip(line, folders, strict=True):
            fragment = f"#subdirectory={inside}" if inside else ""
            eras[f"git+{self.installed_from}@{commit.id}{fragment}"] = commit.made + ERA
        return Axis(self.name, tuple(eras), eras=eras)


def commit_in(value: str) -> str:
    """Return the commit that a value of an axis stands for, or the value itself if it is not a commit."""
    return value.partition("#")[0].rpartition("@")[2] if value.startswith("git+") else value


def open_repository(context: Context, base: Cell, name: str, repo: str | None) -> PackageRepository:
    """Fetch `repo`; or else the repository that is named by the release in `base`, or by the newest."""
    runner = context.runner
    repo = repo or _declared(runner, context.machine, base, name)
    with runner.watching(name) as watch:
        origin, subdirectory = locate(repo, watch)
        # Beside uv's own checkouts, so that it is counted, evicted and cleared with them.
        folder = runner.cache.resolver / "clones" / digest(without_credentials(origin))[:16]
        clone = Clone(folder, origin, watch)
        watch.say(f"fetching {clone.public}")
        with runner.cache.locked(f"clone-{folder.name}", watch):
            clone.update()
        os.utime(folder.parent.parent)
    # Other hosts and containers cannot see our clone.
    here = isinstance(runner.fleet, LocalHost) and base.image is None
    return PackageRepository(
        name, clone, subdirectory, folder.as_uri() if here else git.address(clone.public)
    )


def _declared(runner: Runner, machine: Machine, base: Cell, name: str) -> str:
    settings = {axis: value for axis, value in base.values.items() if axis not in base.packages}
    lines = [f"{name}=={base.values[name]}"] if name in base.values else []
    for line in (*lines, name) if runner.catalog.releases(name) else ():
        if lock := runner.plan(replace(base, values=settings, frozen=(line,), as_of=None)).lock:
            with runner.watching(f"{name}: reading its metadata") as watch:
                files = runner.fleet.read(machine, lock, [_metadata_of(name)], watch)
            if found := next(filter(None, map(repository_in, files.values())), None):
                return found
    raise BadInput(f"No metadata of {name} names its repository. Give it with --repo.")


def _metadata_of(name: str) -> str:
    """Return a pattern for the METADATA file. Older wheels keep the capitals and dots of the name."""
    spelt = "".join("?" if letter == "-" else f"[{letter}{letter.upper()}]" for letter in name)
    return f"{spelt}-*.dist-info/METADATA"
