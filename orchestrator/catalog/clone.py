"""Keep a bare clone of a repository and read its history. The original is never written to."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

from orchestrator.catalog import git
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.system.watch import Watch

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+refs/remotes/*:refs/remotes/*")


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    made: datetime


def locate(given: str, watch: Watch) -> tuple[str, str | None]:
    """Return the repository that a URL or path belongs to, and the subdirectory that it names, if any."""
    address, _, fragment = given.removeprefix("git+").partition("#")
    inside = found[1].strip("/") if (found := re.search(r"subdirectory=([^&]*)", fragment)) else None
    if re.match(r"\w+://|[\w.-]+@[\w.-]+:", address):
        return address, inside
    path = Path(address).expanduser().resolve()
    code, prefix = (
        git.attempt("rev-parse", "--show-prefix", folder=path, watch=watch) if path.is_dir() else (1, "")
    )
    if code:
        raise BadInput(f"{address} is not a git repository. Give --repo the path or the address of one.")
    below = PurePosixPath(prefix.strip()).parts
    return str(path.parents[len(below) - 1] if below else path), inside or "/".join(below) or None


@dataclass(frozen=True)
class Clone:
    folder: Path
    origin: str
    watch: Watch

    def update(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet", "--bare", "--template=")
        flags = ("--quiet", "--prune", "--update-shallow", "--no-auto-gc")
        self._git("fetch", *flags, "--", self.origin, *_REFS)
        # A repository's HEAD may name a branch that it does not have.
        if self._attempt("fetch", "--quiet", "--", self.origin, "+HEAD:refs/origin-head") is not None:
            self._git("update-ref", "--no-deref", "HEAD", "refs/origin-head")

    @property
    def public(self) -> str:
        return without_credentials(self.origin)

    def tags(self) -> list[str]:
        return self._git("for-each-ref", "--format=%(refname:strip=2)", "refs/tags").split()

    def resolve(self, reference: str) -> str | None:
        printed = self._attempt(
            "rev-parse", "--quiet", "--verify", "--end-of-options", f"{reference}^{{commit}}"
        )
        return printed.split()[-1] if printed else None

    def title(self, commit: str) -> str:
        return self._log("-1", "--format=%s", commit).strip()

    def fork(self, first: str, second: str) -> str | None:
        """Return the merge base of two commits, which may be one of the two."""
        printed = self._attempt("merge-base", first, second)
        return printed.split()[0] if printed else None

    def count(self, old: str, new: str) -> int:
        return int(self._git("rev-list", "--count", f"{old}..{new}"))

    def line(self, ancestor: str, tip: str) -> list[Commit]:
        """Return the chain of commits from `ancestor` to `tip`, following first parents where possible."""
        found = self._commits("-1", ancestor) | self._commits("--ancestry-path", f"{ancestor}..{tip}")
        line = [found[tip]]
        while line[-1].id != ancestor:
            parent = next((found[one] for one in line[-1].parents if one in found), None)
            if not parent:
                raise Trouble(f"The history between {ancestor[:10]} and {tip[:10]} is too long to list.")
            line.append(parent)
        return line[::-1]

    def project_folder(self, name: str, commit: str) -> str:
        """Return the folder that the package is built from: the root, unless only a subfolder declares it."""
        spelt = "[-_.]".join(name.split("-"))
        pattern = rf"""(^|[ (,])name *= *["']?{spelt}(["']|[[:space:]]*$)"""
        files = (f":(glob)**/{file}" for file in _BUILD_FILES)
        printed = self._attempt("grep", "--no-color", "-ilE", pattern, commit, "--", *files) or ""
        folders = [line.partition(":")[2].rpartition("/")[0] for line in printed.splitlines()]
        return min(folders, key=lambda folder: (folder.count("/"), len(folder)), default="")

    def paths(self, commit: str, folder: str) -> list[str]:
        return self._git("ls-tree", "-r", "--name-only", commit, "--", folder or ".").splitlines()

    def show(self, commit: str, path: str) -> str:
        return self._git("cat-file", "blob", f"{commit}:{path}")

    def _commits(self, *arguments: str) -> dict[str, Commit]:
        rows = (line.split() for line in self._log("--format=%H %ct %P", *arguments).splitlines())
        return {
            row[0]: Commit(row[0], tuple(row[2:]), datetime.fromtimestamp(int(row[1]), UTC))
            for row in rows
            if len(row) > 1 and len(row[0]) >= 40
        }

    def _log(self, *arguments: str) -> str:
        return self._git("log", "--no-show-signature", *arguments)

    def _git(self, *arguments: str) -> str:
        return git.run(*arguments, folder=self.folder, watch=self.watch)

    def _attempt(self, *arguments: str) -> str | None:
        code, printed = git.attempt(*arguments, folder=self.folder, watch=self.watch)
        return None if code else printed
