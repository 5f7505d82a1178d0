"""This runs mixes of two locks for one symptom, and guesses which differences to try first."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from orchestrator.investigate.context import Mode
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.line_search import LineSearch
from orchestrator.investigate.mixed_locks import VARIABLE, Mixes
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.finding import Mark
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import name_of
from orchestrator.search.minimise import Minimal
from orchestrator.search.plan import Conclusion, Question

VERY_SURE = 0.999
"""A blame chains noisy searches, so each has to be surer than a bisection on its own."""
FEW = 3
MANY = 48
"""With this many differences and no suspect, several failing tests are first sought together."""


@dataclass(frozen=True)
class Weighed:
    """This is what a noisy search through ever larger mixes came to."""

    conclusion: Conclusion
    minimal: Minimal[str]
    """Its one group is the step at which the failure appears. It has none if there is no such step."""
    mix: frozenset[str] = frozenset()
    """This is the mix that ends with that step. The rest of it may or may not be needed."""


class MixSearch:
    def __init__(self, inquiry: Inquiry, mixes: Mixes) -> None:
        assert inquiry.symptom and inquiry.symptom.error
        self.inquiry, self.mixes = inquiry, mixes
        self.errored = False
        self._check, self._error = inquiry.symptom.check, inquiry.symptom.error
        self._marks: list[Mark] = []

    @property
    def slots(self) -> int:
        """Return how many mixes to try at once. A second slot would add more environments than it saves time."""
        slots = self.inquiry.context.slots
        return slots if slots > 2 else 1

    def test(self, batch: Sequence[Set[str]]) -> Planning[list[Mark]]:
        mixes, inquiry = self.mixes, self.inquiry
        possible = [frozenset(mix) for mix in batch if not mixes.needs_a_build(mix)]
        results = yield from inquiry.run(
            [(_label(mix), inquiry.trial(mixes.cell(mix))) for mix in possible], "cross"
        )
        mixes.results.update(zip(possible, results, strict=True))
        self.errored |= any(result.observation.outcome is Outcome.ERROR for result in results)
        marks = [self._mark(frozenset(mix)) for mix in batch]
        self._marks += marks
        if Mark.BAD not in self._marks and len(self._marks) > len(mixes.differences).bit_length() + 1:
            yield from self._run_bad_end_again()
        return marks

    def confirm(self, claims: Sequence[tuple[Set[str], Mark]]) -> Planning[bool]:
        cells = [(_label(mix), self.mixes.cell(mix), mark) for mix, mark in claims]
        holds = yield from self.inquiry.confirm(cells)
        self.errored |= not holds and self.inquiry.errored
        return holds

    def weigh(self, order: Sequence[str], close: Callable[[Set[str]], Set[str]]) -> Planning[Weighed]:
        """Add the differences one by one, and let the noisy bisection find where the failure comes in."""
        mixes = self.mixes
        prefixes = dict.fromkeys(frozenset(close(set(order[:end]))) for end in range(1, len(order) + 1))
        chain = [frozenset[str](), *(mix for mix in prefixes if not mixes.needs_a_build(mix))]
        cells = [mixes.ends[0].cell, *map(mixes.cell, chain[1:-1]), mixes.ends[1].cell]
        question = Question(
            len(chain),
            good=0,
            bad=len(chain) - 1,
            symptom=self.inquiry.symptom,
            policies=("today",),
            flaky=True,
            slots=self.inquiry.context.slots,
            sure=VERY_SURE,
        )
        line = LineSearch(self.inquiry, question, lambda ask: cells[ask.index], lambda at: _label(chain[at]))
        conclusion = yield from line.conclude()
        self.errored |= conclusion.incomplete
        if conclusion.pair:
            mixes.results.update((chain[at], line.results[conclusion.proofs[at]]) for at in conclusion.pair)
            before, after = (chain[at] for at in conclusion.pair)
            if all(mixes.is_faithful(mix) for mix in (before, after)):
                step = tuple(name for name in order if name in after - before)
                return Weighed(conclusion, Minimal((step,), (), ()), after)
        return Weighed(conclusion, Minimal((), (), ()))

    def ranked(self) -> Planning[list[str]]:
        """Return all the differences, the likeliest first. The mixes of earlier symptoms narrow them for free."""
        order = self.guessed()
        is_first = len(self.mixes.results) == len(self.mixes.ends)
        if is_first and len(order) >= MANY and len(self.inquiry.only) > 1 and not self.suspects():
            # Each half has the differences with one bit set in their place. Together, the halves that a test fails
            # in spell out the place of its culprit, so these few runs serve every failing test at once.
            bits = range((len(order) - 1).bit_length())
            halves = ({name for at, name in enumerate(order) if at >> bit & 1} for bit in bits)
            yield from self.test([self.mixes.close(half) for half in halves])
        marks = {mix: self._mark(mix) for mix in self.mixes.results}
        failing = frozenset(order).intersection(*(mix for mix in marks if marks[mix] is Mark.BAD))
        cleared = {name for mix in marks if marks[mix] is Mark.GOOD for name in mix}
        left = [name for name in order if name in failing and name not in cleared]
        if len(left) <= FEW < len(order):
            for name in left:
                if (yield from self.test([self.mixes.close({name})]))[0] is Mark.BAD:
                    return [name, *(other for other in order if other != name)]
        return sorted(order, key=lambda name: (name not in failing, name in cleared))

    def guessed(self) -> list[str]:
        """Return the suspects, and then work outwards from the stack and from the case's own requirements."""
        mixes = self.mixes
        stack = [frame.distribution for frame in reversed(self._error.frames)]
        near = mixes.outwards(filter(None, [*self.suspects(), *stack]))
        own = mixes.outwards(filter(None, map(name_of, mixes.ends[1].cell.case.requirements)))
        variables = [name for name in mixes.differences if name.startswith(VARIABLE)]
        order = dict.fromkeys(
            [*self.suspects(), *mixes.moved_back, *variables, *near, *own, *mixes.differences]
        )
        # These two go last, because much has to move with them.
        names = (name for name in order if name in mixes.differences)
        return sorted(names, key=lambda name: name in ("python", "image"))

    def suspects(self) -> list[str]:
        """Return the packages that the error names, those on its stack, and those in the rest of its message."""
        stack = [frame.distribution for frame in reversed(self._error.frames)]
        names = [*self._named_in(self._error.text), *stack, *self._named_in(self._error.printed)]
        return [name for name in dict.fromkeys(names) if name and name in self.mixes.differences]

    def leader(self, group: Iterable[str]) -> str:
        """Return the likeliest culprit among packages that only move together."""
        names = list(group)
        return [*(name for name in self.suspects() if name in names), *self.mixes.topmost(names), *names][0]

    def _named_in(self, text: str) -> list[str]:
        words = {canonicalize_name(word) for word in re.findall(r"[A-Za-z][\w-]*", text)}
        return [name for name in self.mixes.differences if name in words]

    def _mark(self, mix: frozenset[str]) -> Mark:
        result = self.mixes.results.get(mix)
        if not result or not self.mixes.is_faithful(mix) or not self._counts(result):
            return Mark.UNKNOWN
        return self.inquiry.mark(result)

    def _counts(self, result: TrialResult) -> bool:
        return result.is_whole or self.inquiry.mode is Mode.SELECTED

    def _run_bad_end_again(self) -> Planning[None]:
        """No mix has failed so far. Before more go to it, see that the failure is not a flake or due to order."""
        selected = self.inquiry.mode is Mode.SELECTED
        trial = self.inquiry.trial(self.mixes.ends[1].cell, 0 if selected else 1)
        if selected:
            trial = replace(trial, scopes=trial.scopes[:1])
        yield from self.inquiry.run([("bad", trial)], "confirm")


def _label(mix: Set[str]) -> str:
    return " + ".join(sorted(mix)) or "nothing"
