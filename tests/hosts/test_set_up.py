"""Hosts that are set up as real ones are: a Python from a module, and a long TMPDIR."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.system import python_libraries
from tests.rigs import pythons
from tests.rigs.matrices import by_cell, run_scripts, shown


@pytest.mark.slow
def test_a_modules_python_gets_its_own_library_folder_and_no_other(firstbad, index, tmp_path, monkeypatch):
    program, module = pythons.from_a_module(tmp_path / "python")
    assert subprocess.run([program, "-V"], capture_output=True).returncode == 127
    (other := tmp_path / "cuda").mkdir()
    (other / "libcublas.so.12").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{other}:{module}:")
    assert python_libraries.needed_by(Path(pythons.installed("3.10").path)) == ()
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
