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
