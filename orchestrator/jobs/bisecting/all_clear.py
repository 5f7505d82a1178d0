"""Before saying that a failure does not reproduce: trying what a probe normally keeps out."""

import os
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding, Mark, Step, Verdict
from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.probe import Probe
from orchestrator.runner.runner import Runner
from orchestrator.system import inherit


def double_check(runner: Runner, finding: Finding, cell: Cell, passed: Probe) -> Finding:
    """`cell` is the bad end, which passed."""
    assert finding.axis and passed.lock
    value, expect = cell.values[finding.axis], cell.case.expect
    steps, tried = list(finding.steps), []
    for variant, parts, flags in _variants(cell, passed.lock, finding.axis):
        probe = runner.probe(variant)
        found = probe.failure
        fails = found is not None and (not expect or found.matches(expect))
        again = runner.probe(variant, 1).signature if fails else None
        confirmed = bool(found and again and again.mark == found.mark)
        mark = Mark.BAD if confirmed else Mark.GOOD if probe.outcome is Outcome.PASS else Mark.UNKNOWN
        steps.append(Step(value, probe.id, mark, "variants"))
        if confirmed:
            return replace(
                finding,
                result=Verdict.INCONCLUSIVE,
                reason=f"{finding.axis} {value} passes in a clean environment, but fails with {listed(parts)}.",
                signature=found,
                steps=tuple(steps),
                bad_probe=probe.id,
                notes=(*finding.notes, f"To bisect under those conditions, add: {' '.join(flags)}"),
            )
        outcome = "passes" if mark is Mark.GOOD else f"could not be judged ({probe.summary.rstrip('.')})"
        tried.append(f"With {listed(parts)}, it {outcome}.")
        finding = replace(finding, incomplete=finding.incomplete or probe.outcome is Outcome.ERROR)
    return replace(finding, steps=tuple(steps), notes=(*finding.notes, *tried))


def _variants(cell: Cell, lock: Lock, axis: str) -> Iterator[tuple[Cell, list[str], list[str]]]:
    """Each with its description and its flags: apart first, then together."""
    names = [
        name
        for name in inherit.LIBRARY_PATHS
        if os.environ.get(name) and name not in cell.case.env | cell.variables
    ]
    groups = [[], *([name] for name in names), *([names] if len(names) > 1 else [])]
    wheels = [
        {},
        *(
            {name: file}
            for name in dict.fromkeys([axis, "torch"])
            for file in lock.other_wheels.get(name, ())
        ),
    ]
    for group, wheel in sorted(
        ((one, other) for one in groups for other in wheels), key=lambda pair: sum(map(len, pair))
    )[1:]:
        yield (
            replace(
                cell,
                variables=cell.variables | {name: os.environ[name] for name in group},
                wheels=cell.wheels | wheel,
            ),
            [*(f"your shell's {name}" for name in group), *(f"the wheel {file}" for file in wheel.values())],
            [*(f"--env {name}" for name in group), *(f"--wheel {file}" for file in wheel.values())],
        )
