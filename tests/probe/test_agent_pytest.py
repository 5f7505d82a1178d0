"""The agent records and narrows real pytest runs."""

import pytest

from orchestrator.model.checks import Scope
from orchestrator.model.outcome import Outcome
from orchestrator.probe.logs.checks import checks_in
from orchestrator.probe.logs.root import root_failure
from tests.rigs.probing import errors, probe, run_in

FINE = "def test_fine(): pass\n"
FAILURES = """\
import pytest

def load():
    raise KeyError("vocab")

def test_chained():
    try: load()
    except KeyError as error: raise OSError(1) from error

def test_bare():
    raise NotImplementedError

def test_false():
    ready = False
    assert ready

def test_group(): raise ExceptionGroup("tasks", [KeyError("a"), ValueError("b")])
def test_gives_up(): pytest.fail("no trace " * 40, pytrace=False)
def test_syntax(): exec("x = = 1")
def test_no_fixture(missing): pass

def test_raises():
    with pytest.raises(ValueError): pass

class TestSum:
    @pytest.mark.parametrize("text", ["a - b", "c"])
    def test_it(self, text): assert text == "c"

@pytest.fixture
def model(): raise OSError("no weights")

@pytest.fixture
def server():
    yield
    raise OSError("still up")

def test_setup(model): pass
def test_teardown(server): pass
def test_both(server): assert [1] == [2]

def test_rows(subtests):
    for n in range(3):
        with subtests.test(n=n):
            if n == 2: pytest.skip("later")
            assert n == 0

@pytest.mark.skip
def test_gpu(): pass
@pytest.mark.xfail
def test_known(): assert 0
@pytest.mark.xfail
def test_mended(): pass
@pytest.mark.xfail(strict=True)
def test_strict(): pass
"""
PROJECT = {
    "tests/conftest.py": "",
    "tests/test_a.py": FINE + "def test_bad(): 1 / 0\ndef test_last(): pass",
    "tests/test_b.py": "from os import gone",
    "tests/test_c.py": "import pytest\npytest.importorskip('gone')",
    "tests/more/conftest.py": "",
    "tests/more/test_d.py": "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_n(n): pass",
}
XDIST = "-p xdist.plugin -n 2"


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    return probe(tmp_path_factory.mktemp("failures"), "pytest", {"test_a.py": FAILURES})


def short(names):
    return {name.removeprefix("test_a.py::") for name in names}


def test_each_test_and_subtest_has_one_result(failures):
    checks = failures.checks
    assert short(run_in(checks)) == {"TestSum::test_it[c]", "test_mended", "test_rows (n=0)"}
    assert short(checks.skipped) == {"test_gpu", "test_known", "test_rows (n=2)"}
    assert checks.groups == {".", "test_a.py", "test_a.py::TestSum"} <= checks.passed
    assert list(checks.failed)[:2] == ["test_a.py::test_chained", "test_a.py::test_bare"]
    found = {name.removeprefix("test_a.py::"): text for name, text in errors(checks).items()}
    assert len(found) == 14 and "test_rows" not in found
    assert found["test_rows (n=1)"] == "AssertionError: assert 1 == 0"
    assert found["test_teardown"] == "OSError: still up"
    frames = checks.failed["test_a.py::test_chained"].frames
    assert [(frame.path, frame.function) for frame in frames] == [
        ("test_a.py", "test_chained"),
        ("test_a.py", "load"),
    ]


def test_the_records_and_the_log_agree(failures):
    logged = checks_in(failures.log)
    assert failures.signature.tests == root_failure(failures.log).tests
    assert errors(logged) == errors(failures.checks)
    assert logged.passed - {"conftest.py"} <= failures.checks.passed


@pytest.mark.parametrize("style", ["-qq --tb=no", "-p no:terminal", "--tb=line > out.txt"])
def test_the_style_of_the_output_changes_nothing(tmp_path, failures, style):
    result = probe(tmp_path, f"pytest {style}", {"test_a.py": FAILURES})
    assert result.signature.kind == "tests"
    assert result.checks.passed == failures.checks.passed
    assert errors(result.checks) == errors(failures.checks)
    assert "terminal" in style or result.signature.mark == failures.signature.mark


def test_a_file_has_one_name_whether_it_fails_loads_or_skips_itself(tmp_path):
    result = probe(tmp_path, "pytest", PROJECT)
    checks = result.checks
    assert errors(checks) == {"tests/test_b.py": "ImportError: cannot import name 'gone' from 'os'"}
    assert {"tests", "tests/conftest.py", "tests/more", "tests/test_a.py"} <= checks.passed & checks.groups
    assert checks.skipped == {"tests/test_c.py"} and not run_in(checks)
    assert checks.stopped_early and checks_in(result.log).stopped_early
    assert result.signature.mark == root_failure(result.log).mark


@pytest.mark.parametrize(("name", "hides"), [("tests/conftest.py", False), ("tests/more/conftest.py", True)])
def test_a_broken_conftest_is_named_by_its_path(tmp_path, name, hides):
    result = probe(tmp_path, "pytest", {**PROJECT, "tests/test_b.py": "", name: "import gone"})
    assert errors(result.checks) == {name: "ModuleNotFoundError: No module named 'gone'"}
    assert errors(checks_in(result.log)) == errors(result.checks)
    assert result.signature.mark == root_failure(result.log).mark
    assert result.checks.stopped_early is hides


@pytest.mark.parametrize(("tests", "early"), [("", True), ("-k 'not last'", False)])
def test_a_run_stopped_early_only_if_tests_were_left(tmp_path, tests, early):
    result = probe(tmp_path, f"pytest -x tests/test_a.py {tests}", PROJECT)
    assert result.checks.stopped_early is early
    assert ("tests/test_a.py::test_last" in result.checks.skipped) is not early


@pytest.mark.parametrize("options", ["", XDIST])
def test_a_scope_goes_past_failures_and_leaves_out_what_it_names(tmp_path, options):
    scope = Scope(keep_going=True, without=("tests/more/test_d.py::test_n[1]", "tests/test_c.py"))
    result = probe(tmp_path, f"pytest -x {options}", PROJECT, scope)
    checks = result.checks
    assert list(checks.failed) == ["tests/test_b.py", "tests/test_a.py::test_bad"]
    assert {name.rpartition("::")[2] for name in run_in(checks)} == {"test_fine", "test_last", "test_n[2]"}
    assert not checks.skipped and not checks.stopped_early
    assert result.signature.mark == root_failure(result.log).mark


def test_a_scope_runs_whole_functions_imports_no_other_file_and_lets_an_empty_run_pass(tmp_path):
    scope = Scope(only=("tests/more/test_d.py::test_n[gone]", "tests/test_a.py::test_fine (n=1)"))
    result = probe(tmp_path, "pytest tests/test_b.py::test_x && pytest", PROJECT, scope)
    assert result.outcome is Outcome.PASS and not result.checks.skipped
    assert {name.rpartition("::")[2] for name in run_in(result.checks)} == {
        *("test_fine", "test_n[1]", "test_n[2]")
    }


@pytest.mark.parametrize(
    ("death", "options", "error"),
    [
        ("ctypes.string_at(0)", "", "killed by SIGSEGV (segmentation fault) at test_a.py:4"),
        (
            "ctypes.string_at(0)",
            "-p xdist.plugin -n 1",
            "killed by SIGSEGV (segmentation fault) at test_a.py:4",
        ),
        ("os._exit(3)", "> out.txt", "exit 3"),
    ],
)
def test_a_test_that_takes_the_process_down_has_crashed(tmp_path, death, options, error):
    source = f"import ctypes, os\n{FINE}def test_bad(): 1 / 0\ndef test_dies(): {death}"
    checks = probe(tmp_path, f"ulimit -c 0; pytest {options}", {"test_a.py": source}).checks
    assert short(run_in(checks)) == {"test_fine"} and checks.crashed == {"test_a.py::test_dies"}
    assert list(errors(checks).values()) == ["ZeroDivisionError: division by zero", error]


def test_runs_that_a_test_starts_are_neither_recorded_nor_scoped(tmp_path):
    source = """\
import unittest
def test_outer(pytester):
    pytester.makepyfile(test_inner="def test_inner(): assert 0")
    pytester.runpytest_inprocess().assert_outcomes(failed=1)
    pytester.runpytest_subprocess().assert_outcomes(failed=1)
    inner = unittest.TestSuite([unittest.FunctionTestCase(lambda: 1 / 0)])
    assert len(unittest.TextTestRunner().run(inner).errors) == 1
"""
    script = "import pytest\nraise SystemExit(pytest.main(['-s', '-p', 'pytester']))"
    files = {"test_a.py": source, "go.py": script}
    result = probe(tmp_path, "python go.py", files, Scope(only=("test_a.py::test_outer",)))
    assert result.outcome is Outcome.PASS, result.log
    assert run_in(result.checks) == {"test_a.py::test_outer"} and not result.checks.failed


def test_a_rerun_counts_by_its_last_result(tmp_path):
    plugin = """\
from _pytest.runner import runtestprotocol
def pytest_runtest_protocol(item, nextitem):
    for last in (False, True):
        for report in runtestprotocol(item, nextitem=nextitem, log=False):
            if report.failed and not last:
                report.outcome = "rerun"
            item.ihook.pytest_runtest_logreport(report=report)
    return True
"""
    source = "tries = []\ndef test_flaky():\n    tries.append(1)\n    assert len(tries) > 1"
    checks = probe(tmp_path, "pytest", {"conftest.py": plugin, "test_a.py": source}).checks
    assert run_in(checks) == {"test_a.py::test_flaky"} and not checks.failed


def test_the_hosts_trouble_is_an_error_that_keeps_its_checks_and_no_secret(tmp_path):
    source = f"""import os\n{FINE}
def test_disk(): raise OSError(28, "No space left on device")
def test_key(): raise ValueError(os.environ["KEY"] * 9000)
"""
    result = probe(tmp_path, "pytest", {"test_a.py": source}, secrets={"KEY": "hunter2-hunter2"})
    assert result.outcome is Outcome.ERROR and len(result.checks.failed) == 2
    assert list(result.checks.troubled) == ["test_a.py::test_disk"]
    assert "[secret]" in repr(result.checks) and "hunt" not in repr(result.checks)


def test_a_runner_that_the_agent_cannot_enter_is_read_from_the_log(tmp_path):
    result = probe(tmp_path, "python -I -m pytest tests/test_a.py", PROJECT)
    assert list(result.checks.failed) == ["tests/test_a.py::test_bad"]
    assert {"tests/test_a.py", "tests/test_a.py::test_fine"} < result.checks.passed


def test_our_option_for_subtests_is_known_even_without_their_plugin(tmp_path):
    result = probe(tmp_path, "python -m pytest -p no:subtests --strict-config", {"test_a.py": FINE})
    assert result.outcome is Outcome.PASS


def test_a_narrowed_run_is_not_failed_for_what_only_the_whole_suite_has(tmp_path):
    plugin = "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtestloop(session):\n"
    plugin += "    yield\n    session.testsfailed += len(session.items) < 3\n"
    files = PROJECT | {"conftest.py": plugin}
    for test, outcome in (("test_fine", Outcome.PASS), ("test_bad", Outcome.FAIL)):
        (folder := tmp_path / test).mkdir()
        scope = Scope(only=(f"tests/test_a.py::{test}",))
        assert probe(folder, "python -m pytest", files, scope).outcome is outcome
