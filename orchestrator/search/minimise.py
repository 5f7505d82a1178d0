"""The fewest differences between two environments that turn the good one bad, and which are to blame."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Generic, TypeVar

from orchestrator.model.finding import Mark

Item = TypeVar("Item", bound=Hashable)

MOST_GUESSES = 32
"""How many mixes may go to finding items that move together although `close` does not say so."""


@dataclass(frozen=True)
class Minimal(Generic[Item]):
    """A mix that fails, and no longer does when any one item is taken out."""

    culprits: tuple[tuple[Item, ...], ...]
    """Taking out any one group gives a pass. The items of a group can only move together."""
    companions: tuple[Item, ...]
    """These only have to move so that a culprit can."""
    unclear: tuple[Item, ...]
    """Culprit or companion: no mix without one of these could be judged."""

    @property
    def items(self) -> frozenset[Item]:
        return frozenset().union(*self.culprits, self.companions, self.unclear)


def minimise(
    differences: Iterable[Item],
    test: Callable[[frozenset[Item]], Mark],
    close: Callable[[frozenset[Item]], Set[Item]] = lambda mix: mix,
    suspects: Sequence[Item] = (),
) -> Minimal[Item]:
    """Shrink the differences, given that none of them passes and all of them fail.

    `test` judges the good environment with a mix of differences applied, and is asked once for each.
    `close` adds what must move along with a mix. It may be wrong either way, so the last few mixes
    defy it. `suspects` are tried first and then the rest in order, which the result keeps.
    """
    everything = dict.fromkeys(differences)
    likely = [item for item in dict.fromkeys(suspects) if item in everything]
    mixes = _Mixes([*likely, *(item for item in everything if item not in likely)], test, close)

    needed = grow(mixes.order, lambda some: mixes.judge(mixes.closed(some)) is Mark.BAD)
    mix = mixes.shed(needed)
    while isinstance(found := mixes.explain(mix), frozenset):
        mix = found
    return found


def grow(order: Sequence[Item], enough: Callable[[frozenset[Item]], bool]) -> frozenset[Item]:
    """A few items that are enough, given that all are and none is not. Early items take few questions.

    The last item of the shortest prefix that is enough is needed, and nothing after it is.
    """
    needed = frozenset[Item]()
    end = len(order)
    while end:
        low, high = 0, end
        while high - low > 1:
            middle = min(max(3 * low, 1), (low + high) // 2)
            low, high = (low, middle) if enough(needed.union(order[:middle])) else (middle, high)
        needed, end = needed | {order[low]}, low
        if end and enough(needed):
            break
    return needed


class _Mixes(Generic[Item]):
    def __init__(
        self,
        order: list[Item],
        test: Callable[[frozenset[Item]], Mark],
        close: Callable[[frozenset[Item]], Set[Item]],
    ) -> None:
        self.order = order
        self._test = test
        self._marks = {frozenset(order): Mark.BAD, frozenset[Item](): Mark.GOOD}
        self.closed = cache(lambda mix: mix | frozenset(order).intersection(close(mix)))

    def judge(self, mix: frozenset[Item]) -> Mark:
        if mix not in self._marks:
            self._marks[mix] = self._test(mix)
        return self._marks[mix]

    def ordered(self, items: Set[Item]) -> tuple[Item, ...]:
        return tuple(item for item in self.order if item in items)

    def without(self, mix: frozenset[Item], gone: Set[Item]) -> frozenset[Item]:
        """A mix less some items, and less whatever cannot stay without them."""
        while stranded := {item for item in mix - gone if self.closed(frozenset([item])) & gone}:
            gone = gone | stranded
        return mix - gone

    def shed(self, needed: frozenset[Item]) -> frozenset[Item]:
        """Take out ever smaller runs of what only `close` brought in, while the mix still fails."""
        mix: frozenset[Item] = self.closed(needed)
        size = 2 * len(mix - needed)
        while size > 1:
            items = self.ordered(mix - needed)
            size = min(size // 2, len(items))
            for start in reversed(range(0, len(items), size or 1)):
                if self.judge(smaller := mix.difference(items[start : start + size])) is Mark.BAD:
                    mix = smaller
        return mix

    def explain(self, mix: frozenset[Item]) -> Minimal[Item] | frozenset[Item]:
        """Sort a failing mix into culprits and companions, unless a smaller one turns out to fail."""
        singles = [frozenset([item]) for item in reversed(self.ordered(mix))]
        declared = sorted((mix - self.without(mix, single) for single in singles), key=len)
        groups: list[frozenset[Item]] = []
        for gone in (*singles, *declared):
            if any(gone & group for group in groups):
                continue
            if (mark := self.judge(mix - gone)) is Mark.BAD:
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
                if (mark := self.judge(mix - gone)) is Mark.BAD:
                    return mix - gone
                if mark is Mark.GOOD:
                    groups.append(gone)
        return self._sorted(mix, groups, settled=True)

    def _sorted(self, mix: frozenset[Item], groups: list[frozenset[Item]], settled: bool) -> Minimal[Item]:
        blamed = frozenset[Item]().union(*groups)
        unclear = frozenset() if settled else mix - self.closed(blamed)
        culprits = sorted(map(self.ordered, groups), key=lambda group: self.order.index(group[0]))
        return Minimal(tuple(culprits), self.ordered(mix - blamed - unclear), self.ordered(unclear))
