"""This assembles the finding of `bounds`, and works out the ranges that would be true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.investigate.context import Tried
from orchestrator.investigate.locked import releases_in
from orchestrator.investigate.undoing import passes
from orchestrator.investigate.which_bounds import Bounded, Judged, Lowest, Range
from orchestrator.model.bounds import Bound, Tested
from orchestrator.model.finding import Finding, Mark, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.specifiers import admits, ordered, specifier
from orchestrator.model.versions import minor_of
from orchestrator.report.findings.parts import steps_of
from orchestrator.store.store import new_id


def bounds_finding(found: Bounded, tried: Sequence[Tried]) -> Finding:
    start, lowest = found.start.probe, found.lowest
    assert start.lock
    bounds = tuple(_bound(one, lowest, start.lock.python) for one in found.ranges)
    unexplained = (
        lowest
        and lowest.result.probe.outcome is Outcome.FAIL
        and not (lowest.undone and lowest.undone.passing)
    )
    return Finding(
        id=new_id(),
        case=start.case,
        result=Verdict.RANGE if unexplained else Verdict.FOUND,
        created=datetime.now(UTC),
        incomplete=any(one.result.probe.outcome is Outcome.ERROR for one in tried),
        steps=steps_of(tried),
        notes=(*_notes(found), f"Where no other is named, the Python was {start.lock.python}."),
        bounds=bounds,
    )


def corrected(
    declared: SpecifierSet, values: Sequence[str], passing: Sequence[str], failing: Sequence[str]
) -> str:
    """Return the range without the releases that fail. It never grows, and it keeps what it can of its own terms."""
    untrue = [version for version in failing if admits(str(declared), version)]
    if not (inside := [version for version in passing if admits(str(declared), version)]):
        return specifier(passing, failing, floor=True, cap=True)
    floor = any(Version(version) < Version(passing[0]) for version in untrue)
    cap = any(Version(version) > Version(passing[-1]) for version in untrue)
    after = values[values.index(passing[-1]) + 1] if cap else None
    # `~=` and `==` stand for a floor and a cap at once, so they are kept beside the new one.
    keep = [str(term) for term in declared if term.operator[0] not in ">" * floor + "<" * cap]
    return specifier(
        inside, failing, floor=floor, cap=cap, below=after if after in failing else None, keep=sorted(keep)
    )


def _bound(found: Range, lowest: Lowest | None, python: str) -> Bound:
    name, declared, values = found.need.name, found.need.specifier, found.values
    passing, failing = found.marked(Mark.GOOD), found.marked(Mark.BAD)

    def tested(mark: Mark) -> tuple[Tested, ...]:
        return tuple(_tested(value, found.judged[value], python) for value in found.marked(mark))

    between = values[values.index(passing[0]) : values.index(passing[-1])]
    bound = Bound(
        name,
        ordered(map(str, declared)),
        tested(Mark.GOOD),
        tested(Mark.BAD),
        tested(Mark.UNKNOWN),
        not_run=tuple(value for value in between if value not in found.judged),
        untrue=tuple(value for value in failing if value in found.allowed),
    )
    raised = lowest.undone.pins.get(name) if lowest and lowest.undone and lowest.undone.passing else None
    if lowest and raised and lowest.result.probe.lock:
        floor = releases_in(lowest.result.probe.lock)[name]
        passing = sorted({raised, *(one for one in passing if Version(one) > Version(raised))}, key=Version)
        failing = [floor, *failing]
        bound = replace(bound, untrue=tuple(sorted({floor, *bound.untrue}, key=Version)))
    return replace(bound, corrected=corrected(declared, values, passing, failing)) if bound.untrue else bound


def _tested(version: str, judged: Judged, usual: str) -> Tested:
    if not judged.result:
        return Tested(version, "It has no wheel for the Pythons that are installed here.")
    probe = judged.result.probe
    python = probe.lock.python if probe.lock else ""
    text = probe.summary
    if judged.mark is Mark.GOOD:
        needs = [f"on Python {minor_of(python)}"] if python != usual else []
        needs += ["with companions of its own time"] if judged.needed_era else []
        needs += ["on a second run, after a failure"] if judged.is_flaky else []
        text = ", ".join(needs)
    elif judged.mark is Mark.UNKNOWN and probe.outcome is Outcome.FAIL:
        text = f"It needs Python {minor_of(python)}, where the project fails with any release."
    return Tested(version, text, python, probe.id)


def _notes(found: Bounded) -> Iterator[str]:
    if not (lowest := found.lowest):
        return
    probe, undone = lowest.result.probe, lowest.undone
    got = releases_in(probe.lock) if probe.lock else lowest.wanted
    together = listed([f"{name} {got[name]}" for name in lowest.wanted if name in got])
    on = f" on Python {minor_of(probe.lock.python)}" if probe.lock else ""
    if passes(lowest.result):
        yield f"The lowest versions pass together{on}: {together}."
    elif probe.outcome is not Outcome.FAIL:
        yield f"The lowest versions could not be run together ({together}): {probe.summary}"
    elif undone and undone.passing:
        pins = listed([f"{name} {version}" for name, version in undone.pins.items()]) or "a second run"
        yield f"The lowest versions pass alone, but together ({together}) they need {pins}: {probe.summary}"
    else:
        yield f"The lowest versions pass alone and fail together ({together}), and no cure was found: {probe.summary}"
    if above := [f"{name} {low}" for name, low in lowest.wanted.items() if got.get(name, low) != low]:
        yield f"{listed(above)} cannot be installed with the other lowest versions."
