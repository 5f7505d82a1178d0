"""This assembles the finding of a search that compared a quantity."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from orchestrator.investigate.along_axis import AxisAnswer
from orchestrator.model.finding import Finding, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.report.findings.bisection import bisection_finding
from orchestrator.report.findings.blame import blame_finding
from orchestrator.report.findings.parts import steps_of
from orchestrator.report.findings.prose import plain_name, sentence
from orchestrator.store.store import Store, new_id

if TYPE_CHECKING:
    from orchestrator.investigate.shifts import ShiftAnswer


def shift_finding(answer: "ShiftAnswer", case: str, axis: str | None) -> Finding:
    compared, main = answer.compared, answer.compared.main
    if isinstance(answer.found, AxisAnswer):
        finding = bisection_finding(answer.found, answer.tried, answer.commit)
        yanked = answer.found.main.bisection.axis.yanked
        if set(finding.values) <= set(answer.values):
            values = answer.values[:: -1 if answer.found.main.is_fix else 1]
            finding = replace(finding, values=values, yanked=tuple(one for one in yanked if one in values))
    elif answer.found:
        finding = blame_finding(answer.found, answer.tried)
        if main and finding.result.answered:
            finding = replace(finding, last_good=main.last_good, first_bad=main.first_bad)
    else:
        finding = _unanswered(answer, case, axis)
    shifts = {one: replace(one, name=plain_name(one.name)) for one in compared.shifts}
    compared = replace(compared, shifts=tuple(shifts.values()), main=main and shifts[main])
    finding = replace(finding, compared=compared, changes=answer.changes)
    return (replace(finding, signature=None) if answer.found else finding).noted(
        *map(sentence, answer.remarks)
    )


def with_hint_to_compare(finding: Finding, store: Store) -> Finding:
    """Suggest `--compare output` if both ends pass, and print different things."""
    ends = [step for step in finding.steps if step.phase in ("ends", "stored")]
    if (
        finding.result is not Verdict.NOT_REPRODUCED
        or finding.compared
        or len({step.value for step in ends}) < 2
    ):
        return finding
    from orchestrator.model.quantity import Measurement, Quantity
    from orchestrator.probe.measuring import without_versions
    from orchestrator.search.compare.steady import Steady

    printed: dict[str, list[Measurement]] = {}
    for step in ends:
        probe = store.probe(step.probe)
        if probe.outcome is not Outcome.PASS or not probe.lock or store.checks(probe.id):
            return finding
        # The log has the error output too, whose warnings name the environment's files.
        log = re.sub(r"(?m)^.*\w+Warning: .*\n(?:  .*\n)?|(?<![\w.])/\S+", "", store.log(probe.id))
        printed.setdefault(step.value, []).append(Measurement(without_versions(log, probe.lock.versions)))
    scale = Steady(Quantity("output"), tuple(map(tuple, printed.values())))
    first, *others = (runs[0] for runs in printed.values())
    if not any(scale.difference(first, other) for other in others):
        return finding
    return finding.noted(
        "Both ends pass, but they print different things. To find where, add: --compare output"
    )


def _unanswered(answer: "ShiftAnswer", case: str, axis: str | None) -> Finding:
    finding = Finding(new_id(), case, Verdict.INCONCLUSIVE, datetime.now(UTC), axis, values=answer.values)
    finding = replace(finding, steps=steps_of(answer.tried))
    if end := answer.obstacle:
        probe, name = (
            end.probe,
            end.cell.label if axis else f"The {end.cell.values.get('env', 'earlier')} environment",
        )
        if probe.failure:
            reason = f"{name} fails, so it has nothing to compare. Without --compare, that failure is searched for."
            return replace(finding, reason=reason, signature=probe.failure, bad_probe=probe.id)
        incomplete = probe.outcome in (Outcome.ERROR, Outcome.SKIP)
        return replace(finding, reason=f"{name} could not be tested. {probe.reason}", incomplete=incomplete)
    if answer.differ:
        return replace(finding, reason="The ends differ, but no one step between them beats the noise.")
    return replace(finding, result=Verdict.NOT_REPRODUCED, reason="There is no difference between the ends.")
