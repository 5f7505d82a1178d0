"""`--compare`: where does a quantity change between two ends? Each change is found as a failure would be.

This imports numpy, so it is imported only when a case compares a quantity.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product, takewhile

from packaging.version import Version

from orchestrator.model.cell import VARIABLE, Cell
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Note
from orchestrator.model.finding import PROJECT, Verdict
from orchestrator.model.outcome import Outcome
from orchestrator.model.phrases import listed
from orchestrator.model.quantity import Compared, Difference, Quantity, ValueShift
from orchestrator.model.requirement import name_of
from orchestrator.model.trial import Phase, Planning, Trial, TrialResult
from orchestrator.model.versions import as_version
from orchestrator.questions.core.comparer import Comparer, Contrast, Unmeasured, comparer_for
from orchestrator.questions.core.context import Context, Inquiry, until_consistent
from orchestrator.questions.core.finding import strip_of
from orchestrator.questions.core.investigation import Bisection, Cause, Investigation, Strip, Workaround
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.source import class_changes
from orchestrator.questions.core.workaround import as_range
from orchestrator.questions.locate.commits import CommitRange
from orchestrator.questions.locate.line import Costs
from orchestrator.questions.locate.nightlies import with_commits
from orchestrator.questions.locate.packages import with_other_release
from orchestrator.questions.locate.releases import (
    AS_GIVEN,
    Along,
    Releases,
    Search,
    causes_along,
    with_search_notes,
)
from orchestrator.questions.sides.rebuild import Between, Rebuilt
from orchestrator.search.compare.parting import first_parting
from orchestrator.search.plan import Ask

MOST_SEARCHES = 12
MOST_SPOT_CHECKS = 16
COMPILER = ("torch", "triton")
QUICK = 60.0
"""Releases are spot-checked only if a run takes at most this many seconds."""


@dataclass(frozen=True)
class _Found:
    shift: ValueShift
    contrast: Contrast
    investigation: Investigation


@dataclass
class _Row:
    """The values of one axis, in order from the good end, and the shifts among them."""

    comparer: Comparer
    name: str
    cell: Callable[[str], Cell]
    between: Callable[[str, str], Along]
    place: Callable[[str], int]
    values: list[str]
    """Any of these that has run may be an end of a search."""
    publish: Callable[[Investigation], None] = lambda so_far: None
    found: list[_Found] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    _settled: set[tuple[str, str]] = field(default_factory=set)
    _searches: int = 0

    @property
    def main(self) -> _Found | None:
        """The oldest shift. It is not one of text, or one against the ends' own, if there is another."""
        ends = self.comparer.noisy and self.comparer.noisy.ends

        def rank(found: _Found) -> tuple[bool, bool]:
            difference = found.shift.difference
            is_against = (ends[1] > ends[0]) != difference.rises if ends else difference.is_improvement
            return difference.kind == "text", is_against

        return min(self.in_order(), key=rank, default=None)

    def in_order(self) -> list[_Found]:
        return sorted(self.found, key=lambda found: self.place(found.shift.first_bad or ""))

    def measured(self) -> list[str]:
        return [
            value for value in sorted(self.values, key=self.place) if self.comparer.measured(self.cell(value))
        ]

    def explain(self, good: str, bad: str) -> Planning[bool]:
        """Find one shift between two values, and return whether there was one."""
        comparer, ends = self.comparer, (self.cell(good), self.cell(bad))
        self._settled.add((good, bad))
        self._searches += 1

        def question(context: Context) -> Planning[Investigation]:
            found = yield from causes_along(context, self.between(good, bad), *ends)
            return with_search_notes((yield from with_other_release(context, found)))

        contrast, found = yield from comparer.explain(
            *ends, lambda context: until_consistent(partial(question, context))
        )
        if not (contrast and found and found.lead.search and found.lead.search.conclusion.pair):
            self.notes += [Message.SHIFT_NOT_PLACED(name=self.name, ends=[good, bad])] if contrast else []
            return False
        lead, search = found.lead, found.lead.search
        before, after = map(search.bisection.value, search.conclusion.pair or ())
        difference = yield from _across(comparer, contrast, lead.pairs[0])
        culprit = lead.culprits[0].culprit.name.removeprefix(VARIABLE) if lead.culprits else None
        self.found.append(_Found(ValueShift(self.name, before, after, difference, culprit), contrast, found))
        self._settled.add((before, after))
        self.values += [value for value in (before, after) if value not in self.values]
        self.publish(self.so_far())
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
                self.notes.append(Message.MORE_SHIFTS(count=MOST_SEARCHES))
                return
            good, bad = min(differing, key=lambda pair: differing[pair].kind == "text")
            try:
                yield from self.explain(good, bad)
            except (Unmeasured, BadInput):
                self.notes.append(Message.SHIFT_NOT_PLACED(name=self.name, ends=[good, bad]))

    def explain_beside_the_noisy_number(self) -> Planning[None]:
        """Search for changes of text too, if the search so far has followed one noisy number of an output."""
        noisy = self.comparer.noisy
        with self.comparer.without_the_noisy_number():
            if self.comparer.noisy is not noisy:
                self._settled.clear()
                yield from self.explain_the_rest()

    def so_far(self) -> Investigation:
        comparer, main = self.comparer, self.main
        comparer.list_steps(
            main.contrast if main else None, {self.cell(value): value for value in self.values}
        )
        compared, values = _compared(comparer), tuple(sorted(self.values, key=self.place))
        about = main.shift.difference if main else compared.ends
        if about and about.old is not None:
            numbers = ((value, comparer.numbers(self.cell(value), about)) for value in self.measured())
            compared = replace(compared, points=tuple(point for point in numbers if point[1]))
        if not main:
            differ = any(note.code == Message.SHIFT_NOT_PLACED.code for note in self.notes)
            found = _unanswered(self.cell(values[0]), compared, differ=differ)
            return replace(found, strip=Strip(self.name, values), notes=tuple(self.notes))
        found, strip = main.investigation, strip_of(main.investigation)
        assert strip and found.lead.search
        if set(strip.values) <= set(values):
            search = found.lead.search
            yanked = tuple(value for value in search.bisection.axis.yanked if value in values)
            strip = replace(strip, values=values[:: -1 if search.is_fix else 1], yanked=yanked)
        compared = replace(compared, shifts=tuple(found.shift for found in self.in_order()), main=main.shift)
        return replace(found, compared=compared, strip=strip).noted(*self.notes)


def shifts_along_axis(context: Context, row: Releases) -> Planning[Investigation]:
    bisection, options = row.bisection, row.options
    if bisection.good is None:
        raise BadInput("--compare needs --good: the version whose result the others are compared with.")
    comparer, ends = comparer_for(context, bisection.base), (bisection.good, bisection.bad)

    def question() -> Planning[Investigation]:
        policies = options.policies(bisection.axis)
        choices = [tuple(bisection.cell(Ask(end, policy)) for end in ends) for policy in policies]
        chosen, contrast = yield from _first_that_passes(comparer, choices)
        as_of = "era" if policies[chosen] == "era" else options.cut_off or "today"
        row = replace(_row_of(comparer, bisection, replace(options, as_of=as_of)), publish=context.publish)
        placed = contrast is not None and (yield from row.explain(row.values[0], row.values[-1]))
        if placed:
            yield from row.explain_the_rest()
        if placed or options.scan:
            yield from comparer.look_at(list(map(row.cell, _spots(row, bisection, options))), Phase.SCAN)
            yield from row.explain_the_rest()
        yield from row.explain_beside_the_noisy_number()
        if unseen := sum(not comparer.has_run(row.cell(value)) for value in row.values):
            row.notes.append(Message.MAY_SHIFT_BETWEEN(count=unseen))
        if not (main := row.main):
            return row.so_far()
        found, lead = main.investigation, main.investigation.lead
        assert lead.search
        whole = found.with_lead(replace(lead, search=replace(lead.search, bisection=bisection)))
        earlier = takewhile(lambda value: value != main.shift.first_bad, row.measured())
        workaround = Workaround()
        if not main.shift.difference.is_improvement:
            workaround = yield from comparer.ask(
                main.contrast, partial(as_range, found=whole), list(map(row.cell, earlier))
            )
        if options.commits:
            good, bad = (run.cell for run in lead.pairs[0])
            _, further = yield from comparer.explain(
                good, bad, partial(with_commits, found=found, options=options)
            )
            lead = further.lead if further else lead.noted(Message.NO_COMMIT_STANDS_OUT())
        return (
            yield from _with_first_module(
                comparer, replace(row.so_far().with_lead(lead), workaround=workaround)
            )
        )

    return _guarded(comparer, bisection.axis.name, question)


def shifts_between_commits(context: Context, commits: CommitRange) -> Planning[Investigation]:
    comparer, name = comparer_for(context, commits.base), commits.repository.name

    def question() -> Planning[Investigation]:
        row = _Row(
            comparer,
            name,
            commits.cell,
            lambda good, bad: replace(commits, good=good, bad=bad),
            lambda commit: commits.age(commit) * (-1 if commits.is_fix else 1),
            [commits.good, commits.bad],
            context.publish,
        )
        differ = yield from comparer.learn(commits.cell(commits.good), commits.cell(commits.bad))
        if differ and (yield from row.explain(commits.good, commits.bad)):
            yield from row.explain_the_rest()
        return (yield from _with_first_module(comparer, row.so_far()))

    return _guarded(comparer, name, question)


def shifts_between_environments(
    context: Context, good: Rebuilt, bad: Rebuilt, between: Between
) -> Planning[Investigation]:
    comparer = comparer_for(context, bad.cell)

    def question() -> Planning[Investigation]:
        choices = [(before, after) for after, before in product(bad.readings, good.readings)]
        chosen, contrast = yield from _first_that_passes(
            comparer, [(old.cell, new.cell) for old, new in choices]
        )
        before, after = (
            replace(side, readings=[reading], original=None)
            for side, reading in zip((good, bad), choices[chosen], strict=True)
        )
        found, labels = None, {before.cell: "good", after.cell: "bad"}

        def keep(so_far: Investigation) -> None:
            comparer.list_steps(contrast, labels)
            context.publish(replace(so_far, compared=_compared(comparer)))

        if contrast:
            contrast, found = yield from comparer.explain(
                before.cell, after.cell, lambda inner: between(replace(inner, keep=keep), before, after)
            )
        if contrast and found:
            comparer.list_steps(contrast, labels)
            found = yield from with_shifts(comparer, contrast, found)
        comparer.list_steps(contrast, labels)
        return found or _unanswered(bad.cell, _compared(comparer), differ=contrast is not None)

    return _guarded(comparer, None, question)


def with_shifts(comparer: Comparer, contrast: Contrast, found: Investigation) -> Planning[Investigation]:
    """List each culprit's shifts. Whatever had to be undone for the way out changes the result too."""
    causes = (*found.causes, *(obstacle for obstacle in found.obstacles if obstacle.answered))
    found = replace(found, causes=causes, obstacles=(), compared=_compared(comparer))
    if contrast.difference.is_improvement:
        found = replace(found, workaround=Workaround())
    shifts = []
    for traced in (traced for cause in causes for traced in cause.named):
        culprit, name = traced.culprit, traced.culprit.name.removeprefix(VARIABLE)
        difference = yield from _across(comparer, contrast, traced.pair)
        shifts.append(ValueShift(name, traced.passing, culprit.first_bad or culprit.bad, difference, name))
        comparer.context.publish(
            replace(found, compared=replace(_compared(comparer), shifts=tuple(shifts), main=shifts[0]))
        )
        first_bad, last = (as_version(value or "") for value in (culprit.first_bad, culprit.bad))
        if first_bad and last and first_bad != last and name != PROJECT:
            shifts += yield from _later_shifts(
                comparer, traced.pair[1].cell, name, [first_bad.public, last.public]
            )
    if not shifts:
        return found
    compared = replace(_compared(comparer), shifts=tuple(dict.fromkeys(shifts)), main=shifts[0])
    return (yield from _with_first_module(comparer, replace(found, compared=compared)))


def joined_blames(first: Investigation, second: Investigation) -> Investigation:
    """Join a blame with one for a shift that was left once its culprits had been pinned."""
    assert second.compared
    shifts = (*(first.compared.shifts if first.compared else ()), *second.compared.shifts)
    pins = {name_of(line): line for found in (first, second) for line in found.workaround.constraints}
    lines = tuple(pins.values()) if first.workaround.constraints and second.workaround.constraints else ()
    return replace(
        first,
        causes=tuple(sorted((*first.causes, *second.causes), key=lambda cause: not cause.answered)),
        overall=second.overall,
        compared=replace(second.compared, shifts=shifts, main=next(iter(shifts), None)),
        workaround=Workaround(
            (listed(lines),) if lines else (), lines[0] if len(lines) == 1 else None, lines
        ),
    ).noted(*second.notes)


def _later_shifts(comparer: Comparer, cell: Cell, name: str, ends: list[str]) -> Planning[list[ValueShift]]:
    """Follow a culprit from its first bad release to the one that the bad side has."""
    axis = comparer.context.lab.axis(cell, name, ends)
    row = _row_of(comparer, Bisection(cell, axis, axis.index(ends[0]), axis.index(ends[1])), AS_GIVEN)
    yield from comparer.look_at([row.cell(row.values[0]), row.cell(row.values[-1])], Phase.NARROW)
    yield from row.explain_the_rest()
    return [found.shift for found in row.in_order()]


def _guarded(
    comparer: Comparer, axis: str | None, question: Callable[[], Planning[Investigation]]
) -> Planning[Investigation]:
    """Ask until the noise is learnt. An end that does not pass leaves nothing to compare."""
    try:
        return (yield from comparer.until_settled(question))
    except Unmeasured as stop:
        end = stop.result
    if end.observation.outcome is Outcome.PASS:
        raise BadInput(f"There is nothing to compare with {end.cell.label}. {end.observation.reason}")
    comparer.list_steps(None, {})
    name = end.cell.label if axis else f"The {end.cell.values.get('env', 'earlier')} environment"
    if end.probe.failure:
        overall = Cause((), Verdict.INCONCLUSIVE, Message.NOTHING_TO_COMPARE(end=name), bad=end)
    else:
        incomplete = end.probe.outcome in (Outcome.ERROR, Outcome.SKIP)
        overall = Cause(
            (),
            Verdict.INCONCLUSIVE,
            Message.NOT_COMPARED(end=name, reason=end.probe.reason),
            incomplete=incomplete,
        )
    strip = Strip(axis, ()) if axis else None
    return Investigation(
        end.cell.case.name, overall=overall, strip=strip, compared=Compared(comparer.quantity)
    )


def _unanswered(cell: Cell, compared: Compared, *, differ: bool) -> Investigation:
    overall = Cause((), Verdict.NOT_REPRODUCED, Message.SAME_AT_BOTH_ENDS())
    if differ:
        overall = Cause((), Verdict.INCONCLUSIVE, Message.NO_STEP_STANDS_OUT())
    return Investigation(cell.case.name, overall=overall, compared=compared)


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


def _row_of(comparer: Comparer, bisection: Bisection, options: Search) -> _Row:
    assert bisection.good is not None
    axis, step = bisection.axis, 1 if bisection.good < bisection.bad else -1
    index = {value: position for position, value in enumerate(axis.values)}
    options = replace(options, fix=False, scan=False)
    return _Row(
        comparer,
        axis.name,
        lambda value: bisection.cell(Ask(index[value], options.policies(axis)[0])),
        lambda good, bad: Releases(replace(bisection, good=index[good], bad=index[bad]), options),
        lambda value: index[value] * step,
        [axis.values[at] for at in range(bisection.good, bisection.bad + step, step)],
    )


def _spots(row: _Row, bisection: Bisection, options: Search) -> list[str]:
    """Choose the releases to run in case the quantity changes there and then changes back."""
    comparer, axis = row.comparer, bisection.axis
    unseen = [value for value in row.values if not comparer.has_run(row.cell(value))]
    if options.scan:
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


def _compared(comparer: Comparer) -> Compared:
    ignored = () if comparer.noisy else tuple(comparer.steady.ignored())
    return Compared(comparer.quantity, ends=comparer.ends, ignored=ignored)


def _with_first_module(comparer: Comparer, found: Investigation) -> Planning[Investigation]:
    """Run the main pair twice more with each torch module's calls recorded, to see where the values first part."""
    context, found = comparer.context, replace(found, changes=())
    pair = next((pair for cause in found.causes for pair in cause.pairs), None)
    if not (pair and found.compared) or comparer.quantity.is_cost:
        return found
    if not all("torch" in run.lock.versions for run in pair):
        return found
    context.tell(Message.RECORDING_MODULES())
    cells = [replace(run.cell, case=replace(run.cell.case, compare=Quantity("modules"))) for run in pair]
    results = yield from context.run(
        [Trial(cell, repeat) for cell in cells for repeat in (0, 1)], Phase.MODULES
    )
    records = [record.text for result in results for record in result.observation.measurements]
    one_compiler = all(
        pair[0].lock.versions.get(name) == pair[1].lock.versions.get(name) for name in COMPILER
    )
    if len(records) < len(results) or not (
        first := first_parting(records[:2], records[2:], one_compiler=one_compiler)
    ):
        return found
    # If a module's class was exchanged or has not changed, then whatever built or called it has.
    sources = first.sources[len(first.parting.classes) > 1 :] if first.parting.how == "output" else []
    changed = (class_changes(context, (pair[0].probe, pair[1].probe), *source) for source in sources)
    return replace(
        found,
        compared=replace(found.compared, parting=first.parting),
        changes=next(filter(None, changed), ()),
    )
