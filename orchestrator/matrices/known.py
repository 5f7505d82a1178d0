"""Applying a case's `known` rules to how its cells came out."""

from collections.abc import Iterator, Sequence

from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import nearest
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry
from orchestrator.model.versions import holds, minor_of


def entry_of(cell: Cell, probe: Probe | None, *, flaky: bool) -> Entry:
    case = cell.case
    facts = _facts(cell, probe) if case.known else {}
    rules = [rule for rule in case.known if holds(rule.where, facts)]
    failure = probe.failure if probe else None
    met = [rule for rule in rules if failure and failure.matches(rule.expect or case.expect or "")]
    remark = next((rule.reason for rule in met or rules if rule.reason), "")
    return Entry(case.name, cell.values, probe, bool(rules), bool(met), flaky, remark)


def misspelt(cells: Sequence[Cell], entries: Sequence[Entry]) -> Iterator[str]:
    """A rule can name any package of a lock, so a slip in the name only shows once there are locks."""
    locks = [entry.probe.lock for entry in entries if entry.probe and entry.probe.lock]
    seen = {name for lock in locks for name in lock.versions}.union(*(cell.values for cell in cells))
    named = {name for cell in cells for rule in cell.case.known for name in rule.where}
    for name in sorted(named - seen - {*SETTING_AXES, "case"}) if locks else ():
        yield f"A `known` rule names {name}, which is no axis and is in no cell's lock.{nearest(name, seen)}"


def _facts(cell: Cell, probe: Probe | None) -> dict[str, str]:
    facts = {"case": cell.case.name}
    if lock := probe.lock if probe else None:
        facts |= lock.versions | {"python": minor_of(lock.python), "cuda": lock.cuda or "default"}
    return facts | cell.values
