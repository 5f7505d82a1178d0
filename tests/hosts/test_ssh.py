"""Against two real ssh servers. Only the GPUs are stand-ins."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from orchestrator.catalog import interpreters
from orchestrator.hosts.cluster import bootstrap, host, opening
from orchestrator.store.store import Store
from tests.rigs import docker_images, probing, pythons, wheels
from tests.rigs.command import alive, until
from tests.rigs.foreign import LONG_AGO, ForeignFiles
from tests.rigs.matrices import by_cell, run_scripts, shown

pytestmark = [pytest.mark.rigs, pytest.mark.usefixtures("boxes")]
HOSTS = "--hosts hosts.toml"


def matrix(firstbad, source, versions, more=""):
    firstbad.write("case.py", source)
    firstbad.write("matrix.toml", f'cases = ["case.py"]\n{more}\n[axes]\nlib = {json.dumps(versions)}\n')


def test_a_matrix_over_two_hosts_gives_the_local_grid(firstbad, lib, sshd, monkeypatch, tmp_path):
    (outside := tmp_path / "outside.txt").touch()
    matrix(firstbad, f"import beside, lib\nopen('{outside}')\nlib.work()\n", [f"1.{n}" for n in range(2, 8)])
    firstbad.write("beside.py", "")
    there = firstbad.json("run matrix.toml", HOSTS, code=1)
    assert "the bug" in shown(firstbad, there, -1)["log"]
    assert firstbad.json("run matrix.toml", HOSTS, code=1).fresh == []
    monkeypatch.setenv("FIRSTBAD_STORE", "local")
    here = firstbad.json("run matrix.toml", code=1)

    assert by_cell(there) == by_cell(here) == {f"1.{n}": "fail" if n >= 5 else "pass" for n in range(2, 8)}
    assert by_cell(there, "signature") == by_cell(here, "signature")
    assert {probe["host"] for probe in there.fresh} == {"gpu1", "gpu2"}
    assert all(list(server.cache.glob("wheels/lib-*")) and not server.workers for server in sshd)
    assert "gpu1 ran" in there.err


def test_a_host_loses_only_our_own_workers_that_are_long_unused(firstbad, index, signals, tmp_path):
    cache, foreign = tmp_path / "theirs", ForeignFiles(tmp_path / "outside", seed=23)
    for name in ("", "workers", "envs", "wheels", "snapshots", "leases", "tmp", "resolver"):
        foreign.plant(cache / name)
    unused = cache / "workers" / ("0" * 16)
    for file in (unused / bootstrap.WORKER.replace("*", "11"), unused / bootstrap.COMPLETE):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    os.utime(unused, (LONG_AGO, LONG_AGO))
    firstbad.write("hosts.toml", f'[[ssh]]\nhost = "gpu1"\ncache = "{cache}"')
    firstbad.write("case.py", f"{signals.prelude}\nhang()")
    command = firstbad.spawn("run", firstbad.write("matrix.toml", 'cases = ["case.py"]'), HOSTS)
    signals.hanging(command)
    assert not unused.exists()

    (running,) = [program.parents[1] for program in cache.glob("workers/*/bin/uv")]
    os.utime(running, (LONG_AGO, LONG_AGO))
    bootstrap.remove_unused(cache / "workers")
    assert running.exists()
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    until(lambda: bootstrap.remove_unused(cache / "workers") or not running.exists())
    assert foreign.changed() == []


def test_checks_come_back_from_a_remote_host(firstbad, lib, sshd):
    matrix(firstbad, probing.SCRIPT, ["1.0"])
    (cell,) = firstbad.json("run matrix.toml", HOSTS, code=1)["cells"]

    with Store() as store:
        checks = store.checks(cell["probe"])
    assert cell["host"] in ("gpu1", "gpu2") and probing.run_in(checks) == {"Sums.test_fine"}
    assert probing.errors(checks) == {"Sums.test_custom": "ValueError: False"}


def test_a_worker_that_is_killed_loses_no_cell_and_leaves_no_orphan(firstbad, lib, sshd, signals):
    matrix(firstbad, f"{signals.prelude}\nhang() if first() else announce()", ["1.0", "1.1", "1.2"])
    command = firstbad.spawn("run matrix.toml --json", HOSTS)
    pids = signals.hanging(command)
    above = psutil.Process(pids[0]).parents()
    (worker,) = [one for server in sshd for one in server.workers if one in above]
    worker.kill()
    out, err = command.communicate(timeout=180)

    assert command.returncode == 0, err
    probes = json.loads(out)["probes"]
    assert sorted((probe["cell"]["lib"], probe["outcome"]) for probe in probes) == [
        (version, "pass") for version in ("1.0", "1.1", "1.2")
    ]
    assert len(signals.all) == 4
    assert "Lost gpu" in err and "Traceback" not in err
    until(lambda: not any(map(alive, pids)))


def test_nothing_listens_openly_or_shows_a_secret_and_nothing_outlives_the_client(
    firstbad, lib, index, sshd, signals, monkeypatch
):
    index.login = "me:index-password"
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", f"//{index.login}@"))
    monkeypatch.setenv("WORD", "secret-word")
    matrix(firstbad, f"{signals.prelude}\nassert len(os.environ['WORD']) == 11\nhang()", ["1.0"])
    command = firstbad.spawn("run matrix.toml --secret WORD", HOSTS)
    pids = signals.hanging(command)
    client, workers = psutil.Process(command.pid), [one for server in sshd for one in server.workers]
    ours = [client, *client.children(recursive=True), *(one.parent() for one in workers), *workers]

    lines = " ".join(word for one in ours for word in one.cmdline())
    assert not any(word in lines for word in ("secret-word", "index-password", "PRIVATE KEY"))
    listening = [one.laddr for each in ours for one in each.net_connections() if one.status == "LISTEN"]
    assert len(listening) == 7  # the scheduler; and for each host the worker and one end of both tunnels
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for address in listening:
        assert address.ip == "127.0.0.1"
        with (
            context.wrap_socket(socket.create_connection(address, timeout=60)) as stranger,
            pytest.raises((ssl.SSLError, ConnectionResetError)),
        ):
            # Dask greets first, so a peer that it accepted would read something.
            if not stranger.recv(1):
                raise ConnectionResetError

    command.kill()
    until(lambda: not any(alive(pid) for pid in (*pids, *(one.pid for one in workers))))


def test_no_two_probes_hold_the_same_gpu(firstbad, lib, sshd, signals):
    sshd[0].give_gpus(3)
    firstbad.write("hosts.toml", '[[ssh]]\nhost = "gpu1"\nslots = 6\n')
    source = f"""{signals.prelude}
held = [folder / f"gpu{{n}}" for n in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
for one in held:
    one.mkdir()
meet(2)
time.sleep(0.5)
for one in held:
    one.rmdir()
"""
    cases = {"one": ("gpus = 1", source), "two": ("gpus = 2", source), "four": ("gpus = 4", source)}
    done = run_scripts(firstbad, cases, '[axes]\nlib = ["1.0", "1.1", "1.2", "1.3"]', HOSTS, code=0)

    assert {(cell["case"], cell["outcome"]) for cell in done["cells"]} == {
        *[("one", "pass"), ("two", "pass"), ("four", "skip")]
    }
    assert sorted(len(one["gpus"].split(",")) for one in signals.all) == [1] * 4 + [2] * 4


def test_a_bisection_uses_every_slot_of_one_kind_and_cancels_what_no_longer_matters(firstbad, index, signals):
    # With both ends and then 1.3 and 1.6 running at once, the failure of 1.3 makes 1.6 pointless.
    steps = {"1.0": "meet(2)", "1.9": "meet(2)", "1.3": "meet(4)", "1.6": "hang()"}
    index.series(
        "lib",
        [f"1.{n}" for n in range(10)],
        lambda version: f"{signals.prelude}\n{steps.get(version, '')}\nassert {version < '1.3'}, 'the bug'",
    )
    firstbad.write("repro.py", "import lib")
    done = firstbad.json("bisect repro.py --package lib --good 1.0 --bad 1.9 --no-fix", HOSTS)

    assert (done["last_good"], done["first_bad"]) == ("1.2", "1.3")
    assert {probe["host"] for probe in done.fresh} == {"gpu1", "gpu2"}
    (cancelled,) = [one for one in signals.all if "daemon" in one]
    assert not alive(cancelled["pid"]) and not alive(cancelled["daemon"])
    assert "1.6" not in {probe["cell"]["lib"] for probe in done.fresh}


def test_a_bisection_stays_on_one_kind_while_a_matrix_uses_both(firstbad, lib, sshd):
    sshd[0].give_gpus(1)
    sshd[1].give_gpus(2, model="NVIDIA H100 80GB HBM3", capability="9.0")
    firstbad.write("hosts.toml", '[[ssh]]\nhost = "gpu1"\n[[ssh]]\nhost = "gpu2"\nslots = 2\n')
    done = firstbad.json("bisect repro.py --package lib --good 1.3 --bad 1.6 --no-fix", HOSTS)
    assert done["first_bad"] == "1.5"
    assert {probe["host"] for probe in done.fresh} == {"gpu2"}
    assert "stays on one kind of host: NVIDIA H100" in done.err

    matrix(firstbad, "", [f"1.{n}" for n in range(8)])
    kinds = by_cell(firstbad.json("run matrix.toml", HOSTS), "host_kind")
    assert {kind.split()[1] for kind in kinds.values()} == {"A100-SXM4-80GB,", "H100"}


def test_a_host_that_keeps_failing_is_set_aside_and_its_probes_run_elsewhere(firstbad, lib):
    firstbad.write(
        "hosts.toml",
        """
        [[ssh]]
        host = "gpu1"
        slots = 1
        [[ssh]]
        host = "gpu2"
        slots = 1
        setup = "export HF_HUB_BROKEN=1"
        [[ssh]]
        host = "nowhere"
        """,
    )
    source = """
        import os, time
        if os.environ.get("HF_HUB_BROKEN"):
            raise OSError(28, "No space left on device")
        time.sleep(0.3)
    """
    matrix(
        firstbad, source, [f"1.{n}" for n in range(8)], "[[case]]\nname = 'twin'\ncommand = 'python case.py'"
    )
    done = firstbad.json("run matrix.toml", HOSTS)

    assert {(probe["outcome"], probe["host"]) for probe in done["probes"]} == {("pass", "gpu1")}
    summary = done.err[done.err.index("gpu1 ran 16 probes") :]
    assert "Set aside gpu2: It failed 3 probes in a row" in summary
    assert "Set aside nowhere: ssh: connect to host" in summary
    assert [one["host"] for one in done["set_aside"]] == ["gpu2", "nowhere"]


def test_the_project_a_local_repository_and_data_reach_the_hosts(firstbad, index, sshd, tmp_path):
    for folder, name in [("project", "mine"), ("repository", "theirs")]:
        for path, text in wheels.project(name, "1.0", f"NAME = {name!r}").items():
            firstbad.write(f"{folder}/{path}", text)
    repository = firstbad.folder / "repository"
    for words in ("init -q -b main", "add .", "-c user.name=a -c user.email=a@localhost commit -q -m one"):
        subprocess.run(["git", "-C", repository, *words.split()], check=True)
    for folder, text in [("data", "here"), ("copy", "copy"), ("stale", "of another size")]:
        firstbad.write(f"{folder}/rows.txt", text)
    firstbad.write("other/rows.txt", "")
    # The hosts are this machine, so each gets an empty folder mounted over what only the client should see.
    hide = f"mount -t tmpfs none {repository} && mount -t tmpfs none {tmp_path}/cache"
    here = firstbad.folder
    firstbad.write(
        "hosts.toml",
        f"""
        [[ssh]]
        host = "gpu1"
        data = {{ "{here}/data" = "{here}/stale", "{here}/other" = "{here}/absent" }}
        [[ssh]]
        host = "gpu2"
        data = {{ "{here}/data" = "{here}/copy", "{here}/other" = "{here}/absent" }}
        setup = "{hide}"
        """,
    )
    source = "import mine, theirs\nassert open('data/rows.txt').read() == 'copy'"
    spec = f'project = "./project"\nwith = ["theirs @ git+{repository.as_uri()}@main"]'
    done = run_scripts(
        firstbad, {"a": ('data = ["data"]', source), "b": ('data = ["other"]', "")}, spec, HOSTS
    )

    assert by_cell(done) == {"a": "pass", "b": "skip"}, done.err
    assert by_cell(done, "host")["a"] == "gpu2"
    assert f"does not have {here}/absent" in by_cell(done, "reason")["b"]
    assert str(sshd[1].cache) not in json.dumps(shown(firstbad, done)["lock"])


def test_a_probe_goes_to_the_host_that_has_its_heavy_package(firstbad, index):
    index.add("lib", "1.0", size=90_000_000)
    firstbad.write("second.toml", '[[ssh]]\nhost = "gpu2"\n')
    matrix(firstbad, "", ["1.0"])
    firstbad("run matrix.toml --hosts second.toml")
    done = firstbad.json("run matrix.toml --rerun", HOSTS)

    assert [probe["host"] for probe in done.fresh] == ["gpu2"]
    assert index.downloads == ["lib-1.0-py3-none-any.whl"]


def test_doctor_checks_each_host_and_refuses_an_unknown_key(firstbad, index, sshd):
    sshd[0].give_gpus(2)
    firstbad.write(
        "hosts.toml",
        """
        [[ssh]]
        host = "gpu1"
        [[ssh]]
        host = "stranger"
        [[ssh]]
        host = "gpu2"
        setup = ["module load cuda"]
        """,
    )
    found = {
        (one["host"], one["subject"]): one["found"]
        for one in firstbad.json("doctor", HOSTS, code=4)["checks"]
    }

    assert found["gpu1", "GPUs"] == "2 × NVIDIA A100-SXM4-80GB"
    assert found["gpu1", "driver"] == "580.65.06"
    assert str(sshd[0].cache) in found["gpu1", "disk"]
    assert "host key is unknown" in found["stranger", "worker"]
    assert "module: command not found" in found["gpu2", "worker"]


def test_a_container_probe_goes_to_the_host_with_an_engine(firstbad, lib, containers):
    image = containers.push("base:1", docker_images.plain())
    engine = f'setup = "export DOCKER_HOST={containers.engine.address}"'
    firstbad.write("hosts.toml", f'[[ssh]]\nhost = "gpu1"\n[[ssh]]\nhost = "gpu2"\n{engine}\n')
    firstbad.write("case.py", "import lib, os\nassert os.path.exists('/.dockerenv')\nlib.work()")
    firstbad.write("matrix.toml", f'cases = ["case.py"]\n[axes]\nimage = ["{image}"]\nlib = ["1.4", "1.5"]')
    done = firstbad.json("run matrix.toml", HOSTS, code=1)

    assert [(cell["outcome"], cell["signature"], cell["host"]) for cell in done["cells"]] == [
        ("pass", None, "gpu2"),
        ("fail", "ValueError: the bug", "gpu2"),
    ]
    assert containers.left == []


def test_an_open_control_master_is_used_and_left_with_no_tunnel_after_ctrl_c(firstbad, index, sshd, signals):
    shared = f"-o ControlPath={sshd[0].folder}/master"
    firstbad.write("bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} {shared} "$@"').chmod(0o755)
    firstbad.write("hosts.toml", '[[ssh]]\nhost = "gpu1"')
    firstbad.write("case.py", f"{signals.prelude}\nhang()")
    firstbad.write("matrix.toml", 'cases = ["case.py"]')

    with subprocess.Popen(["ssh", *shared.split(), "-M", "-N", "gpu1"]) as master:
        try:
            until((sshd[0].folder / "master").exists)
            variables = {**os.environ, "PATH": f"{firstbad.folder}/bin:{os.environ['PATH']}"}
            command = firstbad.spawn("run matrix.toml", HOSTS, env=variables, start_new_session=True)
            pids, (worker,) = signals.hanging(command), sshd[0].workers
            sockets = psutil.Process(master.pid).net_connections
            assert "LISTEN" in {one.status for one in sockets()}
            os.killpg(command.pid, signal.SIGINT)
            err = command.communicate(timeout=120)[1]

            assert command.returncode == 130 and "Traceback" not in err
            assert not any(map(alive, (*pids, worker.pid)))
            assert "LISTEN" not in {one.status for one in sockets()}
        finally:
            master.terminate()


def test_a_host_whose_only_python_is_3_10_is_brought_one_for_its_worker(firstbad, lib, tmp_path, monkeypatch):
    (programs := tmp_path / "ubuntu" / "bin").mkdir(parents=True)
    (programs / "python3").symlink_to(pythons.installed("3.10").path)
    only = f"export PATH={programs} HOME={programs.parent}"
    firstbad.write("hosts.toml", f'[[ssh]]\nhost = "gpu1"\nsetup = "{only}"')
    (check,) = firstbad.json("doctor", HOSTS, code=4)["checks"]
    assert "the host has 3.10" in check["found"] and "UV_PYTHON_INSTALL_MIRROR" in check["found"]

    own = interpreters.own()
    # Without the rig's own setting, the host takes this machine's.
    firstbad.write("hosts.toml", f'[[ssh]]\nhost = "gpu1"\nsetup = ["{only}", "unset UV_PYTHON_DOWNLOADS"]')
    firstbad.write("case.py", "import lib\nlib.work()")
    axes = f'python = ["3.10", "{own.minor}"]\nlib = ["1.4", "1.5"]'
    firstbad.write("matrix.toml", f'cases = ["case.py"]\n[axes]\n{axes}')
    with pythons.Mirror(own) as mirror:
        for name, value in mirror.variables.items():
            monkeypatch.setenv(name, value)
        done = firstbad.json("run matrix.toml", HOSTS, code=1)
        assert list(by_cell(done).values()) == ["pass", "fail", "pass", "fail"]
        assert {probe["host"] for probe in done.fresh} == {"gpu1"}
        assert mirror.downloads == 1

    # The worker's Python is there now, and a cell needs yet another.
    with pythons.Mirror(pythons.installed("3.9")) as mirror:
        for name, value in mirror.variables.items():
            monkeypatch.setenv(name, value)
        script = "import sys\nassert sys.version_info[:2] == (3, 9)"
        assert by_cell(run_scripts(firstbad, {"old": script}, 'python = "3.9"', HOSTS)) == {"old": "pass"}
        assert mirror.downloads == 1


def test_a_host_that_hangs_at_login_does_not_hold_up_the_job(firstbad, lib, sshd, monkeypatch):
    monkeypatch.setattr(opening, "GRACE", 1.0)
    firstbad.write("hosts.toml", '[[ssh]]\nhost = "gpu1"\n[[ssh]]\nhost = "gpu2"\nsetup = "cat >/dev/null"')
    matrix(firstbad, "", ["1.0", "1.1"])
    done = firstbad.json("run matrix.toml", HOSTS)

    assert {(probe["outcome"], probe["host"]) for probe in done["probes"]} == {("pass", "gpu1")}
    # Had the job waited for it, it would have been set aside at its time limit.
    assert "gpu2 is slow to start" in done.err and not done["set_aside"]


def test_a_host_that_hangs_in_a_probe_is_set_aside_and_the_others_go_on(
    firstbad, index, sshd, signals, monkeypatch
):
    for name, seconds in {"PING_EVERY": 0.2, "SILENT_AFTER": 2.0, "HUNG_AFTER": 8.0}.items():
        monkeypatch.setattr(host, name, seconds)
    versions = [f"1.{n}" for n in range(6)]
    for version in versions:
        index.add("lib", version, size=90_000_000)  # so large that every host is asked whether it has it
    matrix(firstbad, f"{signals.prelude}\nhang() if first() else announce()", versions)

    def freeze():
        pid = until(lambda: next((one["pid"] for one in signals.all if "daemon" in one), None), 200)
        above = psutil.Process(pid).parents()
        ((name, worker),) = [(server.name, one) for server in sshd for one in server.workers if one in above]
        worker.suspend()
        return name, worker

    with ThreadPoolExecutor() as threads:
        freezing = threads.submit(freeze)
        try:
            done = firstbad.json("run matrix.toml", HOSTS)
        finally:
            name, worker = freezing.result()
            worker.kill()

    assert list(by_cell(done).values()) == ["pass"] * 6
    assert done["set_aside"] == [{"host": name, "reason": "It has not answered for 8 seconds."}]
