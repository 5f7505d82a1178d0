"""The oracle: whether a probe shows a symptom. Nothing else chooses between good and bad."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from orchestrator.model.checks import Checks, Scope
from orchestrator.model.failure_identity import Likeness, identity, likeness
from orchestrator.model.finding import Mark
from orchestrator.model.normalise import normalise
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom, Yardstick
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature, of_tests


class Doubt(Enum):
    """Why a probe is neither good nor bad."""

    NOT_MEASURED = auto()
    """The reproducer gave no verdict: it was skipped, could not be installed, or met an error."""
    OTHER_FAILURE = auto()
    HIDDEN = auto()
    """Another failure kept the check from running."""
    SKIPPED = auto()
    ABSENT = auto()
    MAYBE_SKIPPED = auto()
    """The log names no passes, and counts more skips than that of the failing run."""
    UNCLEAR = auto()
    """The mark is only the likelier one, as a noisy quantity lies near neither of its levels."""


@dataclass(frozen=True)
class Judgement:
    mark: Mark
    doubt: Doubt | None = None
    error: Signature | None = None
    """The failure that made the probe bad, or the one that was in the way."""


_GOOD = Judgement(Mark.GOOD)
LOST = Signature("text", "passed before, and is now skipped or not collected")


def judge(symptom: Symptom, observation: Observation) -> Judgement:
    """Return bad if the check failed in the symptom's way, good if it ran and passed, and else unknown."""
    if (build := observation.failed_build) and build.name == symptom.build:
        return _judge_error(symptom, build.error)
    if not observation.outcome.measured:
        return Judgement(Mark.UNKNOWN, Doubt.NOT_MEASURED)
    if symptom.build:
        return _GOOD
    if symptom.yardstick:
        return _judge_quantity(symptom.yardstick, observation)
    if symptom.baseline:
        return _judge_since(symptom.baseline, symptom.expect, observation)
    checks = observation.checks
    name = _name_in(checks, symptom)
    if error := observation.failures.get(name) or checks.failed.get(name):
        return _judge_error(symptom, error)
    if name == WHOLE_RUN:
        # Failing tests may end a command early, unless the symptom showed in spite of the same ones.
        if observation.failures.keys() <= symptom.seen_in.checks.failed.keys() and not checks.crashed:
            return _GOOD
        return Judgement(Mark.UNKNOWN, Doubt.OTHER_FAILURE, observation.signature)
    if checks.has_passed(name):
        return _GOOD
    if name in checks.skipped:
        return Judgement(Mark.UNKNOWN, Doubt.SKIPPED)
    return _GOOD if checks.passed_on else _judge_absent(symptom, observation)


def unproven_checks(baseline: Observation, observation: Observation) -> list[str]:
    """Return the tests that passed in the baseline, and that neither pass nor fail in another run."""
    before, now = baseline.checks, observation.checks
    gone = [name for name in before.passed - before.groups - now.failed.keys() if not now.has_passed(name)]
    if not gone or now.passed_on or not now.names_passes:
        return sorted(now.skipped.intersection(gone))
    # A test's parameters may hold a version or an address, so one that is gone may only have another name.
    missing = Counter(_function_of(name) for name in gone if name not in now.skipped)
    missing.subtract(map(_function_of, {*now.passed, *now.failed} - before.passed - before.failed.keys()))
    return sorted(name for name in gone if name in now.skipped or missing[_function_of(name)] > 0)


def uncollected_checks(baseline: Observation, observation: Observation) -> list[str]:
    """Return the tests that passed in the baseline, and of which nothing is left although their file is the same."""
    before, now = baseline.checks, observation.checks
    left = set(map(_function_of, (*now.passed, *now.failed)))

    @cache
    def is_unchanged(file: str) -> bool:
        paths = [path for path in before.sources if f"/{path}".endswith(f"/{file}")]
        return bool(paths) and all(now.sources.get(path) == before.sources[path] for path in paths)

    gone = (name for name in unproven_checks(baseline, observation) if _function_of(name) not in left)
    return [name for name in gone if is_unchanged(_file_of(name))]


def with_lost_checks(baseline: Observation, observation: Observation, scope: Scope) -> Observation:
    """Return a run in which each test fails that passed in the baseline, and was skipped or not collected."""
    checks, asked = observation.checks, set(map(_function_of, scope.only))
    seen = observation if observation.outcome.measured else replace(observation, outcome=Outcome.PASS)
    lost = {
        name: LOST
        for name in unproven_checks(baseline, seen)
        if (not asked or _function_of(name) in asked)
        and not name.startswith(scope.without)
        and judge(Symptom(name, seen_in=baseline), seen).doubt in (Doubt.SKIPPED, Doubt.ABSENT)
    }
    if not lost or WHOLE_RUN in observation.failures:
        return observation
    checks = replace(checks, skipped=checks.skipped.difference(lost), failed=checks.failed | lost)
    return replace(observation, outcome=Outcome.FAIL, signature=of_tests(checks.failed), checks=checks)


def symptoms_of(observation: Observation, expect: str | None = None) -> list[Symptom]:
    """Return a symptom for each check that failed. Those that `expect` describes come first, and carry it."""
    symptoms = [
        Symptom(check, error, expect if expect and _matches(expect, check, error) else None, observation)
        for check, error in observation.failures.items()
    ]
    return sorted(symptoms, key=lambda symptom: symptom.expect is None)


def expected_symptoms(observation: Observation, expect: str | None) -> list[Symptom]:
    """Return the symptoms that `expect` describes, or all of them if there is no `expect`."""
    return [symptom for symptom in symptoms_of(observation, expect) if symptom.expect == (expect or None)]


def build_symptom(observation: Observation, expect: str | None = None) -> Symptom | None:
    """Return the symptom of a failed build. Only a search that asks for it is about it; any other steps round."""
    if not (build := observation.failed_build):
        return None
    matched = expect if expect and build.error.matches(expect) else None
    return Symptom(WHOLE_RUN, build.error, matched, observation, build=build.name)


def _judge_error(symptom: Symptom, error: Signature) -> Judgement:
    if _is_same_error(symptom, error):
        return Judgement(Mark.BAD, error=error)
    return Judgement(Mark.UNKNOWN, Doubt.OTHER_FAILURE, error)


def _judge_quantity(yardstick: Yardstick, observation: Observation) -> Judgement:
    if observation.signature:
        return Judgement(Mark.UNKNOWN, Doubt.OTHER_FAILURE, observation.signature)
    if not (runs := observation.measurements):
        return Judgement(Mark.UNKNOWN, Doubt.NOT_MEASURED)
    mark = Mark.BAD if yardstick.has_moved(runs) else Mark.GOOD
    return Judgement(mark, None if yardstick.is_clear(runs) else Doubt.UNCLEAR)


def _judge_since(baseline: Observation, expect: str | None, observation: Observation) -> Judgement:
    old = set(map(normalise, baseline.failures))
    new = [found for found in symptoms_of(observation, expect) if normalise(found.check) not in old]
    if new and new[0].expect == (expect or None):
        return Judgement(Mark.BAD, error=new[0].error)
    if new:
        return Judgement(Mark.UNKNOWN, Doubt.OTHER_FAILURE, new[0].error)
    if unproven_checks(baseline, observation):
        return Judgement(Mark.UNKNOWN, Doubt.SKIPPED)
    before, now = baseline.checks, observation.checks
    if (
        baseline.ran_tests
        and not (before.names_passes and now.names_passes)
        and now.left_out > before.left_out
    ):
        return Judgement(Mark.UNKNOWN, Doubt.MAYBE_SKIPPED)
    return _GOOD


def _function_of(check: str) -> str:
    """Return a test's name without its parameters or its subtest."""
    return re.split(r"\[| \(", check, maxsplit=1)[0]


def _file_of(check: str) -> str:
    """Return the end of the path of a test's file. unittest names a test by its module, its class and its method."""
    path, is_pytests, _ = _function_of(check).partition("::")
    return path if is_pytests else "/".join(path.split(".")[:-2]) + ".py"


def _judge_absent(symptom: Symptom, observation: Observation) -> Judgement:
    checks, failing = observation.checks, symptom.seen_in.checks
    hiding = [check for check in observation.failures if check in checks.groups or check in checks.crashed]
    if hiding or checks.stopped_early or WHOLE_RUN in observation.failures:
        error = of_tests({hiding[0]: checks.failed[hiding[0]]}) if hiding else observation.signature
        return Judgement(Mark.UNKNOWN, Doubt.HIDDEN, error)
    if checks.names_passes:
        return Judgement(Mark.UNKNOWN, Doubt.ABSENT)
    # Only counts are known. A run that stopped early never came to the tests that are always skipped.
    if checks.left_out <= failing.left_out or checks.reached > failing.reached:
        return _GOOD
    return Judgement(Mark.UNKNOWN, Doubt.MAYBE_SKIPPED)


def _name_in(checks: Checks, symptom: Symptom) -> str:
    """Return what this run calls the check. A test's parameters may hold an address, a path or a version."""
    name = symptom.check
    if "[" not in name or name in checks.failed or name in checks.passed or name in checks.skipped:
        return name
    function, stable = name.partition("[")[0], normalise(name)

    def namesakes(among: Checks) -> list[str]:
        names = (*among.failed, *among.passed, *among.skipped)
        return [other for other in names if other.startswith(function) and normalise(other) == stable]

    found = namesakes(checks)
    return found[0] if len(found) == len(namesakes(symptom.seen_in.checks)) == 1 else name


def _is_same_error(symptom: Symptom, error: Signature) -> bool:
    if symptom.expect:
        return _matches(symptom.expect, symptom.check, error)
    if symptom.error is None:
        return False
    found = likeness(symptom.error, error, edited=symptom.edited)
    if found in (Likeness.SAME, Likeness.DIFFERENT):
        return found is Likeness.SAME
    pair = frozenset([identity(symptom.error), identity(error)])
    return symptom.comparisons.get(pair, found is Likeness.PROBABLY_SAME)


def _matches(expect: str, check: str, error: Signature) -> bool:
    return error.matches(expect) or (check != WHOLE_RUN and of_tests({check: error}).matches(expect))
