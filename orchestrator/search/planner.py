"""A planner runs a search: it says which runs it wants, is told their results, and concludes.

What it concludes depends only on which results it has, never on their order or their cost. So a search
that reads the results of an earlier one ends as that one did.
"""

from functools import cache

from orchestrator.model.observation import Comparisons, Observation, Symptom
from orchestrator.search.bisection import add_fix
from orchestrator.search.evidence import Evidence, Want, learn_symptom
from orchestrator.search.oracle import judge
from orchestrator.search.plan import Ask, Conclusion, Cost, Guess, Policy, Question, Told
from orchestrator.search.policy import decide


class Planner:
    def __init__(self, question: Question, cost: Cost | None = None, guess: Guess | None = None) -> None:
        """With no `cost`, nothing is stored and every probe costs the same."""
        ends = {question.bad, question.bad if question.good is None else question.good}
        if question.good == question.bad or not all(0 <= end < question.size for end in ends):
            raise ValueError(f"the ends must be two different candidates: {question}")
        self.question = question
        self._evidence = Evidence(cost, guess)
        self._seeking_fix = False
        self._step: Want | Conclusion | None = None
        self._stored: tuple[Ask, ...] = ()
        self._round: tuple[Ask, ...] = ()

    def wanted(self) -> tuple[Ask, ...]:
        """Return all the asks that matter now, most useful first. There are none once there is a conclusion."""
        if self._stored:
            # The driver may have found since that some of these are not stored after all.
            self._step = None
        self._advance()
        return tuple(dict.fromkeys(self._stored + self._round))

    def tell(self, ask: Ask, seen: Observation) -> None:
        """Take a result, even one that is no longer wanted. An `error` is final."""
        self._evidence.add(ask, seen)
        self._step = None

    def compare(self, comparisons: Comparisons) -> None:
        """Take what is known about errors that look alike."""
        self._evidence.comparisons.update(comparisons)
        self._step = None

    def seek_fix(self) -> None:
        """Once there is an answer, go on to look for the first candidate after it that passes again.

        If those runs show the case to be flaky, the answer itself is weighed again.
        """
        self._seeking_fix = True
        self._step = None

    def likely_next(self) -> tuple[Ask, ...]:
        """Return the first runs that may be wanted after the present ones, for fetching ahead."""
        step, wanted = self._advance(), self.wanted()
        coming = (*step.asks, *step.then()) if isinstance(step, Want) else ()
        return tuple(ask for ask in dict.fromkeys(coming) if ask.repeat == 0 and ask not in wanted)

    @property
    def phase(self) -> str:
        """Return one of stored, ends, gallop, narrow, confirm, noisy, scan, fix and done."""
        step = self._advance()
        return step.phase if isinstance(step, Want) else "done"

    @property
    def steps_left(self) -> int:
        """Return about how many rounds remain, if nothing surprising happens."""
        step = self._advance()
        return step.steps if isinstance(step, Want) else 0

    @property
    def conclusion(self) -> Conclusion | None:
        step = self._advance()
        return step if isinstance(step, Conclusion) else None

    def _advance(self) -> Want | Conclusion:
        if self._step is None:
            step = decide(self.question, self._evidence)
            if self._seeking_fix and isinstance(step, Conclusion):
                step = add_fix(self.question, self._evidence, step)
            if isinstance(step, Want):
                self._adopt(step)
            else:
                self._stored = self._round = ()
            self._step = step
        return self._step

    def _adopt(self, want: Want) -> None:
        running = tuple(ask for ask in self._round if ask not in self._evidence.told)
        if want.phase == "stored":
            self._stored, self._round = want.asks, running
        else:
            self._stored, self._round = (), tuple(filter(want.keeps, running)) or want.asks

    def trail(self) -> tuple[Told, ...]:
        """Return every run so far, with its mark for the symptom that its policy was about."""
        question, conclusion = self.question, self.conclusion

        @cache
        def symptom(policy: Policy) -> Symptom:
            if conclusion and (policy == conclusion.policy or (question.scan and not conclusion.displaced)):
                return conclusion.symptom
            known = question.symptom or learn_symptom(question, self._evidence, policy)
            return self._evidence.refined(known)

        told = self._evidence.told.items()
        return tuple(Told(ask, judge(symptom(ask.policy), seen).mark) for ask, seen in told)
