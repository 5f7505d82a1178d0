"""Find the fewest differences between two environments that turn the good one bad.

The functions here are generators. They pass on whatever `test` yields, so the caller decides how mixes are run.
"""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, Generic, TypeAlias, TypeVar

from orchestrator.model.finding import Mark

Item = TypeVar("Item", bound=Hashable)
T = TypeVar("T")
Asking: TypeAlias = Generator[Any, Any, T]

MOST_GUESSES = 32
"""How many mixes may go to finding items that move together although `close` does not say so."""


@dataclass(frozen=True)
class Minimal(Generic[Item]):
    """A mix that fails, and no longer does when any one item is taken out."""

    culprits: tuple[tuple[Item, ...], ...]
    """Taking out any one group gives a pass. The items of a group can only move together."""
    companions: tuple[Item, ...]
    """Items that only have to move so that a culprit can."""
    unclear: tuple[Item, ...]
    """Items that may be culprits or companions: no mix without one of them could be judged."""

    @property
    def items(self) -> frozenset[Item]:
        return frozenset().union(*self.culprits, self.companions, self.unclear)


def minimise(
    differences: Iterable[Item],
    test: Callable[[Sequence[frozenset[Item]]], Asking[Sequence[Mark]]],
    close: Callable[[frozenset[Item]], Set[Item]] = lambda mix: mix,
    slots: int = 1,
) -> Asking[Minimal[Item]]:
    """Shrink the differences, given that the mix of none passes and the mix of all fails.

    `test` judges up to `slots` mixes at a time, and is asked once for each. `close` adds what must move along
    with a mix. It may be wrong either way, so the last few mixes defy it. Early differences are tried first.
    """
    mixes = _Shrinker(list(dict.fromkeys(differences)), test, close, slots)
    needed = yield from grow(mixes.order, mixes.fail_when_closed, slots)
    mix = yield from mixes.shed(needed)
    while isinstance(found := (yield from mixes.explain(mix)), frozenset):
        mix = found
    return found


def grow(
    order: Sequence[Item],
    enough: Callable[[Sequence[frozenset[Item]]], Asking[Sequence[bool]]],
    slots: int = 1,
) -> Asking[frozenset[Item]]:
    """Return a few items that are enough, given that all are and none is not. Early items take few questions.

    The last item of the shortest prefix that is enough is needed, and nothing after it is.
    """
    needed = frozenset[Item]()
    end = len(order)
    while end:
        low, high = 0, end
        while high - low > 1:
            even = (low + (high - low) * part // slots for part in range(1, slots))
            cuts = sorted({min(max(3 * low, 1), (low + high) // 2), *even} - {low})
            answers = yield from enough([needed.union(order[:cut]) for cut in cuts])
            high = next((cut for cut, is_enough in zip(cuts, answers, strict=True) if is_enough), high)
            low = max((cut for cut in cuts if cut < high), default=low)
        needed, end = needed | {order[low]}, low
        if end and (yield from enough([needed]))[0]:
            break
    return needed


class _Shrinker(Generic[Item]):
    def __init__(
        self,
        order: list[Item],
        test: Callable[[Sequence[frozenset[Item]]], Asking[Sequence[Mark]]],
        close: Callable[[frozenset[Item]], Set[Item]],
        slots: int,
    ) -> None:
        self.order = order
        self._test = test
        self._slots = slots
        self._marks = {frozenset(order): Mark.BAD, frozenset[Item](): Mark.GOOD}
        self.closed = cache(lambda mix: mix | frozenset(order).intersection(close(mix)))

    def mark(self, mix: frozenset[Item], then: Iterable[frozenset[Item]] = ()) -> Asking[Mark]:
        """Judge a mix. Spare slots go to the mixes that are likely to be asked for next."""
        if mix not in self._marks:
            batch = [candidate for candidate in dict.fromkeys([mix, *then]) if candidate not in self._marks][
                : self._slots
            ]
            self._marks.update(zip(batch, (yield from self._test(batch)), strict=True))
        return self._marks[mix]

    def fail_when_closed(self, mixes: Sequence[frozenset[Item]]) -> Asking[list[bool]]:
        closed = list(map(self.closed, mixes))
        fails = []
        for mix in closed:
            fails.append((yield from self.mark(mix, closed)) is Mark.BAD)
        return fails

    def ordered(self, items: Set[Item]) -> tuple[Item, ...]:
        return tuple(item for item in self.order if item in items)

    def without(self, mix: frozenset[Item], gone: Set[Item]) -> frozenset[Item]:
        """Take some items out of a mix, along with whatever cannot stay without them."""
        while stranded := {item for item in mix - gone if self.closed(frozenset([item])) & gone}:
            gone = gone | stranded
        return mix - gone

    def shed(self, needed: frozenset[Item]) -> Asking[frozenset[Item]]:
        """Take out ever smaller runs of what only `close` brought in, while the mix still fails."""
        mix: frozenset[Item] = self.closed(needed)
        size = 2 * len(mix - needed)
        while size > 1:
            items = self.ordered(mix - needed)
            size = min(size // 2, len(items))
            for start in reversed(range(0, len(items), size or 1)):
                smaller = mix.difference(items[start : start + size])
                if (yield from self.mark(smaller)) is Mark.BAD:
                    mix = smaller
        return mix

    def explain(self, mix: frozenset[Item]) -> Asking[Minimal[Item] | frozenset[Item]]:
        """Sort a failing mix into culprits and companions, or return a smaller mix that fails too."""
        singles = [frozenset([item]) for item in reversed(self.ordered(mix))]
        declared = sorted((mix - self.without(mix, single) for single in singles), key=len)
        groups: list[frozenset[Item]] = []
        for gone in (*singles, *declared):
            if any(gone & group for group in groups):
                continue
            mark = yield from self.mark(mix - gone, (mix - single for single in singles))
            if mark is Mark.BAD:
                return mix - gone
            if mark is Mark.GOOD:
                groups.append(gone)

        # Whatever `close` does not account for may be held by a tie that it does not know of.
        loose = self.ordered(mix - self.closed(frozenset().union(*groups)))
        guesses = 0
        for size in range(2, len(loose) + 1):
            for gone in map(frozenset, combinations(loose, size)):
                if any(gone & group for group in groups):
                    continue
                if (guesses := guesses + 1) > MOST_GUESSES:
                    return self._sorted(mix, groups, settled=False)
                if (mark := (yield from self.mark(mix - gone))) is Mark.BAD:
                    return mix - gone
                if mark is Mark.GOOD:
                    groups.append(gone)
        return self._sorted(mix, groups, settled=True)

    def _sorted(self, mix: frozenset[Item], groups: list[frozenset[Item]], settled: bool) -> Minimal[Item]:
        blamed = frozenset[Item]().union(*groups)
        unclear = frozenset() if settled else mix - self.closed(blamed)
        culprits = sorted(map(self.ordered, groups), key=lambda group: self.order.index(group[0]))
        return Minimal(tuple(culprits), self.ordered(mix - blamed - unclear), self.ordered(unclear))
