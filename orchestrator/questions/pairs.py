"""`bisect` with two packages: which releases of one work with which of the other?"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

from packaging.requirements import Requirement

from orchestrator.catalog.axis import Axis
from orchestrator.model.cell import Cell
from orchestrator.model.checks import Checks
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import Mark, PairMap, PairResult, Verdict
from orchestrator.model.observation import Observation, Symptom, any_failure, signature_of
from orchestrator.model.oracle import Doubt, judge, symptoms_of
from orchestrator.model.outcome import Outcome
from orchestrator.model.specifiers import pin, specifier
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.questions.core.context import Context, Inquiry, Mode
from orchestrator.questions.core.ends import with_python
from orchestrator.questions.core.investigation import Cause, Investigation, Strip, Workaround
from orchestrator.questions.core.lab import Lab
from orchestrator.questions.core.messages import Message, shown
from orchestrator.questions.core.pipeline import Question
from orchestrator.questions.locate.line import HEAVY
from orchestrator.questions.locate.releases import Search
from orchestrator.search.frontier import Grid, Point
from orchestrator.search.plan import SURE, SURE_OF_NONE
from orchestrator.search.repeats import AGREEING_RUNS, FLAKY_TRIES, tries

MOST_PAIRS = 20_000
REPEAT_EVERY = 10
"""One run in this many is repeated, so that a flaky case is noticed before it has cost the whole grid."""
CORNERS_REPEATED = 4
MOST_RUNS_OF_A_PAIR = 4 * FLAKY_TRIES
_SKIPS = (Doubt.SKIPPED, Doubt.ABSENT, Doubt.MAYBE_SKIPPED)


@dataclass(frozen=True)
class Pairs:
    """The candidates. A point is a place on the second axis, and then one on the first."""

    base: Cell
    first: Axis
    second: Axis
    eras: bool = False

    def cell(self, point: Point) -> Cell:
        chosen = [(self.first, self.first.values[point[1]]), (self.second, self.second.values[point[0]])]
        cell = replace(self.base, values=self.base.values | {axis.name: value for axis, value in chosen})
        days = [axis.eras[value] for axis, value in chosen if self.eras and value in axis.eras]
        return replace(cell, as_of=max(days, default=cell.as_of))

    @property
    def corners(self) -> list[Point]:
        return sorted({*product((0, len(self.second.values) - 1), (0, len(self.first.values) - 1))})

    def name(self, point: Point) -> str:
        return f"{self.first.name} {self.first.values[point[1]]} with {self.second.name} {self.second.values[point[0]]}"


def pairs_question(
    context: Context, base: Cell, wanted: Sequence[Requirement], options: Search
) -> Question[Investigation]:
    lab = context.lab
    first, second = (_axis(lab, base, need, options) for need in wanted)
    if (count := len(first.values) * len(second.values)) > MOST_PAIRS:
        raise BadInput(
            f"That is {count:,} pairs, and the limit is {MOST_PAIRS:,}. "
            f"Give each package a range, as in -p '{first.name}{specifier(first.values[-10:], floor=True)}'."
        )
    for axis in (first, second):
        options.policies(axis)
    if base.image is None:
        between = [*first.releases.values(), *second.releases.values()]
        base = with_python(lab, base, lab.pinned_releases(base, [first.name, second.name]), between)
    context.tell(
        Message.MAPPING(
            first=first.name, second=second.name, columns=len(first.values), rows=len(second.values)
        )
    )
    pairs = Pairs(replace(base, as_of=options.cut_off), first, second, options.as_of == "era")
    return Question(
        list(map(pairs.cell, pairs.corners)), partial(which_pairs, context, pairs, scan=options.scan)
    )


def which_pairs(context: Context, pairs: Pairs, *, scan: bool = False) -> Planning[Investigation]:
    mapped = _Map(pairs)
    yield from _Mapper(context, mapped).run(scan=scan)
    yield from _prove(context, mapped)
    return _investigation(context, mapped)


def _prove(context: Context, mapped: "_Map") -> Planning[None]:
    """Run the nearest passing and failing pair of each failure by turns. If they do not differ, there is no map."""
    for lead, *_ in () if mapped.contradicted else _grouped(mapped)[0]:
        symptom = mapped.symptoms[lead]
        good, bad = _nearest_points({point: marks[lead] for point, marks in mapped.marks.items()})
        if not (good and bad):
            continue
        claims = [
            (mapped.pairs.name(point), mapped.pairs.cell(point), mark)
            for point, mark in ((good, Mark.GOOD), (bad, Mark.BAD))
        ]
        inquiry = Inquiry(context, symptom, one_pass_will_do=context.mode(symptom.check) is not Mode.NOISY)
        if not (yield from inquiry.confirm(claims)):
            mapped.contradicted = bad
            return


def _axis(lab: Lab, base: Cell, wanted: Requirement, options: Search) -> Axis:
    pre = options.pre or bool(wanted.specifier.prereleases)
    axis = lab.package_axis(wanted.name, [base.cuda], pre=pre)
    values = tuple(wanted.specifier.filter(axis.values, prereleases=True))
    if not values:
        raise BadInput(
            f"No release fits {wanted}. Those of {axis.name} run from {axis.values[0]} to {axis.values[-1]}."
        )
    return replace(axis, values=values, releases={value: axis.releases[value] for value in values})


def _weight(lab: Lab, axis: Axis) -> int:
    """Return about how many bytes it takes to change this package."""
    if axis.name == "torch":
        return 10**9  # Most of it is in the libraries that come along.
    wheels = [file for file in axis.releases[axis.values[-1]].files if file.is_wheel][:1]
    return sum(lab.size_of(wheel) for wheel in wheels)


@dataclass
class _Map:
    """What is known of the pairs."""

    pairs: Pairs
    symptoms: list[Symptom] = field(default_factory=list)
    runs: dict[Point, list[TrialResult]] = field(default_factory=dict)
    marks: dict[Point, list[Mark]] = field(default_factory=dict)
    """The mark of each pair that ran, for each of the symptoms."""
    conflicts: set[Point] = field(default_factory=set)
    """Pairs that do not resolve."""
    like: dict[Point, Point] = field(default_factory=dict)
    """For each other pair, one that ran and is taken to come out alike."""
    contradicted: Point | None = None
    """A pair that came out in two ways when no flake was expected, so that there is no map."""
    flakes: set[int] = field(default_factory=set)
    """The places of the symptoms that come and go about as often with every pair."""
    confidence: float | None = None
    all_tests: Symptom = field(default_factory=any_failure)
    """The symptom whose baseline has every test that has passed with some pair."""

    def learn(self, result: TrialResult) -> None:
        assert self.all_tests.baseline
        checks, known = result.observation.checks, self.all_tests.baseline.checks
        passed = known.passed | (checks.passed - checks.groups)
        self.all_tests = any_failure(Observation(Outcome.PASS, checks=Checks(passed)))
        for symptom in symptoms_of(result.observation, result.cell.case.expect):
            same = (other for other in self.symptoms if other.check == symptom.check)
            if all(judge(other, result.observation).mark is not Mark.BAD for other in same):
                self.symptoms.append(symptom)

    def marks_of(self, result: TrialResult) -> list[Mark]:
        return [judge(symptom, result.observation).mark for symptom in self.symptoms]

    def outcome(self, point: Point) -> Outcome:
        outcome = self.runs[point][0].probe.outcome
        if outcome is Outcome.PASS and not self.symptoms:
            # With no failure to be free of, a pair is only as good as the tests that it ran.
            return (
                outcome
                if judge(self.all_tests, self.runs[point][0].observation).mark is Mark.GOOD
                else Outcome.SKIP
            )
        if self.confidence is None or not outcome.measured:
            return outcome
        return Outcome.FAIL if Mark.BAD in self.marks[point] else Outcome.PASS

    def label(self, point: Point) -> Hashable:
        """Return a key that two pairs share if they have the same failures, and skip the same failing tests."""
        shown: dict[str, int] = {}
        skipped, seen = set(), self.runs[point][0].observation
        for place, (symptom, mark) in enumerate(zip(self.symptoms, self.marks[point], strict=True)):
            if mark is Mark.BAD:
                shown.setdefault(symptom.check, place)
            elif mark is Mark.UNKNOWN and (
                self.confidence is not None or judge(symptom, seen).doubt in _SKIPS
            ):
                skipped.add(place)
        return self.outcome(point), frozenset(shown.values()), frozenset(skipped)


class _Mapper:
    def __init__(self, context: Context, mapped: _Map) -> None:
        pairs = mapped.pairs
        self._context, self._pairs, self._map = context, pairs, mapped
        weights = _weight(context.lab, pairs.second), _weight(context.lab, pairs.first)
        self._turned = weights[1] > max(weights[0], HEAVY)
        """The grid's rows are the heavy package's releases, so that a search within a row keeps it."""
        rows, columns = self._turn((len(pairs.second.values), len(pairs.first.values)))
        self._grid = Grid(rows, columns, costly_rows=max(weights) > HEAVY)
        self._resolved: set[Point] = set()

    def run(self, *, scan: bool) -> Planning[None]:
        mapped, grid = self._map, self._grid
        if scan:
            yield from self._run(map(self._turn, product(range(grid.rows), range(grid.columns))))
        while not mapped.contradicted:
            grid.seen = {self._turn(point): mapped.label(point) for point in mapped.runs}
            step = grid.step()
            if isinstance(step, list):
                yield from self._run(map(self._turn, step))
                continue
            examples = {label: self._turn(point) for point, label in grid.seen.items()}
            mapped.like = {self._turn(point): examples[label] for point, label in step.items()}
            if not self._has_new_conflict():
                yield from self._spot_repeat(self._corners()[:CORNERS_REPEATED])
                return

    def _turn(self, point: Point) -> Point:
        return (point[1], point[0]) if self._turned else point

    def _run(self, points: Iterable[Point]) -> Planning[None]:
        mapped, wanted = self._map, list(points)
        self._resolve(wanted)
        wanted = [point for point in wanted if point not in mapped.conflicts]
        yield from self._run_once_more(wanted, Phase.MAP)
        if self._context.flaky:
            while unsure := self._weigh():
                yield from self._run_once_more(unsure, Phase.NOISY)
        elif len(mapped.runs) < self._grid.rows * self._grid.columns:
            due = len(mapped.runs) // REPEAT_EVERY - sum(len(runs) > 1 for runs in mapped.runs.values())
            yield from self._spot_repeat(wanted[::-1][: max(due, 0)])

    def _run_once_more(self, points: Sequence[Point], phase: Phase) -> Planning[None]:
        mapped = self._map
        trials = [Trial(self._pairs.cell(point), len(mapped.runs.get(point, ()))) for point in points]
        for point, result in zip(points, (yield from self._context.run(trials, phase)), strict=True):
            mapped.runs.setdefault(point, []).append(result)
            mapped.learn(result)
        for point, runs in mapped.runs.items():
            if len(mapped.marks.setdefault(point, [])) < len(mapped.symptoms):
                mapped.marks[point] = mapped.marks_of(runs[0])

    def _spot_repeat(self, points: Iterable[Point]) -> Planning[None]:
        mapped = self._map
        once = [point for point in points if len(mapped.runs[point]) == 1 and mapped.outcome(point).measured]
        yield from self._run_once_more(once, Phase.CONFIRM)
        for point in once:
            again = mapped.runs[point][1]
            failing = [
                [mark is Mark.BAD for mark in marks]
                for marks in (mapped.marks[point], mapped.marks_of(again))
            ]
            if again.probe.outcome.measured and failing[0] != failing[1]:
                mapped.contradicted = point
                yield from Inquiry(self._context, any_failure(mapped.runs[point][0].observation)).control(
                    again
                )

    def _weigh(self) -> list[Point]:
        """Mark each pair of a flaky case by all its runs, and return those that need another."""
        # Deferred, because it imports numpy and most searches never need it.
        from orchestrator.search.noisy import which_are_bad

        mapped = self._map
        marks = {point: list(map(mapped.marks_of, runs)) for point, runs in mapped.runs.items()}
        least = AGREEING_RUNS if mapped.symptoms else tries(flaky=True)
        unsure = {
            point
            for point, runs in mapped.runs.items()
            if len(runs) < least and runs[0].probe.outcome.measured
        }
        mapped.marks = {point: [Mark.UNKNOWN] * len(mapped.symptoms) for point in marks}
        mapped.flakes, mapped.confidence = set(), 1.0
        for place in range(len(mapped.symptoms)):
            tally = {point: Counter(run[place] for run in runs) for point, runs in marks.items()}
            judged = [point for point, counts in tally.items() if counts[Mark.BAD] or counts[Mark.GOOD]]
            fails, passes = ([tally[point][mark] for point in judged] for mark in (Mark.BAD, Mark.GOOD))
            chances, all_alike = which_are_bad(fails, passes)
            if all_alike >= SURE_OF_NONE and any(passes):
                mapped.flakes.add(place)
            for point, chance in zip(judged, chances, strict=True):
                sure = max(chance, 1 - chance) * (1 - all_alike)
                if all_alike >= SURE_OF_NONE:
                    mapped.marks[point][place] = Mark.GOOD if any(passes) else Mark.BAD
                elif sure >= SURE:
                    mapped.marks[point][place] = Mark.BAD if chance > 0.5 else Mark.GOOD
                    mapped.confidence *= sure
                else:
                    unsure.add(point)
        return sorted(point for point in unsure if len(mapped.runs[point]) < MOST_RUNS_OF_A_PAIR)

    def _resolve(self, points: Iterable[Point]) -> bool:
        """Resolve these pairs, and those next to any that does not. Return whether there was such a one."""
        lab, before = self._context.lab, len(self._map.conflicts)
        waiting = set(points)
        while waiting := waiting - self._resolved:
            order = sorted(waiting)
            resolved = lab.each(lambda point: lab.resolve(self._pairs.cell(point)), order)
            self._resolved |= waiting
            for point, pair in zip(order, resolved, strict=True):
                if pair.is_uninstallable:
                    self._map.conflicts.add(point)
                    self._grid.holes.add(self._turn(point))
                    waiting.update(self._neighbours(point))
        return len(self._map.conflicts) > before

    def _has_new_conflict(self) -> bool:
        """Resolve the inferred pairs that an answer may name: those at a boundary, and each row's ends."""
        last = len(self._pairs.first.values) - 1
        return self._resolve(
            [*self._boundary(), *(point for point in self._map.like if point[1] in (0, last))]
        )

    def _neighbours(self, point: Point) -> Iterator[Point]:
        row, column = point
        for near in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if 0 <= near[0] < len(self._pairs.second.values) and 0 <= near[1] < len(self._pairs.first.values):
                yield near

    def _boundary(self) -> Counter[Point]:
        """Count, for each pair, its neighbours that come out otherwise."""
        like = self._map.like
        return Counter(
            point
            for point in like
            for other in self._neighbours(point)
            if like.get(other, like[point]) != like[point]
        )

    def _corners(self) -> list[Point]:
        """Return the runs on which the map rests most: those where a boundary turns, each with its neighbours."""
        boundary, like = self._boundary(), self._map.like
        ranked = []
        for point in sorted(boundary, key=lambda point: (-boundary[point], point)):
            ranked += [point, *(near for near in self._neighbours(point) if like.get(near) != like[point])]
        return [point for point in dict.fromkeys(ranked) if point in self._map.runs]


def _investigation(context: Context, mapped: _Map) -> Investigation:
    pairs = mapped.pairs
    groups, old = _grouped(mapped)
    leads = [group[0] for group in groups]
    main = mapped.symptoms[leads[0]] if leads else any_failure()
    proofs = list(context.steps)
    context.steps.clear()
    for point, runs in mapped.runs.items():
        for run in runs:
            context.record(pairs.name(point), run, main, run.phase)
    for step in proofs:
        context.record(step.label, step.result, main, step.phase)
    marks = {point: marks[leads[0]] for point, marks in mapped.marks.items()} if leads else {}
    result, reason = _verdict(mapped, leads, set(marks.values()))
    good, bad = _nearest_pair(mapped, main, marks)
    overall = Cause(
        (),
        result,
        reason,
        good=good,
        bad=bad,
        confidence=mapped.confidence if result.answered else None,
        incomplete=any(mapped.outcome(point) is Outcome.ERROR for point in mapped.runs),
    )
    policy = f"{pairs.base.as_of:%Y-%m-%d}" if pairs.base.as_of else "era" if pairs.eras else "today"
    return Investigation(
        pairs.base.case.name,
        tuple(Cause(tuple(mapped.symptoms[place] for place in group), result) for group in groups),
        overall,
        already_failing=old,
        workaround=Workaround(tuple(_newest_working(mapped, leads)) if result.answered else ()),
        notes=tuple(_notes(mapped, leads)),
        strip=Strip(pairs.first.name, pairs.first.values, pairs.first.yanked, policy),
        pair_map=None if mapped.contradicted else _pair_map(mapped, leads),
    )


def _grouped(mapped: _Map) -> tuple[list[list[int]], tuple[str, ...]]:
    """Group the symptoms that come and go together, the main ones first. Also return the tests that always fail."""
    symptoms, sizes = mapped.symptoms, Counter(mapped.like.values())
    groups: dict[tuple[Mark, ...], list[int]] = {}
    old = []
    for place, symptom in enumerate(symptoms):
        marks = tuple(marks[place] for marks in mapped.marks.values())
        if symptom.check and Mark.GOOD not in marks and not _skipping(mapped, place):
            old.append(symptom.check)
        elif Mark.BAD in marks:
            groups.setdefault(marks, []).append(place)

    def rank(group: list[int]) -> tuple[bool, int]:
        failing = (size for point, size in sizes.items() if mapped.marks[point][group[0]] is Mark.BAD)
        return not symptoms[group[0]].expect, -sum(failing)

    kept = (sorted(group, key=lambda place: not symptoms[place].expect) for group in groups.values())
    return sorted(kept, key=rank), tuple(dict.fromkeys(old))


def _skipping(mapped: _Map, place: int) -> list[Point]:
    symptom = mapped.symptoms[place]
    return [
        point for point, runs in mapped.runs.items() if judge(symptom, runs[0].observation).doubt in _SKIPS
    ]


def _result(mapped: _Map, leads: Sequence[int], point: Point) -> PairResult:
    marks = [mapped.marks[point][place] for place in leads]
    fails, passes = (
        tuple(at for at, mark in enumerate(marks) if mark is wanted) for wanted in (Mark.BAD, Mark.GOOD)
    )
    return PairResult(mapped.outcome(point), fails, passes)


def _pair_map(mapped: _Map, leads: Sequence[int]) -> PairMap:
    first, second = mapped.pairs.first, mapped.pairs.second
    of_runs = {point: _result(mapped, leads, point) for point in mapped.runs}
    results = {PairResult(Outcome.UNINSTALLABLE): 0}

    def place(point: Point) -> int:
        if point not in mapped.like:
            return 0
        return results.setdefault(of_runs.get(point) or of_runs[mapped.like[point]], len(results))

    rows = tuple(
        tuple(place((row, column)) for column in range(len(first.values)))
        for row in range(len(second.values))
    )
    known = tuple(sorted({*mapped.runs, *mapped.conflicts}))
    return PairMap(first.name, second.name, first.values, second.values, tuple(results), rows, known)


def _nearest_pair(
    mapped: _Map, symptom: Symptom, marks: Mapping[Point, Mark]
) -> tuple[TrialResult | None, TrialResult | None]:
    """Return a passing and a failing run that lie close together."""

    def showing(point: Point) -> TrialResult:
        runs = mapped.runs[point]
        return next((run for run in runs if judge(symptom, run.observation).mark is marks[point]), runs[0])

    good, bad = _nearest_points(marks)
    return showing(good) if good else None, showing(bad) if bad else None


def _nearest_points(marks: Mapping[Point, Mark]) -> tuple[Point | None, Point | None]:
    good, bad = (
        [point for point, mark in marks.items() if mark is wanted] for wanted in (Mark.GOOD, Mark.BAD)
    )
    apart = (
        (abs(passes[0] - fails[0]) + abs(passes[1] - fails[1]), fails, passes)
        for passes in good
        for fails in bad
    )
    if closest := min(apart, default=None):
        return closest[2], closest[1]
    return None, bad[0] if bad else None


def _verdict(mapped: _Map, leads: Sequence[int], marks: set[Mark]) -> tuple[Verdict, Note | None]:
    if mapped.contradicted:
        return Verdict.INCONCLUSIVE, Message.PAIR_IS_FLAKY(pair=mapped.pairs.name(mapped.contradicted))
    if not any(mapped.outcome(point).measured for point in mapped.runs):
        why = next((runs[0].probe.summary for runs in mapped.runs.values()), "none can be installed together")
        return Verdict.INCONCLUSIVE, Message.NO_PAIR_TESTED(why=why)
    if not leads and mapped.symptoms:
        if not any(Mark.BAD in marks for marks in mapped.marks.values()):
            return Verdict.INCONCLUSIVE, Message.EVERY_PAIR_FLAKES()
        return Verdict.NO_GOOD_VERSION, Message.EVERY_PAIR_FAILS()
    if not leads:
        return Verdict.NOT_REPRODUCED, Message.NO_PAIR_FAILS()
    if mapped.pairs.base.case.expect and not mapped.symptoms[leads[0]].expect:
        return Verdict.NOT_REPRODUCED, Message.NO_PAIR_AS_EXPECTED()
    return (
        (Verdict.FOUND, None) if Mark.GOOD in marks else (Verdict.NO_GOOD_VERSION, Message.NO_PAIR_PASSES())
    )


def _newest_working(mapped: _Map, leads: Sequence[int]) -> Iterator[str]:
    """Yield the newest pair that ran and passed, by each package in turn."""
    first, second = mapped.pairs.first, mapped.pairs.second
    working = [point for point in mapped.runs if _result(mapped, leads, point).works(len(leads))]
    newest = [max(working, key=lambda point: point[::-1]), max(working)] if working else []
    for row, column in dict.fromkeys(newest):
        yield " and ".join(
            pin(axis.name, axis.values[at], axis.values) for axis, at in ((first, column), (second, row))
        )


def _notes(mapped: _Map, leads: Sequence[int]) -> Iterator[Note]:
    name = mapped.pairs.name
    for point in {
        mapped.outcome(point): point for point in mapped.runs if not mapped.outcome(point).measured
    }.values():
        run = mapped.runs[point][0]
        yield Message.PAIR_UNTESTED(
            pair=name(point), why=run.probe.summary or shown(mapped.all_tests, run.observation)
        )
    for place in leads:
        for point in _skipping(mapped, place)[:1]:
            yield Message.PAIR_SKIPS(
                pair=name(point), seen=(mapped.symptoms[place], mapped.runs[point][0].observation)
            )
    for place in sorted(mapped.flakes):
        yield Message.FLAKE_EVERYWHERE(error=signature_of([mapped.symptoms[place]]).quote)
