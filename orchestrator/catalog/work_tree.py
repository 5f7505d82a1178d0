"""Read the user's own repository, and check its commits out elsewhere. Nothing in it is written to."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrator.catalog import git
from orchestrator.catalog.git import Clone
from orchestrator.model.errors import Trouble
from orchestrator.system.watch import Watch

DEEPEN = "Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."


@dataclass(frozen=True)
class WorkTree:
    top: Path
    watch: Watch

    @classmethod
    def around(cls, folder: Path, watch: Watch) -> Self | None:
        top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
        return cls(top, watch) if top and shutil.which("git") else None

    @property
    def history(self) -> Clone:
        return Clone(self.top, str(self.top), self.watch)

    @property
    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def names(self) -> list[str]:
        """Return the names of the branches and the tags."""
        return self._git("for-each-ref", "--format=%(refname:short)").split()

    def untracked(self) -> list[Path]:
        """Return the files and whole folders that git does not track, whether or not it ignores them."""
        listed = self._git("ls-files", "-z", "--others", "--directory")
        return [self.top / name for name in listed.split("\0") if name]

    def check_out(self, commit: str, copy: Path, keeping: Iterable[Path] = ()) -> None:
        """Make a checkout that borrows this repository's objects. Add those of `keeping` that the commit lacks."""
        copy.mkdir(parents=True, exist_ok=True)
        kind = self._git("rev-parse", "--show-object-format").strip()
        git.run("init", "--quiet", "--template=", f"--object-format={kind}", folder=copy, watch=self.watch)
        (copy / ".git/objects/info").mkdir(exist_ok=True)
        (copy / ".git/objects/info/alternates").write_text(f"{self._inside('objects')}\n")
        # A project may take its version from the tags.
        (copy / ".git/packed-refs").write_text(
            self._git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        )
        if self._inside("shallow").exists():
            shutil.copy(self._inside("shallow"), copy / ".git")
        settings = ("-c", "core.hooksPath=/dev/null", "-c", f"lfs.storage={self._inside('lfs')}")
        code, printed = git.attempt(
            *settings, "checkout", "--quiet", "--detach", commit, folder=copy, watch=self.watch
        )
        if code or "unable to read" in printed:
            raise Trouble(
                f"The files of {commit[:10]} are not all in this clone. If it is a partial one, clone it "
                f"again without --filter. git said: {printed.strip().splitlines()[-1]}"
            )
        for entry in git.run("ls-files", "-z", "--stage", folder=copy, watch=self.watch).split("\0"):
            name = entry.partition("\t")[2]
            if entry.startswith("160000") and (self.top / name / ".git").exists():
                WorkTree(self.top / name, self.watch).check_out(entry.split()[1], copy / name)
        for file in keeping:
            if file.is_file() and not (place := copy / file.relative_to(self.top)).exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place)

    def _inside(self, name: str) -> Path:
        return (self.top / self._git("rev-parse", "--git-path", name).strip()).resolve()

    def _git(self, *arguments: str) -> str:
        return git.run(*arguments, folder=self.top, watch=self.watch)
