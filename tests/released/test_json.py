"""The released JSON keys are still printed, and hold the same types."""

import pytest

from tests.released.pins import assert_kept
from tests.rigs.nights import BAD, GOOD, commit, matrix
from tests.rigs.projects import FINE, broken, publish, pyproject, suite_of

OTHER = "def work():\n    raise KeyError('another bug')\n"


def key_facts(value, path):
    """A null says only that its key exists, as a later release may have something to put there."""
    yield path
    if isinstance(value, dict):
        yield f"{path}: object"
        for key, child in value.items():
            yield from key_facts(child, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path}: array"
        for child in value:
            yield from key_facts(child, f"{path}[]")
    elif isinstance(value, bool):
        yield f"{path}: boolean"
    elif value is not None:
        yield f"{path}: {'string' if isinstance(value, str) else 'number'}"


def assert_keys_kept(name, outputs):
    assert {done["schema"] for done in outputs.values()} == {1}
    assert_kept(name, [fact for label, done in outputs.items() for fact in key_facts(done.json, label)])


@pytest.mark.slow
@pytest.mark.usefixtures("no_guess")
def test_bisect_blame_and_show_keep_their_keys(firstbad, index):
    sources = {"1": GOOD, "2": OTHER, "3": GOOD, "4": BAD}
    index.series("lib", sources, sources.get)
    firstbad.write("repro.py", "import lib\nlib.work()\n")
    firstbad.write("good.txt", "lib==3\n")
    firstbad.write("bad.txt", "lib==4\n")
    bisect, blame = (
        "bisect repro.py -p lib --good 1 --bad 4 -j 1",
        "blame repro.py --good good.txt --bad bad.txt",
    )
    outputs = {
        "bisect-dry-run": firstbad.json(bisect, "--dry-run"),
        "blame-dry-run": firstbad.json(blame, "--dry-run"),
        "bisect": firstbad.json(bisect),
        "scan": firstbad.json(bisect, "--scan"),
        "blame": firstbad.json(blame),
        "error": firstbad.json("bisect missing.py -p lib", code=2),
    }
    outputs["show-finding"] = firstbad.json("show", outputs["blame"]["id"])
    outputs["show-probe"] = firstbad.json("show", outputs["bisect"]["bad_probe"])
    assert_keys_kept("json-searches", outputs)


@pytest.mark.slow
def test_run_diff_and_report_keep_their_keys(firstbad, index):
    index.add("lib", "1", GOOD)
    matrix(firstbad, 'lib = { pick = "minor" }')
    firstbad("run m.toml")
    index.add("lib", "2", BAD)
    outputs = {
        "run": firstbad.json("run m.toml --bisect-new", code=1),
        "run-dry-run": firstbad.json("run m.toml --dry-run"),
        "diff": firstbad.json("diff", code=1),
        "report": firstbad("report --format json"),
        "cases": firstbad.json("cases"),
        "cache": firstbad.json("cache"),
        "fetch": firstbad.json("fetch m.toml"),
    }
    assert_keys_kept("json-matrices", outputs)
    assert_kept("csv-columns", firstbad("report --format csv").out.splitlines()[0].split(","))


@pytest.mark.slow
def test_suites_maps_and_comparisons_keep_their_keys(firstbad, index):
    publish(index, "a", FINE, FINE, broken())
    publish(index, "b", FINE + "LOSS = 1.5", FINE + "LOSS = 2.5")
    firstbad.write("test_app.py", suite_of("a", "b", "missing"))
    firstbad.write("loss.py", "import b\nprint('loss', b.LOSS)\n")
    firstbad.write("repro.py", "import a, b\na.work()\n")
    outputs = {
        "suite": firstbad.json("bisect -p a --good 1.0 --with b -- python -m unittest"),
        "pairs": firstbad.json("bisect repro.py -p a>=1.1 -p b"),
        "output": firstbad.json("bisect loss.py -p b --good 1.0 --compare output"),
        "metric": firstbad.json(r"blame loss.py --with b --good 2010-12-01 --compare metric:loss.(\S+)"),
        "doctor": firstbad.json("doctor", code=None),
    }
    assert_keys_kept("json-symptoms", outputs)


@pytest.mark.slow
def test_upgrade_bounds_and_revisions_keep_their_keys(firstbad, index):
    publish(index, "a", FINE, FINE, broken())
    firstbad.write("pyproject.toml", pyproject(["a>=1.0"]))
    firstbad.write("requirements.txt", "a==1.0\n")
    firstbad.write("test_app.py", suite_of("a"))
    commit(firstbad.folder)
    command = "-- python -m unittest"
    outputs = {
        "upgrade-dry-run": firstbad.json("upgrade --dry-run", command),
        "bounds-dry-run": firstbad.json("bounds --dry-run", command),
        "upgrade": firstbad.json("upgrade --write", command),
        "bounds": firstbad.json("bounds --write", command, code=1),
    }
    firstbad.write("test_app.py", suite_of("a") + "        assert False\n")
    outputs["revision"] = firstbad.json("blame --good HEAD", command)
    assert_keys_kept("json-projects", outputs)
