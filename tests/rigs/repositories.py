"""Real git repositories of a tiny package, built commit by commit."""

import os
import subprocess

from tests.rigs import wheels

GOOD, BAD = "def work():\n    return 1\n", "def work():\n    raise ValueError('the bug')\n"
IDENTITY = {
    **{f"GIT_{role}_NAME": "tests" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "tests@example.invalid" for role in ("AUTHOR", "COMMITTER")},
    "GIT_CONFIG_GLOBAL": os.devnull,
}


def project(code, requires=()):
    """With static metadata, which saves a build for each commit."""
    files = wheels.project("lib", "0.dev0", code, requires=requires)
    files["pyproject.toml"] += (
        f'[project]\nname = "lib"\nversion = "0.dev0"\ndependencies = {list(requires)}\n'
    )
    return files


class Repository:
    def __init__(self, folder, inside=""):
        """`inside` is the folder of the package's project."""
        self.folder, self.project = folder, folder / inside
        self.project.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *arguments], cwd=self.folder, env=os.environ | IDENTITY, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self, code=GOOD, requires=()):
        return self.commit("Start", files=project(code, requires))

    def commit(self, title, code=None, *, files=None, builds=None, tag=None):
        files = {**(files or {}), **({"src/lib/__init__.py": code} if code else {})}
        if builds is not None:
            files["before_build.py"] = "" if builds else "raise RuntimeError('does not build')"
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--allow-empty", "-m", title)
        if tag:
            self.git("tag", "--annotate", "-m", tag, tag)
        return self.git("rev-parse", "HEAD")

    def branch(self, name, start="HEAD"):
        self.git("switch", "-c", name, start)

    def merge(self, branch, into="main"):
        self.git("switch", into)
        self.git("merge", "--no-ff", "-m", f"Merge {branch}", branch)
        return self.git("rev-parse", "HEAD")
