"""Real Apptainer, run by a user who is not root. tests/hosts/test_slurm.py has the same through a queue."""

import json
import os
import pty
import select
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from orchestrator.envs.container.apptainer import has_fuse
from tests.rigs import docker_images as images
from tests.rigs import gpus
from tests.rigs.command import alive, until
from tests.rigs.matrices import by_cell, run_scripts, shown
from tests.rigs.user import ID

pytestmark = pytest.mark.rigs
WORKS, BROKEN = "def work(): pass", "def work():\n    raise ValueError('the bug')"
TORCH = "2.2.0a0+81ea7a4"
IN_NGC = '[axes]\nimage = ["24.01"]'


def cached(user, kind):
    return [one for one in user.json("cache")["items"] if one["name"].startswith(f"{kind}/")]


def test_tags_are_bisected_and_each_image_is_pulled_once_into_the_budget(apptainer, user, index, monkeypatch):
    for tag in ("23.11", "23.12", "24.01"):
        code = WORKS if tag < "23.12" else BROKEN
        apptainer.push(f"nvidia/pytorch:{tag}-py3", images.ngc(tag, TORCH, code=code))
    user.write("repro.py", "import torch\ntorch.work()\n")
    command = "bisect repro.py --axis image --good 23.11 --bad 24.01"

    done = user.json(command)

    assert (done["last_good"], done["first_bad"], done["culprit"]) == ("23.11", "23.12", "image")
    assert {probe["signature"] for probe in done["probes"]} == {None, "ValueError: the bug"}
    assert [one["size"] > 10**7 for one in cached(user, "pulls")] == [True] * 3
    assert not (user.home / ".apptainer" / "cache").exists()
    assert len(list(user.cache.glob("pulls/*/image.sif"))) == (3 if has_fuse() else 0)
    downloads = apptainer.registry.downloads()
    assert run_scripts(user, {"other": ""}, IN_NGC, code=0).fresh
    assert apptainer.registry.downloads() == downloads

    monkeypatch.setenv("FIRSTBAD_DISK_BUDGET", "1MB")
    user("cache trim")
    assert not list((user.cache / "pulls").iterdir())
    assert "does not fit in the disk budget" in run_scripts(user, {"third": ""}, IN_NGC)["cells"][0]["reason"]


def test_a_matrix_adds_packages_replaces_the_images_own_and_keeps_its_torch(apptainer, user, index):
    # The image's lib has a module and a subpackage that later versions lack, and shares a folder with another.
    site = images.site()
    old = {"lib/gone.py": "", "lib/sub/__init__.py": "", "shared/old.py": ""}
    image = images.ngc("24.01", TORCH, [("lib", "0.9", "")])
    files = {f"{site}/{path}": text for path, text in {**old, "shared/other.py": ""}.items()}
    files[f"{site}/lib-0.9.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*old, "lib/__init__.py"])
    apptainer.push("nvidia/pytorch:24.01-py3", image.plus(files))
    index.add("torch", "2.2.0")
    index.add("lib", "1", WORKS, requires=["torch>=1.10"], files={"shared/new.py": ""})
    index.add("lib", "2", BROKEN, files={"shared/new.py": ""})
    index.add("lib", "3", requires=["torch>=2.2"])
    index.add("lib", "4", files={"torch/__init__.py": "__version__ = 'vendored'"})
    index.add("built", "1", source=True)
    index.add("tool", "1", "def main():\n    import lib\n    lib.work()", scripts={"tool": "tool:main"})
    script = f"""
import built, lib, os, subprocess, torch
from importlib import metadata, util
assert torch.__version__ == {TORCH!r}
assert not any(map(util.find_spec, ["lib.gone", "lib.sub", "shared.old"]))
assert all(map(util.find_spec, ["shared.other", "shared.new"]))
assert len(list(metadata.distributions(name="lib"))) == 1 and os.path.exists(lib.__cached__)
lib.work()
subprocess.run("tool", check=True)
"""
    spec = f'with = ["built", "tool"]\n{IN_NGC}\nlib = ["1", "2", "3", "4"]'

    done = run_scripts(user, {"repro": script}, spec, code=1)

    assert list(by_cell(done).values()) == ["pass", "fail", "uninstallable", "uninstallable"], done.out
    assert done["cells"][1]["signature"] == "ValueError: the bug"
    assert "Installing lib would change torch/__init__.py" in done["cells"][3]["reason"]
    assert len(cached(user, "overlays")) == 2


def test_a_probe_does_not_hang_where_the_mount_never_answers_statx(apptainer, user, index, monkeypatch):
    # CI's Apptainer comes with such a squashfuse. The other tests take Debian's, which is earlier on PATH.
    monkeypatch.setenv("PATH", f"{Path(shutil.which('apptainer')).parent}:{os.environ['PATH']}")
    apptainer.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", TORCH))
    as_rust_reads_a_file = """
import ctypes, os
assert ctypes.CDLL(None).statx(-100, os.__file__.encode(), 0, 0xFFF, ctypes.create_string_buffer(256)) == 0
"""

    done = run_scripts(user, {"repro": ("timeout = 10", as_rust_reads_a_file)}, IN_NGC)

    assert [cell["outcome"] for cell in done["cells"]] == ["pass"], done.out


def test_a_probe_sees_nothing_of_the_host_and_ends_with_firstbad(apptainer, user, index, monkeypatch):
    apptainer.push("nvidia/pytorch:24.01-py3", images.ngc("24.01", TORCH))
    private = user.write("../private.txt", "")
    user.write("corpus, a: b/a.txt", "text")
    for name, value in {
        "APPTAINER_BIND": user.home,
        "APPTAINERENV_LEAK": 1,
        "LEAK": 1,
        "WORD": "hunter2-2",
    }.items():
        monkeypatch.setenv(name, str(value))
    look = f"""
import os, resource, shutil
assert os.getuid() == {ID} and os.environ["ENTRYPOINT_RAN"] and "torch/lib" in os.environ["LD_LIBRARY_PATH"]
assert "LEAK" not in os.environ and not os.path.exists({str(private.resolve())!r})
assert not os.path.exists({str(user.folder / "matrix.toml")!r})
assert len([name for name in os.listdir("/proc") if name.isdigit()]) < 5
assert min(shutil.disk_usage(folder).total for folder in ("/tmp", "/dev/shm")) > 2**28
assert open("corpus, a: b/a.txt").read() == "text" and not os.access("corpus, a: b/a.txt", os.W_OK)
print("word", os.environ["WORD"])
"""
    scripts = {
        "look": ('data = ["corpus, a: b"]\nsecrets = ["WORD"]', look),
        "aborts": "import os\nos.abort()",
        "hangs": ("timeout = 3", "import time\ndef stuck():\n    time.sleep(500)\nstuck()"),
    }
    done = run_scripts(user, scripts, IN_NGC)

    log = shown(user, done)["log"]
    assert done["cells"][0]["outcome"] == "pass", log
    assert log.startswith("word ") and "hunter2" not in log and "firstbad-" not in log
    assert "SIGABRT" in done["cells"][1]["signature"] and "TIMEOUT" in done["cells"][2]["signature"]

    probe = done["cells"][1]["probe"]
    script = "import sys; print('out'); print('aside', file=sys.stderr); sys.exit(7)"
    entered = user("shell", probe, ["--", "python", "-c", script], code=7)
    assert (entered.out, entered.err) == ("out\n", "aside\n")
    assert_a_shell_works_on_a_terminal(user, probe)

    started = user.home / ".cache" / "huggingface" / "started"
    user.start("mkdir", "-p", started.parent).wait()
    user.write("wait.py", f"import time\nopen({str(started)!r}, 'w')\ntime.sleep(500)\n")
    user.write("wait.toml", f'cases = ["wait.py"]\n{IN_NGC}')
    command = user.spawn("run wait.toml")
    until(started.exists)
    below = [one.pid for one in psutil.Process(command.pid).children(recursive=True)]
    command.send_signal(signal.SIGKILL)
    until(lambda: not any(map(alive, below)))
    assert not [path for path in (user.home / "tmp").glob("firstbad-*") if path.is_dir()]


def assert_a_shell_works_on_a_terminal(user, probe):
    ours, theirs = pty.openpty()
    os.fchown(theirs, ID, ID)
    command = user.spawn("shell", probe, stdin=theirs, stdout=theirs, stderr=theirs)
    printed = bytearray()

    def shows(text):
        printed.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
        return text in printed

    until(lambda: shows(b") $ "))
    os.write(ours, b"[ -t 0 ] && ls; exit 5\r")
    until(lambda: shows(b"aborts.py"))
    assert command.wait(60) == 5
    os.close(ours)
    os.close(theirs)


def test_sif_files_are_images_and_a_rebuilt_one_is_run_again(apptainer, user, index):
    good = apptainer.make_file("app-1.9.sif", images.plain([("lib", "1.0", WORKS)]))
    bad = apptainer.make_file("app-1.10.sif", images.plain([("lib", "1.1", BROKEN)]))
    os.link(bad, user.folder / "app-1.11.sif")
    user.write("notes.sif", "text")
    user.write("repro.py", "import lib\nlib.work()\n")
    index.add("lib", "1.0", WORKS)
    index.add("lib", "1.1", BROKEN)

    done = user.json("bisect repro.py --axis image --good app-1.9.sif --bad ./app-1.11.sif")
    assert (done["last_good"], done["first_bad"]) == (str(good), str(bad))
    assert user.json("bisect repro.py -p lib --good 1.0 --image app-1.10.sif")["first_bad"] == "1.1"
    blamed = user.json("blame repro.py --good app-1.9.sif --bad app-1.10.sif")
    assert [(one["name"], one["bad"]) for one in blamed["culprits"]] == [("lib", "1.1")]

    user.write("m.toml", 'cases = ["repro.py"]\n[axes]\nimage = ["app-1.9.sif", "notes.sif", "absent.sif"]')
    bad.replace(good)
    cells = user.json("run m.toml", code=1)["cells"]
    assert [cell["outcome"] for cell in cells] == ["fail", "skip", "skip"]
    assert "is not a SIF image" in cells[1]["reason"] and "No such file" in cells[2]["reason"]
    user("cache clear")
    assert good.exists()


def test_a_base_gets_a_python_and_a_probe_gets_the_driver_and_its_own_gpu(
    apptainer, user, index, monkeypatch
):
    base = apptainer.push("nvidia/cuda:12.4.1-devel-ubuntu22.04", images.cuda("12.4.1"))
    index.add("lib", "1")
    driver = gpus.stand_in(user.home / "bin", 2) / "lib64"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    script = """
import ctypes, lib, os
assert ctypes.CDLL("libcuda.so.1") and os.environ["CUDA_VISIBLE_DEVICES"] == "1"
assert os.environ["LD_LIBRARY_PATH"] == "/of/the/case:/.singularity.d/libs"
"""
    scripts = {"repro": ('gpus = 1\nenv = { LD_LIBRARY_PATH = "/of/the/case" }', script)}
    spec = f'with = ["lib"]\n[axes]\nimage = ["{base}"]'

    # --nv passes on only what the linker's cache lists.
    (cell,) = run_scripts(user, scripts, spec)["cells"]
    assert cell["outcome"] == "error" and "driver was not found" in cell["reason"]

    listing = f"#!/bin/sh\nprintf '\\tlibcuda.so.1 (libc6) => {driver}/libcuda.so.1\\n'"
    user.write("../bin/ldconfig", listing).chmod(0o755)
    done = run_scripts(user, scripts, spec)
    assert done["cells"][0]["outcome"] == "pass", shown(user, done)


def test_doctor_names_the_engine_or_why_it_cannot_start_a_container(apptainer, user, index, monkeypatch):
    def engine_check(done):
        (check,) = [one for one in done["checks"] if one["subject"] in ("Docker", "Apptainer")]
        return check

    assert engine_check(user.json("doctor", code=None))["subject"] == "Apptainer"
    # This limit holds only inside the namespace that sets it.
    inner = f"unshare --map-user={ID} --map-group={ID} {sys.executable} -m orchestrator doctor --json"
    limited = user.start(
        "unshare", "-r", "sh", "-c", f"echo 1 >/proc/sys/user/max_user_namespaces && {inner}"
    )
    check = engine_check(json.loads(limited.communicate()[0]))
    assert "user.max_user_namespaces" in check["found"] and check["rules_out"]

    monkeypatch.setenv("FIRSTBAD_ENGINE", "docker")
    assert "Docker engine" in engine_check(user.json("doctor", code=None))["found"]
