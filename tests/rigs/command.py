"""Running the firstbad command as a user would, in a folder of the test's own."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from orchestrator.cli import exits
from orchestrator.cli.main import main


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def fresh(self):
        """The probes that ran, as opposed to those that came from the store."""
        return [probe for probe in self.json["probes"] if not probe["reused"]]

    @property
    def searched(self):
        """The probes that ran, other than the repeats that every search ends with."""
        repeats = {step["probe"] for step in self.json["steps"] if step["phase"] == "confirm"}
        return [probe for probe in self.fresh if probe["id"] not in repeats]

    def note(self, code):
        """The text of the one note with this code, for a test of the names and versions in it."""
        (text,) = [text for text, its in zip(self["notes"], self["note_codes"], strict=True) if its == code]
        return text

    def __getitem__(self, key):
        return self.json[key]


class Firstbad:
    """Arguments are split at spaces, unless they are paths or come in a list."""

    def __init__(self, folder, capfd, monkeypatch):
        self.folder = folder
        self._capfd, self._monkeypatch = capfd, monkeypatch
        self._started = []

    def __call__(self, *arguments, code=0):
        """Run in this process, which saves the start-up, and check the exit code unless that is None."""
        self._monkeypatch.setattr(sys, "argv", ["firstbad", *words_of(arguments)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self._capfd.readouterr()
        try:
            main()
        except SystemExit as leaving:
            done = Done(leaving.code or 0, *self._capfd.readouterr())
        finally:
            exits.interrupted.clear()
            signal.set_wakeup_fd(-1)
            for number, handler in handlers.items():
                signal.signal(number, handler)
        assert "This is a bug in firstbad" not in done.err, done.err
        assert code is None or done.code == code, f"exit {done.code}\n{done.err}\n{done.out}"
        return done

    def json(self, command, *arguments, code=0):
        first, *rest = words_of([command, *arguments])
        return self([first, "--json", *rest], code=code)

    def spawn(self, *arguments, **options):
        """Start a process of its own, for tests that signal it."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self._started.append(
            subprocess.Popen([sys.executable, "-m", "orchestrator", *words_of(arguments)], **options)
        )
        return self._started[-1]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def until(condition, limit=60):
    """Wait for something to become true, and give its value."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words_of(arguments):
    words = []
    for one in arguments:
        words += [one] if isinstance(one, Path) else one.split() if isinstance(one, str) else one
    return list(map(str, words))
