"""What holds before any host is reached."""

import io
import subprocess
import sys
import tarfile

import pytest

from orchestrator.model.errors import Trouble
from orchestrator.system.snapshots import Snapshots
from tests.rigs.matrices import by_cell, run_scripts


def test_dask_is_not_imported_without_a_hosts_file(firstbad, index):
    firstbad.write("case.py", "")
    firstbad.write("matrix.toml", 'cases = ["case.py"]')
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "run", "matrix.toml"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "orchestrator.runner.runner" in modules
    assert not modules & {"dask", "distributed", "dask_jobqueue", "orchestrator.hosts.cluster"}


def test_a_missing_extra_is_named(firstbad, index, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    firstbad.write("hosts.toml", "[[slurm]]")
    assert "`cluster` extra" in firstbad("doctor --hosts hosts.toml", code=2).err


def test_a_need_that_no_queue_can_meet_is_skipped_without_a_job(firstbad, index):
    firstbad.write("hosts.toml", "[[slurm]]\ngpus = 1")
    done = run_scripts(firstbad, {"case": ("gpus = 8", "")}, options="--hosts hosts.toml", code=4)

    assert by_cell(done) == {"case": "skip"}
    assert by_cell(done, "reason") == {"case": "It needs 8 NVIDIA GPUs, and the host has 1."}


def test_a_snapshot_arrives_whole_or_not_at_all(tmp_path):
    (tmp_path / "run.sh").write_text("true")
    (tmp_path / "run.sh").chmod(0o755)
    (tmp_path / "link").symlink_to("bin/run.sh")
    here, there = Snapshots(tmp_path / "here"), Snapshots(tmp_path / "there")
    name = here.add({"bin/run.sh": tmp_path / "run.sh", "link": tmp_path / "link"})
    packed = io.BytesIO()
    here.pack(name, packed)

    with pytest.raises(Trouble, match="changed on their way"):
        there.unpack("0" * 32, io.BytesIO(packed.getvalue()))
    with pytest.raises((EOFError, tarfile.TarError)):
        there.unpack(name, io.BytesIO(packed.getvalue()[:60]))
    assert list(there.folder.iterdir()) == []
    there.unpack(name, io.BytesIO(packed.getvalue()))
    assert (there.path(name) / "link").read_text() == "true"
    assert (there.path(name) / "link").stat().st_mode & 0o100
