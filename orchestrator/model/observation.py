"""Observations, which are what one probe showed, and the symptoms in them that need explaining."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeAlias

from orchestrator.model.checks import Checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Measurement
from orchestrator.model.signature import Signature, line_of, of_tests

WHOLE_RUN = ""
"""The check's name when a script fails, or when a command fails outside any test."""

Comparisons: TypeAlias = Mapping[frozenset[object], bool]
"""Whether two errors that look alike are one failure. Each is given by its `identity`."""


@dataclass(frozen=True)
class FailedBuild:
    """A package's own build code failed, so the environment could not be made."""

    name: str
    version: str | None
    """None for a source that is on no index, such as the user's own project."""
    error: Signature


@dataclass(frozen=True)
class Observation:
    outcome: Outcome
    signature: Signature | None = None
    reason: str = ""
    checks: Checks = field(default_factory=Checks)
    failed_build: FailedBuild | None = None
    measurements: tuple[Measurement, ...] = field(default=(), repr=False)
    """If the case compares a quantity, there is one for each run that this stands for."""

    @cached_property
    def failures(self) -> dict[str, Signature]:
        """Return the error of each check that failed."""
        if self.outcome is not Outcome.FAIL or self.signature is None:
            return {}
        failed = self.checks.failed
        if failed and (self.signature.kind == "tests" or self.checks.crashed):
            return failed
        return {**failed, WHOLE_RUN: self.signature}

    @property
    def ran_tests(self) -> bool:
        return bool(self.checks.failed or self.checks.passed or self.checks.reached)


class Yardstick(Protocol):
    """A test of the side of a change in a quantity on which the runs of one environment lie."""

    def has_moved(self, measurements: Sequence[Measurement]) -> bool: ...

    def is_clear(self, measurements: Sequence[Measurement]) -> bool: ...


@dataclass(frozen=True)
class Symptom:
    """One thing to be explained: a check or a build that fails in one way, a moved quantity, or any new failure."""

    check: str = WHOLE_RUN
    error: Signature | None = None
    """None while nothing has been seen to fail."""
    expect: str | None = None
    """If the user's pattern describes this failure, then every error that it matches counts as the same."""
    seen_in: Observation = field(default=Observation(Outcome.FAIL), compare=False, repr=False)
    comparisons: Comparisons = field(default_factory=dict, compare=False, repr=False)
    """Those that were settled by reading the library's source."""
    build: str | None = None
    """If the failure is that of a build, this names the package."""
    edited: bool = False
    """Whether it is sought across revisions of the user's code, in which lines move."""
    yardstick: Yardstick | None = field(default=None, compare=False, repr=False)
    """For a quantity that has moved, what tells the two sides of the change apart."""
    baseline: Observation | None = field(default=None, compare=False, repr=False)
    """If this is set, the symptom is that anything fails which did not fail in this run."""

    @property
    def line(self) -> str:
        """Return it as a signature's `tests` have it, or `WHOLE_RUN` if it is no test's."""
        return line_of(self.check, self.error) if self.check and self.error else WHOLE_RUN

    @property
    def hides_others(self) -> bool:
        """Return whether other tests cannot run while this one fails, as after an error at collection."""
        checks = self.seen_in.checks
        return self.check in checks.groups or self.check in checks.crashed


def signature_of(symptoms: Sequence[Symptom]) -> Signature:
    """Return the signature of a run that had these failures and no others."""
    errors = {symptom.check: symptom.error for symptom in symptoms if symptom.error}
    seen = symptoms[0].seen_in
    if WHOLE_RUN in errors:
        return errors[WHOLE_RUN]
    if seen.signature and seen.signature.kind == "tests" and errors == seen.failures:
        return seen.signature
    return of_tests(errors)


def any_failure(since: Observation | None = None, expect: str | None = None) -> Symptom:
    """Return the symptom of any new failure. A run is free of it only if all that passed in `since` passes."""
    return Symptom(expect=expect, baseline=since or Observation(Outcome.PASS))
