"""Decide the order in which a matrix's cells run."""

from orchestrator.model.cell import Cell
from orchestrator.model.run import Entry, Place, Run
from orchestrator.runner.runner import Plan, Runner


def in_order(runner: Runner, plans: list[Plan], before: Run | None, *, by_age: bool) -> list[Plan]:
    """Order the plans so that those with the same image and torch run together, and each is downloaded once.

    With `by_age`, cells that are new to the matrix come first, then those that never ran, then those that ran
    longest ago. Cells that used up a whole run without finishing come last.
    """
    old = {entry.place for entry in before.entries} if before else set()
    overlong = set(before.overlong if before and by_age else ())
    stacks: dict[object, list[tuple[float, Plan]]] = {}
    last = []
    for plan in plans:
        assert plan.lock
        if place_of(plan.cell) in overlong:
            last.append(plan)
            continue
        torch, age = plan.lock.get("torch"), 0.0
        if by_age:
            ran = runner.store.last_run_of(plan.cell.case.name, plan.cell.values)
            age = ran or (0.0 if place_of(plan.cell) in old else -1.0)
        stack = min(age, 1.0), plan.lock.image and plan.lock.image.reference, torch and torch.identity
        stacks.setdefault(stack, []).append((age, plan))
    groups = [sorted(stack, key=lambda pair: pair[0]) for stack in stacks.values()]
    return [plan for group in sorted(groups, key=lambda one: one[0][0]) for _, plan in group] + last


def place_of(cell: Cell) -> Place:
    return Entry(cell.case.name, cell.values).place
