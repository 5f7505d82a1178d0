"""Which package did it, when more than the suspect differs across a boundary?"""

from dataclasses import dataclass

from orchestrator.investigate.context import Mode
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.mix_search import MixSearch
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.cell import TOOL
from orchestrator.model.finding import Culprit, Mark
from orchestrator.search.minimise import minimise


@dataclass(frozen=True)
class Crossing:
    culprit: str | None = None
    """This is the axis, another package, or None if no mix of the two locks could tell."""
    alone: bool = False
    """Whether moving the axis and nothing else gives the failure."""
    other: Culprit | None = None
    """This is how the culprit moved, if it is not the axis."""
    remark: Remark | None = None
    incomplete: bool = False


def cross(inquiry: Inquiry, axis: str, good: TrialResult, bad: TrialResult) -> Planning[Crossing]:
    assert inquiry.symptom
    if inquiry.symptom.build and (axis in (inquiry.symptom.build, "python") or axis.startswith(TOOL)):
        # A build has an environment of its own, which holds none of the lock's other packages.
        return Crossing(axis, alone=True)
    if not (good.probe.lock and bad.probe.lock):
        return Crossing(remark=Remark(Topic.CROSSING_UNCLEAR))
    mixes = Mixes(inquiry.context, good, bad)
    suspect = "torch" if axis == "cuda" else axis
    if mixes.differences.keys() <= {suspect} or suspect not in mixes.differences:
        return Crossing(axis, alone=mixes.differences.keys() <= {suspect})
    search = MixSearch(inquiry, mixes)
    others = [name for name in dict.fromkeys([*search.suspects(), *mixes.differences]) if name != suspect]
    if inquiry.mode is Mode.NOISY:
        # With the suspect last, a change before it is one that does not need it.
        minimal = (yield from search.weigh([*others, suspect], mixes.bundle)).minimal
    elif (yield from search.test([{suspect}]))[0] is Mark.BAD:
        return Crossing(axis, alone=True, remark=Remark(Topic.SUSPECT_ALONE, suspect=suspect))
    else:
        minimal = yield from minimise([suspect, *others], search.test, mixes.bundle, search.slots)

    # Nobody can choose torch's CUDA libraries apart from torch, so such parts count as the suspect.
    parts = {name for name in mixes.bundle({suspect}) if all(lock.get(name) for lock in mixes.locks)}
    leaders = [
        suspect if suspect in group or set(group) <= parts else search.leader(group)
        for group in minimal.culprits
    ]
    tied = next((group for group in minimal.culprits if suspect in group), ())
    if not set(tied) <= mixes.bundle({suspect}):
        # A bound that is checked at import keeps the two from being mixed, so it could be either.
        return Crossing(remark=Remark(Topic.CROSSING_TIED, names=tied))
    if suspect in leaders:
        company = sorted(minimal.items - {suspect})
        topic = Topic.SUSPECT_NEEDED_WITH if company else Topic.SUSPECT_NEEDED
        return Crossing(axis, remark=Remark(topic, suspect=suspect, others=company))
    if leaders and suspect not in minimal.unclear:
        claim = minimal.items, Mark.BAD
        if inquiry.mode is Mode.NOISY or (yield from search.confirm([claim])):
            remark = Remark(Topic.SUSPECT_CLEARED, suspect=suspect, culprits=leaders)
            return Crossing(leaders[0], other=mixes.differences[leaders[0]], remark=remark)
    return Crossing(remark=Remark(Topic.CROSSING_UNCLEAR), incomplete=search.errored)
