"""In a container too, a run counts only if it used the image's Python and the lock's files."""

import pytest

from tests.rigs import docker_images as images
from tests.rigs.matrices import by_cell

pytestmark = pytest.mark.rigs


def test_a_container_has_stand_ins_a_witness_and_its_own_hf_home(firstbad, containers, lib, tmp_path):
    image = containers.push("plain:1", images.plain())
    firstbad.write("copy/lib.py", "def work(): pass")
    firstbad.write(
        "saves.py",
        "import os, lib\nos.chdir(os.environ['HF_HOME'])\nopen('hub/model', 'w')\nopen('cache', 'w')",
    )
    commands = {
        "uv": "uv run repro.py",
        "hidden": "PYTHONPATH=copy:$PYTHONPATH python repro.py",
        "venv": "python -m venv --without-pip own && own/bin/python repro.py",
        "hub": "python saves.py",
    }
    cases = "".join(f"[[case]]\nname = '{name}'\ncommand = '{one}'\n" for name, one in commands.items())
    firstbad.write("matrix.toml", f'{cases}[axes]\nimage = ["{image}"]\nlib = ["1.5"]')

    done = firstbad.json("run matrix.toml", code=None)

    assert list(by_cell(done).values()) == ["fail", "error", "error", "pass"]
    hidden, venv = list(by_cell(done, "reason").values())[1:3]
    assert hidden.startswith("copy/lib.py was imported in place") and "ran on own/bin/python" in venv
    assert [path.name for path in (tmp_path / "hub").rglob("*")] == ["hub", "model"]


def test_a_removed_program_fails_and_a_hidden_package_is_skipped(firstbad, containers, index):
    image = containers.push("plain:1", images.plain())
    index.add("lib", "1", "def main(): pass", scripts={"lib-cli": "lib:main"})
    index.add("lib", "2", "def main(): pass")
    index.add("twin", "1", files={"lib/__init__.py": ""})
    firstbad.write("repro.py", "import lib")
    cases = "[[case]]\nname = 'a'\ncommand = 'lib-cli'\n[[case]]\nname = 'b'\ncommand = 'python repro.py'\n"
    firstbad.write("matrix.toml", f'with = ["twin"]\n{cases}[axes]\nimage = ["{image}"]\nlib = ["2"]')

    assert list(by_cell(firstbad.json("run matrix.toml", code=1)).values()) == ["fail", "skip"]
