"""Packages that are built against the cell's torch."""

import subprocess

import pytest

from orchestrator.envs import install
from orchestrator.model.case import Build
from orchestrator.model.errors import BadInput
from orchestrator.spec import case as cases
from tests.rigs import gpus, wheels
from tests.rigs.matrices import by_cell, run_scripts
from tests.rigs.projects import pyproject

BUILD = """
import os, pathlib, torch
with open(os.environ["BUILDS"], "a") as log:
    print(torch.ABI, file=log)
pathlib.Path("src/ops/__init__.py").write_text(f"ABI = {torch.ABI}; FLAG = {os.environ['FLAG']!r}")
"""
USES = "import ops, os, torch\nassert ops.ABI == torch.ABI, 'built for another torch'\nprint(ops.FLAG)"


@pytest.fixture
def builds(index, tmp_path):
    """The file that lists the ABI of each build that took place."""
    for name in ("setuptools", "wheel", "packaging", "ninja"):
        index.add(name, "1.0")
    index.add("torch", "2.1", "ABI = 1")
    index.add("torch", "2.2", "ABI = 2")
    return tmp_path / "builds"


def spec(builds, source="", flag="a"):
    return (
        f"[axes]\ntorch = [2.1, 2.2]\n[build.ops]\n{source}\nenv = {{ BUILDS = '{builds}', FLAG = '{flag}' }}"
    )


@pytest.mark.slow
def test_a_build_is_made_once_for_each_torch_and_never_reused_under_another(firstbad, index, builds):
    index.add("ops", "1.0", source=True, before_build=BUILD)
    index.add("ops", "1.0", "ABI = 'a prebuilt wheel'")
    done = run_scripts(firstbad, {"a": USES, "b": USES}, spec(builds), code=0)
    assert set(by_cell(done).values()) == {"pass"}
    assert sorted(builds.read_text().split()) == ["1", "2"]

    changed = run_scripts(firstbad, {"a": USES}, spec(builds, flag="b"), code=0)
    assert [firstbad(f"show {probe['id']} --log").out for probe in changed.fresh] == ["b\n", "b\n"]


@pytest.mark.slow
def test_builds_from_git_when_even_the_metadata_needs_torch(firstbad, index, builds, tmp_path):
    repository = tmp_path / "ops"
    for path, text in wheels.project("ops", "0.1", before_build=BUILD).items():
        (repository / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / path).write_text(text)
    (repository / "PKG-INFO").write_text(wheels.core_metadata("ops", "0.1"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ("init -q", "add .", "commit -qm one", "tag 25.04"):
        subprocess.run([*git, *command.split()], check=True)
    done = run_scripts(firstbad, {"a": USES}, spec(builds, f"source = 'git+{repository.as_uri()}@25.04'"))
    assert by_cell(done) == {"2.1": "pass", "2.2": "pass"}


@pytest.mark.slow
def test_another_compiler_makes_another_lock(firstbad, index, builds, tmp_path, monkeypatch):
    index.add("ops", "1.0", source=True, before_build=BUILD)
    compiler = tmp_path / "c++"
    compiler.touch(0o755)
    table = spec(builds).replace("[2.1, 2.2]", "2.1").replace("FLAG", f"CXX = '{compiler}', FLAG")
    for version, expected in [("7.5.0", 1), ("7.5.0", 0), ("12.2.0", 1)]:
        compiler.write_text(f"#!/bin/sh\necho g++ {version}\n")
        assert len(run_scripts(firstbad, {"a": USES}, table, code=0).fresh) == expected
    assert len(builds.read_text().split()) == 2


# As torch does, it builds for the listed architectures, or else for the cards that it can reach.
KERNELS = """
import ctypes, os
made_for = os.environ.get("TORCH_CUDA_ARCH_LIST") or ("no card" if ctypes.CDLL("libcuda.so.1").cuInit(0) else "card")
with open(os.environ["BUILDS"], "a") as log:
    print(made_for, SETTINGS, file=log)
"""


@pytest.mark.slow
def test_a_build_gets_its_options_and_is_kept_apart_by_architecture(
    firstbad, index, builds, tmp_path, monkeypatch
):
    index.add("ops", "1.0", source=True, before_build=KERNELS)

    def built(capability, options="['--cpp_ext', '--cuda_ext']"):
        builds.write_text("")
        gpus.give(monkeypatch, tmp_path, 1, model=capability, capability=capability)
        run_scripts(firstbad, {"a": ""}, f"[build.ops]\noptions = {options}\nenv.BUILDS = '{builds}'", code=0)
        return builds.read_text().strip()

    assert built("8.0") == built("9.0") == "card {'--build-option': ['--cpp_ext', '--cuda_ext']}"
    assert built("9.0", "['fast=1']") == "card {'fast': '1'}"
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
    assert (built("8.0", "[]"), built("9.0", "[]")) == ("8.0;9.0 {}", "")


@pytest.mark.parametrize(
    ("images_own", "used"), [({}, "8.0;9.0"), ({"TORCH_CUDA_ARCH_LIST": "7.5 8.0"}, "7.5 8.0")]
)
def test_a_build_that_sees_no_gpu_is_told_the_architectures(firstbad, tmp_path, images_own, used):
    build = Build(architectures=("8.0", "9.0"))
    assert install.gpu_build_variables(build, tmp_path) == {"TORCH_CUDA_ARCH_LIST": "8.0;9.0"}
    command = [*install.gpu_build_prefix(build), "printenv", "TORCH_CUDA_ARCH_LIST"]
    assert subprocess.check_output(command, env=images_own, text=True).strip() == used


@pytest.mark.parametrize(
    ("option", "setting"),
    [
        ("--cpp_ext --parallel 8", "--build-option=--cpp_ext --parallel 8"),
        ("--blas=openblas", "--build-option=--blas=openblas"),
        ("--build-option=--cpp_ext", "--build-option=--cpp_ext"),
        ('--config-settings "--build-option=--cpp_ext"', "--build-option=--cpp_ext"),
        ("--config-settings=--build-option=--cpp_ext", "--build-option=--cpp_ext"),
        ("-Ccmake.args=-DFAST=ON", "cmake.args=-DFAST=ON"),
        ("cpp_ext", None),
        ("--config-settings", None),
    ],
)
def test_reads_a_build_option_as_people_write_it(tmp_path, option, setting):
    table = {"ops": cases.BuildTable(options=[option])}
    if setting:
        assert cases.builds(table, tmp_path, "m.toml")["ops"].options == (setting,)
    else:
        with pytest.raises(BadInput, match="m.toml: build.ops.*--cpp_ext"):
            cases.builds(table, tmp_path, "m.toml")


NOTES_ITS_BUILD = """
import os, pathlib, torch
seen = torch.ABI, os.environ.get("FLAG"), SETTINGS.get("mode")
pathlib.Path("src/ops/__init__.py").write_text(f"SEEN = {seen!r}")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        (
            'extra-build-dependencies.ops = ["torch"]\nextra-build-variables.ops.FLAG = "on"\n'
            'config-settings-package.ops.mode = "fast"',
            (2, "on", "fast"),
        ),
        pytest.param(
            'extra-build-dependencies.ops = ["torch"]\nbuild-constraint-dependencies = ["torch<2.2"]',
            (1, None, None),
            marks=pytest.mark.soak,
        ),
        (
            'extra-build-dependencies.ops = [{ requirement = "torch", match-runtime = true }]\n'
            'dependency-metadata = [{ name = "ops", version = "1.0", requires-dist = ["torch"] }]',
            (1, None, None),
        ),
        ('no-build-isolation-package = ["ops"]\nconfig-settings.mode = "slow"', (1, None, "slow")),
    ],
    ids=["isolated", "constrained", "match-runtime", "unisolated"],
)
def test_a_source_is_built_as_the_projects_uv_settings_say(firstbad, index, builds, settings, seen):
    index.add("ops", "1.0", source=True, before_build=NOTES_ITS_BUILD)
    firstbad.write("pyproject.toml", pyproject(["ops", "torch==2.1"], f"[tool.uv]\n{settings}"))
    firstbad.write("requirements.txt", "ops==1.0\n")
    firstbad("upgrade -- python -c", [f"import ops; assert ops.SEEN == {seen!r}, ops.SEEN"])


def test_a_build_setting_of_the_wrong_form_is_refused(firstbad):
    firstbad.write("pyproject.toml", pyproject(["ops"], '[tool.uv]\nextra-build-dependencies = ["torch"]'))
    said = firstbad("blame --good 2020-01-01 --with . -- python -c pass", code=2).err
    assert "`extra-build-dependencies` has the wrong form" in " ".join(said.split())
