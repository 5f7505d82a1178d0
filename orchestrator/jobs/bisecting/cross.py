"""Which package did it, when more than the suspect differs across a boundary."""

from dataclasses import replace

from orchestrator.jobs.bisecting.mixes import Mixes
from orchestrator.model.finding import Finding, Mark
from orchestrator.model.phrases import listed
from orchestrator.search.minimise import minimise


def cross(finding: Finding, mixes: Mixes) -> Finding:
    """Sets `culprit`, which stays None if the crossing cannot tell."""
    assert finding.axis
    suspect = "torch" if finding.axis == "cuda" else finding.axis
    if mixes.differences.keys() <= {suspect} or suspect not in mixes.differences:
        return replace(finding, culprit=finding.axis)
    if finding.confidence is not None:
        return finding.noted(
            "Other packages differ too, and a flaky failure cannot be crossed. Pin them with --with."
        )
    culprit, note = _culprit(suspect, mixes)
    finding = finding.noted(note)
    return replace(
        finding,
        culprit=finding.axis if culprit == suspect else culprit,
        steps=(*finding.steps, *mixes.steps),
        incomplete=finding.incomplete or (culprit is None and mixes.errors),
    )


def _culprit(suspect: str, mixes: Mixes) -> tuple[str | None, str]:
    if mixes.test({suspect}) is Mark.BAD:
        return suspect, f"Other packages differ too, but moving {suspect} alone gives the failure."
    minimal = minimise(mixes.differences, mixes.test, mixes.bundle, [suspect, *mixes.suspects()])
    pinned = _pinned_by(suspect, mixes)
    leaders = [
        suspect if suspect in group or set(group) <= pinned else mixes.leader(group)
        for group in minimal.culprits
    ]
    if suspect in leaders:
        others = [name for name in minimal.items if name != suspect]
        company = f"together with {listed(sorted(others))}" if others else "alone"
        return suspect, f"Other packages differ too. The failure needs {suspect} to move, {company}."
    if not leaders or suspect in minimal.unclear or not mixes.holds(minimal.items, Mark.BAD):
        return (
            None,
            "Other packages differ too, and crossing the two locks could not tell which is responsible.",
        )
    return leaders[
        0
    ], f"Crossing the two locks shows that moving {listed(leaders)} gives the failure without {suspect}."


def _pinned_by(suspect: str, mixes: Mixes) -> set[str]:
    """Parts of the suspect, such as torch's CUDA libraries, which nobody can choose apart from it."""
    return {name for name in mixes.bundle({suspect}) if all(lock.get(name) for lock in mixes.locks)}
