"""`blame` between revisions: did the project's code break it, or its packages? Which commit, or which package?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from orchestrator.catalog.axis import Axis
from orchestrator.catalog.git import Clone, Commit
from orchestrator.catalog.work_tree import DEEPEN
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import PROJECT, UNCOMMITTED, Culprit, Mark, Verdict
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.observation import Symptom
from orchestrator.model.oracle import Doubt, judge, unproven_checks
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.model.trial import Phase, Planning, TrialResult, whole_trial
from orchestrator.questions.blame import between_environments
from orchestrator.questions.core.context import Context, Inquiry, Mode, until_consistent
from orchestrator.questions.core.ends import run_ends
from orchestrator.questions.core.investigation import Cause, Ends, Investigation, Traced, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.pipeline import find_causes
from orchestrator.questions.locate.commits import ABOUT_BRANCHES, CommitRange, PackageRepository
from orchestrator.questions.locate.releases import AS_GIVEN
from orchestrator.questions.sides.rebuild import Reading, Rebuilt
from orchestrator.search.repeats import PROOF

_Crossed = Sequence[tuple[Symptom, Mark, Mark]]
"""Each symptom, with its mark for the new code on the old packages, and for the old code on the new ones."""


class Revisions(Protocol):
    """The user's project at each commit. None stands for the work tree."""

    base: Cell

    @property
    def history(self) -> Clone: ...

    @property
    def is_shallow(self) -> bool: ...

    def code(self, commit: str | None, label: str) -> Cell:
        """Return a commit's code with its requirements, and no lock."""

    def side(self, commit: str | None, label: str) -> Rebuilt:
        """Return a commit's code with its own packages."""

    def mixed(self, code: Cell, packages: Iterable[Distribution], label: str) -> Cell:
        """Return one cell's code with exactly these packages."""

    def unreadable(self, commit: str, label: str) -> Cell: ...


@dataclass(frozen=True)
class CodeOrPackages:
    """The question, for two sides of which at least one is a revision."""

    revisions: Revisions
    commits: tuple[str | None, str | None]
    names: tuple[str, str]
    """The two sides, as the user gave them."""

    def __call__(self, context: Context, good: Rebuilt, bad: Rebuilt) -> Planning[Investigation]:
        ends = replace((yield from run_ends(context, good.cell, bad.cell)), edited=True)
        assert ends.good
        before, after = ends.good, ends.bad
        new = [symptom for symptom in ends.symptoms if symptom.check or ends.passed_at_first(symptom)]
        blame = partial(between_environments, context, lost_tests=not bad.cell.case.compare)
        if self.commits[0] == self.commits[1]:
            return (yield from blame(good, bad))
        is_clean = after.probe.outcome.measured and not (
            new or unproven_checks(before.observation, after.observation)
        )
        if is_clean or not before.probe.lock:
            return (yield from between_environments(context, good, bad))
        if not new:
            # The bad side cannot be run, or runs fewer tests, which a commit may mean. So only its packages are asked.
            cell = self.revisions.mixed(bad.cell, _packages_of(before.lock), "good")
            return (yield from blame(_with(good, cell), bad))
        context.tell(Message.CROSSING_CODE())
        for label, end in (("good", before), ("bad", after)):
            context.record(label, end, new[0], Phase.ENDS)
        new_code = yield from self._crossed(context, ends, new, after, before, "new code, old packages")
        old_code = yield from self._crossed(context, ends, new, before, after, "old code, new packages")
        marks = [(symptom, _mark(symptom, new_code), _mark(symptom, old_code)) for symptom in new]

        # Each search of the history holds the packages at a set with which the old code passes and the new fails.
        old, newer, own = list[Symptom](), list[Symptom](), list[Symptom]()
        for symptom, with_old, with_new in marks:
            if with_old is Mark.BAD or with_new is Mark.GOOD:
                (old if with_old is Mark.BAD else newer).append(symptom)
            elif with_old is with_new is Mark.UNKNOWN:
                own.append(symptom)
        context.later = [*old, *newer, *own]
        found = yield from _which_packages(context, good, bad, marks, new_code.cell, old_code.cell)
        context.earlier = ()  # Any failed builds are among these causes too.
        context.finish_part(replace(found, ends=ends))
        code: list[Cause] = []
        for symptoms, lock in ((old, new_code.probe.lock), (newer, old_code.probe.lock), (own, None)):
            if symptoms:
                context.later = context.later[len(symptoms) :]
                causes = yield from self._which_commits(context, ends, symptoms, lock)
                if symptoms is own:
                    causes = yield from _if_still_uncrossed(context, ends, causes, (new_code, old_code))
                context.finish_part(Investigation(found.case, tuple(causes), ends=ends))
                code += causes
        # Each crossing ran once, which says nothing about a check that comes and goes.
        marks = [crossed for crossed in marks if context.modes.get(crossed[0].check) is not Mode.NOISY]
        notes = (*_crossings(marks), *good.assumptions(good.cell), *bad.assumptions(bad.cell))
        return _joined(replace(found, ends=ends, notes=(*notes, *found.notes)), code)

    def _crossed(
        self,
        context: Context,
        ends: Ends,
        symptoms: Sequence[Symptom],
        code: TrialResult,
        other: TrialResult,
        label: str,
    ) -> Planning[TrialResult]:
        """Run one end's code with the other's packages. If that settles too little, add those that only it has."""
        theirs = _packages_of(other.lock)
        added = [dist for dist in _packages_of(code.lock) if not other.lock.get(dist.name)]
        tried = []
        for packages in (theirs, [*theirs, *added])[: 2 if added else 1]:
            cell = self.revisions.mixed(replace(code.cell, as_of=None), packages, label)
            (result,) = yield from context.run([whole_trial(cell, ends.whole)], Phase.PROJECT)
            context.record(label, result, symptoms[0], Phase.PROJECT)
            tried.append(([_mark(symptom, result) for symptom in symptoms].count(Mark.UNKNOWN), result))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda attempt: attempt[0])[1]

    def _which_commits(
        self, context: Context, ends: Ends, symptoms: Sequence[Symptom], lock: Lock | None
    ) -> Planning[list[Cause]]:
        """Search the history with this lock's packages at every commit, or else with each commit's own."""
        revisions, clone, span = self.revisions, self.revisions.history, Culprit(PROJECT, *self.names)
        history = _OwnHistory(PROJECT, clone, None, "", revisions, _packages_of(lock) if lock else None)
        good, tip = self.commits[0], self.commits[1] or clone.resolve("HEAD")
        assert good and tip
        first, last = yield from context.run(
            [whole_trial(history.at(commit), ends.whole) for commit in (good, tip)], Phase.COMMITS
        )

        newest = last.cell if self.commits[1] else ends.bad.cell
        if not self.commits[1] and history.packages is not None:
            newest = revisions.mixed(revisions.code(None, "work tree"), history.packages, "work tree")

        def differ(symptom: Symptom, before: TrialResult, after: Cell) -> Planning[TrialResult | None]:
            """Return a failing run of the later code, if fresh runs show that only that fails."""
            if _mark(symptom, before) is not Mark.GOOD:
                return None
            inquiry = Inquiry(context, symptom, ends.whole, (symptom.check,) if symptom.check else ())
            claims = [
                (before.cell.values["env"], before.cell, Mark.GOOD),
                (after.values["env"], after, Mark.BAD),
            ]
            # Nothing has weighed how flaky it is, so even a flaky check gets the full proof.
            if not (yield from until_consistent(partial(inquiry.confirm, claims, PROOF))):
                return None
            return next(run for run in inquiry.results if inquiry.mark(run) is Mark.BAD)

        def unsearched(some: Sequence[Symptom], note: Note | None = None) -> Planning[Cause]:
            """Blame the code as a whole, if the old passes and the new fails with one set of packages."""
            passed = all(_mark(symptom, first) is Mark.GOOD for symptom in some)
            if lock and passed and (yield from differ(some[0], first, newest)):
                traced = Traced(span, None, (first, ends.bad))
                return Cause(tuple(some), Verdict.RANGE, culprits=(traced,), notes=(note,) if note else ())
            reason = Message.DIFFERENT_RESULTS() if lock and passed else Message.NEVER_PASSED()
            return Cause(tuple(some), Verdict.INCONCLUSIVE, note or reason)

        causes = []
        if uncommitted := [
            symptom for symptom in symptoms if not self.commits[1] and _mark(symptom, last) is not Mark.BAD
        ]:
            if failing := (yield from differ(uncommitted[0], last, newest)):
                traced = Traced(replace(span, first_bad=UNCOMMITTED), None, (last, failing))
                causes.append(Cause(tuple(uncommitted), Verdict.FOUND, culprits=(traced,)))
            else:
                causes.append((yield from unsearched(uncommitted)))
        if not (left := [symptom for symptom in symptoms if symptom not in uncommitted]):
            return causes
        if clone.fork(good, tip) in (None, tip):
            message = Message.HISTORY_SHALLOW if revisions.is_shallow else Message.NOT_AN_ANCESTOR
            return [*causes, (yield from unsearched(left, message(good=good, tip=tip, cure=DEEPEN)))]
        others = frozenset(last.observation.failures.keys() - {symptom.check for symptom in left})
        commits = _OwnCommits(history, revisions.base, AS_GIVEN, good, tip, span)
        for cause in (
            yield from find_causes(
                context, Ends(first, last, ends.whole, ignored=others, edited=True), commits
            )
        ).causes:
            lead = cause.symptoms[0]
            is_new = not cause.answered and judge(lead, first.observation).doubt is Doubt.ABSENT
            causes.append(
                replace(cause, reason=Message.NEW_TEST(check=lead.check, good=good)) if is_new else cause
            )
        explained = {symptom.check for cause in causes for symptom in cause.symptoms}
        rest = [symptom for symptom in left if symptom.check not in explained]
        return [*causes, (yield from unsearched(rest))] if rest else causes


def _which_packages(
    context: Context, good: Rebuilt, bad: Rebuilt, marks: _Crossed, new_code: Cell, old_code: Cell
) -> Planning[Investigation]:
    """Blame the packages under the new code if that passes with the old ones, and else under the old code."""
    if any(with_old is Mark.GOOD for _, with_old, _ in marks):
        return (yield from between_environments(context, _with(good, new_code), bad))
    if not (broken := {symptom.check for symptom, _, with_new in marks if with_new is Mark.BAD}):
        return Investigation(bad.cell.case.name)
    found = yield from between_environments(context, good, _with(bad, old_code))
    kept = (cause for cause in found.causes if any(symptom.check in broken for symptom in cause.symptoms))
    # A way out for the old code says nothing about the new.
    return replace(found, causes=tuple(kept) or found.causes, workaround=Workaround(), mended=None)


def _if_still_uncrossed(
    context: Context, ends: Ends, causes: list[Cause], crossings: Sequence[TrialResult]
) -> Planning[list[Cause]]:
    """Cross the sides again. If only an outage kept that from working, a commit was blamed for its lock."""
    symptoms = [symptom for cause in causes if cause.answered for symptom in cause.symptoms]
    trials = [whole_trial(run.cell, ends.whole, 1) for run in crossings if run.observation.outcome.measured]
    again = (yield from context.run(trials, Phase.PROJECT)) if symptoms else []
    if all(_mark(symptom, run) is Mark.UNKNOWN for symptom in symptoms for run in again):
        return causes
    context.start_over()
    return [Cause(cause.symptoms, Verdict.INCONCLUSIVE, Message.DIFFERENT_RESULTS()) for cause in causes]


def _joined(found: Investigation, code: Sequence[Cause]) -> Investigation:
    """Add what the code did to what the packages did."""
    assert found.ends
    notes = [*found.notes, *(found.overall.notes if found.overall else ())]
    commits = [cause.commits for cause in code if cause.commits and cause.commits.commit]
    notes += [Message.ANOTHER_COMMIT(commit=other.commit, title=other.title) for other in commits[1:]]
    mended = {symptom.check for cause in found.causes for symptom in cause.symptoms if symptom.check}
    if found.workaround.ways and any(
        symptom.check not in mended for cause in code for symptom in cause.symptoms
    ):
        notes.append(Message.WAY_OUT_LEAVES_CODE())
    causes = sorted([*found.causes, *code], key=lambda cause: not cause.answered)
    overall = found.overall and replace(found.overall, result=Verdict.INCONCLUSIVE)
    return replace(
        found,
        causes=tuple(causes),
        overall=None if any(cause.answered for cause in causes) else overall,
        notes=tuple(notes),
        already_failing=tuple(found.ends.old_in(found.ends.bad.observation)),
    )


def _crossings(marks: _Crossed) -> list[Note]:
    """Say what crossing the code with the packages showed, once for each way in which it came out."""
    checks: dict[Message, list[str]] = {}
    for symptom, with_old, with_new in marks:
        by_code, by_packages = with_old is Mark.BAD, with_new is Mark.BAD
        if with_old is with_new:
            message = {Mark.BAD: Message.EITHER_DID_IT, Mark.GOOD: Message.BOTH_DID_IT}.get(
                with_old, Message.NOT_CROSSED
            )
        elif by_code or by_packages:
            message = Message.CODE_DID_IT if by_code else Message.PACKAGES_BREAK_OLD_CODE
            message = Message.PACKAGES_DID_IT if with_old is Mark.GOOD else message
        else:
            message = Message.PACKAGES_DID_IT if with_old is Mark.GOOD else Message.OLD_CODE_PASSES
        checks.setdefault(message, []).append(symptom.check)
    return [
        message(about=Message.FOR_CHECKS(checks=names) if len(checks) > 1 else None)
        for message, names in checks.items()
    ]


@dataclass(frozen=True)
class _OwnHistory(PackageRepository):
    revisions: Revisions
    packages: Sequence[Distribution] | None

    def axis(self, line: Sequence[Commit]) -> Axis:
        return _Commits(self.name, tuple(commit.id for commit in line), history=self)

    def at(self, commit: str) -> Cell:
        revisions, label = self.revisions, commit[:10]
        try:
            if self.packages is None:
                return revisions.side(commit, label).cell
            return revisions.mixed(revisions.code(commit, label), self.packages, label)
        except BadInput:
            return revisions.unreadable(commit, label)


@dataclass(frozen=True)
class _Commits(Axis):
    history: _OwnHistory = field(kw_only=True)

    def cell(self, base: Cell, index: int, *, era: bool = False) -> Cell:
        return self.history.at(self.values[index])


@dataclass(frozen=True)
class _OwnCommits(CommitRange):
    span: Culprit

    def commit_of(self, cell: Cell) -> str:
        return self.repository.clone.resolve(cell.values["env"]) or self.bad

    def locate(self, inquiry: Inquiry, failing: TrialResult | None) -> Planning[Cause]:
        """Name the user's project as the culprit. The commits are no axis of the question, which is a blame."""
        cause = yield from super().locate(inquiry, failing)
        if not (cause.answered and cause.search and cause.commits):
            return Cause(cause.symptoms, Verdict.INCONCLUSIVE, cause.reason, incomplete=cause.incomplete)
        (good, bad), commit = cause.search.boundary, cause.commits.commit
        culprit = replace(self.span, first_bad=commit) if commit else Culprit(PROJECT, good, bad)
        return replace(
            cause,
            culprits=(Traced(culprit, good, cause.pairs[0], failing=bad),),
            first_bad=commit,
            notes=tuple(note for note in cause.notes if note.code in ABOUT_BRANCHES),
            search=None,
            commits=replace(cause.commits, repository=None),
        )


def _packages_of(lock: Lock) -> list[Distribution]:
    """Return a lock's packages, without the user's own."""
    return [dist for dist in lock.distributions if not dist.url.startswith(SNAPSHOT)]


def _with(side: Rebuilt, cell: Cell) -> Rebuilt:
    return replace(side, readings=[Reading(cell)], original=None)


def _mark(symptom: Symptom, result: TrialResult) -> Mark:
    return judge(symptom, result.observation).mark
