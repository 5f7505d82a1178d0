"""Where does a quantity change between two ends? Each change is found by the search that would find a failure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product, takewhile

from packaging.version import Version

from orchestrator.investigate.along_axis import AxisAnswer, along_axis
from orchestrator.investigate.between_environments import BlameAnswer, between_environments
from orchestrator.investigate.bisection import Bisection, Search
from orchestrator.investigate.comparer import Comparer, Contrast, Unmeasured
from orchestrator.investigate.context import Context, Tried
from orchestrator.investigate.costs import Costs
from orchestrator.investigate.failures import Explanation
from orchestrator.investigate.first_module import first_module
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.repository import commit_in, open_repository
from orchestrator.investigate.sides import Side
from orchestrator.investigate.trials import Planning, TrialResult
from orchestrator.investigate.way_out import ways_along_axis
from orchestrator.investigate.which_commit import CommitAnswer, between_commits, commit_ends
from orchestrator.investigate.which_packages import Blamed
from orchestrator.model.case import Span
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.finding import Change
from orchestrator.model.outcome import Outcome
from orchestrator.model.quantity import Compared, Difference, ValueShift
from orchestrator.model.versions import as_version
from orchestrator.runner.axes import axis_for
from orchestrator.search.plan import Ask

MOST_SEARCHES = 12
MOST_SPOT_CHECKS = 16
QUICK = 60.0
"""Releases are spot-checked only if a run takes at most this many seconds."""

Searched = tuple[AxisAnswer, CommitAnswer | None]
Further = Callable[[Context, AxisAnswer], Planning[CommitAnswer]]


@dataclass(frozen=True)
class ShiftAnswer:
    compared: Compared
    tried: Sequence[Tried]
    found: AxisAnswer | BlameAnswer | None = None
    """This is the answer for the main shift."""
    commit: CommitAnswer | None = None
    values: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    remarks: tuple[Remark, ...] = ()
    differ: bool = True
    obstacle: TrialResult | None = None
    """This end did not pass."""


@dataclass(frozen=True)
class _Found:
    shift: ValueShift
    contrast: Contrast
    answer: AxisAnswer
    commit: CommitAnswer | None


@dataclass
class _Row:
    """These are the values of one axis, in order from the good end."""

    comparer: Comparer
    name: str
    cell: Callable[[str], Cell]
    search: Callable[[str, str, Context], Planning[Searched]]
    place: Callable[[str], int]
    values: list[str]
    """Any of these that has run may be an end of a search."""
    found: list[_Found] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    _settled: set[tuple[str, str]] = field(default_factory=set)
    _searches: int = 0

    @property
    def main(self) -> _Found | None:
        """Return the oldest shift. It is not one of text, or one against the ends' own, if there is another."""
        ends = self.comparer.ends

        def rank(one: _Found) -> tuple[bool, bool]:
            found = one.shift.difference
            return found.kind == "text", ends is not None and ends.rises != found.rises

        return min(self.in_order(), key=rank, default=None)

    def in_order(self) -> list[_Found]:
        return sorted(self.found, key=lambda one: self.place(one.shift.first_bad or ""))

    def measured(self) -> list[str]:
        return [
            value for value in sorted(self.values, key=self.place) if self.comparer.measured(self.cell(value))
        ]

    def explain(self, good: str, bad: str) -> Planning[bool]:
        """Find one shift between two values, and return whether there was one."""
        comparer = self.comparer
        self._settled.add((good, bad))
        self._searches += 1
        contrast, found = yield from comparer.explain(
            self.cell(good), self.cell(bad), partial(self.search, good, bad)
        )
        if contrast and not (found and found[0].main.result.answered):
            self.remarks.append(Remark(Topic.SHIFT_NOT_PLACED, name=self.name, ends=[good, bad]))
        if not (contrast and found and found[0].main.conclusion.pair):
            return False
        main = found[0].main
        before, after = map(main.value, found[0].main.conclusion.pair)
        difference = yield from _across(comparer, contrast, main.pair)
        self.found.append(
            _Found(ValueShift(self.name, before, after, difference, main.crossing.culprit), contrast, *found)
        )
        self._settled.add((before, after))
        self.values += [value for value in (before, after) if value not in self.values]
        return True

    def explain_the_rest(self) -> Planning[None]:
        """Search wherever two neighbours among the values that have run still differ. Changes of text go last."""
        while True:
            unsettled = (pair for pair in pairwise(self.measured()) if pair not in self._settled)
            differing = {
                pair: found
                for pair in unsettled
                if (found := self.comparer.seems_to_differ(*map(self.cell, pair)))
            }
            if not differing:
                return
            if self._searches >= MOST_SEARCHES:
                self.remarks.append(Remark(Topic.MORE_SHIFTS, count=MOST_SEARCHES))
                return
            good, bad = min(differing, key=lambda pair: differing[pair].kind == "text")
            try:
                yield from self.explain(good, bad)
            except (Unmeasured, BadInput):
                self.remarks.append(Remark(Topic.SHIFT_NOT_PLACED, name=self.name, ends=[good, bad]))


def shifts_along_axis(
    context: Context, bisection: Bisection, search: Search, further: Further | None = None
) -> Planning[ShiftAnswer]:
    """`further` goes on from the main shift to its commit."""
    if bisection.good is None:
        raise BadInput("--compare needs --good: the version whose result the others are compared with.")
    comparer, ends = _comparer(context, bisection.base), (bisection.good, bisection.bad)

    def question() -> Planning[ShiftAnswer]:
        policies = search.policies(bisection.axis)
        choices = [tuple(bisection.cell(Ask(end, policy)) for end in ends) for policy in policies]
        chosen, contrast = yield from _first_that_passes(comparer, choices)
        era = policies[chosen] == "era"
        row = _releases(
            comparer, bisection, replace(search, as_of="era" if era else search.cut_off or "today")
        )
        placed = contrast is not None and (yield from row.explain(row.values[0], row.values[-1]))
        if placed:
            yield from row.explain_the_rest()
        if placed or search.scan:
            yield from comparer.look_at(list(map(row.cell, _spots(row, bisection, search))), "scan")
            yield from row.explain_the_rest()
        if unseen := len(row.values) - len([one for one in row.values if comparer.has_run(row.cell(one))]):
            row.remarks.append(Remark(Topic.MAY_SHIFT_BETWEEN, count=unseen))
        answer = yield from _answer(row)
        if not (main := row.main):
            return answer
        whole = replace(main.answer.main, bisection=bisection)
        earlier = takewhile(lambda value: value != main.shift.first_bad, row.measured())
        ways = yield from comparer.ask(
            main.contrast,
            lambda inner: ways_along_axis(Inquiry(inner, whole.conclusion.symptom), whole, None),
            alike=list(map(row.cell, earlier)),
        )
        answer = replace(answer, found=replace(main.answer, ways_out=ways))
        if further:
            good, bad = (result.cell for result in whole.pair)
            _, commit = yield from comparer.explain(good, bad, lambda inner: further(inner, main.answer))
            answer = replace(
                answer, commit=commit or CommitAnswer(remarks=(Remark(Topic.NO_COMMIT_STANDS_OUT),))
            )
        return replace(answer, tried=_steps(row))

    return _guarded(comparer, question)


def shifts_between_commits(context: Context, base: Cell, span: Span, search: Search) -> Planning[ShiftAnswer]:
    good, bad = commit_ends(context, base, span, search)
    comparer, repository = _comparer(context, base), open_repository(context, good, span.axis, search.repo)
    first, last = (commit_in(end.values[span.axis]) for end in (good, bad))
    backwards = repository.clone.fork(first, last) == last

    def one(before: str, after: str, inner: Context) -> Planning[Searched]:
        return between_commits(inner, base, Span(span.axis, before, after), search)

    def place(commit: str) -> int:
        return -repository.clone.count(last, commit) if backwards else repository.clone.count(first, commit)

    def question() -> Planning[ShiftAnswer]:
        row = _Row(comparer, span.axis, partial(repository.cell, good), one, place, [first, last])
        if (yield from comparer.learn(good, bad)) and (yield from row.explain(first, last)):
            yield from row.explain_the_rest()
        return (yield from _answer(row))

    return _guarded(comparer, question)


def shifts_between_environments(context: Context, good: Side, bad: Side) -> Planning[ShiftAnswer]:
    comparer = _comparer(context, bad.cell)

    def question() -> Planning[ShiftAnswer]:
        choices = [(before, after) for after, before in product(bad.readings, good.readings)]
        chosen, contrast = yield from _first_that_passes(comparer, [(a.cell, b.cell) for a, b in choices])
        before, after = (
            replace(side, readings=[reading], original=None)
            for side, reading in zip((good, bad), choices[chosen], strict=True)
        )
        blame = None
        if contrast:
            contrast, blame = yield from comparer.explain(
                before.cell, after.cell, lambda inner: between_environments(inner, before, after)
            )
        answer = ShiftAnswer(_compared(comparer), (), blame, differ=contrast is not None)
        if contrast and blame and isinstance(blame.found, Explanation):
            answer = yield from _with_culprits(comparer, contrast, answer, blame, blame.found)
        names = {repr(before.cell): "good", repr(after.cell): "bad"}
        return replace(answer, tried=comparer.steps(contrast, lambda cell: names.get(repr(cell))))

    return _guarded(comparer, question)


def _with_culprits(
    comparer: Comparer,
    contrast: Contrast,
    answer: ShiftAnswer,
    blame: BlameAnswer,
    found: Explanation[Blamed],
) -> Planning[ShiftAnswer]:
    """List each culprit's shifts. Whatever had to be undone for the way out changes the result too."""
    found = replace(
        found, failures=(*found.failures, *(one for one in found.obstacles if one.answered)), obstacles=()
    )
    traced = [each for one in found.failures if one.answer for each in one.answer.traced if not each.rivals]
    shifts = []
    for one in traced:
        name, first_bad = one.culprit.name, one.culprit.first_bad
        difference = yield from _across(comparer, contrast, one.pair)
        shifts.append(ValueShift(name, one.passing, first_bad or one.culprit.bad, difference, name))
        if first_bad and one.culprit.bad and as_version(first_bad) not in (None, as_version(one.culprit.bad)):
            shifts += yield from _later_shifts(comparer, one.pair[1].cell, name, [first_bad, one.culprit.bad])
    answer = replace(answer, found=replace(blame, found=found))
    if not traced:
        return answer
    parting, changes = yield from first_module(comparer, traced[0].pair)
    compared = replace(answer.compared, shifts=tuple(dict.fromkeys(shifts)), main=shifts[0], parting=parting)
    return replace(answer, compared=compared, changes=changes)


def _later_shifts(comparer: Comparer, cell: Cell, name: str, ends: list[str]) -> Planning[list[ValueShift]]:
    """Follow a culprit from its first bad release to the one that the bad side has."""
    ends = [Version(end).public for end in ends]
    axis = axis_for(comparer.context.runner, cell, name, ends)
    row = _releases(
        comparer, Bisection(cell, axis, axis.index(ends[0]), axis.index(ends[1])), Search("today")
    )
    yield from comparer.look_at([row.cell(row.values[0]), row.cell(row.values[-1])], "narrow")
    yield from row.explain_the_rest()
    return [one.shift for one in row.in_order()]


def _comparer(context: Context, cell: Cell) -> Comparer:
    assert cell.case.compare
    if context.flaky:
        raise BadInput("--compare repeats runs by itself, so leave out --flaky.")
    return Comparer(context, cell.case.compare)


def _guarded(comparer: Comparer, question: Callable[[], Planning[ShiftAnswer]]) -> Planning[ShiftAnswer]:
    try:
        return (yield from comparer.until_settled(question))
    except Unmeasured as stop:
        end = stop.result
        if end.observation.outcome is Outcome.PASS:
            raise BadInput(
                f"There is nothing to compare with {end.cell.label}. {end.observation.reason}"
            ) from None
        return ShiftAnswer(Compared(comparer.quantity), comparer.steps(None, lambda cell: None), obstacle=end)


def _first_that_passes(
    comparer: Comparer, choices: Sequence[Sequence[Cell]]
) -> Planning[tuple[int, Contrast | None]]:
    """Learn from the first pair of ends of which both pass, and return its position and how they differ."""
    stops = []
    for position, (good, bad) in enumerate(choices):
        try:
            return position, (yield from comparer.learn(good, bad))
        except Unmeasured as stop:
            stops.append(stop)
            if stop.result.observation.outcome in (Outcome.PASS, Outcome.ERROR):
                raise
    raise stops[0]


def _releases(comparer: Comparer, bisection: Bisection, search: Search) -> _Row:
    assert bisection.good is not None
    axis, step = bisection.axis, 1 if bisection.good < bisection.bad else -1
    index = {value: position for position, value in enumerate(axis.values)}
    search = replace(search, fix=False, scan=False)

    def cell(value: str) -> Cell:
        return bisection.cell(Ask(index[value], search.policies(axis)[0]))

    def one(good: str, bad: str, context: Context) -> Planning[Searched]:
        return (
            yield from along_axis(context, replace(bisection, good=index[good], bad=index[bad]), search)
        ), None

    values = [axis.values[at] for at in range(bisection.good, bisection.bad + step, step)]
    return _Row(comparer, axis.name, cell, one, lambda value: index[value] * step, values)


def _spots(row: _Row, bisection: Bisection, search: Search) -> list[str]:
    """Choose the releases to run in case the quantity changes there and then changes back."""
    comparer, axis = row.comparer, bisection.axis
    unseen = [value for value in row.values if not comparer.has_run(row.cell(value))]
    if search.scan:
        return unseen
    if (
        comparer.noisy
        or not axis.releases
        or min(run.probe.seconds for run in comparer.runs.values()) > QUICK
    ):
        return []
    costs = Costs(Inquiry(comparer.context, None), bisection)
    unseen = [value for value in unseen if costs.is_light(axis.values.index(value))]
    if len(unseen) > MOST_SPOT_CHECKS:
        firsts = {Version(value).release[:2]: value for value in reversed(axis.values)}
        unseen = [value for value in unseen if value in firsts.values()]
    return unseen[:: -(-len(unseen) // MOST_SPOT_CHECKS) or 1]


def _across(comparer: Comparer, contrast: Contrast, pair: Sequence[TrialResult]) -> Planning[Difference]:
    """Return how the pair at a boundary differs. It has usually been tested already."""
    found = yield from comparer.contrast(pair[0].cell, pair[1].cell, contrast.attempt)
    return (found or contrast).difference


def _answer(row: _Row) -> Planning[ShiftAnswer]:
    comparer, main = row.comparer, row.main
    compared = _compared(comparer)
    about = main.shift.difference if main else compared.ends
    if about and about.old is not None:
        numbers = ((value, comparer.numbers(row.cell(value), about)) for value in row.measured())
        compared = replace(compared, points=tuple(point for point in numbers if point[1]))
    values = tuple(sorted(row.values, key=row.place))
    is_unplaced = any(remark.topic is Topic.SHIFT_NOT_PLACED for remark in row.remarks)
    answer = ShiftAnswer(compared, _steps(row), values=values, remarks=tuple(row.remarks), differ=is_unplaced)
    if not main:
        return answer
    parting, changes = yield from first_module(comparer, main.answer.main.pair)
    compared = replace(
        compared, shifts=tuple(one.shift for one in row.in_order()), main=main.shift, parting=parting
    )
    return replace(
        answer, compared=compared, found=main.answer, commit=main.commit, changes=changes, differ=True
    )


def _compared(comparer: Comparer) -> Compared:
    ignored = () if comparer.noisy else tuple(comparer.steady.ignored())
    return Compared(comparer.quantity, ends=comparer.ends, ignored=ignored)


def _steps(row: _Row) -> list[Tried]:
    names = {repr(row.cell(value)): value for value in row.values}
    return row.comparer.steps(row.main.contrast if row.main else None, lambda cell: names.get(repr(cell)))
