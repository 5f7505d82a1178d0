"""With which set of packages does a project pass? A search for its bounds has to start from one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from orchestrator.investigate.context import Context
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.investigate.undoing import passes
from orchestrator.model.cell import Cell
from orchestrator.runner.axes import Axis

MOST_STARTS = 24


def passing_start(
    context: Context, base: Cell, lock: Mapping[str, str], needs: Sequence[tuple[Requirement, Axis]]
) -> Planning[TrialResult | None]:
    """Go back from the newest versions, which have failed, until a set passes."""
    context.tell(Remark(Topic.SEEKING_START))
    seen = {result.probe.lock.digest for result in context.results if result.probe.lock}
    for cell in _candidates(base, lock, needs):
        found = context.runner.plan(cell).lock
        if found and found.digest not in seen and len(seen) < MOST_STARTS:
            seen.add(found.digest)
            (result,) = yield from context.run([Trial(cell)], "gallop")
            if passes(result):
                return result
    return None


def _candidates(
    base: Cell, lock: Mapping[str, str], needs: Sequence[tuple[Requirement, Axis]]
) -> Iterator[Cell]:
    if lock:
        yield replace(base.at("env", "locked"), prefer=dict(lock))
    allowed = {
        need.name: [
            value for value in reversed(axis.values) if value in need.specifier and value not in axis.yanked
        ]
        for need, axis in needs
    }
    eras = {axis.eras[value] for need, axis in needs for value in allowed[need.name] if value in axis.eras}
    days, steps = sorted(eras, reverse=True), [2**power for power in range(8)]
    for step in (0, *steps):
        for day in days[min(step, len(days) - 1) :][:1]:
            yield replace(base.at("env", f"{day:%Y-%m-%d}"), as_of=day)
    for step in steps:
        back = {name: values[min(step, len(values) - 1)] for name, values in allowed.items() if values}
        for some in (back, *({name: value} for name, value in back.items())):
            yield replace(base.at("env", f"{step} back"), prefer=some)
