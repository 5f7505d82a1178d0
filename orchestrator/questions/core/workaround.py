"""What to install instead: a range of one package's releases, or pins for the bad environment."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, product

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.model.cell import TOOL, VARIABLE, Cell
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark
from orchestrator.model.lock import Lock, Move, moves
from orchestrator.model.observation import Observation, Symptom, signature_of
from orchestrator.model.oracle import judge, symptoms_of
from orchestrator.model.phrases import listed
from orchestrator.model.requirement import name_of
from orchestrator.model.specifiers import admits, pin, specifier
from orchestrator.model.trial import Phase, Planning, TrialResult
from orchestrator.model.versions import as_version, is_version
from orchestrator.questions.core.cells import loosened, releases_in, value_of
from orchestrator.questions.core.context import Context, Inquiry, Mode
from orchestrator.questions.core.investigation import Bisection, Cause, Investigation, Traced, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.mixes import Mixes
from orchestrator.search.minimise import grow

MOST_CHOICES = 8
"""A failure that needs several culprits goes away with any one of them. This many such choices are tried."""


def is_flaky(context: Context, symptom: Symptom) -> bool:
    return context.mode(symptom.check) is Mode.NOISY


def is_mended(context: Context, found: Investigation, seen: Observation) -> bool:
    """Return whether a run passes every check that has an answer, and has no failure that is not known."""
    steady = (
        symptom for cause in found.answers for symptom in cause.symptoms if not is_flaky(context, symptom)
    )
    passes = all(judge(symptom, seen).mark is Mark.GOOD for symptom in steady)
    return seen.outcome.measured and passes and not left_over(context, found, seen)


def left_over(context: Context, found: Investigation, seen: Observation) -> list[Symptom]:
    """Return the failures of a run that a way out must not have. Flaky and unexplained checks are let through."""
    assert found.ends
    excused = {symptom.check for cause in found.causes if not cause.answered for symptom in cause.symptoms}
    excused.update(found.already_failing)
    shown = found.ends.new_in(seen)
    return [symptom for symptom in shown if symptom.check not in excused and not is_flaky(context, symptom)]


def put_back(
    order: Sequence[str], passing: Callable[[frozenset[str]], Planning[TrialResult | None]]
) -> Planning[tuple[frozenset[str], TrialResult | None]]:
    """Return as few of these names as have to go back for everything to pass, and the run that shows it."""

    def enough(batch: Sequence[frozenset[str]]) -> Planning[list[bool]]:
        return [(yield from passing(batch[0])) is not None]

    needed = yield from grow(order, enough)
    return needed, (yield from passing(needed))


# A range, after a bisection


def as_range(context: Context, found: Investigation) -> Planning[Workaround]:
    """Return the ranges of the bisected package that avoid the main failure, and any others of a suite."""
    lead, search = found.causes[0], found.causes[0].search
    assert search
    base, name, conclusion = search.bisection.base, search.bisection.axis.name, search.conclusion
    if name not in base.at(name, "").packages | base.at(name, "").tools or not all(
        map(as_version, search.boundary)
    ):
        return Workaround()
    inquiry = Inquiry(context, conclusion.symptom, found.whole)
    is_suite = bool(found.ends and found.ends.is_suite)

    def passes(label: str, cell: Cell, repeat: int = 0) -> Planning[bool]:
        result = yield from inquiry.run(label, cell, Phase.WAY_OUT, repeat)
        return inquiry.passes(result) and (not is_suite or is_mended(context, found, result.observation))

    ways: dict[str, tuple[str, ...]] = {}
    if (other := _without_other_culprit(inquiry, lead)) and (yield from passes("way out", other[1])):
        ways[other[0]] = ()
    edge: Cause | None = lead
    if is_suite:
        at_mended = (
            cause
            for cause in found.answers
            if cause.good and found.mended and cause.good.cell == found.mended.cell
        )
        edge = next(at_mended, None)
    # Each of these is a passing run, with the failing version beside it.
    starts = [(edge.good, _failing_value(edge))] if edge and edge.good else []
    if not search.is_fix and conclusion.first_fixed is not None and lead.first_fixed and lead.last_bad:
        proof = search.proof(conclusion.first_fixed)
        if not is_suite or (yield from passes(lead.first_fixed, proof.cell, 1)):
            starts.append((proof, lead.last_bad))
    notes, doubts = list[Note](), list[Note]()
    for passing, failing in starts:
        cell = passing.cell
        if conclusion.symptom.build and passing.observation.failures:
            notes.append(Message.BUILDS_BUT_FAILS(label=cell.label, error=passing.probe.summary))
            continue
        needs_era = bool(cell.as_of) and not base.as_of
        needs_era = needs_era and not (yield from passes("today", replace(cell, as_of=None)))
        if base.as_of or needs_era:
            notes.append(Message.NEEDS_ITS_ERA(name=name, value=cell.values[name], as_of=cell.as_of))
        way, not_run, about = _range_from(context, search.bisection, passing, failing, needs_era=needs_era)
        ways[way] = not_run
        doubts += about
    if ways and name.startswith(TOOL):
        doubts.append(Message.HOW_TO_PIN_TOOLS(pins=list(ways)[:1]))
    if not ways and not notes:
        notes.append(Message.NO_COMMON_WAY_OUT(name=name))
    avoided = [
        _also_avoids([f"{name} {_failing_value(obstacle)}"], obstacle)
        for obstacle in found.obstacles
        if obstacle.answered
    ]
    return Workaround(
        tuple(ways),
        next(iter(ways), None),
        not_run={way: values for way, values in ways.items() if values},
        notes=(*avoided, *notes, *doubts),
    )


def _failing_value(cause: Cause) -> str:
    return cause.first_bad or cause.last_bad or ""


def _also_avoids(releases: Sequence[str], obstacle: Cause) -> Note:
    return Message.ALSO_AVOIDS(releases=releases, error=signature_of(obstacle.symptoms).quote)


def _without_other_culprit(inquiry: Inquiry, cause: Cause) -> tuple[str, Cell] | None:
    """Return a pin and the failing lock with it, if another package did it and the rest allow that pin."""
    other = cause.other_culprit
    if not other or inquiry.mode is Mode.NOISY:
        return None
    mixes = Mixes(inquiry.context, *cause.pairs[0])
    dist, rest = mixes.locks[0].get(other.name), mixes.differences.keys() - {other.name}
    if dist and mixes.close(rest) == rest and not mixes.needs_a_build(rest):
        return pin(dist.name, dist.version, [mixes.locks[1].versions.get(dist.name, "")]), mixes.cell(rest)
    return None


def _range_from(
    context: Context, bisection: Bisection, passing: TrialResult, failing: str, *, needs_era: bool
) -> tuple[str, tuple[str, ...], tuple[Note, ...]]:
    """Return the range that starts at a passing release and leads away from a failing one.

    It stops short of any release that failed. With it come the releases in it that never ran, and doubts about them.
    """
    axis = bisection.axis
    name, value = axis.name.removeprefix(TOOL), passing.cell.values[axis.name]
    if value in axis.yanked:
        return pin(name, value, [failing]), (), ()
    start, stop = axis.values.index(value), axis.values.index(failing)
    upwards = start > stop
    values = axis.values[start:] if upwards else axis.values[start::-1]
    passes = _passes(context, bisection, passing, needs_era)
    if (
        seen := next((at for at, other in enumerate(values) if passes.get(other) is False), None)
    ) is not None:
        values = values[: max((at for at in range(seen) if values[at] in passes), default=0) + 1]
    is_closed = seen is not None
    requirement = name + specifier(
        {value, values[-1]} if is_closed else [value],
        {
            failing,
            *(
                other
                for other, passed in passes.items()
                if not passed and other != value and is_version(other)
            ),
        },
        floor=upwards or is_closed,
        cap=not upwards or is_closed,
        below=failing if stop - start == 1 and not (is_closed and len(values) == 1) else None,
    )
    values = tuple(other for other in values if admits(requirement.removeprefix(name), other))
    not_run = sorted(
        (release for release in values if release not in passes and release not in axis.yanked), key=Version
    )
    notes = _doubts(
        bisection, requirement, not_run, failing, [release for release in values if release in passes]
    )
    return requirement, tuple(not_run), notes


def _passes(context: Context, bisection: Bisection, passing: TrialResult, needs_era: bool) -> dict[str, bool]:
    """Return whether each release that ran did as well as the passing one. The advised dependencies count first."""
    name, runs_there = bisection.axis.name, context.by_environment[passing.environment].values()
    excused = {check for result in runs_there for check in result.observation.failures}
    base, comes_and_goes = replace(bisection.base, as_of=None), cache(context.comes_and_goes)
    runs: dict[bool, dict[str, bool]] = defaultdict(dict)
    for result in context.results:
        value, seen = result.cell.values.get(name, ""), result.observation
        if (seen.outcome.measured or seen.failed_build) and replace(result.cell, as_of=None) == base.at(
            name, value
        ):
            shown = (symptom for symptom in symptoms_of(seen) if symptom.check not in excused)
            failed = not all(is_flaky(context, symptom) and comes_and_goes(symptom) for symptom in shown)
            in_era = runs[result.cell.as_of != bisection.base.as_of]
            in_era[value] = in_era.get(value, True) and not (failed or seen.failed_build)
    return runs[True] if needs_era else runs[True] | runs[False]


def _doubts(
    bisection: Bisection, requirement: str, not_run: list[str], failing: str, passed: list[str]
) -> tuple[Note, ...]:
    axis, notes = bisection.axis, list[Note]()
    born = axis.eras.get(failing)
    older = [release for release in not_run if Version(release) < Version(failing)]
    if backports := [release for release in older if born and axis.eras.get(release, born) > born]:
        notes.append(Message.MAY_BE_BACKPORTED(way=requirement, values=backports, bad=failing))
    # The user knows of the releases before the good end. A series beyond it may come as a surprise.
    start = bisection.good if bisection.good is not None else min(map(axis.values.index, passed), default=0)
    later = (release for release in not_run if axis.values.index(release) > min(start, bisection.bad))
    majors = {Version(release).major for release in later} - {Version(release).major for release in passed}
    if majors:
        series = [f"{major}.x" for major in sorted(majors)]
        notes.append(Message.SERIES_NOT_RUN(way=requirement, series=series))
    return tuple(notes)


# Pins, after a blame


def moved_back(context: Context, mixes: Mixes, causes: Sequence[Cause]) -> list[Cell]:
    """Return the bad environment with one culprit of each cause moved back, those that change least first."""
    found = []
    for choice in islice(product(*(cause.culprits for cause in causes)), MOST_CHOICES):
        passing = _farthest_back(choice)
        # The resolver may refuse the nearest releases, but the good environment's own are known to install.
        mixed = _with_values(mixes, passing), _with_values(mixes, dict.fromkeys(passing))
        for cell in filter(None, [_as_constrained(mixes, passing), *mixed]):
            resolved = context.lab.resolve(cell)
            if resolved.lock and not resolved.refusal:
                # Of two that change as much, a constraints file can say the one that only pins.
                moved = moves(mixes.locks[1], resolved.lock)
                found.append(((len(moved), any(not (move.before and move.after) for move in moved)), cell))
                break
    return [cell for _, cell in sorted(found, key=lambda ranked: ranked[0])]


def as_pins(
    context: Context, found: Investigation, mixes: Mixes, likeliest: Callable[[], Sequence[str]]
) -> Planning[Workaround]:
    """Return the smallest change to the bad environment that passes. `likeliest` orders all the differences."""
    culprits = [traced.culprit.name for cause in found.answers for traced in cause.culprits]
    mended, notes = found.mended, list(_about_obstacles(found))
    if not mended:
        context.tell(Message.PUTTING_MORE_BACK())
        inquiry, everything = (
            Inquiry(context, found.answers[0].symptoms[0], found.whole),
            mixes.differences.keys(),
        )

        def passing(undone: frozenset[str]) -> Planning[TrialResult | None]:
            cell = mixes.cell(everything - mixes.close_backwards(undone))
            result = yield from inquiry.run("way out", cell, Phase.WAY_OUT)
            return (
                result if is_mended(context, found, result.observation) and inquiry.passes(result) else None
            )

        order = [name for name in dict.fromkeys([*culprits, *likeliest()]) if name in everything]
        undone, mended = yield from put_back(order, passing)
        if not mended:
            return Workaround(notes=(Message.NO_WAY_OUT(),))
        if beyond := undone.difference(culprits):
            notes.append(Message.ANOTHER_PROBLEM(names=beyond, why=None))
    workaround = pins_between(mixes, mended)
    return replace(workaround, notes=(*notes, *workaround.notes))


def pins_between(mixes: Mixes, mended: TrialResult) -> Workaround:
    """Say how to get from the bad side to a run that passes. Its notes name the requirements that forbid that."""
    bad, case = mixes.locks[1], mixes.cells[1].case
    moved, typed = _moves_to_make(mixes, mended)
    constraints, _, _ = _package_changes(bad, mended.lock, moved)
    _, pins, actions = _package_changes(bad, mended.lock, typed)
    for name, difference in mixes.differences.items():
        variable = name.removeprefix(VARIABLE)
        if variable != name and (value := mended.cell.variables.get(variable)) != difference.bad:
            actions.append((Message.UNSET if value is None else Message.SET)(name=variable, value=value))
    way = listed([*pins, *map(str, actions)])
    return Workaround(
        (way,) if way else (),
        pins[0] if len(pins) == 1 and not actions else None,
        tuple(constraints),
        notes=tuple(_forbidden((*case.requirements, *case.constraints), bad, mended.lock)),
    )


def _about_obstacles(found: Investigation) -> Iterator[Note]:
    blamed = {traced.culprit.name for cause in found.causes for traced in cause.culprits}
    for obstacle in found.obstacles:
        culprits = [traced.culprit for traced in obstacle.culprits]
        releases = [f"{culprit.name} {culprit.first_bad or culprit.bad}" for culprit in culprits]
        if others := frozenset(culprit.name for culprit in culprits) - blamed:
            why = Message.FAILS_ONCE_BACK(releases=releases, error=signature_of(obstacle.symptoms).quote)
            yield Message.ANOTHER_PROBLEM(names=others, why=why)
        elif culprits:
            yield _also_avoids(releases, obstacle)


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


def _is_open(cell: Cell) -> bool:
    """Return whether a resolver chooses a cell's versions, as it does for a date, and no list of pins."""
    return cell.frozen is None and not any("==" in line for line in cell.extra)


def _as_constrained(mixes: Mixes, passing: Mapping[str, str | None]) -> Cell | None:
    """Return what the user would install with a pin on each culprit, if the resolver can see to the rest."""
    cell, good, bad = mixes.cells[1], *map(releases_in, mixes.locks)
    pins = {name: value or good.get(name, "") for name, value in passing.items()}
    are_releases = all(
        name in good | bad and is_version(value) and value != bad.get(name) for name, value in pins.items()
    )
    return replace(cell, values=cell.values | pins) if are_releases and _is_open(cell) else None


def _moves_to_make(mixes: Mixes, mended: TrialResult) -> tuple[Sequence[Move], Sequence[Move]]:
    """Return the way out's moves for a constraints file, and those of them that a user has to ask for."""
    bad, cell, moved = mixes.cells[1], mended.cell, moves(mixes.locks[1], mended.lock)
    if not _is_open(cell) or cell.extra != bad.extra:
        return moved, moved
    pinned = {name for name, _ in cell.packages.items() - bad.packages.items()}
    changed = [move.name for move in moved if move.before and move.after and mended.lock.get(move.name)]
    # Dependencies follow by themselves. What demands a newer culprit does too, but pip may search for long.
    typed = pinned.union(mixes.topmost(changed))
    return (
        [move for move in moved if move.name in pinned.union(changed)],
        [move for move in moved if move.name in typed],
    )


def _with_values(mixes: Mixes, passing: Mapping[str, str | None]) -> Cell:
    everything = mixes.differences.keys()
    releases = {name: value for name, value in passing.items() if value and mixes.locks[1].get(name)}
    mix = everything - mixes.close_backwards(everything & (passing.keys() - releases.keys()))
    if not releases:
        return mixes.cell(mix)
    # A mix may have the good side's date for its source builds, which would hide the bad side's releases.
    cell = loosened(replace(mixes.cell(mix), as_of=mixes.cells[1].as_of), mixes.lock(mix))
    return replace(cell, values=cell.values | releases)


def _forbidden(lines: Iterable[str], bad: Lock, mended: Lock) -> Iterator[Note]:
    """Name each of the user's own requirements that the way out goes against."""
    for line in lines:
        name = name_of(line) or ""
        before, after = (as_version(lock.versions.get(name, "")) for lock in (bad, mended))
        if before and after:
            bounds = Requirement(line).specifier
            if bounds.contains(before, prereleases=True) and not bounds.contains(after, prereleases=True):
                yield Message.FORBIDDEN(line=line, name=name, version=after)


def _package_changes(
    bad: Lock, mended: Lock, moved: Iterable[Move]
) -> tuple[list[str], list[str], list[Note]]:
    """Return all the pins; those of packages that the bad lock has; and what a constraints file cannot say."""
    constraints, pins, actions = [], [], []
    for move in moved:
        dist, before = mended.get(move.name), bad.get(move.name)
        if move.name in ("python", "image", "cuda"):
            actions += [Message.USE(name=move.name, value=move.after)] if move.after else []
        elif not dist:
            actions += [Message.REMOVE(name=move.name)] if before else []
        elif dist.kind == "git":
            constraints.append(f"{dist.name} @ {dist.url}")
            pins.append(constraints[-1])
        elif value_of(dist) != dist.version:
            actions.append(Message.INSTALL(what=dist.filename or dist.name))
        elif before and before.version == dist.version:
            # Another Python gets its own file of a release without being asked.
            if bad.python == mended.python or value_of(before) != before.version:
                actions.append(Message.INSTALL(what=dist.filename or dist.name))
        else:
            constraints.append(pin(dist.name, dist.version, [before.version] if before else []))
            if before:
                pins.append(constraints[-1])
            else:
                # A constraint installs nothing.
                actions.append(Message.INSTALL(what=constraints[-1]))
    return constraints, pins, actions
