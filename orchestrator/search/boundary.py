"""The search for a boundary in a row of candidates, from its first run to its conclusion.

What it concludes depends only on which results it has, never on their order or their cost. So a search
that reads the results of an earlier one ends as that one did.

It starts with today's dependencies, and may leave them for those of each release's own era. Each policy
has a search of its own, with its own ends, so no boundary ever mixes the two.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import judge
from orchestrator.model.trial import Phase
from orchestrator.search.bisection import add_fix, bisect
from orchestrator.search.evidence import Evidence, Want, between, learn_symptom
from orchestrator.search.narrow import BRIEF, FULL, Patience
from orchestrator.search.plan import Ask, Conclusion, Policy, Problem, Reason
from orchestrator.search.scan import scan

ERA_MAY_HELP = {
    Reason.BAD_END_DIFFERS,
    Reason.BAD_END_UNJUDGED,
    Reason.GOOD_END_FAILS,
    Reason.NONE_PASSES,
    Reason.NONE_JUDGED,
}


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
