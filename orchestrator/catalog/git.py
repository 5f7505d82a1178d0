"""Read git repositories: their URLs, branches and tags, and their history through a bare clone.

The original is never changed.
"""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.parser import HeaderParser
from pathlib import Path, PurePosixPath

from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.versions import as_version
from orchestrator.system import process
from orchestrator.system.watch import Watch

_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""A git hook sets these variables, which would point our commands at the user's repository."""

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+refs/remotes/*:refs/remotes/*")

_FORGE = re.compile(r"https?://(?:www\.)?((?:github\.com|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+)")
_GITLAB = re.compile(r"https?://(gitlab\.[\w.]+(?:/\w[\w.-]*){2,}?)(?:/-/|/(?:issues|tree|blob)\b|/?$|[#?])")
_SOURCE = {"source", "sourcecode", "sources", "repository", "repo", "code", "git", "github", "gitlab"}
_FUNDING = re.compile(r"fund|sponsor|donat", re.IGNORECASE)
_TAG = re.compile(r"(.*?)(?<![\d.])(\d+(?:[._-]\d+)*(?:[._-]?[a-z]+\d*)*)")
_FILLER = {"v", "r", "rel", "release", "releases", "ver", "version", "tag"}


def split(url: str) -> tuple[str, str | None, str]:
    """Split `git+REPOSITORY@REFERENCE#fragment` into its three parts."""
    address, sharp, fragment = url.removeprefix("git+").partition("#")
    found = re.fullmatch(r"(\w+://[^/]*/[^@]*)@(.+)", address)
    return found[1] if found else address, found[2] if found else None, sharp + fragment


def address(origin: str) -> str:
    """Convert a path or `git@host:path` to the URL form that a requirement needs."""
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):/?(.*)", origin):
        return f"ssh://{short[1]}/{short[2]}"
    return origin if "://" in origin else Path(origin).as_uri()


def run(*arguments: str, folder: Path, watch: Watch) -> str:
    code, printed = attempt(*arguments, folder=folder, watch=watch)
    if code:
        raise Trouble(f"git {arguments[0]} failed: {without_credentials(' '.join(printed.split()))[-300:]}")
    return printed


def attempt(*arguments: str, folder: Path, watch: Watch) -> tuple[int, str]:
    """Run git and return its exit code and output, for commands whose failure is an answer."""
    if not shutil.which("git"):
        raise Trouble("git is not installed.")
    variables = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return process.capture(["git", *arguments], folder=folder, variables=variables, watch=watch, limit=3600)


def commit_of(repository: str, reference: str | None, watch: Watch) -> str:
    if reference and re.fullmatch(r"[0-9a-f]{40}", reference):
        return reference
    name = reference or "HEAD"
    listing = run("ls-remote", "--", repository, name, f"{name}^{{}}", folder=Path("/"), watch=watch)
    commits: dict[str, str] = {
        ref: commit for commit, ref in re.findall(r"^([0-9a-f]{40})\t(\S+)$", listing, re.MULTILINE)
    }
    for ref in (f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}", name):
        if ref in commits:
            return commits[ref]
    raise Uninstallable(
        f"{without_credentials(repository)} has no branch or tag called {name}. Give a commit in full."
    )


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
        attempt("rev-parse", "--show-prefix", folder=path, watch=watch) if path.is_dir() else (1, "")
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
            parent = next((found[parent] for parent in line[-1].parents if parent in found), None)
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
        return run(*arguments, folder=self.folder, watch=self.watch)

    def _attempt(self, *arguments: str) -> str | None:
        code, printed = attempt(*arguments, folder=self.folder, watch=self.watch)
        return None if code else printed


def repository_in(metadata: str) -> str | None:
    """Return the link that is labelled as the source, else any link to a well-known code host."""
    fields = HeaderParser().parsestr(metadata)
    links = [("homepage", link.strip()) for link in fields.get_all("Home-page", [])]
    for entry in fields.get_all("Project-URL", []):
        label, _, link = entry.partition(",")
        links.append((re.sub(r"[\W_]", "", label.lower()), link.strip().removeprefix("git+")))
    for label, link in sorted(links, key=lambda link: (link[0] not in _SOURCE, link[0] != "homepage")):
        if _FUNDING.search(label) or "/sponsors/" in link:
            continue
        if known := _FORGE.match(link) or _GITLAB.match(link):
            return f"https://{known[1].removesuffix('.git')}"
        if label in _SOURCE and re.match(r"(https?|file)://", link):
            return link
    return None


def tag_of(name: str, version: str, tags: Iterable[str], subdirectory: str = "") -> str | None:
    """Return a release's tag, such as `1.2`, `v1.2.0`, `REL_1_2`, `py-1.2` or `libs/core/v1.2`.

    The tag of another package in the same repository never matches.
    """
    own = _words(name) | _words(subdirectory) | {"py", "python"}
    wanted, ranked = as_version(version), []
    for tag in tags:
        # Digits in the package's own name, as in urllib3-2.0, are no part of the version.
        rest, named = re.subn("[-_.]".join(map(re.escape, name.split("-"))), "", tag.lower(), count=1)
        found = _TAG.fullmatch(rest)
        if found and wanted and as_version(re.sub(r"(?<=\d)[_-](?=\d)", ".", found[2])) == wanted:
            prefix = _words(found[1]) - _FILLER
            if prefix <= own:
                ranked.append((named, len(prefix), found[2] == version, tag))
    return max(ranked)[-1] if ranked else None


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
