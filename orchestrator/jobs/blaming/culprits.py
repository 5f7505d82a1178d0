"""Between a passing and a failing environment: the culprits, their first bad releases, and a way out."""

from collections.abc import Set
from dataclasses import dataclass, replace

from orchestrator.jobs.bisecting.changes import changes
from orchestrator.jobs.bisecting.findings import held
from orchestrator.jobs.bisecting.mixes import VARIABLE, Mixes
from orchestrator.jobs.blaming.culprit_release import bisect_releases
from orchestrator.jobs.blaming.repair import Repair, repair
from orchestrator.model.finding import Culprit, Finding, Mark, Step, Verdict
from orchestrator.model.lock import moves
from orchestrator.model.machine import Machine
from orchestrator.model.phrases import counted, listed
from orchestrator.model.probe import Probe
from orchestrator.runner.runner import Runner
from orchestrator.search.minimise import Minimal, minimise


@dataclass(frozen=True)
class _Traced:
    """A culprit, followed as far as its releases go."""

    culprit: Culprit
    passing: str | None
    """The value nearest to the bad one that passes."""
    pair: tuple[Probe, Probe]
    """The nearest passing and failing runs."""
    steps: tuple[Step, ...]
    notes: tuple[str, ...]
    incomplete: bool


def find_culprits(runner: Runner, machine: Machine, mixes: Mixes, finding: Finding) -> Finding:
    """Fills in a finding whose two ends have been run."""
    finding = replace(
        finding,
        signature=mixes.target,
        good_probe=mixes.probes[0].id,
        bad_probe=mixes.probes[1].id,
        moved=moves(*mixes.locks),
        held=held(*mixes.locks),
    )
    runner.note(f"The two environments have {counted(len(mixes.differences), 'difference')}.")
    minimal = minimise(mixes.ranked(), mixes.test, mixes.close)
    doubt = _doubt(mixes, minimal)
    finding = replace(finding, steps=(*finding.steps, *mixes.steps))
    if doubt:
        return replace(finding, reason=doubt, incomplete=mixes.errors)

    traced = [_trace(runner, machine, mixes, minimal, group) for group in minimal.culprits]
    names = [one.culprit.name for one in traced]
    notes = [note for one in traced for note in (*one.notes, *_origin(mixes, one.culprit))]
    # Of packages that only move together, the one that is named is a guess until a release bears it out.
    guessed = any(
        len(group) > 1 and not one.culprit.first_bad
        for group, one in zip(minimal.culprits, traced, strict=True)
    )
    if minimal.unclear:
        notes.append(f"{_names(minimal.unclear)} may be culprits too: no mix without them could be judged.")
    found = {(one.path, one.function): one for each in traced for one in changes(runner, *each.pair)}
    finding = replace(
        finding,
        result=Verdict.RANGE if minimal.unclear or guessed else Verdict.FOUND,
        incomplete=any(one.incomplete for one in traced)
        or (mixes.errors and len(minimal.items) > len(names)),
        culprit=_plain(names[0]),
        culprits=tuple(replace(one.culprit, name=_plain(one.culprit.name)) for one in traced),
        companions=tuple(map(_plain, sorted(minimal.items.difference(names, minimal.unclear)))),
        steps=(*finding.steps, *(step for one in traced for step in one.steps)),
        changes=tuple(found.values()),
        notes=(*finding.notes, *notes),
    )
    return _with_way_out(finding, repair(runner, mixes, {one.culprit.name: one.passing for one in traced}))


def _doubt(mixes: Mixes, minimal: Minimal[str]) -> str | None:
    """Why no culprit can be named. Each deciding mix is run twice more."""
    mix = minimal.items
    hoped = [(mix, Mark.BAD), *((mix.difference(group), Mark.GOOD) for group in minimal.culprits)]
    steady = all(mixes.holds(*one) for one in hoped)
    if mixes.errors and not (steady and all(len(group) == 1 for group in minimal.culprits)):
        return "A probe that the search needs ended in an error."
    if not steady:
        return "The same environment gave different results, so the failure may be flaky."
    if not minimal.culprits:
        return f"The failure needs some of {_names(mix)}, and no mix of them could be judged."
    return None


def _trace(
    runner: Runner, machine: Machine, mixes: Mixes, minimal: Minimal[str], group: tuple[str, ...]
) -> _Traced:
    mix = minimal.items
    others = [name for one in minimal.culprits if one != group for name in one]

    def bisect(name: str) -> list[Finding]:
        culprit = mixes.differences[name]
        return bisect_releases(runner, machine, mixes, mix, culprit, others=others, tied=len(group) > 1)

    name = mixes.leader(group)
    attempts = bisect(name)
    # Two neighbouring releases can often be crossed where the far ends could not.
    if attempts and attempts[-1].result.answered and attempts[-1].culprit in set(group) - {name}:
        name = attempts[-1].culprit or name
        attempts += bisect(name)
    culprit = mixes.differences[name]
    traced = _Traced(
        culprit,
        culprit.good,
        (mixes.probe(mix.difference(group)), mixes.probe(mix)),
        tuple(replace(step, value=f"{one.axis} {step.value}") for one in attempts for step in one.steps),
        (f"{_names(group)} could only be moved together, so any of them may hold the cause.",)
        * (len(group) > 1),
        bool(attempts) and attempts[-1].incomplete,
    )
    return _narrowed(runner, traced, attempts[-1]) if attempts and attempts[-1].axis == name else traced


def _narrowed(runner: Runner, traced: _Traced, release: Finding) -> _Traced:
    name = traced.culprit.name
    if not (release.result.answered and release.good_probe and release.bad_probe):
        why = release.reason or "The releases between fail in another way."
        return replace(traced, notes=(*traced.notes, f"No first bad release of {name} was found: {why}"))
    passing, failing = (
        (release.last_good, release.first_bad)
        if release.first_bad
        else (release.first_fixed, release.last_bad)
    )
    traced = replace(traced, passing=passing)
    if release.result is Verdict.RANGE:
        note = f"{name} passes at {passing} and fails at {failing}; {listed(release.untested)} could not be judged."
        return replace(traced, notes=(*traced.notes, note))
    if release.culprit != name:
        cause = (
            f"{release.culprit} moves with it and is the cause" if release.culprit else "others move with it"
        )
        return replace(
            traced, notes=(*traced.notes, f"The failure appears with {name} {failing}, but {cause}.")
        )
    pair = runner.store.probe(release.good_probe), runner.store.probe(release.bad_probe)
    alone = all(move.name == name for move in release.moved) or any(
        step.value == name and step.mark is Mark.BAD for step in release.steps
    )
    notes = () if alone else traced.notes
    return replace(traced, culprit=replace(traced.culprit, first_bad=failing), pair=pair, notes=notes)


def _origin(mixes: Mixes, culprit: Culprit) -> list[str]:
    """Why a package came or went, as nobody may have asked for that."""
    before, after = mixes.dependants(culprit.name)
    if culprit.bad is None and before and not after:
        return [f"{culprit.name} used to come with {listed(before)}, and nothing requires it now."]
    if culprit.good is None and after:
        return [f"{culprit.name} comes with {listed(after)}."]
    return []


def _with_way_out(finding: Finding, way: Repair | None) -> Finding:
    if not way:
        return finding.noted("No change to the bad environment was found that passes.")
    also = f"The bad environment has another problem: it passes only with {_names(way.beyond)} put back too."
    clashes = [
        f"Your own {line} does not allow {pin}. Loosen it to take the way out." for line, pin in way.forbidden
    ]
    return replace(
        finding,
        constraints=way.constraints,
        constraint=way.constraints[0] if len(way.constraints) == 1 and not way.actions else None,
        ways_out=(listed(way.steps),),
        steps=(*finding.steps, Step("way out", way.probe.id, Mark.GOOD, "way out")),
        notes=(*finding.notes, *([also] if way.beyond else []), *clashes),
    )


def _plain(name: str) -> str:
    return name.removeprefix(VARIABLE)


def _names(names: Set[str] | tuple[str, ...]) -> str:
    return listed(sorted(map(_plain, names)))
