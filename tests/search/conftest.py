"""Plays a search against versions that are drawn as text, one letter each, oldest first."""

import random

import pytest

from orchestrator.model.observation import Observation
from orchestrator.model.outcome import Outcome
from orchestrator.model.signature import Signature
from orchestrator.search.boundary import find_boundary
from orchestrator.search.evidence import Evidence
from orchestrator.search.plan import Problem

NOT_FAILURES = {".": Outcome.PASS, "u": Outcome.UNINSTALLABLE, "s": Outcome.SKIP, "e": Outcome.ERROR}


def seen_as(letter):
    """`.` passes, `u` is uninstallable, `s` skips, `e` is an error, and each capital is its own failure."""
    if letter in NOT_FAILURES:
        return Observation(NOT_FAILURES[letter])
    return Observation(Outcome.FAIL, Signature("exception", letter))


class Play:
    """One search, from its first ask to its conclusion.

    `scripts` gives the successive runs of an index, of which the last goes on. `rates` gives the chance
    that a letter fails with X. `arrival` picks which of the running asks ends next.
    """

    def __init__(
        self, today, era=None, *, scripts=None, rates=None, seed=0, fix=False, prices=None, store=None,
        arrival=None, guess=None, **options,
    ):  # fmt: skip
        self.rows = {"today": today, "era": era or today}
        self.scripts, self.rates, self.seed = scripts or {}, rates or {}, seed
        self.store, self.prices, self.arrival = dict(store or {}), prices, arrival
        self.ran = []
        self.problem = Problem(**{"size": len(today), "good": 0, "bad": len(today) - 1, **options})
        self.evidence = Evidence(self.cost if prices or store else None, guess and (lambda *_: guess))
        self.conclusion = self.drive(find_boundary(self.problem, self.evidence))
        if fix:
            self.conclusion = self.drive(find_boundary(self.problem, self.evidence, fix=True))

    def cost(self, ask):
        return 0 if ask in self.store else self.prices[ask.index] if self.prices else 1

    def run(self, ask):
        script = self.scripts.get(ask.index) or self.rows[ask.policy][ask.index]
        letter = script[min(ask.repeat, len(script) - 1)]
        if letter in self.rates:
            dice = random.Random(repr((self.seed, ask))).random()
            letter = "X" if dice < self.rates[letter] else "."
        return seen_as(letter)

    def drive(self, rounds):
        while True:
            try:
                wanted = next(rounds).asks
            except StopIteration as end:
                return end.value
            ask = next((ask for ask in wanted if ask in self.store), None)
            if ask is None:
                running = wanted[: self.problem.slots]
                ask = self.arrival.choice(running) if self.arrival else running[0]
                self.ran.append(ask)
                self.store[ask] = self.run(ask)
            assert ask not in self.evidence.told
            self.evidence.add(ask, self.store[ask])

    @property
    def answer(self):
        return self.conclusion.result, self.conclusion.last_good, self.conclusion.first_bad

    @property
    def fix(self):
        return self.conclusion.last_bad, self.conclusion.first_fixed

    def tried(self, policy="today"):
        return {ask.index for ask in self.ran if ask.policy == policy}

    def runs_of(self, index):
        return sum(ask.index == index for ask in self.ran)


@pytest.fixture(scope="session")
def play():
    return Play


@pytest.fixture(scope="session")
def seen():
    return seen_as
