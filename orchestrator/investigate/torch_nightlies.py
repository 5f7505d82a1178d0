"""torch takes hours to build, so its commits are narrowed by its nightlies instead."""

import re
from dataclasses import replace

from packaging.version import Version

from orchestrator.catalog.release import nightly_date
from orchestrator.investigate.along_axis import AxisAnswer
from orchestrator.investigate.bisection import Search
from orchestrator.investigate.context import Context
from orchestrator.investigate.inquiry import until_consistent
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import open_repository
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_commit import CommitAnswer
from orchestrator.investigate.which_release import Bisected, which_release
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.runner.axes import nightly_axis

REPOSITORIES = {
    "torch": "https://github.com/pytorch/pytorch",
    "torchvision": "https://github.com/pytorch/vision",
    "torchaudio": "https://github.com/pytorch/audio",
}


def between_nightlies(found: Bisected) -> bool:
    return found.result.answered and all(nightly_date(Version(value)) for value in found.boundary)


def down_to_nightly(context: Context, answer: AxisAnswer, search: Search) -> Planning[CommitAnswer]:
    """Return the commits between the two nearest builds: nightlies if possible, and else the releases."""
    nearest, name = answer.main, answer.main.bisection.axis.name
    if not nearest.result.answered or nearest.crossing.other:
        return CommitAnswer()
    remarks, incomplete = [], False
    if not between_nightlies(nearest):
        try:
            nightly, remark = yield from until_consistent(lambda: _among_nightlies(context, answer, search))
        except (BadInput, Trouble) as problem:
            remarks, incomplete = (
                [Remark(Topic.NO_NIGHTLY_TRIED, problem=problem)],
                isinstance(problem, Trouble),
            )
        else:
            remarks, incomplete = [remark], nightly is not None and nightly.incomplete
            nearest = nightly if nightly and remark.topic is Topic.AMONG_NIGHTLIES else nearest

    older_first = reversed(nearest.pair) if nearest.is_fix else nearest.pair
    commits = tuple(filter(None, (_built_from(context, name, result) for result in older_first)))
    found = CommitAnswer(REPOSITORIES[name], between=commits, incomplete=incomplete)
    if len(commits) < 2:
        return CommitAnswer(
            remarks=(*remarks, Remark(Topic.BUILDS_NAME_NO_COMMIT, name=name)), incomplete=incomplete
        )
    if between_nightlies(nearest) and search.repo:
        found = _on_main(context, nearest, found, search.repo)
        return replace(found, remarks=(*remarks, *found.remarks))
    remarks.append(Remark(Topic.COMPARE_COMMITS, repository=found.repository, old=commits[0], new=commits[1]))
    if between_nightlies(nearest):
        remarks.append(Remark(Topic.TRACE_WITH_REPO))
    return replace(found, remarks=tuple(remarks))


def _among_nightlies(
    context: Context, answer: AxisAnswer, search: Search
) -> Planning[tuple[Bisected | None, Remark]]:
    bisection = answer.main.bisection
    name, base = bisection.axis.name, bisection.base
    old, new = (Version(value).release[:2] for value in answer.main.boundary)
    if old == new:
        return None, Remark(Topic.ONE_RELEASE_BRANCH)
    axis = nightly_axis(context.runner, base, name, [base.cuda])
    within = [at for at, value in enumerate(axis.values) if old <= Version(value).release[:2] <= new]
    if len(within) < 2:
        return None, Remark(Topic.NIGHTLIES_GONE, oldest=axis.values[0])
    good, bad = (within[-1], within[0]) if answer.main.is_fix else (within[0], within[-1])
    context.tell(Remark(Topic.BISECTING_NIGHTLIES, count=len(within), name=name))
    inquiry = answer.inquiry(context, "nightlies")
    nightly = yield from which_release(
        inquiry, replace(bisection, axis=axis, good=good, bad=bad), replace(search, fix=False, scan=False)
    )
    inquiry.insist_on(nightly)
    if not nightly.result.answered:
        return nightly, Remark(Topic.NIGHTLIES_DO_NOT_SETTLE, search=nightly)
    if nightly.crossing.other:
        return nightly, Remark(Topic.NIGHTLIES_FAIL_OTHERWISE)
    return nightly, Remark(Topic.AMONG_NIGHTLIES, before=nightly.boundary[0], after=nightly.boundary[1])


def _on_main(context: Context, nearest: Bisected, found: CommitAnswer, repo: str) -> CommitAnswer:
    """Trace two commits of the nightly branch, whose titles end with the main branch's commit in brackets."""
    try:
        repository = open_repository(context, nearest.bisection.base, nearest.bisection.axis.name, repo)
        titles = [repository.clone.title(repository.commit(commit)) for commit in found.between]
    except (BadInput, Trouble) as problem:
        return replace(found, remarks=(Remark(Topic.NOT_TRACED, problem=problem),))
    named = tuple(match[1] for title in titles if (match := re.search(r"\(([0-9a-f]{40})\)", title)))
    return replace(
        found, between=named if len(named) == 2 else found.between, repository=repository.clone.public
    )


def _built_from(context: Context, name: str, result: TrialResult) -> str | None:
    text = "".join(context.read(result.probe, [f"{name}/version.py"]).values())
    found = re.search(r"""^git_version\b.*["']([0-9a-f]{7,40})["']""", text, re.MULTILINE)
    return found[1] if found else None
