"""The search among the differences between two locks, for one symptom."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.catalog.axis import Axis
from orchestrator.model.cell import TOOL, VARIABLE, Cell
from orchestrator.model.events import Note
from orchestrator.model.finding import Culprit, Mark, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import abbreviated
from orchestrator.model.requirement import name_of
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.model.versions import as_version
from orchestrator.questions.core.cells import frozen
from orchestrator.questions.core.context import Inquiry, Mode
from orchestrator.questions.core.investigation import Bisection, Cause, Traced
from orchestrator.questions.core.lacks import lacks_of
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.questions.core.source import modules_used, names_in
from orchestrator.questions.locate.line import bisect_line
from orchestrator.search.minimise import Minimal, minimise
from orchestrator.search.plan import Conclusion, Problem
from orchestrator.search.repeats import SHORT_PROOF

_OF_A_CALL = ("TypeError", "AttributeError")
_RUNNERS = frozenset({"pytest", "pluggy"})
FEW = 3
MANY = 48
"""With this many differences and no suspect, several failing tests are first sought together."""
_IN_MODULE = re.compile(r"(?:cannot import name '\w+' from [\w ]*|module )'([\w.]+)'")


@dataclass(frozen=True)
class Weighed:
    """What a noisy search through ever larger mixes came to."""

    conclusion: Conclusion
    minimal: Minimal[str]
    """Its one group is the step at which the failure appears. It has none if there is no such step."""
    mix: frozenset[str] = frozenset()
    """The mix that ends with that step. The rest of it may or may not be needed."""


@dataclass(frozen=True)
class _Chain(Axis):
    cells: Sequence[Cell] = ()

    def cell(self, base: Cell, index: int, *, era: bool = False) -> Cell:
        return self.cells[index]


class MixSearch:
    """Runs of mixes for one symptom, and guesses at which differences to try first."""

    def __init__(self, inquiry: Inquiry, mixes: Mixes) -> None:
        assert inquiry.symptom and inquiry.symptom.error
        self.inquiry, self.mixes, self.symptom = inquiry, mixes, inquiry.symptom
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
        possible = [
            frozenset(mix) for mix in batch if not (mixes.needs_a_build(mix) or mixes.is_starved(mix))
        ]
        results = yield from inquiry.run_all(
            [(_label(mix), inquiry.trial(mixes.cell(mix))) for mix in possible], Phase.CROSS
        )
        mixes.results.update(zip(possible, results, strict=True))
        self.errored |= any(result.observation.outcome is Outcome.ERROR for result in results)
        marks = [self._mark(frozenset(mix)) for mix in batch]
        self._marks += marks
        if Mark.BAD not in self._marks and len(self._marks) > len(mixes.differences).bit_length() + 1:
            yield from self._run_bad_end_again()
        return marks

    def smallest(self, order: Sequence[str], close: Callable[[Set[str]], Set[str]]) -> Planning[Minimal[str]]:
        """Shrink these differences to a failing mix that needs all that it has.

        Taking a dependency from under the old release that requires it breaks that release, perhaps in the bad
        end's very words. So its absence counts only if the move that drops it does not fail with it still there.
        """
        mixes = self.mixes
        while True:
            minimal = yield from minimise(order, self.test, close, self.slots)
            gone = (name for name in minimal.items if mixes.differences[name].bad is None)
            taken = {name for name in gone if not mixes.close({name}) <= minimal.items}
            kept = mixes.close(minimal.items).intersection(order) - taken
            if not (taken and kept):
                return minimal
            if (yield from self.test([kept]))[0] is not Mark.BAD:
                run = mixes.results.get(frozenset(kept))
                has_verdict = run and run.probe.outcome.measured
                return minimal if has_verdict else Minimal((), (), tuple(sorted(minimal.items)))
            order = [name for name in order if name in kept]

    def confirm(
        self, failing: Set[str], passing: Iterable[Set[str]], turns: Sequence[Mark] | None = None
    ) -> Planning[bool]:
        sides = [(failing, Mark.BAD), *((mix, Mark.GOOD) for mix in passing)]
        claims = [(_label(mix), self.mixes.results[frozenset(mix)].cell, mark) for mix, mark in sides]
        holds = yield from self.inquiry.confirm(claims, turns)
        self.errored |= not holds and self.inquiry.errored
        return holds

    def weigh(self, order: Sequence[str], close: Callable[[Set[str]], Set[str]]) -> Planning[Weighed]:
        """Add the differences one by one, and let the noisy bisection find where the failure comes in."""
        mixes = self.mixes
        prefixes = dict.fromkeys(frozenset(close(set(order[:end]))) for end in range(1, len(order) + 1))
        chain = [frozenset[str](), *(mix for mix in prefixes if not mixes.needs_a_build(mix))]
        cells = [mixes.ends[0].cell, *map(mixes.cell, chain[1:-1]), mixes.ends[1].cell]
        problem = Problem(
            len(chain),
            good=0,
            bad=len(chain) - 1,
            symptom=self.inquiry.symptom,
            policies=("today",),
            flaky=True,
            slots=self.inquiry.context.slots,
        )
        axis = _Chain("mixes", tuple(map(_label, chain)), cells=cells)
        line = yield from bisect_line(
            self.inquiry, Bisection(cells[0], axis, problem.good, problem.bad), problem
        )
        conclusion = line.conclusion
        self.errored |= conclusion.incomplete
        if conclusion.pair:
            mixes.results.update((chain[at], line.proof(at)) for at in conclusion.pair)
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
            [
                *self.suspects(),
                *mixes.moved_back,
                *variables,
                *dict(self._imported),
                *near,
                *own,
                *mixes.differences,
            ]
        )
        frames, names = self._error.frames, (name for name in order if name in mixes.differences)
        # The test runner is on most stacks, and is suspected only of an error that it raises.
        runners = set() if frames and frames[-1].distribution in _RUNNERS else _RUNNERS
        unimported = set(mixes.ends[1].probe.unimported).difference(self.suspects())
        # Much has to move with the Python and the image, so they go last.
        return sorted(
            names, key=lambda name: (name in ("python", "image"), name in unimported, name in runners)
        )

    def suspects(self) -> list[str]:
        return [name for name in self.pointed_to if name in self.mixes.differences]

    @cached_property
    def pointed_to(self) -> list[str]:
        """Return the owners of what is missing, the packages that the error names, and those that it came from."""
        error = self._error
        missing = [lack.name for lack in lacks_of([error]) if lack.kind in ("module", "program")]
        owners = [
            owner for name in (*missing, *_IN_MODULE.findall(error.text)) for owner in self.mixes.owners(name)
        ]
        stack = [frame.distribution for frame in reversed(error.frames)]
        called = [name for name, is_called in self._imported if is_called]
        near = [*called, *stack] if error.text.startswith(_OF_A_CALL) else [*stack, *called]
        names = [*owners, *self._named_in(error.text), *near, *self._named_in(error.printed)]
        return list(filter(None, dict.fromkeys(names)))

    @cached_property
    def _imported(self) -> list[tuple[str, bool]]:
        """Return the packages that the failing file imports, each with whether the failing statement uses it."""
        modules = modules_used(self.inquiry.context, self.mixes.ends[1], self._error).items()
        owners = ((name, is_used) for module, is_used in modules for name in self.mixes.owners(module))
        return [(name, is_used) for name, is_used in owners if name not in _RUNNERS]

    def leader(self, group: Iterable[str]) -> str:
        """Return the likeliest culprit among packages that only move together."""
        names = list(group)
        return [*(name for name in self.suspects() if name in names), *self.mixes.topmost(names), *names][0]

    def _named_in(self, text: str) -> list[str]:
        words = names_in(text)
        return [name for name in (*self.mixes.differences, *self.mixes.locks[1].versions) if name in words]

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
        yield from self.inquiry.run_all([("bad", trial)], Phase.CONFIRM)


def _label(mix: Set[str]) -> str:
    return " + ".join(sorted(mix)) or "nothing"


def isolate_culprit(inquiry: Inquiry, cause: Cause) -> Planning[Cause]:
    """Name the package that did it. More than the axis may differ across a bisection's boundary."""
    assert inquiry.symptom and cause.search and cause.search.conclusion.pair and cause.good and cause.bad
    bisection, pair, build = cause.search.bisection, (cause.good, cause.bad), inquiry.symptom.build
    axis, (good, bad) = bisection.axis.name, map(bisection.value, cause.search.conclusion.pair)

    def the_axis(*notes: Note, alone: bool = False, drops: str = "") -> Cause:
        first_bad = bad if cause.result is Verdict.FOUND else None
        culprit = Culprit(
            axis.removeprefix(TOOL), good, bad, first_bad, build if axis.startswith(TOOL) else None
        )
        return replace(cause, culprits=(Traced(culprit, good, pair, alone=alone, drops=drops),), notes=notes)

    if build and (axis in (build, "python") or axis.startswith(TOOL)):
        # A build has an environment of its own, which holds none of the lock's other packages.
        return the_axis(alone=True)
    if (failed := pair[1].observation.failed_build) and axis in pair[1].cell.packages and pair[0].probe.lock:
        before = as_version(pair[0].lock.versions.get(failed.name, ""))
        after = as_version(failed.version or "")
        if before and after and after < before:
            note = Message.PUSHES_BACK(
                name=axis, version=bad, package=failed.name, before=before, after=after
            )
            return the_axis(note, alone=True)
    if not all(run.probe.lock for run in pair):
        return cause.noted(Message.CROSSING_UNCLEAR())
    passing, failing = (run.lock for run in pair)
    if passing.as_of != failing.as_of and any(
        dist.kind in ("sdist", "git") for dist in failing.distributions
    ):
        # The two were built with the tools of different days.
        cell = replace(frozen(cause.bad.cell, failing.distributions), as_of=passing.as_of)
        if inquiry.passes(
            (yield from inquiry.try_for(Mark.BAD, "built with earlier tools", cell, Phase.CROSS))
        ):
            reason = Message.TOOLS_DID_IT(
                name=axis, value=bad, day=f"{passing.as_of or inquiry.context.began:%Y-%m-%d}"
            )
            return replace(cause, result=Verdict.INCONCLUSIVE, reason=reason, last_good=None, first_bad=None)
    mixes, suspect = Mixes(inquiry.context, *pair), "torch" if axis == "cuda" else axis
    if mixes.differences.keys() <= {suspect} or suspect not in mixes.differences:
        return the_axis(alone=mixes.differences.keys() <= {suspect})
    search = MixSearch(inquiry, mixes)
    others = [name for name in dict.fromkeys([*search.suspects(), *mixes.differences]) if name != suspect]
    if inquiry.mode is Mode.NOISY:
        # With the suspect last, a change before it is one that does not need it.
        weighed = yield from search.weigh([*others, suspect], mixes.bundle)
        minimal, mix = weighed.minimal, weighed.mix
    elif (yield from search.test([{suspect}]))[0] is Mark.BAD:
        minimal, mix = Minimal(((suspect,),), (), ()), frozenset([suspect])
    else:
        minimal = yield from search.smallest([suspect, *others], mixes.bundle)
        mix = minimal.items
    # Nobody can choose torch's CUDA libraries apart from torch, so such parts count as the suspect.
    parts = {name for name in mixes.bundle({suspect}) if all(lock.get(name) for lock in mixes.locks)}
    leaders = [
        suspect if suspect in group or set(group) <= parts else search.leader(group)
        for group in minimal.culprits
    ]
    tied = next((group for group in minimal.culprits if suspect in group), ())
    if not set(tied) <= mixes.bundle({suspect}):
        # A bound that is checked at import keeps the two from being mixed, so it could be either.
        return cause.noted(Message.CROSSING_TIED(names=tied))
    is_clear = suspect in leaders or (leaders and suspect not in minimal.unclear)
    group = minimal.culprits[leaders.index(suspect) if suspect in leaders else 0] if is_clear else ()
    if group and (yield from search.confirm(mix, [mix.difference(group)], SHORT_PROOF)):
        company = sorted(minimal.items - {suspect})
        if suspect not in leaders:
            droppers = mixes.droppers(leaders[0])
            if suspect in droppers:
                note = Message.DROPPED(name=suspect, version=abbreviated(bad), dropped=leaders[0])
                return the_axis(
                    note, alone=len(leaders) == 1 and inquiry.mode is not Mode.NOISY, drops=leaders[0]
                )
            other = mixes.differences[next(iter(droppers), leaders[0])]
            note = Message.SUSPECT_CLEARED(suspect=suspect, culprits=leaders)
            return replace(cause, culprits=(Traced(other, other.good, pair),), notes=(note,))
        if mix == {suspect} and inquiry.mode is not Mode.NOISY:
            return the_axis(Message.SUSPECT_ALONE(suspect=suspect), alone=True)
        return the_axis(
            (Message.SUSPECT_NEEDED_WITH if company else Message.SUSPECT_NEEDED)(
                suspect=suspect, others=company
            )
        )
    return replace(cause, incomplete=cause.incomplete or search.errored).noted(Message.CROSSING_UNCLEAR())
