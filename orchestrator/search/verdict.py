"""These functions turn the outcome of a line into a conclusion."""

from dataclasses import replace

from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.search.evidence import Line
from orchestrator.search.narrow import Boundary, Impasse
from orchestrator.search.plan import Conclusion, Reason

VERDICTS = {
    Reason.BAD_END_PASSES: Verdict.NOT_REPRODUCED,
    Reason.ENDS_SWAPPED: Verdict.NOT_REPRODUCED,
    Reason.NONE_FAILS: Verdict.NOT_REPRODUCED,
    Reason.NONE_MATCHES: Verdict.NOT_REPRODUCED,
    Reason.GOOD_END_FAILS: Verdict.NO_GOOD_VERSION,
    Reason.NONE_PASSES: Verdict.NO_GOOD_VERSION,
}


def conclude(line: Line, end: Boundary | Impasse) -> Conclusion:
    return _answer(line, end) if isinstance(end, Boundary) else _no_answer(line, end)


def with_fix(conclusion: Conclusion, fix: Conclusion) -> Conclusion:
    """Join a conclusion about where a failure starts with one about where it stops."""
    return replace(
        conclusion,
        last_bad=fix.last_bad,
        first_fixed=fix.first_fixed,
        fix_untested=fix.fix_untested,
        fix_confidence=fix.fix_confidence,
        proofs={**conclusion.proofs, **{index: fix.proofs[index] for index in fix.pair or ()}},
    )


def _answer(line: Line, boundary: Boundary) -> Conclusion:
    good, bad = line.indices[boundary.good], line.indices[boundary.bad]
    gap = [place for place in line.marks if boundary.good < place < boundary.bad]
    untested = tuple(range(min(good, bad) + 1, max(good, bad)))
    proofs = {line.indices[place]: line.proof(place) for place in (0, line.last) if place in line.marks}
    proofs |= {good: line.proof(boundary.good, Mark.GOOD), bad: line.proof(boundary.bad, Mark.BAD)}
    answer = Conclusion(
        Verdict.RANGE if untested else Verdict.FOUND,
        line.policy,
        symptom=line.symptom_at(boundary.bad),
        untested=untested,
        proofs=proofs,
        stretches=line.stretches(),
        confidence=boundary.confidence,
        incomplete=any(map(line.errored, gap)),
        obstacle=next((line.runs(place)[0] for place in gap if not line.errored(place)), None),
    )
    if good < bad:
        return replace(answer, last_good=good, first_bad=bad)
    return replace(
        answer, last_bad=bad, first_fixed=good, fix_untested=untested, fix_confidence=boundary.confidence
    )


def _no_answer(line: Line, impasse: Impasse) -> Conclusion:
    measured = any(seen.outcome.measured for place in line.marks for seen in line.runs(place))
    failing = line.places(Mark.BAD)
    return Conclusion(
        VERDICTS.get(impasse.reason, Verdict.INCONCLUSIVE),
        line.policy,
        impasse.reason,
        symptom=line.symptom_at(failing[-1]) if failing else line.symptom,
        proofs={line.indices[place]: line.proof(place) for place in (0, line.last) if place in line.marks},
        stretches=line.stretches(),
        confidence=impasse.confidence,
        incomplete=impasse.reason is Reason.ERROR or not (measured or failing),
        obstacle=_obstacle(line, impasse.reason),
    )


def _obstacle(line: Line, reason: Reason) -> Observation | None:
    if reason is Reason.ERROR:
        runs = (seen for place in line.marks for seen in line.runs(place))
        return next((seen for seen in runs if seen.outcome is Outcome.ERROR), None)
    if reason in (Reason.BAD_END_DIFFERS, Reason.BAD_END_UNJUDGED, Reason.NONE_JUDGED):
        return line.runs(line.last)[0]
    if reason in (Reason.GOOD_END_FAILS, Reason.NONE_PASSES, Reason.ENDS_SWAPPED):
        return line.runs(min(line.marks))[0]
    return None
