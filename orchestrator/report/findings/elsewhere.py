"""This adds what was found beyond a bisection's own axis. The result stays that of the question that was asked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.investigate.context import Tried
from orchestrator.investigate.no_good_version import Elsewhere
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.finding import Finding
from orchestrator.model.outcome import Outcome
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.parts import culprits_of
from orchestrator.report.findings.prose import sentence

_OF_A_BLAME = (
    *("culprit", "culprits", "companions", "failures", "already_failing", "signature", "changes"),
    *("constraint", "constraints", "ways_out", "good_probe", "bad_probe", "held", "moved"),
)


def with_elsewhere(finding: Finding, found: Elsewhere, tried: Sequence[Tried]) -> Finding:
    finding = finding.noted(*map(sentence, found.remarks))
    if found.blame:
        blamed = blame_finding(found.blame, tried)
        if blamed.culprits:
            finding = replace(finding, **{name: getattr(blamed, name) for name in _OF_A_BLAME})
        return finding.noted(*filter(None, [blamed.reason, *blamed.notes]))
    if found.newer:
        return _with_newer(finding, found.newer)
    return _with_python(finding, found.python) if found.python else finding


def _with_newer(finding: Finding, found: Bisected) -> Finding:
    bisection = found.bisection
    assert bisection.good is not None
    later = bisection.axis.values[bisection.bad + 1 : bisection.good + 1]
    last_bad, first_fixed = found.boundary
    finding = replace(finding, values=(*finding.values, *later))
    return _answered(finding, last_bad=last_bad, first_fixed=first_fixed)


def _with_python(finding: Finding, found: Bisected) -> Finding:
    way = sentence(Remark(Topic.USE, name="python", value=found.boundary[0]))
    passes = found.pair[0].probe.outcome is Outcome.PASS
    finding = replace(finding, culprit=found.crossing.culprit, ways_out=(way,) if passes else ())
    return _answered(finding, culprits=culprits_of(found))


def _answered(finding: Finding, **answer: Any) -> Finding:
    """Set these fields in the finding, and in its main failure."""
    main = [replace(one, **answer) for one in finding.failures[:1]]
    return replace(finding, failures=(*main, *finding.failures[1:]), **answer)
