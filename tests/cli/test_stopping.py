"""A signal ends every phase. Each phase here would go on for ever, so no test depends on the machine's speed."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from orchestrator.api import run as run_job
from orchestrator.model.errors import Cancelled
from orchestrator.runner.threads import Threads
from orchestrator.system import folders
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch
from tests.rigs.command import alive, until
from tests.rigs.index import SILENT
from tests.rigs.signals import Signals

BISECT = "bisect repro.py -p lib --good 1.4 --bad 1.5 --json"
# These moments are too short to hit from outside, so the interpreter signals itself on reaching one.
AT_A_MOMENT = """
import os, signal, sys, time
class Finaliser:
    def __del__(self):
        stop()
def stop():
    os.kill(os.getpid(), signal.{name})
    time.sleep(600)
def stubborn():
    try:
        stop()
    finally:
        stop()
def watch(frame, event, _):
    module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
    if event == "call" and {moment}:
        sys.setprofile(None)
        {action}
sys.setprofile(watch)
from orchestrator.cli.main import main
main()
"""


def assert_interrupted(process):
    out, err = process.communicate(timeout=30)
    assert process.returncode == 130 and "Traceback" not in err, err
    assert err.count("Interrupted.") == 1 and "Interrupted." in json.loads(out)["error"]


@pytest.mark.parametrize(
    ("name", "moment", "action"),
    [
        ("SIGINT", "module == 'click'", "stop()"),
        (
            "SIGTERM",
            "function == '__set_name__' and module == 'functools' and 'click' in sys.modules",
            "stop()",
        ),
        ("SIGTERM", "module == 'click'", "Finaliser(); time.sleep(600)"),
        ("SIGINT", "module == 'click'", "stubborn()"),
    ],
    ids=["an import", "the making of a class", "a finaliser", "cleaning up that hangs"],
)
def test_a_signal_at_an_awkward_moment_is_an_interruption(firstbad, index, name, moment, action):
    script = AT_A_MOMENT.format(name=name, moment=moment, action=action)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", script, *BISECT.split()], **pipes)
    try:
        assert_interrupted(process)
    finally:
        process.kill()


@pytest.mark.parametrize(
    "path",
    [
        "/simple/lib/$",
        pytest.param(r"\.metadata$", marks=pytest.mark.slow),
        pytest.param(r"\.whl$", marks=pytest.mark.slow),
    ],
    ids=["listing", "resolving", "installing"],
)
def test_sigterm_ends_a_wait_for_the_index(firstbad, lib, index, path):
    index.fail(path, SILENT)
    process = firstbad.spawn(BISECT)
    until(lambda: any(re.search(path, asked) for asked in index.requests))
    process.terminate()
    assert_interrupted(process)


def test_max_time_holds_against_an_index_that_never_answers(firstbad, lib, index, monkeypatch):
    monkeypatch.setattr(run_job, "LISTING_GRACE", 0.5)
    firstbad.write("m.toml", 'cases = "repro.py"\n[axes]\nlib = 1.0')
    index.fail("/simple/lib/$", SILENT)
    assert "Time ran out" in firstbad.json("run m.toml --max-time 1s", code=4)["error"]


@pytest.mark.slow
def test_max_time_holds_when_the_index_falls_silent_for_a_dependency(firstbad, index):
    index.add("lib", "1.0", requires=["dep"])
    firstbad.write("repro.py", "import lib")
    firstbad.write("m.toml", 'cases = "repro.py"\n[axes]\nlib = 1.0')
    index.fail("/simple/dep/$", SILENT)
    assert "1 not run" in firstbad("run m.toml --max-time 2s", code=4).out


def test_work_that_does_not_stop_is_abandoned():
    never = threading.Event()
    with closing(Threads(lambda _: None)) as job:
        stuck = job.submit(never.wait)
        job.cancel(patience=0.01)
        assert isinstance(stuck.exception(30), Cancelled)
    never.set()


def test_a_snapshot_that_is_cancelled_leaves_nothing(tmp_path):
    watch = Watch()

    class CancelledWhileCopying(dict):
        def items(self):
            yield from super().items()
            watch.cancelled.set()

    with pytest.raises(Cancelled):
        Snapshots(tmp_path).add(CancelledWhileCopying(a="1", b="2"), watch)
    assert not list(tmp_path.glob("snapshots/*"))


def test_the_next_command_sweeps_what_a_killed_job_left(firstbad, lib, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", None)
    signals = Signals(tmp_path / "signals")
    firstbad.write("repro.py", f"{signals.prelude}\nhang()")
    process = firstbad.spawn(BISECT, "--jobs 1")
    signals.hanging(process)
    (tmp_path / "tmp/firstbad-notes").mkdir()
    (tmp_path / "tmp/firstbad-notes.owner").write_text("the user's own")
    firstbad("cache")
    assert len(list(tmp_path.glob("tmp/firstbad-probe-*/work"))) == 1, "a live job's folder was swept"

    # All at once, as when a CI job is killed, so that the supervisor cannot clean up either.
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for one in family:
            one.send_signal(number)
    process.wait()
    until(lambda: not any(alive(one.pid) for one in family))
    assert list(tmp_path.glob("tmp/firstbad-probe-*/work")) and list(tmp_path.glob("cache/tmp/*"))
    firstbad("cache")
    assert sorted(path.name for path in tmp_path.glob("tmp/firstbad-*")) == [
        "firstbad-notes",
        "firstbad-notes.owner",
    ]
    assert not list(tmp_path.glob("cache/tmp/*"))


def test_the_folder_of_another_host_is_swept_only_after_a_week(tmp_path):
    (tmp_path / "firstbad-x").mkdir()
    (owner := tmp_path / "firstbad-x.owner").write_text("firstbad on another-node")
    folders.sweep(tmp_path)
    assert (tmp_path / "firstbad-x").exists()
    os.utime(owner, (0, 0))
    folders.sweep(tmp_path)
    assert not list(tmp_path.iterdir())
