"""Learn how much of a card each case needs, and decide whether a run that had company on its card counts.

The rule that others rely on: a result that is not a pass comes from a run that had its cards to itself, or that
did not use them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.catalog import gpus
from orchestrator.model.checks import Scope
from orchestrator.model.machine import Gpu
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.probe.workspace import Order

NOTHING = 0.0
"""The portion of a probe that is not expected to use its card. It sees one all the same, so that a package that
we do not know of cannot fall back to the CPU."""
WHOLE = 1.0
ALONE = math.inf
"""This portion keeps out even the probes that take nothing."""

_GROWTH, _SPARE = 1.5, 1024
"""A portion has room for this multiple of the measured peak, and this many MiB more."""
_NOISE = 64
"""A rise of fewer MiB than this is too small for a CUDA context."""
_STEPS = 64
"""Portions are multiples of a power of two, so that their sums are exact."""


def case_key(order: Order) -> tuple[str, bool]:
    """Name the probes that are expected to need the same memory."""
    return replace(order.launch, scope=Scope()).digest, gpus.may_use_gpu(order.lock)


def portion(order: Order, learnt: float | None) -> float:
    """Return how much of each of its cards a probe takes, given what its case is known to need."""
    launch = order.launch
    if launch.measure and launch.measure.is_cost:
        return ALONE
    if not (learnt or launch.gpus or gpus.may_use_gpu(order.lock)):
        return NOTHING
    # Libraries choose their kernels by the memory that is free, which changes values. Repeats prove an answer.
    return WHOLE if launch.measure or order.is_repeat else learnt or WHOLE


def load(order: Order, learnt: float | None, cards: int) -> float:
    """Return how many cards' worth a probe takes, if it is given this many."""
    return cards * min(portion(order, learnt), WHOLE)


def at_once(slots: int, most: int, cards: int, each: float) -> int:
    """Return how many probes a host runs at once, if each takes so many cards' worth."""
    return max(slots, min(most, int(cards / each))) if each else most


@dataclass
class Usage:
    """What the runs of one case have shown on one host."""

    needs: float = NOTHING
    """The largest portion that was measured."""
    has_passed: bool = False
    """Whether a measured run came to its end. One that fails may not have reached its peak."""
    uses_card: bool | None = None
    takes_turns: bool = False
    skipped: frozenset[str] = frozenset()
    """The tests that it skips with a card to itself. A suite may skip more when memory is short."""

    @property
    def learnt(self) -> float | None:
        """Return the portion for its next probes, or None if only their locks can tell."""
        if self.takes_turns or (self.uses_card and not self.has_passed):
            return WHOLE
        return self.needs if self.has_passed else None

    def measure(self, result: Result, cards: Sequence[Gpu], used: Sequence[int]) -> None:
        """Learn from a run that took its card whole. `used` has the MiB that were in use before and during it."""
        if len(used) < 2 or not cards[0].memory:
            return
        peak, room = max(used) - min(used), max(cards[0].memory // 2**20 - min(used), 1)
        needs = math.ceil((peak * _GROWTH + _SPARE) / room * _STEPS) / _STEPS
        self.needs = max(self.needs, needs if needs <= WHOLE / 2 else WHOLE)
        self.uses_card = bool(self.uses_card) or peak >= _NOISE
        if result.outcome is Outcome.PASS:
            self.has_passed = True
            self.skipped |= result.checks.skipped

    def stands(self, order: Order, result: Result, taken: float, loaded_driver: bool | None) -> bool:
        """Return whether a run counts although it had company. `loaded_driver` is None if that was not seen."""
        if taken == NOTHING and not (loaded_driver or self.uses_card):
            is_plain = result.outcome is not Outcome.ERROR and not _timed_out(result)
            is_known = loaded_driver is False or self.uses_card is False
            if result.outcome is Outcome.PASS or (is_plain and is_known):
                return True
        is_whole_pass = result.outcome is Outcome.PASS and result.checks.skipped <= self.skipped
        return is_whole_pass and not order.launch.measure


def differ(shared: Result, alone: Result) -> bool:
    """Return whether company made a difference to a run."""

    def summary(result: Result) -> object:
        failure = result.signature and result.signature.mark
        return result.outcome, failure, result.checks.failed.keys(), result.checks.skipped

    return summary(shared) != summary(alone)


def _timed_out(result: Result) -> bool:
    return result.signature is not None and result.signature.kind == "timeout"
