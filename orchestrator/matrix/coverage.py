"""Decide whether a finding that was made for one cell also explains another."""

from collections.abc import Iterable

from packaging.version import Version

from orchestrator.matrix.compare import Shift
from orchestrator.model.finding import Finding
from orchestrator.model.lock import Move
from orchestrator.model.run import Entry
from orchestrator.model.versions import as_version


def finding_for(shift: Shift, findings: Iterable[Finding], *, is_new: bool) -> Finding | None:
    """Return the first of these findings that is about a cell. One without an answer is only about its own case."""
    for finding in findings:
        applies = finding.result.answered or (is_new and finding.case == shift.after.case)
        if applies and explains(finding, shift, is_new=is_new):
            return finding
    return None


def explains(finding: Finding, shift: Shift, *, is_new: bool = True) -> bool:
    """Return whether a cell has the finding's failure, and has the releases that the finding blames for it.

    If the failure is new, those packages must also be what moved since the cell or its neighbour passed.
    """
    probe, blamed = shift.after.probe, _blamed(finding)
    if not (probe and _may_share_cause(shift.after, finding.case, finding.explains) and (is_new or blamed)):
        return False
    versions = probe.lock.versions if probe.lock else {}
    earlier = shift.neighbour or shift.before
    moves = {move.name: move for move in shift.moves}
    for move, first_bad in blamed.items():
        boundary, now = as_version(first_bad or ""), as_version(versions.get(move.name, ""))
        if is_new and earlier and earlier.measured:
            before = as_version(moves[move.name].before or "") if move.name in moves else None
            fits = move.name in moves and not (
                before and boundary and now and not _crosses(before, boundary, now)
            )
        else:
            fits = boundary <= now if boundary and now else versions.get(move.name) == move.after
        if not fits:
            return False
    return True


def _may_share_cause(entry: Entry, case: str, mark: str | None) -> bool:
    """Return whether a cell fails in the way that a cell of this case did.

    Two cases that exit with 1, time out or fail an `assert` of their own look alike, whatever the cause. So across
    cases only an exception from inside an installed package counts.
    """
    failure = entry.failure
    if entry.mark != mark:
        return False
    return entry.case == case or not failure or bool(failure.frames and failure.frames[-1].distribution)


def _blamed(finding: Finding) -> dict[Move, str | None]:
    """Return each part of a lock that the finding blames, with its first bad release if that is known."""
    blamed = {culprit.name: culprit.first_bad for culprit in finding.culprits}
    if finding.culprit:
        blamed.setdefault(finding.culprit, finding.first_bad if finding.culprit == finding.axis else None)
    return {move: blamed[move.name] for move in finding.moved if move.name in blamed}


def _crosses(before: Version, boundary: Version, now: Version) -> bool:
    return before < boundary <= now or now <= boundary < before
