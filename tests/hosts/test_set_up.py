"""Hosts that are set up as real ones are: a Python from a module, and a long TMPDIR."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.api.doctor import set_up_checks
from orchestrator.hosts import set_up
from orchestrator.model.machine import Gpu, Interpreter
from orchestrator.probe import workspace
from orchestrator.system import python_libraries
from tests.rigs import pythons
from tests.rigs.matrices import by_cell, run_scripts, shown


def doctor(found=(), gpus=()):
    return {one.subject: one for one in set_up_checks(set_up.describe(found), found, gpus)}


@pytest.mark.slow
def test_a_modules_python_gets_its_own_library_folder_and_no_other(firstbad, index, tmp_path, monkeypatch):
    program, module = pythons.from_a_module(tmp_path / "python")
    assert subprocess.run([program, "-V"], capture_output=True).returncode == 127
    (other := tmp_path / "cuda").mkdir()
    (other / "libcublas.so.12").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{other}:{module}:")
    assert python_libraries.needed_by(Path(pythons.installed("3.10").path)) == ()
    assert f"needs {module} on" in doctor([Interpreter(str(program), "3.10.0")])["Python's libraries"].found
    index.add("built", "1", source=True)
    script = f"""
import built, os, subprocess, sys
assert os.environ["LD_LIBRARY_PATH"] == {str(module)!r} and os.path.samefile(sys.executable, {str(program)!r})
subprocess.run(["python", "-c", "import built"], check=True)
"""

    done = run_scripts(firstbad, {"case": script}, f'python = "{program}"\nwith = ["built"]')

    assert by_cell(done) == {"case": "pass"}, shown(firstbad, done)["log"]


def test_sockets_work_under_a_long_tmpdir_and_files_stay_on_its_disk(firstbad, index, tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 70)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr(tempfile, "tempdir", None)
    script = f"""
import os, socket, tempfile
folder = tempfile.mkdtemp(prefix="pymp-")
socket.socket(socket.AF_UNIX).bind(folder + "/listener-12345678")
assert os.path.realpath(folder).startswith({str(long)!r})
print(os.environ["TMPDIR"], end="")
"""

    done = run_scripts(firstbad, {"case": script})

    assert by_cell(done) == {"case": "pass"}, shown(firstbad, done)
    assert not os.path.lexists(shown(firstbad, done)["log"]) and not list(long.iterdir())


def test_doctor_says_when_a_long_tmpdir_cannot_be_shortened(firstbad, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    assert "TMPDIR" not in doctor()
    (long := tmp_path / ("t" * 70)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    assert not doctor()["TMPDIR"].rules_out
    monkeypatch.setattr(workspace, "SHORT_FOLDER", tmp_path / "absent")
    assert "Set TMPDIR to a shorter path" in doctor()["TMPDIR"].rules_out


def test_doctor_says_when_uv_may_not_download_a_python(firstbad, monkeypatch):
    only = [Interpreter("/usr/bin/python3", "3.12.1")]
    checks = doctor(only)
    assert "UV_PYTHON_DOWNLOADS" in checks["other Pythons"].rules_out and checks["Python"].rules_out
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "automatic")
    checks = doctor(only)
    assert not (checks["other Pythons"].rules_out or checks["Python"].rules_out)


@pytest.mark.parametrize(
    ("listed", "suits"),
    [
        ("8.0;8.6", False),
        ("8.0 9.0a", True),
        ("7.5;8.6+PTX", True),
        ("8.0;Hopper", True),
        ("10.0+PTX", False),
    ],
)
def test_doctor_says_when_source_builds_would_lack_the_card(firstbad, monkeypatch, listed, suits):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    cure = doctor(gpus=[Gpu("0", "NVIDIA H100", capability="9.0")])["TORCH_CUDA_ARCH_LIST"].rules_out
    assert cure is None if suits else "Add 9.0" in cure
