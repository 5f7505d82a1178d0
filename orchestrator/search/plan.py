"""What a search is asked, what it asks for, and what it concludes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature

Policy = Literal["today", "era"]


@dataclass(frozen=True)
class Ask:
    """One run of one candidate. Repeats are numbered from 0 for each index and policy."""

    index: int
    policy: Policy = "today"
    repeat: int = 0


Cost = Callable[[Ask], float]
"""0 for a stored result, 1 for an ordinary probe, more for a big download or a source build.

A search reads every stored result in its reach, needed or not, so that it concludes as it did before.
So 0 must stand for exactly that repeat, and should turn positive as soon as a look-up has missed.
"""


@dataclass(frozen=True)
class Seen:
    outcome: Outcome
    signature: Signature | None = None
    reason: str = ""


@dataclass(frozen=True)
class Question:
    size: int
    """Candidates are 0 to size - 1, oldest first: all that exist, also outside the ends."""
    good: int | None
    """None gallops backwards from `bad`. Above `bad`, the search is for the fix."""
    bad: int
    expect: str | None = None
    """Describes the failure. Without it, the failure is learnt from the bad end."""
    policies: tuple[Policy, ...] = ("today", "era")
    """The second, if any, is for when the first cannot judge an end or the boundary."""
    flaky: bool = False
    scan: bool = False
    slots: int = 1


class Reason(StrEnum):
    """Why there is no answer. `{good}` and `{bad}` stand for the names of the ends."""

    BAD_END_PASSES = "{bad} passes."
    ENDS_SWAPPED = "{bad} passes and {good} fails: the ends may be the wrong way round."
    BAD_END_DIFFERS = "{bad} fails, but not in the expected way."
    BAD_END_UNJUDGED = "{bad} could not be tested."
    GOOD_END_FAILS = "{good} fails in the same way as {bad}."
    NONE_PASSES = "No version that was tried passes."
    DEPENDENCY = (
        "No version that was tried passes with today's dependencies, but {bad} passes with those "
        "of its own era: a dependency changed."
    )
    ERROR = "A probe that the search needs ended in an error."
    UNCONFIRMED = "The versions at the boundary could not be judged when they were run again."
    NO_CULPRIT = "The failure comes and goes about as often on every version."
    TOO_NOISY = "The failure comes and goes, and no version stood out within the limit on runs."
    NONE_FAILS = "No version that could be tested fails."
    NONE_MATCHES = "Some versions fail, but none in the expected way."
    NONE_JUDGED = "No version could be tested."


@dataclass(frozen=True)
class Span:
    """Candidates that were stepped round for one reason. Only some between the two were run."""

    first: int
    last: int
    seen: Seen


@dataclass(frozen=True)
class Window:
    """Candidates that a scan saw fail in one way, and the nearest that passed on each side."""

    first: int
    last: int
    signature: Signature
    before: int | None
    after: int | None


@dataclass(frozen=True)
class Told:
    ask: Ask
    mark: Mark
    phase: str


@dataclass(frozen=True)
class Conclusion:
    result: Verdict
    policy: Policy
    reason: str = ""
    """A `Reason`, when there is no answer."""
    target: Signature | None = None

    last_good: int | None = None
    first_bad: int | None = None
    last_bad: int | None = None
    first_fixed: int | None = None
    untested: tuple[int, ...] = ()
    """Between the two of `pair`. For a scan with no answer, all that could not be judged."""
    fix_untested: tuple[int, ...] = ()
    """Between `last_bad` and `first_fixed`: the fix may lie in any of these."""
    unfixed: int | None = None
    """When a fix was sought and none found, the newest candidate that was seen to fail."""
    proofs: Mapping[int, Ask] = field(default_factory=dict)
    """The run that shows what each named index does, and each end that was run."""

    stretches: tuple[Span, ...] = ()
    windows: tuple[Window, ...] = ()
    confidence: float | None = None
    """From a noisy search: the chance that the boundary, or `Reason.NO_CULPRIT`, is right."""
    fix_confidence: float | None = None
    incomplete: bool = False
    """Whether an `error`, or measuring nothing, kept the search from an exact answer."""

    obstacle: Seen | None = None
    """What kept an end or the boundary from being judged; with an era's answer, what did so today."""
    displaced: Signature | None = None
    """How the bad end fails today, when the answer is about another failure. Users must be told."""
    trail: tuple[Told, ...] = field(default=(), compare=False)

    @property
    def pair(self) -> tuple[int, int] | None:
        """The passing and the failing candidate at the boundary that `result` is about."""
        if self.last_good is not None and self.first_bad is not None:
            return self.last_good, self.first_bad
        if self.first_fixed is not None and self.last_bad is not None:
            return self.first_fixed, self.last_bad
        return None
