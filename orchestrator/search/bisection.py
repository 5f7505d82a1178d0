"""A bisection under one policy runs the ends, finds the boundary, and then seeks the fix."""

from dataclasses import replace

from orchestrator.model.finding import Mark
from orchestrator.model.oracle import judge
from orchestrator.model.trial import Phase
from orchestrator.search.evidence import Evidence, Line, Want, between, learn_symptom
from orchestrator.search.narrow import BRIEF, FULL, Impasse, Patience, settle, try_the_guess
from orchestrator.search.plan import Ask, Conclusion, Policy, Problem, Reason
from orchestrator.search.repeats import needs_another_try
from orchestrator.search.split import rounds, split
from orchestrator.search.verdict import conclude, with_fix


def bisect(
    problem: Problem, evidence: Evidence, policy: Policy, patience: Patience, earlier: Conclusion | None
) -> Want | Conclusion:
    """`earlier` is a range found under another policy: its failure is kept, and its gap is tried first."""
    indices = between(problem.good or 0, problem.bad)
    if stored := evidence.stored(indices, policy):
        return stored
    symptom = earlier.symptom if earlier else problem.symptom or learn_symptom(problem, evidence, policy)
    line = Line(evidence, indices, policy, symptom)
    hint = between(*earlier.pair) if earlier and earlier.pair else range(0)

    step = (
        _ends(problem, line)
        or _seek_a_pass(problem, line, patience)
        or settle(line, problem, patience, problem.flaky, hint)
    )
    return step if isinstance(step, Want) else conclude(line, step)


def _ends(problem: Problem, line: Line) -> Want | Impasse | None:
    """Return None once the bad end has shown the failure and the good end has had its say."""
    bad = line.last
    good = 0 if problem.good is not None else None
    asks = _end_runs(line, bad, Mark.BAD, flaky=problem.flaky)
    if good is not None and not (problem.flaky and line.count(good, Mark.BAD)):
        asks += _end_runs(line, good, Mark.GOOD, flaky=False)
    if asks:

        def then() -> tuple[Ask, ...]:
            if line.evidence.guess:
                return ()  # The middle is then seldom wanted.
            return line.first_runs(split(line, 0, bad, problem.slots) if good == 0 else _ladder(line)[:1])

        return Want(Phase.ENDS, asks, rounds(bad, problem.slots) + 2, then=then)

    if not line.count(bad, Mark.BAD):
        return Impasse(_why_not_bad(line, good))
    if good is None or line.count(good, Mark.GOOD):
        return None
    if line.errored(good):
        return Impasse(Reason.ERROR)
    if line.count(good, Mark.BAD) and not (problem.flaky or line.contradicted):
        return Impasse(Reason.GOOD_END_FAILS)
    return None


def _end_runs(line: Line, place: int, hoped: Mark, *, flaky: bool) -> tuple[Ask, ...]:
    return line.more(place) if needs_another_try(line.symptom, line.runs(place), hoped, flaky=flaky) else ()


def _why_not_bad(line: Line, good: int | None) -> Reason:
    if line.errored(line.last):
        return Reason.ERROR
    if line.count(line.last, Mark.GOOD):
        swapped = good is not None and all(seen.failures for seen in line.runs(good))
        return Reason.ENDS_SWAPPED if swapped else Reason.BAD_END_PASSES
    differs = judge(line.symptom, line.runs(line.last)[0]).error is not None
    return Reason.BAD_END_DIFFERS if differs else Reason.BAD_END_UNJUDGED


def _seek_a_pass(problem: Problem, line: Line, patience: Patience) -> Want | Impasse | None:
    """Return None when the search may go on to narrow, with or without a passing candidate."""
    if problem.good is not None:
        # Another policy is likelier to help than a walk inwards from an end that cannot be judged.
        stuck = patience is BRIEF and line.marks[0] is Mark.UNKNOWN
        return Impasse(Reason.NONE_PASSES) if stuck else None
    rungs = [] if line.places(Mark.GOOD) else _ladder(line)
    if not rungs:
        return None
    slots, earliest = problem.slots, min(line.places(Mark.BAD))
    if not problem.flaky and (guess := try_the_guess(line, -1, earliest, slots)):
        return guess
    return Want(
        Phase.GALLOP,
        line.first_runs(rungs[:slots]),
        rounds(line.last - rungs[0], slots) + 2,
        then=lambda: line.first_runs(rungs[slots : slots + 1]),
    )


def _ladder(line: Line) -> list[int]:
    """Return the untried places 1, 2, 4 and so on before the bad end, and then the oldest."""
    rungs = [line.last - 2**power for power in range(rounds(line.last, 1))]
    guessed = line.evidence.guesses.get((line.policy, line.indices))
    # A guess that was too late has seen the failure further back already.
    stop = min(line.places(Mark.BAD)) if guessed else line.last
    return [place for place in (*rungs, 0) if place not in line.marks and place < stop]


def add_fix(problem: Problem, evidence: Evidence, conclusion: Conclusion) -> Want | Conclusion:
    """Look past the newer end for the first candidate that passes again."""
    newer_end = max(problem.bad, problem.good or 0)
    if conclusion.first_bad is None or conclusion.first_fixed is not None:
        return conclusion
    policy = conclusion.policy
    if stored := evidence.stored(range(newer_end + 1, problem.size), policy):
        return stored

    ahead = Line(evidence, between(problem.size - 1, conclusion.first_bad), policy, conclusion.symptom)
    failing = [place for place in ahead.history if ahead.count(place, Mark.BAD)]
    start = next(ahead.indices[place] for place in failing if ahead.indices[place] <= newer_end)
    behind = replace(ahead, indices=between(min(problem.bad, problem.good or 0), start))
    line = behind.beyond(conclusion.first_bad, between(problem.size - 1, start))
    if 0 not in line.marks:
        return Want(Phase.FIX, line.more(0), rounds(line.last, problem.slots) + 2)

    # The boundary has shown that this failure is steady, so one run is enough to show that it is still there.
    step = settle(line, problem, FULL, noisy=conclusion.confidence is not None, failing_runs=1)
    if isinstance(step, Want):
        return replace(step, phase=Phase.FIX)
    beyond = tuple(span for span in line.stretches() if span.last > newer_end)
    within = tuple(span for span in conclusion.stretches if not beyond or span.first < beyond[0].first)
    joined = replace(with_fix(conclusion, conclude(line, step)), stretches=within + beyond)
    if not isinstance(step, Impasse):
        return joined
    newest = ahead.indices[failing[0]]
    return replace(
        joined, unfixed=newest, proofs={**joined.proofs, newest: ahead.proof(failing[0], Mark.BAD)}
    )
