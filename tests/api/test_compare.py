"""`--compare`, through real uv and processes."""

import itertools
import sys

import pytest

from tests.rigs import gpus
from tests.rigs.nights import matrix, outcomes
from tests.rigs.repositories import Repository

BISECT = "bisect repro.py -p lib --good 1.0"


def releases(index, *values):
    for minor, value in enumerate(values):
        index.add("lib", f"1.{minor}", f"VALUE = {value!r}\n__version__ = '1.{minor}'")


@pytest.mark.slow
def test_a_plain_bisection_suggests_it_and_it_sees_past_pids_paths_versions_and_warnings(firstbad, index):
    releases(index, 0.8, 0.8, 1.6)
    firstbad.write(
        "repro.py",
        """
        import os, sys, lib
        print("lib", lib.__version__, lib.__file__, os.getcwd(), {"a", "b", "c"})
        print("pid", os.getpid(), "loss", lib.VALUE)
        print("warning", lib.__version__, file=sys.stderr)
        """,
    )
    assert "add: --compare output" in firstbad(BISECT, code=3).out
    done = firstbad.json(BISECT, "--compare output")
    assert (done["headline"], done["constraint"]) == ("lib 1.2 changes the result.", "lib<1.2")
    (shift,) = done["shifts"]
    assert (shift["last_good"], shift["kind"], shift["size"]) == ("1.1", "values", 1.0)
    assert shift["after"].endswith("loss 1.6") and done["noise"]["ignored"] == ["pid"]
    assert "in 3 runs of 1.1, all alike" in firstbad("show", done["id"]).out
    assert firstbad.json(BISECT, "--compare output --rtol 2", code=3)["result"] == "not-reproduced"


@pytest.mark.parametrize(
    ("compare", "script", "said"),
    [
        (r"metric:loss=(\S+)", "print('loss: 1')", "matches nothing in the output. It ends with: loss: 1"),
        (r"metric:loss=(\S+)", "print('loss=high')", "'high', which is not a number"),
        (
            "file:out.json",
            "open('other.json', 'w')",
            "out.json was not written. The working folder has other.json",
        ),
        ("file:out", "open('out', 'wb').write(bytes(9))", "neither text nor"),
        pytest.param("output", "print('x' * 17_000_000)", "over the limit of 16 MB", marks=pytest.mark.slow),
        pytest.param(
            "output", "import uuid; print(uuid.uuid4())", "differs on every run", marks=pytest.mark.slow
        ),
        pytest.param("output", "pass", "empty at both ends", marks=pytest.mark.slow),
    ],
)
def test_nothing_to_compare_is_an_error_after_the_ends(firstbad, index, compare, script, said):
    releases(index, 1, 2, 3)
    firstbad.write("repro.py", f"import lib\n{script}")
    done = firstbad(BISECT, ["--compare", compare], code=2)
    assert said in " ".join(done.err.split()) and "lib 1.1" not in done.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--compare outptu", "Did you mean output?"),
        ("--compare metric:loss", "needs a group"),
        ("--compare metric:(", "not a regular expression"),
        ("--compare file:../x.npy", "inside its working folder"),
        ("--compare file:model.pt", "is a pickle"),
        ("--compare time --rtol -1", "from 0 up"),
        ("--atol 1", "not given"),
    ],
)
def test_bad_options_are_refused_at_once(firstbad, options, said):
    firstbad.write("repro.py", "")
    assert said in firstbad(BISECT, options, code=2).err


def test_an_end_that_crashes_is_named_with_its_own_signal(firstbad, index):
    releases(index, 0, 1)
    firstbad.write("repro.py", "import os, lib\nlib.VALUE and os.abort()")
    done = firstbad.json(BISECT, "--compare output --as-of today", code=3)
    assert "lib 1.1 fails" in done["reason"] and "SIGABRT" in done["signature"]


@pytest.mark.slow
def test_a_blame_compares_a_file_that_a_command_writes_afresh(firstbad, index):
    releases(index, 1, 1, None, 2, 2)
    index.add("other", "1"), index.add("other", "2")
    firstbad.write("out.json", '{"score": 2}')
    firstbad.write(
        "job.py", "import json, lib\nlib.VALUE and json.dump({'score': lib.VALUE}, open('out.json', 'w'))"
    )
    firstbad.write("good.txt", "lib==1.0\nother==1")
    firstbad.write("bad.txt", "lib==1.4\nother==2")
    done = firstbad.json("blame --good good.txt --bad bad.txt --compare file:out.json -- python job.py")
    assert (done["culprit"], done["constraints"]) == ("lib", ["lib==1.1"])
    assert (done["shifts"][0]["before"], done["shifts"][0]["after"]) == ("score: 1", "score: 2")


@pytest.mark.slow
def test_timed_runs_are_warm_and_never_overlap(firstbad, index, tmp_path):
    releases(index, 0, 0.5)
    firstbad.write(
        "repro.py",
        f"""
        import os, time, lib
        started, cache = time.time(), os.environ["TRITON_CACHE_DIR"]
        time.sleep(lib.VALUE if os.path.exists(cache) else 1 - lib.VALUE)
        os.makedirs(cache, exist_ok=True)
        print(started, time.time(), file=open({str(tmp_path / "spans")!r}, "a"))
        """,
    )
    done = firstbad.json(BISECT, "--compare time --jobs 2")
    assert (done["first_bad"], done["shifts"][0]["kind"]) == ("1.1", "time")
    spans = sorted(tuple(map(float, line.split())) for line in (tmp_path / "spans").read_text().splitlines())
    assert len(spans) == len(done["probes"]) + 2
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


@pytest.mark.slow
def test_memory_is_that_of_all_the_processes_together(firstbad, index):
    releases(index, 1, 3)
    child = "import time; held = b'x' * 50_000_000; print(flush=True); input()"
    firstbad.write(
        "repro.py",
        f"""
        import subprocess, sys, time, lib
        children = [subprocess.Popen([sys.executable, "-c", {child!r}], stdin=-1, stdout=-1) for _ in range(lib.VALUE)]
        [child.stdout.readline() for child in children]
        time.sleep(0.2)
        """,
    )
    (shift,) = firstbad.json(BISECT, "--compare memory")["shifts"]
    assert 95 < shift["after"] - shift["before"] < 140


@pytest.mark.soak
def test_memory_includes_the_gpus(firstbad, index, tmp_path, monkeypatch):
    gpus.give(monkeypatch, tmp_path, 1)
    used = gpus.report_memory(tmp_path / "bin")
    releases(index, 1000, 3000)
    script = f"import pathlib, time, lib\nused = pathlib.Path({str(used)!r})\n"
    firstbad.write(
        "repro.py", script + "used.write_text(str(lib.VALUE)); time.sleep(0.4); used.write_text('0')"
    )
    done = firstbad.json(BISECT, "--compare memory")
    assert done["headline"].endswith("1,000.0 MiB on the GPU -> 3,000.0 MiB on the GPU.")


@pytest.mark.soak
def test_commits_are_searched_from_releases_and_between_themselves(firstbad, index, tmp_path):
    repo = Repository(tmp_path / "repo")
    repo.start()
    start = repo.commit("Count", "VALUE = 1", tag="v1.0")
    first = repo.commit("Double it", "VALUE = 2")
    repo.commit("Tidy", "VALUE = 2.0 // 1")
    last = repo.commit("Triple it", "VALUE = 6", tag="v1.1")
    releases(index, 1, 6)
    firstbad.write("repro.py", "import lib\nprint('score', lib.VALUE)")
    options = ["--compare", r"metric:score (\S+)", "--as-of", "today", "--repo", repo.folder]
    assert firstbad.json(BISECT, options)["commit"] == first
    done = firstbad.json(f"bisect repro.py -p lib --good {start} --bad {last}", options)
    assert [(one["first_bad"], one["after"]) for one in done["shifts"]] == [(first, 2), (last, 6)]
    assert done["commit"] == first


@pytest.mark.soak
def test_a_matrix_fails_a_slowdown_and_passes_a_speed_up(firstbad, index):
    releases(index, 0.4, 0, 0.8)
    header = '# /// script\n# [tool.firstbad]\n# compare = "time"\n# baseline = { lib = "1.0" }\n# ///\n'
    firstbad.write("repro.py", header + "import lib, time\ntime.sleep(lib.VALUE)")
    matrix(firstbad, 'lib = ["1.1", "1.2"]', f'cases = ["repro.py"]\npython = "{sys.executable}"')
    assert outcomes(firstbad.json("run m.toml", code=1)) == {"1.1": "pass", "1.2": "fail"}


@pytest.mark.slow
def test_a_nightly_shows_drift_once_and_finds_its_cause(firstbad, index):
    releases(index, 0.8, 0.8)
    header = '# /// script\n# [tool.firstbad]\n# compare = "output"\n# baseline = { lib = "1.0" }\n# ///\n'
    firstbad.write("repro.py", header + "import lib\nprint('loss', lib.VALUE)")
    matrix(firstbad, 'lib = ["1.0", "latest"]', f'cases = ["repro.py"]\npython = "{sys.executable}"')
    night = "run m.toml --bisect-new --fail-on new"
    assert outcomes(firstbad.json(night)) == {"1.0": "pass", "1.1": "pass"}

    for version in ("1.2", "1.3"):
        index.add("lib", version, "VALUE = 1.0")
    done = firstbad.json(night, code=1)
    assert done["cells"][1]["signature"] == "loss differs from the baseline's (+25%)"
    assert [one["headline"] for one in done["findings"]] == ["lib 1.2 changes the result."]
    assert "❌A +25%" in firstbad("report --format markdown").out
    assert firstbad.json(night).fresh == []

    index.add("lib", "1.4", "VALUE = 1.0")
    done = firstbad.json(night)
    assert (outcomes(done)["1.4"], done["findings"]) == ("fail", [])


@pytest.mark.slow
def test_a_dependencys_release_is_drift_until_the_baseline_accepts_it(firstbad, index):
    index.add("lib", "1.0", "from dep import VALUE", requires=["dep"])
    index.add("dep", "1.0", "VALUE = 0.8")
    header = '# /// script\n# [tool.firstbad]\n# compare = "output"\n# baseline = { lib = "1.0" }\n# ///\n'
    script = header + "import lib\nprint('loss', lib.VALUE)"
    firstbad.write("repro.py", script)
    matrix(firstbad, 'lib = ["1.0"]', f'cases = ["repro.py"]\npython = "{sys.executable}"')
    assert outcomes(firstbad.json("run m.toml")) == {"1.0": "pass"}
    index.add("dep", "1.1", "VALUE = 1.0")
    done = firstbad.json("run m.toml --bisect-new", code=1)
    assert [one["headline"] for one in done["findings"]] == ["dep 1.1 changes the result."]
    firstbad.write("repro.py", script.replace('"1.0" }', '"1.0", dep = "1.1" }'))
    assert outcomes(firstbad.json("run m.toml")) == {"1.0": "pass"}
