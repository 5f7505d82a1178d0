"""Reproducers that tell a test where they are, through a folder that both can see."""

import json

from tests.rigs.command import until

ANNOUNCE = """
import json, os, pathlib, subprocess, sys, time
folder = pathlib.Path({folder!r})
def announce(**more):
    draft = folder / f".{{os.getpid()}}"
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    draft.write_text(json.dumps({{"pid": os.getpid(), "gpus": gpus, **more}}))
    draft.rename(folder / f"{{os.getpid()}}.json")
def hang():
    daemon = subprocess.Popen(["sleep", "300"], start_new_session=True)
    announce(daemon=daemon.pid)
    time.sleep(300)
def first():
    try:
        (folder / "first").mkdir()
    except FileExistsError:
        return False
    return True
def meet(count):
    announce()
    while len(list(folder.glob("*.json"))) < count:
        time.sleep(0.02)
"""


class Signals:
    """`prelude` gives a reproducer `announce()`, `hang()`, `first()` and `meet(count)`."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.prelude = ANNOUNCE.format(folder=str(folder))

    @property
    def all(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("*.json")]

    def hanging(self, command):
        """Waits for a reproducer to hang, and gives its pid and that of the daemon that it started."""

        def found():
            assert command.poll() is None, command.communicate()[1]
            return [one for one in self.all if "daemon" in one]

        one = until(found, 180)[0]
        return one["pid"], one["daemon"]
