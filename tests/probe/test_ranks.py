"""The first failure among several processes is the cause. `tests/real/test_training.py` has real launchers."""

import textwrap
from pathlib import Path

import pytest

from orchestrator.model.failure_identity import Likeness, likeness
from orchestrator.model.outcome import Outcome
from orchestrator.model.recipe import Launch
from orchestrator.model.signature import Frame
from orchestrator.probe.classify import Ending, classify
from orchestrator.probe.records import Records, Worker
from tests.rigs.probing import errors, probe, run_in

FILES = {
    "torch/__init__.py": "",
    "torch/distributed/__init__.py": (Path(__file__).parents[1] / "rigs/stand_in_distributed.py").read_text(),
    "lib.py": "import time\ndef work(): raise ValueError('bad shape')\ndef stuck(): time.sleep(60)\n",
}
START = """\
import os, signal, sys, time, lib, torch.distributed as dist
dist.init_process_group({})
one = os.environ["RANK"] == "1"
"""
STEP = "    if one: lib.work()\n    dist.all_reduce()\n"


def job(tmp_path, body, patience=None, command="a.py", **launch):
    files = {**FILES, "a.py": START.format(patience) + body}
    return probe(tmp_path, f"exec python torch/distributed/__init__.py {command}", files, **launch)


@pytest.mark.parametrize(
    "ending",
    [
        "finally:\n    dist.destroy_process_group()\n    time.sleep(60 * one)",
        "finally:\n    dist.barrier()",
        "except Exception as error:\n    sys.exit(f'training failed: {error}')",
        "except ValueError:\n    os._exit(3)",
        "except ValueError:\n    dist.destroy_process_group()\nexcept RuntimeError:\n    {}['checkpoint']",
    ],
)
def test_a_ranks_exception_is_the_cause_however_it_then_ends(tmp_path, ending):
    failure = job(tmp_path, f"try:\n{STEP}{ending}\n", patience=1).signature
    assert failure.text == "ValueError: bad shape"
    assert failure.frames[-2:] == (Frame("a.py", 5, "<module>"), Frame("lib.py", 2, "work"))


def test_a_rank_that_exits_is_named_by_its_message_and_its_line(tmp_path):
    obeys = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))\n"
    failure = job(tmp_path, obeys + "if one: sys.exit('no rows')\nprint('step 1')\ndist.barrier()").signature
    assert (failure.text, failure.frames) == ("exit 1: no rows", (Frame("a.py", 5, "<module>"),))


def test_raising_system_exit_keeps_two_failures_apart(tmp_path):
    a, b = (
        job(tmp_path, f"if one: raise SystemExit({words!r})\ndist.barrier()").signature
        for words in ("no rows", "no file")
    )
    assert "no rows" in a.text and likeness(a, b) is Likeness.DIFFERENT


def test_a_rank_may_skip_the_run(tmp_path):
    assert job(tmp_path, "if one: sys.exit(125)\ndist.barrier()").outcome is Outcome.SKIP


def test_a_rank_that_ends_too_soon_is_a_failure_and_one_that_vanishes_is_no_evidence(tmp_path):
    early = job(tmp_path, "if not one: dist.barrier()").signature
    assert early.text == "a rank ended while another waited for it"
    killed = job(tmp_path, "if one: os.kill(os.getpid(), 9)\ndist.barrier()")
    assert killed.outcome is Outcome.ERROR and "whose own failure was not seen" in killed.reason


@pytest.mark.slow
def test_a_hang_is_at_the_rank_that_the_others_wait_for(tmp_path):
    body = "if one and {0}: lib.stuck()\nif one: lib.stuck()\ntry: {{}}[1]\nexcept KeyError: dist.barrier()"
    limit = job(tmp_path, body.format(True), timeout=2)
    assert limit.signature.frames == (Frame("a.py", 4, "<module>"), Frame("lib.py", 3, "stuck"))
    assert "The stack of rank 0:\n  a.py:7 in <module>" in limit.log
    same, other = (job(tmp_path, body.format(first), patience=0.5).signature for first in (True, False))
    assert likeness(limit.signature, same) is Likeness.SAME
    assert likeness(limit.signature, other) is Likeness.DIFFERENT


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, '-c', 'import lib; lib.stuck()'], start_new_session=True)",
        "multiprocessing.get_context('fork').Pool(2).apply(lib.stuck)",
    ],
)
def test_a_hang_in_a_child_is_followed_there(tmp_path, start):
    files = {**FILES, "a.py": f"import multiprocessing, subprocess, sys, lib\n{start}"}
    frames = probe(tmp_path, "python a.py", files, timeout=2).signature.frames
    assert (frames[0], frames[-1]) == (Frame("a.py", 2, "<module>"), Frame("lib.py", 3, "stuck"))


def test_a_stack_is_not_written_into_the_file_of_a_program_that_closed_its_descriptors(tmp_path):
    data = tmp_path / "data"
    script = f"import os, lib\nos.closerange(3, 1024)\nfile = open({str(data)!r}, 'w')\nlib.stuck()"
    frames = probe(tmp_path, "python a.py", {**FILES, "a.py": script}, timeout=2).signature.frames
    assert (data.read_text(), frames[-1]) == ("", Frame("lib.py", 3, "stuck"))


def test_a_test_that_only_lost_its_peer_has_not_failed(tmp_path):
    tests = """
        import unittest
        class T(unittest.TestCase):
            def test_a(self): dist.barrier()
            def test_b(self):
                if one: dist.destroy_process_group(), lib.work()
                dist.barrier()
            def test_c(self): one or dist.barrier()
        unittest.main()
    """
    checks = job(tmp_path, textwrap.dedent(tests)).checks
    assert (errors(checks), run_in(checks)) == ({"T.test_b": "ValueError: bad shape"}, {"T.test_a"})


WATCHDOG = """\
terminate called after throwing an instance of 'c10::DistBackendError'
  what():  [PG ID 0 PG GUID 0(default_pg) Rank 0] Process group watchdog thread terminated with exception: {}
E0102 10:00:00.1 7 torch/distributed/elastic/multiprocessing/api.py:9] failed (exitcode: -6) local_rank: 0
"""
LATE = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
LOST = "NCCL error: remote process exited or there was a network error, NCCL version 2.21.5"
RAISED = 'Traceback (most recent call last):\n  File "a.py", line 5, in <module>\nValueError: bad shape\n'


@pytest.mark.parametrize(
    ("words", "state", "text"),
    [
        (LATE, {"stack": (Frame("a.py", 5, "<module>"),)}, "TIMEOUT: timed out"),
        (LATE, {"handled": RAISED}, "ValueError: bad shape"),
        (LOST, {"handled": RAISED}, "ValueError: bad shape"),
    ],
)
def test_nccls_watchdog_only_echoes(words, state, text):
    records = Records(workers=(Worker(2, 1, 0, rank=0), Worker(3, 1, 0, rank=1, **state)))
    failure = classify(Ending(code=1), WATCHDOG.format(words), Launch("", ""), {}.get, records).signature
    assert (failure.text, failure.frames) == (text, (Frame("a.py", 5, "<module>"),))
