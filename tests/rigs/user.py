"""A user who is not root, as on a cluster. The machine's own accounts and permissions are left as they are.

The user exists only in a mount namespace. There, the tests' Python, source and Apptainer can be read even if they
are inside a private folder such as root's home.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

import orchestrator
from tests.rigs import gpus
from tests.rigs.command import Done, Firstbad, words_of
from tests.rigs.needs import need

NAME, ID = "tester", 54321


@dataclass
class Account:
    folder: Path

    @property
    def home(self):
        return self.folder / "home"

    def known_to(self, *command):
        """Wrap a command of root's, such as a daemon, so that it and its children know the user."""
        lines = [["mount", "--bind", self.folder / name, f"/etc/{name}"] for name in ("passwd", "group")]
        for number, (private, paths) in enumerate(_in_private_folders().items()):
            view = self.folder / f"view{number}"
            view.mkdir(exist_ok=True)
            lines.append(["mount", "-t", "tmpfs", "-o", "mode=755", "rig", view])
            for path in paths:
                inside = view / path.relative_to(private)
                lines += [["mkdir", "-p", inside], ["mount", "--bind", path, inside]]
            lines.append(["mount", "--rbind", view, private])
        script = " && ".join(shlex.join(map(str, line)) for line in lines)
        return ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh", *command]

    def running(self, *command):
        return self.known_to("setpriv", f"--reuid={ID}", f"--regid={ID}", "--clear-groups", *command)


class AsUser(Firstbad):
    """The command, run by that user. Its working folder, cache and TMPDIR are in the user's home."""

    def __init__(self, account):
        super().__init__(account.home / "work", None, None)
        self.account, self.home = account, account.home
        self.cache = account.home / ".cache" / "firstbad"

    def __call__(self, *arguments, code=0):
        command = self.spawn(*arguments, stdin=subprocess.DEVNULL)
        out, err = command.communicate(timeout=500)
        assert "This is a bug in firstbad" not in err, err
        assert code is None or command.returncode == code, f"exit {command.returncode}\n{err}\n{out}"
        return Done(command.returncode, out, err)

    def spawn(self, *arguments, **options):
        return self.start(sys.executable, "-m", "orchestrator", *words_of(arguments), **options)

    def start(self, *command, **options):
        own = {"HOME": self.home, "TMPDIR": self.home / "tmp", "USER": NAME, "LOGNAME": NAME}
        own |= {"FIRSTBAD_CACHE": self.cache, "PATH": f"{self.home}/bin:{os.environ['PATH']}"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_"))
        }
        self._started.append(
            subprocess.Popen(self.account.running(*command), cwd=self.folder, env=variables | own, **options)
        )
        return self._started[-1]


@pytest.fixture(scope="session")
def account():
    need("unshare", "setpriv", root=True)
    with tempfile.TemporaryDirectory(prefix="fb-user-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        entries = {"passwd": f"{NAME}:x:{ID}:{ID}::{folder}/home:/bin/sh\n", "group": f"{NAME}:x:{ID}:\n"}
        for file, entry in entries.items():
            (folder / file).write_text(Path("/etc", file).read_text() + entry)
        yield Account(folder)


@pytest.fixture
def user(firstbad, account):
    """The command as that user, with an empty home and no GPUs."""
    for path in (account.home, account.home / "work", account.home / "tmp"):
        path.mkdir()
        os.chown(path, ID, ID)
    gpus.stand_in(account.home / "bin", 0)
    command = AsUser(account)
    yield command
    command.close()
    shutil.rmtree(account.home)


def _in_private_folders():
    """Return the folders that the user needs, by the private folder that each is in."""
    needed = {Path(sys.prefix), Path(sys.base_prefix), Path(orchestrator.__file__).parents[1]}
    if apptainer := shutil.which("apptainer"):
        needed.add(Path(apptainer).resolve().parents[1])
    found = defaultdict(list)
    for path in sorted(one.resolve() for one in needed):
        private = [parent for parent in reversed(path.parents) if not parent.stat().st_mode & 0o001]
        if private:
            found[private[0]].append(path)
    return found
