"""`run --bisect-new`: why has a cell a failure that an earlier or a neighbouring cell did not have?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.model.case import PARAM_PREFIX
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import PROJECT, Culprit, Mark, Verdict
from orchestrator.model.lock import Distribution, Lock, moves
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Probe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult, whole_trial
from orchestrator.model.versions import as_version, minor_of
from orchestrator.questions.bisect import along_axis
from orchestrator.questions.blame import between_environments
from orchestrator.questions.core.cells import frozen
from orchestrator.questions.core.context import Context, Inquiry
from orchestrator.questions.core.ends import run_ends
from orchestrator.questions.core.investigation import Bisection, Cause, Commits, Investigation, Traced
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.locate.releases import Releases, Search
from orchestrator.questions.sides.rebuild import Rebuilt, as_stored

_TODAYS_PROJECT = "today's project, last passing lock"


@dataclass(frozen=True)
class NewFailure:
    passed: TrialResult
    """A stored run that did not have the failure."""
    failed: TrialResult
    commits: tuple[str | None, str | None] = (None, None)
    """Those of the user's project, when each of the two ran."""

    @property
    def has_drifted(self) -> bool:
        return self.failed.probe.signature is not None and self.failed.probe.signature.kind == "drift"

    @property
    def symptoms(self) -> list[Symptom]:
        before = self.passed.observation
        return [
            symptom
            for symptom in symptoms_of(self.failed.observation)
            if judge(symptom, before).mark is not Mark.BAD
        ]


def questions_about(failure: NewFailure) -> Iterator[Callable[[Context], Planning[Investigation | None]]]:
    """Yield the questions to ask, each once the one before has been answered. Each answer is a finding of its own."""
    good: list[Cell] = []

    def about_the_project(context: Context) -> Planning[Investigation | None]:
        cell, found = yield from _rule_out_project(context, failure)
        good.extend(filter(None, [cell]))
        return found

    if failure.has_drifted:
        yield partial(_which_shift, failure=failure)
    elif failure.failed.observation.failed_build:
        yield partial(_which_build, failure=failure)
    elif failure.symptoms:
        yield about_the_project
        yield from (partial(_which_move, failure=failure, good=cell) for cell in good)


def _rule_out_project(
    context: Context, failure: NewFailure
) -> Planning[tuple[Cell | None, Investigation | None]]:
    """Try today's project on the lock that passed.

    Return that as the good side of a search if any symptom goes away there, and an answer for those that do not.
    """
    passed, failed, symptoms = failure.passed, failure.failed, failure.symptoms
    assert passed.probe.launch
    then, own = _as_it_was(failed.cell, passed.probe, failed.probe), _own(failed.lock, failed.cell)
    exact = frozen(then, ({dist.name: dist for dist in passed.lock.distributions} | own).values())
    if context.lab.launch(exact).digest == passed.probe.launch.digest and own == _own(
        passed.lock, failed.cell
    ):
        return exact, None
    context.tell(Message.TRYING_PROJECT())
    scope = Scope(keep_going=failed.observation.ran_tests)
    # Today's project may need a package that the old lock lacks.
    for candidate in (exact, replace(then, prefer=passed.lock.versions)):
        (result,) = yield from context.run([whole_trial(candidate, scope)], Phase.PROJECT)
        marks = [judge(symptom, result.observation).mark for symptom in symptoms]
        good = frozen(candidate, result.lock.distributions) if Mark.GOOD in marks else None
        if shown := [symptom for symptom, mark in zip(symptoms, marks, strict=True) if mark is Mark.BAD]:
            context.record(_TODAYS_PROJECT, result, shown[0], Phase.PROJECT)
            cause = yield from _own_change(context, failure, shown, result, scope)
            return good, Investigation(failed.cell.case.name, (cause,))
        if good:
            return good, None
        context.record(_TODAYS_PROJECT, result, symptoms[0], Phase.PROJECT)
    reason = Message.PROJECT_DIFFERS(seen=(symptoms[0], result.observation))
    incomplete = result.probe.outcome is Outcome.ERROR
    cause = Cause(
        tuple(symptoms), Verdict.INCONCLUSIVE, reason, good=passed, bad=failed, incomplete=incomplete
    )
    return None, Investigation(failed.cell.case.name, (cause,))


def _own_change(
    context: Context, failure: NewFailure, symptoms: Sequence[Symptom], first: TrialResult, scope: Scope
) -> Planning[Cause]:
    """Confirm that today's project fails on the lock that passed, and that the earlier project does not."""
    lead, passed = symptoms[0], failure.passed
    old, new = ((commit or "").removesuffix("-dirty") for commit in failure.commits)
    span = f"{old}..{new}" if old and new and old != new else None
    cause = Cause(tuple(symptoms), Verdict.INCONCLUSIVE, good=passed, bad=first, commits=Commits(commit=span))
    earlier = Mark.UNKNOWN
    if context.lab.has_files_of(passed.probe):
        (result,) = yield from context.run(
            [Trial(first.cell, scopes=(scope,), replay=passed.probe)], Phase.PROJECT
        )
        earlier = context.record("earlier project", result, replace(lead, edited=True), Phase.PROJECT)
    if earlier is Mark.BAD:
        return replace(
            cause, result=Verdict.NO_GOOD_VERSION, reason=Message.EARLIER_PROJECT_FAILS(), commits=None
        )
    if earlier is Mark.UNKNOWN:
        moved = {move.name for move in moves(passed.lock, first.lock)}
        is_elsewhere = first.probe.kind != passed.probe.kind or moved & {"python", "image"}
        return replace(
            cause, reason=Message.PROJECT_OR_HOST() if is_elsewhere else Message.EARLIER_PROJECT_NOT_RUN()
        )
    inquiry = Inquiry(context, lead, scope, phase=Phase.PROJECT, replay=passed.probe, one_pass_will_do=True)
    claims = [(_TODAYS_PROJECT, first.cell, Mark.BAD), ("earlier project", first.cell, Mark.GOOD)]
    if not (yield from inquiry.confirm(claims)):
        return replace(cause, reason=Message.DIFFERENT_RESULTS())
    culprit = Culprit(PROJECT, *failure.commits) if span else Culprit(PROJECT, "last pass", "now")
    return replace(
        cause,
        result=Verdict.RANGE,
        culprits=(Traced(culprit, None, (passed, first)),),
        notes=(Message.PROJECT_DID_IT(),),
    )


def _which_move(context: Context, failure: NewFailure, good: Cell) -> Planning[Investigation]:
    """Bisect the one axis that differs, if its older value still passes. Else blame between the two locks."""
    cell = failure.failed.cell
    if row := _along_one_axis(context.lab, cell, failure.passed.probe):
        ends = yield from run_ends(context, *row.ends, again=False)
        if ends.has_regression and all(map(ends.passed_at_first, failure.symptoms)):
            return (yield from along_axis(context, row))
    if "python" in good.values and "python" not in cell.values:
        cell = cell.at("python", minor_of(failure.failed.lock.python))
    return (
        yield from between_environments(
            context, Rebuilt.of(good, era=failure.passed.probe.started), Rebuilt.of(cell)
        )
    )


def _which_build(context: Context, failure: NewFailure) -> Planning[Investigation]:
    """Find why a cell no longer builds."""
    passed, cell = failure.passed.probe, failure.failed.cell
    good = Rebuilt.of(as_stored(replace(cell, values={}), passed), era=passed.started)
    return between_environments(context, good, Rebuilt.of(cell))


def _which_shift(context: Context, failure: NewFailure) -> Planning[Investigation]:
    """Find why a cell has drifted from its baseline since it passed."""
    from orchestrator.questions.shifts import shifts_along_axis, shifts_between_environments

    passed, cell = failure.passed.probe, failure.failed.cell
    # A case may have both, and its `expect` is about the nights on which it fails.
    cell = replace(cell, case=replace(cell.case, expect=None))
    if row := _along_one_axis(context.lab, cell, passed):
        found = yield from shifts_along_axis(context, row)
        if found.lead.result is not Verdict.NOT_REPRODUCED:
            return found
    good = Rebuilt.of(as_stored(replace(cell, values={}), passed), era=passed.started)
    return (yield from shifts_between_environments(context, good, Rebuilt.of(cell), between_environments))


def _along_one_axis(lab: Lab, cell: Cell, passed: Probe) -> Releases | None:
    before = passed.cell
    differing = [axis for axis, value in cell.values.items() if before.get(axis) != value]
    if len(differing) != 1 or differing[0] not in before:
        return None
    (name,) = differing
    ends = [before[name], cell.values[name]]
    if name in cell.packages and not all(map(as_version, ends)):
        return None
    try:
        axis = lab.axis(cell, name, ends)
        return Releases(Bisection(cell, axis, axis.index(ends[0]), axis.index(ends[1])), Search(fix=False))
    except BadInput:
        return None


def _as_it_was(cell: Cell, passed: Probe, failed: Probe) -> Cell:
    """Return today's case, with the axis values, the variables and the Python of the cell that passed."""
    assert passed.launch and passed.lock and failed.lock
    same_set = passed.cell.get("env") == cell.values.get("env")
    variables = {
        name: value
        for name, value in passed.launch.variables.items()
        if not name.startswith(PARAM_PREFIX)
        and not (same_set and name in cell.case.env and name not in cell.variables)
    }
    values = {axis: passed.cell.get(axis, value) for axis, value in cell.values.items()}
    if not passed.lock.image and minor_of(passed.lock.python) != minor_of(failed.lock.python):
        values["python"] = passed.cell.get("python", minor_of(passed.lock.python))
    return replace(cell, values=values, variables=variables)


def _own(lock: Lock, cell: Cell) -> dict[str, Distribution]:
    """Return the user's own distributions. A local wheel on an axis is a candidate, and not the project."""
    local = (dist for dist in lock.distributions if dist.url.startswith(SNAPSHOT))
    return {dist.name: replace(dist, build="") for dist in local if dist.name not in cell.values}
