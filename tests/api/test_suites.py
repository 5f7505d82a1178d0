"""Test suites with several failures, through real pytest and unittest."""

import sys
from datetime import UTC, date, datetime

import pytest

from orchestrator import BadInput, Search, bisect, find_case
from tests.rigs.nights import matrix

UNITTEST = "-- python -m unittest"


def suite(firstbad, imports, **tests):
    bodies = "".join(f"    def test_{name}(self): {body}\n" for name, body in tests.items())
    firstbad.write("test_a.py", f"import unittest, {imports}\nclass A(unittest.TestCase):\n{bodies}")


def releases(index, name, count, **gone):
    """Publishes 1.0, 1.1 and so on. Each keyword is an attribute, with the first release that lacks it."""
    for minor in range(count):
        code = "".join(f"{attribute} = 1\n" for attribute, first in gone.items() if minor < first)
        index.add(name, f"1.{minor}", code, uploaded=f"{2020 + minor // 6}-{minor % 6 + 1:02}-01")


def causes(done):
    return {(one["culprits"][0]["name"], one["first_bad"], *one["tests"]) for one in done["failures"]}


@pytest.mark.soak
def test_four_causes_among_eight_packages_are_found_from_a_date_in_45_probes(firstbad, index):
    index.add_installed("pytest")
    gone = {"pb": {"helper": 5}, "pe": {"early": 3, "late": 10}, "pg": {"value": 7}}
    names = [f"p{letter}" for letter in "abcdefgh"]
    for name in names:
        releases(index, name, 12, **gone.get(name, {}))
    firstbad.write("test_a.py", "from pb import helper\ndef test_one(): pass\ndef test_two(): pass")
    firstbad.write(
        "test_b.py",
        """
        import pe, pg
        def test_old(): assert 0.1 + 0.2 == 0.3
        def test_early(): pe.early
        def test_late(): pe.late
        def test_value():
            found = hasattr(pg, "value")
            assert found
        def test_fine(): pass
        """,
    )
    needs = " ".join(f"--with {name}" for name in [*names, "pytest"])
    done = firstbad.json(f"blame --good 2020-01-15 {needs} --python {sys.executable} -- pytest -x")
    assert causes(done) == {
        ("pb", "1.5", "test_a.py"),
        ("pe", "1.3", "test_b.py::test_early"),
        ("pe", "1.10", "test_b.py::test_late"),
        ("pg", "1.7", "test_b.py::test_value"),
    }
    assert (done["result"], done["already_failing"]) == ("found", ["test_b.py::test_old"])
    assert done["constraints"] == ["pb==1.4", "pe==1.2", "pg==1.6"]
    assert len(done["probes"]) <= 59
    assert len(done.fresh) == len(done["probes"]) and "stored" not in {one["phase"] for one in done["steps"]}

    row = "pb 1.5 2 test_a.py: ImportError: cannot import name 'helper' from 'pb'"
    assert row in " ".join(firstbad("show", done["id"]).out.split())
    assert "| `pb` | `1.5` | `2` | `test_a.py: Import" in firstbad("show --markdown", done["id"]).out
    firstbad("report")
    page = (firstbad.folder / f"reports/site/findings/{done['id']}.html").read_text()
    assert '<th scope="row">pb</th><td><code>1.5</code></td><td>2</td>' in page


@pytest.mark.slow
def test_a_bisection_goes_past_an_old_failure_and_resumes_with_no_new_run(firstbad, index):
    releases(index, "lib", 5, a=2, b=4)
    suite(firstbad, "lib", a="lib.a", b="lib.b", old="1 / 0")
    command = f"bisect -p lib --good 1.0 {UNITTEST}"
    done = firstbad.json(command)
    assert causes(done) == {("lib", "1.2", "test_a.A.test_a"), ("lib", "1.4", "test_a.A.test_b")}
    assert done["headline"] == "lib 1.2 is the first bad version. It breaks test_a.A.test_a."
    assert (done["already_failing"], done["constraint"]) == (["test_a.A.test_old"], "lib<1.2")
    assert len(done.fresh) == len(done["probes"]) and "stored" not in {one["phase"] for one in done["steps"]}
    again = firstbad.json(command)
    assert (again["failures"], again.searched) == (done["failures"], [])


@pytest.mark.slow
def test_tests_that_crash_or_need_the_network_at_both_ends_are_left_out(firstbad, index):
    releases(index, "lib", 2, z=1)
    offline = "raise OSError('Temporary failure in name resolution')"
    suite(firstbad, "lib, os", crash="os._exit(3)", network=offline, z="lib.z")
    done = firstbad.json(f"bisect -p lib --good 1.0 {UNITTEST}")
    assert causes(done) == {("lib", "1.1", "test_a.A.test_z")}
    assert done["already_failing"] == ["test_a.A.test_crash", "test_a.A.test_network"]


@pytest.mark.slow
def test_a_suite_that_needs_old_dependencies_gets_them_for_every_failure(firstbad, index):
    index.add("base", "1", "old = 1", uploaded="2019-01-01")
    index.add("base", "2", uploaded="2024-01-01")
    for minor, code in enumerate(["a = b = 1", "a = 1", ""]):
        index.add("lib", f"1.{minor}", f"from base import old\n{code}", requires=["base"])
    suite(firstbad, "lib", a="lib.a", b="lib.b")
    done = firstbad.json(f"bisect -p lib --good 1.0 {UNITTEST}")
    assert causes(done) == {("lib", "1.1", "test_a.A.test_b"), ("lib", "1.2", "test_a.A.test_a")}
    assert done["policy"] == "era" and "needs_its_era" in done["note_codes"]


@pytest.mark.slow
def test_a_way_out_is_not_certified_by_a_run_that_skipped_the_test(firstbad, index):
    releases(index, "core", 2, work=1)
    index.add("plugin", "1", "AVAILABLE = True")
    index.add("plugin", "2", "import core\nAVAILABLE = not hasattr(core, 'work')")
    suite(firstbad, "core, plugin", fine="pass", work="core.work if plugin.AVAILABLE else self.skipTest('')")
    firstbad.write("good.txt", "core==1.0\nplugin==1")
    firstbad.write("bad.txt", "core==1.1\nplugin==2")
    done = firstbad.json(f"blame --good good.txt --bad bad.txt {UNITTEST}")
    assert (done["culprit"], done["constraints"]) == ("core", ["core==1.0", "plugin==1"])


@pytest.mark.slow
def test_a_known_failure_hides_no_new_one_and_a_nightly_explains_the_new_one(firstbad, index):
    suite(firstbad, "lib", old="raise KeyError('the old bug')", a="lib.a", b="lib.b")
    known = '[[known]]\nlib = ">=1"\nexpect = "the old bug"'
    matrix(firstbad, f'lib = "latest"\n{known}', '[[case]]\nname = "suite"\ncommand = "python -m unittest"')
    night = "run m.toml --bisect-new"
    index.add("lib", "1", "a = b = 1")
    assert [one["known"] for one in firstbad.json(night)["cells"]] == [True]

    index.add("lib", "2", "a = 1")
    index.add("lib", "3")
    done = firstbad.json(night, code=1)
    ((cell,), (finding,)) = done["cells"], done["findings"]
    assert (cell["known"], len(cell["tests"])) == (False, 3)
    assert causes(finding) == {("lib", "2", "test_a.A.test_b"), ("lib", "3", "test_a.A.test_a")}
    assert finding["already_failing"] == ["test_a.A.test_old"]
    firstbad("report")
    assert finding["id"] in (firstbad.folder / "reports/site/index.html").read_text()

    index.add("lib", "4", "a = 1")
    changes = firstbad.json(f"{night} --fail-on new")["changes"]
    assert (len(changes["newly_failing"]), len(changes["changed"])) == (0, 1)


def test_the_api_takes_a_date_as_text(firstbad, index):
    index.add("inner", "1", "LIMIT = 2", uploaded="2023-06-01")
    index.add("inner", "2", "LIMIT = 1", uploaded="2024-06-01")
    for minor in range(3):
        index.add(
            "lib", f"1.{minor}", f"import inner\nassert {minor} < inner.LIMIT, 'big'", requires=["inner"]
        )
    firstbad.write("r.py", "import lib")
    assert (
        bisect(find_case("r.py"), "lib", "1.0", search=Search(as_of="2024-01-01")).finding.first_bad == "1.2"
    )
    assert Search(as_of=date(2024, 1, 1)) == Search(as_of="1 Jan 2024")
    assert Search(as_of=datetime(2024, 1, 1)).as_of == datetime(2024, 1, 1, tzinfo=UTC)
    with pytest.raises(BadInput, match="as_of: 'someday'"):
        Search(as_of="someday")


@pytest.mark.slow
@pytest.mark.parametrize(
    "guard", ["@unittest.skipUnless(lib.HAS, 'lacks it')\n    ", "if lib.HAS:\n        "]
)
def test_a_blame_names_the_release_with_which_a_test_no_longer_runs(firstbad, index, guard):
    index.series("lib", ["1.0", "1.1", "1.2", "1.3"], lambda version: f"HAS = {version < '1.2'}")
    start = "import lib, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n    "
    firstbad.write("test_it.py", f"{start}{guard}def test_b(self): pass\n")
    done = firstbad.json("blame --with lib --good 2020-01-15 -- python -m unittest")
    assert (done["first_bad"], done["constraints"]) == ("1.2", ["lib==1.1"])
    assert done["failures"][0]["tests"] == ["test_it.T.test_b"]


@pytest.mark.slow
def test_a_script_has_a_second_culprit_where_the_two_are_apart(firstbad, index):
    for name in "ab":
        index.add(name, "1.0", "def work(): pass")
        index.add(name, "1.1", f"def work(): raise KeyError({name!r})")
    firstbad.write("repro.py", "import a, b\na.work()\nb.work()\n")
    firstbad.write("good.txt", "a==1.0\nb==1.0\n")
    firstbad.write("bad.txt", "a==1.1\nb==1.1\n")
    done = firstbad.json("blame repro.py --good good.txt --bad bad.txt")
    assert [(culprit["name"], culprit["first_bad"]) for culprit in done["culprits"]] == [
        ("a", "1.1"),
        ("b", "1.1"),
    ]
