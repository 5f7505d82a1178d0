"""Fail each cell in which the quantity that its case compares differs from its baseline's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from textwrap import indent

from orchestrator.matrix.cells import entry_of, place_of
from orchestrator.matrix.expand import baseline_of
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Cancelled
from orchestrator.model.outcome import Outcome
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Difference
from orchestrator.model.run import Entry, Place
from orchestrator.model.signature import Signature
from orchestrator.questions.core.comparer import Comparer, Unmeasured
from orchestrator.questions.core.context import Context
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.runner.runner import Runner
from orchestrator.spec.matrix import Matrix
from orchestrator.store.store import new_id


class Drift:
    def __init__(self, runner: Runner, matrix: Matrix, cells: Sequence[Cell]) -> None:
        """The baselines are resolved now, so that stored verdicts can be found even once time has run out."""
        self._runner, self._cells = runner, cells
        self._baselines: dict[Place, Cell] = {}
        self._keys: dict[Place, str] = {}
        for case in {cell.case.name: cell.case for cell in cells if not cell.case.baseline}.values():
            if case.compare:
                runner.note(f"{case.name} has compare but no baseline, so its cells only have to pass.")

        runs = runner.store.run_outlines(matrix.name)

        def resolve(cell: Cell) -> None:
            baseline = baseline_of(matrix, cell)
            # It keeps its first packages, or else a dependency's release would move both sides and show no drift.
            first = runs and runner.store.first_pass_of(cell.case.name, baseline.values, runs[-1].started)
            if first and first.lock:
                baseline = replace(baseline, prefer=first.lock.versions)
            self._baselines[place_of(cell)], plan = baseline, runner.plan(baseline)
            self._keys[place_of(cell)] = (
                plan.lock.digest if plan.lock and not plan.lock.is_unseen else plan.key
            )

        with suppress(Cancelled):
            runner.each(resolve, [cell for cell in cells if cell.case.compare and cell.case.baseline])

    def judged(self, entries: Sequence[Entry]) -> tuple[Entry, ...]:
        """Compare each passing cell with its baseline. One that time does not reach counts as not run."""
        return tuple(map(self._judged, self._cells, entries))

    def _judged(self, cell: Cell, entry: Entry) -> Entry:
        runner, quantity, ran = self._runner, cell.case.compare, entry.probe
        if not (quantity and cell.case.baseline and ran and ran.outcome is Outcome.PASS):
            return entry
        verdict = None
        if entry.place in self._keys:
            key = digest(
                "drift", ran.id, self._keys[entry.place], cell.case.baseline, quantity.rtol, quantity.atol
            )
            if stored := runner.store.reusable(key, 0, runner.since):
                verdict = runner.record(replace(stored, cell=cell.values, reused=True))
            else:
                with suppress(Cancelled):
                    verdict = _verdict(runner, cell, self._baselines[entry.place], replace(ran, key=key))
        return entry_of(cell, verdict, runner.observe, flaky=entry.flaky)


def _verdict(runner: Runner, cell: Cell, baseline: Cell, ran: Probe) -> Probe:
    """Return a probe whose outcome is that of the comparison. It stands as long as the run and the baseline."""
    quantity = cell.case.compare
    assert quantity
    with runner.on_one_kind(cell.case, ran.kind, images=cell.image is not None) as machine:
        own, other = runner.plan(cell), runner.plan(baseline)
        verdict = replace(ran, id=new_id(), repeat=0, started=datetime.now(UTC), reused=False)
        comparer = Comparer(Context(HostLab(runner, machine), runner.tell), quantity)
        try:
            found = drive(runner, comparer.differs(baseline, cell, is_same=own.key == other.key))
        except Unmeasured as stop:
            end = stop.result
            which = f"The baseline, {baseline.label}," if end.cell == baseline else "It"
            reason = f"{which} has nothing to compare. {end.probe.summary or end.observation.reason}"
            verdict = replace(verdict, outcome=Outcome.ERROR, reason=reason)
        except BadInput as error:
            verdict = replace(verdict, outcome=Outcome.ERROR, reason=str(error))
        else:
            if found and found.is_improvement:
                change = f"{found.before} -> {found.after}"
                runner.note(f"The {found.noun} with {cell.label} is below the baseline's: {change}.")
            elif found:
                verdict = replace(
                    verdict, outcome=Outcome.FAIL, signature=drift_signature(found, baseline.label)
                )
    runner.store.add_probe(verdict, runner.store.log(ran.id), runner.store.checks(ran.id))
    return runner.record(verdict)


def drift_signature(difference: Difference, baseline: str, whose: str = "the baseline's") -> Signature:
    """Return the failure of a cell that differs from its baseline. A noisy number stays out of its identity."""
    amount, after = difference.amount, difference.after.partition("\n")[0]
    if difference.is_median:
        direction = "higher" if difference.rises else "lower"
        text = f"The {difference.noun} is {direction} than {whose}"
    elif amount:
        text = f"{difference.name or 'The result'} differs from {whose} ({amount})"
    else:
        text = f"The {difference.noun} differs from {whose}: {after}"
    printed = f"{text}\nWith {baseline}:\n{indent(difference.before, '  ')}\nHere:\n{indent(difference.after, '  ')}"
    return Signature("drift", text, printed, size=amount.removesuffix(" relative") or difference.kind)
