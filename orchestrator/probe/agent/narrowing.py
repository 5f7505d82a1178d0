"""The probe's scope narrows a run to some of its checks, by their names."""

from __future__ import annotations

import os
import re

from .journal import END, FIELD, FOLDER

_FIXTURE = re.compile(r"(?:^|\.)(?:setUp|tearDown)(?:Class|Module)$")
_CONFTEST = re.compile(r"(?:^|/)conftest\.py$")


class Narrowing:
    def __init__(self, runner: str) -> None:
        with open(os.path.join(FOLDER, "scope"), encoding="utf-8", newline="") as file:
            flags, only, without = (list(filter(None, part.split(FIELD))) for part in file.read().split(END))
        self.keep_going = "keep_going" in flags
        self.narrows = bool(only or without)
        self._split = _pytest_path if runner == "pytest" else _unittest_path
        self.only = {self._split(name) for name in only}
        self._around = {path[:depth] for path in self.only for depth in range(len(path))}
        self._without = set(without)
        # To leave out one subtest or one set of parameters must not take the rest of its test with it.
        self._without_groups = {self._split(name) for name in without if not name.endswith(("]", ")"))}

    def runs(self, name: str) -> bool:
        """Return whether this test is in the scope."""
        return not self.excludes(name) and (not self.only or _within(self._split(name), self.only))

    def enters(self, name: str) -> bool:
        """Return whether this group is in the scope, or holds something that is."""
        return self.runs(name) or (not self.excludes(name) and self._split(name) in self._around)

    def excludes(self, name: str) -> bool:
        return name in self._without or _within(self._split(name), self._without_groups)


def _within(path: tuple[str, ...], groups: set[tuple[str, ...]]) -> bool:
    return any(path[:depth] in groups for depth in range(len(path) + 1))


def _pytest_path(name: str) -> tuple[str, ...]:
    """Split a node id into its folders, file, classes and function. A conftest stands for its folder."""
    file, _, inside = name.partition("::")
    folders = [part for part in _CONFTEST.sub("", file).split("/") if part not in ("", ".")]
    return (*folders, *filter(None, re.split(r"\[| \(", inside)[0].strip().split("::")))


def _unittest_path(name: str) -> tuple[str, ...]:
    """Split a dotted name. A subtest stands for its test, and a fixture for its class or module."""
    return tuple(filter(None, _FIXTURE.sub("", name.partition(" ")[0]).split(".")))
