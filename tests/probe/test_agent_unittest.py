"""The agent records and narrows real unittest runs, and the log gives the same names."""

import pytest

from orchestrator.model.checks import Scope
from orchestrator.model.outcome import Outcome
from orchestrator.probe.logs.checks import checks_in
from orchestrator.probe.logs.root import root_failure
from tests.rigs.probing import errors, probe, run_in

TESTS = """\
import os, unittest

class Models(unittest.TestCase):
    @classmethod
    def setUpClass(cls): assert "MENDED" in os.environ, "no weights"
    def test_fit(self): pass

class Sums(unittest.TestCase):
    def test_add(self): 1 / ("MENDED" in os.environ)
    def test_fine(self):
        unittest.TextTestRunner(stream=open(os.devnull, "w")).run(
            unittest.TestSuite([unittest.FunctionTestCase(lambda: [][0])]))
    def test_rows(self):
        for n in range(2):
            with self.subTest(n=n):
                if n and "SKIP" in os.environ: self.skipTest("too old")
                self.assertTrue(n == 0 or "MENDED" in os.environ)

if __name__ == "__main__":
    unittest.main()
"""
PROJECT = {
    "suite/__init__.py": "",
    "suite/test_a.py": TESTS,
    "suite/test_b.py": "import os\nif 'MENDED' not in os.environ: import gone",
    "suite/test_c.py": "import unittest\nraise unittest.SkipTest('no GPU')",
}
FAILED = [
    "suite.test_a.Models.setUpClass",
    "suite.test_a.Sums.test_add",
    "suite.test_a.Sums.test_rows (n=1)",
    "suite.test_b",
]
ROW = FAILED[2]


@pytest.mark.parametrize("words", ["-v", "-v suite.test_a suite.test_b"])
def test_what_fails_in_one_run_passes_by_the_same_name_in_another(tmp_path, words):
    bad = probe(tmp_path, f"python -m unittest {words}", PROJECT)
    good = probe(tmp_path, f"python -m unittest {words}", PROJECT, env={"MENDED": "1"})
    assert list(bad.checks.failed) == FAILED and set(FAILED) < good.checks.passed
    assert run_in(bad.checks) == {"suite.test_a.Sums.test_fine", "suite.test_a.Sums.test_rows (n=0)"}
    assert {FAILED[0], FAILED[3]} < bad.checks.groups & good.checks.groups
    assert bad.checks.skipped == ({"suite.test_c"} if words == "-v" else set())
    assert bad.signature.mark == root_failure(bad.log).mark
    assert errors(checks_in(bad.log)) == errors(bad.checks)
    assert all(map(checks_in(good.log).has_passed, FAILED[:3]))


@pytest.mark.parametrize(("flags", "named"), [("-v", True), ("", False)])
def test_a_skipped_subtest_has_not_passed(tmp_path, flags, named):
    result = probe(tmp_path, f"python -m unittest {flags}", PROJECT, env={"MENDED": "1", "SKIP": "1"})
    logged = checks_in(result.log)
    assert ROW in result.checks.skipped and "suite.test_a.Sums.test_rows" in result.checks.passed
    assert not result.checks.has_passed(ROW) and not logged.has_passed(ROW)
    assert logged.has_passed(FAILED[1]) is named and logged.left_out == 2


def test_a_scope_goes_on_where_failfast_stops(tmp_path):
    command = "python suite/test_a.py -f 2> out.txt"
    stopped = probe(tmp_path, command, PROJECT)
    whole = probe(tmp_path, command, PROJECT, Scope(keep_going=True, without=("Sums.test_add",))).checks
    assert stopped.signature.text == "Models.setUpClass: AssertionError: no weights"
    assert stopped.checks.stopped_early and not whole.stopped_early
    assert list(whole.failed) == ["Models.setUpClass", "Sums.test_rows (n=1)"]


def test_a_scope_imports_only_the_modules_that_it_needs(tmp_path):
    files = {**PROJECT, "suite/test_b.py": "import os\nos._exit(7)"}
    scope = Scope(only=(ROW, FAILED[0]))
    result = probe(
        tmp_path, "python -m unittest -k nothing && python -m unittest", files, scope, env={"MENDED": "1"}
    )
    assert result.outcome is Outcome.PASS and not result.checks.skipped
    assert {name.split(".")[3] for name in run_in(result.checks)} == {
        *("test_fit", "test_rows", "test_rows (n=0)", "test_rows (n=1)")
    }
    whole = probe(tmp_path, "python -m unittest", files).checks
    assert errors(whole) == {"suite.test_b": "exit 7"} and whole.crashed == {"suite.test_b"} <= whole.groups


def test_a_package_that_runs_its_tests_and_exits_when_it_is_imported_has_not_crashed(tmp_path):
    runs = "import unittest\nresult = unittest.TextTestRunner().run(unittest.TestLoader().discover('suite'))"
    files = {"suite/__init__.py": f"{runs}\nexit(not result.wasSuccessful())", "suite/test_a.py": TESTS}
    command, name = "python -m unittest suite/test_a.py", "test_a.Sums.test_add"
    good = probe(tmp_path, command, files, env={"MENDED": "1"})
    assert good.outcome is Outcome.PASS and name in good.checks.passed
    bad = probe(tmp_path, command, files, Scope(only=(name,)))
    assert errors(bad.checks) == {name: "ZeroDivisionError: division by zero"}


def test_the_test_that_hangs_has_the_time_limit_as_its_error(tmp_path):
    source = "import time, unittest\nclass A(unittest.TestCase):\n    def test_waits(self): time.sleep(500)"
    checks = probe(tmp_path, "ulimit -c 0; exec python -m unittest", {"test_a.py": source}, timeout=3).checks
    assert errors(checks) == {"test_a.A.test_waits": "TIMEOUT: timed out"}
    assert [frame.function for frame in checks.failed["test_a.A.test_waits"].frames] == ["test_waits"]


@pytest.mark.parametrize(
    ("rest", "kind"),
    [
        ("python -c 'raise KeyError(1)'", "exception"),
        ("python -c 'import ctypes; ctypes.string_at(0)'", "signal"),
        ("python -c pass; exit 2", "tests"),
    ],
)
def test_the_failure_is_the_tests_only_if_they_failed_the_run(tmp_path, rest, kind):
    result = probe(tmp_path, f"ulimit -c 0; python -m unittest; {rest}", PROJECT)
    assert result.signature.kind == kind and list(result.checks.failed) == FAILED


def test_an_unexpected_success_fails_as_a_test(tmp_path):
    source = "from unittest import TestCase, expectedFailure\n"
    source += "class A(TestCase):\n    @expectedFailure\n    def test_a(self): pass"
    result = probe(tmp_path, "python -m unittest", {"test_a.py": source})
    assert errors(result.checks) == {"test_a.A.test_a": "Failed: Unexpected success"}
    assert result.signature.kind == "tests"


@pytest.mark.slow
def test_a_great_many_long_errors_are_kept_in_brief(tmp_path):
    source = """\
import unittest
class A(unittest.TestCase):
    def test_a(self):
        for n in range(400):
            with self.subTest(n=n): raise ValueError("too long:\\n" + ("x " * 500 + "\\n") * 30)
"""
    checks = probe(tmp_path, "python -m unittest 2> out.txt", {"test_a.py": source}).checks
    assert len(checks.failed) == 400 and len(set(errors(checks).values())) == 1
    assert len(checks.failed["test_a.A.test_a (n=399)"].printed) <= 500
