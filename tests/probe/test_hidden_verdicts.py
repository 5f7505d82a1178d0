"""A pipe does not hide a failure, and a pattern counts only where the program printed it."""

import pytest

from orchestrator.model.finding import Mark
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import judge, uncollected_checks
from orchestrator.model.outcome import Outcome
from orchestrator.probe.output import Output
from tests.rigs.probing import probe

FILES = {
    "bad.py": "print('a')\nraise KeyError('x')",
    "good.py": "print('a')",
    "exits.py": "raise SystemExit(3)",
}


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("python bad.py 2>&1 | tee log", "KeyError: 'x'"),
        ("python bad.py|grep -v noise|tail -n 5", "KeyError: 'x'"),
        ("python exits.py | tee log && echo done", "exit 3"),
        ("python good.py | tee log", None),
        ("yes | python good.py", None),
        ("echo 'a | tee'; false | python good.py", None),
    ],
)
def test_a_pipe_that_passes_output_on_fails_with_its_first_program(tmp_path, command, failure):
    result = probe(tmp_path, command, FILES)
    assert (result.signature and result.signature.text, result.warnings) == (failure, ())


def test_a_pipe_that_may_be_meant_to_judge_is_left_alone_with_a_warning(tmp_path):
    result = probe(tmp_path, "python bad.py | grep -q a", FILES)
    assert result.outcome is Outcome.PASS and "hides the exit code" in result.warnings[0]


def test_a_pipe_inside_a_script_is_seen_by_the_agent(tmp_path):
    result = probe(tmp_path, "sh run.sh", {**FILES, "run.sh": "python bad.py 2>&1 | tee log"})
    assert result.signature.text == "KeyError: 'x'" and "set -o pipefail" in result.warnings[0]


def test_a_scripts_pipe_gets_a_warning_where_only_an_exit_code_would_tell(tmp_path):
    script = "python exits.py \\\n  --flag | tee log"
    files = {"exits.py": "import os\nos._exit(3)", "run.sh": script}
    assert "run.sh pipes into tee" in probe(tmp_path, "sh run.sh", files).warnings[0]


SUITE = "import os, unittest\nclass T(unittest.TestCase):\n    def test_a(self): {}\n"
STEPS = FILES | {
    "test_a.py": SUITE.format("raise KeyError('a')"),
    "test_ends.py": SUITE.format("os._exit(0)"),
    "drops.py": "import unittest\nunittest.main('test_a', exit=False)",
    "calls.py": "import sys\ndef main():\n    return 3\nsys.exit(main())",
    "catches.py": "import sys\ntry:\n    sys.exit(3)\nexcept SystemExit:\n    pass",
    "expects.py": "import subprocess, sys\nsubprocess.run([sys.executable, 'bad.py'])",
    "steps.sh": "#!/bin/sh\n# if it works\npython bad.py 2>&1\npython good.py\n",
    "aborts.py": "import os\nos.abort()",
    "talks.py": "while True:\n    print(1)",
    "piped.sh": "python calls.py | tee log",
}


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("python drops.py", "test_a.T.test_a: KeyError: 'a'"),
        ("python -m unittest test_a || true", "test_a.T.test_a: KeyError: 'a'"),
        ("python -m unittest test_ends", "test_ends.T.test_a: the test runner's process ended"),
        ("sh steps.sh", "KeyError: 'x'"),
        ("python calls.py; true", "exit 3"),
        ("sh piped.sh", "exit 3"),
        ("python exits.py; true", "exit 3"),
        ("python bad.py | head -n 1", "KeyError: 'x'"),
        ("python aborts.py; true", "killed by SIGABRT (aborted) at aborts.py:2"),
        ("python talks.py | head -n 1", None),
        ("python catches.py; python expects.py; true", None),
        ("python bad.py || python good.py", None),
        ("! python bad.py; true", None),
    ],
)
def test_a_failure_counts_though_its_exit_code_is_dropped(tmp_path, command, failure):
    result = probe(tmp_path, command, STEPS)
    assert (result.signature and result.signature.text) == failure
    assert ("counts as a failure" in " ".join(result.warnings)) == bool(failure)


def test_a_command_that_runs_a_test_file_as_a_script_is_no_pass(tmp_path):
    result = probe(tmp_path, "python test_a.py", STEPS)
    assert result.outcome is Outcome.SKIP and result.idle and "-m unittest test_a.py" in result.reason


FRAME = 'Traceback (most recent call last):\n  File "r.py", line 2, in <module>\n'
ECHOES = [
    FRAME + "    report('final loss', train())\n",
    FRAME + "    report(\n        'final loss',\n",
    FRAME + "    assert loss < 1\n           ^^^^\nAssertionError: final loss too high\n",
    "".join(f"[rank1]: {line}\n" for line in (FRAME + "    report('final loss')").splitlines()),
    '  | Traceback (most recent call last):\n  |   File "r.py", line 2, in f\n  |     report("final loss")\n',
    "r.py:2: DeprecationWarning: old\n  report('final loss', train())\n",
    "=== FAILURES ===\n___ test_a ___\n\n    def test_a():\n        report('final loss')\n",
    ">       report('final loss')\nE       KeyError: 'final loss'\nFAILED t.py::a - KeyError: 'final loss'\n",
    "│ ❱ 2 report('final loss', train())    │\n",
    "----> 2 report('final loss', train())\n",
    "python train.py && echo final loss\n",
    "print(f'final loss {loss}')\n",
]


def fed(text, size, pass_on=None, fail_on_text=None):
    output, data = Output(pass_on, fail_on_text, ()), text.encode()
    for start in range(0, len(data), size):
        output.feed(data[start : start + size])
    return output


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("echo", ECHOES)
def test_pass_on_ignores_quoted_source_and_still_sees_what_follows(echo, size):
    assert not fed(echo, size, "final loss").passed
    assert fed(f"{echo}KeyError\nEpoch 3: final loss 0.5\n", size, "final loss").passed


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("Results\n    final loss 0.5\n", "final loss"),
        ("r.py:2: UserWarning: old\n  train()\nINFO: final loss 0.5\n", "final loss"),
        ("{'loss': 0.5, 'epoch': 1.0}\n", "'epoch': 1"),
        (FRAME + "    train()\nNotImplementedError: later\n", "NotImplementedError"),
    ],
)
def test_pass_on_matches_what_only_looks_like_an_echo(text, pattern):
    assert fed(text, 1000, pattern).passed


def test_fail_on_text_matches_a_traceback_but_not_the_statement_that_would_print_it():
    assert fed("python t.py || echo FAILED\n", 1000, None, "FAILED").failing_line is None
    assert fed(FRAME + "    f()\nValueError: nan\n", 1000, None, "nan").failing_line == "ValueError: nan"


def observed(tmp_path, files, command="python -m unittest", **launch):
    result = probe(tmp_path, command, files, **launch)
    return Observation(result.outcome, result.signature, checks=result.checks)


SUITE = "import os, time, unittest\nclass T(unittest.TestCase):\n    def test_a(self): {}\n"


@pytest.mark.parametrize(
    ("body", "mark"),
    [("print('step \\033[1m10'); time.sleep(60)", Mark.GOOD), ("pass  # step 10", Mark.UNKNOWN)],
)
def test_a_test_that_never_ran_passes_only_if_pass_on_cut_the_tests_short(tmp_path, body, mark):
    command = "python -m unittest; echo step 10"
    seen = observed(tmp_path, {"test_it.py": SUITE.format(body)}, command, pass_on="step 10")
    assert seen.outcome is Outcome.PASS
    assert judge(Symptom("test_it.T.test_b"), seen).mark is mark


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "name"), [("unittest", "test_it.T.test_b"), ("pytest", "test_it.py::T::test_b")]
)
def test_a_test_that_is_gone_was_deleted_only_if_its_own_file_has_changed(tmp_path, runner, name):
    plain = SUITE.format("pass")
    both = plain + "    if 'HAS' in os.environ:\n        def test_b(self): pass\n"
    command = f"python -m {runner}"
    before = observed(tmp_path, {"test_it.py": both, "test_other.py": ""}, command, env={"HAS": "1"})
    for source, gone in ((both, [name]), (plain, [])):
        now = observed(tmp_path, {"test_it.py": source, "test_other.py": "# edited"}, command)
        assert uncollected_checks(before, now) == gone
