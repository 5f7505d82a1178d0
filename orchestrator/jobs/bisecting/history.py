"""Bisecting a history that has merges and release branches, one straight line at a time.

In a line, each commit is a parent of the next, so a boundary always lies between a commit and its parent.
A merge at the boundary is named only once its other parents have run; if one already behaves like the
merge, the search goes on into that branch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.catalog.clone import Commit
from orchestrator.jobs.bisecting.bisection import Bisection, Search, conduct
from orchestrator.jobs.bisecting.mixes import same_failure
from orchestrator.jobs.bisecting.source import Source, commit_in
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Finding, Mark, Step, Verdict
from orchestrator.model.machine import Machine
from orchestrator.model.phrases import counted
from orchestrator.model.signature import Signature
from orchestrator.report.wording import abbreviated
from orchestrator.runner.runner import Runner


@dataclass(frozen=True)
class History:
    runner: Runner
    machine: Machine
    source: Source
    base: Cell
    search: Search
    fixing: bool
    """Whether the older end fails and the newer passes."""
    target: Signature | None = None

    def bisect(self, old: str, new: str) -> Finding:
        """Its values are commits. It has a `commit`, a `commit_range`, or a reason."""
        fork = self.source.clone.fork(old, new)
        if not fork or fork == new:
            how = "comes before" if fork else "shares no history with"
            raise BadInput(f"In {self.source.clone.public}, {new[:10]} {how} {old[:10]}.")
        finding = self._along(fork, new)
        if fork != old and not finding.result.answered and self._all_changed(finding, fork, new):
            return self._on_release_branch(finding, fork, old)
        return replace(self, target=self.target or finding.signature)._descend(finding)

    def _along(self, ancestor: str, tip: str) -> Finding:
        line = self.source.clone.line(ancestor, tip)
        axis = self.source.axis(line)
        self.runner.note(
            f"Bisecting {axis.name} from {ancestor[:10]} to {tip[:10]}: {counted(len(line), 'commit')} in a line."
        )
        good, bad = (len(line) - 1, 0) if self.fixing else (0, len(line) - 1)
        finding = conduct(self.runner, Bisection(self.base, axis, good, bad, self.machine), self.search)
        finding = _in_commits(finding)
        expect = self.base.case.expect
        if self.target and finding.signature and not same_failure(finding.signature, self.target, expect):
            steps = [
                replace(step, mark=Mark.UNKNOWN) if step.mark is Mark.BAD else step for step in finding.steps
            ]
            reason = f"{line[bad].id} fails in another way: {finding.signature.text}"
            return replace(finding, result=Verdict.INCONCLUSIVE, reason=reason, steps=tuple(steps))
        return finding

    def _descend(self, finding: Finding) -> Finding:
        # Under eras, a dependency can move with the date alone, and no commit is to blame for that.
        if not finding.result.answered or (finding.policy == "era" and finding.culprit != finding.axis):
            return finding
        before, after = self._boundary(finding)
        clone, unjudged = self.source.clone, []
        line = clone.line(before, after)
        for parent in _merged_in(line):
            if (fork := clone.fork(before, parent)) == parent:
                continue
            if not fork:
                unjudged.append(parent)
                continue
            branch = self._along(fork, parent)
            finding = replace(
                finding,
                steps=finding.steps + branch.steps,
                incomplete=finding.incomplete or branch.incomplete,
            )
            if branch.result.answered:
                return self._descend(replace(branch, steps=finding.steps, incomplete=finding.incomplete))
            if self._all_changed(branch, fork, parent):
                note = f"The branch that {after[:10]} merges has behaved so ever since it forked, at {fork[:10]}."
                finding = finding.noted(note)
            elif _marks(branch.steps, parent) != {self._marks[0]}:
                unjudged.append(parent)
        if finding.result is Verdict.FOUND and not unjudged:
            return replace(finding, commit=after, commit_title=clone.title(after))
        notes = [
            f"The branch that {after[:10]} merges could not be judged, up to {one[:10]}." for one in unjudged
        ]
        return replace(
            finding,
            result=Verdict.RANGE,
            untested=(*finding.untested, *unjudged),
            commit_range=(before, after),
            notes=(*finding.notes, *notes),
        )

    def _on_release_branch(self, finding: Finding, fork: str, old: str) -> Finding:
        """The older end is the odd one out: it has a commit that the newer never got."""
        other = replace(self, fixing=not self.fixing, target=self.target or finding.signature)
        branch = other._descend(other._along(fork, old))
        does, did = ("passes", "broke") if self.fixing else ("fails", "fixed")
        which = f"{branch.commit[:10]} ({branch.commit_title})" if branch.commit else "a commit"
        reason = (
            f"It already {does} at {fork[:10]}, where the two ends part. "
            f"What {did} it is {which}, on the branch of {old[:10]}."
        )
        if not branch.result.answered:
            reason = f"It already {does} at {fork[:10]}, where the two ends part. {branch.reason}"
        return replace(finding, reason=reason, steps=finding.steps + branch.steps, notes=())

    @property
    def _marks(self) -> tuple[Mark, Mark]:
        """Before and after the change."""
        return (Mark.BAD, Mark.GOOD) if self.fixing else (Mark.GOOD, Mark.BAD)

    def _all_changed(self, finding: Finding, *commits: str) -> bool:
        return all(_marks(finding.steps, commit) == {self._marks[1]} for commit in commits)

    def _boundary(self, finding: Finding) -> tuple[str, str]:
        before, after = (
            (finding.last_bad, finding.first_fixed) if self.fixing else (finding.last_good, finding.first_bad)
        )
        assert before and after
        return before, after


def _merged_in(line: Sequence[Commit]) -> list[str]:
    """The parents of a line's last commit that are not on it."""
    return [parent for parent in line[-1].parents if parent != line[-2].id]


def _marks(steps: Sequence[Step], commit: str) -> set[Mark]:
    return {step.mark for step in steps if step.value == commit} - {Mark.UNKNOWN}


def _in_commits(finding: Finding) -> Finding:
    """Addresses into our clone mean nothing to anyone else."""

    def commit(value: str | None) -> str | None:
        return value and commit_in(value)

    return replace(
        finding,
        last_good=commit(finding.last_good),
        first_bad=commit(finding.first_bad),
        last_bad=commit(finding.last_bad),
        first_fixed=commit(finding.first_fixed),
        untested=tuple(map(commit_in, finding.untested)),
        values=tuple(map(commit_in, finding.values)),
        steps=tuple(replace(step, value=commit_in(step.value)) for step in finding.steps),
        stretches=tuple(
            replace(one, first=commit_in(one.first), last=commit_in(one.last), text=abbreviated(one.text))
            for one in finding.stretches
        ),
        reason=abbreviated(finding.reason),
        # A scan is of releases.
        notes=tuple(abbreviated(note) for note in finding.notes if "--scan" not in note),
    )
