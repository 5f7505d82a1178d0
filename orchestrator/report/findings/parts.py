"""These parts of a finding are the same for every kind of search."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrator.investigate.context import Tried
from orchestrator.investigate.ends import Ends
from orchestrator.investigate.failures import Explained, Explanation
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.cell import TOOL
from orchestrator.model.finding import Cause, Culprit, Step, Verdict
from orchestrator.model.lock import Lock
from orchestrator.model.observation import Symptom, signature_of
from orchestrator.model.phrases import first_few
from orchestrator.search.oracle import judge

FLAKY = (
    "The same environment gave different results, so the failure is flaky. --flaky searches for its cause."
)
_ASKED_ABOUT = ("torch", "transformers", "deepspeed")


def steps_of(tried: Iterable[Tried], symptom: Symptom | None = None) -> tuple[Step, ...]:
    """List each probe once, where it was first used. With a symptom, every mark is for that one."""
    steps: dict[object, Step] = {}
    for one in tried:
        probe = one.result.probe.id
        mark = judge(symptom, one.result.observation).mark if symptom else one.mark
        step = Step(one.value, probe, mark, one.phase)
        # Two values of an axis can have one lock, and both belong on its strip.
        on_axis = one.value in one.result.cell.values.values()
        key = (probe, one.value) if on_axis and probe in steps and steps[probe].value != one.value else probe
        steps.setdefault(key, step)
    return tuple(steps.values())


def cause_of(symptoms: Sequence[Symptom], ends: Ends | None, result: Verdict, **answer: Any) -> Cause:
    tests = tuple(dict.fromkeys(symptom.check for symptom in symptoms if symptom.check))
    error = symptoms[0].error
    count = sum(_tests_in(symptom, ends) for symptom in symptoms if symptom.check)
    return Cause(tests, signature_of(symptoms), result, count, error.text if error else "", **answer)


def culprits_of(found: Bisected) -> tuple[Culprit, ...]:
    name = found.crossing.culprit
    if found.crossing.other or not (found.conclusion.pair and name):
        return tuple(filter(None, [found.crossing.other]))
    good, bad = map(found.value, found.conclusion.pair)
    builds = found.conclusion.symptom.build if name.startswith(TOOL) else None
    return (
        Culprit(name.removeprefix(TOOL), good, bad, bad if found.result is Verdict.FOUND else None, builds),
    )


def caveats(explanation: Explanation[Any] | None, failures: Sequence[Explained[Any]]) -> Iterator[str]:
    """Say which tests were left out of the search, and which the way out does not mend."""
    if not explanation:
        return
    for check, why in explanation.ends.troubled.items():
        yield f"{check} was left out, and may be a regression too. {why}"
    unanswered = [symptom.check for one in failures if not one.answered for symptom in one.symptoms]
    if explanation.way_out and any(unanswered):
        yield f"The way out is not about {first_few(list(filter(None, unanswered)), 3)}, for which there is no answer."


def held_fixed(good: Lock, bad: Lock, without: str | None = None) -> dict[str, str]:
    """Return what people ask about first, where it is the same on both sides."""
    before, after = _asked_about(good), _asked_about(bad)
    return {name: text for name, text in before.items() if name != without and after.get(name) == text}


def _asked_about(lock: Lock) -> dict[str, str]:
    found = {"python": lock.python, **({"image": lock.image.reference} if lock.image else {})}
    found |= {name: lock.versions[name] for name in _ASKED_ABOUT if name in lock.versions}
    if lock.cuda and "+" not in found.get("torch", "+"):
        found["torch"] += f" ({lock.cuda})"
    return found


def _tests_in(symptom: Symptom, ends: Ends | None) -> int:
    """Count the tests that a failing check stands for, by those inside it that passed at the good end."""
    if not (ends and ends.good and symptom.check in symptom.seen_in.checks.groups):
        return 1
    before, now = ends.good.observation.checks, symptom.seen_in.checks
    hidden = before.passed - before.groups - now.passed - now.skipped - now.failed.keys()
    inside = [test for test in hidden if test.startswith(symptom.check)]
    return len(inside or hidden) or 1
