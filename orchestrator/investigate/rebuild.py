"""This turns a description of an environment into the cells that it may stand for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.model.cell import Cell
from orchestrator.model.outcome import Outcome
from orchestrator.model.requirement import merged, name_of
from orchestrator.model.versions import as_version
from orchestrator.runner.axes import ERA
from orchestrator.runner.runner import Runner
from orchestrator.spec.freezes import Freeze


@dataclass(frozen=True)
class Reading:
    """A reading is one way to understand a description."""

    cell: Cell
    assumption: Remark | None = None


def readings(runner: Runner, cell: Cell, freeze: Freeze, pins: dict[str, str]) -> list[Reading]:
    """Return the readings, likeliest first. There are several if a description leaves out packages."""
    name = cell.values["env"]
    lines = merged(freeze.loose, [f"{package}=={version}" for package, version in pins.items()])
    today = with_build(
        runner, replace(cell, variables=freeze.variables, wheels=freeze.wheels, extra=lines), freeze.cuda
    )
    own = [line for line in merged(cell.case.requirements, lines) if line in lines or name_of(line) is None]
    listed = replace(today, extra=(), frozen=tuple(own))
    plan = runner.plan(today)
    if plan.refusal and plan.refusal.outcome is Outcome.UNINSTALLABLE and pins:
        note = Remark(Topic.INSTALLED_AS_LISTED, side=name, conflict=plan.refusal.reason)
        return [Reading(today)] if freeze.loose and not freeze.complete else [Reading(listed, note)]
    added = sorted(plan.lock.versions.keys() - pins.keys()) if plan.lock else []
    if not added:
        return [Reading(today)]

    def filled(as_of: datetime | None) -> Reading:
        when = f"{as_of:%Y-%m-%d}" if as_of else "today"
        note = Remark(Topic.NOT_PINNED, side=name, names=added, when=when)
        return Reading(replace(today, as_of=as_of), note)

    then = era(runner, pins)
    guesses = [filled(day) for day in dict.fromkeys([then, None] if name == "good" else [None, then])]
    # Only of an environment that exists is it certain that what is not listed is not there.
    if freeze.interpreter:
        return [Reading(listed), *guesses]
    return [*guesses, *([Reading(listed)] if freeze.complete else [])]


def available(runner: Runner, freeze: Freeze, other: Freeze | None) -> tuple[dict[str, str], list[Remark]]:
    """Return the pins and the problems. What no index has gets a stand-in, so that its absence is not blamed."""
    names = sorted(freeze.pins.keys() | freeze.unavailable.keys())
    pins, problems = {}, []
    for name, releases in zip(names, runner.each(runner.catalog.releases, names), strict=True):
        offered = {release.version for release in releases}
        listed = freeze.pins.get(name)
        if listed and (as_version(listed) in offered or (name.startswith("torch") and ".dev" in listed)):
            pins[name] = listed
            continue
        stand_in = next((one for one in _stand_ins(name, listed, other) if as_version(one) in offered), None)
        why = freeze.unavailable.get(name, "").rstrip(".") or Remark(Topic.ON_NO_INDEX, version=listed)
        topic = Topic.STANDS_IN if stand_in else Topic.LEFT_OUT
        problems.append(Remark(topic, name=name, why=why, stand_in=stand_in))
        pins |= {name: stand_in} if stand_in else {}
    return pins, problems


def era(runner: Runner, pins: dict[str, str]) -> datetime | None:
    """Return the earliest day on which all of these could be had."""
    dates = [
        release.uploaded
        for name, version in pins.items()
        for release in runner.catalog.releases(name)
        if release.uploaded and release.version == as_version(version)
    ]
    return max(dates) + ERA if dates else None


def with_build(runner: Runner, cell: Cell, build: str | None) -> Cell:
    """Put torch's build on the `cuda` axis, unless the default index serves that build anyway."""
    torch = next((line for line in cell.extra if name_of(line) == "torch"), None)
    if not build or not torch or "cuda" in cell.values:
        return cell
    lock = runner.plan(replace(cell, case=replace(cell.case, requirements=()), extra=(torch,))).lock
    return cell if lock and lock.cuda in (build, None) else cell.at("cuda", build)


def _stand_ins(name: str, listed: str | None, other: Freeze | None) -> Iterator[str]:
    if version := as_version(listed or ""):
        yield version.base_version
    if other and name in other.pins:
        yield other.pins[name]
