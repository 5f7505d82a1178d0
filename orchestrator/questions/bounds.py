"""`bounds`: with which releases of each direct dependency does a project pass, and with all the lowest at once?"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.catalog.axis import Axis
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Scope
from orchestrator.model.errors import BadInput, Trouble, nearest
from orchestrator.model.events import Note
from orchestrator.model.finding import Bound, Declared, Mark, Tested, Verdict
from orchestrator.model.observation import Symptom, any_failure
from orchestrator.model.oracle import judge, symptoms_of, unproven_checks
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.requirement import name_of, split_extras
from orchestrator.model.specifiers import admits, ordered, specifier
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import minor_of
from orchestrator.questions.core.cells import releases_in
from orchestrator.questions.core.context import Context, Inquiry
from orchestrator.questions.core.investigation import Cause, Investigation
from orchestrator.questions.core.messages import Message, shown
from orchestrator.questions.pinning import Pinning, fewest_pins, inquiry_since, proved
from orchestrator.questions.sides.companions import Companions, applies, passing_start
from orchestrator.search.boundary import next_towards_edge
from orchestrator.search.repeats import AGREEING_RUNS
from orchestrator.spec import declared
from orchestrator.spec.own_project import OwnProject
from orchestrator.spec.requirements import package_name


@dataclass(frozen=True)
class Judged:
    mark: Mark
    result: TrialResult | None = None
    """The run that shows it. There is none if no Python here fits the release."""
    symptom: Symptom = field(default_factory=any_failure)
    """What it was judged by: the tests that pass on the same Python."""
    needed_era: bool = False
    """Whether it passed only after it had failed with the usual companions and Python."""
    is_flaky: bool = False


@dataclass
class Range:
    """What is known about the releases of one dependency."""

    need: Requirement
    axis: Axis
    judged: dict[str, Judged] = field(default_factory=dict)

    @property
    def values(self) -> list[str]:
        """Return the releases that an installer may choose, oldest first."""
        return [value for value in self.axis.values if value not in self.axis.yanked or value in self.judged]

    @property
    def allowed(self) -> list[str]:
        return [value for value in self.values if self.need.specifier.contains(value, prereleases=True)]

    def marked(self, mark: Mark) -> list[str]:
        return [value for value in self.values if value in self.judged and self.judged[value].mark is mark]


@dataclass(frozen=True)
class Lowest:
    """The run of every dependency at its lowest declared release that passes alone."""

    wanted: dict[str, str]
    judged: Judged
    raised: dict[str, str] | None = None
    """If that fails, the pins with which it passes."""


@dataclass(frozen=True)
class Bounded:
    investigation: Investigation
    needs: Sequence[Requirement]
    """The requirement behind each of its bounds."""
    start: TrialResult


def declared_bounds(
    context: Context,
    base: Cell,
    project: OwnProject,
    lock: Mapping[str, str],
    packages: Collection[str],
    *,
    scan: bool,
) -> Planning[Bounded]:
    """Read what the project declares, find a set that passes, and search from it. `lock` has the locked versions."""
    chosen = list(map(canonicalize_name, project.extras))
    is_known = not declared.needs_backend(project.described)
    own = _chosen(declared.dependencies(project.described, chosen), packages) if is_known else []
    (newest,) = yield from context.run([Trial(base)], Phase.ENDS)
    if not newest.probe.lock and lock:
        # A newest release that does not build leaves nothing to read the versions from.
        (newest,) = yield from context.run([Trial(replace(base, prefer=dict(lock)))], Phase.ENDS)
    probe = newest.probe
    if probe.outcome is Outcome.ERROR:
        raise Trouble(probe.summary)
    if probe.outcome is Outcome.SKIP:
        raise BadInput(f"The command tests nothing here: {probe.summary}")
    if not probe.lock:
        raise BadInput(f"The project cannot be installed: {probe.summary}")
    if not is_known:
        raise BadInput(
            "The project's build backend does not tell its dependencies. Check that `uv build` works."
        )
    versions = releases_in(probe.lock)
    needs = [
        need for need in own if applies(need, probe.lock.python) and need.name in versions and not need.url
    ]
    if not needs:
        raise BadInput(f"None of those dependencies comes from an index on Python {probe.lock.python}.")
    base = replace(base, values={axis: value for axis, value in base.values.items() if axis != "env"})
    start = yield from start_for(context, base, newest, lock, needs)
    installed = {
        canonicalize_name(name)
        for place, extras in map(split_extras, base.case.requirements)
        if place == str(project.project.root)
        for name in filter(None, extras.strip("[]").split(","))
    }
    lines = declared.dependencies(project.described, sorted(installed))
    companions = Companions(context, base, lines, start.lock, other_pythons=not project.given.python)
    found = yield from which_bounds(companions, start, needs, scan=scan, project=_declared(project))
    if start is not newest:
        found = found.noted(Message.NEWEST_FAIL(error=probe.summary))
    if left_out := [str(need) for need in own if need not in needs]:
        found = found.noted(Message.NOT_BOUNDED(lines=left_out, python=probe.lock.python))
    return Bounded(found, needs, start)


def _declared(project: OwnProject) -> Declared:
    described = project.described
    lines = declared.dependencies(described, declared.extra_names(described))
    needs = [Requirement(line) for line in lines if name_of(line)]
    ranges = dict.fromkeys((need.name, ordered(map(str, need.specifier))) for need in needs)
    return Declared(described.name or "", tuple(ranges))


def start_for(
    context: Context, base: Cell, newest: TrialResult, lock: Mapping[str, str], needs: Sequence[Requirement]
) -> Planning[TrialResult]:
    """Return a run that passes: that of the newest versions, or else of the nearest older set."""
    start: TrialResult | None = newest
    if judge(any_failure(), newest.observation).mark is not Mark.GOOD:
        start = yield from passing_start(context, base, newest, lock, _axes(context, newest, needs))
    if not start:
        raise BadInput(
            f"The command fails with the newest versions, and with every older set that was tried: "
            f"{newest.probe.summary.rstrip('.')}. Mend that first. If it lacks a package, add that with --group, "
            f"--extra or --with. `firstbad show {newest.probe.id[:8]}` has the log."
        )
    context.record("start", start, any_failure(), Phase.ENDS)
    return start


def _axes(context: Context, run: TrialResult, needs: Sequence[Requirement]) -> list[tuple[Requirement, Axis]]:
    versions = releases_in(run.lock)
    return [
        (need, context.lab.package_axis(need.name, [run.cell.cuda], keep=[versions[need.name]]))
        for need in needs
    ]


def _chosen(lines: Sequence[str], packages: Collection[str]) -> list[Requirement]:
    needs = [Requirement(line) for line in dict.fromkeys(lines) if name_of(line)]
    names, wanted = {need.name for need in needs}, set(map(package_name, packages))
    for name in wanted - names:
        raise BadInput(
            f"The project does not depend on {name}.{nearest(name, names) or ' For an extra, give --extra.'}"
        )
    if not needs:
        raise BadInput("The project declares no dependencies. To test those of an extra, give --extra.")
    return [need for need in needs if need.name in (wanted or names)]


def which_bounds(
    companions: Companions,
    start: TrialResult,
    needs: Sequence[Requirement],
    *,
    scan: bool,
    project: Declared | None = None,
) -> Planning[Investigation]:
    """With `scan`, every release that the project allows is run."""
    context, versions, ranges = companions.context, releases_in(start.lock), []
    search = _Search(companions, start)
    for need, axis in _axes(context, start, needs):
        context.tell(Message.SEEKING_BOUNDS(name=need.name))
        ranges.append(
            Range(need, axis, {axis.values[axis.index(versions[need.name])]: Judged(Mark.GOOD, start)})
        )
        yield from search.run(ranges[-1], scan=scan)
        left = [need.name for need in needs[len(ranges) :]] or ["the lowest versions together"]
        so_far = _investigation(context, start, ranges, None).noted(Message.BOUNDS_NOT_REACHED(names=left))
        context.publish(replace(so_far, project=project))
    for one in ranges:
        # The runs for other packages may have shown that a failure is a flake, and then it needs a longer proof.
        if any(search.may_be_flake(one.judged[value]) for value in one.marked(Mark.BAD)):
            yield from search.run(one, scan=scan)
    found = _investigation(context, start, ranges, (yield from search.lowest_together(ranges)))
    return replace(found, project=project)


class _Search:
    def __init__(self, companions: Companions, start: TrialResult) -> None:
        self._companions, self._context, self._start = companions, companions.context, start
        self._baseline = start
        """The run whose tests a release has to pass."""

    def run(self, found: Range, *, scan: bool) -> Planning[None]:
        """Search from the start; and again from any release that passes all its tests and some that it skips."""
        while True:
            yield from self._search(found, scan=scan)
            fuller = next(
                (value for value in found.marked(Mark.GOOD) if self._runs_more(found.judged[value])), None
            )
            if not fuller or not (result := found.judged[fuller].result):
                break
            self._baseline, found.judged = result, {fuller: found.judged[fuller]}
        self._baseline = self._start

    def may_be_flake(self, judged: Judged) -> bool:
        """Return whether every failure of a run has come and gone in some environment."""
        symptoms = symptoms_of(judged.result.observation) if judged.result else ()
        return bool(symptoms) and all(map(self._context.comes_and_goes, symptoms))

    def _runs_more(self, judged: Judged) -> bool:
        run, baseline = judged.result, self._baseline
        is_comparable = run is not None and run.lock.python == baseline.lock.python
        return bool(run and is_comparable and unproven_checks(run.observation, baseline.observation))

    def _search(self, found: Range, *, scan: bool) -> Planning[None]:
        values, allowed = found.values, found.allowed
        start = values.index(next(iter(found.judged)))
        for value in allowed if scan else (*allowed[:1], *allowed[-1:]):
            yield from self._judge(found, value)
        if found.judged.get(allowed[-1] if allowed else "", Judged(Mark.GOOD)).mark is Mark.GOOD:
            yield from self._judge(found, values[-1])
        for row in (values[start::-1], values[start:]):
            yield from self._to_the_edge(found, row)

    def lowest_together(self, ranges: Sequence[Range]) -> Planning[Lowest | None]:
        companions = self._companions
        floors, prefer, pythons = {}, releases_in(companions.start), [companions.start.python]
        for found in ranges:
            value = next((value for value in found.marked(Mark.GOOD) if value in found.allowed), None)
            if value and (result := found.judged[value].result):
                floors[found.need.name] = value
                pythons.append(result.lock.python)
                for name, version in releases_in(result.lock).items():
                    prefer[name] = min(prefer.get(name, version), version, key=Version)
        if len(floors) < 2:
            return None
        self._context.tell(Message.RUNNING_LOWEST())
        python = min(pythons, key=Version)
        cell = replace(companions.on(python).at("env", "lowest"), prefer=prefer | floors)
        judged = yield from self._run("all the lowest", cell, Phase.LOWEST)
        control = (yield from self._control(python)) if judged.mark is Mark.BAD else None
        if control:
            judged = yield from self._proved("all the lowest", judged, control)
        if not (control and judged.result and judged.mark is Mark.BAD):
            return Lowest(floors, judged)
        # Its blame is a means to the pins, and no answer of its own.
        quiet = replace(self._context, keep=lambda so_far: None)
        pinned = yield from fewest_pins(Pinning(quiet, cell, control), judged.result)
        return Lowest(floors, judged, pinned.pins if pinned.passing else None)

    def _to_the_edge(self, found: Range, row: Sequence[str]) -> Planning[None]:
        judged, confirmed, repeated = found.judged, set[str](), set[str]()
        while True:
            marks = {at: judged[value].mark for at, value in enumerate(row) if value in judged}
            if (at := next_towards_edge(len(row), marks)) is not None:
                yield from self._judge(found, row[at])
                continue
            # The failures that an answer rests on run again: the nearest, and those that the project allows.
            edge = max(at for at, mark in marks.items() if mark is Mark.GOOD)
            failing = [row[at] for at, mark in marks.items() if mark is Mark.BAD]
            beyond = [value for value in failing if row.index(value) > edge]
            inside = [value for value in failing if value not in beyond and value in found.allowed]
            claimed = [value for value in beyond if value in found.allowed]
            value = next(
                (value for value in (*beyond[:1], *claimed[:1], *inside) if value not in confirmed), None
            )
            if not value:
                # The rest are only listed. Runs have passed since they failed, so no outage explains a second failure.
                if not (
                    value := next((value for value in failing if value not in confirmed | repeated), None)
                ):
                    return
                repeated.add(value)
                yield from self._repeat(found, value)
                continue
            confirmed.add(value)
            nearest_good = min(
                (at for at, mark in marks.items() if mark is Mark.GOOD),
                key=lambda at: abs(at - row.index(value)),
            )
            yield from self._judge_beside(found, value, row[nearest_good])
            if judged[value].mark is Mark.BAD and (passing := judged[row[nearest_good]].result):
                judged[value] = yield from self._proved(f"{found.need.name} {value}", judged[value], passing)

    def _proved(self, label: str, judged: Judged, passing: TrialResult) -> Planning[Judged]:
        assert judged.result
        inquiry = Inquiry(self._context, judged.symptom)
        if not (result := (yield from proved(inquiry, label, judged.result, passing))):
            return replace(judged, mark=Mark.UNKNOWN, is_flaky=True)
        return (
            Judged(Mark.GOOD, result, is_flaky=True)
            if inquiry.passes(result)
            else replace(judged, result=result)
        )

    def _repeat(self, found: Range, value: str) -> Planning[None]:
        judged = found.judged[value]
        assert judged.result
        inquiry = Inquiry(self._context, judged.symptom)
        for repeat in range(1, AGREEING_RUNS * (2 if self.may_be_flake(judged) else 1)):
            again = yield from inquiry.run(
                f"{found.need.name} {value}", judged.result.cell, Phase.CONFIRM, repeat
            )
            if again.probe.outcome.measured and inquiry.mark(again) is not Mark.BAD:
                found.judged[value] = Judged(inquiry.mark(again), again, judged.symptom, is_flaky=True)
                return

    def _judge(self, found: Range, value: str) -> Planning[None]:
        """A release passes if it does in any fair environment, and fails only if it is itself the change."""
        if value in found.judged:
            return
        verdict, seen = Judged(Mark.UNKNOWN), set()
        for cell in self._companions.cells(found.need, found.axis.releases[value]):
            if (key := self._context.lab.resolve(cell).key) in seen:
                continue
            seen.add(key)
            judged = yield from self._run(f"{found.need.name} {value}", cell, Phase.BOUNDS)
            if judged.mark is Mark.GOOD:
                verdict = replace(judged, needed_era=verdict.mark is Mark.BAD)
                break
            is_worse = (
                judged.mark is Mark.BAD and verdict.mark is not Mark.BAD and not _clears(verdict, judged)
            )
            if not verdict.result or is_worse or _clears(judged, verdict):
                verdict = judged
        found.judged[value] = verdict

    def _judge_beside(self, found: Range, value: str, passing: str) -> Planning[None]:
        """Try a release that failed with the companions of one that passes, as its own may have been at fault."""
        neighbour, name = found.judged[passing].result, found.need.name
        if not neighbour or neighbour.lock == self._start.lock:
            return
        cell = self._companions.beside(name, value, neighbour.lock)
        lock, fits = self._context.lab.resolve(cell).lock, found.axis.releases[value].wheels
        if not (lock and fits(lock.python, self._context.lab.platforms)):
            return
        judged = yield from self._run(f"{name} {value}", cell, Phase.BOUNDS)
        if judged.mark is not Mark.UNKNOWN or _clears(judged, found.judged[value]):
            found.judged[value] = replace(judged, needed_era=judged.mark is Mark.GOOD)

    def _run(self, label: str, cell: Cell, phase: Phase) -> Planning[Judged]:
        """Judge a cell by the tests that pass at the start, or on its own Python if that is another."""
        inquiry = inquiry_since(self._context, self._baseline, Scope())
        result = yield from inquiry.run(label, cell, phase)
        if result.probe.outcome.measured and not inquiry.passes(result):
            if not (control := (yield from self._control(result.lock.python))):
                return Judged(Mark.UNKNOWN, result, Symptom())
            inquiry = inquiry_since(self._context, control, Scope())
        assert inquiry.symptom
        return Judged(inquiry.mark(result), result, inquiry.symptom)

    def _control(self, python: str) -> Planning[TrialResult | None]:
        """Return the run of the set that passes, as nearly as it can be had on a Python, if it passes there."""
        if python == self._start.lock.python:
            return self._baseline
        inquiry = Inquiry(self._context, any_failure())
        companions, baseline = self._companions, self._baseline
        cell = (
            companions.control(python) if baseline is self._start else companions.moved_to(python, baseline)
        )
        result = yield from inquiry.run("another Python", cell, Phase.ENDS)
        return result if inquiry.passes(result) else None


def _clears(unknown: Judged, failing: Judged) -> bool:
    """Return whether a run that proves nothing as a whole has passed all that another run of its release failed."""
    if not (unknown.result and failing.result and (unknown.mark, failing.mark) == (Mark.UNKNOWN, Mark.BAD)):
        return False
    marks = (
        judge(symptom, unknown.result.observation).mark for symptom in symptoms_of(failing.result.observation)
    )
    return all(mark is Mark.GOOD for mark in marks)


def _investigation(
    context: Context, start: TrialResult, ranges: Sequence[Range], lowest: Lowest | None
) -> Investigation:
    unexplained = lowest and lowest.judged.mark is Mark.BAD and lowest.raised is None
    incomplete = any(step.result.probe.outcome is Outcome.ERROR for step in context.steps)
    notes = [
        *(_about_lowest(lowest) if lowest else ()),
        *(note for found in ranges for note in _about_skips(found)),
    ]
    return Investigation(
        start.cell.case.name,
        overall=Cause((), Verdict.RANGE if unexplained else Verdict.FOUND, incomplete=incomplete),
        notes=(*notes, Message.USUAL_PYTHON(python=start.lock.python)),
        bounds=tuple(_bound(found, lowest, start.lock.python) for found in ranges),
    )


def corrected(
    declared: SpecifierSet, values: Sequence[str], passing: Sequence[str], failing: Sequence[str]
) -> str:
    """Return the range without the releases that fail. It never grows, and it keeps what it can of its own terms."""
    untrue = [version for version in failing if admits(str(declared), version)]
    if not (inside := [version for version in passing if admits(str(declared), version)]):
        return specifier(passing, failing, floor=True, cap=True)
    floor = any(Version(version) < Version(passing[0]) for version in untrue)
    cap = any(Version(version) > Version(passing[-1]) for version in untrue)
    after = values[values.index(passing[-1]) + 1] if cap else None
    # `~=` and `==` stand for a floor and a cap at once, so they are kept beside the new one.
    keep = [str(term) for term in declared if term.operator[0] not in ">" * floor + "<" * cap]
    return specifier(
        inside, failing, floor=floor, cap=cap, below=after if after in failing else None, keep=sorted(keep)
    )


def _bound(found: Range, lowest: Lowest | None, python: str) -> Bound:
    name, declared, values = found.need.name, found.need.specifier, found.values
    passing, failing = found.marked(Mark.GOOD), found.marked(Mark.BAD)

    def tested(mark: Mark) -> tuple[Tested, ...]:
        return tuple(_tested(value, found.judged[value], python) for value in found.marked(mark))

    between = values[values.index(passing[0]) : values.index(passing[-1])]
    bound = Bound(
        name,
        ordered(map(str, declared)),
        tested(Mark.GOOD),
        tested(Mark.BAD),
        tested(Mark.UNKNOWN),
        not_run=tuple(value for value in between if value not in found.judged),
        untrue=tuple(value for value in failing if value in found.allowed),
    )
    raised = lowest.raised.get(name) if lowest and lowest.raised else None
    if lowest and raised and lowest.judged.result:
        floor = releases_in(lowest.judged.result.lock)[name]
        passing = sorted(
            {raised, *(value for value in passing if Version(value) > Version(raised))}, key=Version
        )
        failing = [floor, *failing]
        bound = replace(bound, untrue=tuple(sorted({floor, *bound.untrue}, key=Version)))
    return replace(bound, corrected=corrected(declared, values, passing, failing)) if bound.untrue else bound


def _tested(version: str, judged: Judged, usual: str) -> Tested:
    if not judged.result:
        return Tested(version, "It has no wheel for the Pythons that are installed here.")
    probe = judged.result.probe
    python = probe.lock.python if probe.lock else ""
    text = probe.summary
    if judged.mark is Mark.GOOD:
        needs = [f"on Python {minor_of(python)}"] if python != usual else []
        needs += ["with companions of its own time"] if judged.needed_era else []
        needs += ["on a second run, after a failure"] if judged.is_flaky else []
        text = ", ".join(needs)
    elif judged.is_flaky:
        text = Message.DIFFERENT_RESULTS().text
    elif judged.mark is Mark.UNKNOWN and judged.symptom.baseline:
        text = text or shown(judged.symptom, judged.result.observation)
    elif judged.mark is Mark.UNKNOWN:
        text = f"It needs Python {minor_of(python)}, where the project fails with any release."
    return Tested(version, text, python, probe.id)


def _about_skips(found: Range) -> Iterator[Note]:
    unknown = {value: found.judged[value] for value in found.marked(Mark.UNKNOWN)}
    skipping = {
        value: (judged.symptom, judged.result.observation)
        for value, judged in unknown.items()
        if judged.result and judged.result.probe.outcome is Outcome.PASS and judged.symptom.baseline
    }
    for seen in list(skipping.values())[-1:]:
        yield Message.RELEASES_SKIP(name=found.need.name, versions=list(skipping), seen=seen)


def _about_lowest(lowest: Lowest) -> Iterator[Note]:
    judged, result = lowest.judged, lowest.judged.result
    assert result
    probe = result.probe
    got = releases_in(probe.lock) if probe.lock else lowest.wanted
    together = listed([f"{name} {got[name]}" for name in lowest.wanted if name in got])
    if judged.mark is Mark.GOOD:
        yield Message.LOWEST_PASS(on=f" on Python {minor_of(result.lock.python)}", together=together)
    elif judged.mark is Mark.UNKNOWN:
        yield Message.LOWEST_NOT_RUN(
            together=together, why=probe.summary or shown(judged.symptom, result.observation)
        )
    elif lowest.raised is None:
        yield Message.LOWEST_FAIL(together=together, error=probe.summary)
    else:
        pins = listed([f"{name} {version}" for name, version in lowest.raised.items()]) or "a second run"
        yield Message.LOWEST_NEED_MORE(together=together, pins=pins, error=probe.summary)
    if above := [f"{name} {low}" for name, low in lowest.wanted.items() if got.get(name, low) != low]:
        yield Message.LOWEST_CONFLICT(releases=above)
