"""When the question was the wrong one, a bisection goes on to the right one. Its advice allows nothing that failed."""

import json
import signal
import sys

import pytest

from orchestrator.catalog import interpreters
from tests.rigs.command import until
from tests.rigs.needs import unavailable

BUG, OTHER = "raise ValueError('the bug')", "raise KeyError('something else')"


@pytest.mark.slow
def test_an_innocent_package_leads_to_the_dependency_that_did_it(bisect, index):
    for minor in range(3):
        index.add("base", f"1.{minor}", "old = 1" * (minor < 2), uploaded=f"{2009 + 6 * minor}-01-01")
    done = bisect([{"code": "from base import old", "requires": ["base"]}] * 2, "--good 1.0", code=3)
    assert (done["result"], done["constraints"]) == ("no-good-version", ["base==1.1"])
    assert done["headline"] == "No version of lib is to blame. The culprit is base 1.2."
    assert [(one["name"], one["first_bad"]) for one in done["culprits"]] == [("base", "1.2")]
    told = bisect([], "--good 1.0 --as-of today --no-fix", code=3)
    assert "firstbad blame --with lib==1.1 --good DATE" in told.note("try_blame")


@pytest.mark.slow
def test_with_nothing_older_that_passes_a_newer_release_is_found(bisect):
    done = bisect([BUG, BUG, BUG, "", ""], "--bad 1.1 --as-of today", code=3)
    assert (done["result"], done["first_fixed"], done["ways_out"]) == ("no-good-version", "1.3", ["lib>=1.3"])


@pytest.mark.soak
def test_with_no_release_that_passes_an_older_python_is_found(bisect, tmp_path):
    if "3.10" not in {one.minor for one in interpreters.installed(tmp_path / "uv")}:
        unavailable("needs Python 3.10")
    done = bisect(["from asyncio import coroutine"] * 2, f"--python {sys.executable} --as-of today", code=3)
    assert (done["culprit"], done["ways_out"]) == ("python", ["use Python 3.10"])


@pytest.mark.slow
def test_two_packages_that_cannot_be_mixed_are_neither_of_them_named(bisect, index, firstbad):
    index.add("core", "1.0", "level = 1\ndef work(): pass", uploaded="2009-01-01")
    index.add("core", "2.0", f"level = 2\ndef work(): {BUG}", uploaded="2011-01-01")
    checks = [
        {"code": f"import core\nassert core.level == {n}\ncore.work()", "requires": [f"core>={n},<{n + 1}"]}
        for n in (1, 2)
    ]
    done = bisect(checks)
    assert (done["first_bad"], done["culprit"], done["failures"][0]["culprits"]) == ("1.1", None, [])
    assert "core and lib" in done.note("crossing_tied")
    done = firstbad.json("blame repro.py --with lib --good 2010-07-01")
    assert (done["result"], done["culprits"]) == ("range", [])
    assert done["constraints"] == ["core==1.0", "lib==1.0"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_guess")
def test_a_way_out_stops_short_of_a_release_that_was_seen_to_fail(bisect):
    done = bisect(["", OTHER, OTHER, "", "", BUG])
    assert done["ways_out"] == ["lib>=1.3,<1.5"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_guess")
def test_a_way_out_says_what_it_allows_that_never_ran(firstbad, index):
    firstbad.write("repro.py", "import lib")
    for month, version in enumerate(["0.9", "1.0", "2.0", "2.1", "2.2", "2.3", "2.4", "1.1"], 1):
        index.add("lib", version, BUG * (version in ("1.1", "2.3", "2.4")), uploaded=f"2024-{month:02}-01")
    done = firstbad.json("bisect repro.py -p lib --good 0.9 --jobs 1")
    assert done["not_run"] == {"lib<2.3": ["1.0", "1.1", "2.1"]}
    backport, series = done.note("may_be_backported"), done.note("series_not_run")
    assert "allows 1.1, which came out after 2.3" in backport and "the 1.x series" in series


@pytest.mark.slow
def test_a_boundary_is_stored_and_printed_though_the_search_for_a_fix_is_interrupted(
    firstbad, index, tmp_path
):
    reached = tmp_path / "reached"
    waits = f"import time; open({str(reached)!r}, 'w'); time.sleep(600)"
    for minor, code in enumerate(["", BUG, waits]):
        index.add("lib", f"1.{minor}", code)
    firstbad.write("repro.py", "import lib")
    running = firstbad.spawn("bisect repro.py -p lib --good 1.0 --bad 1.1 --json")
    until(reached.exists)
    running.send_signal(signal.SIGINT)
    out, err = running.communicate()
    done = json.loads(out)
    assert (running.returncode, done["first_bad"], done["constraint"]) == (130, "1.1", "lib<1.1")
    assert "Interrupted" in done["error"] and "lib 1.1 is the first bad version." in err
    assert firstbad.json("show", done["id"])["first_bad"] == "1.1"
