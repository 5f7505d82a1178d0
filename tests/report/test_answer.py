"""The sentences and the stack that a report opens with."""

from dataclasses import replace

import pytest

from orchestrator.model.finding import Culprit
from orchestrator.model.lock import Move
from orchestrator.report.news import news, news_headline
from orchestrator.report.publication import gather
from orchestrator.report.ranges import bad_ranges, without_failures
from orchestrator.report.stack import newest_stack
from tests.report.stores import cells, entry, finding, lock, night, run, signature


def table(store):
    return gather(store).tables[0]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["xxxxx", "xxxxx", "xxxxx"], "Fails in every measured cell."),
        ([".xxx.", ".xxx.", ".xxx."], "Fails with b 2 to 4."),
        ([".....", "x.xxx", "x.xxx"], "Fails with a 2 or 3 and b 1 or 3 to 5."),
        (["....x", "....x", "xxxxx"], "Fails with a 1 or 2 and b 5; and with a 3."),
        (["x.x..", ".x...", "..xx.", "x...x"], "Fails in 7 scattered cells."),
    ],
)
def test_a_bad_range_covers_no_passing_cell(store, rows, expected):
    entries = [
        entry(store, {"a": str(a), "b": str(b)}, "boom" if sign == "x" else "pass")
        for a, row in enumerate(rows, 1)
        for b, sign in enumerate(row, 1)
    ]
    made = run(store, entries)
    assert [one.sentence for one in bad_ranges(entries, made.axes, gather(store).legend)] == [expected]


def test_a_case_that_was_not_measured_is_not_said_to_pass(store):
    made = night(store, 0, {"1": "skip", "2": None, "3": "pass"})
    assert without_failures(made.entries[:2]) == "Not measured: 1 skipped and 1 not run."
    assert without_failures(made.entries) == "Passes in 1 of 3 cells; 1 skipped and 1 not run."


def test_the_newest_stack_is_by_version_and_comes_with_its_command(store):
    every = cells(python=["3.9", "3.12"], torch=["2.10.0", "2.9.0"], deepspeed=["none"], cuda=["cu126"])
    run(store, [entry(store, cell, "pass") for cell in every])
    stack = newest_stack(table(store))
    assert stack.values == {"python": "3.12", "torch": "2.10.0", "deepspeed": "none", "cuda": "cu126"}
    assert (stack.proven, stack.python) == (True, "3.12")
    assert stack.install == "uv pip install --no-deps torch==2.10.0 numpy==2.4.6 tokenizers==0.22.1"


@pytest.mark.parametrize(
    ("narrow", "expected", "caveat"),
    [
        ({"1 none": "pass", "2 none": "pass"}, "2 5", "narrow ran without top."),
        ({"1 4": "pass", "2 4": "pass"}, "2 5", "Not measured on it: narrow (it passes with top 4)."),
        ({"1 none": "pass", "2 none": "boom"}, "1 5", "narrow ran without top."),
        ({"1 4": "pass", "2 4": "boom"}, "1 5", "Not measured on it: narrow (it passes with top 4)."),
        ({"1 5": "pass", "2 4": "pass"}, "2 5", "Not measured on it: narrow (no such cell)."),
    ],
)
def test_a_case_that_leaves_out_an_axis_holds_a_stack_back_only_by_failing(store, narrow, expected, caveat):
    wide = {"1 4": "pass", "1 5": "pass", "2 4": "boom", "2 5": "pass"}
    entries = [
        entry(store, dict(zip(("base", "top"), values.split(), strict=True)), result, case)
        for case, results in [("wide", wide), ("narrow", narrow)]
        for values, result in results.items()
    ]
    run(store, entries)
    stack = newest_stack(table(store))
    assert (" ".join(stack.values.values()), stack.caveats[0]) == (expected, caveat)
    assert stack.proven == ("ran without" in caveat)


@pytest.mark.parametrize("result", ["skip", "error", None])
def test_a_newer_stack_that_was_not_fully_measured_is_mentioned_but_not_chosen(store, result):
    entries = [entry(store, {"lib": value}, "pass") for value in "12"]
    run(
        store,
        [*entries, entry(store, {"lib": "1"}, "pass", "gpu"), entry(store, {"lib": "2"}, result, "gpu")],
    )
    stack = newest_stack(table(store))
    assert (stack.values, stack.proven) == ({"lib": "1"}, True)
    assert stack.caveats == ("1 newer stack had no failure either, but went partly unmeasured.",)


def test_a_case_that_never_ran_keeps_every_stack_unproven(store):
    run(store, [entry(store, {"lib": "1"}, "pass"), entry(store, {"lib": "1"}, "skip", "gpu")])
    stack = newest_stack(table(store))
    assert (stack.proven, stack.caveats) == (False, ("Not measured on it: gpu (skipped).",))


def test_a_stack_must_pass_with_every_value_of_a_parameter(store):
    every = cells(lib=["1", "2"], dtype=["fp32", "bf16"])
    run(store, [entry(store, cell, "boom" if cell == every[2] else "pass") for cell in every])
    assert newest_stack(table(store)).values == {"lib": "1"}


def test_flaky_known_and_uninstallable_stacks_are_never_recommended(store):
    flaky = entry(store, {"lib": "1"}, "pass", marks=["flaky"])
    known = entry(store, {"lib": "2"}, "boom", marks=["declared", "known"])
    run(
        store, [flaky, known, entry(store, {"lib": "3"}, "uninstallable"), entry(store, {"lib": "4"}, "skip")]
    )
    assert newest_stack(table(store)) is None


def test_missing_shards_and_overridden_bounds_are_owned_up_to(store):
    cell = {"lib": "1"}
    run(store, [entry(store, cell, "pass", lock=lock(cell, overridden=("lib",)))], shard=(1, 2))
    stack = newest_stack(table(store))
    assert not stack.proven
    assert stack.caveats == (
        "Some shards of this run are missing.",
        "It was installed by overriding the declared bounds on lib.",
    )


@pytest.mark.parametrize(
    ("tonight", "expected"),
    [
        (("pass", "pass"), "Nothing broke"),
        (("pass", "boom"), "1 cell broke"),
        (("pass", "skip"), "No new failure, but 1 cell went unmeasured"),
        (("skip", "skip"), "Nothing was measured"),
    ],
)
def test_a_night_that_measured_less_is_not_told_as_good_news(store, tonight, expected):
    night(store, 1, {"1": "pass", "2": "pass"})
    assert news_headline(table(store)) == "2 of 2 cells passed"
    night(store, 0, dict(zip("12", tonight, strict=True)))
    assert news_headline(table(store)) == expected


@pytest.mark.parametrize(
    ("before", "headline", "sentence"),
    [
        ({"1": "pass", "2": "pass"}, "1 cell broke", "now fails with lib 2."),
        ({"1": "pass"}, "1 cell broke", "now fails with lib 2."),
        ({"1": "pass", "2": "typo"}, "1 cell has a new failure", "fails in another way with lib 2."),
    ],
)
def test_only_a_cell_that_passed_or_follows_a_pass_is_said_to_have_broken(store, before, headline, sentence):
    night(store, 1, before)
    night(store, 0, {"1": "pass", "2": "boom"})
    publication = gather(store)
    assert news_headline(publication.tables[0]) == headline
    assert [item.sentence for item in news(publication.tables[0], publication)] == [sentence]


def test_a_cell_links_to_its_own_cases_finding_and_says_so_if_it_has_only_anothers(store):
    answer = {"axis": "lib", "first_bad": "2", "signature": signature("boom"), "matrix": "nightly"}
    own = {case: finding(case=case, **answer) for case in "ab"}
    run(store, [entry(store, {"lib": "1"}, "pass", case) for case in "abc"], 1)
    run(store, [entry(store, {"lib": "1"}, "boom", case) for case in "abc"], findings=tuple(own.values()))
    publication = gather(store)
    a, b, c = (item.links[0] for item in news(publication.tables[0], publication))
    assert [(link.label, link.finding.id) for link in (a, b)] == [("Bisected", own[case].id) for case in "ab"]
    assert c.label == f"Bisected in {c.finding.case}, which has this error"


def test_a_way_out_owns_up_to_what_the_matrix_ran(store):
    store.add_finding(finding(ways_out=("lib<4",), not_run={"lib<4": ("0", "1", "2", "3")}))
    night(store, 0, {"1": "old", "2": "pass", "3": "skip"})
    (found,) = gather(store).findings
    assert found.not_run == {"lib<4": ("0", "3")}
    assert found.notes == ("lib<4 also allows 1, with which this case fails in the matrix.",)


def test_a_new_failure_is_told_with_what_moved_and_its_bisection(store):
    found = finding(axis="lib", first_bad="2", signature=signature("boom"), matrix="nightly")
    night(store, 1, {"1": "pass"})
    night(store, 0, {"1": "pass", "2": "boom"}, findings=(found,))
    publication = gather(store)
    (item,) = news(publication.tables[0], publication)
    assert (item.sentence, item.moved, item.links[0].finding.id) == (
        "now fails with lib 2.",
        "lib 1 -> 2",
        found.id,
    )


@pytest.mark.parametrize(
    ("case", "moved", "frames", "explained"),
    [
        ("demo", {"dep": "2"}, (), True),
        ("demo", {"dep": "3"}, (), True),
        ("demo", {"dep": "1.5"}, (), False),
        ("demo", {"numpy": "3"}, (), False),
        ("other", {"dep": "2"}, (), False),
        ("other", {"dep": "2"}, signature("").frames, True),
    ],
)
def test_a_finding_is_given_only_to_cells_that_it_fits(store, case, moved, frames, explained):
    cell, error = {"lib": "1"}, replace(signature("boom"), frames=frames)
    blamed = {"culprits": (Culprit("dep", "1", "2", "2"),), "moved": (Move("dep", "1", "2"),)}
    found = finding(signature=error, matrix="nightly", **blamed)
    run(store, [entry(store, cell, "pass", case, lock=lock(cell, {"dep": "1"}))], 1)
    failing = entry(store, cell, "boom", case, signature=error, lock=lock(cell, {"dep": "1"} | moved))
    run(store, [failing], findings=(found,))
    publication = gather(store)
    assert [bool(item.links) for item in news(publication.tables[0], publication)] == [explained]
