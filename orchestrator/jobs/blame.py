"""Naming the package that broke a case, from a good and a bad environment."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.jobs.bisect import Answer
from orchestrator.jobs.culprits import find_culprits
from orchestrator.jobs.mixes import Mixes, mark_of
from orchestrator.jobs.preview import Preview, preview
from orchestrator.jobs.prober import Prober, open_prober
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.sides import Side, sides
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding, Mark, Step, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.store.store import new_id


def blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Answer:
    """Each side is a date, the path of a freeze, a lock or an environment, an image, or a probe's id."""
    with open_prober(settings or Settings(), [case]) as prober, prober.on_one_kind(case) as machine:
        finding = _blame(prober, machine, *sides(prober, machine, Cell(case, dict(held or {})), good, bad))
        prober.store.add_finding(finding)
        return Answer(finding, prober.probes)


def preview_blame(
    case: Case,
    good: str,
    bad: str = "today",
    *,
    held: Mapping[str, str] | None = None,
    settings: Settings | None = None,
) -> Preview:
    """Resolve both sides, and install nothing."""
    with open_prober(settings or Settings(), [case]) as prober, prober.on_one_kind(case) as machine:
        both = sides(prober, machine, Cell(case, dict(held or {})), good, bad)
        return preview(prober, [side.cell for side in both])


def between(prober: Prober, machine: Machine, good: Cell, bad: Cell) -> Finding:
    return _blame(prober, machine, Side(good), Side(bad))


def _blame(prober: Prober, machine: Machine, good: Side, bad: Side) -> Finding:
    case = bad.cell.case
    finding = Finding(
        new_id(), case.name, Verdict.INCONCLUSIVE, datetime.now(UTC), notes=good.notes + bad.notes
    )
    original = _in_original(prober, bad) if bad.original else None
    if original and not _fails(original, case):
        return _unanswered(finding, original, "The bad environment itself")
    passing, failing = prober.each(prober.probe, [good.cell, bad.cell])
    cell = bad.cell

    def reproduces(probe: Probe) -> bool:
        like = original.signature if original else None
        return mark_of(probe, like, case.expect) is Mark.BAD if like else _fails(probe, case)

    if not reproduces(failing) and bad.exact and reproduces(as_listed := prober.probe(bad.exact)):
        cell, failing = bad.exact, as_listed
    if not reproduces(failing) and failing.outcome.measured:
        failing = prober.probe(cell, 1)
    marks = [
        Mark.GOOD if one.outcome is Outcome.PASS else Mark.BAD if reproduces(one) else Mark.UNKNOWN
        for one in (passing, failing)
    ]
    finding = replace(
        finding, steps=(Step("good", passing.id, marks[0], "ends"), Step("bad", failing.id, marks[1], "ends"))
    )
    if not reproduces(failing):
        if original and failing.outcome.measured:
            missing = (
                " ".join(bad.unavailable)
                or "Every package was rebuilt, so look for edited files or system libraries."
            )
            reason = f"The failure shows in the bad environment itself, but not in our copy of it. {missing}"
            return replace(finding, reason=reason, signature=original.signature, bad_probe=original.id)
        return _unanswered(finding, failing, "The bad environment")
    assert failing.signature
    if passing.outcome is Outcome.FAIL:
        passing = prober.probe(good.cell, 1)
    finding = replace(finding, signature=failing.signature, bad_probe=failing.id)
    if mark_of(passing, failing.signature, case.expect) is Mark.BAD:
        reason = (
            "The good environment fails in the same way today, so no package did it. "
            "Look at the data, the driver or a service."
        )
        return replace(finding, result=Verdict.NO_GOOD_VERSION, reason=reason)
    if passing.outcome is not Outcome.PASS:
        return _unanswered(finding, passing, "The good environment")
    mixes = Mixes(prober, (good.cell, passing), (cell, failing))
    if not mixes.differences or passing.repeat or failing.repeat:
        return replace(
            finding, reason="The same environment both passed and failed, so the failure is flaky."
        )
    return find_culprits(prober, machine, mixes, finding)


def _in_original(prober: Prober, side: Side) -> Probe:
    if isinstance(side.original, Path):
        return prober.probe_existing(side.cell.at("env", "existing"), side.original)
    case = replace(side.cell.case, requirements=())
    return prober.probe(Cell(case, {"image": str(side.original)}))


def _fails(probe: Probe, case: Case) -> bool:
    found = probe.signature if probe.outcome is Outcome.FAIL else None
    return found is not None and (not case.expect or found.matches(case.expect))


def _unanswered(finding: Finding, probe: Probe, subject: str) -> Finding:
    if probe.outcome is Outcome.PASS:
        return replace(finding, result=Verdict.NOT_REPRODUCED, reason=f"{subject} passes.")
    what = "fails in another way" if probe.outcome is Outcome.FAIL else "could not be tested"
    incomplete = probe.outcome in (Outcome.ERROR, Outcome.SKIP)
    return replace(finding, reason=f"{subject} {what}: {probe.summary}", incomplete=incomplete)
