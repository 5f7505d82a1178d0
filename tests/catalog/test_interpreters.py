import sys

import pytest

from orchestrator.catalog import interpreters
from tests.rigs.needs import unavailable


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return interpreters.installed(tmp_path_factory.mktemp("uv"))


@pytest.fixture
def other(installed, monkeypatch):
    """A Python of another minor version than ours."""
    monkeypatch.setattr(interpreters, "installed", lambda _: installed)
    found = [one for one in installed if one.minor != interpreters.own().minor]
    return found[0] if found else unavailable("needs a second version of Python")


def test_looks_in_pyenvs_inactive_versions_conda_environments_and_a_runners_tool_cache(tmp_path, monkeypatch):
    places = [
        tmp_path / "pyenv/versions/3.9.1/bin",
        tmp_path / "miniconda3/envs/old/bin",
        tmp_path / "far/bin",
        tmp_path / "hostedtoolcache/Python/3.11.10/x64/bin",
    ]
    for place in (*places, tmp_path / ".conda"):
        place.mkdir(parents=True)
    (tmp_path / ".conda" / "environments.txt").write_text(f"{tmp_path}/far\n{tmp_path}/deleted\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("RUNNER_TOOL_CACHE", str(tmp_path / "hostedtoolcache"))
    assert set(map(str, places)) <= set(interpreters.search_folders())


def test_each_usual_python_is_listed_once_whatever_its_names(tmp_path, monkeypatch):
    builds = {
        "python3.9": "3.9.1 (main) [GCC]",
        "python3.6": "3.6.15 (default) [GCC]",
        "python3.10": "3.10.14 (39dc8d3c) [PyPy 7.3.17]",
        "python3.13": "3.13.0 experimental free-threading build (main) [GCC]",
        "python3.8": "Load a module first",
        "python3.9-config": "3.9.2",
    }
    for name, build in builds.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{build}'")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "python3").symlink_to("python3.9")
    (tmp_path / "python").symlink_to("gone")
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path / "managed"))
    monkeypatch.setattr(interpreters, "search_folders", lambda: [str(tmp_path)])
    own, *others = interpreters.installed(tmp_path / "uv")
    assert own == interpreters.own()
    assert [(other.path, other.version) for other in others] == [(str(tmp_path / "python3.9"), "3.9.1")]


@pytest.mark.slow
def test_picks_a_python_that_the_range_has_wheels_for_and_says_which(firstbad, index, other):
    tag = f"py{other.minor.replace('.', '')}-none-any"
    for version, code in [("1.0", ""), ("1.1", "raise ValueError")]:
        index.add("lib", version, code, tag=tag, python=f"=={other.minor}.*")
    firstbad.write("repro.py", "import lib")
    done = firstbad("bisect repro.py -p lib --good 1.0")
    assert f"on Python {other.minor}" in done.err
    assert done.out.startswith("lib 1.1 is the first bad") and f"Python {other.version}" in done.out


@pytest.mark.slow
def test_bisects_python_itself(firstbad, index, installed):
    minors = {one.minor for one in installed}
    if not {"3.9", "3.10", "3.11"} <= minors:
        unavailable("needs Python 3.9, 3.10 and 3.11")
    firstbad.write("repro.py", "from collections import Mapping")
    done = firstbad.json("bisect repro.py --axis python --good 3.9 --bad 3.11")
    assert (done["last_good"], done["first_bad"], done["culprit"]) == ("3.9", "3.10", "python")


def test_an_interpreter_can_be_given_by_its_path(tmp_path):
    assert interpreters.find(sys.executable, tmp_path).build == sys.version
