"""Against a real Slurm of one node. Only the GPUs are stand-ins."""

import json
from pathlib import Path

import pytest

from tests.rigs import docker_images, wheels
from tests.rigs.command import alive, until
from tests.rigs.matrices import by_cell, run_scripts

# Dask gives this warning if it looks for a route to the internet, as the rig has none.
pytestmark = [pytest.mark.rigs, pytest.mark.filterwarnings("error:Couldn't detect a suitable IP")]
HOSTS = "--hosts hosts.toml"
NO_INTERNET = (
    "export ALL_PROXY=http://127.0.0.1:9 HTTP_PROXY=http://127.0.0.1:9 http_proxy=http://127.0.0.1:9"
)


def test_a_bisection_finds_the_version_and_leaves_the_queue_empty(slurm, firstbad, lib, signals, tmp_path):
    # A third job can never start, as the node has two GPUs. Without `interface`, nodes go by our host name.
    table = slurm.table('gpus = 1\nmax_jobs = 3\ncores = 1\nmemory = "1GB"\nwalltime = "20m"')
    firstbad.write("hosts.toml", table.replace('interface = "lo"', ""))
    source = "meet(2)\nheld = folder / os.environ['CUDA_VISIBLE_DEVICES']\nheld.mkdir()\ntime.sleep(0.2)\nheld.rmdir()"
    firstbad.write("repro.py", f"{signals.prelude}\n{source}\nimport lib\nlib.work()")
    done = firstbad.json("bisect repro.py --package lib --good 1.0 --bad 1.7 --gpus 1 --no-fix", HOSTS)

    assert (done["result"], done["last_good"], done["first_bad"]) == ("found", "1.4", "1.5")
    assert {probe["signature"] for probe in done["probes"]} == {None, "ValueError: the bug"}
    assert {one["gpus"] for one in signals.all} == {"0", "1"}
    assert slurm.queue == {}
    assert list((tmp_path / "cache" / "queues").iterdir()) == []


def test_a_preempted_job_is_replaced_and_its_probe_is_no_failure(
    slurm, firstbad, index, signals, monkeypatch
):
    monkeypatch.setenv("SBATCH_PARTITION", "of-the-site")  # The hosts file's `queue` wins.
    firstbad.write("hosts.toml", slurm.table())
    firstbad.write("case.py", f"{signals.prelude}\nhang() if first() else announce()")
    firstbad.write("matrix.toml", 'cases = ["case.py"]')
    command = firstbad.spawn("run matrix.toml --json", HOSTS)
    pids = signals.hanging(command)
    slurm.ask("scancel", *slurm.queue)
    out, err = command.communicate(timeout=180)

    assert [probe["outcome"] for probe in json.loads(out)["probes"]] == ["pass"], err
    assert [one["gpus"] for one in signals.all] == ["", ""]
    assert "Lost slurm:gpu@" in err
    until(lambda: not any(map(alive, pids)) and not slurm.queue)


def test_the_queue_never_holds_a_secret_and_a_killed_client_leaves_no_job(
    slurm, firstbad, lib, index, signals, monkeypatch
):
    index.login = "me:index-password"
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", f"//{index.login}@"))
    monkeypatch.setenv("WORD", "secret-word")
    firstbad.write("hosts.toml", slurm.table("gpus = 2\nslots = 1\nmax_jobs = 2"))
    firstbad.write("case.py", f"{signals.prelude}\nassert len(os.environ['WORD']) == 11\nhang()")
    firstbad.write("matrix.toml", 'cases = ["case.py"]\n[axes]\nlib = ["1.0", "1.1"]')
    command = firstbad.spawn("run matrix.toml --secret WORD", HOSTS)
    pids = signals.hanging(command)
    until(lambda: sorted(slurm.queue.values()) == ["PENDING", "RUNNING"])

    logs = (firstbad.folder.parent / "cache" / "queues").glob("*/*.log")
    files = [*(slurm.folder / "state").glob("hash.*/job.*/*"), *logs]
    kept = b"".join(map(Path.read_bytes, files))
    assert b"SLURM_CONF=" in kept and b"#SBATCH --gres=gpu:2" in kept
    assert not any(word in kept for word in (b"secret-word", b"index-password", b"PRIVATE KEY"))

    command.kill()
    until(lambda: not slurm.queue and not any(map(alive, pids)))


def test_nodes_with_no_internet_run_what_was_fetched_beforehand(
    slurm, firstbad, lib, index, tmp_path, monkeypatch
):
    index.add("built", "1.0", source=True)
    for path, text in wheels.project("mine", "1.0").items():
        firstbad.write(f"project/{path}", text)
    header = "# /// script\n# [tool.firstbad]\n# gpus = 1\n# ///\n"
    firstbad.write("case.py", f"{header}import built, lib, mine\nlib.work()")
    spec = 'cases = ["case.py"]\nproject = "./project"\nwith = ["built"]\n[axes]\nlib = '
    firstbad.write("matrix.toml", spec + '["1.4", "1.5"]')
    shared = f'gpus = 1\ncache = "{tmp_path}/shared"'

    firstbad.write("hosts.toml", slurm.table(shared, [NO_INTERNET]))
    (check,) = [one for one in firstbad.json("doctor", HOSTS, code=4)["checks"] if one["subject"] == "index"]
    assert "offline = true" in check["rules_out"]

    with monkeypatch.context() as patch:
        patch.setenv("FIRSTBAD_CACHE", str(tmp_path / "shared"))
        assert firstbad.json("fetch matrix.toml")["ready"] == 2
    index.requests.clear()
    firstbad.write("hosts.toml", slurm.table(f"{shared}\noffline = true", [NO_INTERNET]))
    firstbad.write("matrix.toml", spec + '["1.4", "1.5", "1.6"]')
    done = firstbad.json("run matrix.toml", HOSTS, code=1)

    assert by_cell(done) == {"1.4": "pass", "1.5": "fail", "1.6": "fail"}
    assert [name for name in index.downloads if name.endswith(".whl")] == ["lib-1.6-py3-none-any.whl"]


def test_a_job_that_is_refused_or_ends_early_says_why(slurm, firstbad, index):
    tables = [slurm.table(setup=["module load cuda"]), slurm.table().replace('"gpu"', '"nowhere"')]
    firstbad.write("hosts.toml", "".join(tables))
    done = run_scripts(firstbad, {"case": ""}, options=HOSTS, code=4)

    assert "module: command not found" in done["error"]
    assert "slurm:nowhere: The job was refused: sbatch: error: invalid partition" in done["error"]


def test_apptainer_bisects_tags_and_adds_packages_on_nodes_with_and_without_internet(
    slurm, apptainer, user, index
):
    works, broken = "def work(): pass", "def work():\n    raise ValueError('the bug')"
    for tag, code in {"23.11": works, "23.12": broken, "24.01": broken}.items():
        apptainer.push(f"nvidia/pytorch:{tag}-py3", docker_images.ngc(tag, "2.2.0a0+81ea7a4", code=code))
    user.write("hosts.toml", slurm.table('engine = "apptainer"\nslots = 2'))
    user.write("repro.py", "import torch\ntorch.work()\n")

    done = user.json("bisect repro.py --axis image --good 23.11 --bad 24.01", HOSTS)

    assert (done["last_good"], done["first_bad"]) == ("23.11", "23.12")
    assert {probe["host"].partition("@")[0] for probe in done.fresh} == {"slurm:gpu"}

    index.add("lib", "1", works, source=True)
    index.add("lib", "2", broken)
    index.add("lib", "3", works)
    script = "import lib, os\nassert os.getuid() and os.environ['APPTAINER_CONTAINER']\nlib.work()"
    done = run_scripts(user, {"case": script}, '[axes]\nimage = ["24.01"]\nlib = ["2", "3"]', HOSTS, code=1)
    assert by_cell(done, "signature") == {"24.01 2": "ValueError: the bug", "24.01 3": None}

    apptainer.push("nvidia/pytorch:24.02-py3", docker_images.ngc("24.02", "2.3.0a0+ebedce2"))
    cut_off = [NO_INTERNET, "export HTTPS_PROXY=$HTTP_PROXY"]
    user.write("hosts.toml", slurm.table("offline = true", cut_off))
    done = run_scripts(user, {"case": script}, '[axes]\nimage = ["24.02"]\nlib = ["1", "2"]', HOSTS, code=1)
    assert by_cell(done) == {"24.02 1": "pass", "24.02 2": "fail"}
    assert slurm.queue == {}
