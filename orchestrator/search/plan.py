"""What a search is asked, what it asks for, and what it concludes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from orchestrator.model.finding import Verdict
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.signature import Signature

Policy = Literal["today", "era"]


@dataclass(frozen=True)
class Ask:
    """One run of one candidate. Repeats are numbered from 0 for each index and policy."""

    index: int
    policy: Policy = "today"
    repeat: int = 0


Cost = Callable[[Ask], float]
"""A cost is 0 for a stored result, 1 for an ordinary probe, and more for a big download or a source build.

A search reads every stored result in its reach, needed or not, so that it concludes as it did before.
So 0 must stand for exactly that repeat, and should turn positive as soon as a look-up has missed.
"""

Guess = Callable[[range, Signature, bool], tuple[int, int] | None]
"""A guess names a candidate that may pass and a later one that may fail, which are then run first.

It is given candidates that end at a failing one, that one's error, and whether the first of them passes.
"""

SURE = 0.999
"""A noisy search names a boundary once it believes in it this strongly."""
SURE_OF_NONE = 0.988
"""It takes less to say that there is none, as that convicts nobody."""


@dataclass(frozen=True)
class Problem:
    """A row of candidates, its two ends, and how to search between them."""

    size: int
    """The candidates are 0 to size - 1, oldest first. They include those outside the ends."""
    good: int | None
    """With None, the search goes back from `bad` in growing steps. Above `bad`, the search is for the fix."""
    bad: int
    expect: str | None = None
    """The user's pattern picks the failure, among those of the bad end."""
    symptom: Symptom | None = None
    """If this is None, the symptom is learnt from the bad end, once for each policy."""
    policies: tuple[Policy, ...] = ("today", "era")
    """The second, if any, is for when the first cannot judge an end or the boundary."""
    flaky: bool = False
    scan: bool = False
    slots: int = 1


class Reason(Enum):
    """Why a search has no answer."""

    BAD_END_PASSES = auto()
    ENDS_SWAPPED = auto()
    BAD_END_DIFFERS = auto()
    BAD_END_UNJUDGED = auto()
    GOOD_END_FAILS = auto()
    NONE_PASSES = auto()
    DEPENDENCY = auto()
    """Nothing passes with today's dependencies, but the bad end passes with those of its era."""
    ERROR = auto()
    UNCONFIRMED = auto()
    NO_CULPRIT = auto()
    TOO_NOISY = auto()
    NONE_FAILS = auto()
    NONE_MATCHES = auto()
    NONE_JUDGED = auto()


@dataclass(frozen=True)
class Gap:
    """Candidates that were stepped round for one reason. Only some between the two were run."""

    first: int
    last: int
    seen: Observation


@dataclass(frozen=True)
class Window:
    """A scan saw these candidates fail in one way. `before` and `after` are the nearest that passed."""

    first: int
    last: int
    signature: Signature
    symptoms: tuple[Symptom, ...]
    before: int | None
    after: int | None


@dataclass(frozen=True)
class Conclusion:
    result: Verdict
    policy: Policy
    reason: Reason | None = None
    symptom: Symptom = field(default_factory=Symptom)

    last_good: int | None = None
    first_bad: int | None = None
    last_bad: int | None = None
    first_fixed: int | None = None
    untested: tuple[int, ...] = ()
    """The candidates between the two of `pair`. For a scan with no answer, they are all that could not be judged."""
    fix_untested: tuple[int, ...] = ()
    """The candidates between `last_bad` and `first_fixed`, in any of which the fix may be."""
    unfixed: int | None = None
    """When a fix was sought and none found, this is the newest candidate that was seen to fail."""
    proofs: Mapping[int, Ask] = field(default_factory=dict)
    """The run that shows what each named index does, and each end that was run."""

    stretches: tuple[Gap, ...] = ()
    windows: tuple[Window, ...] = ()
    confidence: float | None = None
    """A noisy search gives the chance that the boundary, or `Reason.NO_CULPRIT`, is right."""
    fix_confidence: float | None = None
    incomplete: bool = False
    """Whether an `error`, or measuring nothing, kept the search from an exact answer."""

    obstacle: Observation | None = None
    """What kept an end or the boundary from being judged. With an era's answer, it did so today."""
    displaced: Symptom | None = None
    """How the bad end fails today, when the answer is about another failure. Users must be told."""

    @property
    def pair(self) -> tuple[int, int] | None:
        """Return the passing and the failing candidate at the boundary that `result` is about."""
        if self.last_good is not None and self.first_bad is not None:
            return self.last_good, self.first_bad
        if self.first_fixed is not None and self.last_bad is not None:
            return self.first_fixed, self.last_bad
        return None
