"""A scan runs every candidate between the ends under one policy, and finds the windows in which they fail."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import ceil

from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom, signature_of
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase
from orchestrator.search.evidence import Evidence, Line, Want, between
from orchestrator.search.narrow import FULL, Impasse, settle
from orchestrator.search.plan import Conclusion, Policy, Problem, Reason, Window
from orchestrator.search.verdict import conclude, with_fix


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
    window = next((one for one in windows if _is_wanted(one.symptoms[0], known, problem.expect)), None)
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
    for fingerprint, group in groupby(
        shown, lambda index: shown[index] and signature_of(shown[index]).fingerprint
    ):
        if fingerprint:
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
