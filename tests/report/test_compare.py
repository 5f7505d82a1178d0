import subprocess
import sys

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.report.compare import compare
from orchestrator.report.series import baseline, latest_runs
from tests.report.stores import entry, lock, night, run


def kinds(comparison):
    return {
        kind: [shift.after.cell["lib"] for shift in shifts]
        for kind, shifts in vars(comparison).items()
        if shifts
    }


def newest_changes(store):
    current, previous = latest_runs(store, "nightly")
    return compare(previous, current)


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
        ("pass", "uninstallable", "changed"),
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
    first = night(store, 1, {"1": "pass", "2": "pass"})
    known = entry(store, {"lib": "1"}, "boom", marks=("declared", "known"))
    second = run(store, [known, entry(store, {"lib": "2"}, "pass", marks=("declared",))])
    assert kinds(compare(first, second)) == {"changed": ["1"], "unexpected_passes": ["2"]}


def test_every_failure_of_a_first_run_is_new(store):
    assert latest_runs(store, "nightly") == (None, None)
    night(store, 0, {"1": "pass", "2": "boom"})
    assert kinds(newest_changes(store)) == {"newly_failing": ["2"]}


def test_nights_cut_short_do_not_make_an_old_failure_new(store):
    first = night(store, 3, {"1": "boom"})
    night(store, 2, {"1": "error"})
    night(store, 1, {"1": None})
    assert baseline(store, "nightly").entries[0].probe.id == first.entries[0].probe.id
    night(store, 0, {"1": "boom"})
    assert kinds(newest_changes(store)) == {}


def test_a_shift_has_what_moved_in_the_lock(store):
    cell = {"lib": "1"}
    first = run(store, [entry(store, cell, "pass")], 1)
    second = run(store, [entry(store, cell, "boom", lock=lock(cell, {"numpy": "3.0"}))])
    (shift,) = compare(first, second).newly_failing
    assert list(map(str, shift.moves)) == ["numpy 2.4.6 -> 3.0"]


def test_a_new_cell_is_compared_with_the_nearest_older_pass_by_version(store):
    night(store, 1, {"1.2": "pass", "1.9": "pass"})
    night(store, 0, {"1.2": "pass", "1.10": "uninstallable", "1.11": "boom", "2.0": "pass"})
    (shift,) = newest_changes(store).newly_failing
    assert (shift.before, list(map(str, shift.moves))) == (None, ["lib 1.9 -> 1.11"])


def test_a_neighbour_is_found_when_two_axes_move_on_at_once(store):
    run(store, [entry(store, {"lib": "1", "other": "1"}, "pass")], 1)
    run(store, [entry(store, {"lib": "2", "other": "2"}, "boom")])
    (shift,) = newest_changes(store).newly_failing
    assert list(map(str, shift.moves)) == ["lib 1 -> 2", "other 1 -> 2"]


def test_the_newest_run_of_each_shard_makes_one_run(store):
    night(store, 2.1, {"1": "pass"}, shard=(1, 2))
    night(store, 1.1, {"1": "boom"}, shard=(1, 2))
    night(store, 2.0, {"2": "boom"}, shard=(2, 2))
    night(store, 0.1, {"2": "pass"}, shard=(2, 2))
    current, _ = latest_runs(store, "nightly")
    assert (current.shard, set(current.axes["lib"])) == (None, {"1", "2"})
    assert kinds(newest_changes(store)) == {"newly_failing": ["1"], "newly_fixed": ["2"]}


def test_a_shard_is_compared_with_the_unsharded_run_before_it(store):
    night(store, 1, {"1": "pass", "2": "boom"})
    night(store, 0, {"1": "pass"}, shard=(1, 2))
    assert latest_runs(store, "nightly")[0].shard == (1, 2)
    outcomes = {one.cell["lib"]: one.outcome for one in baseline(store, "nightly").entries}
    assert outcomes == {"1": Outcome.PASS, "2": Outcome.FAIL}


def test_a_failure_that_moves_to_another_shard_is_not_new(store):
    night(store, 1.1, {"1": "boom"}, shard=(1, 2))
    night(store, 1.0, {"2": "pass"}, shard=(2, 2))
    night(store, 0.1, {"0": "pass", "2": "pass"}, shard=(1, 2))
    before = baseline(store, "nightly")
    assert kinds(compare(before, night(store, 0, {"1": "boom"}, shard=(2, 2)))) == {}


def test_what_every_command_imports_leaves_pandas_and_jinja2_alone():
    code = (
        "import sys; from orchestrator.report import compare, data, wording;"
        "print(sorted({'pandas', 'jinja2'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
