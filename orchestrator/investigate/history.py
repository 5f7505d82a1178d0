"""This bisects a history that has merges and release branches, one straight line at a time.

In a line, each commit is a parent of the next, so a boundary always lies between a commit and its parent.
A merge at the boundary is named only once its other parents have run. If one already behaves like the
merge, the search goes on into that branch.
"""

from dataclasses import dataclass, replace

from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import PackageRepository
from orchestrator.investigate.trials import Planning
from orchestrator.investigate.which_release import Bisected, Descent, which_release
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Mark, Verdict


@dataclass(frozen=True)
class History:
    inquiry: Inquiry
    repository: PackageRepository
    base: Cell
    search: Search
    fixing: bool
    """Whether the older end fails and the newer passes."""

    def bisect(self, old: str, new: str, *, stop_at_suite: bool = False) -> Planning[Bisected]:
        clone = self.repository.clone
        fork = clone.fork(old, new)
        if not fork or fork == new:
            how = "comes before" if fork else "shares no history with"
            raise BadInput(f"In {clone.public}, {new[:10]} {how} {old[:10]}.")
        found = yield from self._along(fork, new, stop_at_suite=stop_at_suite)
        symptom = found.conclusion.symptom
        learnt = replace(self, inquiry=replace(self.inquiry, symptom=symptom)) if symptom.error else self
        if fork != old and not found.result.answered and self._all_changed(found, fork, new):
            return (yield from learnt._on_release_branch(found, fork, old))
        return (yield from learnt._descend(found))

    def _along(self, ancestor: str, tip: str, *, stop_at_suite: bool = False) -> Planning[Bisected]:
        line = self.repository.clone.line(ancestor, tip)
        axis = self.repository.axis(line)
        starting = Remark(Topic.BISECTING_COMMITS, name=axis.name, old=ancestor, new=tip, count=len(line))
        self.inquiry.context.tell(starting)
        good, bad = (len(line) - 1, 0) if self.fixing else (0, len(line) - 1)
        bisection = Bisection(self.base, axis, good, bad, self.repository.clone)
        return which_release(self.inquiry, bisection, self.search, stop_at_suite=stop_at_suite)

    def _descend(self, found: Bisected, *, incomplete: bool = False) -> Planning[Bisected]:
        # Under eras, a dependency can move with the date alone, and no commit is to blame for that.
        by_date = found.conclusion.policy == "era" and found.crossing.culprit != self.repository.name
        if not found.result.answered or by_date:
            return replace(found, descent=Descent(incomplete=incomplete))
        clone, (before, after) = self.repository.clone, found.boundary
        line = clone.line(before, after)
        unjudged, remarks = [], []
        for parent in (one for one in line[-1].parents if one != line[-2].id):
            if (fork := clone.fork(before, parent)) == parent:
                continue
            if not fork:
                unjudged.append(parent)
                continue
            branch = yield from self._along(fork, parent)
            incomplete |= branch.incomplete
            if branch.result.answered:
                return (yield from self._descend(branch, incomplete=incomplete))
            if self._all_changed(branch, fork, parent):
                remarks.append(Remark(Topic.BRANCH_ALWAYS_SO, merge=after, fork=fork))
            elif branch.marks(parent) != {self._marks[0]}:
                unjudged.append(parent)
        remarks += [Remark(Topic.BRANCH_UNJUDGED, merge=after, tip=tip) for tip in unjudged]
        descent = Descent(unjudged=tuple(unjudged), remarks=tuple(remarks), incomplete=incomplete)
        if found.result is Verdict.FOUND and not unjudged:
            return replace(found, descent=replace(descent, commit=after, title=clone.title(after)))
        return replace(found, descent=replace(descent, between=(before, after)))

    def _on_release_branch(self, found: Bisected, fork: str, old: str) -> Planning[Bisected]:
        """Search the branch of the older end, which has a commit that the newer end never got."""
        other = replace(self, fixing=not self.fixing)
        branch = yield from other._descend((yield from other._along(fork, old)))
        if not branch.result.answered:
            detail = Remark(Topic.SEARCH_FAILED, search=branch)
        else:
            commit, title = branch.descent.commit, branch.descent.title
            which = Remark(Topic.TITLED_COMMIT if commit else Topic.SOME_COMMIT, commit=commit, title=title)
            detail = Remark(
                Topic.BROKEN_ON_BRANCH if self.fixing else Topic.FIXED_ON_BRANCH, which=which, old=old
            )
        reason = Remark(
            Topic.PASSES_AT_FORK if self.fixing else Topic.FAILS_AT_FORK, fork=fork, detail=detail
        )
        return replace(found, descent=Descent(reason=reason))

    @property
    def _marks(self) -> tuple[Mark, Mark]:
        """Return the marks before and after the change."""
        return (Mark.BAD, Mark.GOOD) if self.fixing else (Mark.GOOD, Mark.BAD)

    def _all_changed(self, found: Bisected, *commits: str) -> bool:
        return all(found.marks(commit) == {self._marks[1]} for commit in commits)
