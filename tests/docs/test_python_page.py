import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import orchestrator
from orchestrator import BadInput, NoxCell, Selection, Settings, nox_cells, run
from tests.rigs.manual import REFERENCE, blocks, keys, section
from tests.rigs.nights import matrix


def test_the_examples_run_and_the_api_itself_prints_nothing(firstbad, lib, capfd):
    matrix(firstbad, 'lib = ["1.4", "1.5"]')
    said = []
    for example in blocks("python.md", "python")[:-1]:
        exec(example, {"print": lambda *words: said.append(" ".join(map(str, words)))})
    assert said[0] == "lib 1.5 is the first bad version."
    assert said[-2].split()[-3:] == ["repro", "pass", "fail"] and "| ✅ | ❌A |" in said[-1]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(BadInput, match="no shard 0/2"):
        run("m.toml", select=Selection(shard=(0, 2)))


def test_every_public_name_and_setting_is_documented_and_typed():
    page = (REFERENCE / "python.md").read_text()
    assert [name for name in orchestrator.__all__ if not re.search(rf"`[^`]*\b{name}\b", page)] == []
    assert all(getattr(orchestrator, name) for name in orchestrator.__all__)
    assert keys(section("python.md", "Settings")) >= {one.name for one in fields(Settings)}
    assert keys(section("python.md", "nox")) == {one.name for one in fields(NoxCell)}
    assert Path(orchestrator.__file__).with_name("py.typed").exists()


def test_real_nox_runs_a_session_for_each_cell(firstbad, lib):
    matrix(firstbad, 'lib = ">=1.3,<1.6"\n[[exclude]]\nlib = 1.3', top="")
    firstbad.write("noxfile.py", blocks("python.md", "python")[-1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "UV_NO_CACHE": "1", "NOX_DOWNLOAD_PYTHON": "never"}
    done = subprocess.run([sys.executable, "-m", "nox"], env=variables, capture_output=True, text=True)
    assert "tests(lib-1.4): success" in done.stderr and "tests(lib-1.5): failed" in done.stderr, done.stderr
    assert "ValueError: the bug" in done.stdout
    assert "lib-1.3" not in done.stderr and "urllib3" not in done.stderr
    assert not (firstbad.folder / ".firstbad").exists()


def test_a_nox_cell_has_the_requirements_variables_and_command_of_its_cell(firstbad, lib):
    top = '[[case]]\nname = "t"\ncommand = "pytest -k {k}"\nparams.k = "io"'
    matrix(firstbad, 'lib = 1.4\ncuda = "cpu"\nenv.on.X = 1\n[[when]]\nlib = "<2"\nwith = "dep<2"', top)
    (cell,) = nox_cells("m.toml")
    assert (cell.id, cell.command) == ("lib-1.4-cuda-cpu-env-on-k-io", ("pytest", "-k", "io"))
    assert cell.install == ("dep<2", "lib==1.4", "--torch-backend=cpu")
    assert cell.env == {"X": "1", "FIRSTBAD_PARAM_K": "io"}
