import os
import re
from pathlib import Path

import pytest

from orchestrator.model.errors import BadInput
from orchestrator.spec.case import command_case, find_case
from orchestrator.spec.requirements import read_requirements

CLEAN = """\
# /// script
# requires-python = "==3.10.*"
# dependencies = ["torch==2.10"]
#
# [tool.firstbad]
# summary = "Café"
# timeout = 90
# secrets = ["A"]
# bisect = [{ package = "torch", good = "2.9", bad = "2.10" }]
# ///
"""
TYPED = """\
#!/usr/bin/env python
#/// script
#requires-python = 3.10
#dependencies = "PyTorch=v2.10"

#  [tool.uv]
#  [tool.firstbad]
#  summary = "Café"
#  timeout = "1m 30s"
#  secrets = "A"
#  bisect = { package = "PyTorch", good = 2.9, bad = 2.10 }
#///\t
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "repro.py").write_bytes(text.encode(encoding))
        return find_case(tmp_path / "repro.py")

    return read


@pytest.fixture
def piped():
    reading, writing = os.pipe()

    def piped(text):
        os.write(writing, text.encode())
        os.close(writing)
        return Path(f"/dev/fd/{reading}")

    yield piped
    os.close(reading)


@pytest.mark.parametrize(
    ("top", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")]
)
def test_a_header_as_people_type_and_save_it_reads_like_a_clean_one(read, top, encoding):
    clean = read(CLEAN)
    assert (clean.requirements, clean.timeout, clean.bisect[0].bad) == (("torch==2.10",), 90, "2.10")
    assert read(top + TYPED.replace("\n", "\r\n"), encoding) == clean


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("dependecies = []", "dependecies: There is no such key. Did you mean dependencies?"),
        ("expect = 'x'", "expect: Put it below a `# [tool.firstbad]` line"),
        ("[tool.first-bad]", "Did you mean [tool.firstbad]?"),
        ("[tool.firstbad]\ndependencies = []", "Move dependencies up"),
        (
            "[tool.firstbad]\npass-on = 'x'",
            "tool.firstbad.pass-on: There is no such key. Did you mean pass_on?",
        ),
        ("[tool.firstbad]\nexpect = 'f('", "tool.firstbad.expect: 'f(' is not a regular expression"),
        ("[tool.firstbad]\nlauncher = 'torch-run'", "Did you mean torchrun?"),
        ("[tool.firstbad]\nnnodes = 2", "A probe runs on one host"),
        ("[tool.firstbad]\nsecrets = 'TOKEN=hunter2'", "'TOKEN' is not just the name of a variable."),
        ("[tool.firstbad]\nparams.python = [1]", "params: python needs another name"),
        ("dependencies = ['-r x.txt']", "dependencies: '-r x.txt' is not a requirement"),
        ("\n\noops", "line 4"),
        ("///\n/// script", "another at line 3"),
    ],
)
def test_a_slip_in_a_header_names_the_script_and_the_key(read, lines, said):
    with pytest.raises(BadInput, match=f"repro.py.*{re.escape(said)}"):
        read("".join(f"# {line}\n" for line in ["/// script", *lines.split("\n"), "///"]))


def test_what_python_could_not_run_is_refused(read, piped):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read(CLEAN, "utf-16")
    with pytest.raises(BadInput, match="does not end"):
        read("# /// script\nimport os\n# ///")
    with pytest.raises(BadInput, match="is a pipe"):
        find_case(piped(CLEAN))


def test_piped_requirements_include_files_from_the_working_folder(piped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more.txt").write_text("b")
    assert read_requirements(piped("a\n-r more.txt")).requirements == ("a", "b")


def test_a_command_gets_a_shell_only_if_it_needs_one():
    assert command_case("pytest -k 'a or $b'").command == ("pytest", "-k", "a or $b")
    assert command_case("make && ./check").command == ("sh", "-c", "make && ./check")
    assert command_case(["echo", "a && b"]).command == ("echo", "a && b")


@pytest.mark.parametrize("word", ["hunter", "--password=hunter", "keys/hunter"])
def test_a_command_is_not_called_after_a_secret(monkeypatch, word):
    monkeypatch.setenv("PASSWORD", "hunter")
    assert command_case(["./login.sh", word, "staging"], secrets=["PASSWORD"]).name == "login-staging"


@pytest.mark.parametrize(
    ("name", "source", "launcher"),
    [
        ("test_a.py", "class T(unittest.TestCase):\n    def test_a(self): pass", "unittest"),
        ("test_a.py", "log = getLogger(__name__)\nseed(1)\ndef test_a(): pass", "pytest"),
        ("repro.py", "import lib\nclass TestA:\n    def test_a(self): pass", "pytest"),
        ("test_a.py", "class T(TestCase):\n    def test_a(self): pass\nunittest.main()", "python"),
        ("test_a.py", "def test_a(): pass\ndef go(): test_a()\ngo()", "python"),
        ("repro.py", "pytest.importorskip('lib')\ntorch.manual_seed(0)\ndef test_a(): pass", "pytest"),
        ("repro.py", "try: import lib\nexcept ImportError: pass\ndef test_a(): pass", "pytest"),
        ("repro.py", "def test_step(): pass\ntrain()", "python"),
    ],
)
def test_a_file_that_only_defines_tests_gets_a_runner(tmp_path, name, source, launcher):
    (tmp_path / name).write_text(source)
    case = find_case(tmp_path / name)
    assert (case.launcher, case.requirements) == (launcher, ("pytest",) if launcher == "pytest" else ())
