"""What should the user install instead, after a bisection? Each version that a way out names has run and passed."""

from dataclasses import dataclass, replace

from orchestrator.investigate.allowed_versions import Allowed, allowed_beyond
from orchestrator.investigate.context import Mode
from orchestrator.investigate.failures import Explanation, is_mended
from orchestrator.investigate.inquiry import Inquiry, whole_trial
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.specifiers import pin
from orchestrator.model.versions import as_version


@dataclass(frozen=True)
class WaysOut:
    allowed: tuple[Allowed, ...] = ()
    """Any one of these avoids the failures."""
    remarks: tuple[Remark, ...] = ()


def ways_along_axis(
    inquiry: Inquiry, main: Bisected, explanation: Explanation[Bisected] | None
) -> Planning[WaysOut]:
    """Return the ways out of the main failure. With an explanation, they have to mend its other failures too."""
    base, axis, context = main.bisection.base, main.bisection.axis, inquiry.context
    name = axis.name
    if name not in base.at(name, "").packages | base.at(name, "").tools or not all(
        map(as_version, main.boundary)
    ):
        return WaysOut()
    known = (*explanation.failures, *explanation.obstacles) if explanation else ()

    def passes(label: str, cell: Cell, repeat: int = 0) -> Planning[bool]:
        (result,) = yield from inquiry.run([(label, whole_trial(cell, inquiry.whole, repeat))], "way out")
        mended = not explanation or is_mended(context, explanation.ends, known, result.observation)
        return mended and inquiry.passes(result)

    ways: list[Allowed] = []
    if (other := _without_other_culprit(inquiry, main)) and (yield from passes("way out", other[1])):
        ways.append(Allowed(other[0]))
    edge: Bisected | None = main
    if explanation:
        way = explanation.way_out
        answers = [one.answer for one in known if one.answer and one.answered]
        edge = next((one for one in answers if way and one.pair[0].cell == way.cell), None)
    # Each of these is a passing run, with the failing version beside it.
    starts = [(edge.pair[0], edge.boundary[not edge.is_fix])] if edge else []
    fixed, last_bad = main.conclusion.first_fixed, main.conclusion.last_bad
    if not main.is_fix and fixed is not None and last_bad is not None:
        proof = main.proof(fixed)
        if not explanation or (yield from passes(main.value(fixed), proof.cell, 1)):
            starts.append((proof, main.value(last_bad)))

    remarks = []
    for passing, failing in starts:
        cell = passing.cell
        if main.conclusion.symptom.build and passing.observation.failures:
            remarks.append(Remark(Topic.BUILDS_BUT_FAILS, label=cell.label, error=passing.probe.summary))
            continue
        needs_era = bool(cell.as_of) and not base.as_of
        needs_era = needs_era and not (yield from passes("today", replace(cell, as_of=None)))
        if base.as_of or needs_era:
            remarks.append(Remark(Topic.NEEDS_ITS_ERA, name=name, value=cell.values[name], as_of=cell.as_of))
        ways.append(allowed_beyond(context, main.bisection, passing, failing, needs_era=needs_era))
    remarks += [remark for one in ways for remark in one.remarks]
    if ways and name.startswith(TOOL):
        remarks.append(Remark(Topic.HOW_TO_PIN_TOOLS, pins=[ways[0].requirement]))
    return WaysOut(
        tuple(ways), tuple(remarks) if ways or remarks else (Remark(Topic.NO_COMMON_WAY_OUT, name=name),)
    )


def _without_other_culprit(inquiry: Inquiry, main: Bisected) -> tuple[str, Cell] | None:
    """Return a pin and the failing lock with it, if another package did it and the rest allow that pin."""
    if not main.crossing.other or inquiry.mode is Mode.NOISY:
        return None
    mixes = Mixes(inquiry.context, *main.pair)
    dist = mixes.locks[0].get(main.crossing.other.name)
    rest = mixes.differences.keys() - {main.crossing.other.name}
    if dist and mixes.close(rest) == rest and not mixes.needs_a_build(rest):
        return pin(dist.name, dist.version, [mixes.locks[1].versions.get(dist.name, "")]), mixes.cell(rest)
    return None
