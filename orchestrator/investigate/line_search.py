"""This joins the pure bisection of `search` to the driver, for any row of cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from orchestrator.investigate.costs import Costs
from orchestrator.investigate.inquiry import Inquiry
from orchestrator.investigate.remarks import Remark, Topic
from orchestrator.investigate.similar_errors import compare_errors
from orchestrator.investigate.trials import Planning, Trial, TrialResult, Wanted
from orchestrator.model.cell import Cell
from orchestrator.model.observation import WHOLE_RUN
from orchestrator.model.outcome import Outcome
from orchestrator.search.plan import Ask, Conclusion, Guess, Question
from orchestrator.search.planner import Planner


class SuiteSeen(Exception):
    """The case turns out to run tests, so each of its failures needs a search of its own."""


class LineSearch:
    def __init__(
        self,
        inquiry: Inquiry,
        question: Question,
        cell: Callable[[Ask], Cell],
        label: Callable[[int], str],
        costs: Costs | None = None,
        guess: Guess | None = None,
    ) -> None:
        self.results: dict[Ask, TrialResult] = {}
        self.planner = Planner(question, costs.cost if costs else None, guess)
        self._inquiry, self._cell, self._label, self._costs = inquiry, cell, label, costs
        self._trials: dict[Ask, Trial] = {}
        self._recorded = 0

    def conclude(self, *, stop_at_suite: bool = False) -> Planning[Conclusion]:
        try:
            while wanted := self.planner.wanted():
                results = yield self._request(wanted)
                for ask in wanted:
                    if self._trials[ask] in results:
                        self._take(ask, results[self._trials[ask]], stop_at_suite)
        finally:
            if not stop_at_suite or not any(one.observation.ran_tests for one in self.results.values()):
                self._record()
        assert self.planner.conclusion
        return self.planner.conclusion

    def _request(self, wanted: tuple[Ask, ...]) -> Wanted:
        planner, costs = self.planner, self._costs
        if planner.question.policies[0] != wanted[0].policy and planner.phase != "stored":
            self._inquiry.context.tell(Remark(Topic.TRYING_ERAS))
        for ask in wanted:
            if ask not in self._trials:
                self._trials[ask] = self._inquiry.trial(self._cell(ask), ask.repeat)
        free = [ask for ask in wanted if costs and not costs.cost(ask)]
        return Wanted(
            [self._trials[ask] for ask in wanted if ask not in free],
            planner.phase,
            planner.steps_left,
            if_stored=[self._trials[ask] for ask in free],
            ahead=list(map(self._cell, planner.likely_next())),
        )

    def _take(self, ask: Ask, result: TrialResult | None, stop_at_suite: bool) -> None:
        if self._costs:
            self._costs.update(ask, found=result is not None)
        if result:
            self.results[ask] = result
            if stop_at_suite and result.observation.ran_tests:
                raise SuiteSeen
            self.planner.tell(ask, result.observation)
            self._inquiry.context.remember([result])
            self._compare(result)
            self._inquiry.check([result])

    def _compare(self, result: TrialResult) -> None:
        context, symptom = self._inquiry.context, self._inquiry.symptom
        if result.probe.outcome is not Outcome.PASS and not (result.cell.case.expect or result.probe.repeat):
            first = [context.result_of(symptom.seen_in)] if symptom else []
            runs = filter(None, [*first, *self.results.values()])
            found = compare_errors(context, symptom.check if symptom else WHOLE_RUN, runs, self._neighbours())
            self.planner.compare(found)

    def _neighbours(self) -> Iterator[tuple[TrialResult, TrialResult]]:
        """Yield the first runs of candidates that have nothing between them that could be run."""
        for ask, result in self.results.items():
            later = (self.results.get(replace(ask, index=index)) for index in count(ask.index + 1))
            following = next(one for one in later if not one or one.observation.outcome.measured)
            if following and not ask.repeat:
                yield result, following

    def _record(self) -> None:
        trail = self.planner.trail()
        for told in trail[self._recorded :]:
            self._inquiry.record(self._label(told.ask.index), self.results[told.ask], told.mark)
        self._recorded = len(trail)
