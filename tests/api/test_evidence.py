"""The traps that make a bisection by exit code name the wrong version."""

import pytest

PASS, BUG, OTHER = "", "raise ValueError('the bug')", "raise KeyError('something else')"


def boundary(done):
    return done["result"], done["last_good"], done["first_bad"]


@pytest.mark.slow
def test_steps_round_another_failure_and_ignores_what_passing_runs_print(bisect):
    warns = "import sys; print('ValueError: the bug', file=sys.stderr)"
    done = bisect([warns, OTHER, OTHER, OTHER, warns, BUG, BUG])
    assert boundary(done) == ("found", "1.4", "1.5")
    assert "something else" in done["stretches"][0]["text"]


@pytest.mark.slow
def test_what_cannot_be_judged_at_the_boundary_makes_a_range(bisect):
    done = bisect([PASS, {"requires": ["gone"]}, "raise SystemExit(125)", BUG])
    assert (*boundary(done), done["untested"]) == ("range", "1.0", "1.3", ["1.1", "1.2"])
    assert done["constraint"] == "lib<=1.0"


@pytest.mark.slow
def test_one_template_with_other_words_is_a_range_with_the_expect_that_joins_it(bisect):
    template = "raise ValueError(f'cannot {verb} a tensor of this shape')"
    old, new = (f"verb = '{verb}'\n{template}" for verb in ("view", "reshape"))
    done = bisect([PASS, old, new])
    assert boundary(done) == ("range", "1.0", "1.2")
    joining = done.note("may_be_reworded").split("'")[1]
    assert boundary(bisect([], ["--good", "1.0", "--expect", joining])) == ("found", "1.0", "1.1")


@pytest.mark.soak
def test_old_releases_get_the_dependencies_of_their_era_and_the_target_is_learnt_again(bisect, index):
    index.add("base", "1.0", "def old(): pass", uploaded="2009-01-01")
    index.add("base", "2.0", uploaded="2024-01-01")
    index.add("pinned", "5.0", uploaded="2025-01-01")
    needs = [
        {"code": f"from base import old\n{code}", "requires": ["base"]} for code in (PASS, PASS, BUG, BUG)
    ]
    done = bisect(needs, "--good 1.0 --with pinned==5.0")
    assert (*boundary(done), done["signature"]) == ("found", "1.1", "1.2", "ValueError: the bug")
    assert "eras_used" in done["note_codes"]
    assert bisect([], "--good 1.0 --as-of today", code=3)["result"] == "no-good-version"
    assert boundary(bisect([], "--good 1.0 --as-of 2020-01-01 --with pinned==5.0")) == boundary(done)


def test_with_no_ends_it_goes_back_from_the_newest_release(bisect, index):
    index.add("lib", "2.0rc1", OTHER)
    done = bisect(
        [OTHER, PASS, PASS, PASS, PASS, PASS, PASS, PASS, PASS, BUG, {"code": BUG, "yanked": True}, BUG], ""
    )
    assert boundary(done) == ("found", "1.8", "1.9")
    assert done["probes"][0]["cell"] == {"lib": "1.11"}


def test_versions_sort_by_number_and_yanked_ones_count(firstbad, index):
    firstbad.write("repro.py", "import lib")
    index.add("lib", "1.10", BUG, uploaded="2020-02-01")
    index.add("lib", "1.9", PASS, uploaded="2020-01-01")
    index.add("lib", "1.9.1", BUG, uploaded="2023-01-01", yanked=True)
    index.add("lib", "1.9.1rc1", BUG)
    done = firstbad("bisect repro.py -p lib --good 1.9")
    assert done.out.startswith("lib 1.9.1 is the first bad") and "yanked" in done.out
    assert firstbad.json("bisect repro.py -p lib --good 1.9 --pre")["first_bad"] == "1.9.1rc1"


@pytest.mark.slow
def test_good_newer_than_bad_finds_the_fix(bisect):
    done = bisect([BUG, BUG, PASS, PASS], "--good 1.3 --bad 1.0")
    assert (done["last_bad"], done["first_fixed"], done["first_bad"]) == ("1.1", "1.2", None)
    assert done["constraint"] == "lib>=1.2"


@pytest.mark.slow
def test_goes_on_to_the_first_fixed_version(bisect):
    done = bisect([PASS, BUG, BUG, PASS, PASS], "--good 1.0 --bad 1.1")
    assert (done["first_bad"], done["last_bad"], done["first_fixed"]) == ("1.1", "1.2", "1.3")
    assert done["ways_out"] == ["lib<1.1", "lib>=1.3"]
    assert bisect([], "--good 1.0 --bad 1.1 --no-fix")["first_fixed"] is None


@pytest.mark.slow
def test_does_not_download_gigabytes_for_a_fix_unless_asked(bisect, index):
    done = bisect([PASS, BUG, {"size": 900_000_000}], "--good 1.0 --bad 1.1")
    assert done["first_fixed"] is None and not any("1.2" in file for file in index.downloads)
    assert bisect([], "--good 1.0 --bad 1.1 --fix")["first_fixed"] == "1.2"


@pytest.mark.slow
def test_two_good_ends_are_not_reproduced_and_a_scan_finds_every_window(bisect):
    done = bisect([PASS, OTHER, PASS, BUG, BUG, PASS], code=3)
    assert done["result"] == "not-reproduced" and "try_scan" in done["note_codes"]
    scan = bisect([], "--good 1.0 --scan --expect bug")
    assert [(one["first"], one["last"]) for one in scan["windows"]] == [("1.1", "1.1"), ("1.3", "1.4")]
    assert (scan["first_bad"], scan["first_fixed"]) == ("1.3", "1.5")


@pytest.mark.slow
def test_before_the_all_clear_it_tries_the_shells_library_path_with_the_other_wheel(
    bisect, index, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/other/lib")
    index.add("lib", "1.1", build="3")
    sensitive = "import os\nassert not os.environ.get('LD_LIBRARY_PATH'), 'mixed libraries'"
    done = bisect([PASS, sensitive], code=3)
    assert done["result"] == "inconclusive"
    assert "LD_LIBRARY_PATH and the wheel lib-1.1-py3-none-any.whl" in done["reason"]
    flags = done.note("use_conditions").partition("add: ")[2]
    assert boundary(bisect([], f"--good 1.0 {flags}")) == ("found", "1.0", "1.1")


def test_names_the_dependency_that_moved_with_the_suspect(bisect, index):
    index.add("dep", "1.0", uploaded="2009-01-01")
    index.add("dep", "2.0", BUG, uploaded="2009-02-01")
    index.add("bystander", "1.0", uploaded="2009-01-01")
    done = bisect(
        [
            {"code": "import dep", "requires": ["dep<2"]},
            {"code": "import dep", "requires": ["dep", "bystander"]},
        ]
    )
    assert (*boundary(done), done["culprit"]) == ("found", "1.0", "1.1", "dep")
    assert done["constraint"] == "dep==1.0"


@pytest.mark.slow
def test_keeps_the_suspect_when_it_needs_its_new_dependency_to_show_the_bug(bisect, index):
    index.add("dep", "1.0", uploaded="2009-01-01")
    index.add("dep", "2.0", "def new(): pass", uploaded="2009-02-01")
    done = bisect([{"requires": ["dep<2"]}, {"code": f"from dep import new\n{BUG}", "requires": ["dep>=2"]}])
    assert done["culprit"] == "lib"


@pytest.mark.slow
def test_a_hang_is_a_failure_of_its_own_kind(bisect):
    done = bisect(
        [PASS, "import time\ndef spin(): time.sleep(600)\nspin()"], "--good 1.0 --timeout 2 --jobs 3"
    )
    assert boundary(done) == ("found", "1.0", "1.1") and "time" in done["signature"].lower()


def test_a_model_hubs_rate_limit_is_never_evidence(bisect):
    limited = "raise OSError('429 Client Error: Too Many Requests for url: https://hub.invalid/api/models/x')"
    done = bisect([PASS, limited], code=4)
    assert done["first_bad"] is None
    assert {probe["outcome"] for probe in done["probes"] if probe["cell"]["lib"] == "1.1"} == {"error"}
    assert boundary(bisect([], "--good 1.0 --expect 429")) == ("found", "1.0", "1.1")


def two_runs_in_three(counter):
    return (
        f"import os\nwith open({str(counter)!r}, 'ab') as f: f.write(b'.'); n = f.tell()\nif n % 3: {BUG}\n"
    )


@pytest.mark.slow
@pytest.mark.usefixtures("no_guess")
def test_contradictory_results_switch_to_a_noisy_search(bisect, tmp_path, index):
    flaky = two_runs_in_three(tmp_path / "runs")
    done = bisect([PASS, PASS, flaky, flaky])
    assert boundary(done) == ("found", "1.1", "1.2")
    assert 0.9 < done["confidence"] < 1
    assert len(index.downloads) == len(set(index.downloads))


@pytest.mark.soak
def test_a_failure_that_comes_and_goes_on_every_version_has_no_culprit(bisect, tmp_path):
    done = bisect([two_runs_in_three(tmp_path / "runs")] * 2, "--good 1.0 --flaky", code=3)
    assert (done["first_bad"], done["culprit"]) == (None, None)


@pytest.mark.slow
def test_a_run_that_skipped_the_failing_test_is_not_a_pass(firstbad, index):
    index.add_installed("pytest")
    index.add("lib", "1.0", files={"lib/fast.py": PASS})
    index.add("lib", "1.1")
    index.add("lib", "1.2", files={"lib/fast.py": BUG})
    firstbad.write(
        "test_a.py",
        "import pytest\ndef test_a(): pass\ndef test_b(): pytest.importorskip('lib.fast')\ndef test_c(): pytest.skip()",
    )
    done = firstbad.json("bisect -p lib --good 1.0 --with pytest --as-of today --jobs 1 -- pytest -qx -rs")
    assert (*boundary(done), done["untested"]) == ("range", "1.0", "1.2", ["1.1"])


@pytest.mark.slow
def test_nor_is_one_that_skipped_the_failing_subtest(firstbad, index):
    index.add_installed("pytest")
    index.series("lib", ["1.0", "1.1"], lambda version: f"NEW = {version == '1.1'}")
    firstbad.write(
        "test_a.py",
        """
        import lib, pytest
        def test_a(subtests):
            with subtests.test(rate=8000):
                assert not lib.NEW
                pytest.skip()
        """,
    )
    done = firstbad.json("bisect -p lib --good 1.0 --with pytest --as-of today -- pytest", code=None)
    assert done["first_bad"] is None and "test_a (rate=8000) did not run" in done["reason"]


@pytest.mark.slow
def test_nor_is_one_that_ran_another_test_in_its_place(firstbad, index):
    index.series("lib", ["1.0", "1.1"], lambda version: f"NEW = {version == '1.1'}")
    firstbad.write(
        "test_a.py",
        """
        import lib, unittest
        class A(unittest.TestCase):
            @unittest.skipIf(lib.NEW, "")
            def test_old(self): pass
            @unittest.skipUnless(lib.NEW, "")
            def test_new(self): assert False
        """,
    )
    done = firstbad.json("bisect -p lib --good 1.0 --as-of today -- python -m unittest", code=None)
    assert done["first_bad"] is None and "test_new did not run" in done["reason"]


@pytest.mark.slow
def test_a_local_version_is_not_taken_for_the_public_one(bisect, index):
    index.add("lib", "1.1+corp", BUG)
    assert boundary(bisect([PASS, PASS, BUG])) == ("found", "1.1", "1.1+corp")
