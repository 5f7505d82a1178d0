"""Run git, parse git URLs, and resolve branches and tags to commits."""

import os
import re
import shutil
from pathlib import Path

from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.system import process
from orchestrator.system.watch import Watch

_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""A git hook sets these variables, which would point our commands at the user's repository."""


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
