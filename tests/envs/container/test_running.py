"""What a probe finds in its container, and how the container ends."""

import json
import os
import pty
import re
import select
import signal
from pathlib import Path

import docker
import pytest

from orchestrator.envs.cache import Cache
from orchestrator.envs.container.bases import BaseImages
from orchestrator.envs.container.docker.engine import Docker
from orchestrator.store.store import Store
from orchestrator.system.watch import Watch
from tests.rigs import docker_images as images
from tests.rigs import gpus, probing
from tests.rigs.command import until
from tests.rigs.matrices import by_cell, run_scripts, shown

pytestmark = pytest.mark.rigs
IN_NGC = '[axes]\nimage = ["24.01"]'


@pytest.fixture
def ngc(containers, index):
    return containers.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", "2.2.0a0+81ea7a4"))


def waiting(firstbad, containers, tmp_path, *options):
    """A command in mid-probe, and that probe's container."""
    (started := tmp_path / "hub" / "started").unlink(missing_ok=True)
    firstbad.write("wait.py", f"import time\nopen({str(started)!r}, 'w')\ntime.sleep(500)\n")
    firstbad.write("wait.toml", f'cases = ["wait.py"]\n{IN_NGC}')
    command = firstbad.spawn("run wait.toml", *options)
    until(lambda: started.exists() or command.poll() is not None, 200)
    (container,) = containers.engine.api.containers(filters={"label": "firstbad.owner"})
    return command, containers.engine.api.inspect_container(container)


def test_checks_come_back_from_a_container_that_keeps_its_own_python_path(firstbad, containers, index):
    files = {"/opt/own/sitecustomize.py": "import builtins\nbuiltins.CUSTOMISED = True"}
    image = containers.push("own:1", images.plain(files=files, variables={"PYTHONPATH": "/opt/own"}))
    done = run_scripts(firstbad, {"suite": probing.SCRIPT}, f'[axes]\nimage = ["{image}"]', code=1)

    with Store() as store:
        checks = store.checks(done["cells"][0]["probe"])
    assert probing.run_in(checks) == {"Sums.test_fine"}
    assert probing.errors(checks) == {"Sums.test_custom": "ValueError: True"}


def test_a_probe_has_the_images_set_up_and_read_only_data(firstbad, ngc, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/of/the/host")
    firstbad.write("corpus/a.txt", "text")
    script = """
import os, resource, shutil
assert os.environ["ENTRYPOINT_RAN"] and "torch/lib" in os.environ["LD_LIBRARY_PATH"]
assert os.environ["NVIDIA_VISIBLE_DEVICES"] == "void"
assert "init" in open("/proc/1/comm").read()
assert shutil.disk_usage("/dev/shm").total > 2**28
assert resource.getrlimit(resource.RLIMIT_STACK)[0] == 2**26
assert open("corpus/a.txt").read() == "text" and not os.access("corpus/a.txt", os.W_OK)
open("output", "w").close()
print("token", os.environ["TOKEN"])
"""
    done = run_scripts(firstbad, {"look": ('data = ["corpus"]\nsecrets = ["TOKEN"]', script)}, IN_NGC)

    log = shown(firstbad, done)["log"]
    assert by_cell(done) == {"24.01": "pass"}, log
    assert log.startswith("token ") and "hunter2" not in log and "NVIDIA" not in log


HANGS_IN_A_CHILD = """
import subprocess, sys
subprocess.run([sys.executable, "-c", "import time\\ndef stuck(): time.sleep(500)\\nstuck()"], start_new_session=True)
"""


def test_a_crash_a_hang_and_a_kill_for_memory_are_told_apart(firstbad, containers, ngc, monkeypatch):
    monkeypatch.setenv("FIRSTBAD_CONTAINER_MEMORY", "150MB")
    scripts = {
        "aborts": "import os\nos.abort()",
        "exits": "raise SystemExit(3)",
        "hangs": ("timeout = 8", HANGS_IN_A_CHILD),
        "greedy": "held = [b'x' * 10**7 + b'%d' % n for n in range(60)]",
        "skips": "print('needs a moon')\nraise SystemExit(125)",
    }
    done = run_scripts(firstbad, scripts, IN_NGC, "--jobs 1")

    outcomes = dict(zip(scripts, (cell["outcome"] for cell in done["cells"]), strict=True))
    assert outcomes == {
        "aborts": "fail",
        "exits": "fail",
        "hangs": "fail",
        "greedy": "error",
        "skips": "skip",
    }
    said = by_cell(done, "signature")
    assert "SIGABRT" in said["aborts 24.01"] and "3" in said["exits 24.01"] and "NVIDIA" not in done.out
    assert "TIMEOUT" in said["hangs 24.01"] and "in stuck" in shown(firstbad, done, 2)["log"]
    assert "the container ran out of memory" in shown(firstbad, done, 3)["reason"]
    assert not containers.left


def test_ctrl_c_removes_the_container_and_a_kill_is_swept_by_the_next_run(
    firstbad, containers, ngc, tmp_path, monkeypatch
):
    api = containers.engine.api
    monkeypatch.setattr("tempfile.tempdir", None)  # so that all the commands share a temporary folder
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    command, container = waiting(firstbad, containers, tmp_path, "--secret TOKEN")
    assert not container["HostConfig"]["Privileged"] and "hunter2" not in json.dumps(container)
    run_scripts(firstbad, {"quick": ""}, IN_NGC, code=0)
    # Its folders are out of sight, as they are where each job has a private /tmp.
    hidden = (tmp_path / "tmp").rename(tmp_path / "hidden")
    Docker(Cache()).sweep()
    hidden.rename(tmp_path / "tmp")
    assert api.inspect_container(container)["State"]["Running"], "another command's container was swept"
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    assert not containers.left

    command, container = waiting(firstbad, containers, tmp_path)
    users_own = api.create_container(container["Image"], "true", labels=container["Config"]["Labels"])
    command.kill()
    until(lambda: not api.inspect_container(container)["State"]["Running"])
    run_scripts(firstbad, {"quick": ""}, IN_NGC, code=0)
    assert [one["Id"] for one in containers.left] == [users_own["Id"]]
    assert not list((tmp_path / "tmp").glob("firstbad-*"))


def test_the_assigned_gpu_is_asked_for_and_a_missing_runtime_is_a_skip(
    firstbad, containers, ngc, tmp_path, monkeypatch
):
    if "nvidia" in containers.engine.api.info()["Runtimes"] or Path("/dev/nvidiactl").exists():
        pytest.skip("needs a machine without NVIDIA's runtime")
    gpus.give(monkeypatch, tmp_path, 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    api, asked = type(containers.engine.api), []
    start = api.start

    def noting(self, name):
        asked.extend(self.inspect_container(name)["HostConfig"]["DeviceRequests"] or ())
        start(self, name)

    monkeypatch.setattr(api, "start", noting)
    done = run_scripts(firstbad, {"repro": ""}, '[axes]\nimage = ["venv", "24.01"]')

    assert by_cell(done) == {"none": "pass", "24.01": "skip"}
    assert "Install the NVIDIA Container Toolkit" in shown(firstbad, done, 1)["reason"]
    assert {tuple(one["DeviceIDs"]) for one in asked} == {("GPU-00000001-0000-0000-0000-000000000000",)}
    checks = {check["subject"]: check["rules_out"] for check in firstbad.json("doctor", code=None)["checks"]}
    assert checks["Docker"] is None and "Container Toolkit" in checks["NVIDIA runtime"]


def test_a_pull_says_how_far_it_is(containers):
    # With a layer that no other test has brought into the engine.
    ngc = containers.push("nvidia/pytorch:24.01-py3", images.plain(files={"/new": containers.prefix}))
    said = []
    BaseImages(cache := Cache(), Docker(cache)).target("24.01", Watch(lambda doing, _: said.append(doing)))
    assert said[0] == f"pulling {ngc}" and f"unpacking {ngc}" in said
    assert any(re.search(r", \d+% of \d+ MB", line) for line in said)


def test_a_shell_on_a_terminal_is_in_the_probes_folder(firstbad, ngc):
    probe = run_scripts(firstbad, {"repro": ""}, IN_NGC)["cells"][0]["probe"]
    ours, theirs = pty.openpty()
    command = firstbad.spawn("shell", probe, stdin=theirs, stdout=theirs, stderr=theirs)
    printed = bytearray()

    def shows(text):
        printed.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
        return text in printed

    until(lambda: shows(b") $ "))
    os.write(ours, b"[ -t 0 ] && ls; exit 5\r")
    until(lambda: shows(b"repro.py"))
    assert command.wait(60) == 5 and b"NVIDIA" not in printed
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(("version", "cure"), [("5.3.2", "Upgrade it"), ("5.4.0", "nvidia-ctk cdi generate")])
def test_podmans_socket_is_asked_for_gpus_by_cdi_or_refused(
    firstbad, containers, ngc, tmp_path, monkeypatch, version, cure
):
    # Docker stands in for Podman. It gives Podman's version, and as Podman does, drops all but CDI requests.
    api, asked = type(containers.engine.api), []
    real_version, create = api.version, api.create_container

    def as_podman(self, *arguments, **options):
        about = real_version(self, *arguments, **options)
        return about | {"Version": version, "Components": [{"Name": "Podman Engine"}]}

    def creating(self, *, host_config, **options):
        kept = [one for one in host_config.pop("DeviceRequests", ()) if one["Driver"] == "cdi"]
        asked.extend(name for one in kept for name in one["DeviceIDs"])
        if kept and version >= "5.4":
            raise docker.errors.APIError("", explanation=f"unresolvable CDI devices {asked[-1]}")
        return create(self, host_config=host_config, **options)

    monkeypatch.setattr(api, "version", as_podman)
    monkeypatch.setattr(api, "create_container", creating)
    gpus.give(monkeypatch, tmp_path, 1)
    done = run_scripts(firstbad, {"gpu": ("gpus = 1", ""), "cpu": ("gpus = 0", "")}, IN_NGC)

    assert by_cell(done) == {"gpu 24.01": "skip", "cpu 24.01": "pass"}
    assert cure in done["cells"][0]["reason"]
    assert set(asked) == (
        {f"nvidia.com/gpu=GPU-{0:08}-0000-0000-0000-{0:012}"} if version >= "5.4" else set()
    )
    checks = {check["subject"]: check for check in firstbad.json("doctor", code=None)["checks"]}
    assert checks["Podman"]["found"] == version and cure in checks["NVIDIA runtime"]["rules_out"]
