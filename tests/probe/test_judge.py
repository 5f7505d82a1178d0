import os
import shlex
import signal
import subprocess
import sys
import textwrap

import pytest

from orchestrator.model.outcome import Outcome
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame
from orchestrator.probe.classify import Ending, classify

CRASH = """\
Traceback (most recent call last):
  File "/tmp/firstbad-probe-k2/work/repro.py", line 3, in <module>
    fit()
  File "/cache/envs/9f/venv/lib/python3.12/site-packages/sk/core.py", line 80, in fit
    raise ValueError(text)
ValueError: no rows
"""
TORCHRUN = """\
E0102 10:00:00.1 7 torch/distributed/elastic/multiprocessing/api.py:9] failed (exitcode: {0}) local_rank: 1
Traceback (most recent call last):
  File "/venv/bin/torchrun", line 8, in <module>
    sys.exit(main())
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
==========
fit.py FAILED
Root Cause (first observed failure):
  exitcode  : {0} (pid: 44)
"""
DEEPSPEED = """\
[2030-01-02 10:00:00,1] [INFO] [launch.py:31:sigkill_handler] Killing subprocess 44
[2030-01-02 10:00:00,2] [ERROR] [launch.py:32:sigkill_handler] ['python'] exits with return code = {0}
"""
PEER_GONE = """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "fit.py", line 9, in <module>
[rank0]:     dist.barrier()
[rank0]: RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.1]:4410
"""


def judged(log="", expect=None, launcher="python", **ending):
    launch = Launch("case", "snapshot", launcher=launcher, expect=expect)
    return classify(Ending(**ending), log, launch, {"sk/core.py": "scikit"}.get)


@pytest.fixture
def run(tmp_path):
    """Judges a script that this interpreter really ran."""
    work = tmp_path / "firstbad-probe-x1" / "work"
    work.mkdir(parents=True)

    def run(source, shell=False):
        (work / "repro.py").write_text(textwrap.dedent(source).lstrip())
        command = [sys.executable, "-S", "repro.py"]
        done = subprocess.run(
            ["sh", "-c", f"ulimit -c 0; {'' if shell else 'exec'} {shlex.join(command)}; exit $?"],
            cwd=work,
            env={**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        ending = {"signal": -done.returncode} if done.returncode < 0 else {"code": done.returncode}
        return judged(done.stdout, **ending)

    return run


SCRIPTS = {
    "explicit cause": (
        """
        try: int("x")
        except ValueError as error: raise RuntimeError("bad config") from error
        """,
        "ValueError: invalid literal for int() with base 10: 'x'",
    ),
    "incidental context": (
        """
        try: {}["adam"]
        except KeyError: raise ValueError("unknown optimiser")
        """,
        "ValueError: unknown optimiser",
    ),
    "cause that says nothing": (
        """
        try: next(iter(()))
        except StopIteration as error: raise ValueError("no batches") from error
        """,
        "ValueError: no batches",
    ),
    "cause that was never raised": ("raise OSError('load') from KeyError('w')", "KeyError: 'w'"),
    "group of one": (
        """
        def task():
            try: {}["a"]
            except KeyError: raise TypeError("inner")
        try: task()
        except TypeError as error: caught = error
        raise ExceptionGroup("tasks", [ExceptionGroup("nested", [caught])])
        """,
        "TypeError: inner",
    ),
    "group in any order": (
        "raise ExceptionGroup('tasks', [ValueError('b'), KeyError('a'), ValueError('b')])",
        "KeyError: 'a'; ValueError: b",
    ),
    "group as a cause": (
        """
        try: raise ExceptionGroup("tasks", [KeyError("a")])
        except Exception as error: raise RuntimeError("outer") from error
        """,
        "KeyError: 'a'",
    ),
    "group being handled": (
        """
        try: raise ExceptionGroup("tasks", [KeyError("a"), KeyError("b")])
        except Exception: raise RuntimeError("outer")
        """,
        "RuntimeError: outer",
    ),
    "bare assert": ("rows = []\nassert rows  # never empty", "AssertionError: assert rows"),
    "bare raise": ("def step():\n    raise NotImplementedError\nstep()", "NotImplementedError in step"),
    "any class name": ("class boom(Exception): pass\nraise boom('now')", "boom: now"),
    "syntax error": ("x = = 1", "SyntaxError: invalid syntax, in `x = = 1`"),
    "heading": (
        r"raise OSError('Cannot load:\n\tmissing key w\nSee the guide')",
        "OSError: Cannot load: missing key w",
    ),
    "advice": (r"raise OSError('gone.\nUse the new one')", "OSError: gone"),
    "suggestion": ("import os\nos.pth", "AttributeError: module 'os' has no attribute 'pth'"),
    "survived before and after": (
        """
        import atexit, threading, traceback
        def logged():
            try: 1 / 0
            except Exception: traceback.print_exc()
        class Leak:
            def __del__(self): raise OSError("in del")
        def late():
            thread = threading.Thread(target=lambda: [][0]); thread.start(); thread.join()
        logged(); leak = Leak(); atexit.register(logged); atexit.register(late); atexit.register(int, "x")
        raise KeyError("the one")
        """,
        "KeyError: 'the one'",
    ),
    "harness that catches": (
        """
        import sys, traceback
        def main():
            try: {}["w"]
            except Exception: traceback.print_exc(); print("could_not_finish"); sys.exit(2)
        main()
        """,
        "KeyError: 'w'",
    ),
    "logged, then another complaint": (
        """
        import logging, sys
        try: import plugin
        except ImportError: logging.exception("optional")
        sys.exit("accuracy too low")
        """,
        "exit 1: accuracy too low (after ModuleNotFoundError: No module named 'plugin')",
    ),
    "ignored, then another complaint": (
        """
        class Leak:
            def __del__(self): raise OSError("in del")
        Leak()
        raise SystemExit("accuracy too low")
        """,
        "exit 1: accuracy too low",
    ),
    "pool": (
        """
        import multiprocessing
        def work(n): raise LookupError(f"shard {n}")
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool: pool.map(work, [3])
        """,
        "LookupError: shard 3",
    ),
    "subprocess": (
        """
        import subprocess, sys
        subprocess.run([sys.executable, "-Sc", "raise KeyError('child')"], check=True)
        """,
        "KeyError: 'child'",
    ),
    "worker's traceback in a message": (
        r"""
        import traceback
        def fetch():
            try: [][2]
            except IndexError: return traceback.format_exc()
        raise IndexError(f"Caught IndexError in DataLoader worker process 1.\nOriginal {fetch()}")
        """,
        "IndexError: list index out of range",
    ),
    "progress bar": (
        r"print('\x1b[32m 5%|#  | 1/20\r10%|## | 2/20', end='')" "\nraise KeyError(1)",
        "KeyError: 1",
    ),
    "segfault": (
        "import ctypes\nctypes.string_at(0)",
        "killed by SIGSEGV (segmentation fault) at repro.py:2",
    ),
    "segfault after a printed traceback": (
        """
        import ctypes, traceback
        try: 1 / 0
        except Exception: traceback.print_exc()
        ctypes.string_at(0)
        """,
        "killed by SIGSEGV (segmentation fault) at repro.py:4",
    ),
    "C++ abort": (
        """
        import os
        print("terminate called after throwing an instance of 'std::out_of_range'")
        print("  what():  vector::at")
        os.abort()
        """,
        "killed by SIGABRT: std::out_of_range: vector::at",
    ),
    "silent exit": ("raise SystemExit(3)", "exit 3"),
    "complaint, then a sign-off": (
        "print('error: shape (2, 3)'); print('Cleaning up'); raise SystemExit(1)",
        "exit 1: error: shape (2, 3)",
    ),
    "a reading as the last line": ("print('took 17 tries'); raise SystemExit(1)", "exit 1: took <n> tries"),
}


@pytest.mark.parametrize(("source", "text"), SCRIPTS.values(), ids=SCRIPTS)
def test_a_real_failure_is_named_by_its_root(run, source, text):
    result = run(source)
    assert (result.outcome, result.signature.text) == (Outcome.FAIL, text)


def test_a_signal_is_the_same_failure_through_a_shell(run):
    source = "import ctypes\nctypes.string_at(0)"
    assert run(source, shell=True).signature == run(source).signature


def test_expect_sees_the_whole_chain_but_not_the_source(run):
    signature = run(SCRIPTS["explicit cause"][0]).signature
    assert signature.matches("bad config")
    assert not signature.matches("from error")


def test_frames_are_relative_and_name_their_distribution():
    assert judged(CRASH, code=1).signature.frames == (
        Frame("repro.py", 3, "<module>"),
        Frame("sk/core.py", 80, "fit", "scikit"),
    )


@pytest.mark.parametrize("ending", [{"code": 0}, {"passed_on": True}, {"code": 0, "out_of_memory": True}])
def test_text_in_a_passing_run_makes_no_signature(ending):
    result = judged(CRASH + TORCHRUN.format(1), expect="no rows", **ending)
    assert (result.outcome, result.signature) == (Outcome.PASS, None)


@pytest.mark.parametrize("expect", ["timeout", "time-out", "timed out", "TIMEOUT"])
def test_every_time_out_is_one_failure(expect):
    signature = judged(CRASH, timed_out=True).signature
    assert signature.matches(expect)
    assert signature.mark == judged("step 4", timed_out=True).signature.mark


@pytest.mark.parametrize(
    ("rest", "code"), [("", 125), (PEER_GONE + TORCHRUN.format(125), 1), (DEEPSPEED.format(125), 125)]
)
def test_exit_125_is_a_skip_with_the_last_line_as_its_reason(rest, code):
    result = judged("loading\nneeds two GPUs\n" + rest, code=code)
    assert (result.outcome, result.reason) == (Outcome.SKIP, "needs two GPUs")


@pytest.mark.parametrize(("rest", "code"), [(TORCHRUN.format(-11), 1), (DEEPSPEED.format(-11), 245)])
def test_a_signal_is_seen_through_a_launcher_and_the_other_ranks(rest, code):
    assert judged(PEER_GONE + rest, code=code).signature.text == "killed by SIGSEGV (segmentation fault)"


def test_a_rank_that_exits_with_a_message_is_named_by_it():
    result = judged("loss did not fall\n" + PEER_GONE + TORCHRUN.format(3), code=1)
    assert result.signature.text == "exit 3: loss did not fall"


def test_a_crash_while_shutting_down_does_not_hide_the_exception():
    dump = "Fatal Python error: Aborted\n\nThread 0x00007f00 (most recent call first):\n  <no Python frame>\n"
    assert judged(CRASH + dump, signal=signal.SIGABRT).signature.text == "ValueError: no rows"


@pytest.mark.parametrize("ending", [{"code": 0}, {"passed_on": True}, {"timed_out": True}])
@pytest.mark.parametrize("line", ["ValueError: no rows", "Traceback (most recent call last):", "gave up"])
def test_a_failing_line_in_a_swallowed_traceback_gives_that_exception(ending, line):
    result = judged(f"start\n{CRASH}gave up\n", failing_line=line, **ending)
    assert (result.outcome, result.signature.text) == (Outcome.FAIL, "ValueError: no rows")


def test_a_failing_line_that_the_log_has_lost_is_its_own_signature():
    signature = judged(CRASH, code=0, failing_line="\x1b[31m[rank1]: step 40: loss is nan\n").signature
    assert (signature.kind, signature.text) == ("text", "step <n>: loss is nan")


@pytest.mark.parametrize(
    ("log", "ending"),
    [
        ("", {"signal": signal.SIGKILL}),
        (CRASH, {"code": 137}),
        ("", {"code": 1, "out_of_memory": True}),
        (PEER_GONE + TORCHRUN.format(-9), {"code": 1}),
    ],
)
def test_a_kill_for_memory_is_an_error_unless_it_is_expected(log, ending):
    result = judged(log, **ending)
    assert (result.outcome, result.signature) == (Outcome.ERROR, None)
    assert "memory" in result.reason
    assert judged(log, expect="SIGKILL", **ending).outcome == Outcome.FAIL


def test_trouble_that_the_run_survived_does_not_excuse_its_failure():
    log = f"OSError: No space left on device\n{CRASH}cache: No space left on device\n"
    assert judged(log, code=1).outcome == Outcome.FAIL


def test_exit_5_is_a_skip_only_from_pytest():
    assert judged(code=5, launcher="pytest").outcome == Outcome.SKIP
    assert judged(code=5).outcome == Outcome.FAIL


def test_a_run_with_no_known_end_is_an_error():
    assert judged().outcome == Outcome.ERROR
