"""Against a Dask scheduler and a worker that were started by Dask's own commands."""

import json
import socket
import subprocess
import sys

import pytest

from orchestrator.hosts.cluster import connection
from tests.rigs.command import alive, until
from tests.rigs.matrices import by_cell, run_scripts

pytestmark = pytest.mark.rigs


@pytest.fixture
def worker(firstbad, index, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
    for name, text in zip(("key.pem", "cert.pem"), connection.new_tls_key(), strict=True):
        firstbad.write(name, text)
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        port = trial.getsockname()[1]
    address = f"tls://127.0.0.1:{port}"
    common = ["--host=127.0.0.1", "--protocol=tls", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common += ["--tls-ca-file=cert.pem", "--tls-cert=cert.pem", "--tls-key=key.pem"]
    commands = [["scheduler", f"--port={port}"], ["worker", address, "--no-nanny", "--nthreads=1"]]
    with (tmp_path / "dask.log").open("w") as log:
        processes = [
            subprocess.Popen([sys.executable, "-m", "dask", *one, *common], stderr=log) for one in commands
        ]
    try:
        until(lambda: "Registered to" in (tmp_path / "dask.log").read_text(), 120)
        files = 'ca_file = "cert.pem"\ncert = "cert.pem"\nkey = "key.pem"'
        firstbad.write("hosts.toml", f'[[dask]]\naddress = "{address}"\ncache = "{tmp_path}/theirs"\n{files}')
        yield processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_borrowed_workers_run_probes_and_outlive_the_client_but_its_probes_do_not(
    firstbad, lib, worker, signals, tmp_path, monkeypatch
):
    monkeypatch.setenv("WORD", "secret-word")
    firstbad.write("hang.py", f"{signals.prelude}\nhang()")
    firstbad.write("hang.toml", f"cases = {json.dumps(['hang.py'])}")
    command = firstbad.spawn("run hang.toml --secret WORD --hosts hosts.toml")
    pids = signals.hanging(command)
    command.kill()
    until(lambda: not any(map(alive, pids)))

    axes = '[axes]\nlib = ["1.4", "1.5"]'
    done = run_scripts(firstbad, {"case": "import lib\nlib.work()"}, axes, "--hosts hosts.toml", code=1)
    assert by_cell(done) == {"1.4": "pass", "1.5": "fail"}
    assert len(list((tmp_path / "theirs").glob("wheels/lib-*"))) == 2
    assert worker.poll() is None
    assert "secret-word" not in (tmp_path / "dask.log").read_text()
