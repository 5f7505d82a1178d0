"""This applies a case's `known` rules to how its cells came out."""

from collections.abc import Callable, Iterator, Sequence

from orchestrator.model.case import Known
from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import nearest
from orchestrator.model.observation import Observation
from orchestrator.model.oracle import expected_symptoms
from orchestrator.model.probe import Probe
from orchestrator.model.run import Entry
from orchestrator.model.versions import holds, minor_of


def entry_of(
    cell: Cell, probe: Probe | None, observe: Callable[[Probe], Observation], *, flaky: bool
) -> Entry:
    """Return a cell's entry. It is known only if each of its failing tests is described by some rule."""
    case = cell.case
    facts = _facts(cell, probe) if case.known else {}
    rules = [rule for rule in case.known if holds(rule.where, facts)]
    met: list[Known] = []
    known = False
    if rules and probe and probe.failure:
        seen, excused = observe(probe), set[str]()
        for rule in rules:
            if described := expected_symptoms(seen, rule.expect or case.expect):
                met.append(rule)
                excused.update(symptom.check for symptom in described)
        known = excused == seen.failures.keys()
    remark = next((rule.reason for rule in met or rules if rule.reason), "")
    return Entry(case.name, cell.values, probe, bool(rules), known, flaky, remark)


def misspelt(cells: Sequence[Cell], entries: Sequence[Entry]) -> Iterator[str]:
    """Name the slips in rules. A rule can name any package of a lock, so they only show once there are locks."""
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
