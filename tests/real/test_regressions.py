"""Real regressions in light packages. On four of them, a bisection by exit code is wrong or silent."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.real
SCRIPTS = Path(__file__).parent / "scripts"


def bisect(firstbad, script, options, code=0):
    return firstbad.json("bisect", SCRIPTS / f"{script}.py", options, code=code)


def boundary(done):
    return done["result"], done["last_good"], done["first_bad"]


def test_a_removed_name(firstbad):
    done = bisect(
        firstbad, "hub_cached_download", "-p huggingface_hub --good 0.21.0 --bad 0.28.1 --python 3.11"
    )
    assert boundary(done) == ("found", "0.25.2", "0.26.0")
    assert (done["culprit"], done["constraint"]) == ("huggingface-hub", "huggingface-hub<0.26.0")


def test_another_failure_across_the_middle_of_the_range(firstbad):
    done = bisect(firstbad, "numpy_empty_truth_decoy", "-p numpy --good 1.21.2 --bad 2.2.6 --python 3.10")
    assert boundary(done) == ("found", "2.1.3", "2.2.0")
    assert done["signature"].startswith("ValueError: The truth value of an empty array")


@pytest.mark.parametrize("bad", ["2.2.3", "2.0.3"])
def test_releases_that_only_run_with_the_numpy_of_their_era(firstbad, bad):
    done = bisect(firstbad, "pandas_append_era", f"-p pandas --good 1.3.4 --bad {bad} --python 3.10")
    assert boundary(done) == ("found", "1.5.3", "2.0.0")
    assert "no attribute 'append'" in done["signature"]
    assert done["culprit"] == "pandas"


def test_releases_at_the_boundary_that_only_build_with_the_tools_of_their_era(firstbad):
    options = "-p pyyaml --good 5.1 --bad 6.0.3 --python 3.11"
    assert boundary(bisect(firstbad, "pyyaml_load_loader", options)) == ("found", "5.4.1", "6.0")
    # Also now that they have been built once.
    today = bisect(firstbad, "pyyaml_load_loader", f"{options} --as-of today")
    assert (*boundary(today), today["untested"]) == ("range", "5.3.1", "6.0", ["5.4", "5.4.1"])


def test_one_bad_release_between_two_good_ends(firstbad):
    options = "-p click --good 7.0 --bad 8.5.1 --python 3.11"
    assert bisect(firstbad, "click_typed_flag", options, code=3)["result"] == "not-reproduced"
    done = bisect(firstbad, "click_typed_flag", f"{options} --scan")
    assert boundary(done) == ("found", "8.1.8", "8.2.0")
    assert (done["last_bad"], done["first_fixed"]) == ("8.2.0", "8.2.1")


def test_a_fix(firstbad):
    options = "-p pydantic --good 1.10.15 --bad 1.8 --with typing-extensions==4.6.0 --python 3.9"
    done = bisect(firstbad, "pydantic_literal_fixed", options)
    assert (done["result"], done["last_bad"], done["first_fixed"]) == ("found", "1.10.7", "1.10.8")


def test_a_hang(firstbad):
    options = "-p pandas --good 2.2.0 --bad 2.3.3 --with freezegun==1.5.5 --with numpy==1.26.4 --python 3.11"
    done = bisect(firstbad, "pandas_freezegun_hang", f"{options} --timeout 20 --no-fix")
    assert boundary(done) == ("found", "2.3.2", "2.3.3")


def test_a_silent_overflow_behind_a_change_of_spelling(firstbad):
    done = firstbad.json("bisect --case numpy_floor")
    assert boundary(done) == ("found", "2.0.2", "2.1.0")
    assert [(one["first_bad"], one["kind"]) for one in done["shifts"]] == [
        ("2.0.0", "text"),
        ("2.1.0", "values"),
    ]
