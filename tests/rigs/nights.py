"""Small matrices and releases for the tests of `firstbad run`."""

import subprocess

GOOD = "def work():\n    return 1\n"
BAD = "def work():\n    raise ValueError('the bug')\n"
REPRO = "import lib\nlib.work()\n"


def matrix(firstbad, axes, top='cases = ["repro.py"]', name="m.toml"):
    """`axes` is all that follows the [axes] line."""
    if not (firstbad.folder / "repro.py").exists():
        firstbad.write("repro.py", REPRO)
    return firstbad.write(name, f"{top}\n[axes]\n{axes}\n")


def outcomes(done):
    """Each cell's values, joined by spaces, to its outcome."""
    return {" ".join(one["cell"].values()): one["outcome"] for one in done["cells"]}


def changed(changes):
    """The kinds of change that occur, each with its cells."""
    return {
        kind: [" ".join(shift["after"]["cell"].values()) for shift in shifts]
        for kind, shifts in changes.items()
        if shifts and isinstance(shifts, list)
    }


def commit(folder):
    """Commit everything in a folder, making it a repository if need be. Gives the commit as reports name it."""

    def git(*words):
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        return subprocess.run(
            ["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True
        )

    git("init", "--quiet", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--quiet", "--message=change")
    return git("rev-parse", "HEAD").stdout[:12]
