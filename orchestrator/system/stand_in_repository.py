"""Give a copy of a project a git repository of its own, from which any tool can read a version and a list of files.

The user's history would be large, and would make each commit a new project. So a snapshot holds only the nearest tags,
and each copy gets one empty commit for each, and then the files.
"""

import os
import re
import shutil
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

from orchestrator.model.errors import Trouble
from orchestrator.system import folders, process

TAGS = ".firstbad-tags"
"""The file that stands for the repository. Each line has the tags of one commit, and the first is for HEAD."""
_FIRST_TIME = 1_600_000_000
_SETTINGS = "[core]\ncompression = 0\nbigFileThreshold = 0\nfsync = none\n[gc]\nauto = 0\n"
# A build rewrites files, and a repository that is dirty puts today's date into the version.
_NEVER_DIRTY = "[core]\nignoreStat = true\n[status]\nshowUntrackedFiles = no\n"


def nearest_tags(folder: Path) -> str:
    """Return the text of TAGS: the nearest tag of each form, as a tool may want v1.2 or cli-3.0."""
    log = ("log", "--format=%D", "--decorate-refs=refs/tags/", "--no-show-signature")
    lines: list[str] = []
    forms: set[str] = set()
    for line in (process.ask("git", "-C", str(folder), *log) or "\n").splitlines():
        tags = {tag: re.sub(r"\d+", "0", tag) for tag in re.findall(r"tag: (\S+?)(?:, |$)", line)}
        if (new := [tag for tag, form in tags.items() if form not in forms]) or not lines:
            lines.append(" ".join(sorted(new)))
        forms.update(tags.values())
    return "".join(f"{line}\n" for line in lines).encode(errors="replace").decode()


def write_version(project: Path, name: str, tags: str) -> None:
    """Put the nearest tag's version where the tools look for it in an sdist, for a build that may have no git."""
    version = re.search(r"\d+(\.\d+)+", tags)
    with suppress(FileExistsError), (project / "PKG-INFO").open("x") as file:
        file.write(f"Metadata-Version: 1.0\nName: {name}\nVersion: {version[0] if version else '0.0'}\n")


def restore(copy: Path, *, for_build: bool) -> None:
    """Replace a copy's TAGS with a repository in which all its files are committed."""
    if not (listed := copy / TAGS).is_file():
        return
    text = listed.read_text()
    commits = [line.split() for line in reversed(text.splitlines())]
    listed.unlink()
    if not shutil.which("git"):
        with suppress(OSError, ValueError, KeyError):
            write_version(copy, tomllib.loads((copy / "pyproject.toml").read_text())["project"]["name"], text)
        return

    def git(*arguments: str, given: str = "") -> str:
        # None of the user's settings: a hook's GIT_DIR would lead to their repository, and a filter would run.
        variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            ["git", *arguments],
            cwd=copy,
            env=variables,
            input=given.encode(),
            capture_output=True,
            check=False,
        )
        if done.returncode:
            raise Trouble(f"git {arguments[0]} failed in a copy of the project: {os.fsdecode(done.stderr)}")
        return done.stdout.decode().strip()

    folders.remove(copy / ".git")
    git("init", "--template=")
    (copy / ".git/HEAD").write_text("ref: refs/heads/main\n")
    with (copy / ".git/config").open("a") as settings:
        settings.write(_SETTINGS + (_NEVER_DIRTY if for_build else ""))
    git("add", "--all", "--force")
    tree, stream = git("write-tree"), ""
    for number, tags in enumerate(commits, 1):
        who = f"firstbad <> {_FIRST_TIME + number} +0000\ndata 5\nCopy\n"
        stream += f"commit refs/heads/main\nmark :{number}\ncommitter {who}"
        stream += f'M 040000 {tree} ""\n' if number == len(commits) else ""
        stream += "".join(f"tag {tag}\nfrom :{number}\ntagger {who}" for tag in tags)
    git("fast-import", "--quiet", given=stream)
