"""This decides when to leave today's dependencies for each release's own era, and whose answer stands.

Each policy has a search of its own, with its own ends, so no boundary ever mixes the two.
"""

from dataclasses import replace

from orchestrator.model.finding import Mark, Verdict
from orchestrator.search.bisection import bisect
from orchestrator.search.evidence import Evidence, Want, between
from orchestrator.search.narrow import BRIEF, FULL, Patience
from orchestrator.search.oracle import judge
from orchestrator.search.plan import Conclusion, Policy, Question, Reason
from orchestrator.search.scan import scan

ERA_MAY_HELP = {
    Reason.BAD_END_DIFFERS,
    Reason.BAD_END_UNJUDGED,
    Reason.GOOD_END_FAILS,
    Reason.NONE_PASSES,
    Reason.NONE_JUDGED,
}


def decide(question: Question, evidence: Evidence) -> Want | Conclusion:
    def search(policy: Policy, patience: Patience, earlier: Conclusion | None = None) -> Want | Conclusion:
        if question.scan:
            return scan(question, evidence, policy, earlier)
        return bisect(question, evidence, policy, patience, earlier)

    if len(question.policies) == 1:
        return search(question.policies[0], FULL)
    first, second = question.policies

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
