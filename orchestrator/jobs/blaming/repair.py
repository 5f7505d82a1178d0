"""The smallest change to a bad environment that makes it pass."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement

from orchestrator.jobs.bisecting.mixes import VARIABLE, Mixes, loosened, value_of
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock, moves
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import name_of
from orchestrator.model.versions import as_version
from orchestrator.runner.runner import Runner
from orchestrator.search.minimise import grow


@dataclass(frozen=True)
class Repair:
    probe: Probe
    """It passed."""
    constraints: tuple[str, ...]
    actions: tuple[str, ...]
    """What a constraints file cannot say, such as `remove six`."""
    beyond: tuple[str, ...] = ()
    """Differences that had to be put back as well, though no culprit needs that."""
    forbidden: tuple[tuple[str, str], ...] = ()
    """Each of the user's own requirements that it goes against, with the package and version that does."""

    @property
    def steps(self) -> list[str]:
        return [*(line for line in self.constraints if f"install {line}" not in self.actions), *self.actions]


def repair(runner: Runner, mixes: Mixes, passing: Mapping[str, str | None]) -> Repair | None:
    """`passing` has each culprit, with the release nearest to the bad one that is known to pass."""
    everything, bad = mixes.differences.keys(), mixes.locks[1]
    plans = [plan for plan in runner.each(runner.plan, _candidates(mixes, passing)) if plan.lock]
    for plan in sorted(plans, key=lambda plan: len(moves(bad, plan.lock or bad))):
        if (probe := runner.run(plan)).outcome is Outcome.PASS:
            return _described(mixes, plan.cell, probe)

    runner.note("Putting a culprit back is not enough. Looking for what else is in the way.")
    order = list(dict.fromkeys([*passing, *mixes.ranked()]))
    undone = grow(order, lambda some: mixes.test(everything - mixes.close_backwards(some)) is Mark.GOOD)
    rest = everything - mixes.close_backwards(undone)
    if (probe := mixes.probe(rest)).outcome is not Outcome.PASS:
        return None
    return _described(mixes, mixes.cell(rest), probe, tuple(sorted(undone - passing.keys())))


def _candidates(mixes: Mixes, passing: Mapping[str, str | None]) -> Iterator[Cell]:
    """Of two that change as much, the earlier is preferred."""
    everything, bad = mixes.differences.keys(), mixes.locks[1]
    for name, value in passing.items():
        if value and as_version(value) and bad.get(name):
            yield loosened(mixes.cell(everything), bad).at(name, value)
    for name in passing:
        yield mixes.cell(everything - mixes.close_backwards({name}))


def _described(mixes: Mixes, cell: Cell, probe: Probe, beyond: tuple[str, ...] = ()) -> Repair:
    assert probe.lock
    constraints, actions = _package_changes(mixes.locks[1], probe.lock)
    for name, difference in mixes.differences.items():
        variable = name.removeprefix(VARIABLE)
        if variable != name and (value := cell.variables.get(variable)) != difference.bad:
            actions.append(f"unset {variable}" if value is None else f"set {variable}={value}")
    case = mixes.cells[1].case
    forbidden = _forbidden((*case.requirements, *case.constraints), mixes.locks[1], probe.lock)
    return Repair(probe, tuple(constraints), tuple(actions), beyond, tuple(forbidden))


def _forbidden(lines: Iterable[str], bad: Lock, mended: Lock) -> Iterator[tuple[str, str]]:
    for line in lines:
        name = name_of(line) or ""
        before, after = (as_version(lock.versions.get(name, "")) for lock in (bad, mended))
        if before and after:
            bounds = Requirement(line).specifier
            if bounds.contains(before, prereleases=True) and not bounds.contains(after, prereleases=True):
                yield line, f"{name} {after}"


def _package_changes(bad: Lock, mended: Lock) -> tuple[list[str], list[str]]:
    constraints, actions = [], []
    for move in moves(bad, mended):
        dist, before = mended.get(move.name), bad.get(move.name)
        if move.name in ("python", "image", "cuda"):
            actions += [f"use {move.name.replace('python', 'Python')} {move.after}"] if move.after else []
        elif not dist:
            actions += [f"remove {move.name}"] if before else []
        elif dist.kind == "git":
            constraints.append(f"{dist.name} @ {dist.url}")
        elif value_of(dist) != dist.version or (before and before.version == dist.version):
            actions.append(f"install {dist.filename or dist.name}")
        else:
            constraints.append(f"{dist.name}=={dist.version}")
            # A constraint installs nothing.
            actions += [] if before else [f"install {constraints[-1]}"]
    return constraints, actions
