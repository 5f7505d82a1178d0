"""This gives each failure of a run its own answer, and finds one way out of them all.

One failing check leads a search. Every other check that behaves like it in each run of that search has the same
cause, and the rest lead searches of their own, which reuse the runs so far.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from orchestrator.investigate.context import Context, Mode
from orchestrator.investigate.cross_check import (
    check_for_contradictions,
    confirm_if_surprising,
    passes_further_on,
)
from orchestrator.investigate.ends import Ends
from orchestrator.investigate.inquiry import Inquiry, SearchAnswer, until_consistent, whole_trial
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.similar_errors import compare_errors
from orchestrator.investigate.trials import Planning, Trial, TrialResult
from orchestrator.model.finding import Mark
from orchestrator.model.observation import WHOLE_RUN, Observation, Symptom
from orchestrator.search.bisection import FLAKY_TRIES
from orchestrator.search.narrow import AGREEING_RUNS
from orchestrator.search.oracle import Doubt, judge

MOST_SELECTED = 2000
"""With more checks in question than this, the whole suite runs."""
MOST_STEPS_BACK = 12
"""A way out is moved further back at most this often."""


A = TypeVar("A", bound=SearchAnswer)


class Method(Protocol[A]):
    """A method says how one kind of job explains a symptom, and how it undoes what it has explained."""

    def explain(self, inquiry: Inquiry, failing: TrialResult) -> Planning[A]:
        """Search between the good end and a run that shows the inquiry's symptom."""

    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        """Return whether there is anything to search between two runs."""

    def step_back(self, answers: Sequence[A]) -> Iterable[Trial]:
        """Return the smallest changes to the bad end that undo all these causes, best first."""

    def is_at_bad_end(self, answer: A) -> bool:
        """Return whether a cause that was met on the way back is there at the bad end too."""


@dataclass(frozen=True)
class Explained(Generic[A]):
    symptoms: tuple[Symptom, ...]
    """The first of these led the search."""
    answer: A | None
    """This is None for flaky checks that were not searched."""
    in_the_way: bool = False
    """Whether it is no failure of the bad end, and only kept a way out from passing."""

    @property
    def answered(self) -> bool:
        return self.answer is not None and self.answer.result.answered


@dataclass(frozen=True)
class Explanation(Generic[A]):
    ends: Ends
    failures: tuple[Explained[A], ...] = ()
    obstacles: tuple[Explained[A], ...] = ()
    already_failing: tuple[str, ...] = ()
    way_out: TrialResult | None = None
    """In this run of the whole suite, every answered check passed and nothing else newly failed."""


def explain_failures(
    context: Context, ends: Ends, method: Method[A], *, way_out: bool = True
) -> Planning[Explanation[A]]:
    return until_consistent(lambda: _Explainer(context, ends, method).run(way_out=way_out))


def is_mended(context: Context, ends: Ends, known: Sequence[Explained[A]], seen: Observation) -> bool:
    """Return whether a run passes every check that has an answer, and has no failure that is not known."""
    steady = (one for each in known if each.answered for one in each.symptoms if not _is_flaky(context, one))
    passes = all(judge(symptom, seen).mark is Mark.GOOD for symptom in steady)
    return seen.outcome.measured and passes and not _left_over(context, ends, known, seen)


def behave_alike(
    context: Context, lead: Symptom, others: Iterable[Symptom], results: Sequence[TrialResult]
) -> list[Symptom]:
    """Return the checks that have the lead's mark in every one of these runs."""
    marks = [(one.observation, judge(lead, one.observation).mark) for one in results]

    def follows(symptom: Symptom) -> bool:
        return all(judge(symptom, seen).mark is mark for seen, mark in marks)

    def with_comparisons(symptom: Symptom) -> Symptom:
        found = {} if symptom.expect else compare_errors(context, symptom.check, results, ())
        return replace(symptom, comparisons={**symptom.comparisons, **found})

    return [
        symptom
        for symptom in others
        if symptom.check != lead.check
        and WHOLE_RUN not in (symptom.check, lead.check)
        and follows(symptom)
        and follows(with_comparisons(symptom))
    ]


class _Explainer(Generic[A]):
    def __init__(self, context: Context, ends: Ends, method: Method[A]) -> None:
        self._context, self._ends, self._method = context, ends, method
        self._known: list[Explained[A]] = []
        self._views = [ends.bad.observation]
        """These show the bad end, and then what lay behind the failures that hid others."""

    def run(self, *, way_out: bool) -> Planning[Explanation[A]]:
        ends = self._ends
        if old := [*ends.left_out, *ends.old_in(ends.bad.observation)]:
            self._context.tell(Remark(Topic.SETTING_ASIDE, checks=old))
        self._known += yield from self._explain(ends.new_in(ends.bad.observation), ends.bad)
        yield from self._look_behind()
        mended = (yield from self._way_out()) if way_out else None
        yield from self._check_all_runs()
        old = [check for seen in self._views for check in ends.old_in(seen)]
        return Explanation(
            ends,
            _by_cause([one for one in self._known if not one.in_the_way]),
            _by_cause([one for one in self._known if one.in_the_way]),
            tuple(dict.fromkeys([*ends.left_out, *old])),
            mended,
        )

    def _explain(self, symptoms: Sequence[Symptom], failing: TrialResult) -> Planning[list[Explained[A]]]:
        context, found = self._context, list[Explained[A]]()
        pending = sorted(symptoms, key=lambda symptom: _is_flaky(context, symptom))
        ends = list(filter(None, [self._ends.good, failing]))
        check_for_contradictions(
            [self._inquiry(symptom, pending) for symptom in pending], [one.environment for one in ends]
        )
        while pending:
            lead = pending[0]
            inquiry = self._inquiry(lead, pending)
            if self._ends.is_suite and lead.check:
                context.tell(Remark(Topic.EXPLAINING, check=lead.check))
            answer = None
            if (yield from self._is_worth_searching(inquiry, failing, [*self._known, *found])):
                answer = yield from self._method.explain(inquiry, failing)
                inquiry.insist_on(answer)
            alike = behave_alike(context, lead, pending, [*ends, *inquiry.results])
            found.append(Explained((lead, *alike), answer))
            done = {symptom.check for symptom in found[-1].symptoms}
            pending = [symptom for symptom in pending if symptom.check not in done]
        return found

    def _inquiry(self, lead: Symptom, pending: Sequence[Symptom]) -> Inquiry:
        checks, only = lead.seen_in.checks, tuple[str, ...]()
        if lead.check and len(pending) <= MOST_SELECTED:
            names = {symptom.check for symptom in pending if symptom.check}
            if len(checks.failed) > len(names) or checks.passed - checks.groups or not checks.names_passes:
                only = tuple(sorted(names))
        return Inquiry(self._context, lead, self._ends.whole, only)

    def _is_worth_searching(
        self, inquiry: Inquiry, failing: TrialResult, known: Sequence[Explained[A]]
    ) -> Planning[bool]:
        """A noisy search takes dozens of runs, so it is kept for the failure that the user came with."""
        assert inquiry.symptom
        good = self._ends.good
        if good and failing is not self._ends.bad and not self._method.differ(good, failing):
            return False  # A step back led to the good end itself, and a flake showed there.
        if inquiry.mode is not Mode.NOISY or self._context.flaky:
            return True
        if any(one.answered for one in known) and not inquiry.symptom.expect:
            return False
        if [inquiry.mark(run) for run in self._context.results].count(Mark.BAD) > 1:
            return True
        for repeat in range(failing.probe.repeat + 1, FLAKY_TRIES):
            (again,) = yield from inquiry.run([("bad", inquiry.trial(failing.cell, repeat))], "confirm")
            if inquiry.mark(again) is Mark.BAD:
                return True
        return False

    def _look_behind(self) -> Planning[None]:
        """Undo the failures that hide tests, and explain what then shows."""
        passed = 0
        while True:
            hiding = [one for one in self._known if any(symptom.hides_others for symptom in one.symptoms)]
            answers = _answers(hiding)
            trial = next(iter(self._method.step_back(answers)), None) if len(answers) > passed else None
            if not trial:
                return
            passed = len(answers)
            self._context.tell(Remark(Topic.LOOKING_BEHIND))
            view = yield from self._run_whole(trial, "behind")
            shown = self._ends.new_in(view.observation)
            hidden = [
                symptom for symptom in shown if self._was_hidden(symptom) and not self._is_known(symptom)
            ]
            self._views.append(view.observation)
            found = yield from self._explain(hidden, view)
            self._known += [replace(one, in_the_way=self._is_in_the_way(one)) for one in found]

    def _way_out(self) -> Planning[TrialResult | None]:
        """Undo every cause. Whatever still fails is explained too, and undone along with the rest."""
        context, ends = self._context, self._ends
        for _ in range(MOST_STEPS_BACK):
            answers, blocked = _answers(self._known), None
            for trial in self._method.step_back(answers) if answers else ():
                result = yield from self._run_whole(trial, "way out")
                if is_mended(context, ends, self._known, result.observation):
                    if (yield from self._holds(trial, result)):
                        return result
                elif left := _left_over(context, ends, self._known, result.observation):
                    blocked = blocked or (left, result)
            found = (yield from self._explain(*blocked)) if blocked else []
            self._known += [replace(one, in_the_way=self._is_in_the_way(one)) for one in found]
            if {answer.cause for answer in _answers(found)} <= {answer.cause for answer in answers}:
                return None
        return None

    def _holds(self, trial: Trial, first: TrialResult) -> Planning[bool]:
        """Run a way out again if a check that it mends is flaky, and return whether it mostly passes."""
        leads = [one.symptoms[0] for one in self._known if one.answered]
        flaky = [symptom for symptom in leads if _is_flaky(self._context, symptom)]
        runs = [first]
        for repeat in range(1, AGREEING_RUNS) if flaky else ():
            runs.append((yield from self._run_whole(replace(trial, repeat=trial.repeat + repeat), "way out")))
        marks = ([judge(symptom, run.observation).mark for run in runs] for symptom in flaky)
        return all(2 * each.count(Mark.GOOD) > len(each) for each in marks)

    def _run_whole(self, trial: Trial, phase: str) -> Planning[TrialResult]:
        lead = next(one.symptoms[0] for one in self._known if one.answered)
        inquiry = Inquiry(self._context, lead, self._ends.whole)
        (result,) = yield from inquiry.run(
            [(phase, whole_trial(trial.cell, inquiry.whole, trial.repeat))], phase
        )
        return result

    def _was_hidden(self, symptom: Symptom) -> bool:
        """Return whether no look at the bad end has seen this check pass or be skipped."""
        seen = (judge(symptom, view) for view in self._views)
        return not any(one.mark is Mark.GOOD or one.doubt is Doubt.SKIPPED for one in seen)

    def _is_known(self, symptom: Symptom) -> bool:
        known = (one for each in self._known for one in each.symptoms if one.check == symptom.check)
        return any(judge(one, symptom.seen_in).mark is Mark.BAD for one in known)

    def _is_in_the_way(self, found: Explained[A]) -> bool:
        """Return whether a failure that was met on the way back cannot be taken for one of the bad end's."""
        lead = found.symptoms[0]
        if not self._ends.is_suite or not self._was_hidden(lead):
            return True
        if found.answer and self._method.is_at_bad_end(found.answer):
            return False
        fails_otherwise = lead.check in self._ends.bad.observation.failures and not lead.hides_others
        return fails_otherwise or self._is_known(lead) or self._ends_again(found)

    def _ends_again(self, found: Explained[A]) -> bool:
        inquiry = Inquiry(self._context, found.symptoms[0])
        return found.answer is not None and passes_further_on(inquiry, found.answer)

    def _check_all_runs(self) -> Planning[None]:
        context, whole = self._context, self._ends.whole
        answered = [symptom for one in self._known if one.answered for symptom in one.symptoms]
        check_for_contradictions(
            [Inquiry(context, one, whole) for one in answered], list(context.by_environment)
        )
        for one in self._known:
            if one.answer and one.answered:
                yield from confirm_if_surprising(Inquiry(context, one.symptoms[0], whole), one.answer)


def _is_flaky(context: Context, symptom: Symptom) -> bool:
    return context.mode(symptom.check) is Mode.NOISY


def _answers(known: Iterable[Explained[A]]) -> list[A]:
    return [one.answer for one in known if one.answer and one.answered]


def _left_over(
    context: Context, ends: Ends, known: Sequence[Explained[A]], seen: Observation
) -> list[Symptom]:
    """Return the failures of a run that a way out must not have. Flaky and unexplained checks are let through."""
    excused = {
        one.check for each in known if not each.answered and not each.in_the_way for one in each.symptoms
    }
    return [
        symptom
        for symptom in ends.new_in(seen)
        if symptom.check not in excused and not _is_flaky(context, symptom)
    ]


def _by_cause(known: Sequence[Explained[A]]) -> tuple[Explained[A], ...]:
    """Join the searches that named the same change."""
    joined: dict[Hashable, Explained[A]] = {}
    for position, one in enumerate(known):
        key: Hashable = None
        if one.answer:
            key = one.answer.cause if one.answered else position
        first = joined.get(key)
        joined[key] = replace(first, symptoms=first.symptoms + one.symptoms) if first else one
    return tuple(joined.values())
