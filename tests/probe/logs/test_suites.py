import os
import subprocess
import sys

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.model.recipe import Launch
from orchestrator.probe.classify import Ending, classify

TESTS = """\
import pytest

def load():
    raise KeyError("vocab")

def test_load():
    print("E   OSError: only printed")
    load()

class TestSum:
    @pytest.mark.parametrize("text", ["a - b"])
    def test_it(self, text):
        assert 1 + 1 == 3

@pytest.fixture
def model():
    raise OSError("no weights")

def test_fit(model):
    pass

def test_fine():
    pass

@pytest.mark.skip
def test_gpu():
    pass
"""
FAILURES = (
    "test_a.py::TestSum::test_it[a - b]: AssertionError: assert (1 + 1) == 3",
    "test_a.py::test_fit: OSError: no weights",
    "test_a.py::test_load: KeyError: 'vocab'",
)
UNITTESTS = """\
import unittest

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(2, 3)

    @unittest.skip("no GPU")
    def test_gpu(self):
        pass
"""


@pytest.fixture
def run(tmp_path):
    def run(command, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        done = subprocess.run(
            [sys.executable, "-m", *command.split()],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "COLUMNS": "200", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        launch = Launch("case", "snapshot", command=("./check.sh",))
        return classify(Ending(code=done.returncode), done.stdout, launch, lambda path: None)

    return run


@pytest.mark.parametrize("flags", ["--color=yes", "-q --tb=short", "--tb=line", "--tb=no"])
def test_each_failing_test_has_its_error_in_every_style(run, flags):
    signature = run(f"pytest {flags}", test_a=TESTS).signature
    assert signature.tests == FAILURES
    assert signature.text == f"{FAILURES[0]} (and 2 more)"


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_the_frames_are_those_of_the_cause_of_the_first_failure(run, style):
    source = TESTS.replace("    load()", "    try: load()\n    except KeyError as e: raise OSError(1) from e")
    signature = run(f"pytest --tb={style} -k load", test_a=source).signature
    assert signature.text == FAILURES[2]
    assert [(frame.function, frame.line) for frame in signature.frames] == [("test_load", 8), ("load", 4)]


@pytest.mark.parametrize("name", ["test_a", "conftest"])
def test_an_import_that_breaks_collection_is_a_failure(run, name):
    result = run("pytest", **{name: "from os import gone"})
    assert result.signature.text == f"{name}.py: ImportError: cannot import name 'gone' from 'os'"


@pytest.mark.parametrize("flags", ["-k gpu", "-qq -k gpu", "-q -k nothing"])
def test_a_run_of_no_tests_is_a_skip(run, flags):
    assert run(f"pytest {flags}", test_a=TESTS).outcome == Outcome.SKIP


def test_one_pass_beside_skips_is_a_pass(run):
    assert run("pytest test_a.py::test_fine test_a.py::test_gpu", test_a=TESTS).outcome == Outcome.PASS


def test_a_bad_command_line_is_an_error(run):
    result = run("pytest --colour")
    assert result.outcome == Outcome.ERROR
    assert "--colour" in result.reason


def test_unittest_is_read_too(run):
    assert run("unittest", test_a=UNITTESTS).signature.tests == (
        "test_a.Sums.test_add: AssertionError: 2 != 3",
    )
    assert run("unittest -k gpu").outcome == Outcome.SKIP
