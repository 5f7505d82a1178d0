"""`firstbad bounds`, with real uv."""

import pytest

from tests.rigs.projects import FINE, broken, publish, pyproject, suite_of, write_package

UNITTEST = "-- python -m unittest"


def table(done):
    return {
        one["name"]: (one["oldest_passing"], one["newest_passing"], one["holds"]) for one in done["bounds"]
    }


@pytest.mark.slow
def test_untrue_ranges_are_found_corrected_and_published(firstbad, index):
    publish(index, "a", broken("old"), "raise ImportError('older')", FINE, FINE, FINE, FINE, broken("<b>new"))
    publish(index, "b", broken(), FINE, FINE, FINE)
    write_package(firstbad, ".", "app", ["a>=1.0", "b>=1.2,<1.3"])
    file = firstbad.folder / "pyproject.toml"
    file.write_text(file.read_text().replace('"a>=1.0", ', '\n  "a >=1.0",  # why\n  '))
    before = file.read_text()
    firstbad.write("test_app.py", suite_of("a", "b"))

    done = firstbad.json("bounds --write", UNITTEST, code=1)
    assert table(done) == {"a": ("1.2", "1.5", False), "b": ("1.1", "1.3", True)}
    assert file.read_text() == before.replace("a >=1.0", "a >=1.2,<1.6") and done["written"] == [str(file)]
    assert "a 1.2 and b 1.2" in done.note("lowest_pass")
    firstbad("report --out site")
    page = (firstbad.folder / "site/index.html").read_text()
    assert "Supported versions" in page and "untrue: should be &gt;=1.2,&lt;1.6" in page
    assert "| b | >=1.2,\\<1.3 | 1.1 | 1.3 | none | holds |" in firstbad("report --format markdown").out
    assert "&lt;b&gt;new" in (firstbad.folder / f"site/findings/{done['id']}.html").read_text()


@pytest.mark.slow
def test_the_start_is_found_by_moving_back_only_what_the_errors_name(firstbad, index):
    for name in ("a", "b"):
        publish(index, name, "NAME = 1", "")
    publish(index, "heavy", "", "")
    firstbad.write("pyproject.toml", pyproject(["a", "b", "heavy"]))
    done = firstbad.json("bounds -- python -c", ["from a import NAME; from b import NAME"], code=1)
    assert table(done) == {
        "a": ("1.0", "1.0", False),
        "b": ("1.0", "1.0", False),
        "heavy": ("1.0", "1.1", True),
    }
    start = next(step["probe"] for step in done["steps"] if step["value"] == "start")
    lock = firstbad.json("show", start)["lock"]["distributions"]
    assert {one["name"]: one["version"] for one in lock}.items() >= {("a", "1.0"), ("heavy", "1.1")}


@pytest.mark.slow
def test_nothing_is_written_once_what_had_passed_fails(firstbad, index, tmp_path):
    publish(index, "a", FINE, FINE)
    firstbad.write("pyproject.toml", before := pyproject(["a>=1.0"]))
    only_once = f"import a, os; os.mkdir({str(tmp_path / 'used')!r})"
    done = firstbad.json("bounds --write -- python -c", [only_once], code=4)
    assert done["reason"].startswith("The world changed") and (done["bounds"], done["written"]) == ([], [])
    assert (firstbad.folder / "pyproject.toml").read_text() == before


@pytest.mark.soak
def test_a_release_is_not_blamed_for_the_faults_of_its_own_times_companions(firstbad, index):
    for minor, core in enumerate(["OLD = 1", "OLD = NEW = 1", "NEW = 1"]):
        details = {"uploaded": f"202{minor}-01-01"}
        index.add("core", f"1.{minor}", core, **details)
        index.add("a", f"1.{minor}", "from core import OLD" * (minor < 2), requires=["core"], **details)
    firstbad.write("pyproject.toml", pyproject(["a>=1.0"]))
    done = firstbad.json("bounds -- python -c", ["import a; from core import NEW"])
    assert table(done) == {"a": ("1.0", "1.2", True)}


@pytest.mark.slow
def test_an_old_release_gets_the_companions_of_its_time(firstbad, index):
    publish(index, "core", "OLD = 1", "")
    publish(index, "a", "from core import OLD\n" + FINE, FINE, requires=["core"])
    firstbad.write("pyproject.toml", pyproject(["a>=1.0"]))
    done = firstbad("bounds -- python -c", ["import a"])
    assert "No declared range was seen to fail." in done.out
    assert "a 1.0, with companions of its own time" in done.out


@pytest.mark.soak
def test_floors_that_fail_only_together_are_raised(firstbad, index):
    publish(index, "a", "import b\nassert hasattr(b, 'NEW')", "")
    publish(index, "b", "", "NEW = 1")
    firstbad.write("pyproject.toml", pyproject(["a>=1.0", "b>=1.0"]))
    done = firstbad.json("bounds --write -- python -c", ["import a"], code=1)
    (raised,) = [one for one in done["bounds"] if not one["holds"]]
    assert (raised["oldest_passing"], raised["corrected"]) == ("1.0", ">=1.1")
    assert (firstbad.folder / "pyproject.toml").read_text().count(">=1.1") == 1


@pytest.mark.slow
def test_a_window_inside_the_range_is_listed_as_not_run_until_a_scan_finds_it(firstbad, index):
    publish(index, "a", FINE, FINE, broken(), FINE)
    firstbad.write("pyproject.toml", pyproject(["a"]))
    command = ["--", "python", "-c", "import a; a.work()"]
    assert firstbad.json("bounds", command)["bounds"][0]["not_run"] == ["1.1", "1.2"]
    assert firstbad.json("bounds --scan", command, code=1)["bounds"][0]["corrected"] == "!=1.2"


def test_bad_input_says_what_to_do(firstbad, index):
    publish(index, "numpy", broken())
    firstbad.write("pyproject.toml", pyproject(["numpy"]))
    assert "Did you mean numpy?" in firstbad("bounds -p nunpy -- true", code=2).err
    assert (
        "every older set"
        in firstbad("bounds --write -- python -c", ["import numpy; numpy.work()"], code=2).err
    )
    firstbad.write("pyproject.toml", pyproject([]))
    assert "declares no dependencies" in firstbad("bounds -- true", code=2).err
