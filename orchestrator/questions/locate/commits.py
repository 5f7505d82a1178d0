"""Locating a cause in a git history that has merges and release branches, one straight line at a time.

In a line, each commit is a parent of the next, so a boundary always lies between a commit and its parent.
A merge at the boundary is named only once its other parents have run. If one already behaves like the
merge, the search goes on into that branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.catalog.axis import ERA, Axis, commit_in
from orchestrator.catalog.git import Clone, Commit, repository_in, tag_of
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark, Verdict
from orchestrator.model.lock import moves
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.model.versions import as_version
from orchestrator.questions.core.cells import frozen, loosened
from orchestrator.questions.core.context import Context, Inquiry, Mode, until_consistent
from orchestrator.questions.core.investigation import Bisection, Cause, Commits, Investigation, Workaround
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.source import changes
from orchestrator.questions.locate.releases import Along, Search, first_bad_value
from orchestrator.search.boundary import trail

MOST_WITHOUT_WHEEL = 100
ABOUT_BRANCHES = (Message.BRANCH_ALWAYS_SO.code, Message.BRANCH_UNJUDGED.code)


@dataclass(frozen=True)
class PackageRepository:
    """A package's git repository, whose commits are values of the package's axis."""

    name: str
    clone: Clone
    subdirectory: str | None
    """None if the user did not say."""
    installed_from: str

    def commit(self, end: str) -> str:
        """Return the commit of a release, or of anything that git can name."""
        tag = None
        if as_version(end):
            folder = self.subdirectory or self.clone.project_folder(self.name, "HEAD")
            tag = tag_of(self.name, end, self.clone.tags(), folder)
        if commit := self.clone.resolve(f"refs/tags/{tag}" if tag else end):
            return commit
        if as_version(end):
            raise BadInput(
                f"{self.clone.public} has no tag for {self.name} {end}. Give --good and --bad as commits."
            )
        raise BadInput(f"{self.clone.public} has no commit, tag or branch called {end}.")

    def cell(self, base: Cell, commit: str) -> Cell:
        return self.axis(self.clone.line(commit, commit)).cell(base, 0)

    def axis(self, line: Sequence[Commit]) -> Axis:
        def folder(commit: Commit) -> str:
            return self.subdirectory or self.clone.project_folder(self.name, commit.id)

        # A project seldom moves inside its repository, so the commits between are asked only if it has.
        first, last = folder(line[0]), folder(line[-1])
        folders = [first] * len(line) if first == last else map(folder, line)
        eras = {}
        for commit, inside in zip(line, folders, strict=True):
            fragment = f"#subdirectory={inside}" if inside else ""
            eras[f"git+{self.installed_from}@{commit.id}{fragment}"] = commit.made + ERA
        return Axis(self.name, tuple(eras), eras=eras)


def open_repository(lab: Lab, base: Cell, name: str, repo: str | None) -> PackageRepository:
    """Fetch `repo`; or else the repository that is named by the release in `base`, or by the newest."""
    return PackageRepository(name, *lab.clone(repo or _declared(lab, base, name), base))


def _declared(lab: Lab, base: Cell, name: str) -> str:
    settings = {axis: value for axis, value in base.values.items() if axis not in base.packages}
    lines = [f"{name}=={base.values[name]}"] if name in base.values else []
    # Older wheels keep the capitals and dots of the name.
    spelt = "".join("?" if letter == "-" else f"[{letter}{letter.upper()}]" for letter in name)
    for line in (*lines, name) if lab.releases(name) else ():
        if lock := lab.resolve(replace(base, values=settings, frozen=(line,), as_of=None)).lock:
            files = lab.read(lock, [f"{spelt}-*.dist-info/METADATA"])
            if found := next(filter(None, map(repository_in, files.values())), None):
                return found
    raise BadInput(f"No metadata of {name} names its repository. Give it with --repo.")


@dataclass(frozen=True)
class CommitRange(Along):
    """The commits between a good and a bad one."""

    repository: PackageRepository
    base: Cell
    options: Search
    good: str
    bad: str

    @cached_property
    def is_fix(self) -> bool:
        """Whether the older end is the one that fails."""
        return self.repository.clone.fork(self.good, self.bad) == self.bad

    def locate(self, inquiry: Inquiry, failing: TrialResult | None) -> Planning[Cause]:
        end = self.commit_of(failing.cell) if failing else self.bad
        old, new = (end, self.good) if self.is_fix else (self.good, end)
        return _Walk(inquiry, self.repository, self.base, self.options, self.is_fix).bisect(old, new)

    def age(self, value: str) -> int:
        return self.repository.clone.count(self.bad if self.is_fix else self.good, value)

    def cell(self, commit: str) -> Cell:
        return self.repository.cell(self.base, commit)

    def commit_of(self, cell: Cell) -> str:
        return commit_in(cell.values[self.repository.name])

    def workaround(self, context: Context, found: Investigation) -> Planning[Workaround]:
        """No installer can be told of a range of commits."""
        yield from ()
        return Workaround()


def down_to_commit(context: Context, found: Investigation, options: Search) -> Planning[Investigation]:
    """Go on from two releases to the commit. Whatever goes wrong here, the answer about releases stands."""
    lead = found.lead
    if lead.other_culprit:
        return found.with_lead(lead.noted(Message.OTHER_CULPRIT_NO_COMMIT(culprit=lead.other_culprit.name)))
    try:
        return (yield from until_consistent(lambda: _down_to_commit(context, found, options)))
    except (BadInput, Uninstallable) as problem:
        return found.with_lead(lead.noted(Message.NO_COMMIT_SOUGHT(problem=problem)))
    except Trouble as trouble:
        return found.with_lead(replace(lead, incomplete=True).noted(Message.NO_COMMIT_FOUND(problem=trouble)))


def following(context: Context, found: Investigation, phase: Phase | None = None) -> Inquiry:
    """Return an inquiry that follows the main failure of a bisection further."""
    assert found.lead.search
    symptom, whole = found.lead.search.conclusion.symptom, found.whole
    return Inquiry(context, symptom, whole, (symptom.check,) if symptom.check else (), phase=phase)


def _down_to_commit(context: Context, found: Investigation, options: Search) -> Planning[Investigation]:
    lead, search = found.lead, found.lead.search
    assert search
    name, (old, new) = search.bisection.axis.name, search.boundary
    passing, lock = (run.lock for run in lead.pairs[0])
    base = replace(search.bisection.base, as_of=lock.as_of)
    # Held still, only the commit differs, and no bound can object to the version that a checkout gives
    # itself. But where the two releases have different dependencies, so will the commits between.
    bases = [frozen(base, lock.distributions), loosened(base, lock)]
    if any(move.name != name for move in moves(passing, lock)):
        bases.reverse()
    options = replace(options, fix=False, scan=False, as_of="today" if lock.as_of else options.as_of)
    repository = open_repository(context.lab, base.at(name, new), name, options.repo)
    # The nightlies of torch may have narrowed it down already.
    ends = [repository.commit(end) for end in (lead.commits and lead.commits.between) or (old, new)]
    attempts: list[tuple[Cause, Commits]] = []
    for cell in bases:
        inquiry = following(context, found, Phase.COMMITS)
        cause = yield from _Walk(inquiry, repository, cell, options, search.is_fix).bisect(*ends)
        yield from inquiry.insist_on(cause)
        attempts.append((cause, commits := cause.commits or Commits()))
        other_dependencies_may_help = any(inquiry.mark(result) is Mark.UNKNOWN for result in inquiry.results)
        if commits.commit or cause.incomplete or not other_dependencies_may_help:
            break
    best, commits = min(
        attempts, key=lambda tried: (not tried[1].commit, not tried[1].between, len(tried[0].untested))
    )
    notes = (
        *_caveats(best, commits, repository),
        *(note for note in best.notes if note.code in ABOUT_BRANCHES),
    )
    lead = replace(
        lead, commits=commits, incomplete=lead.incomplete or (best.incomplete and not commits.commit)
    )
    changed = changes(context, best.symptoms[0], best.pairs[0]) if commits.commit else ()
    return replace(found.with_lead(lead.noted(*notes)), changes=changed or found.changes)


def _caveats(cause: Cause, commits: Commits, repository: PackageRepository) -> Iterator[Note]:
    if not cause.answered:
        yield Message.NO_COMMIT_NAMED(why=cause.reason)
    elif not commits.commit and not commits.between:
        yield Message.DEPENDENCY_BETWEEN_COMMITS()
    elif cause.result is Verdict.RANGE:
        yield Message.COMMIT_RANGE(count=repository.clone.count(*commits.between), untested=cause.untested)
    elif cause.other_culprit:
        yield Message.COMMIT_MOVES_DEPENDENCY(culprit=cause.other_culprit.name)


@dataclass(frozen=True)
class _Walk:
    inquiry: Inquiry
    repository: PackageRepository
    base: Cell
    options: Search
    fixing: bool
    """Whether the older end fails and the newer passes."""

    def bisect(self, old: str, new: str) -> Planning[Cause]:
        clone = self.repository.clone
        fork = clone.fork(old, new)
        if not fork or fork == new:
            how = "comes before" if fork else "shares no history with"
            raise BadInput(f"In {clone.public}, {new[:10]} {how} {old[:10]}.")
        found = yield from self._along(fork, new)
        symptom = found.symptoms[0]
        learnt = replace(self, inquiry=replace(self.inquiry, symptom=symptom)) if symptom.error else self
        if fork != old and not found.answered and self._all_changed(found, fork, new):
            return (yield from learnt._on_release_branch(found, fork, old))
        return (yield from learnt._descend(found))

    def _along(self, ancestor: str, tip: str) -> Planning[Cause]:
        clone = self.repository.clone
        line = clone.line(ancestor, tip)
        axis = self.repository.axis(line)
        self.inquiry.context.tell(
            Message.BISECTING_COMMITS(name=axis.name, old=ancestor, new=tip, count=len(line))
        )
        good, bad = (len(line) - 1, 0) if self.fixing else (0, len(line) - 1)
        found = yield from self._first_bad(Bisection(self.base, axis, good, bad, clone))
        return replace(found, commits=Commits(clone.public))

    def _first_bad(self, bisection: Bisection) -> Planning[Cause]:
        """Search a line. Incremental builds may miss a header or keep a deleted file, so they only guide it."""
        if not self.base.case.builds_commits:
            narrowed = self._with_wheel(bisection)
            found = yield from first_bad_value(self.inquiry, narrowed, self.options)
            if narrowed.bad == bisection.bad or found.result is not Verdict.NOT_REPRODUCED:
                return found
            # A commit before the bad end cannot pass in its name.
            return (yield from first_bad_value(self.inquiry, bisection, self.options))
        context = self.inquiry.context
        listed = len(context.steps)
        quick = replace(bisection, base=_built(self.base, incremental=True))
        found = yield from first_bad_value(self.inquiry, quick, self.options, slots=1)
        if (yield from self._holds_from_scratch(found)):
            return found
        context.tell(Message.STALE_BUILD())
        del context.steps[listed:]
        return (yield from first_bad_value(self.inquiry, bisection, self.options, slots=1))

    def _with_wheel(self, bisection: Bisection) -> Bisection:
        """Move the bad end in to a commit that has a wheel. A release branch often has none, nor the newest commit."""
        if not self.base.case.commits or bisection.good is None:
            return bisection
        lab = self.inquiry.context.lab
        inwards = range(bisection.bad, bisection.good, 1 if self.fixing else -1)
        usable = (
            index
            for index in inwards[:MOST_WITHOUT_WHEEL]
            if not lab.resolve(bisection.axis.cell(self.base, index)).is_uninstallable
        )
        return replace(bisection, bad=next(usable, bisection.bad))

    def _holds_from_scratch(self, found: Cause) -> Planning[bool]:
        """Return whether the boundary, or the ends if there is none, behave the same when built from nothing."""
        assert found.search
        search, bisection = found.search, found.search.bisection
        inquiry = replace(self.inquiry, symptom=search.conclusion.symptom)
        for index in search.conclusion.pair or search.conclusion.proofs.keys() & {
            bisection.good,
            bisection.bad,
        }:
            run = search.proof(index)
            if run.probe.outcome.measured:
                mark, cell = inquiry.mark(run), _built(run.cell, incremental=False)
                again = yield from inquiry.try_for(
                    mark, bisection.value(index), cell, Phase.CONFIRM, flaky=inquiry.mode is Mode.NOISY
                )
                if inquiry.mark(again) is not mark:
                    return False
        return True

    def _descend(self, found: Cause) -> Planning[Cause]:
        assert found.search
        # Under eras, a dependency can move with the date alone, and no commit is to blame for that.
        by_date = found.search.conclusion.policy == "era" and (found.other_culprit or not found.culprits)
        if not found.answered or by_date:
            return found
        clone, (before, after) = self.repository.clone, found.search.boundary
        line = clone.line(before, after)
        unjudged = []
        for parent in (parent for parent in line[-1].parents if parent != line[-2].id):
            if (fork := clone.fork(before, parent)) == parent:
                continue
            if not fork:
                unjudged.append(parent)
                continue
            branch = yield from self._along(fork, parent)
            found = replace(found, incomplete=found.incomplete or branch.incomplete)
            if branch.answered:
                return (yield from self._descend(replace(branch, incomplete=found.incomplete)))
            if self._all_changed(branch, fork, parent):
                found = found.noted(Message.BRANCH_ALWAYS_SO(merge=after, fork=fork))
            elif _marks(branch, parent) != {Mark.BAD if self.fixing else Mark.GOOD}:
                unjudged.append(parent)
        if found.result is Verdict.FOUND and not unjudged:
            return replace(found, commits=Commits(clone.public, after, clone.title(after)))
        return replace(
            found.noted(*(Message.BRANCH_UNJUDGED(merge=after, tip=tip) for tip in unjudged)),
            result=Verdict.RANGE,
            culprits=tuple(
                replace(traced, culprit=replace(traced.culprit, first_bad=None)) for traced in found.culprits
            ),
            untested=(*found.untested, *unjudged),
            commits=Commits(clone.public, between=(before, after)),
        )

    def _on_release_branch(self, found: Cause, fork: str, old: str) -> Planning[Cause]:
        """Search the branch of the older end, which has a commit that the newer end never got."""
        other = replace(self, fixing=not self.fixing)
        branch = yield from other._descend((yield from other._along(fork, old)))
        detail, commits = branch.reason, branch.commits or Commits()
        if branch.answered:
            which = (
                Message.TITLED_COMMIT(commit=commits.commit, title=commits.title)
                if commits.commit
                else Message.SOME_COMMIT()
            )
            detail = (Message.BROKEN_ON_BRANCH if self.fixing else Message.FIXED_ON_BRANCH)(
                which=which, old=old
            )
        return replace(
            found,
            reason=(Message.PASSES_AT_FORK if self.fixing else Message.FAILS_AT_FORK)(
                fork=fork, detail=detail
            ),
        )

    def _all_changed(self, found: Cause, *commits: str) -> bool:
        return all(_marks(found, commit) == {Mark.GOOD if self.fixing else Mark.BAD} for commit in commits)


def _built(cell: Cell, *, incremental: bool) -> Cell:
    sources = {name: replace(source, incremental=incremental) for name, source in cell.case.commits.items()}
    return replace(cell, case=replace(cell.case, commits=sources))


def _marks(cause: Cause, commit: str) -> set[Mark]:
    """Return what the runs of one commit showed, leaving out those that could not be judged."""
    assert cause.search
    search = cause.search
    marks = trail(search.problem, search.evidence, search.conclusion)
    return {mark for ask, mark in marks.items() if search.bisection.value(ask.index) == commit} - {
        Mark.UNKNOWN
    }
