"""Between a passing and a failing environment: the culprits, their first bad releases, and a way out."""

from collections.abc import Iterator, Set
from dataclasses import replace

from orchestrator.jobs.axes import axis_for
from orchestrator.jobs.bisection import Bisection, Search, conduct
from orchestrator.jobs.changes import changes
from orchestrator.jobs.findings import held
from orchestrator.jobs.mixes import VARIABLE, Mixes, value_of
from orchestrator.jobs.prober import Prober
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Culprit, Finding, Mark, Step, Verdict
from orchestrator.model.lock import Lock, moves
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import merged
from orchestrator.model.versions import as_version
from orchestrator.report.wording import listed
from orchestrator.search.minimise import minimise


def find_culprits(prober: Prober, machine: Machine, mixes: Mixes, finding: Finding) -> Finding:
    """Fills in a finding whose two ends have been run."""
    finding = replace(
        finding,
        signature=mixes.target,
        good_probe=mixes.probes[0].id,
        bad_probe=mixes.probes[1].id,
        moved=moves(*mixes.locks),
        held=held(*mixes.locks),
    )
    prober.note(f"{len(mixes.differences)} differences lie between the two environments.")
    minimal = minimise(mixes.differences, mixes.test, mixes.close, mixes.suspects())
    mix = minimal.items
    steady = mixes.holds(mix, Mark.BAD) and all(
        mixes.holds(mix - set(group), Mark.GOOD) for group in minimal.culprits
    )
    finding = replace(finding, steps=(*finding.steps, *mixes.steps), incomplete=mixes.errors)
    if not steady:
        return replace(
            finding, reason="The same environment gave different results, so the failure may be flaky."
        )
    if not minimal.culprits:
        return replace(
            finding,
            reason=f"The failure needs some of {listed(sorted(mix))}, and no mix of them could be judged.",
        )
    notes, steps = list(finding.notes), list(finding.steps)
    culprits: list[Culprit] = []
    fallbacks: dict[str, str | None] = {}
    pair = mixes.probe(mix - set(minimal.culprits[0])), mixes.probe(mix)
    for group in minimal.culprits:
        culprit = mixes.differences[mixes.leader(group)]
        if len(group) > 1:
            notes.append(f"{listed(sorted(group))} could only be moved together.")
        if release := _bisect(prober, machine, mixes, mix, culprit, group):
            steps += [replace(step, value=f"{culprit.name} {step.value}") for step in release.steps]
            if release.result is Verdict.FOUND and release.culprit in group:
                culprit = replace(culprit, first_bad=release.first_bad or release.last_bad)
                if not culprits and release.good_probe and release.bad_probe:
                    pair = prober.store.probe(release.good_probe), prober.store.probe(release.bad_probe)
            elif release.untested:
                notes.append(
                    f"{culprit.name} could not be judged at {listed(release.untested)}, where the change lies."
                )
            fallbacks[culprit.name] = release.last_good or release.first_fixed
        culprits.append(culprit)
    if minimal.unclear:
        notes.append(f"{listed(minimal.unclear)} may be culprits too: no mix without them could be judged.")
    way = _way_out(prober, mixes, [(one, fallbacks.get(one.name) or one.good) for one in culprits])
    if way:
        steps.append(Step("way out", way[0].id, Mark.GOOD, "way out"))
    return replace(
        finding,
        result=Verdict.RANGE if minimal.unclear else Verdict.FOUND,
        culprit=culprits[0].name,
        culprits=tuple(replace(one, name=one.name.removeprefix(VARIABLE)) for one in culprits),
        companions=tuple(sorted(mix - {one.name for one in culprits} - set(minimal.unclear))),
        constraints=way[1] if way else (),
        steps=tuple(steps),
        changes=changes(prober, *pair),
        notes=(*notes, *(way[2] if way else ())),
    )


def _bisect(
    prober: Prober, machine: Machine, mixes: Mixes, mix: Set[str], culprit: Culprit, group: tuple[str, ...]
) -> Finding | None:
    """The culprit's releases, in the smallest failing mix."""
    ends = [as_version(value or "") for value in (culprit.good, culprit.bad)]
    if culprit.name.startswith(VARIABLE) or culprit.name == "image" or not (ends[0] and ends[1]):
        return None
    exact = replace(mixes.cell(mix), as_of=None)
    lock = mixes.probe(mix).lock
    assert lock
    names = [end.public for end in ends if end]
    if culprit.name == "python" and ends[0].minor != ends[1].minor:
        names = [name.rpartition(".")[0] for name in names]
    try:
        axis = axis_for(prober, exact, culprit.name, names)
        good, bad = map(axis.index, names)
    except BadInput:
        return None
    if good == bad:
        return None
    prober.note(f"Bisecting {culprit.name} from {names[0]} to {names[1]}.")
    others = [name for name in mix if name not in group and mixes.close({name}).isdisjoint(group)]
    loose = _loosened(exact, lock, [*others])
    found = None
    for base in [exact, loose] if len(group) == 1 else [loose]:
        # One at a time on a small machine, where a second slot saves less than its extra environments cost.
        slots = 1 if prober.fleet.slots <= 2 else None
        found = conduct(
            prober, Bisection(base, axis, good, bad, machine), Search(as_of="today", fix=False), slots
        )
        if found.result is Verdict.FOUND:
            break
    return found


def _loosened(cell: Cell, lock: Lock, pinned: list[str]) -> Cell:
    """The same packages, free to move as far as a change to one of them requires."""
    movable = {dist.name: dist.version for dist in lock.distributions if value_of(dist) == dist.version}
    exact = [line for line in cell.frozen or () if "==" not in line or line.partition("==")[0] in pinned]
    settings = {axis: value for axis, value in cell.values.items() if axis not in cell.packages}
    case = replace(cell.case, requirements=(), constraints=())
    return replace(
        cell, case=case, values=settings, frozen=None, extra=merged(list(movable), exact), prefer=movable
    )


def _way_out(
    prober: Prober, mixes: Mixes, choices: list[tuple[Culprit, str | None]]
) -> tuple[Probe, tuple[str, ...], tuple[str, ...]] | None:
    """The smallest change to the bad environment that passes: its probe, its constraints, and what else it takes."""
    bad, best = mixes.locks[1], None
    for probe in map(prober.probe, _repairs(mixes, choices)):
        if probe.outcome is Outcome.PASS and probe.lock and probe.launch:
            changed = [move for move in moves(bad, probe.lock) if move.name != "cuda"]
            variables = [
                f"unset {one.name[1:]}" if one.good is None else f"set {one.name[1:]}={one.good}"
                for one, _ in choices
                if one.name.startswith(VARIABLE) and probe.launch.variables.get(one.name[1:]) == one.good
            ]
            pins = tuple(
                f"{move.name}=={dist.version}" for move in changed if (dist := probe.lock.get(move.name))
            )
            rest = [
                f"use {move.name} {move.after}" if move.after else f"remove {move.name}"
                for move in changed
                if not probe.lock.get(move.name)
            ]
            other = (
                (f"To make it pass{', also' * bool(pins)}: {listed(rest + variables)}.",)
                if rest or variables
                else ()
            )
            if best is None or len(changed) + len(variables) < best[0]:
                best = len(changed) + len(variables), (probe, pins, other)
            if best[0] <= 1:
                break
    return best[1] if best else None


def _repairs(mixes: Mixes, choices: list[tuple[Culprit, str | None]]) -> Iterator[Cell]:
    everything = mixes.differences.keys()
    for culprit, value in sorted(choices, key=lambda choice: len(mixes.close({choice[0].name}))):
        if value and as_version(value) and mixes.locks[1].get(culprit.name):
            yield _loosened(mixes.cell(everything), mixes.locks[1], []).at(culprit.name, value)
        yield mixes.cell({name for name in everything if culprit.name not in mixes.close({name})})
