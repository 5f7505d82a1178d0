"""Runs for the pure search in `search/boundary.py`, along any row of cells, with what each would cost."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

from orchestrator.model.lock import Lock
from orchestrator.model.outcome import Outcome
from orchestrator.model.size import MB
from orchestrator.model.trial import Phase, Planning, TrialResult, Wanted
from orchestrator.model.versions import same_version
from orchestrator.questions.core.context import Inquiry, Mode
from orchestrator.questions.core.investigation import Bisected, Bisection
from orchestrator.questions.core.messages import Message
from orchestrator.questions.core.source import compare_errors
from orchestrator.search.boundary import Round, find_boundary, trail
from orchestrator.search.evidence import Evidence, learn_symptom
from orchestrator.search.plan import Ask, Conclusion, Guess, Problem

HEAVY = 100 * MB
COST_OF_DOWNLOAD, COST_OF_BUILD = 10.0, 4.0


def bisect_line(
    inquiry: Inquiry,
    bisection: Bisection,
    problem: Problem,
    costs: "Costs | None" = None,
    guess: Guess | None = None,
) -> Planning[Bisected]:
    evidence, results = Evidence(costs.cost if costs else None, guess), dict[Ask, TrialResult]()
    rounds = find_boundary(problem, evidence)
    conclusion = yield from _Line(inquiry, bisection, problem, evidence, results, costs).play(rounds)
    return Bisected(bisection, problem, evidence, results, conclusion)


def go_on_to_fix(inquiry: Inquiry, found: Bisected, costs: "Costs") -> Planning[Bisected]:
    """Look past the bad end for the first candidate that passes again."""
    found.evidence.cost = costs.cost
    line = _Line(inquiry, found.bisection, found.problem, found.evidence, found.results, costs)
    return replace(
        found, conclusion=(yield from line.play(find_boundary(found.problem, found.evidence, fix=True)))
    )


@dataclass
class _Line:
    inquiry: Inquiry
    bisection: Bisection
    problem: Problem
    evidence: Evidence
    results: dict[Ask, TrialResult]
    costs: "Costs | None"

    def play(self, rounds: Generator[Round, None, Conclusion]) -> Planning[Conclusion]:
        listed_before, conclusion = len(self.evidence.told), None
        try:
            while True:
                wanted = next(rounds)
                yield from (self._confirm if wanted.phase is Phase.CONFIRM else self._run)(wanted)
        except StopIteration as end:
            conclusion = cast(Conclusion, end.value)
            return conclusion
        finally:
            for ask, mark in list(trail(self.problem, self.evidence, conclusion).items())[listed_before:]:
                self.inquiry.record(self.bisection.value(ask.index), self.results[ask], mark)

    def _run(self, wanted: Round) -> Planning[None]:
        context, costs = self.inquiry.context, self.costs
        if self.problem.policies[0] != wanted.asks[0].policy and wanted.phase is not Phase.STORED:
            context.tell(Message.TRYING_ERAS())
        trials = {ask: self.inquiry.trial(self.bisection.cell(ask), ask.repeat) for ask in wanted.asks}
        free = [ask for ask in trials if costs and not costs.cost(ask)]
        results = yield from context.request(
            Wanted(
                [trial for ask, trial in trials.items() if ask not in free],
                wanted.phase,
                wanted.steps_left,
                if_stored=[trials[ask] for ask in free],
                ahead=list(map(self.bisection.cell, wanted.ahead)),
            )
        )
        for ask, result in ((ask, results[trial]) for ask, trial in trials.items() if trial in results):
            if costs:
                costs.update(ask, found=result is not None)
            if result:
                self._add(ask, result)
                self.inquiry.check([result])

    def _confirm(self, wanted: Round) -> Planning[None]:
        """Make the repeats that the search wants afresh, and in its order."""
        context, cells = self.inquiry.context, {ask: self.bisection.cell(ask) for ask in wanted.asks}
        symptom = self.inquiry.symptom or learn_symptom(self.problem, self.evidence, wanted.asks[0].policy)
        fresh = replace(self.inquiry, since=context.proof_of(cells.values(), noisy=False)[0])
        for turn in fresh.in_turns([(ask.index, ask) for ask in cells]):
            results = yield from context.run(
                [fresh.trial(cells[ask], ask.repeat) for ask in turn], Phase.CONFIRM
            )
            for ask, result in zip(turn, results, strict=True):
                self._add(ask, result)
            yield from replace(fresh, symptom=symptom).control(results[-1])
            fresh.check(results)

    def _add(self, ask: Ask, result: TrialResult) -> None:
        earlier = [run.probe.signature for other, run in self.results.items() if other.index == ask.index]
        self.results[ask] = result
        self.evidence.add(ask, result.observation)
        # While the symptom is being learnt, a repeat of the bad end may change which test it is about.
        if not (self.inquiry.symptom and ask.repeat and result.probe.signature in earlier):
            self._compare_errors(ask, result)

    def _compare_errors(self, ask: Ask, result: TrialResult) -> None:
        context, given = self.inquiry.context, self.inquiry.symptom
        if result.probe.outcome is not Outcome.PASS and not result.cell.case.expect:
            symptom = given or learn_symptom(self.problem, self.evidence, ask.policy)
            first = context.result_of(given.seen_in) if given else None
            runs = filter(None, [first, *self.results.values()])
            self.evidence.comparisons.update(compare_errors(context, symptom, runs, self._neighbours()))

    def _neighbours(self) -> Iterator[tuple[TrialResult, TrialResult]]:
        """Yield the first runs of candidates that have nothing between them that could be run."""
        for ask, result in self.results.items():
            later = (self.results.get(replace(ask, index=index)) for index in count(ask.index + 1))
            following = next(run for run in later if not run or run.observation.outcome.measured)
            if following and not ask.repeat:
                yield result, following


class Costs:
    """What each candidate of a bisection would cost, so that the search can prefer cheap ones."""

    def __init__(self, inquiry: Inquiry, bisection: Bisection) -> None:
        self._lab = inquiry.context.lab
        self._base, self._axis = bisection.base, bisection.axis
        self._likely = self._likely_stored(inquiry)
        self._missed: set[Ask] = set()
        self._costs: dict[int, float] = {}

    def cost(self, ask: Ask) -> float:
        if (ask.index, ask.repeat) in self._likely and ask not in self._missed:
            return 0.0
        return self._cost_of_running(ask.index)

    def is_heavy(self, index: int) -> bool:
        """Return whether this candidate is a big download that the host does not have yet."""
        return self._cost_of_running(index) >= COST_OF_DOWNLOAD

    def is_light(self, index: int) -> bool:
        """Return whether this candidate needs neither a big download nor a build."""
        return self._cost_of_running(index) < COST_OF_BUILD

    def update(self, ask: Ask, *, found: bool) -> None:
        """Note that a candidate has run, and so is downloaded; or that it was not in the store after all."""
        if found:
            self._costs.pop(ask.index, None)
        else:
            self._missed.add(ask)

    def _cost_of_running(self, index: int) -> float:
        if index not in self._costs:
            self._costs[index] = self._estimate(index)
        return self._costs[index]

    def _estimate(self, index: int) -> float:
        release = self._axis.releases.get(self._axis.values[index])
        python = self._base.values.get("python") or self._base.case.python
        if release is None or not python or not python[0].isdigit():
            return 1.0
        wheels = release.wheels(python, self._lab.platforms)
        if not wheels:
            return 1.0 if all(file.is_wheel for file in release.files) else COST_OF_BUILD
        size = wheels[0].size or (HEAVY if self._axis.name == "torch" else 0)
        alone = Lock(python, "", (wheels[0].as_distribution(self._axis.name, wheels[0].name.split("-")[1]),))
        return COST_OF_DOWNLOAD if size >= HEAVY and self._lab.missing(alone) else 1.0

    def _likely_stored(self, inquiry: Inquiry) -> set[tuple[int, int]]:
        """Guess which runs are stored, without resolving. Each is checked against its lock before it counts."""
        name, base = self._axis.name, self._base
        others = {axis: value for axis, value in base.values.items() if axis != name}
        positions = {value: position for position, value in enumerate(self._axis.values)}
        cells = [base.at(name, value) for value in base.case.params.get(name, ())] or [base]
        likely = set()
        for scoped in (replace(cell, scope=scope) for cell in cells for scope in inquiry.trial(cell).scopes):
            for probe in self._lab.earlier(scoped):
                values = (probe.lock.versions if probe.lock else {}) | probe.cell
                if values.get(name) in positions and all(
                    same_version(values.get(axis, value), value) for axis, value in others.items()
                ):
                    likely.add((positions[values[name]], probe.repeat))
        # The repeats of a steady search are its proof, which has to be fresh.
        return {(index, repeat) for index, repeat in likely if not repeat or inquiry.mode is Mode.NOISY}
