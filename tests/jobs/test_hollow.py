import os
import subprocess
import sys

import pytest

from orchestrator.jobs.bisecting.hollow import doubt
from orchestrator.probe.logs.root import root_failure

TESTS = """\
import os
import unittest

STATE = os.environ["STATE"]

class Speech(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        assert STATE != "set-up fails"

    @unittest.skipIf(STATE == "skips it", "too old")
    def test_decode(self):
        "Decodes a wave."
        print("decoding", end="")
        assert STATE != "fails"
        with self.subTest(rate=8000):
            if STATE == "skips the subtest":
                self.skipTest("too old")
            assert STATE != "subtest fails"

    @unittest.skipIf(STATE == "skips another", "too old")
    def test_stream(self):
        pass

    @unittest.skip("no GPU")
    def test_gpu(self):
        pass

    def test_fine(self):
        pass

assert STATE != "import fails"
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "test_a.py").write_text(TESTS)

    def run(command, state):
        variables = {"STATE": state, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PATH": os.defpath}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": variables}
        return subprocess.run(
            [sys.executable, "-um", *command.split()], cwd=tmp_path, check=False, **options
        ).stdout

    return run


@pytest.mark.parametrize(
    ("command", "listed"),
    [("unittest", False), ("unittest -v", True), ("pytest -rf", False), ("pytest -qq -rap", True)],
)
def test_a_pass_is_doubted_when_the_failing_test_may_not_have_run(log, command, listed):
    target = root_failure(log(command, "fails"))
    assert not doubt(log(command, "passes"), target)
    assert ("did not run" if listed else "with -v") in doubt(log(command, "skips it"), target)
    assert bool(doubt(log(command, "skips another"), target)) is not listed


@pytest.mark.parametrize(
    ("command", "state"),
    [
        *(("unittest -v", state) for state in ("set-up fails", "subtest fails", "import fails")),
        ("unittest", "import fails"),
        ("unittest -f", "fails"),
        ("pytest -v -rap", "subtest fails"),
    ],
)
def test_a_failure_of_more_or_less_than_one_test_is_answered_by_a_pass(log, command, state):
    assert not doubt(log(command, "passes"), root_failure(log(command, state)))


@pytest.mark.parametrize("name", ["conftest.py", "more/conftest.py", "more/test_b.py"])
def test_so_is_a_failure_of_a_conftest_or_of_a_test_with_a_colon_in_its_id(log, tmp_path, name):
    check = "assert os.environ['STATE'] != 'breaks'"
    (tmp_path / "more").mkdir()
    (tmp_path / "more/test_b.py").write_text(
        f"import os, pytest\n@pytest.mark.parametrize('a', ['k: v'])\ndef test_b(a): {check}"
    )
    if "conftest" in name:
        (tmp_path / name).write_text(f"import os\n{check}")
    assert not doubt(log("pytest -rap", "passes"), root_failure(log("pytest -rap", "breaks")))


@pytest.mark.parametrize("command", ["unittest -v", "pytest -v -rap", "pytest -q -rap"])
def test_a_pass_that_skipped_the_failing_subtest_is_doubted(log, command):
    target = root_failure(log(command, "subtest fails"))
    assert "subtests" in doubt(log(command, "skips the subtest"), target)
    assert not doubt(log(command, "skips another"), target)
    assert not doubt(log(command, "skips the subtest"), root_failure(log(command, "fails")))
