"""The jobs that search share this way of starting, and this kind of result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.investigate.context import Context
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Finding
from orchestrator.model.probe import Probe
from orchestrator.report.findings.prose import sentence
from orchestrator.report.findings.shifts import with_hint_to_compare
from orchestrator.report.wording import what_was_taken
from orchestrator.runner.runner import open_runner
from orchestrator.runner.settings import Settings


@dataclass(frozen=True)
class Answer:
    finding: Finding
    probes: tuple[Probe, ...]
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """These hosts could not be used, each for the reason given."""


@contextmanager
def searching(
    base: Cell, settings: Settings | None, axis: str = "", *, flaky: bool = False
) -> Iterator[Context]:
    """Open a runner that keeps to one kind of host."""
    images = axis == "image" or base.image is not None
    with (
        open_runner(settings or Settings(), [base.case]) as runner,
        runner.on_one_kind(base.case, images=images) as machine,
    ):
        if base.case.project:
            runner.note(what_was_taken(base.case))
        yield Context(runner, machine, lambda remark: runner.note(sentence(remark)), flaky)


def stored_answer(context: Context, finding: Finding) -> Answer:
    if undated := sorted({name for one in context.runner.probes if one.lock for name in one.lock.undated}):
        finding = finding.noted(
            f"The index gives no upload times for {', '.join(undated)}, so the date could not be applied "
            "there, and the newest releases that fit were used."
        )
    finding = with_hint_to_compare(finding, context.runner.store)
    context.runner.store.add_finding(finding)
    return Answer(finding, context.runner.probes, context.runner.set_aside)
