"""`run --bisect-new`."""

import shutil
import threading

import pytest

from orchestrator.api.run import run
from orchestrator.model.events import Activity, Note
from orchestrator.runner.settings import Settings
from tests.rigs import wheels
from tests.rigs.nights import BAD, GOOD, commit, matrix

NIGHT = "run m.toml --fail-on new --bisect-new"
COMMAND = '[[case]]\nname = "suite"\ncommand = "python repro.py"'


def boundary(finding):
    return finding["culprit"], finding["last_good"], finding["first_bad"]


@pytest.mark.slow
def test_one_search_for_a_signature_finds_a_release_that_the_matrix_skips(firstbad, index):
    index.add("lib", "1.0.0", GOOD)
    firstbad.write("other.py", "from lib import work\nwork()")
    matrix(firstbad, 'lib = { pick = "minor" }', 'cases = ["repro.py", "other.py"]')
    firstbad(NIGHT)
    index.series("lib", ["1.1.0", "1.1.1", "1.1.2"], lambda version: GOOD if version == "1.1.0" else BAD)
    done = firstbad.json(NIGHT, code=1)
    assert list(map(boundary, done["findings"])) == [("lib", "1.1.0", "1.1.1")]
    assert {"lib": "1.0.0"} not in [one["cell"] for one in done.fresh]

    index.add("lib", "1.2.0", BAD)
    later = firstbad.json(NIGHT)
    assert later["findings"] == [] and f"firstbad show {done['findings'][0]['id'][:8]}" in later.err


@pytest.mark.slow
def test_two_cases_that_only_exit_with_1_each_get_their_own_culprit(firstbad, index):
    packages = {"first": "alpha", "second": "gamma"}
    for case, package in packages.items():
        index.add(package, "1", "STATUS = 0")
        header = f'# /// script\n# dependencies = ["{package}"]\n# ///'
        firstbad.write(f"{case}.py", f"{header}\nimport sys, {package}\nsys.exit({package}.STATUS)")
    matrix(firstbad, "", 'cases = ["first.py", "second.py"]')
    firstbad(NIGHT)
    for package in packages.values():
        index.add(package, "2", "STATUS = 1")
    assert {one["case"]: one["culprit"] for one in firstbad.json(NIGHT, code=1)["findings"]} == packages
    for item in firstbad("diff --markdown", code=1).out.split("\n- ")[1:]:
        assert [name for name in packages.values() if name in item] == [packages[item.split()[1]]]


@pytest.mark.slow
def test_a_dependency_that_moved_is_blamed_and_not_the_axis_that_moved_with_it(firstbad, index):
    index.add("dep", "1", GOOD)
    index.add("lib", "1", "from dep import work", requires=["dep"])
    matrix(firstbad, 'lib = "latest"')
    firstbad(NIGHT)
    index.series("dep", "234", lambda version: GOOD if version == "2" else BAD)
    index.add("lib", "2", "from dep import work", requires=["dep"])
    assert list(map(boundary, firstbad.json(NIGHT, code=1)["findings"])) == [("dep", "2", "3")]


@pytest.mark.slow
def test_a_commit_that_breaks_the_project_is_named_though_a_package_moved_too(firstbad, index):
    index.add("lib", "1", GOOD)
    for path, text in wheels.project("mine", "1", GOOD, requires=["lib"]).items():
        firstbad.write(path, text)
    firstbad.write("repro.py", "import mine\nmine.work()")
    matrix(firstbad, "", f'project = "."\n{COMMAND}')
    good = commit(firstbad.folder)
    firstbad(NIGHT)
    index.add("lib", "2", GOOD)
    firstbad.write("src/mine/__init__.py", BAD)
    bad = commit(firstbad.folder)
    (finding,) = firstbad.json(NIGHT, code=1)["findings"]
    assert (finding["commit"], finding["culprit"]) == (f"{good}..{bad}", None)
    assert [step["mark"] for step in finding["steps"]][-4:] == ["bad", "bad", "good", "good"]
    assert f"{good}..{bad}" in firstbad("show", finding["id"]).out
    firstbad("report")
    assert f"{good}..{bad}" in (firstbad.folder / f"reports/site/findings/{finding['id']}.html").read_text()


@pytest.mark.slow
def test_a_harmless_commit_that_needs_a_new_package_does_not_hide_the_release(firstbad, index):
    index.add("lib", "1", GOOD)
    index.add("extra", "1")
    matrix(firstbad, "", f'with = ["lib"]\n{COMMAND}')
    firstbad(NIGHT)
    index.add("lib", "2", BAD)
    firstbad.write("repro.py", "import extra, lib\nlib.work()")
    matrix(firstbad, "", f'with = ["lib", "extra"]\n{COMMAND}')
    assert list(map(boundary, firstbad.json(NIGHT, code=1)["findings"])) == [("lib", "1", "2")]


def test_a_commit_is_not_blamed_for_what_broke_outside(firstbad, index, tmp_path):
    (tmp_path / "service").touch()
    firstbad.write("repro.py", f"import os\nassert os.path.exists('{tmp_path}/service'), 'down'")
    matrix(firstbad, "", COMMAND)
    firstbad(NIGHT)
    (tmp_path / "service").unlink()
    firstbad.write("README.md", "Words.")
    (finding,) = firstbad.json(NIGHT, code=1)["findings"]
    assert (finding["result"], finding["culprits"], finding["commit"]) == ("no-good-version", [], None)


def test_without_the_earlier_files_the_project_is_not_convicted(firstbad, index, tmp_path):
    firstbad.write("repro.py", "")
    matrix(firstbad, "")
    firstbad(NIGHT)
    shutil.rmtree(tmp_path / "cache")
    firstbad.write("repro.py", "1/0")
    shown = firstbad(NIGHT, code=1).out
    assert "The culprit is" not in shown and "could not be run again" in " ".join(shown.split())


def test_a_set_of_variables_can_be_the_culprit(firstbad, index):
    firstbad.write("repro.py", "import os\nassert 'FAST' not in os.environ")
    matrix(firstbad, '[axes.env]\nclean = {}\ntuned = { FAST = "1", QUIET = "1" }')
    (finding,) = firstbad.json(NIGHT, code=1)["findings"]
    assert [one["name"] for one in finding["culprits"]] == ["FAST"]


def test_a_failure_with_no_pass_to_start_from_says_so(firstbad, index):
    index.add("lib", "1", BAD)
    matrix(firstbad, "lib = [1]")
    done = firstbad.json(NIGHT, code=1)
    assert done["findings"] == [] and "no older cell has passed" in done.err


@pytest.mark.slow
def test_a_search_that_the_index_cuts_short_is_taken_up_the_next_night(firstbad, index):
    index.add("lib", "1", GOOD)
    matrix(firstbad, 'lib = "latest"')
    firstbad(NIGHT)
    index.series("lib", "23", lambda _: BAD)

    def outage(event):
        if isinstance(event, Note) and event.text.startswith("Looking for what broke"):
            index.fail("lib-2", 403)

    cut = run("m.toml", bisect_new=True, settings=Settings(listener=outage))
    assert cut.failed("new") and not any(one.first_bad == "2" for one in cut.run.findings)
    index.mend()
    assert list(map(boundary, firstbad.json(NIGHT)["findings"])) == [("lib", "1", "2")]
    assert firstbad.json(NIGHT)["findings"] == []


@pytest.mark.timeout(120)
def test_a_search_that_time_cuts_short_stops_and_is_taken_up_the_next_night(firstbad, index, monkeypatch):
    index.add("lib", "1", GOOD)
    matrix(firstbad, 'lib = "latest"')
    firstbad(NIGHT)
    index.series("lib", "23", lambda _: BAD)
    timers = []
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))

    def time_runs_out(event):
        if isinstance(event, Activity) and "lib 2" in event.task and event.doing:
            timers[0].function()

    cut = run("m.toml", max_time=3600, bisect_new=True, settings=Settings(listener=time_runs_out))
    assert cut.failed("new") and cut.run.findings == ()
    assert list(map(boundary, firstbad.json(NIGHT)["findings"])) == [("lib", "1", "2")]
