"""Naming the package that broke a case, from a good and a bad environment."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.jobs.bisecting.bisect import Answer
from orchestrator.jobs.bisecting.hints import hints
from orchestrator.jobs.bisecting.hollow import weighed
from orchestrator.jobs.bisecting.mixes import Mixes, mark_of
from orchestrator.jobs.blaming.culprits import find_culprits
from orchestrator.jobs.blaming.rebuild import Reading
from orchestrator.jobs.blaming.sides import Side, sides, with_setuptools
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding, Mark, Step, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.runner import Runner, searching
from orchestrator.runner.settings import Settings
from orchestrator.store.store import new_id

_LACKS_SETUPTOOLS = re.compile(r"No module named '(pkg_resources|setuptools)'")


def blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Each side is a date, the path of a freeze, a lock or an environment, an image, or a probe's id."""
    base = Cell(case, dict(held or {}))
    with searching(base, settings) as (runner, machine):
        finding = _blame(runner, machine, *sides(runner, machine, base, good, bad))
        runner.store.add_finding(finding)
        return Answer(finding, runner.probes, runner.set_aside)


def preview_blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Preview:
    """Resolve both sides, and install nothing."""
    base = Cell(case, dict(held or {}))
    with searching(base, settings) as (runner, machine):
        both = sides(runner, machine, base, good, bad)
        for note in (one for side in both for one in (*side.notes, side.readings[0].note) if one):
            runner.note(note)
        return preview(runner, [side.cell for side in both])


def between(runner: Runner, machine: Machine, good: Cell, bad: Cell) -> Finding:
    return _blame(runner, machine, Side([Reading(good)]), Side([Reading(bad)]))


def _blame(runner: Runner, machine: Machine, good: Side, bad: Side) -> Finding:
    case = bad.cell.case
    finding = Finding(new_id(), case.name, Verdict.INCONCLUSIVE, datetime.now(UTC))
    original = _in_original(runner, bad) if bad.original else None
    if original and not _fails(original, case):
        return _unanswered(
            replace(finding, notes=good.notes + bad.notes), original, "The bad environment itself"
        )
    first = runner.each(runner.probe, [good.cell, bad.cell])[0]
    if _LACKS_SETUPTOOLS.search(first.summary):
        good, bad = with_setuptools(runner, good, bad) or (good, bad)

    def reproduces(probe: Probe) -> bool:
        like = original.signature if original else None
        return mark_of(probe, like, case.expect) is Mark.BAD if like else _fails(probe, case)

    ends = _end(runner, good, lambda probe: probe.outcome is Outcome.PASS), _end(runner, bad, reproduces)
    (before, passing), (after, failing) = ends
    finding = replace(
        finding,
        notes=tuple(filter(None, [*good.notes, before.note, *bad.notes, after.note])),
        steps=tuple(
            Step(name, probe.id, _mark(probe, reproduces), "ends")
            for name, probe in (("good", passing), ("bad", failing))
        ),
    )
    if not reproduces(failing):
        if original and failing.outcome is not Outcome.ERROR:
            finding = replace(finding, signature=original.signature, bad_probe=original.id)
            return replace(finding, reason=_not_rebuilt(bad, failing))
        swapped = failing.outcome is Outcome.PASS and _fails(passing, case)
        hint = ("The good one fails: they may be the wrong way round.",) * swapped
        return _unanswered(replace(finding, notes=hint + finding.notes), failing, "The bad environment")
    assert failing.signature
    finding = replace(finding, signature=failing.signature, bad_probe=failing.id)
    passing = weighed(runner.store, passing, failing.signature)
    if passing.outcome is not Outcome.PASS:
        finding = finding.noted(*hints(case, None, [passing]))
        if good.original and passing.outcome.measured and _in_original(runner, good).outcome is Outcome.PASS:
            return replace(finding, reason=_not_rebuilt(good, passing))
        if mark_of(passing, failing.signature, case.expect) is Mark.BAD:
            return replace(finding, result=Verdict.NO_GOOD_VERSION, reason=_both_fail(good))
        return _unanswered(finding, passing, "The good environment")
    mixes = Mixes(runner, (before.cell, passing), (after.cell, failing))
    if not mixes.differences or passing.repeat or failing.repeat:
        return replace(
            finding, reason="The same environment gave different results, so the failure is flaky."
        )
    return find_culprits(runner, machine, mixes, finding)


def _end(runner: Runner, side: Side, hoped: Callable[[Probe], bool]) -> tuple[Reading, Probe]:
    """The first reading that does as the user says. If none does, the likeliest is run again."""
    for reading in side.readings:
        if hoped(probe := runner.probe(reading.cell)) or probe.outcome is Outcome.ERROR:
            return reading, probe
    probe = runner.probe(side.cell)
    return side.readings[0], runner.probe(side.cell, 1) if probe.outcome.measured else probe


def _mark(probe: Probe, reproduces: Callable[[Probe], bool]) -> Mark:
    return Mark.GOOD if probe.outcome is Outcome.PASS else Mark.BAD if reproduces(probe) else Mark.UNKNOWN


def _not_rebuilt(side: Side, copy: Probe) -> str:
    name = side.cell.values["env"]
    does = "passes" if copy.outcome is Outcome.PASS else f"does not ({copy.summary.rstrip('.')})"
    gaps = " ".join(side.unavailable) or (
        "Every package was rebuilt, so look for edited files, variables or system libraries."
    )
    return f"The {name} environment itself {'passes' if name == 'good' else 'fails'}, but our copy of it {does}. {gaps}"


def _both_fail(good: Side) -> str:
    unless = ""
    if good.is_date:
        unless = " If the environment that worked was installed before that date, give an earlier one."
    elif good.unavailable or len(good.readings) > 1:
        unless = " But it could be rebuilt only in part: see the notes."
    return (
        "The good environment fails in the same way today, so no package did it. "
        f"Look at the data, the driver or a service.{unless}"
    )


def _in_original(runner: Runner, side: Side) -> Probe:
    if isinstance(side.original, Path):
        return runner.probe_existing(
            side.cell.at("env", f"{side.cell.values['env']} (existing)"), side.original
        )
    case = replace(side.cell.case, requirements=())
    return runner.probe(Cell(case, {"image": str(side.original)}))


def _fails(probe: Probe, case: Case) -> bool:
    found = probe.failure
    return found is not None and (not case.expect or found.matches(case.expect))


def _unanswered(finding: Finding, probe: Probe, subject: str) -> Finding:
    if probe.outcome is Outcome.PASS:
        return replace(finding, result=Verdict.NOT_REPRODUCED, reason=f"{subject} passes.")
    what = "fails in another way" if probe.outcome is Outcome.FAIL else "could not be tested"
    incomplete = probe.outcome in (Outcome.ERROR, Outcome.SKIP)
    return replace(finding, reason=f"{subject} {what}: {probe.summary}", incomplete=incomplete)
