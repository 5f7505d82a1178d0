"""Decide which findings explain a cell's failures, and what the cells add to a finding."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.version import Version

from orchestrator.matrix.compare import Shift
from orchestrator.model.events import Note
from orchestrator.model.finding import ExplainedFailure, Finding
from orchestrator.model.lock import Move
from orchestrator.model.normalise import normalise
from orchestrator.model.observation import WHOLE_RUN
from orchestrator.model.phrases import first_few
from orchestrator.model.requirement import name_of
from orchestrator.model.run import Entry
from orchestrator.model.versions import as_version


@dataclass(frozen=True)
class Explanation:
    finding: Finding
    cause: ExplainedFailure | None = None
    """Where a test is explained, the finding's answer for it."""


def lines_of(entry: Entry) -> Collection[str]:
    """Return the `line` of each of a cell's failures."""
    return entry.failure.tests if entry.failure and entry.failure.tests else [WHOLE_RUN]


def new_lines_of(shift: Shift) -> Collection[str]:
    return shift.new.intersection(lines_of(shift.after)) or lines_of(shift.after)


def explanations(
    shift: Shift, lines: Collection[str], findings: Iterable[Finding], *, is_new: bool
) -> dict[str, Explanation]:
    """Return the first finding about each of these failures of a cell. Those of its own case come before others."""
    found: dict[str, Explanation] = {}
    for finding in sorted(findings, key=lambda finding: finding.case != shift.after.case):
        for covered, cause in _covered(finding, shift, set(lines) - found.keys(), is_new=is_new):
            found |= dict.fromkeys(covered, Explanation(finding, cause))
    return found


def is_explained(shift: Shift, findings: Collection[Finding]) -> bool:
    """Return whether a cell with a new failure needs no search beside those that gave these findings."""
    lines = new_lines_of(shift)
    return len(explanations(shift, lines, findings, is_new=True)) == len(lines) or any(
        _is_alike(shift.after, finding) and _fits(shift, _blamed(finding), is_new=True)
        for finding in findings
    )


def with_results(finding: Finding, entries: Iterable[Entry]) -> Finding:
    """Return a finding that does not call a release `not run` if one of these cells of its case ran it."""
    if not finding.not_run:
        return finding
    set_aside = tuple(f"{normalise(test)}: " for test in finding.already_failing)
    names = {way: name_of(way) or "" for way in finding.not_run}
    passes: dict[tuple[str, str | None], bool] = defaultdict(bool)
    for entry in entries:
        if entry.case == finding.case and entry.measured and entry.probe and entry.probe.lock:
            is_fine = not entry.failure or all(line.startswith(set_aside) for line in lines_of(entry))
            for name in names.values():
                passes[name, entry.probe.lock.versions.get(name)] |= is_fine
    not_run = {}
    for way, values in finding.not_run.items():
        if failing := [value for value in values if passes.get((names[way], value)) is False]:
            text = f"{way} also allows {first_few(failing)}, with which this case fails in the matrix."
            finding = finding.noted(Note(text, "way_out_fails_in_matrix"))
        if left := tuple(value for value in values if (names[way], value) not in passes):
            not_run[way] = left
    return replace(finding, not_run=not_run)


def _covered(
    finding: Finding, shift: Shift, lines: set[str], *, is_new: bool
) -> Iterator[tuple[set[str], ExplainedFailure | None]]:
    """Yield the lines that each cause is about. A search with no answer is only about the failure that began it."""
    entry = shift.after
    is_alike, is_own = _is_alike(entry, finding), finding.case == entry.case
    began_it = is_new and is_alike and is_own
    causes = [cause for cause in finding.failures if cause.signature.tests]
    for cause in causes if is_own or is_alike else ():
        blamed = {
            Move(culprit.name, culprit.good, culprit.bad): culprit.first_bad
            for culprit in cause.culprits
            if _is_in_lock(culprit.name, entry, finding)
        }
        covered = lines.intersection(cause.signature.tests)
        if covered and (cause.result.answered or began_it) and _fits(shift, blamed, is_new=is_new):
            yield covered, cause
    applies = is_alike and not causes and (finding.result.answered or began_it)
    if applies and _fits(shift, _blamed(finding), is_new=is_new):
        yield lines, None


def _is_in_lock(name: str, entry: Entry, finding: Finding) -> bool:
    lock = entry.probe.lock if entry.probe else None
    return any(move.name == name for move in finding.moved) or bool(lock and name in lock.versions)


def _fits(shift: Shift, blamed: Mapping[Move, str | None], *, is_new: bool) -> bool:
    """Return whether a cell has the releases that are blamed.

    If the failure is new, those packages must also be what moved since the cell or its neighbour passed.
    """
    probe = shift.after.probe
    if not (probe and (is_new or blamed)):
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


def _is_alike(entry: Entry, finding: Finding) -> bool:
    """Return whether a cell fails in the way that a finding is about.

    Two cases that exit with 1, time out or fail an `assert` of their own look alike, whatever the cause. So across
    cases only an exception from inside an installed package counts.
    """
    failure = entry.failure
    if entry.mark not in (finding.cell_fingerprint, finding.signature and finding.signature.mark):
        return False
    return (
        entry.case == finding.case or not failure or bool(failure.frames and failure.frames[-1].distribution)
    )


def _blamed(finding: Finding) -> dict[Move, str | None]:
    """Return each part of a lock that the finding blames, with its first bad release if that is known."""
    blamed = {culprit.name: culprit.first_bad for culprit in finding.culprits}
    if finding.culprit:
        blamed.setdefault(finding.culprit, finding.first_bad if finding.culprit == finding.axis else None)
    return {move: blamed[move.name] for move in finding.moved if move.name in blamed}


def _crosses(before: Version, boundary: Version, now: Version) -> bool:
    return before < boundary <= now or now <= boundary < before
