"""The recording of one run of a test runner, which was not started by a test."""

from __future__ import annotations

import os

from . import journal
from .excerpt import BRIEF, FULL, excerpt
from .narrowing import Narrowing
from .piping import record_failure

_FULL_TEXTS = 8_000_000
"""Failures are recorded in brief once their texts have taken this many characters."""
_MOST_SUBTESTS = 100_000
_OUR_FOLDERS = {"PYTHONPATH": journal.FOLDER, "PATH": os.path.dirname(journal.FOLDER) + "/bin"}


class Recording:
    current: Recording | None = None

    def __init__(self, runner: str) -> None:
        self.narrowing = Narrowing(runner)
        self._pid = journal.pid()
        self._written = self._subtests = 0
        self._has_failed = False
        self._hidden: dict[str, str] = {}
        Recording.current = self
        self.write("run", runner, os.environ.get("RANK", ""))
        self.hide()

    def hide(self) -> None:
        """Take the agent and the stand-ins out of the variables, so that what the tests start is left alone."""
        if journal.VARIABLE in os.environ:
            self._hidden[journal.VARIABLE] = os.environ.pop(journal.VARIABLE)
        for variable, folder in _OUR_FOLDERS.items():
            if journal.drop_folder(variable, folder):
                self._hidden[variable] = folder

    def show(self) -> None:
        for variable, value in self._hidden.items():
            rest = os.environ.get(variable) if variable in _OUR_FOLDERS else None
            os.environ[variable] = os.pathsep.join(filter(None, (value, rest)))
        self._hidden = {}

    def write(self, kind: str, *fields: object) -> None:
        # A test may fork, and its child then has a copy of the runner.
        if journal.pid() == self._pid:
            journal.write(kind, *fields)

    def result(self, outcome: str, kind: str, name: str, parent: str = "") -> None:
        """Record that a test, a subtest or a group has `passed`, was `skipped`, or has `xfailed`."""
        if kind == "subtest":
            self._subtests += 1
            if self._subtests == _MOST_SUBTESTS:
                self.write("unnamed")
            if self._subtests >= _MOST_SUBTESTS:
                return
        self.write("result", outcome, kind, name, parent)

    def failure(self, kind: str, name: str, parent: str, title: str, summary: str, text: str) -> None:
        """Record a failure in the runner's own words: its heading, its line in the summary, and its text."""
        text = excerpt(text, FULL if self._written < _FULL_TEXTS else BRIEF)
        self._written += len(text)
        self._has_failed = True
        self.write("result", "failed", kind, name, parent, title, excerpt(summary, BRIEF), text)

    def close(self, reported: bool) -> None:
        """End the recording. It has `reported` if the runner got as far as to list its failures."""
        if reported:
            self.write("reported")
        if reported and self._has_failed:
            record_failure()
        self.show()
        Recording.current = None
