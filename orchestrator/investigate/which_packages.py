"""Which differences between two environments cause a symptom, and from which release on?"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from orchestrator.investigate.context import Mode
from orchestrator.investigate.culprit_release import Traced, trace
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.mix_search import MixSearch
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.finding import Culprit, Mark, Verdict
from orchestrator.search.minimise import Minimal, minimise
from orchestrator.search.plan import Reason


@dataclass(frozen=True)
class Blamed:
    """This is the answer of a blame for one symptom. The failure needs all of its culprits."""

    result: Verdict
    traced: tuple[Traced, ...] = ()
    companions: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    reason: Remark | None = None
    incomplete: bool = False
    confidence: float | None = None

    @property
    def cause(self) -> Hashable:
        return frozenset((one.culprit.name, one.culprit.first_bad, one.passing) for one in self.traced)

    @property
    def pairs(self) -> Sequence[tuple[TrialResult, TrialResult]]:
        return [one.pair for one in self.traced]


def which_packages(inquiry: Inquiry, mixes: Mixes) -> Planning[Blamed]:
    """Shrink the differences to the culprits, and then bisect the releases of each."""
    if inquiry.mark(mixes.ends[0]) is Mark.UNKNOWN and inquiry.mode is not Mode.NOISY:
        seen = inquiry.symptom, mixes.ends[0].observation
        return Blamed(
            Verdict.INCONCLUSIVE, reason=Remark(Topic.END_UNJUDGED, end="good environment", seen=seen)
        )
    search = MixSearch(inquiry, mixes)
    if inquiry.mode is Mode.NOISY:
        return (yield from _weighed(search))
    minimal = yield from minimise((yield from search.ranked()), search.test, mixes.close, search.slots)
    mix, groups = minimal.items, minimal.culprits
    if search.errored and not (groups and all(len(group) == 1 for group in groups)):
        return Blamed(Verdict.INCONCLUSIVE, reason=Remark(Topic.ERROR), incomplete=True)
    if not groups:
        return Blamed(Verdict.INCONCLUSIVE, reason=Remark(Topic.NO_MIX_JUDGED, names=mix))

    traced = []
    for group in groups:
        others = [name for other in groups if other != group for name in other]
        traced.append((yield from trace(search, mix, group, others)))
    # A bisection has confirmed its own pair. The other culprits rest on single runs so far.
    unproven = [group for group, one in zip(groups, traced, strict=True) if not one.confirmed]
    claims = [(mix, Mark.BAD), *((mix.difference(group), Mark.GOOD) for group in unproven)]
    if unproven and not (yield from search.confirm(claims)):
        topic = Topic.ERROR if search.errored else Topic.DIFFERENT_RESULTS
        return Blamed(Verdict.INCONCLUSIVE, reason=Remark(topic), incomplete=search.errored)
    return _answer(search, minimal, traced)


def _weighed(search: MixSearch) -> Planning[Blamed]:
    weighed = yield from search.weigh(search.guessed(), search.mixes.close)
    conclusion = weighed.conclusion
    if not weighed.minimal.culprits:
        topic = Topic.ERROR if conclusion.reason is Reason.ERROR else Topic.FLAKY_WITHOUT_CULPRIT
        return Blamed(Verdict.INCONCLUSIVE, reason=Remark(topic), incomplete=conclusion.incomplete)
    traced = yield from trace(search, weighed.mix, weighed.minimal.culprits[0], ())
    if traced.searched and traced.confidence is None:
        # The runs of its releases are new evidence, and they do not bear the package out.
        return Blamed(
            Verdict.INCONCLUSIVE, reason=Remark(Topic.FLAKY_WITHOUT_CULPRIT), incomplete=traced.incomplete
        )
    assert conclusion.confidence is not None
    confidence = conclusion.confidence * (traced.confidence or 1)
    return replace(_answer(search, weighed.minimal, [traced]), confidence=confidence)


def _answer(search: MixSearch, minimal: Minimal[str], traced: Sequence[Traced]) -> Blamed:
    names = [name for one in traced for name in (one.culprit.name, *one.rivals)]
    remarks = [remark for one in traced for remark in (*one.remarks, *_origin(search.mixes, one.culprit))]
    if minimal.unclear:
        remarks.append(Remark(Topic.MAY_BE_CULPRITS, names=frozenset(minimal.unclear)))
    # Of packages that only move together, the one that is named is a guess until a release bears it out.
    guessed = any(
        len(group) > 1 and not one.culprit.first_bad
        for group, one in zip(minimal.culprits, traced, strict=True)
    )
    return Blamed(
        Verdict.RANGE if minimal.unclear or guessed else Verdict.FOUND,
        tuple(traced),
        companions=tuple(sorted(minimal.items.difference(names, minimal.unclear))),
        remarks=tuple(remarks),
        incomplete=any(one.incomplete for one in traced)
        or (search.errored and len(minimal.items) > len(names)),
    )


def _origin(mixes: Mixes, culprit: Culprit) -> list[Remark]:
    """Say why a package came or went, as nobody may have asked for that."""
    if culprit.good is not None and culprit.bad is not None:
        return []
    before, after = mixes.dependants(culprit.name)
    if culprit.bad is None and before and not after:
        return [Remark(Topic.NO_LONGER_REQUIRED, name=culprit.name, owners=before)]
    if culprit.good is None and after:
        return [Remark(Topic.NEWLY_REQUIRED, name=culprit.name, owners=after)]
    return []
