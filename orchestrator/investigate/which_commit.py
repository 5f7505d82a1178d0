"""Which commit changed the behaviour, between two releases or between two commits?"""

import re
from dataclasses import dataclass, replace

from orchestrator.catalog import torch_index
from orchestrator.investigate.along_axis import Along, AxisAnswer, search_one, search_suite
from orchestrator.investigate.bisection import Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.ends import run_ends
from orchestrator.investigate.hints import hints
from orchestrator.investigate.history import History
from orchestrator.investigate.inquiry import Inquiry, until_consistent
from orchestrator.investigate.line_search import SuiteSeen
from orchestrator.investigate.pinning import frozen, loosened
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import PackageRepository, commit_in, open_repository
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.what_changed import changes
from orchestrator.investigate.which_release import Bisected
from orchestrator.model.case import Span
from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.finding import Change, Mark, Verdict
from orchestrator.model.lock import moves
from orchestrator.model.versions import as_version
from orchestrator.runner import preflight
from orchestrator.runner.runner import Runner
from orchestrator.spec.dates import read_date


@dataclass(frozen=True)
class CommitAnswer:
    repository: str | None = None
    commit: str | None = None
    title: str = ""
    between: tuple[str, ...] = ()
    """These are the nearest commits on either side, older first, when no one commit can be named."""
    changes: tuple[Change, ...] = ()
    remarks: tuple[Remark, ...] = ()
    incomplete: bool = False


def has_commits(base: Cell, axis: str) -> bool:
    return axis not in SETTING_AXES and axis not in base.case.params


def names_commits(runner: Runner, base: Cell, span: Span, search: Search) -> bool:
    """Return whether the ends are commits, as opposed to releases on the index."""

    def released(end: str) -> bool:
        return any(one.version == as_version(end) for one in runner.catalog.releases(span.axis))

    def is_commit(end: str) -> bool:
        if re.fullmatch(r"[0-9a-f]{7,40}|HEAD([~^]\d*)*", end):
            return not (as_version(end) and released(end))
        if as_version(end.removeprefix("==")):
            return (
                bool(search.repo)
                and span.axis not in torch_index.CORE
                and not released(end.removeprefix("=="))
            )
        return search.commits and end.lower() not in ("latest", "nightly") and not read_date(end)

    ends = [end.strip() for end in (span.good, span.bad) if end]
    return has_commits(base, span.axis) and any(map(is_commit, ends))


def commit_ends(context: Context, base: Cell, span: Span, search: Search) -> list[Cell]:
    """Return the good and the bad cell of a search between commits."""
    base = _with_python(context, base, span, search)
    repository = open_repository(context, base, span.axis, search.repo)
    return [repository.cell(base, commit) for commit in _commits(repository, span)]


def between_commits(
    context: Context, base: Cell, span: Span, search: Search
) -> Planning[tuple[AxisAnswer, CommitAnswer]]:
    base, search = _with_python(context, base, span, search), replace(search, fix=False)
    repository = open_repository(context, base, span.axis, search.repo)
    good, bad = _commits(repository, span)
    fixing = repository.clone.fork(good, bad) == bad

    def one(inquiry: Inquiry, failing: TrialResult | None, stop_at_suite: bool) -> Planning[Bisected]:
        end = commit_in(failing.cell.values[span.axis]) if failing else bad
        old, new = (end, good) if fixing else (good, end)
        return History(inquiry, repository, base, search, fixing).bisect(
            old, new, stop_at_suite=stop_at_suite
        )

    def answer() -> Planning[AxisAnswer]:
        along = Along(one, lambda commit: repository.clone.count(bad if fixing else good, commit))
        try:
            return (yield from search_one(context, along, None))
        except SuiteSeen:
            ends = yield from run_ends(context, repository.cell(base, good), repository.cell(base, bad))
        found = (
            (yield from search_suite(context, ends, along, way_out=False)) if ends.has_regression else None
        )
        return found or (yield from search_one(context, along, ends))

    found = yield from until_consistent(answer)
    main = found.main
    if not main.result.answered:
        found = replace(found, hints=tuple(hints(base.case, None, main.line.results.values())))
    return found, _commit_answer(context, repository, main)


def down_to_commit(context: Context, answer: AxisAnswer, search: Search) -> Planning[CommitAnswer]:
    """Go on from two releases to the commit. Whatever goes wrong here, the answer about releases stands."""
    main = answer.main
    if not main.result.answered:
        return CommitAnswer()
    if main.crossing.other:
        return CommitAnswer(remarks=(Remark(Topic.OTHER_CULPRIT_NO_COMMIT, culprit=main.crossing.culprit),))
    try:
        return (yield from until_consistent(lambda: _down_to_commit(context, answer, search)))
    except (BadInput, Uninstallable) as problem:
        return CommitAnswer(remarks=(Remark(Topic.NO_COMMIT_SOUGHT, problem=problem),))
    except Trouble as trouble:
        return CommitAnswer(remarks=(Remark(Topic.NO_COMMIT_FOUND, problem=trouble),), incomplete=True)


def _down_to_commit(context: Context, answer: AxisAnswer, search: Search) -> Planning[CommitAnswer]:
    main = answer.main
    name, (old, new) = main.bisection.axis.name, main.boundary
    passing, lock = (result.probe.lock for result in main.pair)
    assert passing and lock
    base = replace(main.bisection.base, as_of=lock.as_of)
    # Held still, only the commit differs, and no bound can object to the version that a checkout gives
    # itself. But where the two releases have different dependencies, so will the commits between.
    bases = [frozen(base, lock.distributions), loosened(base, lock)]
    if any(move.name != name for move in moves(passing, lock)):
        bases.reverse()
    search = replace(search, fix=False, scan=False, as_of="today" if lock.as_of else search.as_of)
    repository = open_repository(context, base.at(name, new), name, search.repo)
    ends = repository.commit(old), repository.commit(new)
    attempts = []
    for cell in bases:
        inquiry = answer.inquiry(context, "commits")
        attempts.append((yield from History(inquiry, repository, cell, search, main.is_fix).bisect(*ends)))
        inquiry.insist_on(attempts[-1])
        other_dependencies_may_help = any(inquiry.mark(result) is Mark.UNKNOWN for result in inquiry.results)
        if attempts[-1].descent.commit or attempts[-1].incomplete or not other_dependencies_may_help:
            break
    best = min(attempts, key=lambda one: (not one.descent.commit, not one.descent.between, len(one.untested)))
    found = _commit_answer(context, repository, best)
    return replace(
        found,
        changes=found.changes if found.commit else (),
        remarks=(*filter(None, [_caveat(best, repository)]), *found.remarks),
        incomplete=best.incomplete and not found.commit,
    )


def _commit_answer(context: Context, repository: PackageRepository, found: Bisected) -> CommitAnswer:
    descent = found.descent
    changed = changes(context, found.conclusion.symptom, found.pair) if found.result.answered else ()
    public = repository.clone.public
    return CommitAnswer(public, descent.commit, descent.title, descent.between, changed, descent.remarks)


def _caveat(found: Bisected, repository: PackageRepository) -> Remark | None:
    descent = found.descent
    if not found.result.answered:
        return Remark(Topic.NO_COMMIT_NAMED, search=found)
    if not descent.commit and not descent.between:
        return Remark(Topic.DEPENDENCY_BETWEEN_COMMITS)
    if found.result is Verdict.RANGE:
        return Remark(
            Topic.COMMIT_RANGE, count=repository.clone.count(*descent.between), untested=found.untested
        )
    if found.crossing.other:
        return Remark(Topic.COMMIT_MOVES_DEPENDENCY, culprit=found.crossing.culprit)
    return None


def _commits(repository: PackageRepository, span: Span) -> tuple[str, str]:
    good, bad = (repository.commit((end or "HEAD").strip()) for end in (span.good, span.bad))
    if good == bad:
        raise BadInput(f"The good and the bad end are both {good[:10]}. Give two different ones.")
    return good, bad


def _with_python(context: Context, base: Cell, span: Span, search: Search) -> Cell:
    if not span.good:
        raise BadInput("A search between commits needs --good as well.")
    if search.scan:
        raise BadInput("--scan runs releases, not commits. Leave it out, or give releases as the ends.")
    runner, case = context.runner, base.case
    if base.image is None:
        cuda = [base.cuda]
        pinned = preflight.check_requirements(runner, case, [span.axis, *base.values], cuda)
        python = case.python or preflight.choose_python(runner, context.machine, case, pinned)
        preflight.check_python(runner, python)
        case = replace(case, python=python)
    return replace(base, case=case, as_of=search.cut_off)
