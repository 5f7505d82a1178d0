"""From a search's conclusion, which is in indices, to a finding in the user's terms."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding, Step, Stretch, Verdict
from orchestrator.model.lock import Lock, moves
from orchestrator.model.phrases import listed
from orchestrator.model.probe import Probe
from orchestrator.model.signature_matching import alike, joining_expect
from orchestrator.runner.axes import Axis
from orchestrator.search.plan import Ask, Conclusion, Question, Reason, Seen
from orchestrator.store.store import new_id


def finding_of(
    conclusion: Conclusion, question: Question, base: Cell, axis: Axis, probes: Mapping[Ask, Probe]
) -> Finding:
    def value(index: int | None) -> str | None:
        return None if index is None else axis.values[index]

    good, bad = (
        (probes[conclusion.proofs[index]] for index in conclusion.pair) if conclusion.pair else (None, None)
    )
    locks = (good.lock, bad.lock) if good and bad and good.lock and bad.lock else None
    ends = {"good": f"{axis.name} {value(question.good)}", "bad": f"{axis.name} {value(question.bad)}"}
    reason = conclusion.reason.format(**ends)
    if reason and conclusion.obstacle:
        reason += f" In the way: {_text(conclusion.obstacle)}"
    tried = [told.ask.index for told in conclusion.trail] + [question.bad]
    shown = axis.values[min(tried) : max(tried) + 1]
    failing_end = probes.get(conclusion.proofs.get(question.bad, Ask(-1)))
    return Finding(
        id=new_id(),
        case=base.case.name,
        result=conclusion.result,
        created=datetime.now(UTC),
        axis=axis.name,
        reason=reason,
        incomplete=conclusion.incomplete,
        last_good=value(conclusion.last_good),
        first_bad=value(conclusion.first_bad),
        last_bad=value(conclusion.last_bad),
        first_fixed=value(conclusion.first_fixed),
        untested=tuple(axis.values[index] for index in conclusion.untested),
        signature=bad.signature if bad else conclusion.target,
        confidence=conclusion.confidence if conclusion.result.answered else None,
        values=shown,
        yanked=tuple(one for one in axis.yanked if one in shown),
        steps=tuple(
            Step(axis.values[told.ask.index], probes[told.ask].id, told.mark, told.phase)
            for told in conclusion.trail
        ),
        stretches=tuple(
            Stretch(axis.values[span.first], axis.values[span.last], _text(span.seen))
            for span in conclusion.stretches
        ),
        windows=tuple(
            Stretch(
                axis.values[one.first],
                axis.values[one.last],
                one.signature.text,
                value(one.before),
                value(one.after),
            )
            for one in conclusion.windows
        ),
        good_probe=good.id if good else None,
        bad_probe=bad.id if bad else failing_end.id if failing_end and failing_end.signature else None,
        held=held(*locks, without=axis.name) if locks else {},
        moved=moves(*locks) if locks else (),
        policy=f"{base.as_of:%Y-%m-%d}" if base.as_of else conclusion.policy,
        notes=tuple(_notes(conclusion, question, axis)),
    )


def held(good: Lock, bad: Lock, without: str | None = None) -> dict[str, str]:
    """What people ask about first, where it is the same on both sides."""

    def headline(lock: Lock) -> dict[str, str]:
        found = {"python": lock.python, **({"image": lock.image.reference} if lock.image else {})}
        found |= {
            name: lock.versions[name]
            for name in ("torch", "transformers", "deepspeed")
            if name in lock.versions
        }
        if lock.cuda and "+" not in found.get("torch", "+"):
            found["torch"] += f" ({lock.cuda})"
        return found

    return {
        name: text
        for name, text in headline(good).items()
        if name != without and headline(bad).get(name) == text
    }


def _text(seen: Seen) -> str:
    return seen.signature.text if seen.signature else f"{seen.outcome}: {seen.reason}"


def _notes(conclusion: Conclusion, question: Question, axis: Axis) -> Iterator[str]:
    if conclusion.policy == "era" and conclusion.result.answered and question.policies != ("era",):
        cause = f" ({_text(conclusion.obstacle).rstrip('.')})" if conclusion.obstacle else ""
        yield f"Today's dependencies could not settle it{cause}, so each version ran with those of its own era."
    if conclusion.displaced:
        failure = conclusion.displaced.text.rstrip(".")
        yield (
            f"With today's dependencies, {axis.values[question.bad]} fails in another way: {failure}. "
            "If that is your failure, `firstbad blame` with a date finds the dependency."
        )
    if conclusion.reason in (Reason.BAD_END_PASSES, Reason.ENDS_SWAPPED):
        yield "A version between the ends may still fail: --scan runs them all."
    if conclusion.fix_untested:
        unjudged = listed([axis.values[index] for index in conclusion.fix_untested], "or")
        yield f"The fix may be in {unjudged}, which could not be judged."
    if conclusion.fix_confidence is not None:
        yield f"The fix is named with a confidence of {conclusion.fix_confidence:.1%}."
    if conclusion.unfixed is not None:
        yield f"No fix was found: {axis.values[conclusion.unfixed]} still fails."
    if conclusion.result is Verdict.RANGE and conclusion.target:
        for span in conclusion.stretches:
            other = span.seen.signature
            if (
                other
                and {span.first, span.last} & set(conclusion.untested)
                and alike(other, conclusion.target)
            ):
                yield (
                    f"The failure of {axis.values[span.first]} may be the same one in other words. "
                    f"To count both, add: --expect {shlex.quote(joining_expect(other, conclusion.target))}"
                )
