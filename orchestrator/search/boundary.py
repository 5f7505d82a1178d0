"""The search for a boundary in a row of candidates, from its first run to its conclusion.

What it concludes depends only on which results it has, never on their order or their cost. So a search
that reads the results of an earlier one ends as that one did.

It starts with today's dependencies, and may leave them for those of each release's own era. Each policy
has a search of its own, with its own ends, so no boundary ever mixes the two.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from math import ceil

from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Observation, Symptom, signature_of
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase
from orchestrator.search.evidence import Evidence, Line, Want, between, learn_symptom
from orchestrator.search.narrow import (
    BRIEF,
    FULL,
    Boundary,
    Impasse,
    Patience,
    rounds,
    settle,
    split,
    try_the_guess,
)
from orchestrator.search.plan import Ask, Conclusion, Policy, Problem, Reason, Window
from orchestrator.search.repeats import SHORT_PROOF, needs_another_try

ERA_MAY_HELP = {
    Reason.BAD_END_DIFFERS,
    Reason.BAD_END_UNJUDGED,
    Reason.GOOD_END_FAILS,
    Reason.NONE_PASSES,
    Reason.NONE_JUDGED,
}

VERDICTS = {
    Reason.BAD_END_PASSES: Verdict.NOT_REPRODUCED,
    Reason.ENDS_SWAPPED: Verdict.NOT_REPRODUCED,
    Reason.NONE_FAILS: Verdict.NOT_REPRODUCED,
    Reason.NONE_MATCHES: Verdict.NOT_REPRODUCED,
    Reason.GOOD_END_FAILS: Verdict.NO_GOOD_VERSION,
    Reason.NONE_PASSES: Verdict.NO_GOOD_VERSION,
}

MOST_STEPPED_OVER = 3
"""How many candidates that cannot be judged are stepped over, to see whether the row goes on behind them."""


@dataclass(frozen=True)
class Round:
    """All the runs that matter now, most useful first."""

    asks: tuple[Ask, ...]
    phase: Phase
    steps_left: int
    ahead: tuple[Ask, ...]
    """First runs that may be wanted next."""


def find_boundary(
    problem: Problem, evidence: Evidence, *, fix: bool = False
) -> Generator[Round, None, Conclusion]:
    """Yield each round. The caller adds at least one result to the evidence, or corrects a cost, and then goes on.

    With `fix`, it also looks for the first candidate after the answer that passes again. If those runs show the
    case to be flaky, the answer itself is weighed again.
    """
    if problem.good == problem.bad or not all(
        0 <= end < problem.size for end in (problem.good or 0, problem.bad)
    ):
        raise ValueError(f"the ends must be two different candidates: {problem}")
    running: tuple[Ask, ...] = ()
    while True:
        step = _decide(problem, evidence)
        if fix and isinstance(step, Conclusion):
            step = add_fix(problem, evidence, step)
        if isinstance(step, Conclusion):
            return step
        running = tuple(ask for ask in running if ask not in evidence.told)
        if step.phase is Phase.STORED:
            asks = tuple(dict.fromkeys(step.asks + running))
        else:
            asks = running = tuple(dict.fromkeys(tuple(filter(step.keeps, running)) or step.asks))
        coming = dict.fromkeys((*step.asks, *step.then()))
        yield Round(
            asks, step.phase, step.steps, tuple(ask for ask in coming if not ask.repeat and ask not in asks)
        )


def trail(problem: Problem, evidence: Evidence, conclusion: Conclusion | None) -> dict[Ask, Mark]:
    """Return every run so far, with its mark for the symptom that its policy was about."""

    @cache
    def symptom(policy: Policy) -> Symptom:
        if conclusion and (policy == conclusion.policy or (problem.scan and not conclusion.displaced)):
            return conclusion.symptom
        return evidence.refined(problem.symptom or learn_symptom(problem, evidence, policy))

    return {ask: judge(symptom(ask.policy), seen).mark for ask, seen in evidence.told.items()}


def _decide(problem: Problem, evidence: Evidence) -> Want | Conclusion:
    def search(policy: Policy, patience: Patience, earlier: Conclusion | None = None) -> Want | Conclusion:
        if problem.scan:
            return scan(problem, evidence, policy, earlier)
        return bisect(problem, evidence, policy, patience, earlier)

    if len(problem.policies) == 1:
        return search(problem.policies[0], FULL)
    first, second = problem.policies

    # A brief look comes first, because an era's answer saves the walk through a long unknown stretch.
    glance = search(first, BRIEF)
    if isinstance(glance, Want):
        return glance
    if _blocked(glance):
        early = search(second, FULL, glance if glance.result.answered else None)
        if isinstance(early, Want):
            return early
        if early.result is Verdict.FOUND and _improves(glance, early):
            return replace(early, obstacle=glance.obstacle)

    today = search(first, FULL)
    if isinstance(today, Want) or not _blocked(today):
        return today
    era = search(second, FULL, today if today.result.answered else None)
    return era if isinstance(era, Want) else _choose(today, era)


def _blocked(conclusion: Conclusion) -> bool:
    """Return whether something other than an error kept an end or the boundary from being judged."""
    if conclusion.result is Verdict.RANGE:
        return conclusion.obstacle is not None
    return conclusion.reason in ERA_MAY_HELP


def _improves(today: Conclusion, era: Conclusion) -> bool:
    """Return whether the era's answer is about today's failure, and narrows today's range without leaving it."""
    if era.pair is None:
        return False
    if today.symptom.error and judge(today.symptom, era.symptom.seen_in).mark is not Mark.BAD:
        return False
    if today.pair is None:
        return True
    wide, narrow = between(*today.pair), between(*era.pair)
    return wide.step == narrow.step and set(narrow) < set(wide)


def _choose(today: Conclusion, era: Conclusion) -> Conclusion:
    if _improves(today, era):
        return replace(era, obstacle=today.obstacle)
    if era.result.answered and not today.result.answered:
        # Nothing passes today, so today's failure says nothing about the range. It is named, not hidden.
        return replace(era, obstacle=today.obstacle, displaced=today.symptom if today.symptom.error else None)
    if today.symptom.error is None and era.reason not in (Reason.BAD_END_DIFFERS, Reason.BAD_END_UNJUDGED):
        return replace(era, obstacle=era.obstacle or today.obstacle)
    if today.result is Verdict.NO_GOOD_VERSION and era.reason == Reason.ERROR:
        return era
    if today.result is Verdict.NO_GOOD_VERSION and era.reason in (Reason.BAD_END_PASSES, Reason.NONE_FAILS):
        return replace(today, reason=Reason.DEPENDENCY)
    errors = era.reason == Reason.ERROR or (era.result.answered and era.incomplete)
    return replace(today, incomplete=today.incomplete or errors)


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

    step = settle(line, problem, FULL, noisy=conclusion.confidence is not None, turns=SHORT_PROOF)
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


def scan(
    problem: Problem, evidence: Evidence, policy: Policy, earlier: Conclusion | None
) -> Want | Conclusion:
    """`earlier` is a range found under another policy, whose failure is kept."""
    indices = between(*sorted((problem.good or 0, problem.bad)))
    if stored := evidence.stored(indices, policy):
        return stored
    known = earlier.symptom if earlier else problem.symptom
    line = Line(evidence, indices, policy, known or Symptom(expect=problem.expect))
    ends_first = dict.fromkeys((line.last, *range(line.last)))
    if untried := [place for place in ends_first if place not in line.marks]:
        return Want(Phase.SCAN, line.first_runs(untried), ceil(len(untried) / problem.slots) + 1)

    windows = _windows(line, problem.expect)
    window = next(
        (window for window in windows if _is_wanted(window.symptoms[0], known, problem.expect)), None
    )
    if window:
        line = replace(line, symptom=known or window.symptoms[0])
    step = _edges(problem, line, window) if window else _nothing_to_report(line, bool(windows))
    if isinstance(step, Want):
        return step
    unjudged = tuple(span for span in line.stretches() if span.seen.outcome is not Outcome.FAIL)
    return replace(step, windows=windows, stretches=unjudged)


def _is_wanted(shown: Symptom, known: Symptom | None, expect: str | None) -> bool:
    return judge(known, shown.seen_in).mark is Mark.BAD if known else shown.expect == expect


def _windows(line: Line, expect: str | None) -> tuple[Window, ...]:
    """Group the candidates by what their first runs show. One that gave no verdict does not split a window."""
    firsts = {line.indices[place]: line.runs(place)[0] for place in line.marks}
    measured = {index: seen for index, seen in firsts.items() if seen.outcome.measured}
    aside = failing_throughout(list(measured.values()))
    shown = {
        index: tuple(symptom for symptom in symptoms_of(seen, expect) if symptom.check not in aside)
        for index, seen in measured.items()
    }
    passing = [index for index, symptoms in shown.items() if not symptoms]
    windows = []
    for failure, group in groupby(shown, lambda index: shown[index] and signature_of(shown[index]).mark):
        if failure:
            indices = list(group)
            first, last = indices[0], indices[-1]
            before = max((index for index in passing if index < first), default=None)
            after = min((index for index in passing if index > last), default=None)
            windows.append(Window(first, last, signature_of(shown[first]), shown[first], before, after))
    return tuple(windows)


def failing_throughout(runs: Sequence[Observation]) -> set[str]:
    """Return the tests that fail somewhere and pass nowhere, unless no other failure is left to report."""
    failed = {check for seen in runs for check in seen.failures}
    always = {check for check in failed if check and not any(check in seen.checks.passed for seen in runs)}
    named = all(seen.checks.names_passes for seen in runs)
    return always if named and always != failed else set()


def _nothing_to_report(line: Line, other_failures: bool) -> Conclusion:
    untested = line.places(Mark.UNKNOWN)
    if any(map(line.errored, untested)):
        reason = Reason.ERROR
    elif line.places(Mark.GOOD):
        reason = Reason.NONE_MATCHES if other_failures else Reason.NONE_FAILS
    else:
        reason = Reason.BAD_END_DIFFERS if other_failures else Reason.NONE_JUDGED
    return replace(conclude(line, Impasse(reason)), untested=tuple(line.indices[p] for p in untested))


def _edges(problem: Problem, line: Line, window: Window) -> Want | Conclusion:
    """Confirm where a window starts and stops. With no pass before it, the answer is its fix."""
    noisy = problem.flaky or line.contradicted
    if noisy:
        # Flakes cut a window into pieces, so all that showed the failure are weighed as one.
        failing = [line.indices[place] for place, marks in line.history.items() if marks[0] is Mark.BAD]
        edges = [(line.indices[0], failing[-1]), (line.indices[-1], failing[0])]
    else:
        sides = [(window.before, window.first), (window.after, window.last)]
        edges = [(good, bad) for good, bad in sides if good is not None]

    found: list[Conclusion] = []
    for good, bad in edges:
        if found and found[0].first_bad is not None:
            edge = line.beyond(found[0].first_bad, between(good, max(bad, found[0].first_bad)))
        else:
            edge = replace(line, indices=between(good, bad))
        step = settle(edge, problem, FULL, noisy)
        if isinstance(step, Want):
            return step
        found.append(conclude(edge, step))

    answers = [conclusion for conclusion in found if conclusion.result.answered]
    if len(answers) == 2:
        return with_fix(*answers)
    if found:
        return answers[0] if answers and noisy else found[0]
    errors = any(map(line.errored, line.marks))
    return conclude(line, Impasse(Reason.ERROR if errors else Reason.NONE_PASSES))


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


def next_towards_edge(size: int, marks: Mapping[int, Mark]) -> int | None:
    """Return the candidate to try next, or None once the farthest that passes is known. Candidate 0 passes.

    A bisection is about one failure. Here any failure ends the row, since old releases fail in many ways.
    """
    passing = sorted({0, *(at for at, mark in marks.items() if mark is Mark.GOOD)})
    low = passing[-1]
    high = min((at for at in marks if at > low), default=size)
    if high == size:
        # The steps double for as long as candidates pass.
        step = min(2 * (low - passing[-2]), 2 ** (len(passing) - 2)) if len(passing) > 1 else 1
        return min(low + step, size - 1) if low + 1 < size else None
    if high - low > 1:
        return (low + high) // 2
    behind = next(at for at in range(high, size + 1) if marks.get(at) is not Mark.UNKNOWN)
    return behind if behind < size and behind not in marks and behind - high <= MOST_STEPPED_OVER else None
