"""A fault of the host is an error, also where a child meets it, and is not held against a later run."""

import signal
import socket
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from orchestrator.matrix import cells
from orchestrator.model.outcome import Outcome
from orchestrator.probe import execute
from tests.rigs.command import until
from tests.rigs.matrices import by_cell, run_scripts
from tests.rigs.probing import probe

FULL = "['cp', 'a.py', '/dev/full']"
RUN = "import os, subprocess\n{}"
ENGLISH = {"LC_ALL": "C"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"subprocess.run({FULL}, check=True)", "The disk is full"),
        (f"subprocess.run({FULL}, check=True, capture_output=True)", "The disk is full"),
        ("assert os.system('cp a.py /dev/full') == 0", "The disk is full"),
        (
            "subprocess.run('echo Could not resolve host: x >&2; exit 6', shell=True, check=True)",
            "The network",
        ),
        ("subprocess.run(['no-such-tool'])", "The program no-such-tool was not found"),
        ("subprocess.check_call('no-such-tool', shell=True)", "The program no-such-tool was not found"),
        ("subprocess.run(['/usr/bin/no-such-tool'])", "The program /usr/bin/no-such-tool was not found"),
        ("os.execlp('sh', 'sh', '-c', '.venv/bin/pytest')", ".venv/bin/pytest was not found, as a probe"),
        ("print('make: cc: No such file or directory\\nmake: *** [a] Error 127'); exit(2)", "The program cc"),
        ("subprocess.run(['cp', 'absent', 'copy'], check=True)", ""),
        ("os.system('no-such-tool'); {}['x']", ""),
        ("open('no-such-file')", ""),
    ],
)
def test_a_childs_trouble_is_an_error_and_its_other_failures_are_not(tmp_path, line, reason):
    result = probe(tmp_path, "python a.py", {"a.py": RUN.format(line)}, env=ENGLISH)
    assert result.outcome is (Outcome.ERROR if reason else Outcome.FAIL)
    assert result.reason.startswith(reason)


HANGS_UP = """
import socket, threading, urllib.request
server = socket.create_server(("127.0.0.1", 0))
def hang_up():
    with server.accept()[0] as client:
        client.recv(9999)
threading.Thread(target=hang_up, daemon=True).start()
{}
urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open("http://%s:%d" % server.getsockname())
"""


def test_a_lost_connection_is_a_failure_only_if_every_server_was_the_reproducers_own(tmp_path_factory):
    def run(line):
        return probe(tmp_path_factory.mktemp("probe"), "python a.py", {"a.py": HANGS_UP.format(line)})

    assert "RemoteDisconnected" in run("").signature.text
    with socket.create_server(("127.0.0.1", 0)) as outside:
        assert run(f"socket.create_connection({outside.getsockname()})").reason.startswith(
            "A download broke off"
        )
        closed = outside.getsockname()
    assert "RemoteDisconnected" in run(f"socket.socket().connect_ex({closed})").signature.text


def test_a_missing_program_is_a_failure_if_it_is_expected(tmp_path):
    assert probe(tmp_path, "true && no-such-tool", {}).outcome is Outcome.ERROR
    assert probe(tmp_path, "true && no-such-tool", {}, expect="no-such-tool").outcome is Outcome.FAIL


def test_only_the_test_whose_child_met_trouble_is_set_aside(tmp_path):
    source = f"def test_copy(): subprocess.run({FULL}, check=True)\ndef test_sum(): assert 1 == 2"
    result = probe(tmp_path, "python -m pytest a.py", {"a.py": RUN.format(source)}, env=ENGLISH)
    assert result.outcome is Outcome.ERROR and list(result.checks.troubled) == ["a.py::test_copy"]


@pytest.mark.parametrize("gaps", [(3600, 3600), (0, 3600)], ids=["Ctrl-Z", "a sleeping laptop"])
def test_the_clock_leaves_out_a_pause(monkeypatch, gaps):
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", iter([0, 1, 1 + gaps[0], 2 + gaps[0]]).__next__)
        patch.setattr(time, "time", iter([0, 1, 1 + gaps[1], 2 + gaps[1]]).__next__)
        watch = execute.Clock()
        readings = [(watch.read(), watch.paused) for _ in range(4)]
    assert readings == [(0, False), (1, False), (1, True), (2, True)]


@pytest.mark.slow
def test_a_probe_does_not_time_out_while_firstbad_is_suspended(firstbad, index, tmp_path):
    header = "# /// script\n# [tool.firstbad]\n# timeout = 3\n# ///\n"
    # It writes more than a pipe holds, so it has to wait for firstbad.
    firstbad.write(
        "a.py", f"{header}import time\nopen('{tmp_path}/up', 'w')\ntime.sleep(0.5)\nprint('x' * 10**6)"
    )
    firstbad.write("m.toml", 'cases = ["a.py"]')
    process = firstbad.spawn("run m.toml")
    until((tmp_path / "up").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(execute.PAUSE + 0.5)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0


def test_what_the_host_lacked_is_tried_again_and_a_plain_failure_is_not(firstbad, index, tmp_path):
    mended = tmp_path / "mended"
    index.add("native", "1.0", source=True, before_build=f"open('{mended}')")
    scripts = {
        "skips": f"import os\nraise SystemExit(0 if os.path.exists('{mended}') else 125)",
        "reads": f"open('{mended}')",
        "fails": "1/0",
    }
    spec = '[[case]]\nname = "builds"\ncommand = "true"\nwith = "native"'
    before = run_scripts(firstbad, scripts, spec)
    assert list(by_cell(before).values()) == ["skip", "fail", "fail", "uninstallable"]
    mended.touch()
    after = run_scripts(firstbad, scripts, spec)
    assert sorted((one["case"], one["outcome"]) for one in after.fresh) == [
        (case, "pass") for case in ("builds", "reads", "skips")
    ]


def hiccups(firstbad, tmp_path, count):
    """Write a matrix whose one cell fails on its first few runs, and return a function that runs it."""
    source = f"runs = open('{tmp_path}/runs', 'a')\nruns.write('.')\nassert runs.tell() > {count}"

    def night():
        done = run_scripts(firstbad, {"a": source})
        return done["cells"][0]["outcome"], len(done.fresh)

    return night


def test_a_flake_on_the_first_night_is_green_on_the_second(firstbad, index, tmp_path):
    night = hiccups(firstbad, tmp_path, 1)
    assert [night(), night()] == [("fail", 2), ("pass", 0)]


def test_a_failure_is_checked_once_more_when_an_outage_may_be_over(firstbad, index, tmp_path, monkeypatch):
    night = hiccups(firstbad, tmp_path, 2)
    assert [night(), night()] == [("fail", 2), ("fail", 0)]
    tomorrow = SimpleNamespace(now=lambda zone: datetime.now(zone) + timedelta(days=1))
    monkeypatch.setattr(cells, "datetime", tomorrow)
    assert [night(), night()] == [("pass", 1), ("pass", 0)]


def test_a_result_of_the_first_release_is_reused_unless_its_rules_may_have_misjudged_it(firstbad, index):
    scripts = {"passes": "", "fails": "1/0", "trains": ("pass_on = 'step'", "print('step')")}
    scripts["hangs"] = ("timeout = 0.2", "import time\ntime.sleep(60)")
    spec = (
        "case = [{name = 'direct', command = 'python passes.py'}, {name = 'shell', command = 'true && true'}]"
    )
    run_scripts(firstbad, scripts, spec)
    with closing(sqlite3.connect(firstbad.folder / ".firstbad/results.sqlite")) as store, store:
        store.execute("UPDATE probes SET body = json_remove(body, '$.rules')")
    again = run_scripts(firstbad, scripts, spec).fresh
    assert sorted(one["case"] for one in again) == ["hangs", "shell", "trains"]
