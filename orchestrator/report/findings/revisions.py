"""This assembles the finding of a blame between two revisions of the user's project."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.investigate.code_or_packages import CodeChange, CrossedAnswer
from orchestrator.investigate.context import Tried
from orchestrator.investigate.ends import Ends
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.model.finding import PROJECT, UNCOMMITTED, Cause, Culprit, Finding, Verdict
from orchestrator.model.lock import moves
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.parts import FLAKY, cause_of, held_fixed, steps_of
from orchestrator.report.findings.prose import sentence, why_unanswered
from orchestrator.store.store import new_id


def revisions_finding(answer: CrossedAnswer, tried: Sequence[Tried], names: tuple[str, str]) -> Finding:
    """`names` are the two sides, as the user gave them."""
    ends, packages = answer.ends, answer.packages and blame_finding(answer.packages, tried)
    if not ends:
        assert packages
        return replace(packages, sides=names)
    assert ends.good and ends.good.probe.lock and ends.bad.probe.lock
    locks = ends.good.probe.lock, ends.bad.probe.lock
    found = packages or Finding(new_id(), ends.bad.cell.case.name, Verdict.INCONCLUSIVE, datetime.now(UTC))
    own = [_cause(change, ends, names) for change in answer.code]
    failures = sorted([*found.failures, *own], key=lambda cause: not cause.result.answered)
    culprits = tuple(dict.fromkeys(culprit for cause in failures for culprit in cause.culprits))
    result = Verdict.FOUND if all(one.result is Verdict.FOUND for one in failures) else Verdict.RANGE
    answered = any(cause.result.answered for cause in failures)
    searches = [change.found for change in answer.code if change.found]
    descent = next((one.descent for one in searches if one.result.answered), None)
    notes = [*map(sentence, answer.remarks), *found.notes, *_notes(answer, found)]
    return replace(
        found,
        result=result if answered else Verdict.INCONCLUSIVE,
        reason="" if answered else found.reason or failures[0].reason,
        incomplete=found.incomplete or any(one.incomplete for one in searches),
        signature=failures[0].signature if len(failures) == 1 else ends.bad.probe.signature,
        culprit=culprits[0].name if culprits else None,
        culprits=culprits,
        commit=descent.commit if descent else None,
        commit_title=descent.title if descent else "",
        commit_range=descent.between if descent else (),
        steps=steps_of(tried),
        good_probe=ends.good.probe.id,
        bad_probe=ends.bad.probe.id,
        held=held_fixed(*locks),
        moved=tuple(move for move in moves(*locks) if not _is_own(move.name, ends)),
        notes=tuple(dict.fromkeys(notes)),
        failures=tuple(failures),
        already_failing=tuple(ends.old_in(ends.bad.observation)),
        sides=names,
    )


def _cause(change: CodeChange, ends: Ends, names: tuple[str, str]) -> Cause:
    found, span = change.found, Culprit(PROJECT, *names)
    if change.is_uncommitted:
        return cause_of(
            change.symptoms, ends, Verdict.FOUND, culprits=(replace(span, first_bad=UNCOMMITTED),)
        )
    if found and found.result.answered:
        good, bad = found.boundary
        commit = found.descent.commit
        culprit = replace(span, first_bad=commit) if commit else Culprit(PROJECT, good, bad)
        return cause_of(
            change.symptoms, ends, found.result, last_good=good, first_bad=commit, culprits=(culprit,)
        )
    if change.is_proven:
        return cause_of(change.symptoms, ends, Verdict.RANGE, culprits=(span,))
    remark = change.remark or Remark(Topic.NEVER_PASSED)
    reason = why_unanswered(found) if found and not change.remark else sentence(remark)
    return cause_of(change.symptoms, ends, Verdict.INCONCLUSIVE, reason=reason or FLAKY)


def _notes(answer: CrossedAnswer, packages: Finding) -> Iterator[str]:
    commits = [one.found.descent for one in answer.code if one.found and one.found.descent.commit]
    for change in answer.code:
        if change.remark and change.is_proven:
            yield sentence(change.remark)
        yield from map(sentence, change.found.descent.remarks if change.found else ())
    for descent in commits[1:]:
        yield sentence(Remark(Topic.ANOTHER_COMMIT, commit=descent.commit, title=descent.title))
    mended = {test for cause in packages.failures for test in cause.tests}
    if packages.ways_out and any(
        one.check not in mended for change in answer.code for one in change.symptoms
    ):
        yield sentence(Remark(Topic.WAY_OUT_LEAVES_CODE))


def _is_own(name: str, ends: Ends) -> bool:
    dist = ends.bad.probe.lock.get(name) if ends.bad.probe.lock else None
    return dist is not None and dist.kind == "project"
