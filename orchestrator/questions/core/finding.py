"""The last stage: turn an investigation into the finding that is stored and shown. No other code makes one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from orchestrator.model.cell import TOOL, VARIABLE
from orchestrator.model.events import Note
from orchestrator.model.finding import (
    PROJECT,
    Culprit,
    ExplainedFailure,
    Finding,
    Step,
    Stretch,
    Verdict,
    Workplace,
)
from orchestrator.model.lock import Move, moves
from orchestrator.model.observation import Symptom, signature_of
from orchestrator.model.oracle import judge
from orchestrator.model.phrases import abbreviated, first_few
from orchestrator.model.signature import Signature
from orchestrator.model.trial import TrialResult
from orchestrator.questions.core.context import Context
from orchestrator.questions.core.investigation import (
    Bisected,
    Cause,
    Commits,
    Ends,
    Investigation,
    Strip,
    Tried,
)
from orchestrator.questions.core.messages import Message, in_the_way


def finding_of(
    found: Investigation,
    tried: Sequence[Tried],
    identifier: str,
    *,
    sides: Sequence[str] = (),
    matrix: str | None = None,
    cell_fingerprint: str | None = None,
    workplace: Workplace | None = None,
) -> Finding:
    """The keywords say who asked: the sides as the user named them, or the matrix and its failing cell."""
    lead, causes, workaround = found.lead, found.causes, found.workaround
    failures = tuple(_failure(cause, found.ends) for cause in causes)
    strip, search = found.strip or strip_of(found), lead.search
    axis = search.bisection.axis.name if search else None
    culprits = tuple(dict.fromkeys(culprit for failure in failures for culprit in failure.culprits))
    result, culprit = _result(found), _main_culprit(found, failures)
    boundary = _boundary(found, culprits)
    good, bad = _proof(found)
    commits = next((cause.commits for cause in (lead, *causes) if cause.commits), Commits())
    companions = {name.removeprefix(VARIABLE) for cause in causes for name in cause.companions}
    return Finding(
        id=identifier,
        case=found.case,
        result=result,
        created=datetime.now(UTC),
        axis=strip.axis if strip else None,
        reason=str(lead.reason or ""),
        incomplete=any(cause.incomplete for cause in (lead, *causes))
        or bool(found.ends and found.ends.troubled),
        unfinished=found.unfinished,
        last_good=boundary.last_good,
        first_bad=boundary.first_bad,
        last_bad=boundary.last_bad,
        first_fixed=boundary.first_fixed,
        untested=lead.untested if search else (),
        signature=_signature(found),
        culprit=None if matrix and culprit == PROJECT else culprit,
        culprits=tuple(culprit for culprit in culprits if culprit.name != axis),
        companions=tuple(sorted(companions.difference(culprit.name for culprit in culprits))),
        confidence=lead.confidence,
        failures=failures,
        already_failing=found.already_failing,
        repository=commits.repository,
        commit=commits.commit,
        commit_title=commits.title,
        commit_range=commits.between,
        constraint=workaround.constraint,
        constraints=workaround.constraints,
        ways_out=workaround.ways,
        not_run=workaround.not_run,
        values=strip.values if strip else (),
        yanked=strip.yanked if strip else (),
        policy=strip.policy if strip else "today",
        steps=_steps(found, tried),
        stretches=tuple(_stretches(search)) if search else (),
        windows=tuple(_windows(search)) if search else (),
        good_probe=good.probe.id if good else None,
        bad_probe=bad.probe.id if bad else None,
        held=_held(found, tried, axis),
        moved=_moved(found, good, bad),
        changes=found.changes,
        removals=found.removals,
        pairs=found.pair_map,
        bounds=found.bounds,
        project=found.project,
        compared=found.compared,
        sides=tuple(sides),
        matrix=matrix,
        cell_fingerprint=cell_fingerprint,
        workplace=workplace,
    ).noted(*dict.fromkeys([*_notes(found), *about_overlaps(step.result for step in tried)]))


def _result(found: Investigation) -> Verdict:
    """A bisection is about its main failure. A blame is about them all, and is exact only if each one is."""
    lead = found.lead
    if found.overall or lead.search or not lead.answered:
        return lead.result
    return Verdict.FOUND if all(cause.result is Verdict.FOUND for cause in found.causes) else Verdict.RANGE


def _boundary(found: Investigation, culprits: Sequence[Culprit]) -> Cause:
    """Return the cause whose versions stand for the whole finding. Several culprits have no one boundary."""
    lead, shift = found.lead, found.compared and found.compared.main
    if lead.search or (len(culprits) == 1 and culprits[0].first_bad and culprits[0].name != PROJECT):
        return lead
    if shift and lead.answered:
        return Cause((), lead.result, last_good=shift.last_good, first_bad=shift.first_bad)
    return Cause((), lead.result)


def _proof(found: Investigation) -> tuple[TrialResult | None, TrialResult | None]:
    """Return the runs that show the answer: the pair at a bisection's boundary, or else the two ends."""
    if found.ends and not any(cause.search for cause in found.causes):
        return found.ends.good, found.ends.bad
    shown = found.causes[0] if found.causes and found.causes[0].good else found.lead
    return shown.good, shown.bad


def _signature(found: Investigation) -> Signature | None:
    lead, causes, ends = found.lead, found.causes, found.ends
    if found.compared and causes:
        return None
    if len(causes) > 1 and ends and not (ends.expect or causes[0].search or causes[0].symptoms[0].build):
        return ends.bad.probe.signature
    if causes:
        return signature_of(causes[0].symptoms)
    if lead.symptoms:
        return lead.symptoms[0].seen_in.signature or lead.symptoms[0].error
    return lead.bad.probe.signature if lead.bad else None


def _main_culprit(found: Investigation, failures: Sequence[ExplainedFailure]) -> str | None:
    if found.overall and not found.overall.search:
        return None
    main = failures[:1] if failures and found.causes[0].search else failures
    return next((culprit.name for failure in main for culprit in failure.culprits), None)


def _failure(cause: Cause, ends: Ends | None) -> ExplainedFailure:
    symptoms, error = cause.symptoms, cause.symptoms[0].error
    culprits = []
    for culprit in (traced.culprit for traced in cause.named):
        # A hidden failure was found in an environment that had already moved back part of the way.
        if ends and ends.bad.probe.lock and culprit.first_bad and not (cause.search or symptoms[0].build):
            is_hidden = symptoms[0].seen_in is not ends.bad.observation
            culprit = (
                replace(culprit, bad=ends.bad.lock.versions.get(culprit.name, culprit.bad))
                if is_hidden
                else culprit
            )
        culprits.append(replace(culprit, name=culprit.name.removeprefix(VARIABLE)))
    return ExplainedFailure(
        tuple(dict.fromkeys(symptom.check for symptom in symptoms if symptom.check)),
        signature_of(symptoms),
        cause.result,
        sum(_tests_in(symptom, ends) for symptom in symptoms if symptom.check),
        error.quote if error else "",
        cause.last_good,
        cause.first_bad,
        cause.last_bad,
        cause.first_fixed,
        tuple(culprits),
        str(cause.reason or ""),
        cause.confidence,
    )


def _tests_in(symptom: Symptom, ends: Ends | None) -> int:
    """Count the tests that a failing check stands for, by those inside it that passed at the good end."""
    if not (ends and ends.good and symptom.check in symptom.seen_in.checks.groups):
        return 1
    before, now = ends.good.observation.checks, symptom.seen_in.checks
    hidden = before.passed - before.groups - now.passed - now.skipped - now.failed.keys()
    inside = [test for test in hidden if test.startswith(symptom.check)]
    return len(inside or hidden) or 1


def _notes(found: Investigation) -> Iterator[Note]:
    yield from found.notes
    for cause in (found.lead, *found.causes):
        yield from cause.notes
    for check, why in found.ends.troubled.items() if found.ends else ():
        yield Message.TEST_LEFT_OUT(check=check, why=why)
    left = [symptom.check for cause in found.causes if not cause.answered for symptom in cause.symptoms]
    if found.mended and any(left):
        yield Message.WAY_OUT_LEAVES_TESTS(checks=first_few(list(filter(None, left)), 3))
    yield from found.workaround.notes


def about_overlaps(runs: Iterable[TrialResult]) -> Iterator[Note]:
    overlaps = dict.fromkeys(overlap for run in runs for overlap in run.probe.overlaps)
    return (Message.SAME_MODULE(overlap=overlap) for overlap in overlaps)


def strip_of(found: Investigation) -> Strip | None:
    """Return the part of the axis that the bisections of an investigation ran, if it is about an axis."""
    if not (main := found.lead.search):
        return None
    bisection, axis = main.bisection, main.bisection.axis
    searches = [
        cause.search for cause in found.causes if cause.search and cause.search.bisection.axis is axis
    ]
    indices = [bisection.bad, *(ask.index for search in (main, *searches) for ask in search.results)]
    values = tuple(map(bisection.value, range(min(indices), max(indices) + 1)))
    policy = f"{bisection.base.as_of:%Y-%m-%d}" if bisection.base.as_of else main.conclusion.policy
    yanked = tuple(value for value in axis.yanked if value in values)
    return Strip(axis.name.removeprefix(TOOL), values, yanked, policy)


def _steps(found: Investigation, tried: Iterable[Tried]) -> tuple[Step, ...]:
    """List each probe once, where it was first used. In a suite's bisection, every mark is for the main failure."""
    search, symptom = found.lead.search, None
    if (
        search
        and found.ends
        and found.ends.is_suite
        and search.conclusion.policy != "era"
        and not found.compared
    ):
        symptom = search.conclusion.symptom
    steps: dict[object, Step] = {}
    for step in tried:
        probe, label = step.result.probe.id, step.label
        mark = judge(symptom, step.result.observation).mark if symptom else step.mark
        # Two values of an axis can have one lock, and both belong on its strip.
        on_axis = found.pair_map or label in step.result.cell.values.values()
        key = (probe, label) if on_axis and probe in steps and steps[probe].value != label else probe
        steps.setdefault(key, Step(str(label), probe, mark, step.phase.value))
    return tuple(steps.values())


def _stretches(search: Bisected) -> Iterator[Stretch]:
    value, conclusion = search.bisection.value, search.conclusion
    for gap in conclusion.stretches:
        yield Stretch(
            value(gap.first), value(gap.last), abbreviated(in_the_way(conclusion.symptom, gap.seen))
        )


def _windows(search: Bisected) -> Iterator[Stretch]:
    value = search.bisection.value
    for window in search.conclusion.windows:
        before, after = (None if index is None else value(index) for index in (window.before, window.after))
        yield Stretch(value(window.first), value(window.last), window.signature.quote, before, after)


def _moved(found: Investigation, good: TrialResult | None, bad: TrialResult | None) -> tuple[Move, ...]:
    if found.pair_map or not (good and bad and good.probe.lock and bad.probe.lock):
        return ()
    # Between two revisions the project itself always differs, and its commits say how.
    own = {dist.name for dist in bad.lock.distributions if dist.kind == "project"}
    is_edited = found.ends and found.ends.edited
    return tuple(move for move in moves(good.lock, bad.lock) if not (is_edited and move.name in own))


def _held(found: Investigation, tried: Iterable[Tried], axis: str | None) -> dict[str, str]:
    """Return what people ask about first, where it is the same on both sides, or throughout a map."""
    runs = [step.result for step in tried if step.result.probe.lock] if found.pair_map else _proof(found)
    facts = [run.lock.asked_about if run and run.probe.lock else {} for run in runs]
    first = facts[0] if facts else {}
    return {
        name: text
        for name, text in first.items()
        if name != axis and all(other.get(name) == text for other in facts)
    }


def publishing(context: Context, settle: Callable[[Finding], None], identifier: str, **asker: Any) -> Context:
    """Return the context, set to make an unfinished finding of each answer so far. `asker` is as for `finding_of`."""
    return replace(
        context,
        keep=lambda so_far: settle(
            finding_of(replace(so_far, unfinished=True), context.steps, identifier, **asker)
        ),
    )
