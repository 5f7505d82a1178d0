"""This bisects the releases of one culprit, inside the smallest failing mix."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.costs import Costs
from orchestrator.investigate.mix_search import VERY_SURE, MixSearch
from orchestrator.investigate.mixed_locks import VARIABLE
from orchestrator.investigate.pinning import loosened
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_release import Bisected, which_release
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Culprit, Verdict
from orchestrator.model.versions import as_version
from orchestrator.runner.axes import axis_for


@dataclass(frozen=True)
class Traced:
    """This is a culprit that has been followed as far as its releases go."""

    culprit: Culprit
    passing: str | None
    """This is the value nearest to the bad one that passes."""
    pair: tuple[TrialResult, TrialResult]
    """These are the nearest passing and failing runs."""
    remarks: tuple[Remark, ...] = ()
    searched: bool = False
    """Whether it had releases to bisect."""
    confirmed: bool = False
    """Whether repeated runs have shown that this package changes the behaviour."""
    incomplete: bool = False
    confidence: float | None = None
    rivals: tuple[str, ...] = ()
    """These could not be moved apart from it, and are as likely to hold the cause."""


def trace(
    search: MixSearch, mix: frozenset[str], group: tuple[str, ...], others: Collection[str]
) -> Planning[Traced]:
    """Find the first bad release within a group that moves together. The `others` culprits stay as they are."""
    mixes, tied = search.mixes, len(group) > 1
    name = search.leader(group)
    release = yield from _bisect(search, mix, name, others, tied=tied)
    # Two neighbouring releases can often be crossed where the far ends could not.
    if release and (found := release.crossing.culprit) and found != name and found in group:
        name = found
        release = yield from _bisect(search, mix, name, others, tied=tied)
    culprit = mixes.differences[name]
    traced = Traced(
        culprit,
        culprit.good,
        (mixes.results[mix.difference(group)], mixes.results[mix]),
        (Remark(Topic.MOVE_TOGETHER, names=frozenset(group)),) if tied else (),
        rivals=tuple(other for other in group if other not in mixes.bundle({name})),
    )
    return _narrowed(traced, release) if release else traced


def _narrowed(traced: Traced, release: Bisected) -> Traced:
    name, crossing = traced.culprit.name, release.crossing
    traced = replace(traced, searched=True, incomplete=release.incomplete)
    if not release.conclusion.pair:
        return replace(traced, remarks=(*traced.remarks, Remark(Topic.NO_RELEASE, name=name, search=release)))
    passing, failing = map(release.value, release.conclusion.pair)
    traced = replace(
        traced, passing=passing, confirmed=crossing.alone, confidence=release.conclusion.confidence
    )
    if release.result is Verdict.RANGE:
        remark = Remark(Topic.RELEASE_RANGE, name=name, good=passing, bad=failing, untested=release.untested)
    elif crossing.culprit != name:
        topic = Topic.RELEASE_BUT_OTHER if crossing.culprit else Topic.RELEASE_BUT_UNCLEAR
        remark = Remark(topic, name=name, bad=failing, culprit=crossing.culprit)
    else:
        culprit = replace(traced.culprit, first_bad=failing)
        remarks = () if crossing.alone else traced.remarks
        return replace(traced, culprit=culprit, pair=release.pair, remarks=remarks, rivals=())
    return replace(traced, remarks=(*traced.remarks, remark))


def _bisect(
    search: MixSearch, mix: frozenset[str], name: str, others: Collection[str], *, tied: bool
) -> Planning[Bisected | None]:
    """Return the more telling of two attempts, or None if the culprit has no releases to bisect.

    One attempt moves the culprit alone, and the other lets the resolver move what each release needs.
    """
    mixes, context = search.mixes, search.inquiry.context
    ends, lock, alone = _ends(mixes.differences[name]), mixes.results[mix].probe.lock, mixes.cell(mix)
    if not ends or not lock:
        return None
    try:
        axis = axis_for(context.runner, alone, name, ends)
        good, bad = map(axis.index, ends)
    except BadInput:
        return None
    if good == bad:
        return None
    context.tell(Remark(Topic.BISECTING_CULPRIT, name=name, good=ends[0], bad=ends[1]))
    attempts = [
        (Bisection(alone, axis, good, bad), Search(as_of="today")),
        (Bisection(loosened(replace(alone, as_of=None), lock, others), axis, good, bad), Search()),
    ]
    inquiry = replace(search.inquiry, prefix=f"{name} ")
    # Halving takes the fewest environments, which matters most where each is a large download.
    slots = search.slots
    if slots > 1 and Costs(inquiry, attempts[0][0]).is_heavy((good + bad) // 2):
        slots = 1
    found = []
    for bisection, options in reversed(attempts) if tied or mixes.is_pinned(name) else attempts:
        found.append((yield from which_release(inquiry, bisection, options, slots=slots, sure=VERY_SURE)))
        if found[-1].result is Verdict.FOUND and found[-1].crossing.culprit:
            return found[-1]
    return max(reversed(found), key=lambda one: (one.result.answered, -len(one.untested)))


def _ends(culprit: Culprit) -> list[str]:
    good, bad = (as_version(value or "") for value in (culprit.good, culprit.bad))
    if culprit.name.startswith(VARIABLE) or culprit.name == "image" or not (good and bad):
        return []
    if culprit.name == "python" and good.minor != bad.minor:
        return [f"{end.major}.{end.minor}" for end in (good, bad)]
    return [good.public, bad.public]
