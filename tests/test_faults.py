"""Commands that are killed, that run at once, and that run out of disk."""

import json
import os
import random
import re
import signal
import subprocess
import time

import psutil
import pytest

from orchestrator.store.store import Store
from tests.rigs.command import until
from tests.rigs.matrices import by_cell, run_scripts
from tests.rigs.needs import need, unavailable

COMMANDS = {
    "bisect": "bisect repro.py -p lib --good 1.2 --bad 1.6 --no-fix",
    "blame": "blame repro.py --good good.txt --bad bad.txt",
    "run": "run matrix.toml",
}
GRID = {"1.3": "pass", "1.4": "pass", "1.5": "fail", "1.6": "fail"}


@pytest.fixture
def files(firstbad, lib):
    firstbad.write("good.txt", "lib==1.3")
    firstbad.write("bad.txt", "lib==1.6")
    firstbad.write("matrix.toml", 'cases = "repro.py"\n[axes]\nlib = ">=1.3,<1.7"')


def is_right(name, answer):
    if name == "run":
        return by_cell(answer) == GRID
    return (answer["culprits"][0] if name == "blame" else answer)["first_bad"] == "1.5"


def survivors(folder):
    """Processes whose working folder or command line lies in the test's folder."""
    return [
        one
        for one in psutil.process_iter(["cwd", "cmdline", "status"])
        if one.pid != os.getpid()
        and one.info["status"] != psutil.STATUS_ZOMBIE
        and f"{folder}/" in " ".join([f"{one.info['cwd']}/", *(one.info["cmdline"] or ())])
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.soak) for n in range(3, 53))]
)
def test_a_killed_command_resumes_to_the_same_answer(firstbad, files, tmp_path, seed):
    chance, name = random.Random(seed), list(COMMANDS)[seed % 3]
    told = []
    for _ in range(2):
        process = firstbad.spawn(COMMANDS[name], "--verbose")
        # By lines first, so that the moments spread over the whole job on a machine of any speed.
        lines = [process.stderr.readline() for _ in range(chance.randint(1, 9))]
        time.sleep(chance.uniform(0, 0.15))
        number = chance.choice([signal.SIGKILL, signal.SIGINT])
        process.send_signal(number)
        printed = "".join(lines) + process.stderr.read()
        assert process.wait() in (-number, 130, name == "run"), printed
        assert "Traceback" not in printed
        told += [line for line in re.findall(r"(?:pass|fail)  repro.*", printed) if "stored" not in line]
        until(lambda: not survivors(tmp_path))

    with Store() as store:
        kept = {probe_id for (probe_id,) in store._rows("SELECT id FROM probes WHERE outcome != 'error'")}
        finished = {(probe.key, probe.repeat) for probe in map(store.probe, kept)}
    assert len(kept) >= len(told)
    done = firstbad.json(COMMANDS[name], code=int(name == "run"))
    assert is_right(name, done)
    assert {probe["outcome"] for probe in done["probes"]} == {"pass", "fail"}
    with Store() as store:
        again = [store.probe(probe["id"]) for probe in (done.fresh if name == "run" else done.searched)]
        assert not finished & {(probe.key, probe.repeat) for probe in again}


@pytest.mark.slow
def test_commands_at_once_share_one_store_and_one_cache(firstbad, files, index):
    # Else the search would read its candidates' source by downloading them, and cancel downloads half done.
    index.ranges, commands = True, COMMANDS | {"bisect": f"{COMMANDS['bisect']} --jobs 1"}
    started = [(name, firstbad.spawn(commands[name], "--json")) for name in ("run", "bisect", "run")]
    for name, process in started:
        out, err = process.communicate()
        assert is_right(name, json.loads(out)), err
        assert " error " not in err
    assert len(index.downloads) == len(set(index.downloads))


@pytest.fixture
def small_disk(tmp_path):
    need("mount", root=True)
    (disk := tmp_path / "disk").mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=210m", "tmpfs", disk]):
        unavailable("cannot mount a small file system")
    yield disk
    subprocess.check_call(["umount", "--lazy", disk])


def test_a_read_only_cache_is_named(firstbad, files, small_disk, monkeypatch):
    monkeypatch.setenv("FIRSTBAD_CACHE", str(small_disk))
    firstbad("cache")
    subprocess.check_call(["mount", "-o", "remount,ro", small_disk])
    for command in (*COMMANDS.values(), "cache clear"):
        assert f"{small_disk} is read-only. Set FIRSTBAD_CACHE" in firstbad(command, code=4).err
    assert "is read-only" in firstbad("doctor", code=None).out
    firstbad("cache")


def fill(disk):
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, psutil.disk_usage(str(disk)).free)
    return disk / "ballast"


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["FIRSTBAD_CACHE", "FIRSTBAD_STORE", "TMPDIR"])
def test_a_full_disk_is_never_a_red_cell(firstbad, lib, small_disk, monkeypatch, setting):
    monkeypatch.setenv(setting, str(small_disk))
    monkeypatch.setattr("tempfile.tempdir", None)
    script = "import lib, tempfile\nwith tempfile.TemporaryFile() as file: file.write(bytes(10**5))"
    run_scripts(firstbad, {"a": script}, "[axes]\nlib = 1.0", code=0)
    ballast = fill(small_disk)
    full = firstbad.json("run matrix.toml --cell lib=1.1", code=4)
    assert "fail" not in {probe["outcome"] for probe in full["probes"]}
    assert re.search("space|disk", full.out)
    ballast.unlink()
    assert by_cell(firstbad.json("run matrix.toml --cell lib=1.1")) == {"1.1": "pass"}
    assert firstbad.json("run matrix.toml").fresh == []
