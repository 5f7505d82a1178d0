"""One matrix, run night after night."""

import shutil

import pytest

from orchestrator.api.run import run
from orchestrator.runner.settings import Settings
from orchestrator.store.store import Store
from tests.rigs import gpus
from tests.rigs.nights import BAD, GOOD, changed, matrix, outcomes

NIGHT = "run m.toml --fail-on new"


def test_three_nights_green_then_a_breaking_release_then_nothing_new(firstbad, index):
    index.series("lib", ["1.0", "1.1"], lambda _: GOOD)
    matrix(firstbad, 'lib = { range = ">=1" }')
    assert len(firstbad.json(NIGHT, "--bisect-new").fresh) == 2

    index.add("lib", "1.2", BAD)
    second = firstbad(NIGHT, "--bisect-new", code=1)
    assert "lib 1.2 is the first bad version." in second.out
    news = firstbad("diff m.toml", code=1).out
    assert "repro: lib 1.2  (new -> fail)" in news and "moved: lib 1.1 -> 1.2" in news
    report = firstbad("report m --format markdown").out
    assert "1 cell broke" in report and "lib 1.2 is the first bad version." in report

    third = firstbad.json(NIGHT, "--bisect-new")
    assert (third.fresh, third["findings"], outcomes(third)["1.2"]) == ([], [], "fail")
    assert "Nothing changed." in firstbad("diff").out
    firstbad("run m.toml", code=1)


@pytest.mark.slow
def test_an_old_failure_is_not_news_in_a_new_axis_column_or_minor(firstbad, index):
    index.series("lib", ["1.0", "1.1"], lambda version: GOOD if version == "1.0" else BAD)
    index.series("other", "12", lambda _: "")

    def night(more, code=0):
        matrix(firstbad, f'lib = {{ pick = "minor", last = 2 }}\n{more}')
        return changed(firstbad.json(NIGHT, code=code)["changes"])

    night("", code=1)
    assert night("other = [1]") == {"already_seen": ["1.1 1"]}
    assert night("other = [1, 2]") == {"already_seen": ["1.1 2"]}
    index.add("lib", "1.2", BAD)
    assert night("other = [1]") == {"already_seen": ["1.2 1"]}
    assert "fail in a known way:\n  repro: lib 1.2, other 1  (new -> fail)" in firstbad("diff").out
    index.add("lib", "1.3", "raise KeyError('something else')")
    assert night("other = [1]", code=1) == {"newly_failing": ["1.3 1"]}


@pytest.mark.slow
def test_latest_is_one_cell_however_it_moves(firstbad, index):
    matrix(firstbad, 'lib = "latest"')
    nights = [
        (GOOD, 0, {}),
        (BAD, 1, {"newly_failing": ["2"]}),
        (BAD, 0, {}),
        (GOOD, 0, {"newly_fixed": ["4"]}),
    ]
    for version, (code, status, changes) in enumerate(nights, 1):
        index.add("lib", str(version), code)
        assert changed(firstbad.json(NIGHT, code=status)["changes"]) == changes


def test_a_moved_dependency_runs_its_cells_again_and_a_known_failure_that_passes_is_told(firstbad, index):
    index.add("dep", "1", BAD)
    index.add("lib", "1", "from dep import work", requires=["dep"])
    index.add("lib", "2", GOOD)
    matrix(firstbad, "lib = [1, 2]\n[[known]]\nlib = 1")
    firstbad("run m.toml")
    index.add("dep", "2", GOOD)
    assert [one["cell"] for one in firstbad.json("run m.toml").fresh] == [{"lib": "1"}]
    (changes,) = firstbad.json("diff")["matrices"]
    assert changed(changes) == {"newly_fixed": ["1"], "unexpected_passes": ["1"]}
    assert changes["newly_fixed"][0]["moves"] == [{"name": "dep", "before": "1", "after": "2"}]
    assert "Declared as known failures, but passing" in firstbad("run m.toml").out


def test_expired_results_run_again_and_a_failure_that_does_not_repeat_is_flaky(firstbad, index, tmp_path):
    firstbad.write(
        "repro.py", f"import os\nif os.path.exists('{tmp_path}/x'):\n    os.remove('{tmp_path}/x')\n    1/0"
    )
    matrix(firstbad, "")
    firstbad("run m.toml")
    assert firstbad.json("run m.toml --max-age 7d").fresh == []
    (tmp_path / "x").touch()
    done = firstbad.json("run m.toml --max-age 0.001s --bisect-new", code=1)
    assert [one["outcome"] for one in done.fresh] == ["fail", "pass"]
    assert (done["cells"][0]["flaky"], done["findings"]) == (True, [])


def test_a_dead_driver_is_never_green(firstbad, index, tmp_path, monkeypatch):
    top = 'case = [{name = "gpu", command = "true", gpus = 1}, {name = "cpu", command = "true", gpus = 0}]'
    matrix(firstbad, "", top)
    gpus.give(monkeypatch, tmp_path, 1)
    assert [one["outcome"] for one in firstbad.json(NIGHT)["cells"]] == ["pass", "pass"]
    gpus.stand_in(tmp_path / "bin", 0)
    dead = firstbad(NIGHT, code=4).out
    assert "Skipped, but measured last run" in dead and "It needs 1 NVIDIA GPU" in dead
    firstbad("diff", code=4)
    for _ in range(2):
        assert firstbad.json(NIGHT, "--case gpu", code=4)["incomplete"] == "nothing was measured"


def test_when_time_runs_out_the_rest_is_not_run_and_comes_next(firstbad, index, tmp_path):
    hang = tmp_path / "hang"
    hang.touch()
    index.add("lib", "1", f"import os, time\nwhile os.path.exists('{hang}'):\n    time.sleep(0.1)\n{GOOD}")
    matrix(firstbad, "lib = [1]")
    done = firstbad("run m.toml --max-time 1s", code=4)
    assert "1 not run" in done.out and "Time ran out." in done.out
    hang.unlink()
    assert outcomes(firstbad.json("run m.toml --max-time 1h")) == {"1": "pass"}


@pytest.mark.slow
def test_cells_that_are_longer_than_the_night_go_last(firstbad, index, tmp_path):
    hang = tmp_path / "hang"
    hang.touch()
    index.series(
        "lib",
        "12",
        lambda _: f"import os, time\nwhile os.path.exists('{hang}'):\n    time.sleep(0.1)\n{GOOD}",
    )
    index.series("lib", "34", lambda _: GOOD)
    matrix(firstbad, "lib = [1, 2, 3, 4]")
    firstbad("run m.toml --dry-run")
    # On a slow machine, getting ready takes over half of a short night.
    nights = (run("m.toml", max_time=seconds, settings=Settings(jobs=1)) for seconds in (3, 8, 30))
    # Two start at once, and the one that only waited for the slot is not to blame.
    ((_, cell),) = next(night.run.overlong for night in nights if night.run.overlong)
    hang.unlink()
    night = run("m.toml", max_time=3600, settings=Settings(jobs=1))
    order = [probe.cell["lib"] for probe in sorted(night.probes, key=lambda probe: probe.started)]
    assert dict(cell)["lib"] in {"1", "2"} & set(order[2:]) and night.run.overlong == ()


@pytest.mark.slow
def test_a_bounded_night_takes_new_releases_first_and_then_the_stalest(firstbad, index):
    index.series("lib", "1234", lambda _: GOOD)
    for values in ("4", "3", "2"):
        matrix(firstbad, f"lib = [{values}]")
        firstbad("run m.toml")
    index.add("lib", "5", GOOD)
    matrix(firstbad, "lib = [2, 3, 4, 5]")
    probes = run("m.toml", max_time=3600, settings=Settings(jobs=1, rerun=True)).probes
    order = [probe.cell["lib"] for probe in sorted(probes, key=lambda probe: probe.started)]
    # Two start at once, as one environment is built ahead.
    assert (set(order[:2]), order[2:]) == ({"5", "4"}, ["3", "2"])


@pytest.mark.slow
def test_shards_split_the_cells_and_their_stores_merge_into_one_run(firstbad, index, monkeypatch, tmp_path):
    index.series("lib", "123", lambda version: BAD if version == "3" else GOOD)
    matrix(firstbad, 'lib = "all"')

    def night(*codes):
        parts = []
        for number, code in enumerate(codes, 1):
            store = tmp_path / f"shard{number}"
            if (firstbad.folder / ".firstbad").exists():
                shutil.copytree(firstbad.folder / ".firstbad", store, dirs_exist_ok=True)
            with monkeypatch.context() as patch:
                patch.setenv("FIRSTBAD_STORE", str(store))
                parts.append(firstbad.json(NIGHT, f"--shard {number}/2", code=code))
        return parts

    assert [list(outcomes(part)) for part in night(0, 1)] == [["1"], ["2", "3"]]
    firstbad("merge", tmp_path / "shard1")
    assert firstbad("report --format json")["matrices"][0]["complete"] is False
    assert "3 new probes" in firstbad("merge", tmp_path / "shard1", tmp_path / "shard2/results.sqlite").out
    (table,) = firstbad("report --format json")["matrices"]
    assert (list(outcomes(table).items()), table["complete"]) == (
        [("1", "pass"), ("2", "pass"), ("3", "fail")],
        True,
    )
    with Store(create=False) as store:
        assert "the bug" in store.log(table["cells"][2]["probe"])

    index.add("lib", "4", GOOD)
    assert [[one["cell"]["lib"] for one in part.fresh] for part in night(0, 0)] == [[], ["4"]]
    firstbad("merge", tmp_path / "shard1", tmp_path / "shard2")
    assert "Nothing changed." in firstbad("diff").out

    shutil.rmtree(tmp_path / "shard2")
    night(0)
    firstbad("merge", tmp_path / "shard1")
    assert "2 cells of the missing shards" in firstbad("diff", code=4).out
    assert [one["stale"] for one in firstbad("report --format json")["matrices"][0]["cells"]] == [0, 0, 1, 1]
    assert "| ✅ | ✅ | ❌A⏳ | ✅⏳ |" in firstbad("report --format markdown").out
    assert "is not a store" in firstbad("merge", tmp_path, code=2).err


@pytest.mark.slow
def test_a_cell_that_no_longer_builds_is_news_once_and_gets_its_culprit(firstbad, index):
    index.add("lib", "1.0", GOOD, requires=["dep"])
    index.add("dep", "1.0", source=True)
    matrix(firstbad, 'lib = ["1.0"]')
    with (firstbad.folder / "m.toml").open("a") as file:
        file.write('other = ["none", "1"]\n')
    index.add("other", "1", requires=["dep==1.0"])
    firstbad(NIGHT)
    index.add("dep", "2.0", source=True, before_build="raise RuntimeError('no')")
    done = firstbad.json(NIGHT, "--bisect-new", code=1)
    assert changed(done["changes"]) == {"newly_failing": ["1.0 none"]}
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["findings"][0]["culprits"]] == [
        ("dep", "2.0")
    ]
    news = firstbad("diff m.toml --markdown", code=1).out
    assert "1 cell broke" in news and done["findings"][0]["headline"] in news
    assert firstbad.json(NIGHT, "--bisect-new")["findings"] == []


@pytest.mark.slow
def test_a_test_file_is_run_as_tests_and_one_that_is_now_skipped_is_news_after_an_edit(firstbad, index):
    index.add("lib", "1.0", "HAS = True")
    tests = "import lib, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
    skips = "    @unittest.skipUnless(lib.HAS, 'lacks it')\n    def test_b(self): pass\n"
    firstbad.write("test_it.py", tests + skips)
    matrix(firstbad, 'lib = "latest"', top='cases = ["test_it.py"]')
    firstbad(NIGHT)
    index.add("lib", "1.1", "HAS = False")
    firstbad.write("test_it.py", f"# edited\n{tests}{skips}")
    assert changed(firstbad.json(NIGHT, code=4)["changes"]) == {"lost": ["1.1"]}


@pytest.mark.soak
def test_a_test_that_is_no_longer_collected_is_news_after_an_edit_to_another_file(firstbad, index):
    index.add("lib", "1.0", "HAS = True")
    tests = "import helper, lib, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
    firstbad.write("test_it.py", tests + "    if lib.HAS:\n        def test_b(self): pass\n")
    firstbad.write("helper.py", "")
    matrix(firstbad, 'lib = "latest"', top='cases = ["test_it.py"]')
    firstbad(NIGHT)
    index.add("lib", "1.1", "HAS = False")
    firstbad.write("helper.py", "# edited")
    assert changed(firstbad.json(NIGHT, code=4)["changes"]) == {"lost": ["1.1"]}


@pytest.mark.slow
def test_a_cell_runs_again_when_an_outside_file_or_a_secret_changes(firstbad, index, tmp_path, monkeypatch):
    index.add("lib", "1.0")
    (limit := tmp_path / "limit.txt").write_text("5")
    firstbad.write("repro.py", f"import lib, os\nassert len(os.environ['KEY']) > int(open('{limit}').read())")
    matrix(firstbad, 'lib = ["1.0"]')
    monkeypatch.setenv("KEY", "first-key")
    night = f"{NIGHT} --secret KEY"
    firstbad(night)
    limit.write_text("5")
    assert firstbad.json(night).fresh == []
    limit.write_text("9")
    assert not firstbad.json(night, code=1)["cells"][0]["flaky"]
    monkeypatch.setenv("KEY", "the-second-key")
    assert changed(firstbad.json(night)["changes"]) == {"newly_fixed": ["1.0"]}


@pytest.mark.slow
def test_a_build_is_not_reused_once_its_tool_has_a_new_release(firstbad, index):
    index.add("tool", "1.0", "def compile(): pass")
    needs = '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    step = "import tool\ntool.compile()"
    index.add("lib", "1.0", GOOD, source=True, before_build=step, files={"pyproject.toml": needs})
    matrix(firstbad, 'lib = ["1.0"]')
    firstbad(NIGHT)
    assert firstbad.json(NIGHT).fresh == []
    index.add("tool", "2.0", uploaded="2999-01-01")
    (finding,) = firstbad.json(NIGHT, "--bisect-new", code=1)["findings"]
    assert [(culprit["name"], culprit["first_bad"]) for culprit in finding["culprits"]] == [("tool", "2.0")]
