"""Between two revisions, did the project's code break it, or its packages? And then which commit, or which package?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.catalog.work_tree import DEEPEN
from orchestrator.investigate.along_axis import Along
from orchestrator.investigate.between_environments import BlameAnswer, Stopped, between_environments
from orchestrator.investigate.bisection import Search
from orchestrator.investigate.context import Tried
from orchestrator.investigate.ends import Ends, run_ends
from orchestrator.investigate.failures import Explained, explain_failures
from orchestrator.investigate.history import History
from orchestrator.investigate.inquiry import Inquiry, whole_trial
from orchestrator.investigate.rebuild import Reading
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.revisions import OwnHistory, Revisions, packages_of
from orchestrator.investigate.sides import Side
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.cell import Cell
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.search.oracle import Doubt, judge


@dataclass(frozen=True)
class CodeChange:
    """These symptoms come from the project's own code."""

    symptoms: Sequence[Symptom]
    found: Bisected | None = None
    """This is the search through the commits, if there was one."""
    remark: Remark | None = None
    is_uncommitted: bool = False
    is_proven: bool = True
    """Whether the old code has passed, and the new code failed, with one set of packages."""


@dataclass(frozen=True)
class CrossedAnswer:
    packages: BlameAnswer | None
    code: tuple[CodeChange, ...] = ()
    ends: Ends | None = None
    """This is None if there was nothing to cross."""
    remarks: tuple[Remark, ...] = ()


def code_or_packages(
    revisions: Revisions, good: Side, bad: Side, commits: tuple[str | None, str | None]
) -> Planning[CrossedAnswer]:
    """`commits` are those of the two sides. None is the work tree."""
    context = revisions.context
    ends = yield from run_ends(context, good.cell, bad.cell)
    assert ends.good
    before, after = ends.good, ends.bad
    shown = (replace(one, edited=True) for one in ends.new_in(after.observation))
    new = [one for one in shown if one.check or ends.passed_at_first(one)]
    if commits[0] == commits[1] or not before.probe.lock or (after.probe.outcome.measured and not new):
        return CrossedAnswer((yield from between_environments(context, good, bad)))
    if not new:
        # The bad side cannot be installed or run, so only its packages can be looked into.
        cell = revisions.mixed(bad.cell, packages_of(before.probe.lock), "good")
        return CrossedAnswer((yield from between_environments(context, _with(good, cell), bad)))

    context.tell(Remark(Topic.CROSSING_CODE))
    for label, end in (("good", before), ("bad", after)):
        context.steps.append(Tried(label, end, _mark(new[0], end), "ends"))
    new_code = yield from _crossed(revisions, ends, new, after, before, "new code, old packages")
    old_code = yield from _crossed(revisions, ends, new, before, after, "old code, new packages")
    marks = [(symptom, _mark(symptom, new_code), _mark(symptom, old_code)) for symptom in new]

    packages = None
    if any(with_old is Mark.GOOD for _, with_old, _ in marks):
        packages = yield from between_environments(context, _with(good, new_code.cell), bad)
    elif broken := {symptom.check for symptom, _, with_new in marks if with_new is Mark.BAD}:
        packages = _about(broken, (yield from between_environments(context, good, _with(bad, old_code.cell))))

    # Each search holds the packages still, at a set with which the old code passes and the new code fails.
    groups: dict[str, list[Symptom]] = {"old": [], "new": [], "own": []}
    for symptom, with_old, with_new in marks:
        if with_old is Mark.BAD or with_new is Mark.GOOD:
            groups["old" if with_old is Mark.BAD else "new"].append(symptom)
        elif with_old is with_new is Mark.UNKNOWN:
            groups["own"].append(symptom)
    locks = {"old": new_code.probe.lock, "new": old_code.probe.lock, "own": None}
    code = []
    for which, symptoms in groups.items():
        history = revisions.with_packages(packages_of(lock) if (lock := locks[which]) else None)
        code += (yield from _which_commits(history, ends, symptoms, commits)) if symptoms else []
    remarks = (*good.assumptions(good.cell), *bad.assumptions(bad.cell))
    return CrossedAnswer(packages, tuple(code), ends, (*_crossings(marks), *remarks))


def _crossings(marks: Sequence[tuple[Symptom, Mark, Mark]]) -> list[Remark]:
    """Say what crossing the code with the packages showed, once for each way in which it came out."""
    checks: dict[Topic, list[str]] = {}
    for symptom, with_old, with_new in marks:
        by_code, by_packages = with_old is Mark.BAD, with_new is Mark.BAD
        if with_old is with_new:
            topic = {Mark.BAD: Topic.EITHER_DID_IT, Mark.GOOD: Topic.BOTH_DID_IT}.get(
                with_old, Topic.NOT_CROSSED
            )
        elif by_code or by_packages:
            topic = Topic.CODE_DID_IT if by_code else Topic.PACKAGES_BREAK_OLD_CODE
            topic = Topic.PACKAGES_DID_IT if with_old is Mark.GOOD else topic
        else:
            topic = Topic.PACKAGES_DID_IT if with_old is Mark.GOOD else Topic.OLD_CODE_PASSES
        checks.setdefault(topic, []).append(symptom.check)
    return [
        Remark(topic, about=Remark(Topic.FOR_CHECKS, checks=names) if len(checks) > 1 else None)
        for topic, names in checks.items()
    ]


def _crossed(
    revisions: Revisions,
    ends: Ends,
    symptoms: Sequence[Symptom],
    code: TrialResult,
    other: TrialResult,
    label: str,
) -> Planning[TrialResult]:
    """Run one end's code with the other's packages. If that settles too little, add those that only it has."""
    assert code.probe.lock and other.probe.lock
    context, theirs = revisions.context, packages_of(other.probe.lock)
    added = [dist for dist in packages_of(code.probe.lock) if not other.probe.lock.get(dist.name)]
    doubts = {}
    for packages in (theirs, [*theirs, *added])[: 2 if added else 1]:
        cell = revisions.mixed(replace(code.cell, as_of=None), packages, label)
        (result,) = yield from context.run([whole_trial(cell, ends.whole)], "project")
        context.steps.append(Tried(label, result, _mark(symptoms[0], result), "project"))
        doubts[result.probe.id] = [_mark(one, result) for one in symptoms].count(Mark.UNKNOWN), result
        if not doubts[result.probe.id][0]:
            break
    return min(doubts.values(), key=lambda doubt: doubt[0])[1]


def _which_commits(
    history: OwnHistory, ends: Ends, symptoms: Sequence[Symptom], commits: tuple[str | None, str | None]
) -> Planning[list[CodeChange]]:
    revisions, clone = history.revisions, history.clone
    context, good, tip = revisions.context, commits[0], commits[1] or clone.resolve("HEAD")
    assert good and tip
    trials = [whole_trial(history.at(commit), ends.whole) for commit in (good, tip)]
    first, last = yield from context.run(trials, "commits")

    def unsearched(some: Sequence[Symptom], remark: Remark | None = None) -> CodeChange:
        proven = history.packages is not None and all(_mark(one, first) is Mark.GOOD for one in some)
        return CodeChange(some, remark=remark, is_proven=proven)

    changes = []
    if uncommitted := [one for one in symptoms if not commits[1] and _mark(one, last) is not Mark.BAD]:
        inquiry = Inquiry(context, uncommitted[0], ends.whole)
        tree = revisions.code(None, "work tree")
        tree = (
            ends.bad.cell
            if history.packages is None
            else revisions.mixed(tree, history.packages, "work tree")
        )
        holds = yield from inquiry.confirm([("HEAD", last.cell, Mark.GOOD), ("work tree", tree, Mark.BAD)])
        changes.append(CodeChange(uncommitted, is_uncommitted=True) if holds else unsearched(uncommitted))
    if not (left := [one for one in symptoms if one not in uncommitted]):
        return changes
    if clone.fork(good, tip) in (None, tip):
        topic = Topic.HISTORY_SHALLOW if revisions.tree.is_shallow else Topic.NOT_AN_ANCESTOR
        return [*changes, unsearched(left, Remark(topic, good=good, tip=tip, cure=DEEPEN))]

    def search(inquiry: Inquiry, failing: TrialResult | None, stop_at_suite: bool) -> Planning[Bisected]:
        end = clone.resolve(failing.cell.values["env"]) if failing else tip
        options = Search(as_of="today", fix=False)
        return History(inquiry, history, revisions.base, options, fixing=False).bisect(good, end or tip)

    others = last.observation.failures.keys() - {one.check for one in left}
    chosen = _Chosen(first, last, ends.whole, others=frozenset(others))
    along = Along(search, lambda commit: clone.count(good, commit))
    explained: Explained[Bisected]
    for explained in (yield from explain_failures(context, chosen, along, way_out=False)).failures:
        change = CodeChange(explained.symptoms, explained.answer)
        if not explained.answered:
            is_new = judge(explained.symptoms[0], first.observation).doubt is Doubt.ABSENT
            remark = Remark(Topic.NEW_TEST, check=explained.symptoms[0].check, good=good) if is_new else None
            change = replace(change, remark=remark, is_proven=False)
        changes.append(change)
    explained_checks = {symptom.check for change in changes for symptom in change.symptoms}
    rest = [one for one in left if one.check not in explained_checks]
    return [*changes, unsearched(rest)] if rest else changes


@dataclass(frozen=True)
class _Chosen(Ends):
    """These ends have other failures too, which are not in question."""

    others: frozenset[str] = frozenset()

    def new_in(self, observation: Observation) -> list[Symptom]:
        return [
            replace(one, edited=True) for one in super().new_in(observation) if one.check not in self.others
        ]


def _about(checks: set[str], answer: BlameAnswer) -> BlameAnswer:
    """Keep only these failures of a blame of the old code. Its way out says nothing about the new code."""
    if isinstance(answer.found, Stopped):
        return answer
    kept = tuple(one for one in answer.found.failures if any(each.check in checks for each in one.symptoms))
    return replace(answer, found=replace(answer.found, failures=kept or answer.found.failures), repair=None)


def _with(side: Side, cell: Cell) -> Side:
    return replace(side, readings=[Reading(cell)], original=None)


def _mark(symptom: Symptom, result: TrialResult) -> Mark:
    return judge(symptom, result.observation).mark
