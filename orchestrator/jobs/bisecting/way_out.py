"""What to install instead. Every version that a way out leads to has run and passed."""

from dataclasses import replace

from orchestrator.jobs.bisecting.mixes import Mixes
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding, Mark, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.versions import as_version
from orchestrator.runner.runner import Runner


def add_way_out(
    runner: Runner, finding: Finding, base: Cell, cells: dict[str, Cell], mixes: Mixes
) -> Finding:
    """`cells` has the passing cell of `last_good` and of `first_fixed`."""
    name = finding.axis
    if not name or name not in base.at(name, "").packages or not all(map(as_version, cells)):
        return finding
    ways = [_other_package(finding, mixes)] if finding.culprit not in (name, None) else []
    notes = list(finding.notes)
    if value := finding.last_good:
        exact = finding.result is Verdict.FOUND
        ways.append(
            f"{name}=={value}"
            if value in finding.yanked
            else f"{name}<{finding.first_bad}"
            if exact
            else f"{name}<={value}"
        )
    if value := finding.first_fixed:
        ways.append(f"{name}=={value}" if value in finding.yanked else f"{name}>={value}")
    for value, cell in cells.items():
        if cell.as_of and (base.as_of or runner.probe(replace(cell, as_of=None)).outcome is not Outcome.PASS):
            notes.append(
                f"{name} {value} passed with the dependencies of its time: "
                f"install it with `uv pip install --exclude-newer {cell.as_of:%Y-%m-%dT%H:%M:%SZ}`."
            )
    tested = tuple(filter(None, ways))
    return replace(finding, constraint=tested[0] if tested else None, ways_out=tested, notes=tuple(notes))


def _other_package(finding: Finding, mixes: Mixes) -> str | None:
    """The failing lock with the culprit put back, if the other packages allow that and it passes."""
    dist = mixes.locks[0].get(finding.culprit or "")
    rest = mixes.differences.keys() - {finding.culprit}
    if dist and mixes.close(rest) == rest and mixes.test(rest) is Mark.GOOD:
        return f"{dist.name}=={dist.version}"
    return None
