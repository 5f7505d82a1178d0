"""What should the user install instead, after a bisection? Each version that a way out names has run and passed."""

from dataclasses import dataclass, replace

from orchestrator.investigate.context import Mode
from orchestrator.investigate.failures import Explanation, is_mended
from orchestrator.investigate.inquiry import Inquiry, whole_trial
from orchestrator.investigate.mixed_locks import Mixes
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Verdict
from orchestrator.model.versions import as_version


@dataclass(frozen=True)
class WaysOut:
    requirements: tuple[str, ...] = ()
    """Any one of these avoids the failures."""
    remarks: tuple[Remark, ...] = ()


def ways_along_axis(
    inquiry: Inquiry, main: Bisected, explanation: Explanation[Bisected] | None
) -> Planning[WaysOut]:
    """Return the ways out of the main failure. With an explanation, they have to mend its other failures too."""
    base, axis, context = main.bisection.base, main.bisection.axis, inquiry.context
    name = axis.name
    if name not in base.at(name, "").packages or not all(map(as_version, main.boundary)):
        return WaysOut()
    known = (*explanation.failures, *explanation.obstacles) if explanation else ()

    def passes(label: str, cell: Cell, repeat: int = 0) -> Planning[bool]:
        (result,) = yield from inquiry.run([(label, whole_trial(cell, inquiry.whole, repeat))], "way out")
        mended = not explanation or is_mended(context, explanation.ends, known, result.observation)
        return mended and inquiry.passes(result)

    ways: list[str] = []
    cells: dict[str, Cell] = {}
    if (other := _without_other_culprit(inquiry, main)) and (yield from passes("way out", other[1])):
        ways.append(other[0])
    if explanation:
        way = explanation.way_out
        answers = [one.answer for one in known if one.answer and one.answered]
        edge = next((one for one in answers if way and one.pair[0].cell == way.cell), None)
    else:
        edge = main
    if edge:
        cells[edge.boundary[edge.is_fix]] = edge.pair[0].cell
        ways.append(_bound(edge))
    if not main.is_fix and (fixed := main.conclusion.first_fixed) is not None:
        value, cell = main.value(fixed), main.proof(fixed).cell
        if not explanation or (yield from passes(value, cell, 1)):
            cells[value] = cell
            ways.append(f"{name}=={value}" if value in axis.yanked else f"{name}>={value}")

    remarks = [] if ways else [Remark(Topic.NO_COMMON_WAY_OUT, name=name)]
    for value, cell in cells.items():
        if cell.as_of and (base.as_of or not (yield from passes("today", replace(cell, as_of=None)))):
            remarks.append(Remark(Topic.NEEDS_ITS_ERA, name=name, value=value, as_of=cell.as_of))
    return WaysOut(tuple(ways), tuple(remarks))


def _bound(edge: Bisected) -> str:
    """Return the requirement that keeps to the passing side of a boundary."""
    name, (older, newer) = edge.bisection.axis.name, edge.boundary
    passing = newer if edge.is_fix else older
    if passing in edge.bisection.axis.yanked:
        return f"{name}=={passing}"
    if edge.is_fix:
        return f"{name}>={newer}"
    return f"{name}<{newer}" if edge.result is Verdict.FOUND else f"{name}<={older}"


def _without_other_culprit(inquiry: Inquiry, main: Bisected) -> tuple[str, Cell] | None:
    """Return a pin and the failing lock with it, if another package did it and the rest allow that pin."""
    if not main.crossing.other or inquiry.mode is Mode.NOISY:
        return None
    mixes = Mixes(inquiry.context, *main.pair)
    dist = mixes.locks[0].get(main.crossing.other.name)
    rest = mixes.differences.keys() - {main.crossing.other.name}
    if dist and mixes.close(rest) == rest and not mixes.needs_a_build(rest):
        return f"{dist.name}=={dist.version}", mixes.cell(rest)
    return None
