"""The install commands that a site prints are run, and the cases then pass in what they installed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.report.text import plain_command
from tests.rigs import wheels
from tests.rigs.needs import need
from tests.rigs.nights import BAD, GOOD, commit, matrix

USES_DEP = "from dep import work"


@pytest.fixture
def stack_of(firstbad):
    def stack_of(axes, top='cases = ["repro.py"]'):
        matrix(firstbad, axes, top)
        firstbad("run m.toml", code=None)
        site = Path(firstbad("report m.toml").out.strip())
        stack = json.loads(site.with_name("results.json").read_text())["matrices"][0]["newest_stack"]
        assert not stack["install"] or f"\n{stack['install']}\n" in firstbad("report --format markdown").out
        return stack

    return stack_of


@pytest.fixture
def follow(tmp_path):
    """Run a stack's command in a new environment, then these scripts, and return what is installed."""

    def follow(stack, *scripts):
        lines = [f"uv venv --python {stack['python']} {tmp_path}/reader", f". {tmp_path}/reader/bin/activate"]
        lines += [f"({stack['install']})", *(f"python {script}" for script in scripts), "uv pip freeze"]
        variables = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "UV_NO_CACHE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }
        done = subprocess.run(
            ["bash", "-ec", "\n".join(lines)], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return follow


def test_the_command_has_the_pins_of_when_and_outlives_a_bad_release_of_a_dependency(index, stack_of, follow):
    index.series("dep", "12", lambda version: "from base import work" if version == "1" else BAD)
    index.add("base", "1", GOOD)
    index.add("lib", "1", USES_DEP, requires=["dep", "base"])
    stack = stack_of('lib = [1]\n[[when]]\nlib = "<2"\nwith = ["dep<2"]')
    index.add("base", "2", BAD)
    assert follow(stack, "repro.py") == ["base==1", "dep==1", "lib==1"]


def test_the_command_passes_over_the_bounds_that_were_overridden(index, stack_of, follow):
    index.series("dep", "12", lambda _: GOOD)
    index.add("heavy", "1")
    index.add("lib", "1", USES_DEP, requires=["dep<2", "heavy"])
    stack = stack_of('lib = [1]\ndep = [2]\nheavy = "none"', 'cases = ["repro.py"]\noverride = true')
    assert follow(stack, "repro.py") == ["dep==2", "lib==1"]
    assert "overriding the declared bounds on dep" in " ".join(stack["caveats"])


@pytest.mark.slow
def test_one_command_serves_every_case_that_it_does_not_disown(firstbad, index, stack_of, follow):
    index.add("lib", "1", GOOD)
    index.series("dep", "12", lambda version: f"V = {version}")
    for name, version in [("old", 1), ("new", 2)]:
        header = f'# /// script\n# dependencies = ["dep=={version}"]\n# ///'
        firstbad.write(f"{name}.py", f"{header}\nimport dep\nassert dep.V == {version}")
    stack = stack_of("lib = [1]", 'cases = ["repro.py", "old.py", "new.py"]')
    assert follow(stack, "repro.py", "old.py") == ["dep==1", "lib==1"]
    assert stack["caveats"] == ["The command is not for new, which passed with dep 2."]


@pytest.mark.slow
def test_the_command_takes_a_cuda_build_from_the_torch_index(firstbad, index, stack_of, follow, monkeypatch):
    monkeypatch.setattr(plain_command, "TORCH_INDEX", index.torch)
    index.add("torch", "2.9.0", BAD)
    index.add("torch", "2.9.0+cpu", GOOD, at="cpu")
    firstbad.write("repro.py", "import torch\ntorch.work()")
    stack = stack_of('torch = ["2.9.0"]\ncuda = ["default", "cpu"]')
    assert follow(stack, "repro.py") == ["torch==2.9.0+cpu"]


@pytest.mark.slow
def test_the_command_installs_the_project_and_its_wheels_from_a_checkout(firstbad, index, stack_of, follow):
    index.add("dep", "1", GOOD)
    name, data = wheels.wheel("vendored", "1", USES_DEP, requires=["dep"])
    firstbad.write(f"vendor/{name}", "").write_bytes(data)
    for path, text in wheels.project("lib", "1", "from vendored import work").items():
        firstbad.write(path, text)
    stack = stack_of("dep = [1]", f'cases = ["repro.py"]\nproject = "."\nwith = ["vendor/{name}"]')
    assert "dep==1" in follow(stack, "repro.py")
    assert "at the root of a checkout" in stack["caveats"][0]


@pytest.mark.slow
def test_the_command_builds_a_package_against_the_stack(index, stack_of, follow):
    for name in ("setuptools", "wheel", "packaging", "ninja", "dep"):
        index.add(name, "1", GOOD)
    index.add("lib", "1", USES_DEP, source=True, before_build="import os, dep\nos.environ['FAST']")
    stack = stack_of('dep = [1]\n[build.lib]\nenv = { FAST = "1" }')
    assert "lib==1" in follow(stack, "repro.py")


@pytest.mark.parametrize("source", ["git", "address"])
def test_there_is_no_command_if_it_would_need_an_address(firstbad, index, stack_of, tmp_path, source):
    index.add("lib", "1", GOOD)
    if source == "git":
        need("git")
        for path, text in wheels.project("lib", "1", GOOD).items():
            firstbad.write(f"../lib/{path}", text)
        commit(tmp_path / "lib")
        stack = stack_of(f'lib = ["git+file://{tmp_path}/lib@main"]')
    else:
        stack = stack_of("", f'cases = ["repro.py"]\nwith = ["lib @ {index.url}/lib/lib-1-py3-none-any.whl"]')
    assert (stack["proven"], stack["install"]) == (True, None)
    assert "address of lib is not published" in stack["caveats"][0]
