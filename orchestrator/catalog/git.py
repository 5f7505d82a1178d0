"""Git addresses, and what their references point at."""

import os
import re
import shutil
from pathlib import Path

from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.system import process
from orchestrator.system.watch import Watch

_REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
"""Set inside a git hook, where they would point our commands at the user's repository."""


def split(url: str) -> tuple[str, str | None, str]:
    """`git+REPOSITORY@REFERENCE#fragment` as its three parts."""
    address, sharp, fragment = url.removeprefix("git+").partition("#")
    found = re.fullmatch(r"(\w+://[^/]*/[^@]*)@(.+)", address)
    return found[1] if found else address, found[2] if found else None, sharp + fragment


def address(origin: str) -> str:
    """A path, or `git@host:path`, in the form that a requirement takes."""
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):/?(.*)", origin):
        return f"ssh://{short[1]}/{short[2]}"
    return origin if "://" in origin else Path(origin).as_uri()


def run(*arguments: str, folder: Path, watch: Watch) -> str:
    code, printed = attempt(*arguments, folder=folder, watch=watch)
    if code:
        raise Trouble(f"git {arguments[0]} failed: {without_credentials(' '.join(printed.split()))[-300:]}")
    return printed


def attempt(*arguments: str, folder: Path, watch: Watch) -> tuple[int, str]:
    """For the commands that answer no with an exit code."""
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
