"""Summarise what a test suite did in a cell that fails."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.model.finding import Finding
from orchestrator.model.observation import WHOLE_RUN, Observation
from orchestrator.report.wording import causes

TestsByError = tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class Suite:
    failures: tuple[tuple[str, str], ...]
    """Each failing test has its error."""
    total: int
    """This counts the tests that passed or failed. A file that cannot be collected counts as one."""
    is_cut_short: bool
    """Whether a failure kept other tests from running."""

    @property
    def score(self) -> str:
        return f"{len(self.failures):,} of {self.total:,} {'fails' if len(self.failures) == 1 else 'fail'}"

    def by_cause(self, finding: Finding | None) -> tuple[tuple[str, TestsByError], ...]:
        """Group the tests by the release that the finding blames, and then by their error. The rest come last."""
        blamed: dict[str, str] = {}
        for cause, (name, release, *_) in (
            zip(finding.failures, causes(finding), strict=False) if finding else ()
        ):
            blamed |= dict.fromkeys(cause.tests if cause.result.answered else (), f"{name} {release}")
        groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, error in self.failures:
            groups[blamed.get(test, "")][error].append(test)
        return tuple(
            (cause, _largest_first(groups[cause])) for cause in sorted(groups, key=lambda name: not name)
        )


def suite_of(seen: Observation) -> Suite | None:
    """Return None unless some tests failed."""
    checks = seen.checks
    failures = tuple((test, error.text) for test, error in seen.failures.items() if test != WHOLE_RUN)
    if not failures:
        return None
    named = len(checks.passed - checks.groups) + len(failures)
    total = named if checks.names_passes else max(named, checks.reached - checks.left_out)
    hides_others = bool(checks.crashed or checks.groups & checks.failed.keys())
    return Suite(failures, total, checks.stopped_early or hides_others)


def _largest_first(tests: dict[str, list[str]]) -> TestsByError:
    return tuple(
        (error, tuple(tests[error])) for error in sorted(tests, key=lambda error: -len(tests[error]))
    )
