"""Evidence holds the results that a search has been told. A line reads them for one failure under one policy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from orchestrator.model.failure_identity import alike
from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import expected_symptoms, judge
from orchestrator.model.outcome import Outcome
from orchestrator.model.trial import Phase
from orchestrator.search.plan import Ask, Cost, Gap, Guess, Policy, Problem

MOST_RUNS = 240
"""A noisy search gives up after this many runs, so no candidate can have more."""


@dataclass(frozen=True)
class Want:
    """A search cannot go on without these runs."""

    phase: Phase
    asks: tuple[Ask, ...]
    steps: int
    """About this many rounds remain."""
    keeps: Callable[[Ask], bool] = lambda ask: False
    """Whether an ask of the round before still matters. While one does, the new round waits."""
    then: Callable[[], Iterable[Ask]] = tuple
    """Returns what may be wanted next."""


class Evidence:
    def __init__(self, cost: Cost | None, guess: Guess | None = None) -> None:
        self.cost, self.guess = cost, guess
        self.guesses: dict[tuple[Policy, range], tuple[int, int] | None] = {}
        self.told: dict[Ask, Observation] = {}
        self.comparisons: dict[frozenset[object], bool] = {}
        self._runs: dict[Policy, dict[int, list[Observation]]] = defaultdict(dict)
        self._marks: dict[object, dict[int, list[Mark]]] = defaultdict(dict)

    def add(self, ask: Ask, seen: Observation) -> None:
        self.told.setdefault(ask, seen)
        # A repeat counts once all before it are in, so that the order of arrival cannot matter.
        while (following := self.following(ask.index, ask.policy)) in self.told:
            self._runs[ask.policy].setdefault(ask.index, []).append(self.told[following])

    def refined(self, symptom: Symptom) -> Symptom:
        """Return the symptom with all that is known about errors that look like it."""
        if not self.comparisons:
            return symptom
        return replace(symptom, comparisons={**symptom.comparisons, **self.comparisons})

    def runs(self, policy: Policy) -> Mapping[int, Sequence[Observation]]:
        return self._runs[policy]

    def marks(self, symptom: Symptom, policy: Policy) -> Mapping[int, list[Mark]]:
        """Return the mark of each run. A noisy search asks after every run, so none is judged twice."""
        known = self._marks[symptom, id(symptom.seen_in), frozenset(symptom.comparisons.items()), policy]
        for index, runs in self._runs[policy].items():
            if len(marks := known.get(index, [])) < len(runs):
                known[index] = marks + [judge(symptom, seen).mark for seen in runs[len(marks) :]]
        return known

    def following(self, index: int, policy: Policy) -> Ask:
        return Ask(index, policy, len(self._runs[policy].get(index, ())))

    def stored(self, indices: range, policy: Policy) -> Want | None:
        """Ask for the stored results among these candidates that have not been read yet."""
        if self.cost is None:
            return None
        following = (self.following(index, policy) for index in indices)
        free = tuple(ask for ask in following if ask.repeat < MOST_RUNS and self.cost(ask) == 0)
        return Want(Phase.STORED, free, len(indices).bit_length() + 1) if free else None


def learn_symptom(problem: Problem, evidence: Evidence, policy: Policy) -> Symptom:
    """Return the bad end's commonest failure, preferring one that the good end does not have."""
    runs = evidence.runs(policy)
    failing = [seen for seen in runs.get(problem.bad, ()) if seen.failures]
    passing = runs.get(problem.good, ()) if problem.good is not None else ()
    shown = [symptom for seen in failing for symptom in expected_symptoms(seen, problem.expect)]
    if not shown:
        unexpected = failing[0].signature if failing else None
        return Symptom(error=unexpected, expect=problem.expect)
    counts = Counter(map(_wording, shown))

    def rank(symptom: Symptom) -> tuple[bool, int]:
        return any(judge(symptom, seen).mark is Mark.GOOD for seen in passing), counts[_wording(symptom)]

    return max(shown, key=rank)


def _wording(symptom: Symptom) -> tuple[str, str]:
    return symptom.check, symptom.error.text if symptom.error else ""


def between(start: int, end: int) -> range:
    """Return both ends and all between them, in either direction."""
    step = 1 if start <= end else -1
    return range(start, end + step, step)


@dataclass(frozen=True)
class Line:
    """A row of candidates that ends at a failing one, as they stand at this moment.

    A place counts from the end that is hoped to pass, so a regression and a fix look alike.
    """

    evidence: Evidence
    indices: range
    policy: Policy
    symptom: Symptom
    known: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Counts of runs off the line, to show how flaky the case is: failures and passes when good, then when bad."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "symptom", self.evidence.refined(self.symptom))

    @property
    def last(self) -> int:
        return len(self.indices) - 1

    def runs(self, place: int) -> Sequence[Observation]:
        return self.evidence.runs(self.policy).get(self.indices[place], ())

    @cached_property
    def history(self) -> dict[int, list[Mark]]:
        """Return the mark of every run, for each place that was tried, in order of place."""
        marks = self.evidence.marks(self.symptom, self.policy)
        tried = sorted((self.indices.index(index), marks[index]) for index in marks if index in self.indices)
        return {
            place: [Mark.UNKNOWN] * len(its) if self._may_pass_by_luck(place, its) else its
            for place, its in tried
        }

    def _may_pass_by_luck(self, place: int, marks: Sequence[Mark]) -> bool:
        """Return whether a place that passes now and then may have the same flaky failure, in other words."""
        symptom = self.symptom
        if Mark.UNKNOWN not in marks or Mark.GOOD not in marks or Mark.BAD in marks or symptom.expect:
            return False
        errors = filter(None, (seen.failures.get(symptom.check) for seen in self.runs(place)))
        return any(symptom.error and alike(error, symptom.error) for error in errors)

    @cached_property
    def marks(self) -> dict[int, Mark]:
        """Return what the first run that could be judged says, for each place that was tried."""
        return {
            place: next((mark for mark in marks if mark is not Mark.UNKNOWN), Mark.UNKNOWN)
            for place, marks in self.history.items()
        }

    @property
    def contradicted(self) -> bool:
        return any(Mark.GOOD in marks and Mark.BAD in marks for marks in self.history.values())

    def places(self, mark: Mark) -> list[int]:
        return [place for place, its in self.marks.items() if its is mark]

    def count(self, place: int, mark: Mark) -> int:
        return self.history.get(place, []).count(mark)

    def errored(self, place: int) -> bool:
        return any(seen.outcome is Outcome.ERROR for seen in self.runs(place))

    def more(self, place: int, count: int = 1) -> tuple[Ask, ...]:
        """Return the next runs of a place, less any that have come in ahead of their turn."""
        done = len(self.runs(place))
        asks = (Ask(self.indices[place], self.policy, done + ahead) for ahead in range(count))
        return tuple(ask for ask in asks if ask not in self.evidence.told)

    def first_runs(self, places: Iterable[int]) -> tuple[Ask, ...]:
        return tuple(Ask(self.indices[place], self.policy) for place in places)

    def price(self, place: int) -> float:
        cost = self.evidence.cost
        return cost(Ask(self.indices[place], self.policy)) if cost else 1.0

    def holds(self, ask: Ask, low: int, high: int) -> bool:
        """Return whether an ask lies strictly between two places."""
        return ask.policy == self.policy and ask.index in self.indices[low + 1 : high]

    def proof(self, place: int, mark: Mark | None = None) -> Ask:
        repeat = self.history[place].index(mark or self.marks[place])
        return Ask(self.indices[place], self.policy, repeat)

    def symptom_at(self, place: int) -> Symptom:
        """Return the symptom as a failing place shows it. Under `expect`, its words may differ there."""
        seen = self.runs(place)[self.proof(place, Mark.BAD).repeat]
        return replace(self.symptom, error=judge(self.symptom, seen).error, seen_in=seen)

    def guessed(self) -> tuple[int, int] | None:
        """Return the places that are guessed to pass and to fail. The guess is made once, when first wanted."""
        evidence, key = self.evidence, (self.policy, self.indices)
        if evidence.guess and key not in evidence.guesses:
            error = self.symptom_at(self.last).error if self.count(self.last, Mark.BAD) else None
            passes = bool(self.count(0, Mark.GOOD))
            evidence.guesses[key] = evidence.guess(self.indices, error, passes) if error else None
        pair = evidence.guesses.get(key)
        return pair and (self.indices.index(pair[0]), self.indices.index(pair[1]))

    def beyond(self, first_bad: int, indices: range) -> "Line":
        """Return another line for the same failure, which knows what this one saw on each side of `first_bad`."""
        tally = Counter(
            (self.indices[place] >= first_bad, mark)
            for place, marks in self.history.items()
            for mark in marks
            if self.indices[place] not in indices
        )
        good = tally[False, Mark.BAD], tally[False, Mark.GOOD]
        bad = tally[True, Mark.BAD], tally[True, Mark.GOOD]
        return replace(self, indices=indices, known=(*good, *bad))

    def stretches(self) -> tuple[Gap, ...]:
        def kind(place: int) -> object:
            if self.marks[place] is not Mark.UNKNOWN:
                return None
            seen = self.runs(place)[0]
            judgement = judge(self.symptom, seen)
            return seen.outcome, judgement.doubt, judgement.error and judgement.error.mark

        oldest_first = sorted(self.marks, key=self.indices.__getitem__)
        groups = (list(places) for key, places in groupby(oldest_first, kind) if key)
        return tuple(Gap(self.indices[g[0]], self.indices[g[-1]], self.runs(g[0])[0]) for g in groups)
