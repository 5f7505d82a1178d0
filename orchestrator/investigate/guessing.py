"""Between which two releases does the source start to look as it does where it fails?

The answer only says which two to run first. It is never evidence.
"""

import re
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.catalog import release_files
from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.envs.install import site_packages
from orchestrator.envs.pool import item_name, single
from orchestrator.investigate.bisection import Bisection
from orchestrator.investigate.clues import Clue, Source, Strength, clues_in
from orchestrator.investigate.context import Context
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import commit_in
from orchestrator.model.errors import Trouble
from orchestrator.model.signature import Signature
from orchestrator.search.plan import Guess


def guess_for(context: Context, bisection: Bisection) -> Guess | None:
    """Return the guess of a bisection whose candidates have a source to read."""
    has_source = bisection.axis.releases or bisection.clone
    return context.guess or (_Guesser(context, bisection).guess if has_source else None)


class _Guesser:
    def __init__(self, context: Context, bisection: Bisection) -> None:
        self._context, self._bisection, self._axis = context, bisection, bisection.axis
        self._sources: dict[int, Source] = {}
        self._opening: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def guess(self, indices: range, error: Signature, starts_with_a_pass: bool) -> tuple[int, int] | None:
        """Return the candidates that may be the last to pass and the first to fail. `indices` end at a failure."""
        readable = [index for index in indices if self._is_readable(index)]
        if len(readable) < 3 or readable[-1] != indices[-1] or error.kind != "exception":
            return None
        try:
            with self._context.runner.watching(self._axis.name) as watch:
                watch.say("reading its source for a clue")
                found = self._best(readable, error, starts_with_a_pass)
        except Trouble:
            return None
        if not found:
            return None
        place, clue = found
        good, bad = readable[place - 1], readable[place]
        value = commit_in(self._axis.values[max(good, bad)])
        shown = value if self._axis.releases else value[:10]
        self._context.tell(Remark(Topic.GUESSED, subject=clue.subject, value=shown))
        return good, bad

    def _best(
        self, line: Sequence[int], error: Signature, starts_with_a_pass: bool
    ) -> tuple[int, Clue] | None:
        clues = clues_in(error, self._axis.name, self._source(line[-1]))
        for strength in sorted(Strength, reverse=True):
            equals = [clue for clue in clues if clue.strength is strength]
            starts = self._context.runner.each(lambda one: self._start(one, line, starts_with_a_pass), equals)
            found = [(start, clue) for start, clue in zip(starts, equals, strict=True) if start]
            if found:
                # Code that changed says more than code that is new, which may only have moved.
                # A failure needs every call on its stack, so the last of them to come is the likeliest.
                (_, place), clue = max(found, key=lambda one: one[0])
                return place, clue
        return None

    def _start(self, clue: Clue, line: Sequence[int], starts_with_a_pass: bool) -> tuple[bool, int] | None:
        """Return whether the clue's code was there before, and the first place at which it is as in the last."""

        def look(place: int) -> object:
            return clue.look(self._source(line[place]))

        last = len(line) - 1
        failing = look(last)
        rungs = [] if starts_with_a_pass else [last - 2**power for power in range(last.bit_length())]
        other = next((place for place in (*rungs, 0) if look(place) != failing), None)
        if failing is None or other is None:
            return None
        start = bisect_left(range(last), True, other + 1, key=lambda place: look(place) == failing)
        if clue.strength is Strength.BODY and look(start - 1) != look(other):
            return None  # It changed several times, and nothing says which of them mattered.
        return look(start - 1) is not None, start

    def _is_readable(self, index: int) -> bool:
        release = self._axis.releases.get(self._axis.values[index])
        return any(file.is_wheel for file in release.files) if release else bool(self._bisection.clone)

    def _source(self, index: int) -> Source:
        with self._opening[index]:
            if index not in self._sources:
                self._sources[index] = Source(self._files(self._axis.values[index]))
            return self._sources[index]

    def _files(self, value: str) -> ReleaseFiles:
        if clone := self._bisection.clone:
            folder = re.search(r"#subdirectory=(.*)", value)
            return release_files.in_commit(clone, commit_in(value), folder[1] if folder else "")
        runner, base, release = self._context.runner, self._bisection.base, self._axis.releases[value]
        python = base.values.get("python") or base.case.python or ""
        fitting = release.wheels(python, self._context.machine.platforms) if python[:1].isdigit() else []
        for wheel in fitting:
            lock = single(self._axis.name, wheel, python)
            if runner.cache.has(item := item_name(lock.distributions[0], lock)):
                return release_files.in_folder(runner.cache.folder / item / "files" / site_packages(python))
        return release_files.in_wheel(
            runner.catalog.pages, [*fitting, *(f for f in release.files if f.is_wheel)][0]
        )
