"""Reproducers that misbehave, and the ways of judging a run."""

import signal
import tracemalloc

import pytest

from orchestrator.model.secrets import Secrets
from orchestrator.probe.output import HEAD, TAIL, Output
from tests.rigs.command import alive, until
from tests.rigs.matrices import by_cell, run_scripts, shown

STUBBORN = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGABRT, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
with open(os.environ["PIDS"], "a") as pids:
    print(os.getpid(), file=pids)
"""


def pids(file):
    return list(map(int, file.read_text().split())) if file.exists() else []


def test_every_way_of_ending_gets_its_outcome(firstbad, index):
    cases = {
        "bytes": "import os; os.write(2, b'\\xff\\xfe\\0\\x80\\n'); raise ValueError('é')",
        "reads": "import sys; assert sys.stdin.read() == ''",
        "skips": "print('no TPU'); raise SystemExit(125)",
        "exits": "raise SystemExit(3)",
        "aborts": "import os; os.abort()",
        "trains": ("pass_on = 'step 10'", "for n in range(10**9): print('step', n, end='\\r')"),
        "stops": ("pass_on = 'step 10'", "print('step 1'); raise KeyError"),
        "swallows": ("fail_on_text = 'loss is nan'", "print('at 0x7f00aa12 the loss is nan')"),
        "floods": "import sys\nprint('first')\nfor _ in range(300): print('x' * 10**6)\nraise ValueError('last')",
    }
    done = run_scripts(firstbad, cases, code=1)
    passing = [name for name, outcome in by_cell(done).items() if outcome != "fail"]
    assert passing == ["reads", "skips", "trains"] and by_cell(done)["skips"] == "skip"
    signatures = by_cell(done, "signature")
    assert (signatures["bytes"], signatures["floods"]) == ("ValueError: é", "ValueError: last")
    assert "SIGABRT" in signatures["aborts"] and "3" in signatures["exits"]
    assert "loss is nan" in signatures["swallows"] and "7f00" not in signatures["swallows"]
    log = shown(firstbad, done, -1)["log"]
    assert log.startswith("first\n") and "bytes left out" in log and len(log) < 2 * 10**6


def test_gigabytes_of_output_take_bounded_memory():
    output, chunk = Output(None, None, Secrets({"KEY": "secret"})), b"x" * (1 << 20)
    tracemalloc.start()
    for _ in range(3000):
        output.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * (HEAD + TAIL)


def test_a_pattern_and_a_secret_are_found_across_chunks():
    output = Output("step 10", None, Secrets({"KEY": "hunter2"}))
    for byte in b"hunter2 \x1b[1mstep\x1b[0m 10":
        assert not output.passed
        output.feed(bytes([byte]))
    assert output.passed and output.text().startswith("[secret] ")


def test_no_child_outlives_its_probe(firstbad, index, tmp_path):
    table = f"env = {{ PIDS = '{tmp_path}/pids' }}\n"
    waits = "while len(open(os.environ['PIDS']).read().split()) < 2: time.sleep(0.01)\n"
    cases = {
        "daemon": (
            table,
            f"import os\nmain = os.getpid()\n{STUBBORN}{waits}time.sleep(600 * (os.getpid() != main))",
        ),
        "hangs": (table + "timeout = 2", STUBBORN + "time.sleep(600)"),
    }
    assert by_cell(run_scripts(firstbad, cases, options="--jobs 1")) == {"daemon": "pass", "hangs": "fail"}
    assert len(pids(tmp_path / "pids")) == 4 and not any(map(alive, pids(tmp_path / "pids")))


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_no_child_outlives_firstbad(firstbad, lib, tmp_path, number, code):
    firstbad.write("repro.py", STUBBORN + "time.sleep(600)")
    process = firstbad.spawn(f"bisect repro.py -p lib --good 1.0 --jobs 1 --env PIDS={tmp_path}/pids")
    until(lambda: len(pids(tmp_path / "pids")) == 2)
    process.send_signal(number)
    assert process.wait() == code
    until(lambda: not any(map(alive, pids(tmp_path / "pids"))))
    until(lambda: not list((tmp_path / "tmp").glob("firstbad-probe-*")))


@pytest.mark.slow
def test_pytest_runs_are_judged_test_by_test(firstbad, index):
    index.add_installed("pytest")
    cases = {
        "test_skipped": "import pytest\n@pytest.mark.skip\ndef test_a(): pass",
        "test_failing": "def test_a(): pass\ndef test_b(): raise ValueError('the bug')",
    }
    cases = {name: ("launcher = 'pytest'", source) for name, source in cases.items()}
    done = run_scripts(firstbad, cases, "with = 'pytest'", "--jobs 1")
    assert by_cell(done) == {"test_skipped": "skip", "test_failing": "fail"}
    assert by_cell(done, "signature")["test_failing"] == "test_failing.py::test_b: ValueError: the bug"
