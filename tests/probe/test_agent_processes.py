"""The agent starts with each Python process, leaves it as it was, and records the exception that ends it."""

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.probe.logs.root import root_failure
from tests.rigs.probing import SCRIPT, errors, probe

CHAINED = "try: int('x')\nexcept ValueError as error: raise RuntimeError('bad config') from error"
RAISES = "raise KeyError('child')"
CHILD = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'], check={})\n"


@pytest.mark.parametrize(
    "source",
    [
        CHAINED,
        "raise ExceptionGroup('tasks', [ValueError('b'), KeyError('a')])",
        "rows = []\nassert rows",
        "x = = 1",
        "import os\nos.pth",
        CHILD.format(True),
    ],
)
def test_an_exception_that_is_not_printed_has_the_mark_that_the_log_gives(tmp_path, source):
    result = probe(tmp_path, "python a.py 2> out.txt", {"a.py": source, "child.py": RAISES})
    printed = probe(tmp_path, "python a.py", {"a.py": source, "child.py": RAISES})
    assert result.log == "" and result.signature.kind == "exception"
    assert result.signature.mark == printed.signature.mark == root_failure(printed.log).mark
    assert result.signature.frames == printed.signature.frames


def test_an_exception_is_seen_through_any_excepthook(tmp_path):
    source = f"import sys\nsys.excepthook = lambda *_: print('Oops!')\n{CHAINED}"
    assert probe(tmp_path, "python a.py", {"a.py": source}).signature.text.startswith("ValueError: invalid")


@pytest.mark.parametrize(
    "command",
    ["python a.py 2> out.txt", "python child.py 2> out.txt; python -c 'print(\"too low\"); exit(1)'"],
)
def test_an_exception_that_the_run_survived_is_not_its_failure(tmp_path, command):
    files = {"a.py": CHILD.format(False) + "print('too low')\nsys.exit(1)", "child.py": RAISES}
    assert probe(tmp_path, command, files).signature.text == "exit 1: too low"


def test_the_lowest_rank_speaks_unless_it_only_lost_its_peer(tmp_path):
    source = "import os\nrank = int(os.environ['RANK'])\nraise KeyError(rank or 'Connection closed by peer')"
    command = "for rank in 1 2 0; do RANK=$rank python a.py 2> out.txt; done"
    assert probe(tmp_path, command, {"a.py": source}).signature.text == "KeyError: 1"


def test_a_process_is_as_it_would_be_without_the_agent(tmp_path):
    source = """\
import sys, own, sitecustomize
assert sitecustomize.MINE and sys.excepthook is sys.__excepthook__
assert not [folder for folder in sys.path if folder.endswith("/agent")]
print(*sorted(name for name in sys.modules if not name.startswith("_firstbad_agent")))
"""
    files = {"a.py": source, "lib/own.py": "", "lib/sitecustomize.py": "MINE = True"}
    result = probe(tmp_path, "python a.py && PYTHONPATH=lib python a.py", files, env={"PYTHONPATH": "lib"})
    assert result.outcome is Outcome.PASS, result.log
    watched, plain = (set(line.split()) for line in result.log.splitlines())
    assert watched - plain <= {"__future__", "atexit"}


@pytest.mark.parametrize("damage", ["rm -r $FIRSTBAD_AGENT/records", "echo > $FIRSTBAD_AGENT/scope"])
def test_an_agent_that_fails_leaves_the_run_to_the_log(tmp_path, damage):
    files = {"test_a.py": SCRIPT.rpartition("unittest.main")[0]}
    result = probe(tmp_path, f"{damage}; python -m unittest", files)
    assert errors(result.checks) == {"test_a.Sums.test_custom": "ValueError: False"}
    assert not result.checks.names_passes and "agent" not in result.log
