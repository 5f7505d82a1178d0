"""A way out is a range of versions. This cuts one short of any version that failed, and lists those that never ran."""

from collections import defaultdict
from dataclasses import dataclass, replace

from packaging.version import Version

from orchestrator.investigate.bisection import Bisection
from orchestrator.investigate.context import Context, Mode
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import TrialResult
from orchestrator.model.cell import TOOL
from orchestrator.model.specifiers import admits, pin, specifier
from orchestrator.model.versions import is_version


@dataclass(frozen=True)
class Allowed:
    requirement: str
    not_run: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()


def allowed_beyond(
    context: Context, bisection: Bisection, passing: TrialResult, failing: str, *, needs_era: bool = False
) -> Allowed:
    """Return the range that starts at a passing release and leads away from a failing one."""
    axis = bisection.axis
    name, value = axis.name.removeprefix(TOOL), passing.cell.values[axis.name]
    if value in axis.yanked:
        return Allowed(pin(name, value, [failing]))
    start, stop = axis.values.index(value), axis.values.index(failing)
    upwards = start > stop
    values = axis.values[start:] if upwards else axis.values[start::-1]
    passes = _passes(context, bisection, passing, needs_era)
    if (seen := next((at for at, one in enumerate(values) if passes.get(one) is False), None)) is not None:
        values = values[: max((at for at in range(seen) if values[at] in passes), default=0) + 1]
    is_closed = seen is not None
    requirement = name + specifier(
        {value, values[-1]} if is_closed else [value],
        {
            failing,
            *(
                other
                for other, passed in passes.items()
                if not passed and other != value and is_version(other)
            ),
        },
        floor=upwards or is_closed,
        cap=not upwards or is_closed,
        below=failing if stop - start == 1 and not (is_closed and len(values) == 1) else None,
    )
    values = tuple(other for other in values if admits(requirement.removeprefix(name), other))
    not_run = sorted((one for one in values if one not in passes and one not in axis.yanked), key=Version)
    remarks = _doubts(bisection, requirement, not_run, failing, [one for one in values if one in passes])
    return Allowed(requirement, tuple(not_run), remarks)


def _passes(context: Context, bisection: Bisection, passing: TrialResult, needs_era: bool) -> dict[str, bool]:
    """Return whether each release that ran did as well as the passing one. The advised dependencies count first."""
    name, runs_there = bisection.axis.name, context.by_environment[passing.environment].values()
    excused = {check for result in runs_there for check in result.observation.failures}
    base = replace(bisection.base, as_of=None)
    runs: dict[bool, dict[str, bool]] = defaultdict(dict)
    for result in context.results:
        value, seen = result.cell.values.get(name, ""), result.observation
        if (seen.outcome.measured or seen.failed_build) and replace(result.cell, as_of=None) == base.at(
            name, value
        ):
            failed = [
                check for check in seen.failures.keys() - excused if context.mode(check) is not Mode.NOISY
            ]
            in_era = runs[result.cell.as_of != bisection.base.as_of]
            in_era[value] = in_era.get(value, True) and not (failed or seen.failed_build)
    return runs[True] if needs_era else runs[True] | runs[False]


def _doubts(
    bisection: Bisection, requirement: str, not_run: list[str], failing: str, passed: list[str]
) -> tuple[Remark, ...]:
    axis, remarks = bisection.axis, []
    born = axis.eras.get(failing)
    older = [one for one in not_run if Version(one) < Version(failing)]
    if backports := [one for one in older if born and axis.eras.get(one, born) > born]:
        remarks.append(Remark(Topic.MAY_BE_BACKPORTED, way=requirement, values=backports, bad=failing))
    # The user knows of the releases before the good end. A series beyond it may come as a surprise.
    start = bisection.good if bisection.good is not None else min(map(axis.values.index, passed), default=0)
    later = (one for one in not_run if axis.values.index(one) > min(start, bisection.bad))
    majors = {Version(one).major for one in later} - {Version(one).major for one in passed}
    if majors:
        series = [f"{major}.x" for major in sorted(majors)]
        remarks.append(Remark(Topic.SERIES_NOT_RUN, way=requirement, series=series))
    return tuple(remarks)
