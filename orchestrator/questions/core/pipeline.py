"""The middle of every question: from the symptoms of the bad end to their causes, and on to a workaround.

One failing check leads a search. Every other check that behaves like it in each run of that search has the same
cause, and the rest lead searches of their own, which reuse the runs so far. A command brings only a `Locator`.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, TypeVar

from orchestrator.model.cell import Cell
from orchestrator.model.events import SetAside
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.lock import Move, moves
from orchestrator.model.observation import WHOLE_RUN, Symptom
from orchestrator.model.oracle import Doubt, judge
from orchestrator.model.signature import Signature
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult, whole_trial
from orchestrator.model.versions import as_version
from orchestrator.questions.core.context import Context, Inquiry, Mode, StartAgain, until_consistent
from orchestrator.questions.core.investigation import Cause, Ends, Investigation, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.questions.core.removals import removal
from orchestrator.questions.core.source import calls_only, changes, compare_errors, compiler_advice, names_in
from orchestrator.questions.core.workaround import is_flaky, is_mended, left_over
from orchestrator.search.repeats import AGREEING_RUNS

MOST_SELECTED = 2000
"""With more checks in question than this, the whole suite runs."""
MOST_WITH_ONE_ERROR = 5
"""Of the checks that fail in the same words, a search runs only this many."""
MOST_STEPS_BACK = 12
"""A way out is moved further back at most this often."""

T = TypeVar("T")


@dataclass(frozen=True)
class Question(Generic[T]):
    """A question that is ready to start."""

    ends: Sequence[Cell]
    """The cells that run first, the one that should pass at the front. A dry run shows these."""
    search: Callable[[], Planning[T]]
    more_ends: Callable[[], Sequence[Cell]] = tuple
    """Ends that take work to find, and that the search finds for itself."""


class Locator(ABC):
    """A way of locating the cause of a symptom, and of undoing what it has located."""

    @abstractmethod
    def locate(self, inquiry: Inquiry, failing: TrialResult) -> Planning[Cause]:
        """Search between the good end and a run that shows the inquiry's symptom."""

    @abstractmethod
    def differ(self, good: TrialResult, failing: TrialResult) -> bool:
        """Return whether there is anything to search between two runs."""

    @abstractmethod
    def step_back(self, causes: Sequence[Cause]) -> Iterable[Trial]:
        """Return the smallest changes to the bad end that undo all these causes, best first."""

    @abstractmethod
    def workaround(self, context: Context, found: Investigation) -> Planning[Workaround]:
        """Say what to install instead."""

    def seeks_way_out(self, ends: Ends) -> bool:
        """Return whether the causes have to be undone together, to see that everything then passes."""
        return True

    def is_at_bad_end(self, cause: Cause) -> bool:
        """Return whether a cause that was met on the way back is there at the bad end too."""
        return False

    def rank(self, cause: Cause) -> int:
        """Order the causes that have an answer. The lowest leads the finding."""
        return 0


def investigate(context: Context, ends: Ends, locator: Locator) -> Planning[Investigation]:
    """Go from the ends to the causes of their symptoms, and on to the workaround."""

    def question() -> Planning[Investigation]:
        found = yield from find_causes(context, ends, locator)
        return (yield from with_workaround(context, found, locator))

    return until_consistent(question)


def find_causes(context: Context, ends: Ends, locator: Locator) -> Planning[Investigation]:
    """Give each symptom its cause, also those that others hid, and undo them all to see what is left."""
    return until_consistent(lambda: _Explainer(context, ends, locator).run())


def with_workaround(context: Context, found: Investigation, locator: Locator) -> Planning[Investigation]:
    """Add what to install instead, and the code that changed."""
    if not any(cause.answered for cause in found.causes):
        return found
    workaround = yield from locator.workaround(context, found)
    proofs = [
        (cause.search.conclusion.symptom if cause.search else cause.symptoms[0], pair)
        for cause in (found.causes[:1] if found.lead.search else found.causes)
        for pair in cause.pairs
    ]
    changed = {
        (change.path, change.function): change for proof in proofs for change in changes(context, *proof)
    }
    advice = [
        note
        for cause in found.causes
        for traced in cause.culprits
        if traced.culprit.name == "torch"
        for note in compiler_advice(context, cause.symptoms[0], traced.pair[1])
    ]
    removed = {gone.name: gone for proof in proofs if (gone := removal(context, *proof))}
    return replace(
        found, workaround=workaround, changes=tuple(changed.values()), removals=tuple(removed.values())
    ).noted(*advice[:1])


def behave_alike(
    context: Context, lead: Symptom, others: Iterable[Symptom], results: Sequence[TrialResult]
) -> list[Symptom]:
    """Return the checks that have the lead's mark in every one of these runs."""
    marks = [(run.observation, judge(lead, run.observation).mark) for run in results]

    def follows(symptom: Symptom) -> bool:
        return all(judge(symptom, seen).mark is mark for seen, mark in marks)

    def with_comparisons(symptom: Symptom) -> Symptom:
        found = {} if symptom.expect else compare_errors(context, symptom, results, ())
        return replace(symptom, comparisons={**symptom.comparisons, **found})

    return [
        symptom
        for symptom in others
        if symptom.check != lead.check
        and WHOLE_RUN not in (symptom.check, lead.check)
        and follows(symptom)
        and follows(with_comparisons(symptom))
    ]


class _Explainer:
    """One attempt at the stage from symptoms to causes. A contradiction ends it, and another begins."""

    def __init__(self, context: Context, ends: Ends, locator: Locator) -> None:
        self._context, self._ends, self._locator = context, ends, locator
        self._causes: list[Cause] = []
        self._obstacles: list[Cause] = []
        self._located: list[Cause] = []
        """Both of those, in the order in which they were found."""
        self._views = [ends.bad.observation]
        """The bad end, and then what lay behind the failures that hid others."""

    def run(self) -> Planning[Investigation]:
        context, ends = self._context, self._ends
        if old := [*ends.left_out, *ends.old_in(ends.bad.observation)]:
            note = Message.SETTING_ASIDE(checks=old)
            context.tell(SetAside(note.text, note.code, note.is_step, tuple(old)))
        yield from self._explain(ends.symptoms, ends.bad)
        if old and self._answers:
            yield from self._renew_good_end()
        yield from self._look_behind()
        mended = (yield from self._way_out()) if self._locator.seeks_way_out(ends) else None
        self._check_all_runs()
        return replace(self._so_far(), mended=mended)

    def _so_far(self) -> Investigation:
        ends, causes = self._ends, _joined(self._causes)
        old = [*ends.left_out, *(check for seen in self._views for check in ends.old_in(seen))]
        if ends.good is None and any(cause.answered for cause in causes):
            # With no good end to go by, the tests that fail everywhere only show when a search finds no pass.
            always = [cause for cause in causes if cause.result is Verdict.NO_GOOD_VERSION]
            causes = [cause for cause in causes if cause.result is not Verdict.NO_GOOD_VERSION]
            old += [symptom.check for cause in always for symptom in cause.symptoms if symptom.check]

        def rank(cause: Cause) -> tuple[bool, bool, int]:
            unexpected = not any(symptom.expect == ends.expect for symptom in cause.symptoms)
            return (
                unexpected,
                not cause.answered,
                self._locator.rank(cause) if cause.answered else not cause.search,
            )

        return Investigation(
            ends.bad.cell.case.name,
            tuple(sorted(causes, key=rank)),
            ends=ends,
            whole=ends.whole,
            obstacles=tuple(_joined(self._obstacles)),
            already_failing=tuple(dict.fromkeys(old)),
        )

    def _explain(self, symptoms: Sequence[Symptom], failing: TrialResult) -> Planning[list[Cause]]:
        """Locate the cause of each of a run's symptoms, and add it to what is known."""
        context, before = self._context, list(self._located)
        pending = sorted(symptoms, key=lambda symptom: is_flaky(context, symptom))
        ends = list(filter(None, [self._ends.good, failing]))
        selected = _selection(pending)
        _check_for_contradictions(
            [self._inquiry(symptom, selected) for symptom in pending], [end.environment for end in ends]
        )
        if pending:
            self._publish(pending)
        while pending:
            lead = pending[0]
            inquiry = self._inquiry(lead, _selection(pending))
            if self._ends.is_suite and lead.check:
                context.tell(Message.EXPLAINING(check=lead.check))
            cause = Cause((lead,), Verdict.INCONCLUSIVE, Message.FLAKY())
            if (yield from self._is_worth_searching(inquiry, failing)):
                cause = yield from self._locator.locate(inquiry, failing)
                yield from inquiry.insist_on(cause)
            alike = yield from _sharing(cause, inquiry, pending, ends)
            # A script's error is quoted as the first bad release words it.
            cause = replace(cause, symptoms=(lead if self._ends.is_suite else cause.symptoms[0], *alike))
            is_obstacle = failing is not self._ends.bad and self._is_in_the_way(cause, failing, before)
            (self._obstacles if is_obstacle else self._causes).append(cause)
            self._located.append(cause)
            done = {symptom.check for symptom in cause.symptoms}
            pending = [symptom for symptom in pending if symptom.check not in done]
            self._publish(pending)
        yield from self._see_again(failing, self._located[len(before) :])
        return self._located[len(before) :]

    def _see_again(self, failing: TrialResult, causes: Sequence[Cause]) -> Planning[None]:
        """Repeat the run that these searches set out from. A pair can be true of a failure that it does not have."""
        context = self._context
        for cause in (cause for cause in causes if cause.answered and not context.compares):
            if all(bad.environment != failing.environment for _, bad in cause.pairs):
                since = context.proof_of([failing.cell], noisy=False)[0]
                inquiry = Inquiry(context, cause.symptoms[0], self._ends.whole, since=since)
                label = (
                    failing.cell.values.get(cause.search.bisection.axis.name, "bad")
                    if cause.search
                    else "bad"
                )
                again = yield from inquiry.try_for(
                    Mark.BAD, label, failing.cell, Phase.CONFIRM, repeat=failing.probe.repeat + 1, flaky=True
                )
                if again.probe.outcome.measured and inquiry.mark(again) is not Mark.BAD:
                    context.start_over()

    def _renew_good_end(self) -> Planning[None]:
        """Repeat a good end that came from the store, as a way out may leave the tests that it failed."""
        context, good = self._context, self._ends.good
        if good and good.probe.started < context.began and not context.compares:
            label = next((step.label for step in context.steps if step.result.cell == good.cell), "good")
            inquiry = Inquiry(context, self._answers[0].symptoms[0], self._ends.whole)
            yield from inquiry.run(label, good.cell, Phase.CONFIRM, 1)

    def _publish(self, pending: Sequence[Symptom]) -> None:
        """Give out the answer so far, if there is one, with the symptoms that the bad end may have."""
        if any(cause.answered for cause in self._causes):
            self._context.publish(self._so_far(), list(filter(self._was_hidden, pending)))

    def _inquiry(self, lead: Symptom, selected: tuple[str, ...]) -> Inquiry:
        checks = lead.seen_in.checks
        saves = len(checks.failed) > len(selected) or checks.passed - checks.groups or not checks.names_passes
        return Inquiry(
            self._context, lead, self._ends.whole, selected if lead.check in selected and saves else ()
        )

    def _is_worth_searching(self, inquiry: Inquiry, failing: TrialResult) -> Planning[bool]:
        """A noisy search takes dozens of runs, so it is kept for the failure that the user came with."""
        assert inquiry.symptom
        good = self._ends.good
        if good and failing is not self._ends.bad and not self._locator.differ(good, failing):
            return False  # A step back led to the good end itself, and a flake showed there.
        if inquiry.mode is not Mode.NOISY or self._context.flaky:
            return True
        if self._answers and not inquiry.symptom.expect:
            return False
        if [inquiry.mark(run) for run in self._context.results].count(Mark.BAD) > 1:
            return True
        repeat = failing.probe.repeat + 1
        again = yield from inquiry.try_for(
            Mark.BAD, "bad", failing.cell, Phase.CONFIRM, repeat=repeat, flaky=True
        )
        return inquiry.mark(again) is Mark.BAD

    @property
    def _answers(self) -> list[Cause]:
        return [cause for cause in self._located if cause.answered]

    def _look_behind(self) -> Planning[None]:
        """Undo the failures that hide tests, and explain what then shows."""
        undone = 0
        while True:
            hiding = [
                cause for cause in self._answers if any(symptom.hides_others for symptom in cause.symptoms)
            ]
            trial = next(iter(self._locator.step_back(hiding)), None) if len(hiding) > undone else None
            if not trial:
                return
            undone = len(hiding)
            self._context.tell(Message.LOOKING_BEHIND())
            view = yield from self._run_whole(trial, Phase.BEHIND)
            hidden = [
                symptom
                for symptom in self._ends.new_in(view.observation)
                if self._was_hidden(symptom) and not _is_among(symptom, self._located)
            ]
            self._views.append(view.observation)
            yield from self._explain(hidden, view)

    def _way_out(self) -> Planning[TrialResult | None]:
        """Undo every cause. Whatever still fails is explained too, and undone along with the rest."""
        for _ in range(MOST_STEPS_BACK):
            answers, blocked = self._answers, None
            known = Investigation("", tuple(self._causes), ends=self._ends, obstacles=tuple(self._obstacles))
            for trial in self._locator.step_back(answers) if answers else ():
                result = yield from self._run_whole(trial, Phase.WAY_OUT)
                if is_mended(self._context, known, result.observation):
                    if (yield from self._holds(trial, result)):
                        return result
                elif left := left_over(self._context, known, result.observation):
                    blocked = blocked or (left, result)
            found = (yield from self._explain(*blocked)) if blocked else []
            if {cause.key for cause in found if cause.answered} <= {cause.key for cause in answers}:
                return None
        return None

    def _holds(self, trial: Trial, first: TrialResult) -> Planning[bool]:
        """Run a way out again if a check that it mends is flaky, and return whether it mostly passes."""
        flaky = [cause.symptoms[0] for cause in self._answers if is_flaky(self._context, cause.symptoms[0])]
        runs = [first]
        for repeat in range(1, AGREEING_RUNS) if flaky else ():
            runs.append(
                (yield from self._run_whole(replace(trial, repeat=trial.repeat + repeat), Phase.WAY_OUT))
            )
        by_symptom = ([judge(symptom, run.observation).mark for run in runs] for symptom in flaky)
        return all(2 * marks.count(Mark.GOOD) > len(marks) for marks in by_symptom)

    def _run_whole(self, trial: Trial, phase: Phase) -> Planning[TrialResult]:
        inquiry = Inquiry(self._context, self._answers[0].symptoms[0], self._ends.whole)
        return inquiry.run(phase, trial.cell, phase, trial.repeat)

    def _was_hidden(self, symptom: Symptom) -> bool:
        """Return whether no look at the bad end has seen this check pass or be skipped."""
        judgements = (judge(symptom, view) for view in self._views)
        return not any(seen.mark is Mark.GOOD or seen.doubt is Doubt.SKIPPED for seen in judgements)

    def _is_in_the_way(self, cause: Cause, failing: TrialResult, known: Sequence[Cause]) -> bool:
        """Return whether a failure that was met on the way back cannot be taken for one of the bad end's."""
        lead, failures = cause.symptoms[0], self._ends.bad.observation.failures
        if not self._was_hidden(lead):
            return True
        if cause.answered and self._locator.is_at_bad_end(cause):
            if self._ends.is_suite:
                return False
            return not self._would_show_anyway(cause, failing)
        if not self._ends.is_suite or (lead.check in failures and not lead.hides_others):
            return True
        return _is_among(lead, known) or _passes_further_on(Inquiry(self._context, lead), cause)

    def _would_show_anyway(self, cause: Cause, failing: TrialResult) -> bool:
        """Return whether a script's later failure owes nothing to the packages that went back.

        No run can tell, as the script gets that far only with them back. So it has to be apart from them.
        """
        lead, bad = cause.symptoms[0], self._ends.bad
        assert lead.error
        if judge(lead, bad.observation).mark is Mark.BAD:
            return True
        culprits, undone = (
            [traced.culprit.name for traced in cause.culprits],
            Mixes(self._context, failing, bad),
        )
        on_stack = filter(None, (frame.distribution for frame in lead.error.frames))
        involved = {*undone.outwards([*culprits, *on_stack]), *names_in(lead.error.text)}
        return (
            involved.isdisjoint(undone.differences)
            and not _got_past(bad.observation.failures[WHOLE_RUN], lead)
            and calls_only(self._context, failing, lead.error, culprits)
        )

    def _check_all_runs(self) -> None:
        """Hold each answer against the runs that were made for the others. They catch a flake that got past."""
        context, ends = self._context, self._ends
        answered = [symptom for cause in self._answers for symptom in cause.symptoms]
        _check_for_contradictions(
            [Inquiry(context, symptom, ends.whole) for symptom in answered], list(context.by_environment)
        )


def _selection(pending: Sequence[Symptom]) -> tuple[str, ...]:
    """Return the checks that a search runs: the first few with each error."""
    by_error = defaultdict(list)
    for symptom in (symptom for symptom in pending if symptom.check):
        by_error[_words(symptom)].append(symptom.check)
    names = {name for same in by_error.values() for name in same[:MOST_WITH_ONE_ERROR]}
    return tuple(sorted(names)) if len(names) <= MOST_SELECTED else ()


def _words(symptom: Symptom) -> str:
    return symptom.error.text if symptom.error else symptom.check


def _sharing(
    cause: Cause, inquiry: Inquiry, pending: Sequence[Symptom], ends: Sequence[TrialResult]
) -> Planning[list[Symptom]]:
    """Return the other symptoms that have the cause of an inquiry's own.

    One that the search left out has to fail in the words of one that it ran, and to pass and fail with the lead
    in each run of the whole suite. Both sides of the proof get such a run.
    """
    context, lead = inquiry.context, inquiry.symptom
    assert lead
    alike = behave_alike(context, lead, pending, [*ends, *inquiry.results])
    errors, judged = set(map(_words, [lead, *alike])), {*inquiry.only, *(other.check for other in alike)}
    left_out = [other for other in pending if other.check not in judged and _words(other) in errors]
    if not (inquiry.only and left_out):
        return alike
    whole = [run for run in (*ends, *inquiry.results) if run.is_whole]
    for side in chain(*cause.pairs) if cause.answered else ():
        runs = [run for run in context.by_environment[side.environment].values() if run.is_whole] or (
            yield from inquiry.run_all(
                [(side.cell.label, whole_trial(side.cell, inquiry.whole))], Phase.CONFIRM
            )
        )
        # Having no verdict together is no evidence, so the others get searches of their own.
        if all(inquiry.mark(run) is Mark.UNKNOWN for run in runs):
            return alike
        whole += runs
    return [*alike, *behave_alike(context, lead, left_out, whole)]


def _is_among(symptom: Symptom, causes: Iterable[Cause]) -> bool:
    known = (other for cause in causes for other in cause.symptoms if other.check == symptom.check)
    return any(judge(other, symptom.seen_in).mark is Mark.BAD for other in known)


def _got_past(error: Signature, symptom: Symptom) -> bool:
    """Return whether a script that ended in this error had already run the line at which the symptom shows."""
    for reached, other in zip(error.frames, symptom.error.frames if symptom.error else (), strict=False):
        if reached.distribution or (reached.path, reached.function) != (other.path, other.function):
            break
        if reached.line != other.line:
            return reached.line > other.line
    return False


def _joined(causes: Sequence[Cause]) -> list[Cause]:
    """Join the searches that named the same change, and the symptoms that were too flaky to search for."""
    joined: dict[Hashable, Cause] = {}
    for position, cause in enumerate(causes):
        is_flake = cause.reason is not None and cause.reason.code == Message.FLAKY.code
        key = cause.key if cause.answered else None if is_flake else position
        first = joined.get(key)
        joined[key] = replace(first, symptoms=first.symptoms + cause.symptoms) if first else cause
    return list(joined.values())


def _check_for_contradictions(inquiries: Sequence[Inquiry], environments: Sequence[object]) -> None:
    """Start again if any of these checks has both passed and failed in one of these environments."""
    doubtful = [inquiry for inquiry in inquiries if inquiry.contradicts(environments)]
    for inquiry in doubtful:
        if inquiry.mode is not Mode.NOISY:
            inquiry.distrust()
    if doubtful:
        raise StartAgain


def _passes_further_on(inquiry: Inquiry, cause: Cause) -> bool:
    """Return whether the check has passed somewhere beyond its boundary, so that its failure is only a window."""
    if inquiry.mode is Mode.NOISY or len(cause.pairs) != 1 or not (moved := _moves(*cause.pairs[0])):
        return False
    passing = (
        run.probe.lock.versions for run in inquiry.context.results if run.probe.lock and inquiry.passes(run)
    )
    backwards = [Move(move.name, move.after, move.before) for move in moved]
    return any(all(_is_before(versions.get(move.name), move) for move in backwards) for versions in passing)


def _moves(good: TrialResult, bad: TrialResult) -> tuple[Move, ...]:
    return moves(good.probe.lock, bad.probe.lock) if good.probe.lock and bad.probe.lock else ()


def _is_before(value: str | None, move: Move) -> bool:
    version, before, after = (as_version(text or "") for text in (value, move.before, move.after))
    if version and before and after:
        return version <= before if before < after else version >= before
    return value == move.before
