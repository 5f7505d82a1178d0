import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.matrix.series import joined_runs
from orchestrator.report.publication import newest_table
from tests.report.stores import entry, lock, night, run, signature, suite_entry


def kinds(comparison):
    return {
        kind: [shift.after.cell["lib"] for shift in shifts]
        for kind, shifts in vars(comparison).items()
        if shifts
    }


def newest_changes(store):
    return newest_table(store, "nightly").comparison


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("pass", "boom", "newly_failing"),
        ("bang", "boom", "newly_failing"),
        ("skip", "boom", "newly_failing"),
        (None, "boom", "newly_failing"),
        ("boom", "pass", "newly_fixed"),
        ("pass", "skip", "lost"),
        ("boom", "skip", "lost"),
        ("pass", "uninstallable", "newly_failing"),
        ("boom", "uninstallable", "lost"),
        ("uninstallable", "uninstallable", None),
        (None, "uninstallable", None),
        ("pass", "error", "changed"),
        ("skip", "pass", "changed"),
        ("boom", "boom", None),
        ("skip", "skip", None),
        ("pass", None, None),
        (None, "pass", None),
    ],
)
def test_each_change_of_outcome_has_one_kind(store, before, after, kind):
    night(store, 1, {"1": before})
    night(store, 0, {"1": after})
    assert kinds(newest_changes(store)) == ({kind: ["1"]} if kind else {})


def test_a_known_failure_is_not_new_and_its_passing_is_reported(store):
    night(store, 1, {"1": "pass", "2": "pass"})
    known = entry(store, {"lib": "1"}, "boom", marks=("declared", "known"))
    run(store, [known, entry(store, {"lib": "2"}, "pass", marks=("declared",))])
    assert kinds(newest_changes(store)) == {"changed": ["1"], "unexpected_passes": ["2"]}


def test_every_failure_of_a_first_run_is_new(store):
    night(store, 0, {"1": "pass", "2": "boom"})
    assert kinds(newest_changes(store)) == {"newly_failing": ["2"]}


@pytest.mark.parametrize(
    ("results", "kind"),
    [
        (["boom", "error", None, "boom"], None),
        (["boom", "skip", "uninstallable", "boom"], "already_seen"),
        (["boom", *["skip"] * 35, "boom"], "already_seen"),
        (["boom", "bang", "boom"], "changed"),
        (["boom", "pass", "skip", "boom"], "newly_failing"),
        (["boom", "skip", "pass"], "newly_fixed"),
        (["pass", "error", "uninstallable"], "newly_failing"),
        (["pass", "error", "skip"], "lost"),
    ],
)
def test_a_cell_is_judged_by_the_last_result_that_says_whether_it_has_the_failure(store, results, kind):
    for age, result in enumerate(results[::-1]):
        night(store, age, {"1": result})
    assert kinds(newest_changes(store)) == ({kind: ["1"]} if kind else {})


@pytest.mark.parametrize(
    ("nights", "kind"),
    [
        ([{"1": "pass", "2": "boom"}, {"1": "pass", "2": "boom", "3": "boom"}], "already_seen"),
        ([{"1": "boom", "2": "pass"}, {"1": "boom", "2": "pass", "3": "boom"}], "newly_failing"),
        ([{"1": "pass", "2": "bang"}, {"1": "pass", "2": "bang", "3": "boom"}], "newly_failing"),
        ([{"2": "pass", "4": "boom"}, {"2": "pass", "3": "boom", "4": "boom"}], "already_seen"),
        ([{"1": "boom"}, {"2": "error"}, {"3": "boom"}], "already_seen"),
        ([{"1": "boom"}, {"2": "pass"}, {"3": "boom"}], "newly_failing"),
        (
            [{"0": "boom", "1": "pass"}, {"0": "boom", "2": "error"}, {"0": "boom", "3": "boom"}],
            "newly_failing",
        ),
        ([{"1": "pass", "3": "boom"}, {"1": "pass"}, {"1": "pass", "3": "boom"}], "already_seen"),
        ([{"1": "pass", "3": "pass"}, {"1": "boom"}, {"1": "boom", "3": "boom"}], "already_seen"),
        ([{"1": "boom", "3": "pass"}, {"1": "boom"}, {"1": "boom", "3": "boom"}], "newly_failing"),
    ],
)
def test_a_new_cell_is_judged_by_its_nearest_measured_neighbours(store, nights, kind):
    for age, results in enumerate(nights[::-1]):
        night(store, age, results)
    assert kinds(newest_changes(store)) == {kind: ["3"]}


@pytest.mark.parametrize(
    ("axis", "before", "kind"),
    [
        ("image", {"a:1": "boom", "a:2": "pass"}, "newly_failing"),
        ("image", {"a:1": "pass", "a:2": "boom"}, "already_seen"),
        ("env", {"a": "boom", "b": "pass"}, "already_seen"),
    ],
)
def test_images_have_an_order_and_names_have_none(store, axis, before, kind):
    old = [entry(store, {"lib": "1", axis: value}, result) for value, result in before.items()]
    run(store, old, 1)
    run(store, [*old, entry(store, {"lib": "1", axis: "a:3" if axis == "image" else "c"}, "boom")])
    assert kinds(newest_changes(store)) == {kind: ["1"]}


@pytest.mark.parametrize(("resolved", "kind"), [("1", "already_seen"), ("3", "newly_failing")])
def test_when_an_axis_goes_the_lock_says_which_cell_is_comparable(store, resolved, kind):
    run(
        store, [entry(store, {"lib": "1", "dep": dep}, how) for dep, how in [("1", "boom"), ("2", "pass")]], 1
    )
    run(store, [entry(store, {"lib": "1"}, "boom", lock=lock({"lib": "1", "dep": resolved}))])
    assert kinds(newest_changes(store)) == {kind: ["1"]}


def test_a_failure_that_comes_and_goes_is_news_once_but_a_reverted_fix_is_news_again(store):
    def told(age, result, key, marks=()):
        run(store, [entry(store, {"lib": "1"}, result, key=key, marks=marks)], age)
        return [*kinds(newest_changes(store))]

    assert told(9, "boom", "a") == ["newly_failing"]
    assert told(8, "pass", "a", ["flaky"]) == told(7, "boom", "a", ["flaky"]) == ["changed"]
    assert told(6, "pass", "b") == ["newly_fixed"]
    assert told(5, "boom", "c", ["flaky"]) == ["changed"]
    assert told(4, "pass", "d") + told(3, "boom", "e") == ["newly_fixed", "newly_failing"]
    assert told(2, "pass", "f") + told(1, "boom", "e") == ["newly_fixed", "newly_failing"]


def test_a_test_that_was_skipped_or_hidden_for_a_night_is_not_new_when_it_fails_again(store):
    def told(age, **results):
        run(store, [suite_entry(store, {"lib": "1"}, results)], age)
        return "newly_failing" in kinds(newest_changes(store))

    assert told(9, a="boom", b="pass")
    assert not told(8, a="skip", b="pass") and not told(7, a="boom", b="pass")
    assert told(6, b="bang") and not told(5, a="boom", b="pass")
    assert not told(4, a="pass", b="pass") and told(3, a="boom", b="pass")


def test_an_edit_that_moves_the_failing_line_makes_no_news(store):
    error = signature("ValueError: boom")
    moved = replace(error, frames=(replace(error.frames[0], line=99), *error.frames[1:]))
    for age, seen in [(1, error), (0, moved)]:
        run(store, [entry(store, {"lib": "1"}, "boom", signature=seen)], age)
    assert kinds(newest_changes(store)) == {}


def test_a_shift_has_what_moved_in_the_lock(store):
    cell = {"lib": "1"}
    run(store, [entry(store, cell, "pass")], 1)
    run(store, [entry(store, cell, "boom", lock=lock(cell, {"numpy": "3.0"}))])
    (shift,) = newest_changes(store).newly_failing
    assert list(map(str, shift.moves)) == ["numpy 2.4.6 -> 3.0"]


def test_a_new_cell_is_compared_with_the_nearest_older_pass_by_version(store):
    night(store, 1, {"1.2": "pass", "1.9": "pass"})
    night(store, 0, {"1.2": "pass", "1.10": "uninstallable", "1.11": "boom", "2.0": "pass"})
    _, shift = newest_changes(store).newly_failing
    assert (shift.before, list(map(str, shift.moves))) == (None, ["lib 1.9 -> 1.11"])


def test_a_neighbour_is_found_when_two_axes_move_on_at_once(store):
    run(store, [entry(store, {"lib": "1", "other": "1"}, "pass")], 1)
    run(store, [entry(store, {"lib": "2", "other": "2"}, "boom")])
    (shift,) = newest_changes(store).newly_failing
    assert list(map(str, shift.moves)) == ["lib 1 -> 2", "other 1 -> 2"]


@pytest.mark.parametrize(
    ("shards", "nights"),
    [
        ("1 2 1 2", "12 12"),
        ("2 1 2 1", "12 12"),
        ("1 2 1", "12 1"),
        ("1 2 2 1 2", "12 2 12"),
        ("1 2 +24 2 +24 1 +0.1 2", "12 2 12"),
        ("1 2 +1 2 1 +1 2 1", "12 12 12"),
        ("1 +5 2 +19 1 +5 2", "12 12"),
        ("1 +24 2", "1 2"),
        ("1a 2a +20 2a", "12"),
        ("1a 2b", "1 2"),
    ],
)
def test_shards_are_grouped_into_nights(store, shards, nights):
    """A digit is a shard, a letter its batch, and +N a pause of so many hours."""
    hours = 100
    for word in shards.split():
        hours -= float(word) if word[0] == "+" else 0.001
        if word[0] != "+":
            night(store, hours / 24, {word[0]: "pass"}, shard=(int(word[0]), 2), batch=word[1:])
    joined = [sorted(one.cell["lib"] for one in run.entries) for run in joined_runs(store, "nightly")]
    assert " ".join(map("".join, joined[::-1])) == nights


def test_a_dead_shards_cells_are_stale_and_their_news_is_not_told_again(store):
    axes = {"lib": ("1", "2")}
    night(store, 2, {"1": "pass", "2": "pass"})
    night(store, 1.1, {"1": "pass"}, shard=(1, 2), axes=axes)
    night(store, 1.0, {"2": "boom", "0": "pass"}, shard=(2, 2))
    assert kinds(newest_changes(store)) == {"newly_failing": ["2"]}
    night(store, 0, {"1": "pass"}, shard=(1, 2), axes=axes)
    table = newest_table(store, "nightly")
    assert [(one.outcome, one.stale) for one in table.run.entries] == [("pass", False), ("fail", True)]
    assert (table.run.shard, kinds(table.comparison)) == ((1, 2), {})


def test_what_every_command_imports_leaves_pandas_and_jinja2_alone():
    code = (
        "import sys; from orchestrator.cli import answers, grids;"
        "print(sorted({'pandas', 'jinja2'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
