"""From a request to its answer or its dry run: open a runner, prepare the question, drive it, store the finding."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from orchestrator.api.needs import Needs, described
from orchestrator.api.tracebacks import PrintedError, new_error
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import Cancelled, Trouble
from orchestrator.model.finding import Finding, Verdict, Workplace
from orchestrator.model.machine import Machine
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.quantity import Measurement, Quantity
from orchestrator.model.requirement import name_of
from orchestrator.model.trial import Phase, Planning
from orchestrator.questions.core.context import Context, WorldChanged, until_still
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
from orchestrator.search.plan import Ask
from orchestrator.spec.own_project import OwnProject, find_project, runs_pytest
from orchestrator.store.store import new_id
from orchestrator.system import folders

T = TypeVar("T")

MOST_ROUNDS = 16
"""The first end is run at most this often to find what it lacks."""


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
    should_pass: bool = False
    """Whether the user says that the first end works."""
    own: "Own[T] | None" = None


@dataclass(frozen=True)
class Own(Generic[T]):
    """The project from which a request may take what its first end lacks."""

    project: OwnProject
    ask: Callable[[OwnProject], Request[T]]
    """Makes the request again, once more is known of the project."""
    is_taken: bool = True
    """False while the request goes without the project."""
    is_exact: bool = False
    """Whether the question is about the project's dependencies, so that none may be left out."""

    def request(self, project: OwnProject) -> Request[T]:
        return replace(self.ask(project), own=replace(self, project=project, is_taken=True))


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
    asker: Mapping[str, Any]
    """What the finding records of the request."""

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
        finding = finding_of(found, self.context.steps, self.id, **self.asker)
        self.runner.store.add_finding(finding)
        return Answer(finding, self.runner.probes, self.runner.set_aside)

    def so_far(self, case: str) -> Answer:
        """Return what had been proved when time ran out."""
        if finding := self.runner.settled.get(self.id):
            return Answer(finding, self.runner.probes, self.runner.set_aside)
        overall = Cause((), Verdict.INCONCLUSIVE, Message.OUT_OF_TIME())
        return self.stored(Investigation(case, overall=overall, unfinished=True))

    def printed_error(self, found: Investigation) -> PrintedError | None:
        """Return an error that only the bad end printed, if no failure was reproduced."""
        if found.lead.result is not Verdict.NOT_REPRODUCED or found.compared or found.pair_map:
            return None
        if search := found.lead.search:
            row, runs = search.bisection, self.context.results
            good, bad = (
                [run for run in runs if at is not None and run.cell.values == row.cell(Ask(at)).values]
                for at in (row.good, row.bad)
            )
        else:
            good, bad = (
                [step.result for step in self.context.steps if step.label == end] for end in ("good", "bad")
            )
        return new_error(self.runner.store, good, bad[0]) if bad else None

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
        scale = Steady(Quantity("output"), tuple(map(tuple, printed.values())))
        firsts = [runs[0] for runs in printed.values()]
        return any(scale.difference(firsts[0], other) for other in firsts[1:])


def answer(
    request: Request[Investigation], settings: Settings | None, sought: PrintedError | None = None
) -> Answer:
    """Prepare the question, drive its search, and store what it finds.

    If the bad end only prints an error, the question is asked again, with that error `sought` as the failure.
    """
    started = time.monotonic()
    with opened(request, settings) as (job, question):
        try:
            found = job.drive(until_still(job.context, question.search))
        except WorldChanged as change:
            found = change.found
        except Cancelled:
            return job.so_far(request.base.case.name)
        if sought:
            return job.stored(found.noted(sought.note(Message.PRINTED_ERROR_SOUGHT)))
        if not (printed := job.printed_error(found)):
            return job.stored(found)
        if not printed.is_the_failure:
            return job.stored(found.noted(printed.note(Message.PRINTS_ERROR, "bad end")))
        job.context.tell(printed.note(Message.PRINTED_ERROR_SOUGHT))
    again = answer(_failing_on(request, printed.pattern), _with_time_left(job.settings, started), printed)
    return replace(again, probes=(*job.runner.probes, *again.probes))


def _failing_on(request: Request[T], pattern: str) -> Request[T]:
    def failing(case: Case) -> Case:
        return replace(case, fail_on_text="|".join(filter(None, [case.fail_on_text, pattern])))

    if own := request.own:
        own = replace(own, project=replace(own.project, given=failing(own.project.given)))
        if own.is_taken:
            return own.request(own.project)
    return replace(request, base=replace(request.base, case=failing(request.base.case)), own=own)


def _with_time_left(settings: Settings, started: float) -> Settings:
    if settings.max_time is None:
        return settings
    return replace(settings, max_time=settings.max_time - (time.monotonic() - started))


def dry_run(request: Request[Any], settings: Settings | None) -> Preview:
    """Resolve the ends, and install nothing."""
    with opened(request, settings, may_run=False) as (job, question):
        return preview(job.runner, [*question.ends, *question.more_ends()])


@contextmanager
def opened(
    request: Request[T], settings: Settings | None, *, may_run: bool = True
) -> Iterator[tuple[Job, Question[T]]]:
    """Yield a job, and its question ready to start. With `may_run`, its first end has what the project can give it."""
    settings, started = settings or Settings(), time.monotonic()
    if not request.own and (taken := request.base.case.project):
        project = OwnProject(request.base.case, folder=taken.root, required=False)
        request = replace(request, own=Own(project, partial(_with_project, request), is_exact=True))
    try:
        with _open_lab(request, settings) as lab:
            for left in reversed(range(MOST_ROUNDS)):
                if (
                    (own := request.own)
                    and own.is_taken
                    and (known := described(lab, own.project)) != own.project
                ):
                    request = own.request(known)
                with _new_job(request, lab, settings) as job:
                    question = request.prepare(job, request.base)
                    better = _completed(request, lab, question, may_run=may_run) if left else None
                    if not better:
                        if request.base.case.project:
                            lab.runner.note(what_was_taken(request.base.case))
                        yield job, question
                        return
                if not lab.runner.adopt((request := better).base.case):
                    break
    except Cancelled:
        raise Trouble("Time ran out before the search could start.") from None
    # The project names indexes of its own, so it needs a runner of its own.
    with opened(request, _with_time_left(settings, started), may_run=may_run) as again:
        yield again


def _completed(
    request: Request[T], lab: HostLab, question: Question[T], *, may_run: bool
) -> Request[T] | None:
    """Return the request with more of its project, if its first end needs that."""
    if not (own := request.own):
        return None
    project = described(lab, own.project, question.ends[0]) if own.is_taken else own.project
    if project != own.project:
        return own.request(project)
    needs = Needs(lab, project, question.ends, own.is_taken, request.should_pass, own.is_exact)
    completed = needs.completed() if may_run else None
    return own.request(completed) if completed else None


@contextmanager
def _open_lab(request: Request[Any], settings: Settings) -> Iterator[HostLab]:
    """Open a runner that keeps to one kind of host."""
    case, images = request.base.case, request.axis == "image" or request.base.image is not None
    with (
        open_runner(settings, [case]) as runner,
        runner.time_limit(settings.max_time),
        runner.on_one_kind(case, images=images) as machine,
    ):
        yield HostLab(runner, machine)


@contextmanager
def _new_job(request: Request[Any], lab: HostLab, settings: Settings) -> Iterator[Job]:
    """Yield a job with a context whose answers so far are stored."""
    runner, identifier = lab.runner, new_id()
    context = Context(lab, runner.tell, flaky=request.flaky)
    asker = {"sides": request.sides, "workplace": Workplace.of(request.base.case, Path.cwd())}
    context = publishing(context, runner.settle, identifier, **asker)
    with folders.scratch() as scratch:
        yield Job(runner, lab.machine, context, settings, scratch, identifier, asker)


def in_project(request: Request[T], *, always: bool) -> Request[T]:
    """Give a case the project that it is run in: `always` if it names too few packages, or else if it needs it."""
    case = request.base.case
    folder = next(filter(find_project, (case.root, Path.cwd())), None)
    if case.shipped or case.project or not folder or "image" in (request.axis, *request.base.values):
        return request
    own = Own(OwnProject(case, folder=folder), partial(_with_project, request), is_taken=False)
    may_have_pytest = any(name_of(line) is None or "pytest" in line for line in case.requirements)
    is_short = not case.requirements or (runs_pytest(case) and not may_have_pytest)
    return own.request(own.project) if always and is_short else replace(request, own=own)


def _with_project(request: Request[T], project: OwnProject) -> Request[T]:
    return replace(request, base=replace(request.base, case=project.case))
