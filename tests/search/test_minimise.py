from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.finding import Mark
from orchestrator.search.minimise import Minimal
from orchestrator.search.minimise import minimise as planner


def minimise(differences, test, close=lambda mix: mix, suspects=(), slots=1):
    def batch(mixes):
        assert len(mixes) <= slots
        yield
        return list(map(test, mixes))

    order = [*(one for one in suspects if one in differences), *differences]
    steps = planner(order, batch, close, slots)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def closure(needs):
    def close(mix):
        more = mix.union(*(needs.get(item, ()) for item in mix))
        return mix if more == mix else close(more)

    return close


class World:
    """Fails when all the culprits have moved, and in another way when an item lacks what it needs."""

    def __init__(self, culprits, needs):
        self.culprits, self.close, self.mixes = frozenset(culprits), closure(needs), []

    def mark(self, mix):
        if self.close(mix) != mix:
            return Mark.UNKNOWN
        return Mark.BAD if self.culprits <= mix else Mark.GOOD

    def test(self, mix):
        assert mix not in self.mixes
        self.mixes.append(mix)
        return self.mark(mix)


def subsets(items):
    return [frozenset(some) for size in range(len(items) + 1) for some in combinations(items, size)]


ITEMS = range(8)
item = st.sampled_from(ITEMS)
ties = st.dictionaries(item, st.sets(item, max_size=2), max_size=4)


@pytest.mark.parametrize("count", [1, 2, 3])
@settings(max_examples=80, deadline=None)
@given(st.permutations(ITEMS), ties, st.lists(item, max_size=3), st.sampled_from([1, 1, 3, 8]))
def test_with_true_metadata_it_finds_what_brute_force_does(count, shuffled, needs, suspects, slots):
    world = World(shuffled[:count], needs)
    found = minimise(ITEMS, world.test, world.close, suspects, slots)

    assert found.items == next(mix for mix in subsets(ITEMS) if world.mark(mix) is Mark.BAD)
    cures = [gone for gone in subsets(found.items) if world.mark(found.items - gone) is Mark.GOOD]
    assert set(map(frozenset, found.culprits)) == {a for a in cures if not any(b < a for b in cures)}
    assert found.unclear == ()


@settings(max_examples=150, deadline=None)
@given(st.sets(item, min_size=1, max_size=3), ties, ties, st.lists(item, max_size=3))
def test_with_wrong_metadata_the_mix_is_minimal_and_no_bystander_is_blamed(culprits, needs, said, suspects):
    world = World(culprits, needs)
    found = minimise(ITEMS, world.test, closure(said), suspects)

    assert world.mark(found.items) is Mark.BAD
    assert all(world.mark(found.items - {one}) is not Mark.BAD for one in found.items)
    assert all(world.mark(found.items - set(group)) is Mark.GOOD for group in found.culprits)
    assert found.culprits or found.unclear


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(Mark), min_size=30, max_size=30), st.lists(st.integers(0, 4), max_size=2))
def test_whatever_the_mixes_do_each_claim_rests_on_one(marks, suspects):
    table = dict(zip(subsets(range(5)), [Mark.GOOD, *marks, Mark.BAD], strict=True))
    found = minimise(range(5), table.__getitem__, suspects=suspects)

    assert table[found.items] is Mark.BAD
    assert all(table[found.items - {one}] is not Mark.BAD for one in found.items)
    assert all(table[found.items - set(group)] is Mark.GOOD for group in found.culprits)


def test_many_exact_pins_are_shed_at_once():
    libraries = {f"nvidia{number}" for number in range(15)}
    world = World({"torch"}, {})
    said = {"torch": libraries} | {name: {"torch"} for name in libraries}
    found = minimise(["torch", *sorted(libraries), "other"], world.test, closure(said))
    assert (found, len(world.mixes)) == (Minimal((("torch",),), (), ()), 2)


def test_one_culprit_on_the_failing_stack_takes_few_mixes():
    differences = ["werkzeug", *(f"bystander{number}" for number in range(10))]
    world = World({"werkzeug"}, {})
    found = minimise(sorted(differences), world.test, suspects=["flask", "werkzeug"])
    assert (found, len(world.mixes)) == (Minimal((("werkzeug",),), (), ()), 1)


def test_two_culprits_are_told_from_what_moves_with_them():
    needs = {
        "fastapi": {"starlette", "typing-extensions"},
        "starlette": {"fastapi"},
        "anyio": {"exceptiongroup"},
        "pydantic": {"pydantic-core", "annotated-types"},
    }
    said = needs | {"httpx": {"httpcore"}, "httpcore": {"h11"}}
    differences = sorted(set(said).union(*said.values(), (f"bystander{number}" for number in range(7))))
    world = World({"httpx", "starlette"}, needs)
    found = minimise(differences, world.test, closure(said), ["starlette", "httpx", "fastapi"])
    assert found == Minimal((("starlette", "fastapi"), ("httpx",)), ("typing-extensions",), ())
    assert len(differences) == 18
    assert len(world.mixes) <= 20


def test_a_tie_that_the_metadata_lacks_is_found():
    world = World("a", {"a": "bc", "b": "a", "x": "y", "y": "x"})
    assert minimise("abcxyz", world.test) == Minimal((("a", "b"),), ("c",), ())


def test_it_says_when_culprits_cannot_be_told_from_companions():
    ring = {number: [(number + 1) % 8] for number in ITEMS}
    assert minimise(ITEMS, World({3}, ring).test) == Minimal((), (), tuple(ITEMS))
