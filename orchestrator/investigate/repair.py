"""What is the smallest change to a bad environment that makes it pass?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from packaging.requirements import Requirement

from orchestrator.investigate.context import Context
from orchestrator.investigate.culprit_release import Traced
from orchestrator.investigate.failures import Explanation, is_mended
from orchestrator.investigate.inquiry import Inquiry, whole_trial
from orchestrator.investigate.mix_search import MixSearch
from orchestrator.investigate.mixed_locks import VARIABLE, Mixes
from orchestrator.investigate.pinning import loosened, value_of
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.which_packages import Blamed
from orchestrator.model.cell import Cell
from orchestrator.model.lock import Lock, moves
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import pin
from orchestrator.model.versions import as_version
from orchestrator.search.minimise import grow

MOST_CHOICES = 8
"""A failure that needs several culprits goes away with any one of them. This many such choices are tried."""


@dataclass(frozen=True)
class Repair:
    constraints: tuple[str, ...]
    """These are all the pins, for a constraints file."""
    pins: tuple[str, ...]
    """These are the pins of packages that the bad environment has."""
    actions: tuple[Remark, ...]
    """A constraints file cannot say these, such as removing a package."""
    remarks: tuple[Remark, ...]


def candidates(context: Context, mixes: Mixes, answers: Sequence[Blamed]) -> list[Cell]:
    """Return the bad environment with one culprit of each cause moved back, those that change least first."""
    runner, bad = context.runner, mixes.locks[1]
    found = []
    for choice in islice(product(*(answer.traced for answer in answers)), MOST_CHOICES):
        passing = _farthest_back(choice)
        # The resolver may refuse the nearest releases, but the good environment's own are known to install.
        for cell in (_moved_back(mixes, passing), _moved_back(mixes, dict.fromkeys(passing))):
            plan = runner.plan(cell)
            if plan.lock and not plan.refusal:
                # Of two that change as much, a constraints file can say the one that only pins.
                moved = moves(bad, plan.lock)
                found.append(((len(moved), any(not (one.before and one.after) for one in moved)), cell))
                break
    return [cell for _, cell in sorted(found, key=lambda one: one[0])]


def repair(context: Context, mixes: Mixes, explanation: Explanation[Blamed]) -> Planning[Repair | None]:
    known = (*explanation.failures, *explanation.obstacles)
    culprits = [traced.culprit.name for one in known if one.answer for traced in one.answer.traced]
    if explanation.way_out:
        return _described(mixes, explanation.way_out)

    context.tell(Remark(Topic.PUTTING_MORE_BACK))
    lead = next(one.symptoms[0] for one in known if one.answered)
    inquiry, everything = Inquiry(context, lead, explanation.ends.whole), mixes.differences.keys()
    passing: dict[frozenset[str], TrialResult] = {}

    def enough(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        cells = [mixes.cell(everything - mixes.close_backwards(undone)) for undone in batch]
        results = yield from inquiry.run(
            [("way out", whole_trial(cell, inquiry.whole)) for cell in cells], "way out"
        )
        for undone, result in zip(batch, results, strict=True):
            if is_mended(context, explanation.ends, known, result.observation) and inquiry.passes(result):
                passing[undone] = result
        return [undone in passing for undone in batch]

    search = MixSearch(inquiry, mixes)
    order = [name for name in dict.fromkeys([*culprits, *search.guessed()]) if name in everything]
    undone = yield from grow(order, enough, search.slots)
    if not (yield from enough([undone]))[0]:
        return None
    return _described(mixes, passing[undone], undone.difference(culprits))


def _farthest_back(choice: Iterable[Traced]) -> dict[str, str | None]:
    """Return the release to use of each culprit. None means its value in the good environment."""
    passing: dict[str, str | None] = {}
    for traced in choice:
        name, good, bad = (
            traced.culprit.name,
            *map(as_version, (traced.culprit.good or "", traced.culprit.bad or "")),
        )
        values = [as_version(value or "") for value in (traced.passing, passing.get(name, traced.passing))]
        versions = [version for version in values if version]
        farthest = max if good and bad and bad < good else min
        passing[name] = str(farthest(versions)) if len(versions) == len(values) else None
    return passing


def _moved_back(mixes: Mixes, passing: Mapping[str, str | None]) -> Cell:
    everything = mixes.differences.keys()
    releases = {name: value for name, value in passing.items() if value and mixes.locks[1].get(name)}
    mix = everything - mixes.close_backwards(everything & (passing.keys() - releases.keys()))
    cell = loosened(mixes.cell(mix), mixes.lock(mix)) if releases else mixes.cell(mix)
    for name, value in releases.items():
        cell = cell.at(name, value)
    return cell


def _described(mixes: Mixes, mended: TrialResult, beyond: frozenset[str] = frozenset()) -> Repair:
    bad, lock = mixes.locks[1], mended.probe.lock
    assert lock
    constraints, pins, actions = _package_changes(bad, lock)
    for name, difference in mixes.differences.items():
        variable = name.removeprefix(VARIABLE)
        if variable != name and (value := mended.cell.variables.get(variable)) != difference.bad:
            actions.append(Remark(Topic.UNSET if value is None else Topic.SET, name=variable, value=value))
    case = mixes.cells[1].case
    remarks = [Remark(Topic.ANOTHER_PROBLEM, names=beyond)] if beyond else []
    remarks += _forbidden((*case.requirements, *case.constraints), bad, lock)
    return Repair(tuple(constraints), tuple(pins), tuple(actions), tuple(remarks))


def _forbidden(lines: Iterable[str], bad: Lock, mended: Lock) -> Iterator[Remark]:
    """Name each of the user's own requirements that the way out goes against."""
    for line in lines:
        name = name_of(line) or ""
        before, after = (as_version(lock.versions.get(name, "")) for lock in (bad, mended))
        if before and after:
            bounds = Requirement(line).specifier
            if bounds.contains(before, prereleases=True) and not bounds.contains(after, prereleases=True):
                yield Remark(Topic.FORBIDDEN, line=line, name=name, version=after)


def _package_changes(bad: Lock, mended: Lock) -> tuple[list[str], list[str], list[Remark]]:
    constraints, pins, actions = [], [], []
    for move in moves(bad, mended):
        dist, before = mended.get(move.name), bad.get(move.name)
        if move.name in ("python", "image", "cuda"):
            actions += [Remark(Topic.USE, name=move.name, value=move.after)] if move.after else []
        elif not dist:
            actions += [Remark(Topic.REMOVE, name=move.name)] if before else []
        elif dist.kind == "git":
            constraints.append(f"{dist.name} @ {dist.url}")
            pins.append(constraints[-1])
        elif value_of(dist) != dist.version or (before and before.version == dist.version):
            actions.append(Remark(Topic.INSTALL, what=dist.filename or dist.name))
        else:
            constraints.append(pin(dist.name, dist.version, [before.version] if before else []))
            if before:
                pins.append(constraints[-1])
            else:
                # A constraint installs nothing.
                actions.append(Remark(Topic.INSTALL, what=constraints[-1]))
    return constraints, pins, actions
