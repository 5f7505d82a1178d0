"""From a request to its answer or its dry run: open a runner, prepare the question, drive it, store the finding."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled, Trouble
from orchestrator.model.finding import Finding, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Measurement, Quantity
from orchestrator.model.trial import Phase, Planning, Trial
from orchestrator.questions.core.context import Context, WorldChanged, until_still
from orchestrator.questions.core.ends import lacks_a_module
from orchestrator.questions.core.finding import finding_of, publishing
from orchestrator.questions.core.investigation import Cause, Investigation
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.pipeline import Question
from orchestrator.report.text.findings import what_was_taken
from orchestrator.runner.driver import drive
from orchestrator.runner.lab import HostLab
from orchestrator.runner.preview import Preview, preview
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.own_project import OwnProject, find_project
from orchestrator.store.store import new_id
from orchestrator.system import folders

T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    finding: Finding
    probes: tuple[Probe, ...]
    set_aside: Mapping[str, str] = field(default_factory=dict)
    """The hosts that could not be used, each with the reason."""


@dataclass(frozen=True)
class Request(Generic[T]):
    """What a user asks, before anything is opened."""

    base: Cell
    prepare: Callable[["Job", Cell], Question[T]]
    """Turns the base into the question, once there is a lab to look things up in."""
    axis: str = ""
    flaky: bool = False
    sides: tuple[str, ...] = ()
    may_need_project: bool = False
    """Whether to add the project around the case, if the end that should pass cannot run without it."""


@dataclass(frozen=True)
class Job:
    """One request, while it is being answered."""

    runner: Runner
    machine: Machine
    context: Context
    settings: Settings
    scratch: Path
    id: str
    """That of its finding, from the first culprit on."""
    sides: tuple[str, ...]

    def drive(self, planning: Planning[T]) -> T:
        return drive(self.runner, planning)

    def stored(self, found: Investigation) -> Answer:
        """Make the finding, and store it."""
        locks = (probe.lock for probe in self.runner.probes if probe.lock)
        if undated := sorted({name for lock in locks for name in lock.undated}):
            found = found.noted(Message.UNDATED(names=", ".join(undated)))
        if (
            found.lead.result is Verdict.NOT_REPRODUCED
            and not found.compared
            and self._ends_print_differently()
        ):
            found = found.noted(Message.TRY_COMPARE())
        finding = finding_of(found, self.context.steps, self.id, sides=self.sides)
        self.runner.store.add_finding(finding)
        return Answer(finding, self.runner.probes, self.runner.set_aside)

    def so_far(self, case: str) -> Answer:
        """Return what had been proved when time ran out."""
        if finding := self.runner.settled.get(self.id):
            return Answer(finding, self.runner.probes, self.runner.set_aside)
        overall = Cause((), Verdict.INCONCLUSIVE, Message.OUT_OF_TIME())
        return self.stored(Investigation(case, overall=overall, unfinished=True))

    def _ends_print_differently(self) -> bool:
        from orchestrator.probe.measuring import without_versions
        from orchestrator.search.compare.steady import Steady

        ends = {
            step.result.probe.id: step
            for step in self.context.steps
            if step.phase in (Phase.ENDS, Phase.STORED)
        }
        printed: dict[str, list[Measurement]] = {}
        for step in ends.values():
            probe = step.result.probe
            if probe.outcome is not Outcome.PASS or not probe.lock or step.result.observation.ran_tests:
                return False
            # The log has the error output too, whose warnings name the environment's files.
            log = re.sub(
                r"(?m)^.*\w+Warning: .*\n(?:  .*\n)?|(?<![\w.])/\S+", "", self.runner.store.log(probe.id)
            )
            printed.setdefault(step.label, []).append(without_versions(log, probe.lock.versions))
        scale, firsts = (
            Steady(Quantity("output"), tuple(map(tuple, printed.values()))),
            [runs[0] for runs in printed.values()],
        )
        return any(scale.difference(firsts[0], other) for other in firsts[1:])


def answer(request: Request[Investigation], settings: Settings | None) -> Answer:
    """Prepare the question, drive its search, and store what it finds."""
    with opened(request, settings) as (job, question):
        try:
            found = job.drive(until_still(job.context, question.search))
        except WorldChanged as change:
            found = change.found
        except Cancelled:
            return job.so_far(request.base.case.name)
        return job.stored(found)


def dry_run(request: Request[Any], settings: Settings | None) -> Preview:
    """Resolve the ends, and install nothing."""
    with opened(replace(request, may_need_project=False), settings) as (job, question):
        return preview(job.runner, [*question.ends, *question.more_ends()])


@contextmanager
def opened(request: Request[T], settings: Settings | None) -> Iterator[tuple[Job, Question[T]]]:
    """Yield a job, and its question ready to start."""
    settings, started = settings or Settings(), time.monotonic()
    try:
        with _new_job(request, settings) as job:
            question = request.prepare(job, request.base)
            if not (request.may_need_project and _lacks_project(job, question.ends[0], request.axis)):
                yield job, question
                return
    except Cancelled:
        raise Trouble("Time ran out before the search could start.") from None
    # The project may name indexes of its own, so it needs a runner of its own.
    if settings.max_time is not None:
        settings = replace(settings, max_time=settings.max_time - (time.monotonic() - started))
    with opened(_with_project(request), settings) as again:
        yield again


@contextmanager
def _new_job(request: Request[Any], settings: Settings) -> Iterator[Job]:
    """Open a runner that keeps to one kind of host, and a context whose answers so far are stored."""
    case, images = request.base.case, request.axis == "image" or request.base.image is not None
    with (
        open_runner(settings, [case]) as runner,
        runner.time_limit(settings.max_time),
        runner.on_one_kind(case, images=images) as machine,
        folders.scratch() as scratch,
    ):
        if case.project:
            runner.note(what_was_taken(case))
        identifier, context = new_id(), Context(HostLab(runner, machine), runner.tell, flaky=request.flaky)
        context = publishing(context, runner.settle, identifier, sides=request.sides)
        yield Job(runner, machine, context, settings, scratch, identifier, request.sides)


def in_project(request: Request[T], *, always: bool) -> Request[T]:
    """Give a bare command the project that it is run in: `always`, or only if it cannot run without."""
    case = request.base.case
    is_chosen = (
        case.script or case.requirements or case.project or "image" in (request.axis, *request.base.values)
    )
    if is_chosen or not find_project(case.root):
        return request
    return _with_project(request) if always else replace(request, may_need_project=True)


def _with_project(request: Request[T]) -> Request[T]:
    base = replace(request.base, case=OwnProject(request.base.case).case)
    return replace(request, base=base, may_need_project=False)


def _lacks_project(job: Job, end: Cell, package: str) -> bool:
    (result,) = job.drive(job.context.run([Trial(end)], Phase.ENDS))
    return lacks_a_module(end.case, package or None, result)
