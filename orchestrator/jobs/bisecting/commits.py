"""From two releases, or two commits, to the commit that changed the behaviour."""

import re
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.catalog import torch_index
from orchestrator.jobs.bisecting.bisection import Bisection, Search
from orchestrator.jobs.bisecting.history import History
from orchestrator.jobs.bisecting.mixes import frozen, loosened
from orchestrator.jobs.bisecting.source import Source, open_source
from orchestrator.model.case import Span
from orchestrator.model.cell import SETTING_AXES, Cell
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.finding import Finding, Mark, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.phrases import counted, first_few
from orchestrator.model.versions import as_version
from orchestrator.report.wording import abbreviated
from orchestrator.runner import preflight
from orchestrator.runner.runner import Runner
from orchestrator.spec.dates import read_date


def has_commits(base: Cell, axis: str) -> bool:
    return axis not in SETTING_AXES and axis not in base.case.params


def names_commits(runner: Runner, base: Cell, span: Span, search: Search) -> bool:
    """Whether the ends are commits, as opposed to releases on the index."""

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


def commit_ends(runner: Runner, machine: Machine, base: Cell, span: Span, search: Search) -> list[Cell]:
    """The two cells that a search between commits is about."""
    base = _with_python(runner, machine, base, span, search)
    with open_source(runner, machine, base, span.axis, search.repo) as source:
        lines = [source.clone.line(commit, commit) for commit in _commits(source, span)]
        return [source.axis(line).cell(base, 0) for line in lines]


def between_commits(runner: Runner, machine: Machine, base: Cell, span: Span, search: Search) -> Finding:
    base = _with_python(runner, machine, base, span, search)
    with open_source(runner, machine, base, span.axis, search.repo) as source:
        good, bad = _commits(source, span)
        fixing = source.clone.fork(good, bad) == bad
        history = History(runner, machine, source, base, replace(search, fix=False), fixing)
        finding = history.bisect(*((bad, good) if fixing else (good, bad)))
        return replace(finding, repository=source.clone.public)


def down_to_commit(runner: Runner, bisection: Bisection, finding: Finding, search: Search) -> Finding:
    """Whatever goes wrong here, the answer about releases stands."""
    name = bisection.axis.name
    if not (finding.result.answered and finding.good_probe and finding.bad_probe):
        return finding
    if finding.culprit not in (name, None):
        return finding.noted(
            f"No commit was sought, as the culprit is {finding.culprit}: bisect that instead."
        )
    try:
        return _down_to_commit(runner, bisection, finding, search)
    except (BadInput, Uninstallable) as problem:
        return finding.noted(f"No commit was sought. {problem}")
    except Trouble as trouble:
        return replace(finding.noted(f"No commit was found. {trouble}"), incomplete=True)


def _down_to_commit(runner: Runner, bisection: Bisection, finding: Finding, search: Search) -> Finding:
    name, machine = bisection.axis.name, bisection.machine
    fixing = finding.first_bad is None or finding.last_good is None
    old, new = (finding.last_bad, finding.first_fixed) if fixing else (finding.last_good, finding.first_bad)
    lock = runner.store.probe(finding.bad_probe or "").lock
    assert old and new and lock
    base = replace(bisection.base, as_of=lock.as_of)
    # Held still, only the commit differs, and no bound can object to the version that a checkout gives
    # itself. But where the two releases have different dependencies, so will the commits between.
    bases = [frozen(base, lock.distributions), loosened(base, lock)]
    if any(move.name != name for move in finding.moved):
        bases.reverse()
    search = replace(search, fix=False, scan=False, as_of="today" if lock.as_of else search.as_of)
    with open_source(runner, machine, base.at(name, new), name, search.repo) as source:
        ends = source.commit(old), source.commit(new)
        attempts = []
        for cell in bases:
            history = History(runner, machine, source, cell, search, fixing, finding.signature)
            attempts.append(history.bisect(*ends))
            if (
                attempts[-1].commit
                or attempts[-1].incomplete
                or not _other_dependencies_may_help(attempts[-1])
            ):
                break
        return _joined(finding, attempts, source)


def _other_dependencies_may_help(attempt: Finding) -> bool:
    return any(step.mark is Mark.UNKNOWN for step in attempt.steps)


def _joined(finding: Finding, attempts: list[Finding], source: Source) -> Finding:
    best = min(attempts, key=lambda one: (not one.commit, not one.commit_range, len(one.untested)))
    steps = (replace(step, phase="commits") for one in attempts for step in one.steps)
    return replace(
        finding,
        commit=best.commit,
        commit_title=best.commit_title,
        commit_range=best.commit_range,
        repository=source.clone.public,
        changes=best.changes if best.commit and best.changes else finding.changes,
        incomplete=finding.incomplete or (best.incomplete and not best.commit),
        steps=(*finding.steps, *steps),
        notes=(*finding.notes, *_notes(best, source)),
    )


def _notes(found: Finding, source: Source) -> Iterable[str]:
    if not found.result.answered:
        yield f"No commit is named. {found.reason}"
        return
    if not found.commit and not found.commit_range:
        yield "No commit is named: a dependency that came out between two of them may be the cause."
    elif found.result is Verdict.RANGE:
        suspects = counted(source.clone.count(*found.commit_range), "commit")
        unjudged = abbreviated(first_few(found.untested))
        yield f"The change is in one of {suspects}, as {unjudged} could not be judged."
    elif found.culprit not in (found.axis, None):
        yield f"That commit changes the dependencies, and the cause lies in {found.culprit}."
    yield from (note for note in found.notes if note.startswith("The branch"))


def _commits(source: Source, span: Span) -> tuple[str, str]:
    good, bad = (source.commit((end or "HEAD").strip()) for end in (span.good, span.bad))
    if good == bad:
        raise BadInput(f"The good and the bad end are both {good[:10]}. Give two different ones.")
    return good, bad


def _with_python(runner: Runner, machine: Machine, base: Cell, span: Span, search: Search) -> Cell:
    if not span.good:
        raise BadInput("A search between commits needs --good as well.")
    if search.scan:
        raise BadInput("--scan runs releases, not commits. Leave it out, or give releases as the ends.")
    case = base.case
    if base.image is None:
        cuda = [base.cuda]
        pinned = preflight.check_requirements(runner, case, [span.axis, *base.values], cuda)
        python = case.python or preflight.choose_python(runner, machine, case, pinned)
        preflight.check_python(runner, python)
        case = replace(case, python=python)
    return replace(base, case=case, as_of=None if isinstance(search.as_of, str) else search.as_of)
