"""This assembles the finding of a bisection."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from orchestrator.investigate.along_axis import AxisAnswer
from orchestrator.investigate.context import Tried
from orchestrator.investigate.failures import Explained
from orchestrator.investigate.variants import Variant
from orchestrator.investigate.which_commit import CommitAnswer
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.cell import TOOL
from orchestrator.model.finding import Cause, Culprit, Finding, Mark, Stretch, Verdict
from orchestrator.model.lock import moves
from orchestrator.model.observation import signature_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.signature_matching import alike, joining_expect
from orchestrator.report.findings.elsewhere import with_elsewhere
from orchestrator.report.findings.parts import FLAKY, cause_of, caveats, culprits_of, held_fixed, steps_of
from orchestrator.report.findings.prose import in_the_way, sentence, why_unanswered
from orchestrator.report.wording import abbreviated
from orchestrator.search.narrow import MOST_WITHOUT_A_PASS
from orchestrator.search.oracle import judge
from orchestrator.search.plan import Reason
from orchestrator.store.store import new_id


def bisection_finding(
    answer: AxisAnswer, tried: Sequence[Tried], commit: CommitAnswer | None = None
) -> Finding:
    main, commit = answer.main, commit or CommitAnswer()
    conclusion, axis, base = main.conclusion, main.bisection.axis, main.bisection.base
    good, bad = (result.probe for result in main.pair) if conclusion.pair else (None, None)
    locks = (good.lock, bad.lock) if good and bad and good.lock and bad.lock else None
    failures = tuple(_cause(one, answer) for one in answer.failures)
    signature = failures[0].signature if failures else conclusion.symptom.seen_in.signature
    if not bad and main.bisection.bad in conclusion.proofs:
        end = main.proof(main.bisection.bad).probe
        bad = end if end.signature else None
    variants = answer.variants or ()
    failing_variant = next((one for one in variants if one.mark is Mark.BAD), None)
    if failing_variant:
        bad, signature = failing_variant.result.probe, failing_variant.result.probe.signature

    searches = [one.answer for one in answer.failures if one.answer and one.answer.bisection.axis is axis]
    indices = [told.ask.index for one in (main, *searches) for told in one.line.planner.trail()]
    shown = tuple(map(main.value, range(min(indices), max(*indices, main.bisection.bad) + 1)))
    ways = tuple(one.requirement for one in answer.ways_out.allowed)
    finding = Finding(
        id=new_id(),
        case=base.case.name,
        result=Verdict.INCONCLUSIVE if failing_variant else main.result,
        created=datetime.now(UTC),
        axis=axis.name.removeprefix(TOOL),
        reason=_fails_only_with(main, failing_variant) if failing_variant else why_unanswered(main),
        incomplete=_is_incomplete(answer) or commit.incomplete,
        **_boundaries(main),
        untested=main.untested,
        signature=signature or conclusion.symptom.error,
        culprit=main.crossing.culprit and main.crossing.culprit.removeprefix(TOOL),
        culprits=tuple(dict.fromkeys(_other_culprits(failures, axis.name))),
        commit=commit.commit,
        constraint=ways[0] if ways else None,
        ways_out=ways,
        not_run={one.requirement: one.not_run for one in answer.ways_out.allowed if one.not_run},
        confidence=conclusion.confidence if main.result.answered else None,
        values=shown,
        yanked=tuple(value for value in axis.yanked if value in shown),
        steps=steps_of(tried, conclusion.symptom if answer.explanation and not answer.first else None),
        stretches=tuple(
            Stretch(
                main.value(gap.first),
                main.value(gap.last),
                abbreviated(in_the_way(conclusion.symptom, gap.seen)),
            )
            for gap in conclusion.stretches
        ),
        windows=tuple(
            Stretch(
                main.value(window.first),
                main.value(window.last),
                window.signature.text,
                _value(main, window.before),
                _value(main, window.after),
            )
            for window in conclusion.windows
        ),
        good_probe=good.id if good else None,
        bad_probe=bad.id if bad else None,
        held=held_fixed(*locks, without=axis.name) if locks else {},
        moved=moves(*locks) if locks else (),
        changes=commit.changes or answer.changes,
        policy=f"{base.as_of:%Y-%m-%d}" if base.as_of else conclusion.policy,
        notes=tuple(dict.fromkeys([*_notes(answer), *map(sentence, commit.remarks)])),
        repository=commit.repository,
        commit_title=commit.title,
        commit_range=commit.between,
        failures=failures,
        already_failing=answer.already_failing,
    )
    return with_elsewhere(finding, answer.elsewhere, tried) if answer.elsewhere else finding


def _other_culprits(failures: Sequence[Cause], axis: str) -> Iterator[Culprit]:
    return (one for cause in failures for one in cause.culprits if one.name != axis)


def _value(found: Bisected, index: int | None) -> str | None:
    return None if index is None else found.value(index)


def _boundaries(found: Bisected) -> dict[str, Any]:
    names = ("last_good", "first_bad", "last_bad", "first_fixed")
    return {name: _value(found, getattr(found.conclusion, name)) for name in names}


def _cause(failure: Explained[Bisected], answer: AxisAnswer) -> Cause:
    found, ends = failure.answer, answer.explanation.ends if answer.explanation else None
    if not found:
        return cause_of(failure.symptoms, ends, Verdict.INCONCLUSIVE, reason=FLAKY)
    return cause_of(
        failure.symptoms,
        ends,
        found.result,
        **_boundaries(found),
        culprits=culprits_of(found),
        reason=why_unanswered(found),
        confidence=found.conclusion.confidence if found.result.answered else None,
    )


def _is_incomplete(answer: AxisAnswer) -> bool:
    return (
        answer.main.incomplete
        or any(one.answer.incomplete for one in answer.failures if one.answer)
        or any(one.result.probe.outcome is Outcome.ERROR for one in answer.variants or ())
        or bool(answer.explanation and answer.explanation.ends.troubled)
    )


def _notes(answer: AxisAnswer) -> Iterator[str]:
    main = answer.main
    yield from _about_eras(answer.first or main)
    yield from _about_the_search(main)
    yield from map(sentence, answer.hints)
    yield from _about_variants(answer.variants or ())
    for found in (main, *(one.answer for one in answer.failures if one.answer)):
        if found.crossing.remark:
            yield sentence(found.crossing.remark)
    for obstacle in answer.explanation.obstacles if answer.explanation else ():
        if obstacle.answer and obstacle.answered:
            name, value = main.bisection.axis.name, obstacle.answer.boundary[not obstacle.answer.is_fix]
            yield f"The way out also avoids {name} {value}, which fails: {signature_of(obstacle.symptoms).text}"
    yield from caveats(answer.explanation, answer.failures)
    yield from map(sentence, answer.ways_out.remarks)


def _about_eras(found: Bisected) -> Iterator[str]:
    conclusion = found.conclusion
    if (
        conclusion.policy == "era"
        and found.result.answered
        and found.line.planner.question.policies != ("era",)
    ):
        obstacle = conclusion.obstacle and in_the_way(conclusion.symptom, conclusion.obstacle).rstrip(".")
        cause = f" ({obstacle})" if obstacle else ""
        yield f"Today's dependencies could not settle it{cause}, so each version ran with those of its own era."
    if conclusion.displaced:
        failure = signature_of([conclusion.displaced]).text.rstrip(".")
        yield (
            f"With today's dependencies, {abbreviated(found.value(found.bisection.bad))} fails in another way: "
            f"{failure}. If that is your failure, `firstbad blame` with a date finds the dependency."
        )


def _about_the_search(found: Bisected) -> Iterator[str]:
    conclusion, axis = found.conclusion, found.bisection.axis
    of_commits = found.value(0) != axis.values[0]
    if conclusion.reason in (Reason.BAD_END_PASSES, Reason.ENDS_SWAPPED) and not of_commits:
        yield "A version between the ends may still fail: --scan runs them all."
    if conclusion.fix_untested:
        unjudged = listed([found.value(index) for index in conclusion.fix_untested], "or")
        yield f"The fix may be in {abbreviated(unjudged)}, which could not be judged."
    if conclusion.fix_confidence is not None:
        yield f"The fix is named with a confidence of {conclusion.fix_confidence:.1%}."
    if conclusion.unfixed is not None:
        yield f"No fix was found: {found.value(conclusion.unfixed)} still fails."
    target = conclusion.symptom.error
    for gap in conclusion.stretches if conclusion.result is Verdict.RANGE and target else ():
        other = judge(conclusion.symptom, gap.seen).error
        if target and other and {gap.first, gap.last} & set(conclusion.untested) and alike(other, target):
            yield (
                f"The failure of {abbreviated(found.value(gap.first))} may be the same one in other words. "
                f"To count both, add: --expect {shlex.quote(joining_expect(other, target))}"
            )
    if conclusion.reason is Reason.NONE_PASSES and found.bisection.good is None and conclusion.stretches:
        yield f"Going back stops after {MOST_WITHOUT_A_PASS} versions. If you know one that worked, give it as --good."
    if conclusion.symptom.build:
        yield f"The failure is in the build of {conclusion.symptom.build}."
    if found.fix_skipped:
        yield "Later versions were not tried for a fix: --fix does that."


def _about_variants(variants: Sequence[Variant]) -> Iterator[str]:
    if variants and (last := variants[-1]).mark is Mark.BAD:
        flags = [*(f"--env {name}" for name in last.variables), *(f"--wheel {file}" for file in last.wheels)]
        yield f"To bisect under those conditions, add: {' '.join(flags)}"
        return
    for variant in variants:
        summary = variant.result.probe.summary.rstrip(".")
        outcome = "passes" if variant.mark is Mark.GOOD else f"could not be judged ({summary})"
        yield f"With {_conditions(variant)}, it {outcome}."


def _fails_only_with(found: Bisected, variant: Variant) -> str:
    end = f"{found.bisection.axis.name} {found.value(found.bisection.bad)}"
    return f"{end} passes in a clean environment, but fails with {_conditions(variant)}."


def _conditions(variant: Variant) -> str:
    variables = [f"your shell's {name}" for name in variant.variables]
    return listed([*variables, *(f"the wheel {file}" for file in variant.wheels)])
