"""Seeded histories of nights hold the rule that new means changed: nothing old is news, and nothing new is missed.

A made-up world decides how each cell comes out. The checks know only what was measured on earlier nights.
"""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product

import pytest

from orchestrator.matrix.compare import compare
from orchestrator.matrix.history import History
from orchestrator.matrix.selection import shard_of
from orchestrator.matrix.series import runs_before
from orchestrator.model.cell import Cell
from orchestrator.model.run import Run
from orchestrator.report.publication import newest_table
from orchestrator.store.store import Store, new_id
from tests.report.stores import days_ago, entry

NIGHTS = 12
FLAKE = "TimeoutError: lost a race"


class World:
    """Releases of `a` keep coming. A bug covers a box of versions, from one night until another."""

    def __init__(self, seed, store):
        self.random, self.store = random.Random(seed), store
        self.axes = {"a": [1, 2, 3], "b": [1, 3]}
        self.newest, self.stored = 3, {}
        self.flaky = {(self.random.randint(1, 4), 1)}
        pick = self.random.randint
        self.bugs = [
            (
                f"ValueError: bug {n % 3}",
                range(a, a + pick(1, 6)),
                range(b, b + pick(1, 3)),
                range(start, start + pick(2, 20)),
            )
            for n in range(5)
            for a, b, start in [(pick(1, 6), pick(1, 3), pick(-6, NIGHTS - 2))]
        ]

    def change_axes(self):
        if self.random.random() < 0.4:
            self.newest += 1
            self.axes["a"] = [*self.axes["a"][self.random.random() < 0.6 :], self.newest]
        for axis, most in [("a", self.newest), ("b", 4)]:
            if self.random.random() < 0.3:
                toggled = set(self.axes[axis]) ^ {self.random.randint(1, most)}
                self.axes[axis] = sorted(toggled) or self.axes[axis]

    def measure(self, a, b, night, outage):
        bugs = [
            text
            for text, *spans in self.bugs
            if all(x in span for x, span in zip((a, b, night), spans, strict=True))
        ]
        is_flaky = (a, b) in self.flaky and not bugs
        result = bugs[0] if bugs else FLAKE if is_flaky and self.random.random() < 0.5 else "pass"
        if outage or self.random.random() < 0.15:
            result = outage or self.random.choice(["skip", "error", "uninstallable", None])
        if (a, b, result, is_flaky) not in self.stored:
            key = f"{a} {b} {'flaky' if is_flaky else result}"
            made = entry(self.store, {"a": str(a), "b": str(b)}, result, key=key, marks=["flaky"] * is_flaky)
            self.stored[a, b, result, is_flaky] = made
        return self.stored[a, b, result, is_flaky]

    def night(self, night):
        """Run tonight's shards in any order, of which some die. Return their cells, and those that they call new."""
        self.change_axes()
        outage = "skip" if self.random.random() < 0.1 else None
        axes = {axis: tuple(map(str, values)) for axis, values in self.axes.items()}
        cells = [Cell(None, {"a": a, "b": b}) for a, b in product(*axes.values())]
        count = self.random.choice([1, 3, 3])
        shards = self.random.sample(range(1, count + 1), count)
        entries, told = [], set()
        for minutes, index in enumerate(shards[: count - (count > 1 and self.random.random() < 0.3)]):
            own = [self.measure(*point(cell.values), night, outage) for cell in shard_of(cells, index, count)]
            started = days_ago(NIGHTS - night - minutes / 1440)
            run = Run(new_id(), "m", started, axes, tuple(own), shard=(index, count) if count > 1 else None)
            told |= news(compare(History(self.store, runs_before(self.store, replace(run, entries=()))), run))
            self.store.add_run(run)
            entries += own
        return entries, told


def point(cell):
    return int(cell["a"]), int(cell["b"])


def news(comparison):
    return {point(shift.after.cell) for shift in comparison.newly_failing if shift.after.failure}


def adjacent(at, among):
    """Return the nearest of these cells in each of the four directions."""
    found = []
    for axis, sign in product((0, 1), (-1, 1)):
        line = [one for one in among if one[1 - axis] == at[1 - axis] and (one[axis] - at[axis]) * sign > 0]
        found += sorted(line, key=lambda one: abs(one[axis] - at[axis]))[:1]
    return found


def expectation(one, past, stayed):
    """Return whether a failure has to be news and why, or None where either answer is fair."""
    at, text = point(one.cell), one.failure.text

    def said(place):
        return [earlier.failure.text if earlier.failure else "pass" for earlier in past.get(place, [])]

    if not any(text in said(place) for place in past):
        return True, "never seen anywhere"
    if said(at)[-1:] == [text]:
        return False, "the cell had it"
    if text == FLAKE and text in said(at):
        return False, "the cell has flaked before"
    if at in stayed and said(at)[-1] == "pass" and text != FLAKE and not past[at][-1].flaky:
        return True, "the cell had passed"
    near = adjacent(at, past) if at not in past else []
    if any(said(place)[-1] == text for place in near):
        return False, "a neighbour had it"
    if near and all(place in stayed and text not in said(place) for place in near):
        return True, "no neighbour had it"
    return None


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 36), marks=pytest.mark.soak)], ids=["quick", "more"]
)
def test_nothing_old_is_news_and_nothing_new_is_missed(seeds, tmp_path):
    checked = Counter()
    for seed in seeds:
        with Store(tmp_path / str(seed)) as store:
            world, past, stayed = World(seed, store), defaultdict(list), set()
            for night in range(NIGHTS):
                entries, told = world.night(night)
                where = f"seed {seed}, night {night}"
                assert told == news(newest_table(store, "m").comparison), f"{where}: run and diff differ"
                assert told <= {point(one.cell) for one in entries if one.failure}, where
                for one in entries:
                    if one.failure and (expected := expectation(one, past, stayed)):
                        assert (point(one.cell) in told) == expected[0], f"{where}, {one.cell}: {expected[1]}"
                        checked[expected[1]] += 1
                stayed &= set(product(*world.axes.values()))
                for one in filter(lambda one: one.measured, entries):
                    past[point(one.cell)].append(one)
                    stayed.add(point(one.cell))
    assert len(checked) == 6, checked
