"""From two releases to the commits between them. torch takes hours to build, so its nightlies come first."""

import re
from dataclasses import replace

from packaging.version import Version

from orchestrator.catalog.release import nightly_date
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.events import Note
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.questions.core.context import Context, until_consistent
from orchestrator.questions.core.investigation import Cause, Commits, Investigation
from orchestrator.questions.core.messages import Message
from orchestrator.questions.locate.commits import (
    PackageRepository,
    down_to_commit,
    following,
    open_repository,
)
from orchestrator.questions.locate.releases import Search, first_bad_value

REPOSITORIES = {
    "torch": "https://github.com/pytorch/pytorch",
    "torchvision": "https://github.com/pytorch/vision",
    "torchaudio": "https://github.com/pytorch/audio",
}


def with_commits(context: Context, found: Investigation, options: Search) -> Planning[Investigation]:
    """Go on from a bisection's two releases to a nightly or a commit, if that is wanted."""
    lead = found.lead
    if not (lead.search and lead.answered):
        return found
    name = lead.search.bisection.axis.name
    if name in REPOSITORIES and (options.commits or _is_between_nightlies(lead)):
        if lead.other_culprit:
            return found
        if goes_on := options.commits and name in lead.search.bisection.base.case.commits:
            options = replace(options, repo=options.repo or REPOSITORIES[name])
        found = found.with_lead((yield from _down_to_nightly(context, found, options)))
        if not goes_on:
            return found
    return (yield from down_to_commit(context, found, options)) if options.commits else found


def _is_between_nightlies(cause: Cause) -> bool:
    return cause.search is not None and all(nightly_date(Version(value)) for value in cause.search.boundary)


def _down_to_nightly(context: Context, found: Investigation, options: Search) -> Planning[Cause]:
    """Add the commits between the two nearest builds: nightlies if possible, and else the releases."""
    lead = nearest = found.lead
    assert lead.search
    base, name, is_fix = lead.search.bisection.base, lead.search.bisection.axis.name, lead.search.is_fix
    if not _is_between_nightlies(lead):
        try:
            nightly, note = yield from until_consistent(lambda: _among_nightlies(context, found, options))
        except (BadInput, Trouble) as problem:
            note, incomplete = Message.NO_NIGHTLY_TRIED(problem=problem), isinstance(problem, Trouble)
        else:
            incomplete = nightly is not None and nightly.incomplete
            nearest = nightly if nightly and nightly.answered and not nightly.other_culprit else lead
        lead = replace(lead, incomplete=lead.incomplete or incomplete).noted(note)
    older_first = nearest.pairs[0][:: -1 if is_fix else 1]
    between = tuple(filter(None, (_built_from(context, name, run) for run in older_first)))
    if len(between) < 2:
        return lead.noted(Message.BUILDS_NAME_NO_COMMIT(name=name))
    lead = replace(lead, commits=Commits(REPOSITORIES[name], between=between))
    if _is_between_nightlies(nearest) and options.repo:
        try:
            return replace(
                lead, commits=_on_main(open_repository(context.lab, base, name, options.repo), between)
            )
        except (BadInput, Trouble) as problem:
            return lead.noted(Message.NOT_TRACED(problem=problem))
    lead = lead.noted(Message.COMPARE_COMMITS(repository=REPOSITORIES[name], old=between[0], new=between[1]))
    return lead.noted(Message.TRACE_WITH_REPO()) if _is_between_nightlies(nearest) else lead


def _among_nightlies(
    context: Context, found: Investigation, options: Search
) -> Planning[tuple[Cause | None, Note]]:
    search = found.lead.search
    assert search
    bisection, name = search.bisection, search.bisection.axis.name
    old, new = (Version(value).release[:2] for value in search.boundary)
    if old == new:
        return None, Message.ONE_RELEASE_BRANCH()
    axis = context.lab.axis(bisection.base, name, ["nightly"])
    within = [at for at, value in enumerate(axis.values) if old <= Version(value).release[:2] <= new]
    if len(within) < 2:
        return None, Message.NIGHTLIES_GONE(oldest=axis.values[0])
    good, bad = (within[-1], within[0]) if search.is_fix else (within[0], within[-1])
    context.tell(Message.BISECTING_NIGHTLIES(count=len(within), name=name))
    inquiry = following(context, found, Phase.NIGHTLIES)
    nightlies = replace(bisection, axis=axis, good=good, bad=bad)
    nightly = yield from first_bad_value(inquiry, nightlies, replace(options, fix=False, scan=False))
    yield from inquiry.insist_on(nightly)
    if not (nightly.answered and nightly.search):
        return nightly, Message.NIGHTLIES_DO_NOT_SETTLE(why=nightly.reason)
    if nightly.other_culprit:
        return nightly, Message.NIGHTLIES_FAIL_OTHERWISE()
    before, after = nightly.search.boundary
    return nightly, Message.AMONG_NIGHTLIES(before=before, after=after)


def _on_main(repository: PackageRepository, between: tuple[str, ...]) -> Commits:
    """Trace two commits of the nightly branch, whose titles end with the main branch's commit in brackets."""
    titles = [repository.clone.title(repository.commit(commit)) for commit in between]
    named = tuple(match[1] for title in titles if (match := re.search(r"\(([0-9a-f]{40})\)", title)))
    return Commits(repository.clone.public, between=named if len(named) == 2 else between)


def _built_from(context: Context, name: str, result: TrialResult) -> str | None:
    text = "".join(context.read(result.probe, [f"{name}/version.py"]).values())
    found = re.search(r"""^git_version\b.*["']([0-9a-f]{7,40})["']""", text, re.MULTILINE)
    return found[1] if found else None
