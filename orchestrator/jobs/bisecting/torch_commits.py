"""torch takes hours to build, so its commits are narrowed by its nightlies instead."""

import re
from dataclasses import replace

from packaging.version import Version

from orchestrator.catalog.release import nightly_date
from orchestrator.jobs.bisecting.bisection import Bisection, Search, conduct
from orchestrator.jobs.bisecting.mixes import same_failure
from orchestrator.jobs.bisecting.source import open_source
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.finding import Finding
from orchestrator.model.phrases import counted
from orchestrator.runner.axes import nightly_axis
from orchestrator.runner.runner import Runner

REPOSITORIES = {
    "torch": "https://github.com/pytorch/pytorch",
    "torchvision": "https://github.com/pytorch/vision",
    "torchaudio": "https://github.com/pytorch/audio",
}


def between_nightlies(finding: Finding) -> bool:
    return finding.result.answered and all(map(_is_nightly, _boundary(finding)))


def down_to_nightly(runner: Runner, bisection: Bisection, finding: Finding, search: Search) -> Finding:
    """Adds the range of commits between the two nearest builds: nightlies if possible, else the releases."""
    name = bisection.axis.name
    if not (finding.result.answered and finding.good_probe) or finding.culprit not in (name, None):
        return finding
    nearest = finding
    try:
        if not between_nightlies(finding):
            finding, nearest = _with_nightlies(runner, bisection, finding, search)
    except BadInput as problem:
        finding = finding.noted(f"No nightly was tried. {problem}")
    except Trouble as trouble:
        finding = replace(finding.noted(f"No nightly was tried. {trouble}"), incomplete=True)

    probes = [nearest.good_probe, nearest.bad_probe][:: -1 if _is_fix(nearest) else 1]
    commits = tuple(filter(None, (_built_from(runner, name, probe or "") for probe in probes)))
    if len(commits) < 2:
        return finding.noted(f"These builds of {name} do not say which commit they were made from.")
    finding = replace(finding, commit_range=commits, repository=REPOSITORIES[name])
    if between_nightlies(nearest) and search.repo:
        return _on_main(runner, bisection, finding, search.repo)
    finding = finding.noted(f"The changes: {REPOSITORIES[name]}/compare/{'...'.join(commits)}")
    if between_nightlies(nearest):
        hint = "Those two are commits of the nightly branch. With --repo, they are traced to the main branch."
        return finding.noted(hint)
    return finding


def _with_nightlies(
    runner: Runner, bisection: Bisection, finding: Finding, search: Search
) -> tuple[Finding, Finding]:
    """The finding with what the nightlies showed, and the search that has the nearest pair."""
    name, base = bisection.axis.name, bisection.base
    old, new = (Version(value).release[:2] for value in _boundary(finding))
    if old == new:
        raise BadInput("Nightlies come from the main branch, and both releases from one release branch.")
    axis = nightly_axis(runner, base, name, [base.cuda])
    within = [n for n, value in enumerate(axis.values) if old <= Version(value).release[:2] <= new]
    if len(within) < 2:
        raise BadInput(f"The PyTorch index keeps only recent ones: its oldest is {axis.values[0]}.")
    good, bad = (within[-1], within[0]) if _is_fix(finding) else (within[0], within[-1])
    runner.note(f"Bisecting {counted(len(within), 'nightly build')} of {name}.")
    search = replace(search, fix=False, scan=False)
    nightly = conduct(runner, replace(bisection, axis=axis, good=good, bad=bad), search)
    steps = (replace(step, phase="nightlies") for step in nightly.steps)
    finding = replace(
        finding, steps=(*finding.steps, *steps), incomplete=finding.incomplete or nightly.incomplete
    )
    assert finding.signature
    if not nightly.result.answered:
        return finding.noted(
            f"The nightlies that the index still has do not settle it: {nightly.reason}"
        ), finding
    if nightly.culprit not in (name, None) or not same_failure(
        nightly.signature, finding.signature, base.case.expect
    ):
        return finding.noted("The nightlies fail for another reason."), finding
    before, after = _boundary(nightly)
    return finding.noted(
        f"Among nightlies, the change comes after {before} and no later than {after}."
    ), nightly


def _on_main(runner: Runner, bisection: Bisection, finding: Finding, repo: str) -> Finding:
    """The title of each commit of the nightly branch ends with the main branch's commit, in brackets."""
    try:
        with open_source(runner, bisection.machine, bisection.base, bisection.axis.name, repo) as source:
            titles = [source.clone.title(source.commit(commit)) for commit in finding.commit_range]
    except (BadInput, Trouble) as problem:
        return finding.noted(f"Those two are commits of the nightly branch. {problem}")
    named = tuple(found[1] for title in titles if (found := re.search(r"\(([0-9a-f]{40})\)", title)))
    commits = named if len(named) == 2 else finding.commit_range
    return replace(finding, commit_range=commits, repository=source.clone.public)


def _built_from(runner: Runner, name: str, probe: str) -> str | None:
    text = "".join(runner.read(runner.store.probe(probe), [f"{name}/version.py"]).values())
    found = re.search(r"""^git_version\b.*["']([0-9a-f]{7,40})["']""", text, re.MULTILINE)
    return found[1] if found else None


def _is_fix(finding: Finding) -> bool:
    return not (finding.last_good and finding.first_bad)


def _boundary(finding: Finding) -> list[str]:
    """Older first."""
    ends = (
        (finding.last_bad, finding.first_fixed)
        if _is_fix(finding)
        else (finding.last_good, finding.first_bad)
    )
    return [end for end in ends if end]


def _is_nightly(value: str) -> bool:
    return nightly_date(Version(value)) is not None
