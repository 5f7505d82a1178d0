"""Which few packages have to be pinned, and where, for a failing environment to pass in full?

A blame names the culprits. This turns its way out into pins that a resolver accepts beside the project's own
requirements, so that they can go into a lock or a pyproject.toml.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.investigate.between_environments import BlameAnswer, Stopped, between_environments
from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.inquiry import whole_trial
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.sides import Side
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.model.cell import TOOL, Cell
from orchestrator.model.checks import Scope
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock
from orchestrator.search.minimise import grow
from orchestrator.search.oracle import judge_all


@dataclass(frozen=True)
class Undone:
    blame: BlameAnswer
    pins: dict[str, str]
    passing: TrialResult | None
    """This is the run of the failing cell with the pins. It is None if no pins were found that pass."""


@dataclass(frozen=True)
class Pinning:
    """This runs one cell with some of its packages pinned, and always with the whole suite."""

    context: Context
    base: Cell
    whole: Scope
    fits: Callable[[Lock], bool] = lambda lock: True
    """Whether a set may be used at all. A pin replaces the constraints on its package, so they cannot say that."""

    def cell(self, pins: Mapping[str, str]) -> Cell:
        return replace(self.base, values={**self.base.values, **pins})

    @property
    def unpinned(self) -> dict[str, str]:
        lock = self.context.runner.plan(self.base).lock
        return releases_in(lock) if lock else {}

    def versions(self, pins: Mapping[str, str]) -> dict[str, str] | None:
        """Return what these pins resolve to, or None if they conflict."""
        plan = self.context.runner.plan(self.cell(pins))
        return releases_in(plan.lock) if plan.lock and not plan.refusal and self.fits(plan.lock) else None

    def run(self, pins: Mapping[str, str], phase: str, repeat: int = 0) -> Planning[TrialResult]:
        (result,) = yield from self.context.run([whole_trial(self.cell(pins), self.whole, repeat)], phase)
        label = ", ".join(f"{name} {version}" for name, version in pins.items()) or "nothing pinned"
        self.context.steps.append(Tried(label, result, judge_all(result.observation), phase))
        return result

    def passing(self, pins: Mapping[str, str], phase: str) -> Planning[TrialResult | None]:
        result = (yield from self.run(pins, phase)) if self.versions(pins) is not None else None
        return result if result and passes(result) else None


def passes(result: TrialResult) -> bool:
    return judge_all(result.observation) is Mark.GOOD


def undo(good: TrialResult, pinning: Pinning) -> Planning[Undone]:
    """Pin as few packages of the failing cell as will make it pass."""
    context = pinning.context
    sides = (Side([Reading(cell)]) for cell in (good.cell, pinning.base))
    blame = yield from between_environments(context, *sides)
    assert good.probe.lock
    before, after = releases_in(good.probe.lock), pinning.unpinned
    found = None if isinstance(blame.found, Stopped) else blame.found
    answers = [one.answer for one in (*found.failures, *found.obstacles) if one.answer] if found else []
    culprits = [traced.culprit.name for answer in answers for traced in answer.traced]

    pins = {}
    for build in blame.builds:
        # A lock cannot pin a build tool, so the package that it broke stays where it was.
        name, version = build.pin
        name = build.culprit.builds or name
        pins[name] = before.get(name, "") if build.pin[0].startswith(TOOL) else version
    if found and found.way_out and (mended := found.way_out.probe.lock):
        pins |= releases_in(mended)
    pins = {
        name: version for name, version in pins.items() if version and after.get(name, version) != version
    }
    if not (result := (yield from pinning.passing(pins, "way out"))):
        moved = [name for name in before if after.get(name, before[name]) != before[name]]
        order = [name for name in dict.fromkeys([*culprits, *pins, *moved]) if name in moved]
        context.tell(Remark(Topic.PUTTING_MORE_BACK))
        pins, result = yield from _put_back(pinning, {name: before[name] for name in order})
    for name in [name for name in pins if name not in culprits] if result else ():
        fewer = {other: version for other, version in pins.items() if other != name}
        if also := (yield from pinning.passing(fewer, "way out")):
            pins, result = fewer, also
    return Undone(blame, pins, result)


def _put_back(
    pinning: Pinning, old: Mapping[str, str]
) -> Planning[tuple[dict[str, str], TrialResult | None]]:
    """Put as few packages as will do back to where they passed. The likeliest come first."""

    def pins(names: frozenset[str]) -> dict[str, str]:
        return {name: version for name, version in old.items() if name in names}

    def enough(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        answers = []
        for names in batch:
            answers.append((yield from pinning.passing(pins(names), "way out")) is not None)
        return answers

    needed = pins((yield from grow(list(old), enough)))
    return needed, (yield from pinning.passing(needed, "way out"))
