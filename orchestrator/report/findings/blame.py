"""This assembles the finding of a blame, and of a change in the user's own project."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from orchestrator.investigate.between_environments import BlameAnswer, Stopped
from orchestrator.investigate.context import Tried
from orchestrator.investigate.failures import Explained, Explanation
from orchestrator.investigate.own_change import OwnChange
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.which_build_tool import BrokenBuild
from orchestrator.investigate.which_packages import Blamed
from orchestrator.model import specifiers
from orchestrator.model.finding import PROJECT, Cause, Culprit, Finding, Verdict
from orchestrator.model.lock import Lock, moves
from orchestrator.model.observation import signature_of
from orchestrator.model.phrases import listed
from orchestrator.model.probe import Probe
from orchestrator.report.findings.parts import FLAKY, cause_of, caveats, held_fixed, steps_of
from orchestrator.report.findings.prose import plain_name, sentence
from orchestrator.store.store import new_id


def blame_finding(answer: BlameAnswer, tried: Sequence[Tried]) -> Finding:
    found = answer.found
    finding = (
        _stopped(answer, found, tried) if isinstance(found, Stopped) else _searched(answer, found, tried)
    )
    return _with_builds(finding, answer.builds) if answer.builds else finding


def _searched(answer: BlameAnswer, found: Explanation[Blamed], tried: Sequence[Tried]) -> Finding:
    ends, repair = found.ends, answer.repair
    assert ends.good and ends.good.probe.lock and ends.bad.probe.lock
    locks = ends.good.probe.lock, ends.bad.probe.lock
    ordered = sorted(found.failures, key=lambda one: (not _is_expected(one, found), not one.answered))
    failures = tuple(_cause(one, found, locks[1]) for one in ordered)
    answers = [one.answer for one in ordered if one.answer]
    culprits = tuple(dict.fromkeys(culprit for cause in failures for culprit in cause.culprits))
    companions = {plain_name(name) for one in answers for name in one.companions}
    result, reason = _verdict(failures, is_expected=_is_expected(ordered[0], found))
    way_out = listed([*repair.pins, *map(sentence, repair.actions)]) if repair else None
    return Finding(
        id=new_id(),
        case=answer.case,
        result=result,
        created=datetime.now(UTC),
        reason=reason,
        incomplete=any(one.incomplete for one in answers) or bool(ends.troubled),
        signature=failures[0].signature if len(failures) == 1 or ends.expect else ends.bad.probe.signature,
        culprit=culprits[0].name if result.answered and culprits else None,
        constraint=repair.constraints[0]
        if repair and len(repair.constraints) == 1 and not repair.actions
        else None,
        ways_out=(way_out,) if way_out else (),
        confidence=failures[0].confidence,
        culprits=culprits,
        companions=tuple(sorted(companions.difference(culprit.name for culprit in culprits))),
        constraints=repair.constraints if repair else (),
        steps=steps_of(tried),
        good_probe=ends.good.probe.id,
        bad_probe=ends.bad.probe.id,
        held=held_fixed(*locks),
        moved=moves(*locks),
        changes=answer.changes,
        notes=tuple(dict.fromkeys(_notes(answer, found))),
        failures=failures,
        already_failing=found.already_failing,
    )


def own_change_finding(
    case: str,
    found: OwnChange,
    tried: Sequence[Tried],
    probes: tuple[Probe, Probe],
    commits: tuple[str | None, str | None],
) -> Finding:
    """`probes` and `commits` are those of the cell when it passed, and now that it fails."""
    old, new = ((commit or "").removesuffix("-dirty") for commit in commits)
    span = f"{old}..{new}" if old and new and old != new else None
    passed, failing = probes[0], found.failing.probe if found.failing else None
    culprit = Culprit(PROJECT, *commits) if span else Culprit(PROJECT, "last pass", "now")
    culprits = (culprit,) if found.result.answered else ()
    reason = sentence(found.reason) if found.reason else ""
    cause = cause_of(found.symptoms, None, found.result, culprits=culprits, reason=reason)
    return Finding(
        id=new_id(),
        case=case,
        result=found.result,
        created=datetime.now(UTC),
        reason=reason,
        incomplete=found.incomplete,
        signature=cause.signature,
        commit=None if found.result is Verdict.NO_GOOD_VERSION else span,
        culprits=culprits,
        steps=steps_of(tried),
        good_probe=passed.id,
        bad_probe=(failing or probes[1]).id,
        moved=moves(passed.lock, failing.lock) if passed.lock and failing and failing.lock else (),
        notes=tuple(map(sentence, found.remarks)),
        failures=(cause,),
    )


def _with_builds(rest: Finding, builds: Sequence[BrokenBuild]) -> Finding:
    """Put the failed builds before what was found once they had been undone."""
    causes = tuple(map(_build_cause, builds))
    pins = {
        one: specifiers.pin(one.culprit.name, one.pin[1], [one.culprit.first_bad or ""])
        for one in builds
        if one.culprit.name != "python"
    }
    steps = [_undoing(one, pins.get(one)) for one in builds]
    passes = rest.result is Verdict.NOT_REPRODUCED or bool(rest.ways_out)
    remarks = [] if passes or rest.result.answered else [Remark(Topic.AFTER_THE_BUILD, reason=rest.reason)]
    if tools := [pin for one, pin in pins.items() if one.culprit.builds]:
        remarks.append(Remark(Topic.HOW_TO_PIN_TOOLS, pins=tools))
    failures, constraints = (*causes, *rest.failures), (*pins.values(), *rest.constraints)
    good, bad = (result.probe for result in builds[0].search.pair)
    return replace(
        rest,
        result=Verdict.FOUND if all(one.result is Verdict.FOUND for one in failures) else Verdict.RANGE,
        reason="",
        incomplete=rest.incomplete or any(one.search.incomplete for one in builds),
        signature=causes[0].signature,
        culprit=builds[0].culprit.name,
        culprits=(*(one.culprit for one in builds), *rest.culprits),
        constraint=constraints[0] if passes and len(constraints) == 1 and not rest.ways_out else None,
        constraints=constraints if passes else (),
        ways_out=(listed([*steps, *rest.ways_out]),) if passes else (),
        good_probe=rest.good_probe or good.id,
        bad_probe=rest.bad_probe if rest.good_probe else bad.id,
        notes=(*rest.notes, *map(sentence, remarks)),
        failures=failures,
    )


def _undoing(build: BrokenBuild, pin: str | None) -> str:
    if build.culprit.builds:
        return sentence(Remark(Topic.BUILD_WITH, package=build.culprit.builds, pin=pin))
    return pin or sentence(Remark(Topic.USE, name="python", value=build.pin[1]))


def _build_cause(build: BrokenBuild) -> Cause:
    found = build.search
    symptoms = [found.conclusion.symptom]
    first_bad = build.culprit.first_bad
    return cause_of(
        symptoms, None, found.result, last_good=build.pin[1], first_bad=first_bad, culprits=(build.culprit,)
    )


def _stopped(answer: BlameAnswer, stopped: Stopped, tried: Sequence[Tried]) -> Finding:
    failing = stopped.failing.probe if stopped.failing else None
    return Finding(
        id=new_id(),
        case=answer.case,
        result=stopped.result,
        created=datetime.now(UTC),
        reason=sentence(stopped.reason),
        incomplete=stopped.incomplete,
        signature=failing.signature if failing else None,
        steps=steps_of(tried),
        bad_probe=failing.id if failing else None,
        notes=tuple(map(sentence, (*stopped.remarks, *answer.assumptions))),
        already_failing=stopped.already_failing,
    )


def _is_expected(failure: Explained[Blamed], explanation: Explanation[Blamed]) -> bool:
    return any(symptom.expect == explanation.ends.expect for symptom in failure.symptoms)


def _verdict(failures: Sequence[Cause], *, is_expected: bool) -> tuple[Verdict, str]:
    if not is_expected:
        return Verdict.INCONCLUSIVE, "The bad environment fails, but not in the expected way."
    if not failures[0].result.answered:
        return Verdict.INCONCLUSIVE, failures[0].reason
    return Verdict.FOUND if all(one.result is Verdict.FOUND for one in failures) else Verdict.RANGE, ""


def _cause(failure: Explained[Blamed], explanation: Explanation[Blamed], bad: Lock) -> Cause:
    found = failure.answer
    if not found:
        return cause_of(failure.symptoms, explanation.ends, Verdict.INCONCLUSIVE, reason=FLAKY)
    culprits = []
    for culprit in (one.culprit for one in found.traced if not one.rivals):
        # A hidden failure was found in an environment that had already moved back part of the way.
        moved_back = failure.symptoms[0].seen_in is not explanation.ends.bad.observation and culprit.first_bad
        version = bad.versions.get(culprit.name, culprit.bad) if moved_back else culprit.bad
        culprits.append(replace(culprit, name=plain_name(culprit.name), bad=version))
    first = next((one for one in found.traced if not one.rivals), None)
    return cause_of(
        failure.symptoms,
        explanation.ends,
        found.result,
        last_good=first.passing if first else None,
        first_bad=first.culprit.first_bad if first else None,
        culprits=tuple(culprits),
        reason=sentence(found.reason) if found.reason else "",
        confidence=found.confidence,
    )


def _notes(answer: BlameAnswer, explanation: Explanation[Blamed]) -> Iterator[str]:
    yield from map(sentence, answer.assumptions)
    for failure in explanation.failures:
        yield from map(sentence, failure.answer.remarks if failure.answer else ())
    yield from caveats(explanation, explanation.failures)
    blamed = {
        traced.culprit.name for one in explanation.failures if one.answer for traced in one.answer.traced
    }
    for obstacle in explanation.obstacles if answer.repair else ():
        culprits = [traced.culprit for traced in obstacle.answer.traced] if obstacle.answer else []
        if others := frozenset(culprit.name for culprit in culprits) - blamed:
            yield sentence(Remark(Topic.ANOTHER_PROBLEM, names=others))
        elif culprits:
            releases = listed([f"{one.name} {one.first_bad or one.bad}" for one in culprits])
            yield f"The way out also avoids {releases}, which fails: {signature_of(obstacle.symptoms).text}"
    if answer.repair:
        yield from map(sentence, answer.repair.remarks)
    elif any(one.answered for one in explanation.failures):
        yield "No change to the bad environment was found that passes."
